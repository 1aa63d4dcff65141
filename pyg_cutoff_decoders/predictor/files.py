"""A predictor's state as plain values, and back. See ``docs/files.md``."""

import torch

from ..edges.edge_set import EdgeSet
from ..evidence.base import KINDS, Evidence
from ..evidence.head import Head
from ..evidence.scorer import Scorer
from ..storage import Format
from .graphs import Content, pack_graph, unpack_graph
from .model import Model, backend_for
from .scale import Scale
from .state import State
from .upgrades import from_version_1, from_version_2

FORMAT = Format(
    'LinkPredictor', 'link predictor', (from_version_1, from_version_2)
)
# The fields of a state that are stored as they are.
_OPTIONS = 'repeats', 'only', 'featureless', 'horizon', 'removed'


def pack(state: State, for_pickle: bool = False) -> Content:
    """Returns a state without its layouts and factors, which are derived."""

    def if_other(graph: EdgeSet) -> Content | None:
        return None if graph is state.graph else pack_graph(graph, False)

    model = state.model._asdict()
    scorer = model.pop('scorer')
    evidence = [
        {
            'kind': x.kind,
            'names': list(x.names),
            'state': x.state(),
            'graph': if_other(x.graph),
        }
        for x in scorer.evidence
    ]
    options = {name: getattr(state, name) for name in _OPTIONS}
    content = {
        'graph': pack_graph(state.graph, True, as_text=not for_pickle),
        'known': if_other(state.known),
        'evidence': evidence,
        'head': scorer.head._asdict(),
        'scale': state.scale and state.scale._asdict(),
        'double': state.like.dtype == torch.float64,
    }
    return model | options | content


def unpack(saved: Content, device: torch.device) -> State:
    """Reverses :func:`pack`."""
    defaults = {'horizon': None, 'removed': (), 'scores_from_asker': False}
    saved = defaults | saved
    graph = unpack_graph(saved['graph'])
    scale = saved['scale'] and Scale(**saved['scale'])
    backend = backend_for(graph) if scale else 'auto'

    def or_graph(other: Content | None) -> EdgeSet:
        if other is None:
            return graph
        return unpack_graph(other).replace(schema=graph.schema)

    evidence = []
    for entry in saved['evidence']:
        args = or_graph(entry['graph']), backend, entry['state'], device
        evidence.append(KINDS[entry['kind']].from_state(*args))
    head = _by_name(Head(**saved['head']), saved['evidence'], evidence)
    settings = (saved[name] for name in Model._fields[1:])
    model = Model(Scorer(evidence, head), *settings)
    dtype = torch.float64 if saved['double'] else torch.float32
    like = torch.empty(0, dtype=dtype, device=device)
    known = or_graph(saved['known'])
    options = {name: saved[name] for name in _OPTIONS}
    return State(graph, known, model, like, scale=scale, **options)


def _by_name(
    head: Head, entries: list[Content], evidence: list[Evidence]
) -> Head:
    """Returns a stored head for today's columns. New ones get no weight."""
    names = [(k, name) for k, x in enumerate(evidence) for name in x.names]
    rows = [
        names.index((k, name))
        for k, x in enumerate(entries)
        for name in x['names']
    ]
    index = head.linear.new_tensor(rows, dtype=torch.long)
    linear, hidden = (
        x.new_zeros(len(names), *x.shape[1:]).index_copy_(0, index, x)
        for x in (head.linear, head.hidden)
    )
    return head._replace(linear=linear, hidden=hidden)
