"""The decoders of paths, history and rules wrap one another in any order."""

import copy
import functools
from itertools import permutations

import pytest
import torch

from pyg_cutoff_decoders import (
    EdgeSet,
    HistoryDecoder,
    LinkPredictor,
    PathDecoder,
    RelationalDecoder,
    RuleDecoder,
    evaluate_links,
    top_links,
)

N = 16
NODES = torch.arange(N)
PAIRS = torch.cartesian_prod(NODES, NODES).T


def events():
    """Returns training, validation and test events, all of distinct pairs."""
    rng = torch.Generator().manual_seed(0)
    index = PAIRS[:, PAIRS[0] != PAIRS[1]]
    index = index[:, torch.randperm(index.size(1), generator=rng)[:76]]
    types = torch.randint(2, [76], generator=rng)
    graph = EdgeSet(index, N, edge_type=types, time=range(76), directed=True)
    parts = slice(60), slice(60, 70), slice(70, None)
    return graph, *map(graph.select, parts)


WHOLE, TRAIN, VALID, TEST = events()
BUILD = {
    'paths': functools.partial(PathDecoder, heuristic='adamic_adar'),
    'history': functools.partial(HistoryDecoder, heuristic='last_contact'),
    'rules': functools.partial(RuleDecoder, max_length=2),
}
# Each has the outermost decoder first.
ORDERS = [*permutations(BUILD, 2), *permutations(BUILD)]
every_order = pytest.mark.parametrize('order', ORDERS, ids='>'.join)


@functools.cache
def _built(order):
    inner = chain(order[1:]) if order[1:] else None
    return BUILD[order[0]](TRAIN, decoder=inner)


def chain(order):
    return copy.deepcopy(_built(order))


def taken(order, edge_type, time=None):
    """Returns those of the arguments that some decoder of ``order`` takes."""
    given = {'edge_type': edge_type} if 'rules' in order else {}
    return given | ({'time': time} if 'history' in order else {})


def dense(decoder, order, edge_type, time=None):
    given = taken(order, edge_type, time)
    return decoder(None, PAIRS, sigmoid=False, **given).view(N, N)


def close(actual, expected):
    options = {'rtol': 1e-5, 'atol': 1e-4, 'check_dtype': False}
    torch.testing.assert_close(actual, expected, **options)


@every_order
@pytest.mark.parametrize('edge_type, time', [(0, 20), (1, None)])
def test_forward_adds_up_the_terms(order, edge_type, time):
    expected = sum(
        0.3**depth * dense(_built((name,)), [name], edge_type, time)
        for depth, name in enumerate(order)
    )
    close(dense(_built(order), order, edge_type, time), expected)


@every_order
def test_an_argument_is_used_or_refused(order):
    decoder = _built(order)
    if 'rules' in order:
        with pytest.raises(TypeError, match="'edge_type' is missing"):
            decoder(None, PAIRS)
    for name in {'edge_type', 'time'} - set(taken(order, 0)):
        with pytest.raises(TypeError, match=f"'{name}' was given"):
            decoder(None, PAIRS, **taken(order, 0), **{name: 1})


@every_order
@pytest.mark.parametrize('side', ['destination', 'source'])
def test_top_links_agrees_with_forward(order, side):
    decoder = _built(order)
    logits = dense(decoder, order, 1, 40)
    if 'history' not in order:  # A history predicts repeats.
        known = TRAIN.select(TRAIN.edge_type == 1)
        logits[tuple(known.edge_index)] = -torch.inf
    if 'rules' not in order:
        logits.fill_diagonal_(-torch.inf)
    logits = logits.T if side == 'source' else logits
    best, index = top_links(decoder, None, 3, side=side, **taken(order, 1, 40))
    close(best, logits.topk(3).values)
    close(logits.gather(1, index), best)


