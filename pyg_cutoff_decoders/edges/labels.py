"""The names that users have for nodes and relations."""

import datetime
import json
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import torch
from torch import Tensor

from ..inputs.indices import NUMERAL

#: The labels of one side's nodes. A range stands for the nodes' own indices.
Names = Sequence[Any]
# What a word processor puts in place of a quote or a space.
_TYPESET = str.maketrans('\u2018\u2019\u201c\u201d\xa0', '\'\'"" ')


class Labels(list):
    """Distinct labels, which can be looked up. Do not edit them."""

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return {_key(label): k for k, label in enumerate(self)}

    @cached_property
    def types(self) -> set[type]:
        return set(map(type, self))

    @cached_property
    def untidy(self) -> list[str]:
        return [x for x in self if type(x) is str and _tidy(x) != x]


def _tidy(text: str) -> str:
    """Returns ``text`` without outer spaces, with its accents composed, and
    with plain quotes and spaces."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize('NFC', text.strip()).translate(_TYPESET)


def plain(label: Any) -> Any:
    """Returns a NumPy or torch value as Python's, and a list as a tuple."""
    if hasattr(label, 'tolist'):
        value = label.tolist()
        # Python has no type for nanoseconds, so NumPy gives an integer.
        if isinstance(label, np.datetime64) and isinstance(value, int):
            return label
        label = value
    if isinstance(label, list) or type(label) is tuple:
        return tuple(map(plain, label))
    return label


def _key(label: Any) -> Hashable:
    """Returns the one form in which equal times are looked up."""
    if type(label) is np.datetime64 and label == label.astype('M8[us]'):
        return label.astype('M8[us]').item()
    return label


def listed(labels: Any, name: str) -> list[Any]:
    """Returns the labels of any collection as a list."""
    if isinstance(labels, (str, bytes)) or not isinstance(labels, Iterable):
        raise TypeError(f"'{name}' must list labels (got {labels!r})")
    dates = isinstance(labels, np.ndarray) and labels.dtype.kind == 'M'
    if hasattr(labels, 'tolist') and not dates:
        labels = labels.tolist()
    return [x if type(x) in (str, int) else plain(x) for x in labels]


def read_labels(labels: Any, size: int, name: str) -> Labels:
    """Returns a caller's labels for ``size`` nodes, checked."""
    if isinstance(labels, (set, frozenset, dict)):
        raise TypeError(
            f"'{name}' must list a label for each node, in order (got a "
            f"'{type(labels).__name__}')"
        )
    found = Labels(listed(labels, name))
    if len(found) != size:
        raise ValueError(
            f"'{name}' must have {size} entries, one for each node (got "
            f'{len(found)})'
        )
    if len(found.positions) != size:
        last = found.positions
        twice = next(x for k, x in enumerate(found) if last[_key(x)] != k)
        raise ValueError(f"'{name}' must be distinct (got {twice!r} twice)")
    return found


def in_order(labels: Iterable[Any]) -> Labels:
    """Sorts labels, so that no numbering depends on the order of rows."""
    labels = list(labels)
    try:
        return Labels(sorted(labels))
    except TypeError:
        return Labels(sorted(labels, key=repr))


def locate(names: Names, wanted: Sequence[Any]) -> Tensor:
    """Returns the index of each wanted label, or -1 for an unknown one."""
    if isinstance(names, range):
        found = [
            int(x) if type(x) in (int, float) and x in names else -1
            for x in wanted
        ]
    else:
        names = names if isinstance(names, Labels) else Labels(names)
        found = [names.positions.get(_key(x), -1) for x in wanted]
    return torch.from_numpy(np.array(found, np.int64))


def find(names: Names, wanted: Sequence[Any], name: str) -> Tensor:
    """Returns :func:`locate`, or raises for an unknown label."""
    found = locate(names, wanted)
    if (found < 0).any():
        raise unknown(names, wanted[int(found.argmin())], name)
    return found


def unknown(names: Names, label: Any, name: str) -> KeyError:
    """Returns the error for a label that is not among ``names``."""
    some = ', '.join(map(repr, names[:3]))
    return KeyError(
        f"'{name}' must be one of the graph's {len(names):,} labels, such as "
        f'{some} (got {label!r}){nearest(names, label)}'
    )


def nearest(names: Names, label: Any) -> str:
    """Returns the end of a message, with what a misspelt label may mean."""
    text = str(label).casefold().strip()
    texts = {str(x).casefold(): x for x in names[:200_000]}
    if NUMERAL.fullmatch(text):  # A number with like digits is no guess.
        numerals = filter(NUMERAL.fullmatch, texts)
        close = [x for x in numerals if _value(x) == _value(text)][:3]
    elif not isinstance(label, str):
        close = [text] if text in texts else []
    else:
        # A title is often given without its end, such as a year.
        close = [x for x in texts if len(text) > 2 and x.startswith(text)]
        close = sorted(close, key=len)[:3] or get_close_matches(text, texts)
    shown = ' or '.join(repr(texts[x]) for x in close)
    return f'; did you mean {shown}?' if close else ''


def _value(numeral: str) -> float:
    """Returns the number that some text spells. Long ids stay exact."""
    is_id = numeral.isdigit() and len(numeral) < 100
    return int(numeral) if is_id else float(numeral)


