"""A graph means the same in every container, to every function."""

import copy
import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from cases import close, make
from fitting import fit
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData, TemporalData
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.transforms import ToSparseTensor, ToUndirected
from torch_geometric.typing import SparseTensor

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    PathDecoder,
    RelationalDecoder,
    all_pairs_loss,
    evaluate_links,
    rank_links,
    sampled_loss,
    softmax_loss,
    top_links,
)
from pyg_cutoff_decoders.edges.edge_set import as_edge_set
from pyg_cutoff_decoders.predictor.features import read_features

pytestmark = pytest.mark.filterwarnings('ignore:Sparse')
STOCK = InnerProductDecoder()


def networkx_graph(index, n, directed, convert=int):
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(map(convert, reversed(range(n))))
    graph.add_edges_from((convert(i), convert(j)) for i, j in index.T.tolist())
    return graph


def matrix(index, n):
    return torch.zeros(n, n).index_put_(tuple(index), torch.ones(()))


def data(index, n, **attributes):
    return Data(edge_index=index, num_nodes=n, **attributes)


def store(index, n):
    whole = HeteroData(a={'num_nodes': n})
    whole['a', 'to', 'a'].edge_index = index
    store.parent = whole  # A store holds its `HeteroData` weakly.
    return whole['a', 'to', 'a']


def with_dislikes(index, n):
    """Each edge has the weights 2 and -1, and a non-edge 1 and -1."""
    free = (1 - matrix(index, n)).nonzero().T
    weight = [[2.0] * index.size(1), [1.0] * free.size(1)]
    weight = torch.tensor(sum(weight, []))
    both = torch.cat([index, free], dim=1).repeat(1, 2)
    return data(both, n, edge_weight=torch.cat([weight, -weight.clamp(max=1)]))


#: From the arcs, the number of nodes and whether the graph is directed.
CONTAINERS = {
    'numpy': lambda i, n, _: i.numpy(),
    'lists': lambda i, n, _: i.tolist(),
    'repeats': lambda i, n, _: torch.cat([i, i.flip(1)], dim=1).int(),
    'EdgeIndex': lambda i, n, _: EdgeIndex(i, sparse_size=(n, n)),
    'EdgeSet': lambda i, n, _: EdgeSet(i, n),
    'pickled': lambda i, n, _: pickle.loads(pickle.dumps(EdgeSet(i, n))),
    'Data': lambda i, n, _: data(i, n, time=torch.arange(n)),
    'weights': lambda i, n, _: data(i, n, edge_weight=0.1 + i[0] * i[1]),
    'store': lambda i, n, _: store(i, n),
    'adj_t': lambda i, n, _: ToSparseTensor()(data(i, n)),
    'adj_t of types': lambda i, n, _: ToSparseTensor('edge_type')(
        data(i, n, edge_type=(i[0] + i[1]) % 4)
    ),
    'adj_t of vectors': lambda i, n, _: ToSparseTensor('edge_attr')(
        data(i, n, edge_attr=torch.zeros(i.size(1), 3))
    ),
    'adj': lambda i, n, _: Data(adj=matrix(i, n).to_sparse_csr()),
    'scipy': lambda i, n, _: scipy.sparse.csr_array(3 * matrix(i, n).numpy()),
    'torch matrix': lambda i, n, _: matrix(i, n).to_sparse(),
    'SparseTensor': lambda i, n, _: SparseTensor.from_dense(matrix(i, n)),
    'NetworkX': networkx_graph,
    'float nodes': lambda *args: networkx_graph(*args, float),
    'edge view': lambda *args: networkx_graph(*args).edges,
    'TemporalData': lambda i, n, _: TemporalData(src=i[0], dst=i[1], t=i[0]),
    'dislikes': lambda i, n, _: with_dislikes(i, n),
}