@every_order
def test_evaluate_links_agrees_with_forward(order):
    decoder = chain(order).double()
    for k in range(3):
        link = TEST.select(slice(k, k + 1))
        source, target = link.edge_index[:, 0]
        row = dense(decoder, order, link.edge_type[0], link.time[0])[source]
        others = row[(NODES != target) & (NODES != source)]
        if 'rules' in order:
            others = row[NODES != target]
        gap = others - row[target]
        options = {'exclude': False, 'side': 'destination'}
        rank = evaluate_links(decoder, None, link, **options).ranks
        assert 1 + (gap > 1e-4).sum() <= rank <= 1 + (gap > -1e-4).sum()


@every_order
def test_calibration_weighs_the_whole_of_what_is_wrapped(order):
    decoder = chain(order)
    inner = dense(decoder.decoder, order[1:], 1, 50)
    assert decoder.calibrate(None, VALID) is decoder
    assert decoder.blend.isfinite().all()
    assert not decoder.blend.equal(_built(order).blend)
    assert dense(decoder.decoder, order[1:], 1, 50).equal(inner)

    # The same validation links as bare tensors give the same blend.
    given = taken(order, VALID.edge_type, VALID.time)
    other = chain(order).calibrate(None, VALID.edge_index, **given)
    close(other.blend, decoder.blend)
    other.decoder = None
    own = dense(other, order[:1], 1, 50)
    close(dense(decoder, order, 1, 50), own + decoder.mix * inner)


@every_order
def test_a_predictor_serves_stores_and_updates_it(order, tmp_path):
    decoder = chain(order)
    predictor = LinkPredictor(decoder, None)
    types = {'edge_type': 1} if 'rules' in order else {}
    expected = top_links(decoder, None, 3, **types)[0]
    close(predictor.top_links(None, 3, **types)[0], expected)
    predictor.save(tmp_path / 'chain.pt')
    loaded = LinkPredictor.load(tmp_path / 'chain.pt')

    pairs = EdgeSet(PAIRS, N, **types)
    close(loaded.score(pairs), dense(decoder, order, 1).flatten())
    layer = decoder
    while layer is not None:
        layer = layer.set_graph(WHOLE).decoder
    loaded.add(WHOLE.select(slice(len(TRAIN), None)))
    close(loaded.score(pairs), dense(decoder, order, 1).flatten())


@every_order
def test_a_checkpoint_holds_every_graph(order):
    decoder = chain(order)
    decoder.decoder.set_graph(WHOLE).scale = 2
    other = chain(order)
    other.load_state_dict(decoder.state_dict())
    assert dense(other, order, 1).equal(dense(decoder, order, 1))


@every_order
def test_a_leak_in_a_wrapped_graph_is_refused(order):
    decoder = chain(order)
    assert len(evaluate_links(decoder, None, TEST).ranks) >= len(TEST)
    holder = decoder.decoder if len(order) == 3 else decoder
    if order[-1] == 'history':  # Only a fit sees the events at a query's time.
        holder.decoder = _history_of_everything()
    else:
        holder.decoder.set_graph(WHOLE)
    name = type(holder.decoder).__name__
    with pytest.raises(ValueError, match=f'leak.*{name}'):
        evaluate_links(decoder, None, TEST)
    with pytest.raises(ValueError, match=f'leak.*{name}'):
        decoder.calibrate(None, VALID)


@functools.cache
def _history_of_everything():
    return HistoryDecoder(WHOLE)


def test_gradients_reach_a_model_under_all_three():
    model = RelationalDecoder(2, 4)
    decoder = chain(('history', 'paths', 'rules'))
    decoder.decoder.decoder.decoder = model
    z = torch.randn(N, 4, requires_grad=True)
    found = decoder(z, PAIRS, sigmoid=False, edge_type=1, time=30)
    expected = 0.3**3 * model(z, PAIRS, 1)
    leaves = z, model.rel_emb
    close(*(torch.autograd.grad(x.sum(), leaves) for x in (found, expected)))
    best, index = top_links(decoder, z, 2, edge_type=1, time=30)
    close(best, found.view(N, N).gather(1, index).detach())
