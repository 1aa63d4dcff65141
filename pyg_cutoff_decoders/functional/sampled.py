"""The loss on sampled negatives."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.edge_set import EdgeSet
from ..inputs.checks import check_count
from ..inputs.embeddings import Embedding
from ..inputs.indices import read_flags
from ..kernels.torch_backend.loss import softplus
from ..ops.factors import Factors
from ..pairs.sampling import sample_pairs, sample_triples
from .arguments import check_not_all_excluded, open_training, reader_for
from .logit_matrix import taint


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
    that are not edges, known or excluded. Time and memory are linear.

    Args:
        decoder, z, batch, backend: See :doc:`/conventions`.
        pos_edge_index (torch.Tensor or Data): The training edges, of shape
            :obj:`[2, E]`. A split stands for its labelled links.
        neg_edge_index (torch.Tensor, optional): Negatives to use in place of
            drawn ones. Being a sample, a repeated one counts again.
            (default: :obj:`None`)
        num_negatives (int, optional): How many to draw for each distinct
            edge, from that edge's graph. (default: :obj:`1`)
        edge_label (torch.Tensor, optional): Zeros and ones of shape
            :obj:`[E]`, which say that :obj:`pos_edge_index` is an
            :obj:`edge_label_index` of non-edges and edges. Negatives are drawn
            only if there is no zero. (default: :obj:`None`)
        known (torch.Tensor or EdgeSet, optional): Further training edges,
            which are never negatives, such as the whole graph of a mini-batch.
            (default: :obj:`None`)
        exclude (torch.Tensor, optional): Pairs that are neither positives nor
            negatives. (default: :obj:`None`)
        edge_type (torch.Tensor, optional): The relation of each edge, for a
            :class:`RelationalDecoder`. A negative is then an edge with one
            end replaced. (default: :obj:`None`)
        generator (torch.Generator, optional): The source of randomness, on
            the device of :obj:`z`. (default: torch's own)

    Returns:
        A scalar in float32, or float64 if :obj:`z` is.
    """
    num_negatives = check_count(num_negatives, 'num_negatives', 1, 10**6)
    matrix, links, known, exclude = open_training(
        decoder, z, pos_edge_index, 'pos_edge_index', known, exclude, batch,
        backend, edge_type,
    )  # fmt: skip
    space, neg = matrix.space, None
    if neg_edge_index is not None:
        reader = reader_for(decoder, z)
        others = reader.negatives(neg_edge_index, 'neg_edge_index')
        neg = space.typed(others, 'neg_edge_index')
    pos: Any = links
    if space.relations or edge_label is not None:
        pos = space.links(links, 'pos_edge_index')
        if neg is not None and len(neg) < len(pos):
            neg = _with_types(neg, pos)
        if edge_label is not None:
            pos, neg = _split_by_label(pos, neg, edge_label)
        if not space.relations:
            pos = EdgeSet.of(edge_index=space.ids(pos))
    sample = (sample_triples if space.relations else sample_pairs)(
        space, pos, neg, known, exclude, num_negatives, generator
    )
    count = sample.edges.size(1)
    check_not_all_excluded(sample.given, count, 'pos_edge_index')
    pairs = torch.cat([sample.edges, sample.others], dim=1)
    with torch.autocast(matrix.src.device.type, enabled=False):
        loss = _balanced(matrix.logits(pairs), count)
        return loss + taint(Factors(matrix.src, matrix.dst))


def _balanced(logits: Tensor, edges: int) -> Tensor:
    """Returns the mean loss of the first ``edges`` logits, which are the
    positives, plus the mean loss of the others."""
    weight = logits.new_full(logits.shape, 1 / max(1, len(logits) - edges))
    weight[:edges] = -1 / max(1, edges)
    return (softplus(logits * weight.sign()) * weight.abs()).sum()


def _with_types(neg: Tensor, pos: Tensor) -> Tensor:
    if neg.size(1) != pos.size(1):
        raise ValueError(
            f"'neg_edge_index' must have a column for each of the "
            f'{pos.size(1)} edges, whose type it takes (got {neg.size(1)}); '
            f"or pass an 'EdgeSet' with its own 'edge_type'"
        )
    return torch.cat([neg, pos[2:]])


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
