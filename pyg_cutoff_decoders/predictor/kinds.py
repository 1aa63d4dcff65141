"""The decoders with a counted term that a predictor can store and explain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..decoders.history import HistoryDecoder
from ..decoders.path import PathDecoder
from ..decoders.rules import RuleDecoder
from ..decoders.term import TermDecoder
from ..edges.edge_set import EdgeSet
from ..edges.renumbering import relation_names
from ..terms.history.evidence import last_event, recent_paths

#: Paths as the indices of their nodes, each with a line about it.
Evidence = list[tuple[tuple[int, ...], str]]


class Words(NamedTuple):
    """Nodes, relations and times as the user calls them."""

    graph: EdgeSet

    def node(self, index: int, end: int) -> str:
        """Returns a node's label. On a bipartite graph, ``end`` is 1 for a
        destination."""
        return str(self.graph.names(end)[index])

    def relation(self, index: int) -> str:
        if self.graph.relations is None:
            return str(index)
        name = relation_names(self.graph)[index]
        return str(name[1] if self.graph.node_types else name)

    def time(self, time: float) -> str:
        if (dtype := self.graph.time_dtype) is None:
            return str(time)
        text = str(np.datetime64(int(time) // 10**9, 's')).replace('T', ' ')
        return text.removesuffix(' 00:00:00') + ' UTC' * (',' in str(dtype))


def _path_evidence(
    decoder: PathDecoder,
    source: int,
    target: int,
    _: Any,
    k: int,
    words: Words,
) -> Evidence:
    arrows = {1: ' -> ', 2: ' <- ', 3: ' <-> '} if decoder.directed else {}
    found = []
    for nodes, ways in decoder.paths.strongest(source, target, k):
        names = [words.node(x, place % 2) for place, x in enumerate(nodes)]
        steps = [arrows.get(way, ' - ') for way in ways]
        line = ''.join(map(str.__add__, names, [*steps, '']))
        found.append((nodes, line))
    return found


def _rule_evidence(
    decoder: RuleDecoder,
    source: int,
    target: int,
    relation: int,
    k: int,
    words: Words,
) -> Evidence:
    found = []
    for fit in decoder.strongest(source, relation, target, k):
        names = [words.node(x, place % 2) for place, x in enumerate(fit.nodes)]
        line, body = names[0], []
        for label, name in zip(fit.labels, names[1:], strict=True):
            step = words.relation(label // 2)
            line += f' <-{step}- {name}' if label % 2 else f' -{step}-> {name}'
            body.append('reverse of ' * (label % 2) + step)
        rule = ', then '.join(body)
        if fit.shared is not None:
            kind = 'sources' if fit.shared == 1 else 'targets'
            rule = f'{kind} that share {names[fit.shared]} are alike'
        figures = f'confidence {fit.confidence:.2f}, support {fit.support}'
        found.append((tuple(fit.nodes), f'{line} (rule: {rule}; {figures})'))
    return found


def _history_evidence(
    decoder: HistoryDecoder,
    source: int,
    target: int,
    _: Any,
    k: int,
    words: Words,
) -> Evidence:
    line, graph, found = decoder.timeline, decoder.graph, []
    for nodes, events in recent_paths(line, source, target + line.shift, k):
        ids = [x - place % 2 * line.shift for place, x in enumerate(nodes)]
        text = words.node(source, 0)
        for place, event in enumerate(events, 1):
            facts = []
            if graph.time is not None:
                facts.append(words.time(line.time[event].item()))
            if graph.edge_weight is not None:
                facts.append(f'weight {line.weight[event]:g}')
            step = f'-[{", ".join(facts)}]-' if facts else '-'
            if graph.directed or graph.bipartite:
                forward = line.index[1, event] == nodes[place]
                step = f'{step}>' if forward else f'<{step}'
            text += f' {step} {words.node(ids[place], place % 2)}'
        if len(events) == 1:
            count = last_event(line, *line.index[:, events[0]].tolist())[1]
            text += f' (the last of {count:,} events)' * (count > 1)
        found.append((tuple(ids), text))
    return found


class Term(NamedTuple):
    """A class of decoder, the plain attributes that it needs beside its
    buffers and its graph, and a function that lists a pair's evidence."""

    cls: type[TermDecoder]
    options: tuple[str, ...]
    evidence: Callable[[Any, int, int, Any, int, Words], Evidence]


#: By the name that a term has in a file and in an explanation.
TERMS = {
    'paths': Term(PathDecoder, ('heuristic',), _path_evidence),
    'history': Term(HistoryDecoder, (), _history_evidence),
    'rules': Term(RuleDecoder, ('num_relations',), _rule_evidence),
}


def is_plainly(decoder: Any, cls: type) -> bool:
    """Returns whether ``decoder`` is a ``cls`` that overrides nothing."""
    return isinstance(decoder, cls) and not any(
        hasattr(cls, name) and not name.startswith('__')
        for child in type(decoder).__mro__
        if child not in cls.__mro__
        for name in vars(child)
    )


def term_of(decoder: Any) -> str | None:
    """Returns the key of ``decoder`` in :obj:`TERMS`, if it has one."""
    found = (name for name, x in TERMS.items() if is_plainly(decoder, x.cls))
    return next(found, None)
