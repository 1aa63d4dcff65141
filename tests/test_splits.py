"""PyG's splits and loader batches, leaks, and decoders without factors."""

import networkx as nx
import pytest
import torch
from cases import Largest, close, make
from problems import dense_ranks
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import GAE, InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit, ToUndirected
from torch_geometric.utils import from_networkx

from pyg_cutoff_decoders import (
    EdgeSet,
    PathDecoder,
    RelationalDecoder,
    all_pairs_loss,
    decode_edges,
    evaluate_links,
    rank_links,
    sampled_loss,
    softmax_loss,
    top_links,
)

STOCK, N = InnerProductDecoder(), 60


class MLP(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(20, 16),
            torch.nn.Tanh(),
            torch.nn.Dropout(0.5),
            torch.nn.Linear(16, 1),
        ).double()

    def forward(self, z, edge_index):
        a, b = (z['u'], z['m']) if isinstance(z, dict) else (z, z)
        return self.layers(torch.cat([a[edge_index[0]], b[edge_index[1]]], 1))


def graph():
    edges = nx.Graph(nx.random_geometric_graph(N, 0.25, seed=0).edges)
    edges.add_nodes_from(range(N))
    return Data(edge_index=from_networkx(edges).edge_index, num_nodes=N)


def split(**options):
    return RandomLinkSplit(**{'is_undirected': True} | options)(graph())


def labelled(part):
    if 'pos_edge_label_index' in part:
        return part.pos_edge_label_index
    return part.edge_label_index[:, part.edge_label == 1]


def dense(decoder, z, n=N, m=N):
    pairs = torch.cartesian_prod(torch.arange(n), torch.arange(m)).T
    options = (
        {'sigmoid': False} if isinstance(decoder, InnerProductDecoder) else {}
    )
    return decoder.eval()(z, pairs, **options).detach().view(n, m)


def free(*graphs):
    allowed = ~torch.eye(N, dtype=torch.bool)
    for i, j in graphs:
        allowed[i, j] = allowed[j, i] = False
    return allowed


def decoder_of(name, train):
    inner = MLP() if 'MLP' in name else make('cutoff').double()
    inner = make('directed').double() if name == 'directed' else inner
    return (
        PathDecoder(train, decoder=inner).double()
        if 'paths' in name
        else inner
    )


@pytest.mark.parametrize('split_labels', [False, True])
@pytest.mark.parametrize(
    'name', ['cutoff', 'directed', 'MLP', 'paths', 'MLP and paths']
)
def test_a_split_gives_the_filtered_ranks(name, split_labels):
    train, val, test = split(split_labels=split_labels)
    decoder, z = decoder_of(name, train), torch.randn(N, 10).double()
    found = evaluate_links(decoder, z, test)
    assert rank_links(decoder, z, test, side='both').equal(found.ranks)
    links, logits = labelled(test), dense(decoder, z)
    for exclude, allowed in (
        (None, free(test.edge_index)),
        ([[], []], free(test.edge_index)),
        (False, free()),
    ):
        # The held-out links are undirected if the known graph is.
        expected = [
            dense_ranks(logits, allowed, links, True),
            dense_ranks(logits.T, allowed, links.flip(0), True),
        ]
        ranks = evaluate_links(decoder, z, test, exclude=exclude).ranks
        assert ranks.equal(torch.cat(expected))
    assert evaluate_links(decoder, z, test, exclude=graph()).mrr == found.mrr
    for exclude in test, [train, labelled(val)]:
        assert (
            evaluate_links(decoder, z, links, exclude=exclude).mrr == found.mrr
        )


@pytest.mark.parametrize('name', ['MLP', 'paths', 'MLP and paths'])
@pytest.mark.parametrize('side', ['destination', 'source'])
def test_suggestions_equal_the_dense_ones(name, side, device):
    train, val, _ = split()
    decoder, z = (
        decoder_of(name, train).to(device),
        torch.randn(N, 10).double().to(device),
    )
    if 'paths' in name:
        decoder.calibrate(z, val)
        decoder.mix = 0.5
    options = {'side': side} | ({} if 'paths' in name else {'exclude': train})
    logits, index = top_links(decoder, z, 5, **options)
    expected = dense(decoder.cpu(), z.cpu())
    expected = expected.T if side == 'source' else expected
    expected = expected.masked_fill(~free(train.edge_index), -torch.inf).topk(
        5
    )
    assert index.cpu().equal(expected.indices)
    close(logits.cpu(), expected.values, torch.float64)


def test_a_callable_breaks_ties_and_pads_as_the_scan_does():
    z = torch.randint(-1, 2, (N, 2)).float()
    options = {
        'batch': torch.randint(4, [N]),
        'candidates': torch.rand(N) < 0.7,
    }
    found = top_links(lambda z, i: STOCK(z, i, False), z, 12, **options)
    assert all(map(torch.equal, found, top_links(STOCK, z, 12, **options)))


