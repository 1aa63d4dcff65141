"""Every row is accounted for, and the figures are those of served lists."""

import math

import networkx as nx
import pandas
import pytest
import torch
from fitting import fit
from loaders import link_batch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
    RelationalDecoder,
    all_pairs_loss,
    evaluate_links,
    rank_links,
    sampled_loss,
    softmax_loss,
    top_links,
)

STOCK, N, K = InnerProductDecoder(), 120, 5
JACCARD = {'heuristic': 'jaccard', 'backend': 'torch'}


def communities():
    graph = nx.planted_partition_graph(12, 10, 0.6, 0.005, seed=0)
    return Data(edge_index=EdgeSet(graph).edge_index, num_nodes=N)


def split(data=None, **options):
    options = {'is_undirected': True} | options
    return RandomLinkSplit(**options)(communities() if data is None else data)


def links_of(part):
    return part.edge_label_index[:, part.edge_label > 0]


def list_figures(lists, links):
    """Returns the mean recall, precision and NDCG of each asking node."""
    figures = []
    for node in links[0].unique().tolist():
        wanted = set(links[1, links[0] == node].tolist())
        places = [k for k, x in enumerate(lists(node)) if x in wanted]
        gain, ideal = (
            sum(1 / math.log2(k + 2) for k in x)
            for x in (places, range(min(K, len(wanted))))
        )
        hits = len(places)
        figures.append([hits / len(wanted), hits / K, gain / ideal])
    return torch.tensor(figures, dtype=torch.float64)


@pytest.mark.parametrize('side', ['destination', 'source', 'both'])
@pytest.mark.parametrize('candidates', [None, [*range(0, N, 2)]])
@pytest.mark.parametrize('exclude', ['none', 'some', 'raw'])
@pytest.mark.parametrize('entrance', ['functions', 'indices', 'labels'])
def test_rows_add_up_and_lists_agree(side, candidates, exclude, entrance):
    train, val, test = split()
    links, z = links_of(test), torch.randn(N, 4)
    decoder = PathDecoder(train, decoder=STOCK, **JACCARD)
    predictor = LinkPredictor(decoder, z)
    # Beside the links, the rows have dislikes and a loop.
    rows = torch.cat(
        [links, test.edge_label_index[:, -7:], 0 * links[:, :1]], 1
    )
    weight = torch.tensor([1] * links.size(1) + [0] * 7 + [1])
    exclude = {'none': None, 'some': links_of(val), 'raw': False}[exclude]
    skipped = {'known': 0, 'unseen': 0, 'dislike': 7, 'loop': 1}
    options = {'exclude': exclude, 'candidates': candidates, 'side': side}
    judged = dict(options)
    if side == 'both':
        judged['candidates'] = candidates, candidates
    given = EdgeSet(rows, edge_weight=weight)

    if entrance == 'functions':
        found = evaluate_links(decoder, z, given, k=K, **judged)
        assert rank_links(decoder, z, links, **judged).equal(found.ranks)
    else:
        more = torch.cat(
            [train.edge_index[:, :3], torch.tensor([[0], [N]])], 1
        )
        weight = torch.cat([weight, torch.ones(4)])
        given = EdgeSet(torch.cat([rows, more], 1), edge_weight=weight)
        given = given.to_frame() if entrance == 'labels' else given
        found = predictor.evaluate(given, k=K, **judged)
        skipped |= {'known': 3, 'unseen': 1}
    sides = ['destination', 'source'] if side == 'both' else [side]
    assert found.skipped == skipped
    assert len(found.ranks) == len(sides) * (
        len(given) - sum(skipped.values())
    )

    def served(side):
        asked = options | {'side': side}
        if entrance == 'functions':
            index = top_links(decoder, z, K, **asked)[1]
        elif entrance == 'labels' and exclude is None:
            del asked['exclude']
            return lambda x: dict(predictor.suggest(x, K, **asked))
        else:
            index = predictor.top_links(None, K, **asked)[1]
        return lambda x: index[x].tolist()

    views = [links.flip(0) if x == 'source' else links for x in sides]
    if side == 'both' and candidates is None:  # A node has one list for both.
        views, sides = [torch.cat(views, dim=1)], sides[:1]
    expected = torch.cat([*map(list_figures, map(served, sides), views)])
    assert [found.recall[K], found.precision[K], found.ndcg[K]] == (
        pytest.approx(expected.mean(dim=0).tolist())
    )


