import os
from pathlib import Path

import pytest
import torch

from pyg_cutoff_decoders import GraphEmbedding, bounds, decode_edges, graphs

VERSION_1 = Path(__file__).parent / 'data' / 'grid_3x4_v1.pt'


@pytest.fixture
def path(tmp_path):
    return tmp_path / 'embedding.pt'


def test_version_1_opens():
    e = GraphEmbedding.load(VERSION_1)
    assert (e.channels, e.exact, e.stop_reason) == (4, True, 'exact')
    assert decode_edges(e.decoder, e.z).equal(graphs.grid([3, 4]).edge_index)


def test_round_trip(path, device):
    e = GraphEmbedding(torch.randn(5, 3).to(device), 2, 7, 'time_limit')
    e.save(str(path))
    again = GraphEmbedding.load(path, device)
    assert again.z.equal(e.z) and repr(again) == repr(e)
    assert again.decoder.weight.tolist() == [1, -1, -1]
    assert torch.load(path, weights_only=True)['version'] == 1


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError('No space left on device')

    bounds.star_embedding(3).save(path)
    monkeypatch.setattr(os, 'fsync', full_disk)
    with pytest.raises(OSError, match='No space'):
        bounds.star_embedding(9).save(path)
    assert len(GraphEmbedding.load(path).z) == 4
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match='existing folder'):
        bounds.star_embedding(3).save(path.parent / 'missing' / 'e.pt')


@pytest.mark.parametrize('share', [0, 0.01, 0.5, 0.99])
def test_truncated(path, share):
    content = VERSION_1.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match='truncated'):
        GraphEmbedding.load(path)


@pytest.mark.parametrize(
    'change, message',
    [
        (lambda saved: saved['z'], 'holds no graph embedding'),
        (lambda saved: torch.nn.Linear(1, 1), 'foreign'),
        (lambda saved: saved | {'version': 2}, 'newer format version 2'),
        (lambda saved: saved | {'z': None}, 'wrong fields'),
        (lambda saved: saved | {'negative_channels': 9}, 'wrong fields'),
    ],
)
def test_foreign_or_newer(path, change, message):
    torch.save(change(torch.load(VERSION_1)), path)
    with pytest.raises(ValueError, match=message):
        GraphEmbedding.load(path)


def test_a_zeroed_block_is_noticed(path):
    GraphEmbedding(torch.ones(999, 4), 0, 0, 'exact').save(path)
    content = bytearray(path.read_bytes())
    content[8000:8512] = bytes(512)
    path.write_bytes(content)
    with pytest.raises(ValueError, match='damaged'):
        GraphEmbedding.load(path)


@pytest.mark.parametrize('dtype', [torch.half, torch.bfloat16, torch.double])
def test_any_float_comes_back(path, dtype):
    z = torch.randn(5, 3, dtype=dtype)
    GraphEmbedding(z, 1, 0, 'exact').save(path)
    again = GraphEmbedding.load(path)
    assert again.z.dtype == dtype and again.z.equal(z)


@pytest.mark.parametrize(
    'fields',
    [(torch.ones(2, 2).long(), 0), (torch.ones(2), 0), (torch.ones(2, 2), 3)],
)
def test_what_would_not_load_is_not_saved(path, fields):
    bounds.star_embedding(3).save(path)
    with pytest.raises(ValueError, match='Cannot save'):
        GraphEmbedding(*fields, 0, 'exact').save(path)
    assert len(GraphEmbedding.load(path).z) == 4


@pytest.mark.skipif(os.name != 'posix', reason='uses POSIX modes')
@pytest.mark.parametrize('mode', [0o600, 0o664])
def test_a_file_keeps_its_permissions(path, mode):
    path.touch()
    fresh = path.stat().st_mode
    path.chmod(mode)
    bounds.star_embedding(3).save(path)
    assert path.stat().st_mode & 0o777 == mode
    bounds.star_embedding(3).save(path.with_name('new.pt'))
    assert path.with_name('new.pt').stat().st_mode == fresh
