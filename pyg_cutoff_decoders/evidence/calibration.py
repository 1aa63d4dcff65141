"""Weighing a term against the decoder that it is added to."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..decoders.scores import Query
from ..edges.edge_set import EdgeSet
from ..edges.held_out import LinkKind, admit
from ..edges.negatives import NAME, read_negatives
from ..edges.splits import Reader
from .examples import Lists, Sample
from .fit import START, Loss, fit_mix, logistic_loss
from .scorer import Scorer


def weigh(
    lists: Sequence[Lists], loss: Loss, wrapped: Scorer | None, term: Scorer
) -> list[float]:
    """Returns the weights of two scorers and an offset, which fit
    ``lists``."""

    def logits(_: Scorer, query: Query, nodes: Tensor) -> Tensor:
        own = term.scores(query, nodes)
        other = 0 * own if wrapped is None else wrapped.scores(query, nodes)
        return torch.stack([other, own], dim=2)

    sample = Sample.of(lists, logits)
    if wrapped is not None:
        wrapped.check_logits()
    if not sample.columns.isfinite().all():
        raise ValueError(
            "The decoder's logits hold NaN or infinity, so they cannot be "
            "calibrated; check 'z'"
        )
    return fit_mix(sample, loss)


def calibrate(
    decoder: Any, z: Any, graph: Any, negatives: Any, given: dict[str, Any]
) -> list[float]:
    """Returns the mix, the scale and the offset of an ``EvidenceDecoder``, for
    validation links with the ``given`` types and times."""
    name = 'edge_index'
    seen = decoder.has_seen()
    reader = Reader(decoder.graph)
    split = reader.labelled(graph, name, **given)
    links = _on_graph(decoder, split.links, name)
    kind = LinkKind.of(decoder.graph, decoder.num_relations > 0)
    held = admit(split._replace(links=links), name, seen, kind)
    links = held.links.replace(directed=decoder.graph.directed)
    others = None
    if negatives is not None:
        others = read_negatives(negatives, held, reader).pairs
        others = _on_graph(decoder, others, NAME)
        if len(others) == 0:
            raise ValueError(f"'{NAME}' must hold a pair (got none)")

    lists = decoder.validation_lists(z, links)
    wrapped = decoder.wrapped_scores(z, decoder.graph.batch)
    blend = list(START)
    if lists:
        blend = weigh(lists, decoder.loss, wrapped, decoder.term)
    if others is None:
        return blend
    mix, scale, offset = blend
    both = decoder.term.times(scale, plus=offset)
    both = both if wrapped is None else Scorer.sum(both, wrapped.times(mix))
    pairs = ((x.edge_index, x.edge_type, x.time) for x in (links, others))
    factor, shift = base_rate(*(both.listed(*x) for x in pairs))
    return [factor * mix, factor * scale, factor * offset + shift]


def _on_graph(decoder: Any, pairs: EdgeSet, name: str) -> EdgeSet:
    """Returns ``pairs`` on the CPU, if they fit the decoder's nodes. They keep
    their types and times if the decoder takes those."""
    graph = decoder.graph
    n, m = graph.shape
    pairs.index_within(name, n, m, pairs.edge_index.device)
    if graph.directed is not False:
        pairs.check_direction(name)
    types = None
    if decoder.num_relations:
        types = decoder.checked_types(pairs.edge_type, len(pairs))
    return pairs.replace(
        stated_size=graph.shape,
        bipartite=graph.bipartite,
        edge_type=types,
        time=None if decoder.has_seen().fit is None else pairs.time,
    ).owned(name, torch.device('cpu'))


def base_rate(*found: Tensor) -> list[float]:
    """Returns a factor and a shift, from a logistic regression of the logits
    of some links against those of some negatives (Platt, 1999)."""
    logits = pad_sequence(list(found))
    log_count = pad_sequence([torch.ones_like(x) for x in found]).log()
    columns = torch.stack([torch.zeros_like(logits), logits], dim=2)
    return fit_mix(Sample(columns, log_count), logistic_loss())[1:]