def functions(decoder, z, n, directed, other):
    """Every public function, once for each argument that takes a graph."""
    model, one = (decoder, z), torch.tensor([[0], [1]])

    def paths(graph):
        found = PathDecoder(graph, n, directed=directed, heuristic='jaccard')
        return found.edge_index, found.forward_all(None, False)

    def swapped(graph):
        found = PathDecoder(one, n, directed=directed, heuristic='jaccard')
        return found.set_graph(graph).edge_index

    links = {
        'all_pairs_loss': lambda g: all_pairs_loss(*model, g),
        'sampled_loss': lambda g: sampled_loss(*model, g),
        'softmax_loss': lambda g: softmax_loss(*model, g),
        'report': lambda g: package.reconstruction_report(*model, g).f1,
        'rank_links': lambda g: rank_links(*model, g, side='both').unique(),
        'evaluate_links': lambda g: evaluate_links(*model, g).recall[1],
        'PathDecoder': paths,
        'set_graph': swapped,
        'from_graph': lambda g: CutoffDecoder.from_graph(g, 16).weight + 0,
        'lower_bound': lambda g: package.bounds.lower_bound(g, n).channels,
    }
    known = {
        'known': lambda g: softmax_loss(*model, other, known=g),
        'exclude of a loss': lambda g: all_pairs_loss(
            *model, other, exclude=g
        ),
        'top_links': lambda g: top_links(*model, 3, exclude=g)[1],
        'exclude of ranks': lambda g: rank_links(*model, other, exclude=g),
        'decode_edges': lambda g: package.decode_edges(*model, exclude=g),
        'negatives': lambda g: sampled_loss(*model, other, known=g),
        'LinkPredictor': lambda g: package.LinkPredictor(*model, g).top_links(
            None, 3
        )[1],
    }
    return links, known


def outcome(function, graph):
    torch.manual_seed(0)
    found = function(graph)
    return [*map(torch.as_tensor, found if type(found) is tuple else [found])]


@pytest.mark.parametrize('name', CONTAINERS)
@settings(max_examples=3)
@given(n=st.integers(6, 12), seed=st.integers(0, 99), directed=st.booleans())
def test_one_answer_in_every_container(name, n, seed, directed):
    if name == 'SparseTensor':
        pytest.importorskip('torch_sparse')
    directed |= name == 'TemporalData'
    torch.manual_seed(seed)
    mask = (torch.rand(n, n) < 0.2).fill_diagonal_(False)
    mask[0, n - 1], mask[n - 1, 0] = True, False
    mask[1, 2] = mask[2, 1] = False
    index = (mask if directed else mask | mask.T).nonzero().T
    decoder = make('directed' if directed else 'cutoff').double()
    z, other = torch.randn(n, 10).double(), torch.tensor([[1], [2]])
    graph = CONTAINERS[name](index, n, directed)
    links, known = functions(decoder, z, n, directed, other)
    for what, function in (links | known).items():
        if name == 'dislikes' and what in known:
            continue  # A dislike is known: see `test_dislikes`.
        blind = what in ('from_graph', 'lower_bound')
        if directed and name in ('torch matrix', 'SparseTensor') and not blind:
            with pytest.raises(ValueError, match="pass 'data' itself"):
                function(graph)
            continue
        found, expected = outcome(function, graph), outcome(function, index)
        torch.testing.assert_close(found, expected, msg=what)


@pytest.mark.parametrize('layout', ['default', 'SparseTensor'])
@pytest.mark.parametrize('first', [0, 1])
def test_the_types_in_an_adj_t(layout, first):
    if layout == 'SparseTensor':
        pytest.importorskip('torch_sparse')
    index = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]])
    types = first + torch.arange(4)
    graph = ToSparseTensor('edge_type')(data(index, 5, edge_type=types))
    assert EdgeSet(graph).edge_index.equal(index)  # A stored 0 is an edge.
    edges = as_edge_set(graph, 'graph', typed=True)
    assert edges.edge_type.equal(types) and edges.edge_weight is None
    if first == 0:
        assert EdgeSet(graph).edge_type.equal(types)
    else:  # Where no types are needed, these may be counts.
        assert EdgeSet(graph).edge_weight.tolist() == [1, 2, 3, 4]
    graph.edge_type = types
    assert EdgeSet(graph).edge_weight is None
    graph.edge_type = types.flip(0)
    edges = as_edge_set(graph, 'graph', typed=True)
    assert edges.edge_weight.tolist() == types.clamp(min=1).tolist()