def test_a_callable_is_scored_in_bounded_memory():
    z = torch.randn(3000, 10).double()
    with Largest() as largest:
        top_links(MLP(), z, 3, nodes=range(1500))
    assert largest.size < 1500 * 3000 / 2


def ratings():
    whole = HeteroData(u={'num_nodes': 20}, m={'num_nodes': 30})
    whole['u', 'rates', 'm'].edge_index = (
        (torch.rand(20, 30) < 0.3).nonzero().T
    )
    return ToUndirected()(whole)


RATES, REVERSE = ('u', 'rates', 'm'), ('m', 'rev_rates', 'u')


def test_a_callable_gets_z_as_it_comes():
    train, val, test = RandomLinkSplit(
        edge_types=RATES, rev_edge_types=REVERSE
    )(ratings())
    z = {'u': torch.randn(20, 10).double(), 'm': torch.randn(30, 10).double()}
    mlp, links = MLP(), labelled(test[RATES])
    allowed = torch.ones(20, 30, dtype=torch.bool)
    allowed[tuple(test[RATES].edge_index)] = False
    paths = PathDecoder(train[RATES], decoder=mlp).calibrate(z, val[RATES])
    paths.double().mix = 0.5
    for decoder in mlp, paths:
        expected = dense_ranks(dense(decoder, z, 20, 30), allowed, links)
        assert evaluate_links(decoder, z, test[RATES]).ranks.equal(expected)
    paths(z, links).sum().backward()
    assert mlp.layers[0].weight.grad.any()
    assert decode_edges(paths, z).equal(
        (dense(paths, z, 20, 30) > 0).nonzero().T
    )
    with pytest.raises(TypeError, match='states its size'):
        evaluate_links(mlp, z, links)


@pytest.mark.parametrize('loss', [all_pairs_loss, sampled_loss, softmax_loss])
@pytest.mark.parametrize('name', ['cutoff', 'directed'])
def test_a_loss_trains_on_the_labelled_links(loss, name):
    train = split(disjoint_train_ratio=0.3)[0]
    decoder, z, links = make(name), torch.randn(N, 10), labelled(train)
    if name == 'directed':
        links = torch.cat([links, links.flip(0)], dim=1)

    def seeded(*args, **options):
        torch.manual_seed(0)
        return loss(decoder, z, *args, **options)

    close(seeded(train), seeded(links, known=train.edge_index))
    both = torch.cat([train.edge_index, labelled(train)], dim=1)
    close(seeded(links[:, :5], known=train), seeded(links[:, :5], known=both))


def loader_batch(whole, ids, **labels):
    index = whole.edge_index
    local = torch.full([N], -1).index_put_((ids,), torch.arange(len(ids)))
    inside = local[index][:, (local[index] >= 0).all(dim=0)]
    return Data(
        edge_index=inside[:, ::3], n_id=ids, input_id=ids[:4], **labels
    ), inside


@pytest.mark.parametrize('size', [25, N])
@pytest.mark.parametrize('triplet', [False, True])
def test_a_loader_batch_takes_the_whole_graph_as_known(size, triplet):
    whole, ids = graph(), torch.randperm(N)[:size]
    links = loader_batch(whole, ids)[1][:, :4]
    labels = {'edge_label_index': links}
    if triplet:
        labels = {
            'src_index': links[0],
            'dst_pos_index': links[1],
            'dst_neg_index': links.T,
        }
    batch, inside = loader_batch(whole, ids, **labels)
    z = torch.randn(size, 4)
    expected = all_pairs_loss(STOCK, z, links, known=inside)
    numbered = whole.clone()
    numbered.n_id = torch.arange(N)
    for known in whole, EdgeSet(whole), numbered:
        assert all_pairs_loss(STOCK, z, batch, known=known) == expected
    with pytest.raises(ValueError, match="loader's batch or"):
        all_pairs_loss(STOCK, z, batch, known=inside)


@pytest.mark.parametrize('mode', ['binary', 'triplet'])
@pytest.mark.filterwarnings('ignore:.*pyg-lib')
def test_a_real_loader_on_torch_sparse(mode):
    pytest.importorskip('torch_sparse')
    whole, table = graph(), torch.randn(N, 4)
    loader = LinkNeighborLoader(whole, [2], batch_size=8, neg_sampling=mode)
    batch = next(iter(loader))
    links = whole.edge_index[:, batch.input_id]
    z = table[batch.n_id]
    loss = softmax_loss(STOCK, z, batch, known=whole, side='destination')
    rivals = (table[links[0]] @ z.T).masked_fill(
        ~free(whole.edge_index)[links[0]][:, batch.n_id], -torch.inf
    )
    gap = rivals.logsumexp(dim=1) - STOCK(table, links, False)
    close(loss, torch.nn.functional.softplus(gap).mean())


def test_labels_of_classes_are_ambiguous():
    links, z = torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.randn(4, 2)
    part = Data(edge_index=links[:, :0], edge_label_index=links, num_nodes=4)
    part.edge_label = torch.tensor([0, 1, 2])
    with pytest.raises(ValueError, match='as a tensor'):
        evaluate_links(STOCK, z, part)
    assert top_links(STOCK, z, 3, exclude=part)[1].lt(4).all()
    part.edge_label = torch.tensor([5, 1, 2])
    assert rank_links(STOCK, z, part).equal(rank_links(STOCK, z, links))


