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
    yield tmp_path
    cache._fingerprint.cache_clear()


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


def edit(name, monkeypatch):
    """Makes the files of that name read as if they had one more comment."""
    read = Path.read_bytes
    monkeypatch.setattr(
        Path,
        'read_bytes',
        lambda path: read(path) + b'#' * (path.name == name),
    )
    cache._fingerprint.cache_clear()


def test_an_edited_kernel_is_compiled_again(monkeypatch):
    assert [from_disk(), from_disk()] == [False, True]
    edit(Path(__file__).name, monkeypatch)
    assert [from_disk(), from_disk()] == [False, True]


@pytest.mark.parametrize(
    'module, edited, is_stale',
    [
        ('loss.py', 'simd.py', True),
        ('loss.py', 'pairs.py', True),
        ('loss.py', 'cache.py', True),  # Through `runtime.py`.
        ('loss.py', 'scan.py', False),
        ('edge.py', 'copies.py', True),
        ('edge.py', 'tiles.py', False),
    ],
)
def test_only_an_edit_of_what_is_imported_counts(
    module, edited, is_stale, monkeypatch
):
    source = Path(cache.__file__).with_name(module)
    before = cache._fingerprint(source)
    edit(edited, monkeypatch)
    assert (cache._fingerprint(source) != before) == is_stale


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