@pytest.mark.parametrize('dtype', [torch.int64, torch.uint8, torch.float32])
@pytest.mark.parametrize('layout', [torch.sparse_coo, torch.sparse_csr])
def test_the_values_of_a_bare_matrix_are_weights(dtype, layout):
    index, weight = [[0, 1, 2], [1, 2, 3]], torch.tensor([2, 0, 5]).to(dtype)
    graph = torch.sparse_coo_tensor(index, weight, (3, 4))
    edges = EdgeSet(graph.to_sparse(layout=layout))
    assert edges.edge_index.tolist() == [[0, 2], [1, 3]]
    assert edges.edge_weight.tolist() == [2, 5] and edges.edge_type is None


@pytest.mark.parametrize('method', ['fill_cache_', 'to_dense', 'get_csr'])
@pytest.mark.parametrize('wrap', [lambda x: x, lambda x: Data(edge_index=x)])
def test_the_cache_of_an_edge_index_states_no_size(method, wrap):
    pairs = torch.tensor([[0, 1, 2, 5], [1, 2, 0, 2]])
    index = EdgeIndex(pairs, sort_order='row')
    getattr(index, method)()
    assert EdgeSet(wrap(index), 6).num_nodes == 6
    z = torch.randn(6, 2)
    found = top_links(STOCK, z, 3, exclude=wrap(index))
    close(found, top_links(STOCK, z, 3, exclude=pairs))
    assert EdgeSet(wrap(index), (6, 3)).num_nodes == (6, 3)
    stated = EdgeIndex(pairs, sparse_size=(6, 4))
    assert EdgeSet(wrap(stated)).num_nodes == (6, 4)


@pytest.mark.parametrize('wrap', [lambda x: x, lambda x: Data(edge_index=x)])
def test_a_size_that_may_be_a_cache_needs_settling(wrap):
    index = EdgeIndex([[0, 1, 2, 5], [1, 2, 0, 2]], sparse_size=(6, 3))
    graph = wrap(index)
    for read in (
        EdgeSet,
        package.PathDecoder,
        package.fit_links,
        lambda x: package.RuleDecoder(x, edge_type=0),
        lambda x: package.HistoryDecoder(x, time=torch.arange(4)),
    ):
        with pytest.raises(ValueError, match=r"'num_nodes=\(6, 3\)'"):
            read(graph)
    assert EdgeSet(graph, directed=True).num_nodes == 6
    assert EdgeSet(Data(edge_index=index, num_nodes=6)).num_nodes == 6
    z = torch.randn(6, 2)
    for sides, size in ((z, z[:3] + 1), (6, 3)), (z, 6):
        predictor = package.LinkPredictor(STOCK, sides, graph)
        assert predictor.add(graph).num_nodes == size
        assert 1 not in predictor.top_links([0], 9, exclude=graph)[1]
        assert fit(graph, bipartite=size != 6, directed=True).num_nodes == size


def test_an_edge_set_keeps_what_its_container_states():
    graph = nx.MultiDiGraph(
        [('a', 'b', {'weight': 2.5}), ('b', 'c'), ('a', 'b')]
    )
    edges = EdgeSet(graph)
    assert edges.labels == ['a', 'b', 'c'] and edges.directed
    assert edges.edge_index.tolist() == [[0, 0, 1], [1, 1, 2]]
    assert edges.edge_weight.tolist() == [2.5, 1, 1]
    assert (
        repr(edges) == 'EdgeSet(3 edges, num_nodes=3, weighted, directed=True)'
    )
    with pytest.raises(AttributeError, match='immutable'):
        edges.directed = False
    index = torch.tensor([[0, 1], [1, 2]])
    late = torch.tensor([2**60, 2**60 + 1])
    assert EdgeSet(data(index, 3, time=late)).time.equal(late)
    assert EdgeSet(data(index, 3, time=torch.arange(3))).time is None
    events = TemporalData(src=index[0], dst=index[1], t=late, n_id=late)
    assert EdgeSet(events).time.equal(late)
    days = np.array(['1970-01-02', '1970-01-01'], 'datetime64[D]')
    assert EdgeSet(index, time=days).time.tolist() == [86_400 * 10**9, 0]
    assert EdgeSet(index, edge_type=3).edge_type.tolist() == [3, 3]


