"""What all functions of a decoder and a graph have in common."""

import math
import threading

import networkx as nx
import pytest
import scipy.sparse
import torch
from cases import close, make
from problems import counts, problem
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GAE

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    all_pairs_loss,
    decode_edges,
    evaluate_links,
    rank_links,
    reconstruction_report,
    sample_edges,
    sampled_loss,
    softmax_loss,
    top_links,
)
from pyg_cutoff_decoders.pairs import bands

pytestmark = pytest.mark.filterwarnings('ignore:Sparse')
N = 30


def _coo(index, value=1.0):
    values = torch.full(index.shape[1:], value)
    return torch.sparse_coo_tensor(
        index, values, (N, N), check_invariants=True
    )


def _dense(index):
    return _coo(index).to_dense().clamp(max=1)


def _sparse_tensor(index):
    cls = pytest.importorskip('torch_sparse').SparseTensor
    return cls(row=index[0], col=index[1], sparse_sizes=(N, N))


FORMS = {
    'repeats': lambda i: torch.cat([i, i.flip(1)], 1),
    'self-loops': lambda i: torch.cat([i, torch.arange(N).expand(2, N)], 1),
    'int32': lambda i: i.int(),
    'numpy': lambda i: i.numpy(),
    'tuple': tuple,
    'EdgeSet': EdgeSet,
    'EdgeSet of a matrix': lambda i: EdgeSet(Data(adj=_coo(i, 2.5))),
    'Data': lambda i: Data(edge_index=i, num_nodes=N),
    'Data with adj_t': lambda i: Data(adj_t=_dense(i).T.to_sparse_csr()),
    'edge store': lambda i: HeteroData({('a', 'to', 'a'): {'edge_index': i}})[
        'a', 'to', 'a'
    ],
    'EdgeIndex': lambda i: EdgeIndex(i).sort_by('col')[0],
    'uncoalesced coo': lambda i: _coo(torch.cat([i, i], 1)),
    'explicit zeros': lambda i: _dense(i).sparse_mask(
        torch.ones(N, N).to_sparse()
    ),
    'csr': lambda i: _dense(i).to_sparse_csr(),
    'csc': lambda i: _dense(i).bool().to_sparse_csc(),
    'scipy': lambda i: scipy.sparse.csr_array(_dense(i).numpy()),
    'SparseTensor': _sparse_tensor,
    'SparseTensor with values': lambda i: _sparse_tensor(i).fill_value(1.0),
}
# These may be an `adj_t`, whose rows are the destinations.
BARE = 'coo', 'zeros', 'csr', 'csc', 'SparseTensor', 'values'


def results(p, edges, exclude):
    torch.manual_seed(0)
    args, options = (p.decoder, p.z), {'exclude': exclude}
    return [
        all_pairs_loss(*args, edges, **options),
        sampled_loss(*args, edges, **options),
        softmax_loss(*args, edges, **options),
        evaluate_links(*args, p.edge_index, **options).ranks,
        p.edge_index.new_tensor(
            counts(reconstruction_report(*args, edges, **options))
        ),
        decode_edges(*args, **options),
        top_links(*args, 3, **options)[1],
        rank_links(*args, p.edge_index, **options),
    ]


@pytest.mark.parametrize('name', ['cutoff', 'directed'])
@pytest.mark.parametrize('form', FORMS)
def test_graphs_as_people_hold_them(name, form):
    p = problem(name, n=N)
    if name == 'directed' and form.split()[-1] in BARE:
        with pytest.raises(ValueError, match="pass 'data' itself"):
            results(p, FORMS[form](p.edge_index), None)
        return
    held = results(p, FORMS[form](p.edge_index), FORMS[form](p.exclude))
    assert all(map(torch.equal, held, results(p, p.edge_index, p.exclude)))


def test_one_direction_or_both():
    p = problem('cutoff', n=N)
    both = torch.cat([p.edge_index, p.edge_index.flip(0)], 1)
    held = results(p, both, p.exclude.flip(0))
    assert all(map(torch.equal, held, results(p, p.edge_index, p.exclude)))


def test_complex_embeddings():
    p = problem('complex', n=N)
    expected = results(p, p.edge_index, p.exclude)
    p.z = torch.complex(*p.z.chunk(2, dim=1))
    close(results(p, p.edge_index, p.exclude), expected)


