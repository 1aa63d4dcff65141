"""`RuleDecoder`, as a user calls it."""

import copy
import io

import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import GAE, InnerProductDecoder
from torch_geometric.transforms import ToUndirected

from pyg_cutoff_decoders import (
    EdgeSet,
    RelationalDecoder,
    RuleDecoder,
    evaluate_links,
    rank_links,
    top_links,
)

BORN_IN, LIES_IN, CITIZEN_OF = range(3)
PEOPLE, CITIES, COUNTRIES = 90, 20, 10
N = PEOPLE + CITIES + COUNTRIES


def world(seed=0):
    """People are citizens of the country in which their city lies. Returns the
    training triples, and two sets of held-out citizenships."""
    rng = torch.Generator().manual_seed(seed)
    people, cities = torch.arange(PEOPLE), torch.arange(CITIES)
    city = torch.randint(CITIES, [PEOPLE], generator=rng)
    country = (
        PEOPLE + CITIES + torch.randperm(CITIES, generator=rng) % COUNTRIES
    )
    sources = torch.cat([people, PEOPLE + cities, people])
    targets = torch.cat([PEOPLE + city, country, country[city]])
    types = torch.arange(3).repeat_interleave(
        torch.tensor([PEOPLE, CITIES, PEOPLE])
    )
    graph = EdgeSet(torch.stack([sources, targets]), N, edge_type=types)
    return [
        graph.select(x)
        for x in (slice(-30), slice(-30, -15), slice(-15, None))
    ]


TRAIN, VALID, TEST = world()


@pytest.fixture(scope='module')
def fitted():
    return RuleDecoder(TRAIN, max_length=2)


@pytest.fixture
def decoder(fitted):
    return copy.deepcopy(fitted)


def logits(decoder, links=TEST, z=None):
    return decoder(z, links.edge_index, links.edge_type)


def mrr(decoder, links=TEST, z=None):
    return evaluate_links(decoder, z, links, side='destination').mrr


def test_it_finds_the_rule(fitted):
    assert mrr(fitted) == 1
    assert fitted.rules(CITIZEN_OF, k=1) == [
        (((BORN_IN, False), (LIES_IN, False)), 60 / 65, 60)
    ]
    assert fitted.rules(LIES_IN)[0].body == (
        (BORN_IN, True),
        (CITIZEN_OF, False),
    )
    assert fitted(None, TEST.edge_index, CITIZEN_OF, sigmoid=True).equal(
        logits(fitted).sigmoid()
    )


def test_the_fit_has_a_seed_of_its_own(fitted):
    state = torch.get_rng_state()
    order = torch.arange(len(TRAIN)).flip(0).repeat(2)
    with torch.autocast('cpu'), torch.inference_mode():
        again = RuleDecoder(TRAIN.select(order), max_length=2)
    assert torch.get_rng_state().equal(state)
    assert logits(again).equal(logits(fitted))


@pytest.mark.parametrize('side', ['destination', 'source'])
@pytest.mark.parametrize('bipartite', [False, True])
def test_rankings_agree_with_forward(side, bipartite):
    torch.manual_seed(0)
    n, m = (9, 12) if bipartite else (12, 12)
    index = torch.stack([torch.randint(n, [50]), torch.randint(m, [50])])
    graph = EdgeSet(
        index, (n, m) if bipartite else n, edge_type=torch.randint(2, [50])
    )
    z = (
        (torch.randn(n, 4), torch.randn(m, 4))
        if bipartite
        else torch.randn(n, 4)
    )
    rest, held = graph.split(0.2)
    decoder = RuleDecoder(
        rest, decoder=RelationalDecoder(2, 4, form='complex')
    )
    decoder.calibrate(z, held).mix = 0.5
    dense = (
        decoder(z, torch.cartesian_prod(torch.arange(n), torch.arange(m)).T, 1)
        .view(n, m)
        .detach()
    )
    dense[tuple(rest.edge_index[:, rest.edge_type == 1])] = -torch.inf
    best, _ = top_links(decoder, z, 3, edge_type=1, side=side)
    expected = (dense.T if side == 'source' else dense).topk(3).values
    torch.testing.assert_close(best, expected, rtol=1e-4, atol=1e-4)