@pytest.mark.parametrize(
    'call, error, message',
    [
        (lambda: EdgeSet(None), ValueError, 'No edges'),
        (lambda: EdgeSet(Data(x=torch.ones(3, 1))), ValueError, 'No edges'),
        (
            lambda: EdgeSet(users()['u', 'ratse', 'm']),
            ValueError,
            'ratse.*rates',
        ),
        (lambda: EdgeSet([(0, 1), (1, 2), (2, 3)]), ValueError, r'pairs\).T'),
        (
            lambda: EdgeSet([[0], [1]], time=['9']),
            TypeError,
            "'time'.*convert",
        ),
        (lambda: EdgeSet([[0], [1]], time=[np.nan]), ValueError, 'finite'),
        (lambda: EdgeSet([[0], [1]], directed='yes'), TypeError, "'directed'"),
        (
            lambda: EdgeSet([[0], [1]], edge_weight=[1, 2]),
            ValueError,
            r'\[1\]',
        ),
        (
            lambda: EdgeSet(nx.Graph([(0, 1, {'weight': 'x'})])),
            TypeError,
            'float',
        ),
        (lambda: EdgeSet(nx.path_graph('ab'), 9), ValueError, 'left out'),
    ],
)
def test_bad_containers(call, error, message):
    with pytest.raises(error, match=message):
        call()


def users():
    whole = HeteroData(u={'num_nodes': 3}, m={'num_nodes': 4})
    whole['u', 'rates', 'm'].edge_index = torch.tensor([[0, 1], [1, 2]])
    whole['u', 'knows', 'u'].edge_index = torch.tensor([[0], [2]])
    users.parent = whole = ToUndirected()(whole)
    return whole


def test_a_stated_size_counts():
    whole, z = users(), torch.randn(7, 2)
    rates, reverse = whole['u', 'rates', 'm'], whole['m', 'rev_rates', 'u']
    with pytest.raises(ValueError, match=r'bipartite, of shape \[3, 4\]'):
        all_pairs_loss(STOCK, z, rates)
    with pytest.raises(ValueError, match=r"'exclude' has the shape \[4, 3\]"):
        top_links(STOCK, z.split([3, 4]), 1, exclude=reverse)
    with pytest.raises(ValueError, match='one set of nodes'):
        all_pairs_loss(STOCK, z.split([3, 4]), whole['u', 'knows', 'u'])
    with pytest.raises(ValueError, match='square'):
        package.embed(EdgeIndex([[0], [1]], sparse_size=(3, 5)))
    with pytest.raises(ValueError, match='must be a pair'):
        PathDecoder(rates, 7)
    assert PathDecoder(rates).forward_all(None).shape == (3, 4)


def test_a_whole_hetero_data():
    edges = EdgeSet(whole := users())
    assert edges.relations == [('u', 'rates', 'm'), ('u', 'knows', 'u')]
    assert edges.labels[2:4] == [('u', 2), ('m', 0)]
    assert edges.edge_index.tolist() == [[0, 1, 0, 2], [4, 5, 2, 0]]
    assert edges.edge_type.tolist() == [0, 0, 1, 1]
    # A relation's candidates are the nodes of its type, at either end.
    decoder, z = RelationalDecoder(2, 4), torch.randn(7, 4)
    for scorer in decoder, lambda z, i, edge_type: decoder(z, i, edge_type):
        options = {'nodes': [0, 0], 'edge_type': [0, 1], 'exclude': whole}
        best = top_links(scorer, z, 4, **options)[1].sort().values
        assert best.tolist() == [[3, 5, 6, 7], [0, 1, 7, 7]]
        ranks = rank_links(scorer, z * 0, whole, side='both')
        assert ranks.tolist() == [2.5, 2.5, 2, 2, 2, 2, 2, 2]


def sampled(whole, ids, edges, kind, links):
    """What a link loader gives, for the nodes `ids` and the local `edges`."""
    batch = HeteroData({x: {'n_id': torch.tensor(ids[x])} for x in ids})
    for key, pairs in zip(whole.edge_types, edges, strict=True):
        batch[key].edge_index = torch.tensor(pairs, dtype=torch.long)
    batch[kind].edge_label_index = torch.tensor(links)
    batch[kind].input_id = torch.arange(len(links[0]))
    return batch


