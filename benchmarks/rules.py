"""Rules on knowledge graphs: filtered ranks, speed and growth. An interrupted
run resumes. The parts 'large', 'predictor' and 'growth' time their fits."""

import resource
import statistics
import time
from pathlib import Path

import numpy as np
import torch

from pyg_cutoff_decoders import (
    EdgeSet,
    LinkPredictor,
    RuleDecoder,
    evaluate_links,
    fit_links,
)

from .common import arguments, header, peak_megabytes, row, run_parts, seconds
from .jobs import product, run_jobs

LARGE = 'FB15k-237', 'WN18RR'
GRAIL = 'fb237_v1', 'fb237_v2', 'WN18RR_v1', 'WN18RR_v2', 'nell_v2'


def read(paths: list[Path]) -> list[EdgeSet]:
    """Reads files of "head relation tail" with one numbering."""
    parts = [torch.from_numpy(np.loadtxt(x, np.int64)).T for x in paths]
    size = int(torch.cat(parts, dim=1)[::2].max()) + 1
    return [EdgeSet(x[::2], size, edge_type=x[1]) for x in parts]


def splits(root: Path, name: str) -> list[EdgeSet]:
    """Returns the training, validation and test triples."""
    pattern = 'knowledge_graphs/{}/{}.txt.gz'
    if '_v' in name:
        pattern = 'tables/grail/{}/{}.tsv.xz'
    parts = 'train', 'valid', 'test'
    return read([root / pattern.format(name, x) for x in parts])


def compile_kernels() -> None:
    graph = EdgeSet(torch.randint(9, (2, 30)), edge_type=0)
    RuleDecoder(graph, max_length=1)


def rules_alone(root: Path, dataset: str) -> dict:
    train, valid, test = every = splits(root, dataset)
    compile_kernels()
    start = time.perf_counter()
    decoder = RuleDecoder(train)
    found = {'fit': time.perf_counter() - start, 'length': decoder.max_length}
    found['plain'] = evaluate_links(decoder, None, test, exclude=every).mrr
    found['calibrate'] = seconds(lambda: decoder.calibrate(None, valid))
    start = time.perf_counter()
    metrics = evaluate_links(decoder, None, test, exclude=every, k=10)
    found['rank'] = time.perf_counter() - start
    found['peak'] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return found | {'mrr': metrics.mrr, 'hits': metrics.hits[10]}


def large(args):
    header(
        'Graph', 'Longest rule', 'MRR as built', 'Calibrated', 'Hits@10',
        'Fit (s)', 'Calibration (s)', 'Ranking (s)', 'Whole process (MB)',
    )  # fmt: skip
    for name in LARGE:
        (r,) = run_jobs(args, rules_alone, [{'dataset': name}], timed=True)
        figures = [f'{r[x]:.3f}' for x in ('plain', 'mrr', 'hits')]
        costs = [round(r[x]) for x in ('fit', 'calibrate', 'rank', 'peak')]
        row(name, r['length'], *figures, *costs)


def inductive(root: Path, dataset: str) -> dict:
    train, valid, _ = splits(root, dataset)
    seen, *held = every = splits(root, f'{dataset}_ind')
    count = 1 + max(int(x.edge_type.max()) for x in (train, valid, *every))
    decoder = RuleDecoder(train, num_relations=count).calibrate(None, valid)
    asked = EdgeSet(
        torch.cat([x.edge_index for x in held], dim=1),
        seen.num_nodes,
        edge_type=torch.cat([x.edge_type for x in held]),
    )
    found = {}
    for name, recount in ('kept', False), ('recounted', True):
        decoder.set_graph(seen, recount=recount)
        found[name] = evaluate_links(decoder, None, asked, exclude=every).mrr
    return found


def grail(args):
    header('Graph', 'MRR with the old rules', 'Recounted')
    for r in run_jobs(args, inductive, product(dataset=GRAIL)):
        row(r['dataset'], f'{r["kept"]:.3f}', f'{r["recounted"]:.3f}')


def one_call(root: Path, dataset: str, limit: float) -> dict:
    train, valid, test = splits(root, dataset)
    compile_kernels()
    start = time.perf_counter()
    predictor = fit_links(train, val_edge_index=valid, time_limit=limit)
    found = {'seconds': time.perf_counter() - start}
    found |= {x: predictor.validation[x].mrr for x in ('chosen', 'popular')}
    metrics = predictor.evaluate(test, k=10)
    return found | {'mrr': metrics.mrr, 'hits': metrics.hits[10]}


