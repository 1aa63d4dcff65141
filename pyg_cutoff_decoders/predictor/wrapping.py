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
    if isinstance(decoder, EvidenceDecoder):
        if decoder.is_dense or is_plainly(decoder, PathDecoder):
            own = decoder.has_seen().graph

            def frozen(x: Evidence) -> Evidence:
                if isinstance(x, Logits):
                    return constant(
                        x.decoder, z, graph, x.typed, device
                    ).evidence[0]
                is_own = x.graph is own and graph.edge_index is own.edge_index
                return x.replace(
                    graph=graph
                    if is_own
                    else x.graph.replace(schema=graph.schema)
                )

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
        product = Embeddings(
            graph, InnerProductDecoder(), (left, right), False, device
        )
        evidence = [product.replace(backend=matrix.backend)]
        if matrix.is_sparse:
            term = snapshot(matrix.decoder)
            evidence.append(SparseTerm(graph, term=term, device=space.device))
    return Scorer(evidence, Head.from_linear([1.0] * len(evidence)))


def takes_types(decoder: Any, graphs: list[EdgeSet]) -> bool:
    """Returns whether ``decoder`` is a callable that is to get edge types."""
    takes = not has_factors(decoder) and 'edge_type' in parameter_names(
        decoder
    )
    return takes and any(x.edge_type is not None for x in graphs)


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

    rows = [space.ids(space.typed(x, 'exclude')).cpu() for x in given]
    types = None
    if space.has_types:  # A pair without a type is known in every relation.
        every = torch.arange(space.relations if rows else 0, device=CPU)
        rows = [x if len(x) == 3 else _for_each(x, every) for x in rows]
    index = torch.cat(
        [like.new_empty(2 + space.has_types, 0).long().cpu(), *rows], 1
    )
    if space.has_types:
        index, types = index[:2], index[2]
    stated = [x.directed for x in reader.graphs if x.directed is not None]
    size = space.src.size, space.dst.size
    known = EdgeSet(
        index,
        size if space.bipartite else size[0],
        edge_type=types,
        directed=stated[0] if stated else None,
    )
    named = next((x for x in reader.graphs if x.labels is not None), known)
    schema = named.schema.replace(
        stated_size=size,
        bipartite=space.bipartite,
        batch=batch_of(None, reader.graphs),
        node_ids=None,
    )
    if labels is not None or named.shape != known.shape:
        schema = schema.replace(
            labels=labels_for(known, labels), node_types=None
        )
    graph = (known if own is None else own).replace(schema=schema)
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


def _for_each(pairs: Tensor, types: Tensor) -> Tensor:
    repeated = types.repeat_interleave(pairs.size(1))
    return torch.cat([pairs.repeat(1, len(types)), repeated[None]])