def friends(reverse='rev_likes'):
    whole = HeteroData(u={'num_nodes': 4}, m={'num_nodes': 3})
    likes = torch.tensor([[0, 1, 3, 3], [0, 2, 2, 1]])
    whole['u', 'likes', 'm'].edge_index = likes
    whole['m', reverse, 'u'].edge_index = likes.flip(0)
    whole['u', 'knows', 'u'].edge_index = torch.tensor([[3, 3], [1, 0]])
    return whole


@pytest.mark.parametrize('kind', ['likes', 'knows'])
def test_a_loader_batch_has_the_relations_of_the_whole_graph(kind):
    whole, ids = friends(), {'u': [3, 1, 0], 'm': [2, 1, 0]}
    edges = [[1], [0]], [[1], [0]], [[], []]
    links = [[0], [0]] if kind == 'likes' else [[0], [1]]
    batch = sampled(whole, ids, edges, kind, links)
    assert EdgeSet(batch).relations == EdgeSet(whole).relations
    decoder, z = RelationalDecoder(2, 4), torch.randn(6, 4)
    loss = softmax_loss(decoder, z, batch, known=whole, side='destination')
    # The user 3 is row 0. Its link comes first, and its known one is left out.
    ends = [3, 0, 1, 2, 5] if kind == 'likes' else [1, 0, 3, 4, 5]
    types = torch.full([5], int(kind == 'knows'))
    logits = decoder(z, [[0] * 5, ends], types, False)
    close(loss, -logits.log_softmax(dim=0)[0])


def test_a_loader_batch_does_not_guess_its_reverse_types():
    whole, ids = friends('liked_by'), {'u': [3, 1], 'm': [2, 1]}
    edges = [[1], [0]], [[1], [0]], [[], []]
    batch = sampled(whole, ids, edges, 'knows', [[0], [1]])
    with pytest.raises(ValueError, match="liked_by.*'rev_likes'"):
        softmax_loss(RelationalDecoder(3, 4), torch.randn(4, 4), batch)


def test_features_of_nodes_that_are_listed_out_of_order():
    x = torch.arange(5.0)[:, None]

    def first_row(nodes):
        graph = EdgeSet(nx.path_graph(nodes))
        rows = read_features(x, graph, by_label=False)[0]
        return graph.names(0)[rows.nodes[0]]

    assert first_row([3, 1, 0, 2, 4]) == 0
    assert first_row([1, 2, 3, 4, 5]) == 1
    assert first_row('dbace') == 'd'
    with pytest.raises(ValueError, match=r"\[4, 2, 1, 3, 5\].*'DataFrame'"):
        package.fit_links(nx.path_graph([4, 2, 1, 3, 5]), x=x)


@pytest.mark.parametrize('prepared', [False, True])
def test_a_batch_brings_its_batch(prepared):
    pair = data(torch.tensor([[0, 1], [1, 0]]), 2)
    batch, z = Batch.from_data_list([pair, pair]), torch.ones(4, 2)
    batch = EdgeSet(batch) if prepared else batch
    assert package.reconstruction_report(STOCK, z, batch).wrong_pairs == 0
    assert all_pairs_loss(STOCK, z, batch) == pytest.approx(0.1269, abs=1e-4)
    assert softmax_loss(STOCK, z, batch) == 0
    assert sampled_loss(STOCK, z, batch) == pytest.approx(0.1269, abs=1e-4)
    assert top_links(STOCK, z, 1, exclude=batch)[1].eq(4).all()
    paths = PathDecoder([[0], [1]], 2)
    paths.load_state_dict(PathDecoder(batch).state_dict())
    assert top_links(paths, None, 1, exclude=False)[1].T.tolist() == [
        [1, 0, 3, 2]
    ]