def test_calibration_weighs_a_decoder_by_its_worth(decoder):
    torch.manual_seed(0)
    noise, z = torch.randn(N, N), torch.empty(N, 0)
    decoder.decoder = lambda z, index, types: 10 * noise[index[0], index[1]]
    assert mrr(decoder, z=z) < 0.9
    assert mrr(decoder.calibrate(z, VALID), z=z) > 0.9 and decoder.mix < 0.1

    # No rule can tell where somebody was born, without any edge of theirs.
    births = (
        TRAIN.select(TRAIN.edge_index[0] >= 40),
        TRAIN.select(slice(20)),
        TRAIN.select(slice(20, 40)),
    )
    noise[tuple(TRAIN.edge_index)] = 5
    mixed = RuleDecoder(births[0], decoder=decoder.decoder, max_length=1)
    assert mrr(mixed.calibrate(z, births[1]), births[2], z) > 0.9


def test_calibration_starts_afresh(decoder):
    before = logits(decoder)
    once = logits(decoder.calibrate(None, VALID.edge_index, VALID.edge_type))
    assert not once.equal(before)
    assert logits(decoder.calibrate(None, VALID)).equal(once)
    decoder.reset_parameters()
    assert logits(decoder).equal(before)


def test_a_gae_trains_through_it(decoder):
    decoder.decoder = RelationalDecoder(3, 4)
    model, z = (
        GAE(torch.nn.Identity(), decoder),
        torch.randn(N, 4, requires_grad=True),
    )
    model.decode(z, TEST.edge_index, TEST.edge_type).sum().backward()
    expected = torch.autograd.grad(0.3 * logits(decoder.decoder, z=z).sum(), z)
    torch.testing.assert_close(z.grad, expected[0])


def test_rules_carry_over_to_other_nodes(decoder):
    train, _, test = world(seed=1)
    rules = decoder.rules(CITIZEN_OF)
    assert mrr(decoder.set_graph(train), test) == 1
    assert decoder.rules(CITIZEN_OF) == rules
    decoder.set_graph(
        train.edge_index, edge_type=train.edge_type, recount=True
    )
    assert decoder.rules(CITIZEN_OF)[0][1:] == (120 / 125, 120)
    assert mrr(decoder, test) == 1