EDGES = torch.tensor([[0, 1, 2], [1, 2, 3]])
WITH_EDGES = [
    all_pairs_loss,
    sampled_loss,
    softmax_loss,
    reconstruction_report,
    rank_links,
    evaluate_links,
]
CALLS = {
    **{f: [EDGES] for f in WITH_EDGES},
    decode_edges: [],
    sample_edges: [],
    top_links: [1],
}


@pytest.mark.parametrize('function', WITH_EDGES)
@pytest.mark.parametrize(
    'edges, options, error, message',
    [
        (EDGES.T, {}, ValueError, r'edge_index.T'),
        (EDGES - 1, {}, IndexError, 'index -1'),
        (EDGES + 27, {}, IndexError, 'index 30'),
        (EDGES.float(), {}, TypeError, 'integer'),
        (HeteroData(), {}, ValueError, 'No edges'),
        (nx.les_miserables_graph(), {}, ValueError, 'Napoleon.*fit_links'),
        (_coo(EDGES, math.nan), {}, ValueError, 'finite'),
        (None, {}, ValueError, 'No edges'),
        (torch.eye(40).to_sparse(), {}, ValueError, r'\[30, 30\]'),
        (EDGES, {'exclude': EDGES.T}, ValueError, "'exclude'"),
        (
            EDGES,
            {'batch': torch.arange(N) // 2},
            ValueError,
            r'\[1, 2\].*different',
        ),
    ],
)
def test_bad_graphs(function, edges, options, error, message):
    with pytest.raises(error, match=message):
        function(make('cutoff'), torch.randn(N, 10), edges, **options)


@pytest.mark.parametrize('function', CALLS)
def test_bad_models(function):
    decoder, z, args = make('cutoff'), torch.randn(N, 10), CALLS[function]
    batch = torch.zeros(N, dtype=torch.long)
    for changes, message in [
        ({'batch': batch[1:]}, r"'batch'.*\[30\]"),
        ({'batch': batch - 1}, 'from 0'),
        ({'batch': batch + 10**6}, 'plus 10,000'),
        ({'backend': 'gpu'}, "'backend'"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(decoder, z, *args, **changes)
    with pytest.raises(ValueError, match='batch_src'):
        function(decoder, (z, 2 * z), *args, batch=batch)
    with pytest.raises(ValueError, match="cannot take 'batch'"):
        function(make('outer'), torch.randn(37, 10), *args, batch=[0] * 37)
    with pytest.raises(TypeError, match="'GAE'.*model.decoder"):
        function(GAE(torch.nn.Identity()), z, *args)
    with pytest.raises(TypeError, match=r'z_dict\[src\], z_dict\[dst\]'):
        function(decoder, {'u': z, 'v': z}, *args)
    z[17, 2] = math.nan
    if function in (all_pairs_loss, sampled_loss, softmax_loss):
        assert function(decoder, z, *args).isnan()
    else:
        with pytest.raises(ValueError, match="Row 17 of 'z'"):
            function(decoder, z, *args)


@pytest.mark.parametrize(
    'function, options',
    [
        (all_pairs_loss, {'pos_weight': 'auto'}),
        (all_pairs_loss, {'pos_weight': -1}),
        (all_pairs_loss, {'reduction': 'max'}),
        (all_pairs_loss, {'regularization': math.nan}),
        (all_pairs_loss, {'group': True}),
        (sampled_loss, {'num_negatives': 0.5}),
        (sampled_loss, {'edge_label': [1, 0]}),
        (sampled_loss, {'edge_label': [1, 0, 2]}),
        (reconstruction_report, {'logit_threshold': None}),
        (decode_edges, {'num_edges': -1}),
        (decode_edges, {'num_edges': 1, 'logit_threshold': 2}),
        (sampled_loss, {'num_negatives': 2**62}),
        (sampled_loss, {'edge_type': [0, 0, 0]}),
        (softmax_loss, {'temperature': 0}),
        (softmax_loss, {'side': 'tail'}),
        (rank_links, {'side': 'auto'}),
        (rank_links, {'candidates': [N]}),
        (rank_links, {'candidates': [True, False]}),
        (evaluate_links, {'k': [0]}),
        (evaluate_links, {'neg_edge_index': torch.zeros(3, 5, 2).long()}),
        (evaluate_links, {'neg_edge_index': [[], []]}),
        (top_links, {'side': 'both'}),
        (top_links, {'nodes': [N]}),
        (top_links, {'nodes': [[0]]}),
        (top_links, {'nodes': torch.ones(N, dtype=torch.bool)}),
    ],
)
def test_bad_options_are_named(function, options):
    with pytest.raises(
        (TypeError, ValueError, IndexError), match=next(iter(options))
    ):
        function(
            make('cutoff'), torch.randn(N, 10), *CALLS[function], **options
        )


@pytest.mark.parametrize(
    'function', [f for f in CALLS if f not in (sampled_loss, softmax_loss)]
)
def test_progress_is_asked_for(function, capsys):
    args = make('cutoff'), torch.randn(N, 10), *CALLS[function]
    function(*args)
    assert capsys.readouterr().err == ''
    function(*args, progress=True)
    assert 'pair' in capsys.readouterr().err


def test_results_do_not_depend_on_the_bands(monkeypatch, target):
    p = problem('directed', 'plain', target[1], 70)
    p.decoder.backend = target[0]
    expected = results(p, p.edge_index, p.exclude)
    monkeypatch.setattr(bands, '_budget', lambda *_: (1, 1))
    close(results(p, p.edge_index, p.exclude), expected)


@pytest.mark.parametrize('name', ['cutoff', 'directed'])
def test_an_edge_set_serves_again_and_with_other_company(name):
    p = problem(name, n=N)
    with torch.inference_mode():
        edges = EdgeSet(p.edge_index)
        results(p, edges, None)
    other = EdgeSet(p.exclude[:, :9])
    for exclude in None, EdgeSet(p.exclude), other, other, p.exclude:
        plain = getattr(exclude, 'edge_index', exclude)
        held = results(p, edges, exclude)
        assert all(map(torch.equal, held, results(p, p.edge_index, plain)))
        sum(held[:3]).backward()


def test_an_edge_set_is_checked_and_owns_its_edges():
    index = EDGES.clone()
    edges = EdgeSet(index, (3, 4))
    index.zero_()
    assert edges.edge_index.equal(EDGES) and edges.num_nodes == (3, 4)
    with pytest.raises(IndexError, match=r'edge_index\[1\].*3 nodes'):
        EdgeSet(EDGES, (4, 3))
    with pytest.raises(ValueError, match='set of 2 nodes'):
        sampled_loss(make('cutoff'), torch.randn(2, 10), edges)
    with pytest.raises(ValueError, match=r"'edge_type'.*\[3\]"):
        EdgeSet(EDGES, edge_type=[0])


def test_an_undirected_networkx_graph_has_both_directions():
    p = problem('directed', n=N)
    both = torch.cat([p.edge_index, p.edge_index.flip(0)], 1)
    graph = nx.empty_graph(N)
    graph.add_edges_from(p.edge_index.T.tolist())
    assert all(
        map(torch.equal, results(p, graph, None), results(p, both, None))
    )


def test_ratings_can_be_excluded_or_known():
    p = problem('cutoff', n=N)
    rows = torch.cat([p.exclude, p.exclude], 1).numpy()
    ratings = scipy.sparse.coo_array((rows[0] + 1.5, rows), (N, N)).tocsr()
    held = results(p, p.edge_index, ratings)
    assert all(map(torch.equal, held, results(p, p.edge_index, p.exclude)))
    args = p.decoder, p.z, p.edge_index
    assert softmax_loss(*args, known=ratings) == softmax_loss(
        *args, known=p.exclude
    )


class Remembering(CutoffDecoder):
    def compute_factors(self, z):
        self.last, self.lock = 2 * z, threading.Lock()
        return super().compute_factors(z)


@pytest.mark.parametrize('compiled', [False, True])
def test_a_decoder_that_is_compiled_or_cannot_be_copied(compiled):
    p = problem('cutoff', n=N)
    expected = results(p, p.edge_index, p.exclude)
    state, p.decoder = p.decoder.state_dict(), Remembering(10)
    p.decoder.load_state_dict(state)
    p.decoder = torch.compile(p.decoder) if compiled else p.decoder
    assert all(map(torch.equal, results(p, p.edge_index, p.exclude), expected))
    assert p.decoder.training and p.decoder.last.dtype == torch.float32


def test_the_default_device_does_not_matter(target):
    p = problem('cutoff', 'plain', target[1], N)
    p.decoder.backend = target[0]
    expected = results(p, p.edge_index, p.exclude)
    exclude = FORMS['scipy'](p.exclude.cpu())
    with torch.device('meta'):
        found = results(p, p.edge_index, exclude)
    close(found, expected)
