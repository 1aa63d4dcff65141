"""`evaluate_links`, against PyG, scikit-learn and OGB."""

import sys

import pytest
import torch
from cases import make
from problems import GRID, dense_ranks, problem, with_ties
from sklearn.metrics import average_precision_score, roc_auc_score
from torch_geometric.metrics import (
    LinkPredNDCG,
    LinkPredPrecision,
    LinkPredRecall,
)
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.utils import coalesce

from pyg_cutoff_decoders import evaluate_links

STOCK = InnerProductDecoder()
KS = 1, 5, 500


def ogb(name, k, pos, neg):
    # With this, its import would ask the package index for a newer version.
    sys.modules['outdated'] = None
    from ogb.linkproppred import Evaluator

    evaluator = Evaluator(name)
    evaluator.K = k
    return evaluator.eval({'y_pred_pos': pos, 'y_pred_neg': neg})


def random_links(n, count):
    source = torch.randint(n, [count])
    return torch.stack([source, (source + torch.randint(1, n, [count])) % n])


def by_pyg(metric, k, logits, allowed, links, chosen):
    """On the best candidates, ties to the lower index."""
    links = coalesce(links)
    allowed = allowed.clone().index_put_(tuple(links), torch.tensor(True))
    allowed &= chosen
    best, index = logits.masked_fill(~allowed, -torch.inf).sort(
        descending=True, stable=True
    )
    index = index.masked_fill(best.isinf(), logits.size(1))
    index = torch.nn.functional.pad(index, [0, k], value=logits.size(1))
    judge = metric(k)
    judge.update(index[:, :k], links)
    return float(judge.compute())


def check(p, decoder, side, chosen=None, **options):
    links = p.edge_index[:, 3:40]
    links = links[:, p.candidates[links[0], links[1]]]
    found = evaluate_links(
        decoder,
        p.z,
        links,
        k=KS,
        side=side,
        candidates=chosen,
        **p.options,
        **options,
    )
    allowed = p.allowed if chosen is None else p.allowed & chosen
    views = [
        (p.logits, allowed, links),
        (p.logits.T, p.allowed.T, links.flip(0)),
    ]
    held = p.dense(links), p.dense(links).T
    wanted = {'destination': [0], 'source': [1], 'both': [0, 1]}[side]
    ranks = torch.cat(
        [
            dense_ranks(views[v][0], views[v][1] & ~held[v], views[v][2])
            for v in wanted
        ]
    )
    if chosen is not None:
        ranks[~chosen[links[1]]] = torch.inf
    assert found.ranks.equal(ranks) and found.auc is None
    assert found.mrr == pytest.approx(float((1 / ranks).mean()))
    assert found.hits[5] == pytest.approx(float((ranks <= 5).float().mean()))
    view = views[wanted[0]]
    if side == 'both' and p.unordered and isinstance(decoder, torch.nn.Module):
        view = *view[:2], torch.cat([links, links.flip(0)], dim=1)
    elif side == 'both':  # The two sides are rows of their own.
        shift = links.new_tensor(p.logits.shape)[:, None]
        view = [torch.block_diag(views[0][k], views[1][k]) for k in (0, 1)]
        view.append(torch.cat([links, links.flip(0) + shift], dim=1))
    for metric, ours in [
        (LinkPredRecall, found.recall),
        (LinkPredPrecision, found.precision),
        (LinkPredNDCG, found.ndcg),
    ]:
        args = *(x.cpu() for x in view), chosen is None or chosen.cpu()
        expected = {k: by_pyg(metric, k, *args) for k in KS}
        assert ours == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize('name, kind', GRID)
def test_against_all_candidates(name, kind, target):
    p = problem(name, kind, target[1], 40)
    check(p, p.decoder, 'both', backend=target[0])


