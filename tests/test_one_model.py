"""`fit_links` uses all that it is given, from the first row on."""

import functools
import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from fitting import fit
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.transforms import ToUndirected

from pyg_cutoff_decoders import (
    CutoffDecoder,
    EdgeSet,
    LinkPredictor,
    PathDecoder,
    RelationalDecoder,
)
from pyg_cutoff_decoders.predictor.model import NEAR, WHOLE_ROW

ENDS = {'source': 'a', 'target': 'b'}


def table(rows, *more):
    return pd.DataFrame(rows, columns=['a', 'b', *more])


def reloaded(predictor, folder):
    predictor.save(folder / 'p.pt')
    return LinkPredictor.load(folder / 'p.pt')


def test_four_rows():
    predictor = fit(table([(1, 10), (2, 10), (2, 30), (3, 20)]), **ENDS)
    first, second = predictor.suggest(1)
    assert first[0] == 30 and first[1] > second[1]


def test_five_edges():
    predictor = fit(nx.Graph(['ab', 'bc', 'ad', 'dc', 'de']))
    first, second = predictor.suggest('a')
    assert first[0] == 'c' and first[1] > second[1]
    assert {*predictor.explain('a', 'c').paths} == {(*'abc',), (*'adc',)}


@pytest.mark.parametrize('liked, other', ['AB', 'BA'])
def test_weights_count_from_the_first_row(liked, other):
    rows = [('me', liked, 5), ('me', other, 0.5)]
    for k in range(3):
        rows += [(f'fan of A {k}', x, 4) for x in 'AX']
        rows += [(f'fan of B {k}', x, 4) for x in 'BW']
    first, second = fit(table(rows, 'w'), **ENDS, weight='w').suggest('me')
    assert first[0] == {'A': 'X', 'B': 'W'}[liked] and first[1] > second[1]


def test_repeats_count_without_times():
    rng = np.random.default_rng(0)
    items = [rng.choice(40, 6, replace=False) for _ in range(60)]
    rows = [(k, x[n]) for k, x in enumerate(items) for n in [0, 0, *range(6)]]
    predictor = fit(table(rows), **ENDS, bipartite=True, repeats=True)
    assert [*predictor.suggest_all(1).b] == [x[0] for x in items]