def test_a_link_outside_the_candidates_is_a_miss():
    z = torch.arange(9.0, 0, -1)[:, None]
    found = evaluate_links(
        STOCK, z, [[0, 0], [1, 2]], candidates=[3, 4, 5], k=2
    )
    assert found.ranks.tolist() == [math.inf] * 2 and found.mrr == 0
    assert (
        found.precision == found.recall == found.ndcg == found.hits == {2: 0}
    )


def test_exclude_adds_to_the_graph_of_a_decoder():
    train, val, test = split()
    decoder, links = PathDecoder(train, **JACCARD), links_of(test)
    found = rank_links(decoder, None, links, exclude=links_of(val))
    assert found.equal(rank_links(decoder, None, test))


@pytest.mark.parametrize('key', ['edge_label', 'y'])
@pytest.mark.parametrize('classes', [False, True])
def test_pairs_that_are_labelled_0_are_counted(key, classes):
    data, options = communities(), {'key': key}
    if classes:
        data[key] = data.edge_index.sum(dim=0) % 2
        options['neg_sampling_ratio'] = 0
    train, _, test = split(data, **options)
    decoder, label = PathDecoder(train, **JACCARD), test[key]
    for found in (
        evaluate_links(decoder, None, test, side='destination'),
        LinkPredictor(decoder, None).evaluate(test, side='destination'),
    ):
        assert len(found.ranks) == label.sum() < len(label)
        assert found.skipped['negative'] == len(label) - label.sum()


def test_triples_of_other_relations_are_counted():
    decoder, z = RelationalDecoder(2, 4).relation(1), torch.randn(5, 4)
    triples = EdgeSet([[0, 1, 2], [1, 2, 3]], edge_type=[0, 1, 0])
    for found in (
        evaluate_links(decoder, z, triples, side='source'),
        LinkPredictor(decoder, z).evaluate(triples, side='source'),
    ):
        assert len(found.ranks) == 1 and found.skipped['relation'] == 2


@pytest.mark.parametrize('count', [8, 60])
def test_a_batch_is_judged_in_the_models_indices(count):
    train, _, test = split()
    links, z = links_of(test)[:, :count], torch.randn(N, 4)
    batch = link_batch(train, links, neg_sampling='binary')
    others = batch.n_id[batch.edge_label_index[:, count:]]
    decoder = PathDecoder(train, **JACCARD)
    for judge in (
        lambda *x, **more: evaluate_links(decoder, None, *x, **more),
        lambda *x, **more: evaluate_links(STOCK, z, *x, exclude=train, **more),
        LinkPredictor(decoder, None).evaluate,
    ):
        assert judge(batch).ranks.equal(judge(links).ranks)
        expected = judge(links, neg_edge_index=others).auc
        assert judge(batch, neg_edge_index=batch).auc == expected
    expected = decoder.calibrate(None, links).blend.clone()
    assert decoder.calibrate(None, batch).blend.equal(expected)


LIKES, KNOWS = ('user', 'likes', 'film'), ('user', 'knows', 'user')


def ratings():
    data = HeteroData(user={'num_nodes': 30}, film={'num_nodes': 10})
    data[LIKES].edge_index = (torch.rand(30, 10) < 0.4).nonzero().T
    return ToUndirected()(data)


def split_ratings(data):
    reverse = 'film', 'rev_likes', 'user'
    return split(data, edge_types=LIKES, rev_edge_types=reverse)


def test_a_batch_of_a_hetero_data_is_judged_in_the_models_indices():
    train, _, test = split_ratings(ratings())
    links = links_of(test[LIKES])[:, :4]
    batch = link_batch(train, links, LIKES)
    train[LIKES].edge_label_index = links
    train[LIKES].edge_label = torch.ones(4)
    decoder = PathDecoder(train, **JACCARD)
    for judge in (
        lambda x: evaluate_links(decoder, None, x),
        LinkPredictor(decoder, None).evaluate,
    ):
        assert judge(batch).ranks.equal(judge(train).ranks)


