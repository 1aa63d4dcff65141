"""Training an autoencoder until it draws its graphs."""

import copy
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim import Optimizer
from torch.utils.data import DataLoader, RandomSampler
from torch_geometric.data import Data
from torch_geometric.nn import GAE, VGAE
from tqdm.auto import trange

from ..bounds.symmetry import find_inseparable
from ..decoders.stock import as_factor_decoder
from ..edges.edge_set import EdgeSet
from ..functional.all_pairs import all_pairs_loss
from ..functional.arguments import reader_for
from ..functional.report import ReconstructionReport, reconstruction_report
from ..inputs.checks import check_count, check_number, warn

#: The largest norm of the gradient of a loader's batch.
CLIP = 0.01


class TrainingResult(NamedTuple):
    r"""What :func:`train_reconstruction` returns."""

    #: The report of the best state, which the model is left in. For a
    #: loader it covers all graphs, in the order of its data set unless it has
    #: a sampler of your own.
    report: ReconstructionReport
    #: Equally long lists, with an entry for each check: :obj:`"step"`,
    #: :obj:`"loss"` and :obj:`"wrong_pairs"`.
    history: dict[str, list[Any]]


def train_reconstruction(
    model: GAE,
    data: Data | DataLoader,
    *,
    steps: int = 5000,
    lr: float | None = None,
    optimizer: Optimizer | None = None,
    pos_weight: float | str = 3.0,
    regularization: float = 0.0,
    penalty: Callable[[Tensor], Tensor] | None = None,
    kl_weight: float | None = None,
    check_every: int | None = None,
    progress: bool | None = None,
) -> TrainingResult:
    r"""Trains on :func:`~pyg_cutoff_decoders.all_pairs_loss` until every
    graph is exact or the steps run out.

    The model is left in evaluation mode, in the state with the fewest wrong
    pairs. That holds after Ctrl-C or an error too, which are passed on.

    If the model gives equal vectors to nodes that it would have to tell apart,
    a warning names two of them before the training starts. See
    :doc:`/autoencoding`.

    Args:
        model (GAE or VGAE): It is called as
            :obj:`model.encode(data.x, data.edge_index)`, and must give
            :obj:`z` of shape :obj:`[N, channels]`.
        data (Data or Batch or DataLoader): The graph or graphs, on the
            model's device. A step on a loader takes its next batch, and moves
            it to that device.
        steps (int, optional): The most steps to take. (default: :obj:`5000`)
        lr (float, optional): The rate of Adam, which falls to zero over the
            second half of the steps. On a loader, the gradient is clipped too.
            (default: :obj:`0.01`, or :obj:`0.003` on a loader)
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
            pairs. (default: :obj:`25`, or five passes over a loader)
        progress (bool, optional): Shows a progress bar.
            (default: in a terminal or a notebook)
    """
    loader = data if isinstance(data, DataLoader) else None
    if loader is None:
        _check_graph(data, "'data' must be a 'DataLoader', or")
    steps = check_count(steps, 'steps', 0)
    if check_every is not None:
        check_every = check_count(check_every, 'check_every', 1)
    if kl_weight is not None:
        kl_weight = check_number(kl_weight, 'kl_weight', 0)
    if lr is None:
        lr = 0.01 if loader is None else 0.003
    is_ours = optimizer is None
    if optimizer is None:
        # Near the end, the gradients of a mean over millions of pairs are far
        # below Adam's usual `eps`, and far below those that it remembers.
        optimizer = torch.optim.Adam(
            model.parameters(), lr, betas=(0.9, 0.99), eps=1e-15
        )

    def one_pass(ordered: bool = False) -> Iterable[Data]:
        return [data] if loader is None else _batches(loader, model, ordered)

    def loss_of(graphs: Data) -> Tensor:
        z = model.train().encode(graphs.x, graphs.edge_index)
        loss = all_pairs_loss(
            model.decoder,
            z,
            _read_graph(model, graphs),
            batch=graphs.batch,
            pos_weight=pos_weight,
            regularization=regularization,
        )
        if penalty is not None:
            loss = loss + penalty(z)
        if isinstance(model, VGAE):
            usual = getattr(graphs, 'num_graphs', 1) / max(1, len(z))
            weight = usual if kl_weight is None else kl_weight
            loss = loss + weight * model.kl_loss()
        return loss

    num_batches, warned = 0, False
    for graphs in one_pass(ordered=True):
        num_batches += 1
        warned = warned or _warn_if_inseparable(model, graphs)
    check_every = check_every or max(25, 5 * num_batches)
    stream = chain.from_iterable(one_pass() for _ in count())

    history: dict[str, list] = {'step': [], 'loss': [], 'wrong_pairs': []}
    best, state = None, None
    bar = trange(steps + 1, disable=None if progress is None else not progress)
    try:
        for step in bar:
            loss = loss_of(next(stream))
            if step % check_every == 0 or step == steps:
                report = _report(model, one_pass(ordered=True))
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
            if is_ours:
                share = min(1, 2 - 2 * step / steps)
                optimizer.param_groups[0]['lr'] = lr * share
                if loader is not None:
                    # Most batches are soon right. One with a wrong pair has a
                    # far larger gradient, which would undo the rest.
                    clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
    finally:
        bar.close()
        if state is not None:
            model.eval().load_state_dict(state)
    assert best is not None
    return TrainingResult(best, history)


