"""Compiled kernels on disk.

Numba's own files trust their contents, raise on a full disk, and notice a
change only in the file of the compiled function, not in what it inlines.
"""

import ast
import contextlib
import functools
import hashlib
import pickle
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache


@functools.cache
def _fingerprint(source: Path) -> bytes:
    """Returns a digest of a file, of its relative imports and of theirs."""
    text = source.read_bytes()
    versions = numba.__version__ + llvmlite.__version__
    digest = hashlib.sha256(versions.encode() + text)
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom) and node.level > 0:
            folder = source.parents[node.level - 1]
            base = folder / (node.module or '').replace('.', '/')
            for module in base, *(base / x.name for x in node.names):
                if module.with_suffix('.py').is_file():
                    digest.update(_fingerprint(module.with_suffix('.py')))
    return digest.digest()


@dataclass
class _Files:
    """A file for each signature. A damaged or stale one breaks its seal, and
    is compiled and written again."""

    folder: Path
    name: str
    fingerprint: bytes

    def _seal(self, content: bytes) -> bytes:
        return hashlib.sha256(self.fingerprint + content).digest()

    def _path(self, key: Any) -> Path:
        signature, machine, _ = key
        digest = hashlib.sha256(f'{signature}{machine}'.encode()).hexdigest()
        return self.folder / f'{self.name}.{digest[:16]}.kernel'

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:32] == self._seal(stored[32:]):
                return pickle.loads(stored[32:])
        return None

    def save(self, key: Any, data: Any) -> None:
        content = numba.core.serialize.dumps(data)
        draft = self.folder / f'.{uuid.uuid4().hex}.tmp'
        try:
            draft.write_bytes(self._seal(content) + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        module = function.__module__.rpartition('.')[2]
        python = self._impl.filename_base.rpartition('.')[2]
        name = f'{module}.{function.__name__}.{python}'
        fingerprint = _fingerprint(Path(function.__code__.co_filename))
        self._cache_file = _Files(Path(self.cache_path), name, fingerprint)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # The kernel is ready regardless.
            super().save_overload(signature, data)