@pytest.mark.parametrize('form', ['scipy', 'Data', 'NetworkX', 'adj_t'])
def test_dislikes(form):
    index, weight = (
        torch.tensor([[0, 1, 0], [1, 2, 3]]),
        torch.tensor([1, 2, -9.0]),
    )
    graph = ToUndirected()(data(index, 5, edge_weight=weight))
    if form == 'scipy':
        graph = scipy.sparse.coo_array((weight.numpy(), index.numpy()), (5, 5))
    elif form == 'NetworkX':
        graph = nx.empty_graph(5)
        graph.add_weighted_edges_from(
            zip(*index.tolist(), weight.tolist(), strict=True)
        )
    elif form == 'adj_t':
        graph = ToSparseTensor()(graph)
    z, decoder = torch.randn(5, 2), PathDecoder(graph)
    assert all_pairs_loss(STOCK, z, graph) == all_pairs_loss(
        STOCK, z, index[:, :2]
    )
    assert decoder.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert sorted(top_links(decoder, None, 3, nodes=[0])[1][0]) == [2, 4, 5]


def test_one_relation_reads_its_own_triples():
    triples = EdgeSet([[0, 0], [1, 2]], 3, edge_type=[0, 1])
    decoder = RelationalDecoder(2, 2)
    torch.nn.init.constant_(decoder.rel_emb, 1)
    z, one = torch.tensor([[1.0, 0], [-1, 1], [1, -2]]), decoder.relation(1)
    assert top_links(one, z, 2, nodes=[0], exclude=triples)[1].tolist() == [
        [1, 3]
    ]
    assert top_links(one, z, 1, nodes=[2], exclude=triples)[1] == 0
    assert top_links(one, z, 1, nodes=[0], exclude=triples.edge_index)[1] == 3
    # The decoder is symmetric, so it also draws the reverse of the triple.
    report = package.reconstruction_report(one, z, triples)
    assert (report.true_positives, report.wrong_pairs) == (1, 1)
    assert all_pairs_loss(one, z, triples) == all_pairs_loss(
        one, z, [[0], [2]]
    )


def test_a_directed_graph_stays_directed():
    graph = nx.DiGraph([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4)])
    for heuristic in None, 'adamic_adar':
        decoder = PathDecoder(graph, heuristic=heuristic)
        assert (
            decoder.directed and 0 in top_links(decoder, None, 4, nodes=[1])[1]
        )
    assert (
        0 in top_links(STOCK, torch.ones(5, 1), 4, nodes=[1], exclude=graph)[1]
    )
    assert not PathDecoder(graph, directed=False).directed


@pytest.mark.parametrize(
    'index, num_nodes, expected',
    [
        ([[0, 1, 2], [1, 0, 2]], 3, 'all'),
        ([[0, 0, 2], [1, 1, 2]], 3, 'none'),
        ([[0, 1, 1], [1, 0, 2]], 3, 'some'),
        ([[1], [1]], 3, 'none'),
        ([[], []], 3, 'none'),
        ([[0, 1], [1, 0]], (2, 2), 'none'),
    ],
)
def test_reciprocity(index, num_nodes, expected):
    assert EdgeSet(index, num_nodes).reciprocity() == expected


def test_two_numberings_are_refused():
    train = nx.path_graph('abcde')
    decoder, held = PathDecoder(train, heuristic='jaccard'), nx.Graph(['ec'])
    expected = rank_links(decoder, None, [[4, 2], [2, 4]])
    assert rank_links(decoder, None, held).equal(expected)
    with pytest.raises(ValueError, match='numbers its nodes differently'):
        rank_links(decoder, None, EdgeSet(held))
    with pytest.raises(ValueError, match="the node 'z'"):
        rank_links(decoder, None, nx.Graph(['az']))


def test_a_checkpoint_brings_its_graph_and_direction():
    graph = nx.gnm_random_graph(30, 90, seed=0, directed=True)
    decoder = PathDecoder(graph).set_graph(
        nx.compose(graph, nx.path_graph(34, nx.DiGraph))
    )
    state, other = dict(decoder.state_dict()), PathDecoder([[0], [1]])
    assert all(isinstance(x, torch.Tensor) for x in state.values())
    other.load_state_dict(state)
    for twin in other, copy.deepcopy(other):
        close(top_links(twin, None, 3), top_links(decoder, None, 3))
    with pytest.raises(ValueError, match='directed=True'):
        PathDecoder(graph, directed=False).load_state_dict(state)
