"""A user's own decoder and embeddings, made constant."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import InnerProductDecoder

from ..decoders.holder import seen_by
from ..decoders.relational import RelationalDecoder
from ..decoders.replica import snapshot
from ..decoders.scores import parameter_names, resolve
from ..decoders.stock import has_factors
from ..edges.edge_set import EdgeSet
from ..evidence.base import Evidence
from ..evidence.decoder import EvidenceDecoder
from ..evidence.head import Head
from ..evidence.logits import Logits
from ..evidence.paths.decoder import PathDecoder
from ..evidence.scorer import Scorer
from ..functional.arguments import reader_for
from ..functional.exact_matrix import ExactMatrix
from ..functional.logit_matrix import LogitMatrix, batch_of, one_set
from ..functional.ranker import open_ranked_matrix
from ..pairs.queries import Queries
from ..pairs.space import PairSpace
from .embeddings import Embeddings, SparseTerm, is_plainly
from .graphs import labels_for
from .model import Model
from .reading import CPU, joined
from .state import State


def _copied(z: Any) -> Any:
    if isinstance(z, (tuple, list)):
        return tuple(map(_copied, z))
    if isinstance(z, dict):
        return {key: _copied(x) for key, x in z.items()}
    return z.detach().clone() if isinstance(z, Tensor) else z


def constant(
    decoder: Any, z: Any, graph: EdgeSet, typed: bool, device: torch.device
) -> Scorer:
    """Returns the logits of any decoder on the nodes of ``graph``, such that
    later training does not change them. Factors need neither their decoder's
    class nor ``z``."""
    # A subclass of `PathDecoder` may have changed its sparse term.
    counts = isinstance(decoder, EvidenceDecoder)
    if counts and (decoder.is_dense or is_plainly(decoder, PathDecoder)):
        own = decoder.has_seen().graph

        def frozen(x: Evidence) -> Evidence:
            if isinstance(x, Logits):
                inner = constant(x.decoder, z, graph, x.typed, device)
                return inner.evidence[0]
            if x.graph is own and graph.edge_index is own.edge_index:
                return x.replace(graph=graph)
            types = x.graph.edge_type if typed else None
            inner_graph = x.graph.replace(schema=graph.schema, edge_type=types)
            return x.replace(graph=inner_graph)

        return decoder.open_scores(z, graph.batch).map(frozen)
    evidence: list[Evidence]
    if not has_factors(decoder) or isinstance(decoder, RelationalDecoder):
        scripted = isinstance(decoder, torch.jit.ScriptModule)
        if isinstance(decoder, Module) and not scripted:
            decoder = snapshot(decoder).eval()
        evidence = [Embeddings(graph, decoder, _copied(z), typed, device)]
    else:
        matrix = ExactMatrix(LogitMatrix(decoder, z, None, 'auto', [graph]))
        space = matrix.space
        left = matrix.left(Queries(space, space.src.positions(space.rows)))
        right = matrix.right(space, space.dst.positions(space.reversed().rows))
        z = left, right
        product = Embeddings(graph, InnerProductDecoder(), z, False, device)
        evidence = [product.replace(backend=matrix.backend)]
        if matrix.is_sparse:
            term = snapshot(matrix.decoder)
            evidence.append(SparseTerm(graph, term=term, device=space.device))
    return Scorer(evidence, Head.from_linear([1.0] * len(evidence)))


def takes_types(decoder: Any, graphs: list[EdgeSet]) -> bool:
    """Returns whether ``decoder`` is a callable that is to get edge types."""
    if has_factors(decoder) or 'edge_type' not in parameter_names(decoder):
        return False
    return any(x.edge_type is not None for x in graphs)


def wrap(decoder: Any, z: Any, exclude: Any, labels: Any) -> State:
    """Returns the state for the arguments of :class:`LinkPredictor`."""
    decoder = resolve(decoder)
    reader = reader_for(decoder)
    given = reader.several(exclude, 'exclude', labelled=False)
    own, _, repeats, *_ = seen_by(decoder)
    typed = takes_types(decoder, given)
    z = one_set(z, reader.graphs)
    matrix = open_ranked_matrix(decoder, z, None, 'auto', reader.graphs, typed)
    space = matrix.space
    like = matrix.result(torch.empty(0, dtype=torch.float64, device=CPU))

    stated = (x.directed for x in reader.graphs if x.directed is not None)
    known = _as_one_graph(given, space).replace(directed=next(stated, None))
    named = next((x for x in reader.graphs if x.labels is not None), known)
    schema = named.schema.replace(
        stated_size=known.shape,
        bipartite=space.bipartite,
        batch=batch_of(None, reader.graphs),
        node_ids=None,
    )
    if labels is not None or named.shape != known.shape:
        labels = labels_for(known, labels)
        schema = schema.replace(labels=labels, node_types=None)
    graph = (known if own is None else own).replace(schema=schema)
    if not space.has_types:  # Paths and history ignore their graph's types.
        graph = graph.replace(edge_type=None)
    if own is None or not (given or exclude is False):
        known = graph
    elif given:
        if repeats:  # Only a dislike is then left out, and this one stays one.
            known = EdgeSet(known, edge_weight=-1e30)
        types = own.edge_type if space.has_types else None
        known = joined(own.replace(time=None, edge_type=types), known, repeats)
    if space.has_types and graph.edge_type is None:
        raise ValueError(
            "The events of a 'HistoryDecoder' beside rules must have their "
            "'edge_type' too (got none); build both from one typed graph"
        )
    # A callable takes any relation, so its graph says how many there are.
    count = len(graph.relation_names()) if typed else space.num_types
    scorer = constant(decoder, z, graph, space.has_types, like.device)
    model = Model(scorer, count, matrix.symmetric)
    return State(graph, known, model, like, repeats, None, reader.relation)


def _as_one_graph(graphs: list[EdgeSet], space: PairSpace) -> EdgeSet:
    """Returns all the edges of ``graphs``, on the nodes of ``space``."""
    parts = [torch.empty(2 + space.has_types, 0, dtype=torch.long, device=CPU)]
    for graph in graphs:
        rows = space.ids(space.typed(graph, 'exclude')).cpu()
        if len(rows) < len(parts[0]):  # The pair is known in every relation.
            every = torch.arange(space.relations, device=CPU)
            types = every.repeat_interleave(len(graph))
            rows = torch.vstack([rows.repeat(1, len(every)), types])
        parts.append(rows)
    rows = torch.cat(parts, dim=1)
    size = space.src.size, space.dst.size
    num_nodes = size if space.bipartite else size[0]
    edge_type = rows[2] if space.has_types else None
    return EdgeSet(rows[:2], num_nodes, edge_type=edge_type)