@pytest.mark.parametrize('kind', ['plain', 'shuffled', 'bipartite'])
@pytest.mark.parametrize('side', ['destination', 'source', 'both'])
@pytest.mark.parametrize('opaque', [False, True])
def test_with_ties(kind, side, opaque, device):
    p = with_ties(problem('stock', kind, device, 40))

    def product(z, index):
        a, b = z if isinstance(z, tuple) else (z, z)
        return (a[index[0]] * b[index[1]]).sum(dim=1, keepdim=True)

    decoder = product if opaque else p.decoder
    if opaque and p.unordered:  # The graph has to say so.
        both = torch.cat([p.exclude, p.exclude.flip(0)], dim=1)
        p.options['exclude'] = both
    check(p, decoder, side)
    check(p, decoder, 'destination', torch.rand_like(p.logits[0]) < 0.5)


def test_a_directed_callable_with_a_hub():
    p = problem('directed', n=60, dtype=torch.float64)
    p.edge_index[:, :40] = torch.stack([torch.zeros(40), torch.arange(40) + 1])
    check(p, lambda z, index: p.decoder(z, index, False), 'both')


@pytest.mark.parametrize('count', [3, 200])
@pytest.mark.parametrize('opaque', [False, True])
def test_shared_negatives(count, opaque):
    z = torch.randint(-2, 3, (50, 3)).float()
    links = random_links(50, 80)
    others = torch.randint(50, (2, count))
    decoder = (lambda z, index: STOCK(z, index, False)) if opaque else STOCK
    found = evaluate_links(decoder, z, links, neg_edge_index=others, k=KS)
    pos, neg = STOCK(z, links, False), STOCK(z, others, False)
    labelled = torch.arange(80 + count) < 80, torch.cat([pos, neg])
    assert found.auc == pytest.approx(roc_auc_score(*labelled))
    assert found.average_precision == pytest.approx(
        average_precision_score(*labelled)
    )
    expected = {k: ogb('ogbl-ddi', k, pos, neg)[f'hits@{k}'] for k in KS}
    assert found.hits == pytest.approx(expected) and found.recall is None
    each = ogb('ogbl-citation2', None, pos, neg.expand(80, -1))
    assert found.mrr == pytest.approx(float(each['mrr_list'].mean()))


def test_own_negatives():
    z = torch.randint(-2, 3, (50, 3)).float()
    links = random_links(50, 80)
    others = torch.randint(50, (2, 80, 30))
    found = evaluate_links(STOCK, z, links, neg_edge_index=others, k=[3, 10])
    neg = STOCK(z, others.view(2, -1), False).view(80, 30)
    expected = ogb('ogbl-citation2', None, STOCK(z, links, False), neg)
    assert (1 / found.ranks).allclose(
        expected['mrr_list']
    ) and found.auc is None
    for k, hits in found.hits.items():
        assert hits == pytest.approx(float(expected[f'hits@{k}_list'].mean()))


def test_a_constant_score_gets_chance():
    found = evaluate_links(STOCK, torch.zeros(100, 2), [[0], [99]], k=10)
    assert found.ranks.tolist() == [50, 50] and found.hits == {10: 0}
    assert str(found).split()[:5] == ['MRR', '0.0200', '@10', 'Hits', '0.0000']


def test_a_module_is_judged_in_evaluation_mode_and_by_its_logits():
    class Dropping(InnerProductDecoder):
        def forward(self, z, edge_index, sigmoid=True):
            z = torch.nn.functional.dropout(z, 0.5, self.training)
            return super().forward(z, edge_index, sigmoid)

    z, links, decoder = 9 * torch.randn(30, 4), [[0, 1], [2, 3]], Dropping()
    expected = evaluate_links(STOCK, z, links).ranks
    assert evaluate_links(decoder, z, links).ranks.equal(expected)
    assert decoder.training
    z, decoder = torch.randn(30, 10), make('cutoff')
    expected = evaluate_links(decoder, z, links).ranks
    assert evaluate_links(torch.jit.script(decoder), z, links).ranks.equal(
        expected
    )


@pytest.mark.parametrize(
    'decoder, links, message',
    [
        (lambda z, index: z[index[0]], [[0], [1]], 'one score for each'),
        (lambda z, index: index[0] * torch.nan, [[0], [1]], 'NaN'),
        (STOCK, [[], []], 'at least one link'),
    ],
)
def test_bad_input(decoder, links, message):
    with pytest.raises(ValueError, match=message):
        evaluate_links(decoder, torch.ones(3, 2), links)
