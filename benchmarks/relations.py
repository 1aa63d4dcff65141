"""Typed edges: speed, and filtered ranks on knowledge graphs. An interrupted
run resumes."""

import argparse

import torch

from examples import complex_embeddings
from pyg_cutoff_decoders import (
    EdgeSet,
    PathDecoder,
    RelationalDecoder,
    evaluate_links,
    rank_links,
)

from .common import (
    arguments,
    header,
    peak_megabytes,
    race,
    row,
    run_parts,
    seconds,
    spread,
)
from .jobs import product, run_jobs, select

WIDTH = 500  # That of PyG's example.
#: Penalties to choose from on validation triples, for the small graphs.
PENALTIES = 0.01, 0.05
LARGE = {
    'FB15k-237': {'penalty': 0.05, 'epochs': 14, 'cooldown': 3, 'minutes': 30},
    'WN18RR': {'penalty': 0.1, 'queries': 500, 'epochs': 14, 'minutes': 60},
}


def fb15k(args):
    splits, n, relations = complex_embeddings.load(args.root, 'FB15k-237')
    z = torch.randn(n, WIDTH, device=args.device, requires_grad=True)
    decoder = RelationalDecoder(relations, WIDTH).to(args.device)
    return decoder, z, [part.to(args.device) for part in splits]


def gathered(decoder, z, index, types):
    """What the decoder of PyG's example computes."""
    return (z[index[0]] * decoder.rel_emb[types] * z[index[1]]).sum(dim=1)


def scores(args):
    decoder, z, (train, _, _) = fb15k(args)

    def step(score):
        z.grad = decoder.rel_emb.grad = None
        score(decoder, z, train.edge_index, train.edge_type).sum().backward()

    steps = {
        '`RelationalDecoder`': lambda: step(RelationalDecoder.forward),
        "PyG's example": lambda: step(gathered),
    }
    header('Decoder', 'Forward and backward (ms)', 'Extra memory (MB)')
    for (name, call), took in zip(
        steps.items(), race(*steps.values()), strict=True
    ):
        z.grad = decoder.rel_emb.grad = None
        row(name, round(took * 1e3), round(peak_megabytes(call, args.device)))


@torch.no_grad()
def _dense_ranks(decoder, z, test, every):
    z, weight, found = z.double(), decoder.rel_emb.double(), []
    for end in 0, 1:
        others = {}
        for a, b, r in zip(
            *every.edge_index[[end, 1 - end]].tolist(),
            every.edge_type.tolist(),
            strict=True,
        ):
            others.setdefault((a, r), []).append(b)
        for part in torch.arange(test.num_edges).split(1000):
            (a, b), r = (
                test.edge_index[[end, 1 - end]][:, part],
                test.edge_type[part],
            )
            gap = (z[a] * weight[r]) @ z.T
            gap -= gap.gather(1, b[:, None])
            for k, key in enumerate(zip(a.tolist(), r.tolist(), strict=True)):
                gap[k, others[key]] = -1
            found.append(1 + (gap > 0).sum(dim=1) + (gap == 0).sum(dim=1) / 2)
    return torch.cat(found)


@torch.no_grad()
def _loop(decoder, z, test, every, count):
    # One triple and one end at a time, as in PyG's example.
    for k in range(count):
        pair, r = test.edge_index[:, k], test.edge_type[k]
        for end in 0, 1:
            known = (every.edge_index[end] == pair[end]) & (
                every.edge_type == r
            )
            free = torch.ones(len(z), dtype=torch.bool)
            free[every.edge_index[1 - end, known]] = False
            index = pair[:, None].repeat(1, 1 + int(free.sum()))
            index[1 - end, 1:] = free.nonzero()[:, 0]
            logits = gathered(decoder, z, index, r.expand(index.size(1)))
            (logits >= logits[0]).sum()