@pytest.mark.parametrize('friends', [False, True])
@pytest.mark.parametrize('opaque', [False, True])
def test_only_one_type_of_node_competes(friends, opaque):
    data, z = ratings(), torch.randn(40, 4)
    if friends:
        data[KNOWS].edge_index = torch.tensor([[0, 1], [1, 2]])
    test, sides = split_ratings(data)[2], z.split([30, 10])
    decoder = (lambda z, index: STOCK(z, index, False)) if opaque else STOCK
    for side in 'destination', 'source':
        found = evaluate_links(decoder, z, test, side=side)
        expected = evaluate_links(STOCK, sides, test[LIKES], side=side)
        assert found.ranks.equal(expected.ranks)
        assert found.ndcg == pytest.approx(expected.ndcg)
    if not friends:
        found = top_links(decoder, z, 1, nodes=range(30), exclude=test)[1]
        assert found.equal(
            30 + top_links(STOCK, sides, 1, exclude=test[LIKES])[1]
        )


def test_a_graph_with_its_own_n_id_cannot_be_matched_with_a_batch():
    data = communities()
    data.n_id = torch.randperm(N)
    batch = link_batch(data, data.edge_index[:, :8])
    z = torch.randn(batch.num_nodes, 4)
    for call in (
        lambda: sampled_loss(STOCK, z, batch, known=data),
        lambda: sampled_loss(STOCK, z, batch, known=EdgeSet(data)),
        lambda: evaluate_links(PathDecoder(data, **JACCARD), None, batch),
    ):
        with pytest.raises(
            ValueError, match="'n_id' of its own.*another name"
        ):
            call()


@pytest.mark.parametrize('loss', [all_pairs_loss, sampled_loss, softmax_loss])
def test_a_loss_does_not_know_the_held_out_links(loss):
    data, z = communities(), torch.randn(N, 4)
    train, _, test = split(data, disjoint_train_ratio=0.3)
    for known in data, data.edge_index, test:
        with pytest.raises(ValueError, match="'known' holds every.*tensors"):
            loss(STOCK, z, train, known=known)
    for known in train, links_of(test):
        assert loss(STOCK, z, train, known=known).isfinite()
    assert loss(STOCK, z, links_of(train), known=data.edge_index).isfinite()


def test_events_that_were_just_added_leak():
    rows = torch.randint(30, (2, 200)) + torch.tensor([[0], [30]])
    table = pandas.DataFrame({'a': rows[0], 'b': rows[1], 't': range(200)})
    options = {'source': 'a', 'target': 'b', 'time': 't', 'repeats': True}
    predictor = fit(table[:150], **options, time_limit=0)
    found = predictor.evaluate(table[150:])
    assert len(found.ranks) + found.skipped['unseen'] == 50
    with pytest.raises(ValueError, match='50 of the 50.*events that'):
        predictor.add(table[150:]).evaluate(table[150:])


@pytest.mark.parametrize('repeats', [False, True])
def test_later_events_change_no_list(repeats):
    index = torch.tensor([[3, 4, 0, 0, 0], [2, 2, 4, 1, 2]])
    time, weight = (
        torch.tensor([0, 1, 2, 3, 4]),
        torch.tensor([1, 1, -1, 1, -1]),
    )
    found = []
    for count in 4, 5:
        decoder = HistoryDecoder(
            index[:, :count],
            5,
            time=time[:count],
            edge_weight=weight[:count],
            repeats=repeats,
            heuristic='recently_popular',
            backend='torch',
        )
        best = top_links(decoder, None, 4, nodes=[0], time=3)[1]
        rank = rank_links(decoder, None, [[0], [1]], time=3)
        found.append((best.tolist(), rank.tolist()))
    assert found == [([[2, 1, 3, 5]], [2.5])] * 2


def test_each_link_keeps_its_own_negatives():
    z = torch.tensor([[1.0], [2], [3], [4], [5]])
    links, lists = [[0, 0], [2, 3]], [[3, 4], [1, 2]]
    found = evaluate_links(STOCK, z, links, neg_edge_index=lists)
    assert found.ranks.tolist() == [3, 1]
    predictor = LinkPredictor(STOCK, z, [[0], [1]], labels=[*'abcde'])
    links, lists = [[0, 0, 0], [1, 2, 3]], [[4, 4], *lists]
    pairs = torch.tensor([[[0, 0]] * 3, lists])
    table = pandas.DataFrame({'source': 'a', 'target': [*'bcd']})
    for given, negatives in [
        (links, lists),
        (links, pairs),
        (table, [[*'ee'], [*'de'], [*'bc']]),
    ]:
        found = predictor.evaluate(given, neg_edge_index=negatives)
        assert found.ranks.tolist() == [3, 1] and found.skipped['known'] == 1
