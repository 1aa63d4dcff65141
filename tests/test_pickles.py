"""Pickles that name no module of ours, and files that are already open."""

import copy
import gzip
import io
import pickle
import subprocess
import sys

import pandas as pd
import pytest
import torch

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    EdgeSet,
    GraphiteDecoder,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
    RelationalDecoder,
    RuleDecoder,
    pickles,
)


class PublicOnly(pickle.Unpickler):
    """Opens a pickle as a release would in which all modules have moved."""

    def find_class(self, module, name):
        assert not module.startswith(f'{package.__name__}.'), (module, name)
        assert module != package.__name__ or name in package.__all__
        return super().find_class(module, name)


def moved(value):
    return PublicOnly(io.BytesIO(pickle.dumps(value))).load()


def table_graph(**options):
    rng = torch.Generator().manual_seed(0)
    a, b, r, t = torch.randint(12, (4, 90), generator=rng).tolist()
    table = pd.DataFrame({
        'a': [f'n{x}' for x in a],
        'b': [f'n{x}' for x in b],
        'r': ['pq'[x % 2] for x in r],
        't': pd.to_datetime(t, unit='D', utc=True),
    })  # fmt: skip
    return EdgeSet.from_table(
        table, 'a', 'b', relation='r', time='t', **options
    )


def distance(z, edge_index):
    return -(z[edge_index[0]] - z[edge_index[1]]).norm(dim=1)


class OwnPaths(PathDecoder):
    pass


@pytest.mark.parametrize('bipartite', [False, True])
def test_an_edge_set_comes_back(bipartite):
    graph = table_graph(bipartite=bipartite)
    twin = moved(graph)
    pd.testing.assert_frame_equal(twin.to_frame(), graph.to_frame())
    assert twin.labels == graph.labels and repr(twin) == repr(graph)
    assert twin.names(1).positions == graph.names(1).positions


DECODERS = {
    'paths': lambda g: PathDecoder(g),
    'cutoff': lambda g: PathDecoder(g, decoder=CutoffDecoder(4)),
    'complex': lambda g: PathDecoder(g, decoder=ComplexInnerProductDecoder()),
    'graphite': lambda g: PathDecoder(g, decoder=GraphiteDecoder(4)),
    'callable': lambda g: PathDecoder(g, decoder=distance),
    'subclass': lambda g: OwnPaths(g, heuristic='jaccard'),
    'history': lambda g: HistoryDecoder(g, decoder=PathDecoder(g)),
    'rules': lambda g: RuleDecoder(g, decoder=RelationalDecoder(2, 4)),
}


@pytest.mark.parametrize('kind', DECODERS)
def test_a_term_decoder_comes_back(kind):
    graph = table_graph()
    decoder = DECODERS[kind](graph).eval()
    decoder.mix = 2
    z = torch.randn(12, 4)
    options = {'edge_type': graph.edge_type} if kind == 'rules' else {}
    expected = decoder(z, graph.edge_index, sigmoid=False, **options)
    for twin in moved(decoder), copy.deepcopy(decoder), copy.copy(decoder):
        assert type(twin) is type(decoder) and not twin.training
        found = twin(z, graph.edge_index, sigmoid=False, **options)
        torch.testing.assert_close(found, expected)
        assert twin.graph.labels == graph.labels
        twin.reset_parameters()
        assert twin.mix == 2


def test_a_fresh_process_loads_the_class():
    decoder = PathDecoder(table_graph(), heuristic='jaccard')
    code = 'import pickle, sys; print(pickle.load(sys.stdin.buffer))'
    command = [sys.executable, '-c', code]
    shown = subprocess.check_output(command, input=pickle.dumps(decoder))
    assert shown.decode().strip() == repr(decoder)


def test_a_newer_pickle_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickles, '_VERSION', 2)
        pickled = pickle.dumps(table_graph())
    with pytest.raises(ValueError, match='newer format version 2'):
        pickle.loads(pickled)


def test_files_that_are_open(tmp_path):
    decoder = PathDecoder(table_graph(), heuristic='jaccard')
    predictor = LinkPredictor(decoder, None)
    path = tmp_path / 'file.gz'
    with gzip.open(path, 'wb') as file:
        file.write(b'head')
        predictor.save(file)
    with gzip.open(path) as file:
        file.read(4)
        loaded = LinkPredictor.load(file)
        with pytest.raises(ValueError, match=r'seek\(0\)'):
            LinkPredictor.load(file)
    assert loaded.suggest('n3') == predictor.suggest('n3')
    with pytest.raises(ValueError, match='damaged or foreign'):
        LinkPredictor.load(io.BytesIO(path.read_bytes()))
    for call in predictor.save, LinkPredictor.load:
        with pytest.raises(TypeError, match="mode '.b'.*StringIO"):
            call(io.StringIO())
