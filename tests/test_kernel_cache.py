"""Numba's kernels on disk."""

import errno
from pathlib import Path

import numba
import pytest
from numba.core.caching import _CacheLocator

from pyg_cutoff_decoders.kernels.numba_backend import cache
from pyg_cutoff_decoders.kernels.numba_backend.runtime import kernel


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, 'CACHE_DIR', str(tmp_path))
    return tmp_path


def successor(x):
    return x + 1


def from_disk():
    """Runs a kernel as a new process would."""
    compiled = kernel(successor)
    assert compiled(1) == 2
    return bool(compiled.stats.cache_hits)


@pytest.mark.parametrize(
    'damage',
    [
        lambda content: b'',
        lambda content: content[: len(content) // 2],
        lambda content: content[:600] + bytes(512) + content[1112:],
    ],
)
def test_a_damaged_file_is_replaced(folder, damage):
    assert [from_disk(), from_disk()] == [False, True]
    (path,) = (path for path in folder.rglob('*') if path.is_file())
    path.write_bytes(damage(path.read_bytes()))
    assert [from_disk(), from_disk()] == [False, True]


@pytest.mark.parametrize('name', ['simd.py', 'tiles.py', 'pairs.py'])
def test_an_edited_helper_is_noticed(name, monkeypatch):
    assert [from_disk(), from_disk()] == [False, True]
    read = Path.read_bytes
    monkeypatch.setattr(
        Path,
        'read_bytes',
        lambda path: read(path) + b'#' * (path.name == name),
    )
    monkeypatch.setattr(cache, '_FINGERPRINT', cache._fingerprint())
    assert [from_disk(), from_disk()] == [False, True]


def test_a_full_disk(folder, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, 'No space left on device')

    monkeypatch.setattr(Path, 'write_bytes', full)
    assert [from_disk(), from_disk()] == [False, False]
    assert not any(path.is_file() for path in folder.rglob('*'))


def test_no_folder_is_writable(monkeypatch):
    def read_only(self):
        raise PermissionError

    monkeypatch.setattr(_CacheLocator, 'ensure_cache_path', read_only)
    assert [from_disk(), from_disk()] == [False, False]
