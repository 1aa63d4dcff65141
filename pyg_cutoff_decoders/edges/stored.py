"""The fields of an ``EdgeSet``, and how it is copied, checked and pickled."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..inputs.checks import as_indices, check_count, check_range
from ..inputs.indices import MAX_NODES
from ..pickles import Portable, with_version, without_version
from .labels import Labels
from .schema import Schema

T = TypeVar('T')
Self = TypeVar('Self', bound='StoredEdges')

#: The fields that have an entry for each edge, beside ``edge_index``.
ATTRIBUTES = 'edge_type', 'edge_weight', 'time'
_SCHEMA = {field.name for field in dataclasses.fields(Schema)}


def _in_schema(name: str) -> Any:
    return property(lambda graph: getattr(graph.schema, name))


class StoredEdges(Portable):
    """Edges with their attributes and their schema, which never change.
    ``EdgeSet`` describes the public fields, and ``Schema`` the others."""

    edge_index: Tensor
    edge_type: Tensor | None = None
    edge_weight: Tensor | None = None
    time: Tensor | None = None
    directed: bool | None = None

    schema = Schema()
    labels: Any = _in_schema('node_labels')
    relations: list[Any] | None = _in_schema('relations')
    batch: Any = _in_schema('batch')
    bipartite: bool | None = _in_schema('bipartite')
    stated_size: tuple[int | None, int | None] = _in_schema('stated_size')
    num_graphs: int = _in_schema('num_graphs')
    node_types: dict[str, range] | None = _in_schema('node_types')
    node_ids: Any = _in_schema('node_ids')
    columns: dict[str, Any] | None = _in_schema('columns')
    time_dtype: Any = _in_schema('time_dtype')
    sides_inferred: bool = _in_schema('sides_inferred')
    # Whether this was a square matrix whose rows may be the destinations.
    may_be_transposed = False
    # Whether this was an `EdgeIndex` whose two sizes may be only PyG's cache.
    may_be_bipartite = False
    # What was derived from the edges. Only a set that owns them keeps any.
    _kept: dict[Hashable, tuple[tuple[Any, ...], Any]] | None = None

    @classmethod
    def of(cls: type[Self], **fields: Any) -> Self:
        """Returns a set with these fields, unchecked and without a copy. They
        may be those of its schema too."""
        self = object.__new__(cls)
        changes = {key: fields.pop(key) for key in _SCHEMA & fields.keys()}
        schema = fields.get('schema', cls.schema).replace(**changes)
        vars(self).update(fields, schema=schema)
        return self

    def _fields(self) -> dict[str, Any]:
        derived = '_kept', 'num_nodes'
        return {k: v for k, v in vars(self).items() if k not in derived}

    def replace(self: Self, **fields: Any) -> Self:
        """Returns the set with other fields, which are not checked."""
        carried: dict[str, Any] = {}
        if self.is_prepared:  # Fewer edges must not mean fewer nodes.
            carried['_kept'] = {}
            if fields.get('bipartite', self.bipartite) is not None:
                carried['stated_size'] = self.shape
                if self.bipartite is None and fields['bipartite']:
                    del carried['stated_size']  # Each side has its own.
            elif 'stated_size' not in fields:
                carried['num_nodes'] = self.num_nodes
        return self.of(**self._fields() | carried | fields)

    def select(self: Self, rows: Tensor | slice) -> Self:
        """Returns some of the edges, with their attributes."""
        held = self.tensors().items()
        return self.replace(**{k: x[..., rows] for k, x in held})

    def tensors(self) -> dict[str, Tensor]:
        """Returns ``edge_index``, and the attributes that the edges have."""
        found = {x: getattr(self, x) for x in ('edge_index', *ATTRIBUTES)}
        return {name: x for name, x in found.items() if x is not None}

    def owned(self: Self, name: str, device: Any = None) -> Self:
        """Returns the set checked, and on a copy of the caller's tensors."""
        if self.is_prepared and device in (None, self.edge_index.device):
            return self
        if self.may_be_bipartite and self.bipartite is None:
            n, m = (self.edge_index.amax(dim=1) + 1).tolist()
            raise ValueError(
                f"'{name}' is an 'EdgeIndex' of the size ({n}, {m}), which it "
                f'may have been given or PyG may have cached; pass '
                f"'num_nodes=({n}, {m})' for two sets of nodes, or "
                f"'num_nodes={max(n, m)}' for one"
            )
        for end, size in enumerate(self.shape):
            if check_count(size, 'num_nodes', 0) > MAX_NODES:
                raise ValueError(
                    f"'num_nodes', or the largest index in '{name}', must be "
                    f'at most {MAX_NODES:,} (got {size:,}); number the nodes '
                    f"from 0, as 'edge_index.unique(return_inverse=True)' does"
                )
            ids = self.edge_index[end]
            if self.stated_size[end] is None and (ids < 0).any():
                raise IndexError(
                    f"'{name}[{end}]' holds the index {int(ids.min())}, which "
                    f'is out of range; indices run from 0'
                )
            check_range(ids, f'{name}[{end}]', size)
        with torch.inference_mode(False):  # Or training could not use it.
            held = self.tensors().items()
            copies = {k: x.to(device or x.device, copy=True) for k, x in held}
        for key in 'edge_weight', 'time':
            if key in copies:
                check_finite(copies[key], key)
        return self.of(**self._fields() | copies, _kept={})

    def index_within(
        self, name: str, n: int, m: int, device: torch.device
    ) -> Tensor:
        """Returns ``edge_index`` on ``device``, if the graph fits among ``n``
        sources and ``m`` destinations."""
        a, b = self.stated_size
        if (a or 0) > n or (b or 0) > m:
            raise ValueError(
                f"'{name}' has the shape [{a}, {b}], which does not fit the "
                f"[{n}, {m}] rows of 'z'; the sources come first, so take the "
                f"edge type that points that way, or transpose a bare 'adj_t'"
                f". Beside a loader's 'z', pass its whole batch as the links"
            )
        index = as_indices(self.edge_index, name, device)
        if not self.is_prepared or self.shape[0] > n or self.shape[1] > m:
            check_range(index[0], f'{name}[0]', n)
            check_range(index[1], f'{name}[1]', m)
        return index

    @property
    def is_prepared(self) -> bool:
        """Whether the set owns its tensors, and keeps what it derives."""
        return self._kept is not None

    @cached_property
    def num_nodes(self) -> int | tuple[int, int]:
        """The number of nodes, or of sources and of destinations."""
        n, m = map(_size_of_side, self.stated_size, self.edge_index)
        return (n, m) if self.bipartite else max(n, m)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of sources and of destinations."""
        size = self.num_nodes
        return size if isinstance(size, tuple) else (size, size)

    def remember(
        self, key: Hashable, others: tuple[Any, ...], build: Callable[[], T]
    ) -> T:
        """Returns what ``build`` derives from this set and the ``others``.
        Each ``key`` keeps its last result alone."""
        if self._kept is None:
            return build()
        kept = self._kept.get(key)
        if kept is None or kept[0] != others:
            with torch.inference_mode(False):
                kept = self._kept[key] = others, build()
        return kept[1]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"An 'EdgeSet' is immutable, so '{name}' cannot be set; build "
            f"another, as in 'EdgeSet(edges, directed=True)'"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = self._fields()
        schema = state.pop('schema')
        state |= {key: getattr(schema, key) for key in sorted(_SCHEMA)}
        state['_kept'] = {} if self.is_prepared else None
        return with_version(_with_lists_as(list, state))

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = _with_lists_as(Labels, without_version(state))
        vars(self).update(vars(self.of(**fields)))

    def __len__(self) -> int:
        return self.edge_index.size(1)


def _with_lists_as(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """Returns a pickle's state with its labels in another class of list."""

    def convert(names: Any) -> Any:
        if isinstance(names, tuple):
            return tuple(map(convert, names))
        return kind(names) if isinstance(names, list) else names

    return state | {x: convert(state.get(x)) for x in ('labels', 'relations')}


def _size_of_side(stated: int | None, ids: Tensor) -> int:
    if stated is not None:
        return stated
    return max(0, int(ids.max()) + 1) if len(ids) else 0


def check_finite(values: Tensor, name: str) -> None:
    if len(bad := (~values.isfinite()).nonzero()) > 0:
        raise ValueError(
            f"'{name}' must be finite (got {float(values[bad[0, 0]])} for "
            f'edge {int(bad[0, 0])}); drop that edge, or fill in its value'
        )
