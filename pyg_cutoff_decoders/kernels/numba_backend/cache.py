"""Compiled kernels on disk.

Numba's own files trust their contents, raise on a full disk, and notice a
change only in the file of the compiled function, not in what it inlines.
"""

import contextlib
import hashlib
import pickle
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache


def _fingerprint() -> bytes:
    here = Path(__file__).parent
    sources = [*sorted(here.glob('*.py')), *sorted(here.parent.glob('*.py'))]
    digest = hashlib.sha256(
        (numba.__version__ + llvmlite.__version__).encode()
    )
    for source in sources:
        digest.update(source.read_bytes())
    return digest.digest()


_FINGERPRINT = _fingerprint()


def _seal(content: bytes) -> bytes:
    return hashlib.sha256(_FINGERPRINT + content).digest()


class _Files:
    """A file for each signature. A damaged or stale one breaks its seal, and
    is compiled and written again."""

    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.name = Path(folder), name

    def _path(self, key: Any) -> Path:
        signature, machine, _ = key
        digest = hashlib.sha256(f'{signature}{machine}'.encode()).hexdigest()
        return self.folder / f'{self.name}.{digest[:16]}.kernel'

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:32] == _seal(stored[32:]):
                return pickle.loads(stored[32:])
        return None

    def save(self, key: Any, data: Any) -> None:
        content = numba.core.serialize.dumps(data)
        draft = self.folder / f'.{uuid.uuid4().hex}.tmp'
        try:
            draft.write_bytes(_seal(content) + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        module = function.__module__.rpartition('.')[2]
        python = self._impl.filename_base.rpartition('.')[2]
        name = f'{module}.{function.__name__}.{python}'
        self._cache_file = _Files(self.cache_path, name)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # The kernel is ready regardless.
            super().save_overload(signature, data)