def test_the_types_of_a_split_are_not_those_of_its_links():
    whole = graph()
    whole.edge_type = torch.randint(2, [whole.num_edges])
    test = RandomLinkSplit(0, 0.5)(whole)[2]
    with pytest.raises(TypeError, match="'edge_type' is missing"):
        evaluate_links(RelationalDecoder(2, 4), torch.randn(N, 4), test)


def test_leaks_are_errors():
    train, val, test = split()
    z, seen = torch.randn(N, 4), PathDecoder(graph())
    for call in (
        lambda: evaluate_links(seen, None, test),
        lambda: rank_links(seen, None, labelled(test).flip(0), exclude=False),
        lambda: evaluate_links(seen, None, test, neg_edge_index=test),
        lambda: seen.calibrate(None, val),
        lambda: evaluate_links(PathDecoder(train), None, train),
    ):
        with pytest.raises(ValueError, match="leak.*'PathDecoder'"):
            call()
    assert evaluate_links(STOCK, z, train).mrr > 0
    assert sampled_loss(seen, None, train).isfinite()

    test = split(is_undirected=False)[2]
    with pytest.raises(ValueError, match='leak.*is_undirected=True'):
        evaluate_links(STOCK, z, test)
    with pytest.raises(ValueError, match='leak.*is_undirected=True'):
        evaluate_links(make('directed'), torch.randn(N, 10), test)

    train, val, test = RandomLinkSplit(edge_types=RATES)(ratings())
    for call in (
        lambda: evaluate_links(STOCK, (z[:20], z[:30]), test[RATES]),
        lambda: PathDecoder(train[RATES]).calibrate(None, val[RATES]),
        lambda: evaluate_links(STOCK, z[:50], test),
    ):
        with pytest.raises(ValueError, match='leak.*rev_edge_types'):
            call()


def test_a_complete_graph_cannot_be_calibrated():
    whole = nx.complete_graph(11)
    whole.remove_edge(0, 1)
    with pytest.raises(ValueError, match='no non-edge'):
        PathDecoder(whole).calibrate(None, [[0], [1]])


def test_given_negatives():
    z, link = torch.tensor([[1.0], [2], [3], [4]]), [[0], [2]]
    options = {'neg_edge_index': [[0, 0], [1, 3]]}
    assert evaluate_links(STOCK, z, link, **options).auc == 0.5
    assert (
        evaluate_links(STOCK, z, link, exclude=[[3], [0]], **options).auc == 1
    )
    for more in {'side': 'source'}, {'candidates': [1]}:
        with pytest.raises(ValueError, match='leave one of them out'):
            evaluate_links(STOCK, z, link, **options, **more)
    links, each = [[0, 1, 3], [2, 0, 2]], [[1, 3], [2, 3, 3], []]
    found = evaluate_links(STOCK, z, links, neg_edge_index=each)
    assert found.ranks.tolist() == [2, 4, 1]
    found = evaluate_links(
        STOCK, z, links, neg_edge_index=each, exclude=[[1], [3]]
    )
    assert found.ranks.tolist() == [2, 2, 1]
    test, z = split()[2], torch.randn(N, 4)
    negatives = test.edge_label_index[:, test.edge_label == 0]
    found = (
        evaluate_links(STOCK, z, test, neg_edge_index=x)
        for x in (test, negatives)
    )
    assert len({x.auc for x in found}) == 1


def test_probabilities_that_round_to_one():
    model, z, links = (
        GAE(torch.nn.Identity()),
        9 * torch.rand(N, 4),
        [[0], [1]],
    )
    expected = evaluate_links(STOCK, z, links).ranks
    assert evaluate_links(model.decode, z, links).ranks.equal(expected)
    for call in (
        lambda f: evaluate_links(f, z, links),
        lambda f: evaluate_links(f, z, links, neg_edge_index=[[2, 3], [4, 5]]),
        lambda f: top_links(f, z, 3),
    ):
        with pytest.raises(ValueError, match='must return logits.*double'):
            call(lambda z, index: STOCK(z, index))
        call(lambda z, index: 2 * STOCK(z, index))
        call(lambda z, index: STOCK(z / 9, index))


def test_a_callable_is_never_guessed_to_be_symmetric():
    logits = torch.rand(9, 9) + 1
    links = torch.tensor([[0, 1], [1, 2]])
    logits[1, 0], logits[2, 1] = logits[0, 1], logits[1, 2]
    known, allowed = (
        torch.tensor([[5, 6], [0, 1]]),
        ~torch.eye(9, dtype=torch.bool),
    )
    logits[0, 5] = logits[1, 6] = 9
    ranks = rank_links(
        lambda z, i: z[i[0], i[1]], logits, links, exclude=known
    )
    assert ranks.equal(dense_ranks(logits, allowed, links))
