"""The examples, and the Python blocks of the README and the docs."""

import ast
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
import torch_geometric.datasets
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph, to_undirected

import pyg_cutoff_decoders
from pyg_cutoff_decoders import graphs
from pyg_cutoff_decoders.predictor import clock

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]


@pytest.fixture(autouse=True)
def no_emergency_stop(monkeypatch):
    monkeypatch.setattr(clock, 'monotonic', lambda: 0.0)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / 'examples')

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


def test_demo_links(run):
    rows = re.findall(
        r'^\S.*?([\d.]+) +([\d.]+) +[\d.]+$', run('demo_links.py'), re.M
    )
    grid, novel = ([float(mrr) for _, mrr in rows[k : k + 3]] for k in (0, 3))
    assert grid[2] > 1.5 * max(grid[:2]) and novel[2] > 0.7 * max(novel)
    assert Path('out/links.png').read_bytes().startswith(b'\x89PNG')


def test_embed(run):
    out = run('embed.py')
    assert re.findall(r'exact=(\w+)', out) == ['True', 'False']
    assert Path('out/embed.png').exists()


@pytest.fixture
def planetoid(monkeypatch):
    """Eight communities stand in for the download."""
    edges = stochastic_blockmodel_graph([20] * 8, 0.5 * torch.eye(8))
    y, part = torch.arange(160) // 20, torch.arange(160) % 3
    data = Data(torch.eye(8)[y], edges, y=y, train_mask=part == 0)
    data.val_mask, data.test_mask = part == 1, part == 2
    monkeypatch.setattr(
        torch_geometric.datasets, 'Planetoid', lambda *_: [data]
    )


def scores(out):
    return ast.literal_eval(re.search(r'\{.*\}', out)[0])


GRAPHITE = ['', '--autoencoder --model cutoff']


@pytest.mark.filterwarnings('ignore:Sparse')
@pytest.mark.parametrize(
    'options', [*GRAPHITE, '--no-features --random-split']
)
def test_graphite_link_prediction(run, planetoid, options):
    out = run('graphite_link_prediction.py', '--epochs=60', *options.split())
    assert scores(out)['auc'] > 0.85


def test_the_connected_split_parts_no_nodes():
    split = runpy.run_path(str(ROOT / 'examples/graphite_link_prediction.py'))
    data = graphs.chain_of_cycles([3] * 40)  # A quarter of it is bridges.
    parts = [p.pos_edge_label_index for p in split['split'](data, True)]
    assert [part.size(1) for part in parts] == [137, 7, 15]
    assert to_undirected(torch.cat(parts, dim=1)).equal(data.edge_index)
    train = nx.Graph(parts[0].T.tolist())
    assert len(train) == data.num_nodes and nx.is_connected(train)


@pytest.mark.filterwarnings('ignore:Sparse')
@pytest.mark.parametrize('options', [*GRAPHITE, '--model gcn'])
def test_graphite_classification(run, planetoid, options):
    out = run('graphite_classification.py', '--epochs=60', *options.split())
    assert scores(out)['accuracy'] > 0.9


def test_graphite_density(run):
    found = scores(run('graphite_density.py', '--epochs=50', '--samples=10'))
    assert 30 < found['nll'] < found['negative_elbo'] < 150
    assert Path('out/density.png').exists()
    out = run('graphite_density.py', '--epochs=50', '--autoencoder')
    assert scores(out)['reconstruction'] < found['nll']


@pytest.mark.parametrize(
    'options',
    [
        '',
        '--variational --decoder stock',
        '--decoder multi_pivot --loss sampled',
        '--decoder complex --loss all_pairs',
        '--loss softmax --paths',
    ],
)
def test_link_prediction(run, planetoid, options):
    out = run('link_prediction.py', '--epochs', 60, *options.split())
    assert float(re.search(r'epoch: (\S+)', out)[1]) > 0.85


def test_link_recipe(run, planetoid):
    out = run('link_recipe.py', '--channels=16', '--epochs=20')
    assert scores(out)['hits'] > 0.95


@pytest.mark.parametrize(
    'example, least',
    [
        ('rgcn_link_prediction.py --epochs=100', 0.2),
        ('knowledge_graph.py', 0.8),
        ('complex_embeddings.py --channels=40', 0.8),
        ('complex_embeddings.py --channels=40 --form=diagonal --cone', 0.8),
    ],
)
def test_typed_edges(run, example, least):
    assert scores(run(*example.split()))['mrr'] > least


def test_typed_edges_from_a_data_root(run):
    folder = Path('data/knowledge_graphs/ring')
    folder.mkdir(parents=True)
    ring = [(k, r, (k + 1 - 2 * r) % 30) for r in (0, 1) for k in range(30)]
    for name, part in (
        ('train', ring[6:]),
        ('valid', ring[:3]),
        ('test', ring[3:6]),
    ):
        np.savetxt(folder / f'{name}.txt.gz', part, '%d')
    out = run('complex_embeddings.py', '--dataset=ring')
    assert scores(out)['mrr'] > 0.3


def test_temporal(run):
    found = scores(out := run('temporal.py'))
    assert '-[cart, 2024-' in out
    assert found['fitted'] > 1.2 * found['last_contact']


def test_anomalies(run):
    out = run('anomalies.py', '--epochs=20')
    assert float(re.search(r'edges, PathDecoder: (\S+)', out)[1]) > 0.9
    assert float(re.search(r'nodes, CutoffDecoder: (\S+)', out)[1]) > 0.7


def test_recommend(run):
    out = run('recommend.py')
    assert 'base rate' in out
    assert Path('out/explanation.png').read_bytes().startswith(b'\x89PNG')
    lines = Path('out/suggestions.csv').read_text().splitlines()
    assert lines[0] == 'user,item,rank,logit,probability' and len(lines) > 100
    erased = re.search(r'(.+) closed the account', out)[1]
    assert erased.encode() not in Path('out/predictor.pt').read_bytes()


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
    assert '432 suggestions for 144 nodes' in out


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
    assert any(name[0] != '_' for name in runpy.run_path(str(script)))


def test_every_public_name_is_in_the_api_page():
    page = (ROOT / 'docs/api.md').read_text()
    listed = re.findall(r'auto\w+:: (?:pyg_cutoff_decoders\.)?(\w+)', page)
    assert set(listed) == {*pyg_cutoff_decoders.__all__, 'plots'}


def test_pages_read_well_outside_sphinx():
    assert not any('{include}' in page.read_text() for page in PAGES)


def test_a_custom_decoder_is_short():
    source = blocks(ROOT / 'docs/decoders.md')[0]
    assert len(source[source.index('class ') :].splitlines()) < 20
