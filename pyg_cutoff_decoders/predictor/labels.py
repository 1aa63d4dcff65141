"""The names that users have for nodes."""

import json
from collections.abc import Hashable
from typing import Any

import numpy as np


class Labels:
    """The labels of one side's nodes. ``None`` stands for their indices."""

    def __init__(self, labels: Any, size: int, name: str) -> None:
        self.names: Any = range(size)
        self._index: dict[Hashable, int] | None = None
        if labels is None:
            return
        if isinstance(labels, (str, bytes, set, frozenset, dict)):
            raise TypeError(
                f"'{name}' must list a label for each node, in order (got a "
                f"'{type(labels).__name__}')"
            )
        listed = labels.tolist() if hasattr(labels, 'tolist') else labels
        self.names = [_plain(label) for label in listed]
        if len(self.names) != size:
            raise ValueError(
                f"'{name}' must have {size} entries, one for each node (got "
                f'{len(self.names)})'
            )
        self._index = {}
        for node, label in enumerate(self.names):
            if (first := self._index.setdefault(label, node)) != node:
                raise ValueError(
                    f"'{name}' must be distinct (got {label!r} for the nodes "
                    f'{first} and {node})'
                )

    def find(self, label: Any) -> int:
        label = _plain(label.tolist() if hasattr(label, 'tolist') else label)
        if self._index is not None and label in self._index:
            return self._index[label]
        if self._index is None and type(label) is int and label in self.names:
            return label
        some = ', '.join(map(repr, self.names[:3]))
        raise KeyError(
            f"'label' must be one of the graph's {len(self.names):,} labels, "
            f'such as {some} (got {label!r})'
        )

    def dump(self) -> str | None:
        """JSON, which is far quicker to read back than a restricted pickle."""
        if self._index is None:
            return None
        return json.dumps(self.names, default=_refuse)


def _plain(label: Any) -> Any:
    if isinstance(label, np.generic):
        return label.item()
    if isinstance(label, list) or type(label) is tuple:  # JSON has no tuples.
        return tuple(map(_plain, label))
    return label


def _refuse(label: Any) -> None:
    raise TypeError(
        f"To be saved, 'labels' must be strings, numbers or tuples of them "
        f"(got a '{type(label).__name__}'); relabel the graph first"
    )