def predictor(args):
    header(
        'Graph', 'Seconds', 'Test MRR', 'Hits@10', 'Validation MRR',
        'Of the popular answers',
    )  # fmt: skip
    jobs = product(dataset=['UMLS', 'Kinship'], limit=[60])
    jobs += product(dataset=LARGE, limit=[args.seconds])
    for r in run_jobs(args, one_call, jobs, timed=True):
        figures = (f'{r[x]:.3f}' for x in ('mrr', 'hits', 'chosen', 'popular'))
        row(r['dataset'], round(r['seconds']), *figures)


def treats(root: Path, limit: float) -> dict:
    """Ranks the diseases of a held-out tenth of "compound treats disease"."""
    folder = root / 'tables/hetionet'
    (graph,) = read([folder / 'triples.tsv.xz'])
    names, kinds = (
        np.loadtxt(
            folder / f'{name}.txt.xz',
            str,
            delimiter='\t',
            usecols=1,
            comments=None,
            encoding='utf-8',
        )
        for name in ('relations', 'entities')
    )
    (r,) = np.flatnonzero(np.char.find(names, 'treats') >= 0).tolist()
    diseases = torch.from_numpy(np.char.lower(kinds) == 'disease')
    links = (graph.edge_type == r).nonzero()[:, 0]
    rng = torch.Generator().manual_seed(0)
    held = torch.zeros(len(graph), dtype=torch.bool)
    held[links[torch.randperm(len(links), generator=rng)[::10]]] = True
    train, test = graph.select(~held), graph.select(held)
    options = {'side': 'destination', 'candidates': diseases}

    compile_kernels()
    predictor = fit_links(train, time_limit=limit)
    found = {'`fit_links`': predictor.evaluate(test, **options).mrr}
    treated = train.edge_index[1, train.edge_type == r]
    counts = treated.bincount(minlength=graph.num_nodes)
    found['The most treated diseases'] = evaluate_links(
        lambda z, edge_index, edge_type: z[edge_index[1]],
        counts,
        test,
        exclude=train,
        **options,
    ).mrr
    rules = LinkPredictor(RuleDecoder(train), None)
    found['`RuleDecoder`'] = rules.evaluate(test, **options).mrr
    return found


def hetionet(args):
    (r,) = run_jobs(args, treats, [{'limit': 120}], timed=True)
    del r['limit']
    header('Method', 'MRR among the diseases')
    for name, mrr in r.items():
        row(name, f'{mrr:.3f}')


def suggest(args):
    train, _, test = splits(args.root, 'FB15k-237')
    predictor = LinkPredictor(RuleDecoder(train), None)
    z = torch.randn(train.num_nodes, 200)
    ends = zip(
        test.edge_index[0, :500].tolist(),
        test.edge_type[:500].tolist(),
        strict=True,
    )
    queries = list(ends)
    calls = {
        '`suggest`': lambda i, r: predictor.suggest(i, relation=r),
        'A product and top-k': lambda i, r: (z @ z[i]).topk(10),
    }
    header('Call', 'Median (ms)')
    for name, call in calls.items():
        times = [seconds(lambda c=call, x=x: c(*x)) for x in queries]
        row(name, f'{1e3 * statistics.median(times):.2f}')


def synthetic(root: Path, scale: int) -> dict:
    """Fits random triples with heavy-tailed targets. A tenth lead to a hub."""
    torch.manual_seed(0)
    size, count = 15_000 * scale, 100_000 * scale
    index = torch.stack(
        [torch.randint(size, [count]), (size * torch.rand(count) ** 2).long()]
    )
    index[0, : count // 10], index[1, : count // 10] = (
        torch.arange(count // 10),
        size - 1,
    )
    graph = EdgeSet(index, size, edge_type=torch.randint(200 * scale, [count]))
    compile_kernels()
    start = time.perf_counter()
    megabytes = peak_megabytes(lambda: RuleDecoder(graph), 'cpu')
    return {'seconds': time.perf_counter() - start, 'megabytes': megabytes}


def growth(args):
    header('Triples', 'Relations', 'Hub', 'Fit (s)', 'Extra memory (MB)')
    for scale in 1, 10:
        (r,) = run_jobs(args, synthetic, [{'scale': scale}], timed=True)
        sizes = [f'{x * scale:,}' for x in (100_000, 200, 10_000)]
        row(*sizes, round(r['seconds']), round(r['megabytes']))


if __name__ == '__main__':
    parts = {
        f.__name__: f
        for f in (large, grail, predictor, hetionet, suggest, growth)
    }
    parser = arguments(__doc__, parts)
    parser.add_argument(
        '--seconds',
        type=int,
        default=600,
        help='for `fit_links` on a large graph',
    )
    run_parts(parser, parts)
