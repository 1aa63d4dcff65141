"""The examples, and the Python blocks of the README and the docs."""

import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric.datasets
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(name, *args):
        monkeypatch.setattr(sys, 'argv', [name, *map(str, args)])
        runpy.run_path(str(ROOT / 'examples' / name), run_name='__main__')
        return capsys.readouterr().out

    return run


def test_demo(run):
    out = run('demo.py', '--steps', 800)
    wrong = [int(n.replace(',', '')) for n in re.findall(r'(\S+) wrong', out)]
    assert wrong[0] > 30 and wrong[1] < 5 and wrong[2] > 500 and wrong[3] == 0
    assert Path('out/demo.png').read_bytes().startswith(b'\x89PNG')


@pytest.mark.parametrize(
    'options',
    [
        '',
        '--variational --decoder stock',
        '--decoder multi_pivot --loss sampled',
        '--decoder complex --loss all_pairs',
    ],
)
def test_link_prediction(run, options, monkeypatch):
    edges = stochastic_blockmodel_graph([20] * 8, 0.5 * torch.eye(8))
    x = torch.eye(8).repeat_interleave(20, dim=0)
    data = [Data(x=x, edge_index=edges)]
    monkeypatch.setattr(torch_geometric.datasets, 'Planetoid', lambda *_: data)
    out = run('link_prediction.py', '--epochs', 60, *options.split())
    assert float(re.search(r'epoch: (\S+)', out)[1]) > 0.85


def test_mini_batch(run):
    out = run('mini_batch.py', '--nodes', 5000, '--batch-size', 256)
    assert int(re.search(r'5,000: (\d+)\n', out)[1]) < 250


@pytest.mark.skipif(sys.platform != 'linux', reason='uses "lo"')
def test_torchrun(unused_port):
    local = {'GLOO_SOCKET_IFNAME': 'lo', 'CUDA_VISIBLE_DEVICES': ''}
    out = subprocess.check_output(
        [
            sys.executable, '-m', 'torch.distributed.run',
            '--nproc-per-node=2', '--master-addr=127.0.0.1',
            f'--master-port={unused_port}',
            ROOT / 'examples/distributed.py', '--side=12', '--steps=100',
        ],
        env={**os.environ, **local},
        text=True,
        timeout=300,
    )  # fmt: skip
    first, last = map(float, re.findall(r'loss (\S+),', out))
    assert last < first


@pytest.fixture
def unused_port():
    with socket.create_server(('127.0.0.1', 0)) as server:
        return server.getsockname()[1]


def blocks(page):
    return re.findall(r'^```python\n(.*?)^```', page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    'page', list(filter(blocks, PAGES)), ids=lambda p: p.name
)
def test_snippets_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order, and make their own assertions."""
    monkeypatch.chdir(tmp_path)
    script = tmp_path / 'page.py'
    script.write_text('\n'.join(blocks(page)))
    assert 'torch' in runpy.run_path(str(script))
