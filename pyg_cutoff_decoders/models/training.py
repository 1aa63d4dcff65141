"""Training an autoencoder until it draws its graph."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch_geometric.data import Data
from torch_geometric.nn import GAE, VGAE
from tqdm.auto import trange

from ..functional.all_pairs import all_pairs_loss
from ..functional.report import ReconstructionReport, reconstruction_report
from ..inputs.checks import check_count, check_number


class TrainingResult(NamedTuple):
    r"""What :func:`train_reconstruction` returns."""

    #: The report of the best state, which the model is left in.
    report: ReconstructionReport
    #: Equally long lists, with an entry for each check: :obj:`"step"`,
    #: :obj:`"loss"` and :obj:`"wrong_pairs"`.
    history: dict[str, list[Any]]


def train_reconstruction(
    model: GAE,
    data: Data,
    *,
    steps: int = 5000,
    lr: float = 0.01,
    optimizer: Optimizer | None = None,
    pos_weight: float | str = 3.0,
    regularization: float = 0.0,
    penalty: Callable[[Tensor], Tensor] | None = None,
    kl_weight: float | None = None,
    check_every: int = 25,
    progress: bool | None = None,
) -> TrainingResult:
    r"""Trains on :func:`~pyg_cutoff_decoders.all_pairs_loss` until the graph
    is exact or the steps run out.

    The model is left in evaluation mode, in the state with the fewest wrong
    pairs. That holds after Ctrl-C or an error too, which are passed on.

    Args:
        model (GAE or VGAE): It is called as
            :obj:`model.encode(data.x, data.edge_index)`, and must give
            :obj:`z` of shape :obj:`[N, channels]`.
        data (Data or Batch): The graph or graphs, on the model's device.
        steps (int, optional): The most steps to take. (default: :obj:`5000`)
        lr (float, optional): The rate of Adam, which falls to zero over the
            second half of the steps. (default: :obj:`0.01`)
        optimizer (torch.optim.Optimizer, optional): Takes the place of Adam,
            and keeps its own rate. (default: :obj:`None`)
        pos_weight (float or str, optional): As in the loss.
            :obj:`"balanced"` makes a false edge cheap, and is slow to remove
            the last ones. (default: :obj:`3.0`)
        regularization (float, optional): As in the loss. (default: :obj:`0.0`)
        penalty (callable, optional): From :obj:`z` to a further term of the
            loss. (default: :obj:`None`)
        kl_weight (float, optional): The weight of :meth:`VGAE.kl_loss`.
            (default: one over the nodes of a graph)
        check_every (int, optional): The steps between two counts of the wrong
            pairs. (default: :obj:`25`)
        progress (bool, optional): Shows a progress bar.
            (default: in a terminal or a notebook)
    """
    if not isinstance(data, Data) or data.edge_index is None:
        raise TypeError(
            f"'data' must be a 'Data' or a 'Batch' with an 'edge_index' (got "
            f"{type(data).__name__}); wrap the edges in a 'Data'"
        )
    steps = check_count(steps, 'steps', 0)
    check_every = check_count(check_every, 'check_every', 1)
    if kl_weight is None:
        kl_weight = getattr(data, 'num_graphs', 1) / max(1, data.num_nodes)
    kl_weight = check_number(kl_weight, 'kl_weight', 0)
    annealed = optimizer is None
    if optimizer is None:
        # Near the end, the gradients of a mean over millions of pairs are far
        # below Adam's usual `eps`, and far below those that it remembers.
        optimizer = torch.optim.Adam(
            model.parameters(), lr, betas=(0.9, 0.99), eps=1e-15
        )
    graph = {'edge_index': data.edge_index, 'batch': data.batch}
    options = {'pos_weight': pos_weight, 'regularization': regularization}

    history: dict[str, list] = {'step': [], 'loss': [], 'wrong_pairs': []}
    best, state = None, None
    bar = trange(steps + 1, disable=None if progress is None else not progress)
    try:
        for step in bar:
            z = model.train().encode(data.x, data.edge_index)
            loss = all_pairs_loss(model.decoder, z, **graph, **options)
            if penalty is not None:
                loss = loss + penalty(z)
            if isinstance(model, VGAE):
                loss = loss + kl_weight * model.kl_loss()
            if step % check_every == 0 or step == steps:
                with torch.no_grad():
                    z = model.eval().encode(data.x, data.edge_index)
                    report = reconstruction_report(model.decoder, z, **graph)
                history['step'].append(step)
                history['loss'].append(loss.item())
                history['wrong_pairs'].append(report.wrong_pairs)
                bar.set_postfix(wrong_pairs=report.wrong_pairs, refresh=False)
                if best is None or report.wrong_pairs < best.wrong_pairs:
                    best, state = report, copy.deepcopy(model.state_dict())
                if report.exact or step == steps:
                    break
            optimizer.zero_grad()
            loss.backward()
            if annealed:
                optimizer.param_groups[0]['lr'] = lr * min(
                    1, 2 - 2 * step / steps
                )
            optimizer.step()
    finally:
        bar.close()
        if state is not None:
            model.eval().load_state_dict(state)
    assert best is not None
    return TrainingResult(best, history)