def test_a_checkpoint_loads_into_a_decoder_with_other_rules(decoder):
    decoder.calibrate(None, VALID)
    file = io.BytesIO()
    torch.save(decoder.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    other = RuleDecoder(TRAIN.select(slice(0)), num_relations=3)
    other.load_state_dict(state)
    assert logits(other).equal(logits(decoder))
    assert other.rules(CITIZEN_OF) == decoder.rules(CITIZEN_OF)
    with pytest.raises(ValueError, match='num_relations=3'):
        RuleDecoder(TRAIN.select(slice(0))).load_state_dict(state)


def test_a_dislike_is_known_and_no_step(decoder):
    weight = torch.ones(len(TRAIN))
    weight[PEOPLE : PEOPLE + CITIES] = -1
    liked = logits(decoder.set_graph(TRAIN.select(weight > 0)))
    assert logits(decoder.set_graph(EdgeSet(TRAIN, edge_weight=weight))).equal(
        liked
    )


def random_hetero():
    torch.manual_seed(0)
    data = HeteroData(user={'num_nodes': 60}, film={'num_nodes': 50})
    data['user', 'rates', 'film'].edge_index = torch.randint(50, (2, 300))
    data['user', 'knows', 'user'].edge_index = torch.randint(60, (2, 150))
    return ToUndirected()(data)


def test_hetero_data_has_no_twins_to_learn_from():
    decoder = RuleDecoder(random_hetero(), max_length=2)
    assert decoder.num_relations == 2
    assert decoder.rules('rates') == decoder.rules(('user', 'rates', 'film'))
    assert decoder.rules('rates')[0].confidence < 0.3
    _, best = top_links(
        decoder,
        None,
        5,
        nodes=[0, 1],
        edge_type=0,
    )
    assert (best >= 60).all()
    with pytest.raises(KeyError, match="got 'likes'"):
        decoder.rules('likes')


def test_relations_are_matched_by_name(decoder):
    names = ['born in', 'lies in', 'citizen of']
    before = logits(decoder.set_graph(TRAIN.replace(relations=names)))
    other = TRAIN.replace(relations=names[::-1], edge_type=2 - TRAIN.edge_type)
    assert logits(decoder.set_graph(other)).equal(before)
    assert decoder.rules('citizen of')[0].body[0] == ('born in', False)
    with pytest.raises(KeyError, match="got 'died in'"):
        decoder.set_graph(TRAIN.replace(relations=[*names[:2], 'died in']))


@pytest.mark.parametrize('count', [0, 1, 2])
def test_the_smallest_graphs(count):
    decoder = RuleDecoder(TRAIN.select(slice(count)), num_relations=3)
    assert logits(decoder).isfinite().all() and decoder.rules(0) == []
    assert (
        logits(decoder.calibrate(None, VALID.select(slice(1))))
        .isfinite()
        .all()
    )
    assert logits(decoder, TEST.select(slice(0))).shape == (0,)


@pytest.mark.parametrize(
    ('call', 'error', 'message'),
    [
        (
            lambda d: RuleDecoder(TRAIN.edge_index),
            TypeError,
            "'edge_type' is missing",
        ),
        (
            lambda d: RuleDecoder(TRAIN, num_relations=2),
            IndexError,
            'edge_type',
        ),
        (lambda d: RuleDecoder(TRAIN, max_length=7), ValueError, 'max_length'),
        (
            lambda d: RuleDecoder(TRAIN, decoder=InnerProductDecoder()),
            TypeError,
            'edge types',
        ),
        (
            lambda d: d(None, TEST.edge_index),
            TypeError,
            "'edge_type' is missing",
        ),
        (lambda d: d(None, TEST.edge_index, 3), IndexError, 'edge_type'),
        (lambda d: d(None, TEST.edge_index + N, 0), IndexError, 'edge_index'),
        (lambda d: d.calibrate(None, TRAIN), ValueError, 'leak'),
        (
            lambda d: d.calibrate(None, VALID.edge_index),
            TypeError,
            "'edge_type' is missing",
        ),
        (lambda d: rank_links(d, None, TRAIN), ValueError, 'leak'),
        (
            lambda d: d.set_graph(TEST.edge_index, edge_type=3),
            IndexError,
            'edge_type',
        ),
        (lambda d: d.rules(3), KeyError, 'relation'),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(
    decoder, call, error, message
):
    before = logits(decoder)
    with pytest.raises(error, match=message):
        call(decoder)
    assert logits(decoder).equal(before)


def test_a_graph_without_loops_gets_none_for_an_unusual_node():
    source, types = torch.randint(100, [1300]), torch.randint(3, [1300])
    target = (source + 7 * (types + 1) + torch.randint(12, [1300])) % 100
    index = torch.stack([source, target])
    decoder = RuleDecoder(index, 101, edge_type=types)
    # All other nodes have some 25 links, and the new one has one.
    index = torch.cat([index, torch.tensor([[100], [9]])], dim=1)
    decoder.set_graph(index, edge_type=torch.cat([types, types[:1]]))
    best = top_links(decoder, None, 5, nodes=[100] * 3, edge_type=[0, 1, 2])
    assert 100 not in best[1]