def _pykeen(decoder, z, splits):
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import DistMult
    from pykeen.triples import CoreTriplesFactory

    train, valid, test = (
        torch.stack([x.edge_index[0], x.edge_type, x.edge_index[1]], 1)
        for x in splits
    )
    factory = CoreTriplesFactory.create(train, len(z), decoder.num_relations)
    model = DistMult(
        triples_factory=factory, embedding_dim=WIDTH, random_seed=0
    )
    with torch.no_grad():
        next(model.entity_representations.parameters()).copy_(z)
        next(model.relation_representations.parameters()).copy_(
            decoder.rel_emb
        )
    return lambda count: RankBasedEvaluator().evaluate(
        model, test[:count], additional_filter_triples=[train, valid, test],
        batch_size=32, use_tqdm=False,
    )  # fmt: skip


def ranks(args):
    decoder, z, splits = fb15k(args)
    test, every, count = (
        splits[2],
        complex_embeddings.joined(splits),
        splits[2].num_edges,
    )

    def ours():
        return rank_links(decoder, z, test, exclude=every, side='both')

    same = int((ours() == _dense_ranks(decoder, z, test, every)).sum())
    print(f'{same:,} of {2 * count:,} ranks equal those of dense float64.\n')
    evaluator = _pykeen(decoder, z, splits)
    header('Method', 'Triples timed', 'Seconds for all')
    for name, sample, call in [
        ('`rank_links`', count, ours),
        ("PyKEEN's evaluator", 512, lambda: evaluator(512)),
        (
            'A loop over triples',
            40,
            lambda: _loop(decoder, z, test, every, 40),
        ),
    ]:
        row(name, sample, f'{seconds(call) * count / sample:,.1f}')


def recipe(root, **changes):
    options = vars(complex_embeddings.parser.parse_args([])) | changes
    options['root'] = root
    return complex_embeddings.main(argparse.Namespace(**options))


def heuristic(root, dataset):
    """The test MRR of Adamic-Adar, which sees no types."""
    splits, n, _ = complex_embeddings.load(root, dataset)
    dense = PathDecoder(splits[0], directed=False, heuristic='adamic_adar')
    found = evaluate_links(
        lambda z, index, _: dense(None, index, False),
        torch.empty(n, 0),
        splits[2],
        edge_type=splits[2].edge_type,
        exclude=EdgeSet(complex_embeddings.joined(splits)),
    )
    return {'mrr': found.mrr, 'hits': found.hits[10]}


def small(args):
    header('Graph', 'Decoder', 'MRR', 'Hits@10', 'MRR with the cone')
    for dataset in 'UMLS', 'Kinship':
        (plain,) = run_jobs(args, heuristic, [{'dataset': dataset}])
        row(
            dataset,
            'Adamic-Adar',
            f'{plain["mrr"]:.3f}',
            f'{plain["hits"]:.3f}',
            '',
        )
        for form in 'diagonal', 'complex':
            jobs = product(
                dataset=[dataset], form=[form], cone=[False, True],
                penalty=PENALTIES, seed=range(2), queries=[100], epochs=[20],
            )  # fmt: skip
            results, cells = run_jobs(args, recipe, jobs), []
            for cone, fields in (False, ['mrr', 'hits']), (True, ['mrr']):
                penalty = max(
                    PENALTIES,
                    key=lambda x: sum(
                        select(results, 'valid', cone=cone, penalty=x)
                    ),
                )
                cells += [
                    spread(
                        select(results, field, cone=cone, penalty=penalty),
                        1,
                        3,
                    )
                    for field in fields
                ]
            row(dataset, form, *cells)


def large(args):
    """One thread each, so the minutes are an upper bound for two."""
    jobs = [{'dataset': name, 'cone': False} | x for name, x in LARGE.items()]
    header('Graph', 'Epochs', 'Minutes', 'MRR', 'Hits@10')
    for r in run_jobs(args, recipe, jobs):
        row(
            r['dataset'],
            r['epoch'],
            f'{r["minutes"]:.1f}',
            f'{r["mrr"]:.3f}',
            f'{r["hits"]:.3f}',
        )


if __name__ == '__main__':
    parts = {f.__name__: f for f in (scores, ranks, small, large)}
    run_parts(arguments(__doc__, parts), parts)
