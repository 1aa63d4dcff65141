"""The loss on sampled negatives."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..inputs.checks import check_count
from ..inputs.embeddings import Embedding
from ..inputs.graphs import read_flags
from ..kernels.torch_backend.loss import softplus
from ..pairs.keys import contains, difference, union
from ..pairs.sampling import FreePairs
from ..pairs.space import PairSpace, refuse_types
from .logit_matrix import LogitMatrix, taint, warn_if_all_excluded

#: The most negatives that one call draws. Each takes about 60 bytes.
MAX_NEGATIVES = 10**9


@torch.compiler.disable
def sampled_loss(
    decoder: InnerProductDecoder,
    z: Embedding,
    pos_edge_index: Any,
    neg_edge_index: Any = None,
    *,
    num_negatives: int = 1,
    edge_label: Tensor | None = None,
    known: Any = None,
    exclude: Any = None,
    edge_type: Tensor | None = None,
    batch: Any = None,
    generator: torch.Generator | None = None,
    backend: str = 'auto',
) -> Tensor:
    r""":meth:`GAE.recon_loss`, computed from logits.

    It is the mean loss of the distinct edges plus the mean loss of the
    negatives. These are drawn uniformly and with replacement from the pairs
    that are not edges, known or excluded. Time and memory are linear. See
    :doc:`/conventions` for the shared arguments.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        pos_edge_index (torch.Tensor): The edges, of shape :obj:`[2, E]`.
        neg_edge_index (torch.Tensor, optional): Negatives to use in place of
            drawn ones. Being a sample, a repeated one counts again.
            (default: :obj:`None`)
        num_negatives (int, optional): How many to draw for each distinct
            edge, from that edge's graph. (default: :obj:`1`)
        edge_label (torch.Tensor, optional): Zeros and ones of shape
            :obj:`[E]`, which say that :obj:`pos_edge_index` is an
            :obj:`edge_label_index` of non-edges and edges. Negatives are drawn
            only if there is no zero. (default: :obj:`None`)
        known (torch.Tensor or EdgeSet, optional): Further edges, which are
            never negatives, such as the whole graph of a mini-batch.
            (default: :obj:`None`)
        exclude (torch.Tensor, optional): Pairs that are neither positives nor
            negatives. (default: :obj:`None`)
        edge_type (torch.Tensor, optional): The relation of each edge, for a
            :class:`RelationalDecoder`. A negative is then an edge with one
            end replaced. (default: :obj:`None`)
        batch (torch.Tensor, optional): The graph of each node.
            (default: :obj:`None`)
        generator (torch.Generator, optional): The source of randomness, on
            the device of :obj:`z`. (default: torch's own)
        backend (str, optional): The kernels. (default: :obj:`"auto"`)

    Returns:
        A scalar in float32, or float64 if :obj:`z` is.
    """
    num_negatives = check_count(num_negatives, 'num_negatives', 1, 10**6)
    matrix = LogitMatrix(decoder, z, batch, backend)
    space, neg = matrix.space, None
    refuse_types(edge_type)
    if neg_edge_index is not None:
        neg = space.listed(neg_edge_index, 'neg_edge_index')
    if edge_label is not None:
        pos = space.listed(pos_edge_index, 'pos_edge_index')
        pos, neg = _split_by_label(pos, neg, edge_label)
        given, pos_edge_index = space.distinct(pos), pos
    else:
        given = space.keys(pos_edge_index, 'pos_edge_index')
    sets = [
        (pos_edge_index, given),
        (known, space.keys(known, 'known')),
        (exclude, space.keys(exclude, 'exclude')),
    ]
    edges = space.prepared(
        'positives',
        [pos_edge_index, exclude],
        lambda: difference(given, sets[2][1]),
    )
    warn_if_all_excluded(len(given), len(edges), 'pos_edge_index')
    if neg is None:
        _check_total(len(edges), num_negatives)
        neg = _draw(space, sets, space.sizes(edges) * num_negatives, generator)
    else:
        keep = (neg[0] != neg[1]) | space.bipartite
        for _, keys in sets[1:]:
            keep &= ~contains(keys, space.key(*neg))
        neg = neg[:, keep]

    links = torch.cat([torch.stack(space.split(edges)), neg], dim=1)
    with torch.autocast(matrix.src.device.type, enabled=False):
        structure = matrix.structure()
        a, b = matrix.logits(structure, links).split([len(edges), neg.size(1)])
        loss = softplus(-a).sum() / max(1, len(a))
        loss = loss + softplus(b).sum() / max(1, len(b))
    return loss + taint(structure)


def _check_total(edges: int, num_negatives: int) -> None:
    if edges * num_negatives > MAX_NEGATIVES:
        raise ValueError(
            f"'num_negatives' times the {edges:,} edges must be at most "
            f'{MAX_NEGATIVES:,} (got {num_negatives:,}); lower it, or pass '
            f'the edges in mini-batches'
        )


def _split_by_label(
    index: Tensor, neg: Tensor | None, edge_label: Any
) -> tuple[Tensor, Tensor | None]:
    label = torch.as_tensor(edge_label, device=index.device)
    if label.shape != index.shape[1:]:
        raise ValueError(
            f"'edge_label' must have shape [{index.size(1)}], one entry for "
            f"each column of 'pos_edge_index' (got {list(label.shape)})"
        )
    is_edge = read_flags(label, "entries of 'edge_label'")
    if not is_edge.all():
        zeros = index[:, ~is_edge]
        neg = zeros if neg is None else torch.cat([neg, zeros], dim=1)
    return index[:, is_edge], neg


def _draw(
    space: PairSpace,
    sets: list[tuple[Any, Tensor]],
    wanted: Tensor,
    generator: torch.Generator | None,
) -> Tensor:
    # The free pairs of the edge sets are numbered once, and kept with the
    # largest. The other graphs are stepped over in each draw.
    sets = sorted(
        (x for x in sets if x[0] is not None), key=lambda x: -len(x[1])
    )
    fixed = [x for x in sets if space.is_prepared(x[0])] or sets
    rest = [
        keys for graph, keys in sets if not any(graph is x for x, _ in fixed)
    ]
    free = space.prepared(
        'free',
        [graph for graph, _ in fixed],
        lambda: FreePairs.of(space, _merged([keys for _, keys in fixed])),
    )
    return free.draw(wanted, generator, _merged(rest) if rest else None)


def _merged(sets: list[Tensor]) -> Tensor:
    return sets[0] if len(sets) == 1 else union(*sets)