def _check_graph(data: Any, demand: str) -> None:
    if not isinstance(data, Data) or data.edge_index is None:
        raise TypeError(
            f"{demand} a 'Data' or a 'Batch' with an 'edge_index' (got "
            f"{type(data).__name__}); wrap edges in a 'Data', and a data set "
            f"in PyG's 'DataLoader'"
        )


def _batches(loader: DataLoader, model: GAE, ordered: bool) -> Iterator[Data]:
    """Yields one pass over ``loader`` on the model's device. If it is to be
    ``ordered``, a loader's ``shuffle=True`` is undone."""
    if ordered and type(loader.sampler) is RandomSampler:
        loader = DataLoader(
            loader.dataset,
            loader.batch_size,
            num_workers=loader.num_workers,
            collate_fn=loader.collate_fn,
        )
    device, graphs = next(model.parameters()).device, None
    for graphs in loader:
        _check_graph(graphs, "Each batch of the loader 'data' must be")
        yield copy.copy(graphs).to(device)
    if graphs is None:
        raise ValueError(
            "The loader 'data' gave no batch; it needs at least one graph, "
            "and with 'drop_last=True' a whole batch of them"
        )


def _read_graph(model: GAE, graphs: Data) -> EdgeSet:
    """Returns the edges to draw, as the report reads them: a pair whose
    weights add up to 0 or less is none."""
    graph = reader_for(model.decoder).edges(graphs, 'data')
    symmetric = as_factor_decoder(model.decoder).symmetric
    return graph.without_dislikes(symmetric and not graph.directed)


@torch.no_grad()
def _report(model: GAE, batches: Iterable[Data]) -> ReconstructionReport:
    """Encodes each batch, and returns one report on all their graphs."""
    zs, edges, owners = [], [], []
    num_nodes = num_graphs = 0
    for graphs in batches:
        graph = _read_graph(model, graphs)
        zs.append(z := model.eval().encode(graphs.x, graphs.edge_index))
        edges.append(graph.edge_index + num_nodes)
        owner = graphs.batch
        if owner is None:
            owner = graphs.edge_index.new_zeros(len(z))
        owners.append(owner + num_graphs)
        num_nodes += len(z)
        numbered = int(owner.max()) + 1 if len(z) else 1
        num_graphs += getattr(graphs, 'num_graphs', numbered)
    whole = EdgeSet.of(
        edge_index=torch.cat(edges, dim=1),
        directed=graph.directed,
        batch=graphs.batch if len(zs) == 1 else torch.cat(owners),
        num_graphs=num_graphs,
    )
    return reconstruction_report(model.decoder, torch.cat(zs), whole)


@torch.no_grad()
def _warn_if_inseparable(model: GAE, graphs: Data) -> bool:
    """Warns if symmetry rules out an exact result, and returns whether so."""
    decoder = as_factor_decoder(model.decoder)
    pairs, colour = find_inseparable(graphs, decoder.symmetric)
    if pairs.numel() == 0:
        return False
    # Node `k` is of the class of `j`, but only one of them is joined to `i`.
    i, j = pairs[:, 0].tolist()
    source, target = _read_graph(model, graphs).edge_index
    joined = {*target[source == i].tolist()}
    if decoder.symmetric:
        joined.update(source[target == i].tolist())
    alike = np.flatnonzero(colour == colour[j]).tolist()
    unlike = (v for v in alike if v != i and (v in joined) != (j in joined))
    if (k := next(unlike, None)) is None:  # They differed by a dislike.
        return False
    # A model may tell them apart by other means, such as a vector per node.
    z = model.eval().encode(graphs.x, graphs.edge_index)
    right = copy.deepcopy(decoder).eval().factors(z, graphs.batch)[1]
    if (right[j] - right[k]).norm() > 1e-4 * right[j].norm():
        return False
    where = ''
    if graphs.batch is not None:
        graph = graphs.batch[i]
        first = int((graphs.batch < graph).sum())
        i, j, k = i - first, j - first, k - first
        where = f' of a graph of {int((graphs.batch == graph).sum())} nodes'
    warn(
        f'No exact reconstruction is possible: no message passing can tell '
        f'the nodes {j} and {k}{where} apart, but only one of them is joined '
        f"to node {i}. Apply 'transforms.AddNodePositions' to the data; "
        f"'bounds.inseparable_pairs' lists the pairs that now stay wrong"
    )
    return True
