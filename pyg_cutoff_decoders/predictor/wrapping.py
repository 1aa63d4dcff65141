"""A user's own decoder and embeddings, made constant."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..decoders.relational import RelationalDecoder
from ..decoders.replica import snapshot
from ..decoders.scores import parameter_names, resolve
from ..decoders.stock import has_factors
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..functional.arguments import reader_for
from ..functional.exact_matrix import ExactMatrix
from ..functional.logit_matrix import LogitMatrix, batch_of, one_set
from ..functional.ranker import open_ranked_matrix
from .files import labels_for
from .frozen import Frozen
from .kinds import term_of
from .model import Model
from .reading import CPU, with_labels
from .state import State


def _copied(z: Any) -> Any:
    if isinstance(z, (tuple, list)):
        return tuple(map(_copied, z))
    if isinstance(z, dict):
        return {key: _copied(x) for key, x in z.items()}
    return z.detach().clone() if isinstance(z, Tensor) else z


def _constant(decoder: Any, z: Any, graph: EdgeSet) -> Model:
    """Returns a model that later training does not change. Factors need
    neither their decoder's class nor ``z``."""
    if isinstance(decoder, TermDecoder):
        if term_of(decoder) is not None or decoder.is_dense:
            twin, model = snapshot(decoder).eval(), Model(None)
            if decoder.decoder is not None:
                model = _constant(decoder.decoder, z, graph)
            twin.decoder, twin.graph = model.decoder, graph
            return model._replace(decoder=twin)
    if not has_factors(decoder) or isinstance(decoder, RelationalDecoder):
        scripted = isinstance(decoder, torch.jit.ScriptModule)
        if isinstance(decoder, Module) and not scripted:
            decoder = snapshot(decoder).eval()
        return Model(decoder, _copied(z))
    matrix = ExactMatrix(LogitMatrix(decoder, z, None, 'auto', [graph]))
    frozen = Frozen.of(matrix)
    sides = frozen.left[:, :0].clone(), frozen.right[:, :0].clone()
    return Model(frozen, sides if graph.bipartite else sides[0])


def wrap(decoder: Any, z: Any, exclude: Any, labels: Any) -> State:
    """Returns the state for the arguments of :class:`LinkPredictor`."""
    decoder = resolve(decoder)
    reader = reader_for(decoder)
    given = reader.several(exclude, 'exclude', labelled=False)
    own = decoder.graph if isinstance(decoder, TermDecoder) else None
    typed = not has_factors(decoder) and 'edge_type' in parameter_names(
        decoder
    )
    typed = typed and any(x.edge_type is not None for x in given)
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
    fields = 'labels', 'relations', 'node_types', 'columns', 'time_dtype'
    names = {x: getattr(named, x) for x in (*fields, 'sides_inferred')}
    if labels is not None or named.shape != known.shape:
        names |= {'labels': labels_for(known, labels), 'node_types': None}
    graph = (known if own is None else own).replace(**names)
    graph = with_labels(graph).replace(batch=batch_of(None, reader.graphs))
    repeats = False
    if own is not None and exclude is None:
        repeats = decoder.known_edges(False) is None
    if own is None or exclude is None:
        known = graph
    model = _constant(decoder, z, graph)
    return State(graph, known, model, like, repeats, None, reader.relation)


def _for_each(pairs: Tensor, types: Tensor) -> Tensor:
    repeated = types.repeat_interleave(pairs.size(1))
    return torch.cat([pairs.repeat(1, len(types)), repeated[None]])