def _mixed_codes(labels: Labels) -> tuple[Any, str] | None:
    """Returns a number and a text that spells one, if ``labels`` have both.
    Where it can, it picks two that are equal."""
    if str not in labels.types or labels.types.isdisjoint([int, float]):
        return None
    texts = [x for x in labels if type(x) is str and NUMERAL.fullmatch(x)]
    for text in texts:
        if (at := labels.positions.get(_value(text))) is not None:
            return labels[at], text
    number = next(x for x in labels if type(x) in (int, float))
    return (number, texts[0]) if texts else None


def refuse_mixed_codes(labels: Labels, name: str) -> None:
    """Raises for codes of which only some were read as numbers. The number 21
    may then stand for '0021', and need not."""
    if (found := _mixed_codes(labels)) is not None:
        raise ValueError(
            f'{name} has both the number {found[0]!r} and the text '
            f'{found[1]!r} as labels; give all codes one type. To keep their '
            f"leading zeros, read a file with 'dtype=str' for that column"
        )


def refuse_lookalikes(labels: Labels, name: str, old: int = 0) -> None:
    """Raises for two labels that print alike, such as 1 and '1', or 'Ann'
    and 'Ann '. They may or may not mean one node. The first ``old`` labels
    are known to be distinct."""
    spellings: dict[str, str] = {}
    for text in labels.untidy:
        tidy = _tidy(text)
        other = tidy if tidy in labels.positions else text
        other = spellings.setdefault(tidy, other)
        is_new = max(labels.positions[x] for x in (other, text)) >= old
        if other != text and is_new:
            raise ValueError(
                f'{name} has both {other!a} and {text!a} as labels, which '
                f'print alike; spell them one way, as with '
                f"""'.str.strip().str.normalize("NFKC")' and plain quotes"""
            )
    if len(labels.types) > 1:
        seen: dict[str, Any] = {}
        for label in labels:
            first = seen.setdefault(str(label), label)
            if type(first) is not type(label):
                raise ValueError(
                    f'{name} has both {first!r} and {label!r} as labels, '
                    f'which print alike; give them one type. Reading a file '
                    f"with 'dtype=str' keeps the leading zeros of codes too"
                )


def extend(names: Names, wanted: Names, name: str) -> tuple[Names, Tensor]:
    """Returns ``names`` followed by the new ones among the distinct labels
    ``wanted``, and the index of each of those."""
    found = locate(names, wanted)
    size = len(names)
    at = (found < 0).nonzero()[:, 0]
    if len(at) == 0:
        return names, found
    new = Labels(wanted[k] for k in at.tolist())
    found[at] = size + torch.arange(len(at), device='cpu')
    if isinstance(names, range) and new == [*range(size, size + len(new))]:
        return range(size + len(new)), found
    old = names if isinstance(names, Labels) else Labels(names)
    joined = Labels(old + new)
    joined.types = old.types | new.types
    joined.untidy = old.untidy + new.untidy
    joined.positions = old.positions.copy()
    joined.positions.update((x, size + k) for x, k in new.positions.items())
    refuse_lookalikes(joined, name, size)
    if _mixed_codes(old) is None:  # Those of a NetworkX graph may be mixed.
        refuse_mixed_codes(joined, name)
    return joined, found


def are_ambiguous(names: Names) -> bool:
    """Returns whether an integer could mean one node as a label, and another
    as an index."""
    if isinstance(names, range):
        return False
    if isinstance(names, Labels) and int not in names.types:
        return False
    return any(type(x) is int and x != k for k, x in enumerate(names))


def refuse_unstorable(labels: Names | None, name: str) -> None:
    """Raises for labels that a predictor's file could not hold."""
    if labels is None or isinstance(labels, range):
        return
    odd = [x for x in labels if type(x) not in (str, int)]
    try:
        to_json(odd)
    except TypeError as error:
        raise TypeError(f"'{name}' has an odd label. {error}") from None


def to_json(value: Any) -> str:
    """Returns labels as JSON, which is far quicker to read back than a
    restricted pickle."""
    return json.dumps(value, default=_encode)


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=_decode)


def _encode(label: Any) -> dict[str, str]:
    if isinstance(label, (UUID, Decimal)):
        return {'UUID' if isinstance(label, UUID) else 'Decimal': str(label)}
    if isinstance(label, np.datetime64):
        return {'datetime64': str(label)}
    if isinstance(label, datetime.date):
        if hasattr(label, 'to_datetime64'):
            return {'Timestamp': label.isoformat()}
        timed = isinstance(label, datetime.datetime)
        return {'datetime' if timed else 'date': label.isoformat()}
    raise TypeError(
        f"To be saved, 'labels' must be strings, numbers, dates, UUIDs or "
        f"tuples of them (got a '{type(label).__name__}'); relabel the graph "
        f"first, as with 'str'"
    )


def _decode(fields: dict[str, str]) -> Any:
    if len(fields) != 1:  # This is no label.
        return fields
    [(kind, text)] = fields.items()
    if kind == 'Timestamp':
        import pandas

        return pandas.Timestamp(text)
    readers: dict[str, Any] = {
        'date': datetime.date.fromisoformat,
        'datetime': datetime.datetime.fromisoformat,
        'datetime64': np.datetime64,
        'Decimal': Decimal,
        'UUID': UUID,
    }
    return readers[kind](text)