def coloured(users=240, items=80, count=900):
    """Returns links between even nodes and between odd ones."""
    user = torch.randint(users, [count])
    item = 2 * torch.randint(items // 2, [count]) + user % 2
    return torch.stack([user, item])


def colours(count):
    return torch.eye(2)[torch.arange(count) % 2]


@pytest.mark.parametrize('role', [None, 'time', 'weight', 'relation'])
def test_new_nodes_are_matched_by_their_features(role):
    rows = table(coloured().T.numpy()).assign(
        time=range(900), weight=1 + np.arange(900) % 3, relation='likes'
    )
    x = [pd.DataFrame(colours(n).numpy()) for n in (242, 82)]
    options = ENDS | {'bipartite': True} | ({role: role} if role else {})
    predictor = fit(rows, [side[:-2] for side in x], **options)
    predictor.add(rows[:0], [side[-2:] for side in x])
    for colour in 0, 1:
        best = predictor.suggest(240 + colour, 10)
        assert {item % 2 for item, _ in best} == {colour}
        first, second = predictor.suggest(240 + colour, candidates=[80, 81])
        assert first[0] == 80 + colour and first[1] > second[1]


def shop(users, items, index, featured):
    """Returns a graph whose types have features of other widths and units."""
    data = HeteroData(tag={'num_nodes': 5})
    data['user'].num_nodes = users
    data['item'].num_nodes = items
    if 'user' in featured:
        data['user'].x = 1990 + 5 * colours(users)[:, :1]
    if 'item' in featured:
        data['item'].x = torch.eye(4)[torch.arange(items) % 4].to_sparse()
    data['user', 'likes', 'item'].edge_index = index
    data['tag', 'marks', 'item'].edge_index = torch.arange(5).repeat(2, 1)
    return ToUndirected()(data)


@pytest.mark.parametrize('featured', [['user'], ['item'], ['user', 'item']])
def test_the_features_of_a_whole_hetero_data(featured, tmp_path):
    index = coloured(120, 40, 600)
    predictor = fit(shop(124, 44, index, featured))
    assert 'features' in predictor.chosen
    loaded = reloaded(predictor, tmp_path)
    more = shop(128, 48, index[:, :0], featured)
    predictor.add(more)
    loaded.add(more, {kind: more[kind].x for kind in featured})
    # Four nodes without links were there in the fit, and four came later.
    for kind, first in ('user', 120), ('item', 40):
        side = 'destination' if kind == 'user' else 'source'
        asked = {'relation': 'likes', 'side': side}
        other = 'item' if kind == 'user' else 'user'
        if other not in featured:  # Nothing tells the colour of the rest.
            linked = index[int(kind == 'user')].unique().tolist()
            asked['candidates'] = [(other, k) for k in linked]
        for node in range(first, first + 8) if kind in featured else ():
            best = predictor.suggest((kind, node), 5, **asked)
            assert {k % 2 for (_, k), _ in best} == {node % 2}
            assert loaded.suggest((kind, node), 5, **asked) == best


def test_features_of_each_type_are_checked():
    index = coloured(20, 8, 40)
    data = shop(20, 8, index, ['user'])
    predictor = fit(data)
    more = shop(21, 8, index, [])
    for x, message in [
        ({'usr': torch.ones(1, 1)}, "keys.*'user'.*got 'usr'"),
        ({'user': torch.ones(2, 1)}, r"x\['user'\].*\[21, num_features\]"),
        ({'user': torch.ones(1, 3)}, 'the 1 columns'),
        ({'item': torch.ones(8, 1)}, r"types \['user'\].*got 'item'"),
        (torch.ones(34, 1), "a 'dict'"),
    ]:
        with pytest.raises(ValueError, match=message):
            predictor.add(more, x)
    with pytest.raises(TypeError, match="only beside a 'HeteroData'"):
        fit(nx.path_graph(3), {'user': torch.eye(3)})
    # The row of a new node follows it into the range of its type.
    label = pd.Index([('user', 20)], tupleize_cols=False)
    first, second = (fit(data, torch.eye(33)[:, :6]) for _ in range(2))
    first.add(more, pd.DataFrame([[0, 0, 0, 0, 0, 1]], label))
    second.add(more, torch.eye(33)[[*range(25), 5, *range(25, 33)], :6])
    asked = {'label': ('user', 20), 'relation': 'likes'}
    assert first.suggest(**asked) == second.suggest(**asked)


USERS, ITEMS, GROUPS = 240, 60, 6


def planted(signal, rng):
    """Returns rows and features that are noise but for one input, and further
    rows which only that input can tell."""
    count = 1500
    user = rng.integers(USERS, size=count)
    rows = table({'a': user, 'b': rng.integers(ITEMS, size=count)}).assign(
        weight=rng.choice([1, 10], count),
        time=rng.permutation(count),
        relation=rng.integers(GROUPS, size=count),
    )
    x = [rng.normal(size=(n, GROUPS)) for n in (USERS, ITEMS)]
    member = GROUPS * rng.integers(ITEMS // GROUPS, size=count)
    is_test = np.arange(count) >= count - 100
    if signal == 'features':  # The test users have no link yet.
        rows['a'] = np.where(is_test, user % 20, 20 + user % 100)
        rows['b'] = member + rows.a % GROUPS
        x = [np.eye(GROUPS)[np.arange(len(side)) % GROUPS] for side in x]
    elif signal == 'weights':
        # Each user rates five of the first items, and takes the sequel of the
        # best rated one.
        count = 6 * USERS
        rated = rng.random((USERS, ITEMS // 2)).argsort(axis=1)[:, :5]
        rows = rows[:count].assign(
            a=np.arange(count) % USERS,
            b=np.concatenate([rated.T.ravel(), ITEMS // 2 + rated[:, 0]]),
            weight=np.repeat([10, 1, 1, 1, 1, 10], USERS),
        )
        is_test = np.arange(count) >= count - 60
    elif signal == 'times':  # Each group of items has its season.
        rows['time'] = np.arange(count)
        rows['b'] = member + np.arange(count) * GROUPS // count
    elif signal == 'types':
        rows['b'] = member + rows.relation
    else:  # Each user has one item to come back to.
        is_habit = is_test | (rng.random(count) < 0.3)
        habit = rng.integers(ITEMS, size=USERS)
        rows['b'] = np.where(is_habit, habit[user], rows.b)
    return rows[~is_test], [*map(pd.DataFrame, x)], rows[is_test]


INPUTS = 'features', 'weights', 'times', 'types', 'repeats'
MIXES = [mix for k in range(1, 6) for mix in itertools.combinations(INPUTS, k)]


@pytest.mark.slow
@pytest.mark.parametrize(
    'signal, mix', [(x, '+'.join(mix)) for mix in MIXES for x in mix]
)
def test_a_signal_in_one_input_is_found(signal, mix):
    rng = np.random.default_rng(0)
    rows, x, test = planted(signal, rng)
    options = ENDS | {'bipartite': True, 'repeats': 'repeats' in mix}
    roles = {'weights': 'weight', 'times': 'time', 'types': 'relation'}
    options |= {role: role for name, role in roles.items() if name in mix}
    test = test.drop(columns='time')

    def mrr():
        predictor = fit(rows, x if 'features' in mix else None, **options)
        return predictor.evaluate(test, side='destination').mrr

    found = mrr()
    # The same fit, with the signal taken out of that one input.
    if signal == 'features':
        x = [side.set_axis(rng.permutation(len(side))) for side in x]
    elif signal == 'repeats':
        rows = rows.drop_duplicates(['a', 'b'])
    else:
        column = roles[signal]
        rows = rows.assign(**{column: rng.permutation(rows[column])})
    assert found > 1.5 * mrr()


@functools.cache
def hidden_groups():
    """Returns splits of a graph that is too sparse to show its groups of ten,
    and embeddings that show them."""
    graph = EdgeSet(nx.planted_partition_graph(20, 10, 0.3, 0.001, seed=0))
    train, held = graph.split(0.6)
    return train, *held.split(0.3), torch.eye(20).repeat_interleave(10, dim=0)


def product(z, index):
    return 4 * (z[index[0]] * z[index[1]]).sum(dim=1) - 2


@pytest.mark.parametrize('decoder', [CutoffDecoder(20), product])
def test_a_telling_decoder_is_used(decoder, tmp_path):
    train, val, test, z = hidden_groups()
    z = z.clone()
    predictor = fit(train, decoder=decoder, z=z, val_edge_index=val)
    assert predictor.chosen.endswith(' + decoder')
    found = {name: x.hits[10] for name, x in predictor.validation.items()}
    assert min(found['decoder'], found['chosen']) > 0.9
    assert found['without decoder'] < 0.6
    z.zero_()  # Later training does not reach it.
    assert predictor.evaluate(test).hits[10] > 0.9
    why = predictor.explain(*test.edge_index[:, 0].tolist())
    assert why.terms['embedding'] > 0
    assert sum(why.terms.values()) == pytest.approx(why.logit, abs=1e-4)
    if decoder is product:
        with pytest.raises(TypeError, match='cannot be saved'):
            predictor.save(tmp_path / 'p.pt')
    else:
        loaded = reloaded(predictor, tmp_path).add([[0], [200]])
        assert loaded.suggest(200) == predictor.add([[0], [200]]).suggest(200)


def test_a_decoder_of_noise_is_not_used():
    graph = EdgeSet(nx.planted_partition_graph(20, 10, 0.7, 0.002, seed=0))
    train, val = graph.split(0.3)
    own = {'decoder': InnerProductDecoder(), 'z': 3 * torch.randn(200, 8)}
    found = fit(train, val_edge_index=val, **own).validation
    assert found['decoder'].mrr < 0.1
    assert found['chosen'].mrr > 0.95 * found['without decoder'].mrr > 0.3


def test_a_decoder_with_relations_or_paths(tmp_path):
    train, val, test, z = hidden_groups()
    paths = PathDecoder(train, decoder=CutoffDecoder(20), heuristic='jaccard')
    predictor = fit(train, decoder=paths, z=z, val_edge_index=val)
    assert reloaded(predictor, tmp_path).evaluate(test).hits[10] > 0.9

    train, val, test = (
        EdgeSet(x.select(torch.lt(*x.edge_index)), edge_type=1, directed=True)
        for x in (train, val, test)
    )
    decoder = RelationalDecoder(2, 20)
    torch.nn.init.ones_(decoder.rel_emb)
    predictor = fit(train, decoder=decoder, z=z, val_edge_index=val)
    assert reloaded(predictor, tmp_path).evaluate(test).hits[10] > 0.9


def test_a_decoder_that_cannot_be_weighed():
    train, val, _, z = hidden_groups()
    right = {'decoder': product, 'z': z, 'val_edge_index': val}
    leaky = PathDecoder(train.followed_by(val), heuristic='jaccard')
    for change, error, message in [
        ({'val_edge_index': None}, TypeError, "needs 'val_edge_index'"),
        ({'decoder': None}, TypeError, "'z' was given without a 'decoder'"),
        ({'decoder': 'cutoff'}, TypeError, "'decoder'"),
        ({'z': z[1:]}, ValueError, r'200 nodes \(got 199\)'),
        ({'z': z / 0}, ValueError, 'NaN'),
        ({'decoder': leaky, 'z': None}, ValueError, 'leak'),
    ]:
        with pytest.raises(error, match=message):
            fit(train, **right | change)


@functools.cache
def large():
    """Returns a predictor that takes the near lists, and held-out links."""
    size = WHOLE_ROW // 20 + 10
    graph = EdgeSet(nx.planted_partition_graph(size, 20, 0.3, 0.002, seed=0))
    train, test = graph.split(0.05)
    return fit(train), test.select(torch.lt(*test.edge_index))


def test_near_lists_have_the_logits_of_score(tmp_path):
    predictor, _ = large()
    nodes = torch.arange(0, predictor.num_nodes, 25)
    logits, index = predictor.top_links(nodes, 10)
    pairs = torch.stack([nodes.repeat_interleave(10), index.flatten()])
    torch.testing.assert_close(predictor.score(pairs), logits.flatten())
    alone = predictor.suggest(25)
    assert [node for node, _ in alone] == index[1].tolist()
    assert reloaded(predictor, tmp_path).suggest(25) == alone
    # A long list is scored whole, and begins with nearly the same nodes.
    whole = predictor.top_links(nodes, NEAR)[1][:, :10]
    assert (whole[:, :, None] == index[:, None]).any(2).float().mean() > 0.95


def test_evaluate_judges_the_near_lists():
    predictor, test = large()
    test = test.select(test.edge_index[0].diff(prepend=torch.tensor([-1])) > 0)
    test = test.select(~torch.isin(test.edge_index[1], test.edge_index[0]))
    source, target = test.edge_index
    k = NEAR // 2
    found = predictor.evaluate(test, side='destination', k=k)
    listed = predictor.top_links(source, k)[1] == target[:, None]
    row, place = listed.nonzero().T
    assert found.ranks[row].tolist() == (place + 1).tolist()
    assert (found.ranks <= k).equal(listed.any(dim=1))
    assert found.recall[k] == pytest.approx(len(row) / len(test))
    assert found.ranks.isinf().any()

    every = range(predictor.num_nodes)
    full = predictor.evaluate(test, candidates=every)
    listed = predictor.top_links(source, len(every))[1] == target[:, None]
    torch.testing.assert_close(
        full.ranks, listed.nonzero()[:, 1] + 1.0, atol=0.5, rtol=0.05
    )


def test_candidates_are_scored_in_full():
    predictor, _ = large()
    whole = predictor.suggest(0, predictor.num_nodes)
    assert len(whole) > WHOLE_ROW
    worst = whole[-NEAR - 9 :]
    found = predictor.suggest(0, 999, candidates=[node for node, _ in worst])
    assert dict(found) == pytest.approx(dict(worst), abs=1e-5)


def test_a_large_batch_lists_each_graph_whole():
    path = Data(edge_index=EdgeSet(nx.path_graph(12)).edge_index, num_nodes=12)
    predictor = fit(Batch.from_data_list([path] * (WHOLE_ROW // 12 + 20)))
    last = predictor.num_nodes - 1
    found = {last - node for node, _ in predictor.suggest(last, 20)}
    assert found == {*range(2, 12)}
