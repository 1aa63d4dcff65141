"""Pickles that outlive a move of this package's modules."""

import importlib
from typing import Any

# It rises when a pickled state changes its form.
_VERSION = 1
# The portable classes that are loaded so far.
_CLASSES: dict[str, type] = {}


def from_pickle(name: str) -> Any:
    r"""Returns an empty object of one of our classes, for :mod:`pickle` to
    fill. You need not call it.

    Pickles name this function in place of a class's module, so they still open
    after the class has moved.

    Args:
        name (str): The name of the class.
    """
    package = importlib.import_module(__package__)
    return object.__new__(_CLASSES.get(name) or getattr(package, name))


from_pickle.__module__ = __package__


class Portable:
    """A base of the classes that are pickled by their names alone, which must
    therefore stay. A user's subclass is pickled as usual."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith(f'{__package__}.'):
            _CLASSES[cls.__name__] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        usual = super().__reduce_ex__(protocol)
        name = type(self).__name__
        if _CLASSES.get(name) is not type(self):
            return usual
        return from_pickle, (name,), *usual[2:]


def with_version(state: dict[str, Any]) -> dict[str, Any]:
    """Returns the state to pickle, with the version of its form."""
    return state | {'pickle_version': _VERSION}


def without_version(state: dict[str, Any]) -> dict[str, Any]:
    """Reverses :func:`with_version`, or raises for a form that is too new."""
    state = dict(state)
    if (version := state.pop('pickle_version', 1)) > _VERSION:
        raise ValueError(
            f'The pickle has the newer format version {version}, and this '
            f'release reads up to {_VERSION}; upgrade pyg-cutoff-decoders'
        )
    return state
