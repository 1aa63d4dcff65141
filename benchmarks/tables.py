"""Declares the manual's tables, measures their cells and writes the pages.

A table is a function that yields its header and then its rows::

    def cell(root, graph, seed):
        return {'mrr': ...}

    @table('results')
    def my_table(run):
        yield 'Graph', 'MRR'
        found = run(cell, graph=['Cora', 'PubMed'], seed=range(3))
        for graph in 'Cora', 'PubMed':
            yield graph, percent(select(found, 'mrr', graph=graph))

It replaces what stands between ``<!-- table: my_table -->`` and
``<!-- end -->`` in any page of ``docs/``.
"""

import hashlib
import itertools
import json
import re
import statistics
import threading
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import NamedTuple

import torch
from torch_geometric import seed_everything

CHECKOUT = Path(__file__).parents[1]
#: The tables of accuracy, those of time, and those of the two papers.
GROUPS = 'results', 'speed', 'papers'


class Table(NamedTuple):
    group: str
    rows: Callable[['Runner'], Iterable[Sequence]]


TABLES: dict[str, Table] = {}


def table(group: str) -> Callable:
    """Declares a table of one of the ``GROUPS``, under its function's name."""

    def declare(rows: Callable) -> Callable:
        TABLES[rows.__name__] = Table(group, rows)
        return rows

    return declare


def product(**choices: Iterable) -> list[dict]:
    """Returns a job for each combination of the choices."""
    values = itertools.product(*choices.values())
    return [dict(zip(choices, job, strict=True)) for job in values]


def _measure(cell: Callable, root: Path, job: dict, path: Path) -> None:
    seed_everything(job.get('seed', 0))
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'Sparse')
        # A fit that was cut short, or a kernel that failed, gives no figure.
        warnings.filterwarnings('error', "'fit_links' stopped")
        warnings.filterwarnings('error', 'Plain torch takes over')
        result = cell(root, **job)
    record = {'cpu_seconds': time.process_time() - start} | job | result
    unfinished = path.with_suffix('.part')
    unfinished.write_text(json.dumps(record))
    unfinished.replace(path)


def start_worker(threads: int) -> None:
    torch.set_num_threads(threads)


class Runner:
    """Measures cells in a pool of processes, and keeps each in a file of
    ``out``. A cell that has its file is not measured again."""

    def __init__(self, pool: Executor, args: Namespace) -> None:
        self.pool = pool
        self.root: Path = args.root
        self.out: Path = args.out
        self.pages: Path = args.pages
        self.device: str = args.device
        self._started: dict[Path, Future] = {}
        self._lock = threading.Lock()

    def __call__(
        self, cell: Callable[..., dict], *jobs: dict, **choices: Iterable
    ) -> list[dict]:
        """Returns ``job | cell(root, **job)`` for each of the ``jobs``,
        crossed with each combination of the ``choices``. Jobs and results
        must be fit for JSON."""
        jobs = [a | b for a in jobs or [{}] for b in product(**choices)]
        paths = [self._start(cell, job) for job in jobs]
        for path in paths:
            if path in self._started:
                self._started[path].result()
        return [json.loads(path.read_text()) for path in paths]

    def _start(self, cell: Callable, job: dict) -> Path:
        key = hashlib.sha1(json.dumps(job, sort_keys=True).encode())
        folder = self.out / f'{cell.__module__}.{cell.__name__}'
        path = folder / f'{key.hexdigest()[:12]}.json'
        with self._lock:  # Two tables may share a cell.
            if path not in self._started and not path.exists():
                folder.mkdir(parents=True, exist_ok=True)
                work = _measure, cell, self.root, job, path
                self._started[path] = self.pool.submit(*work)
        return path


def select(results: list[dict], field: str, **wanted: object) -> list:
    """Returns ``field`` of the results that have the ``wanted`` values."""
    return [r[field] for r in results if wanted.items() <= r.items()]


def percent(values: float | Sequence[float]) -> str:
    """Formats a share, or the mean of several, in percent."""
    if isinstance(values, Sequence):
        values = statistics.mean(values)
    return f'{100 * values:.1f}'


def spread(values: Sequence[float]) -> str:
    """Formats the mean and the standard deviation of shares, in percent."""
    if len(values) == 1:
        return percent(values)
    return f'{percent(values)} ± {percent(statistics.stdev(values))}'


def milliseconds(seconds: float) -> str:
    """Formats a time to two digits, or to whole milliseconds."""
    value = 1e3 * seconds
    return f'{value:,.0f}' if value >= 9.95 else f'{value:#.2g}'


def markdown(rows: Iterable[Sequence]) -> str:
    header, *body = rows
    lines = []
    for row in header, *body:
        if len(row) != len(header):
            raise ValueError(f'The row {row} does not fit {header}')
        cells = (f'{x:,}' if type(x) is int else str(x) for x in row)
        lines.append(f'| {" | ".join(cells)} |\n')
    lines.insert(1, '|---' * len(header) + '|\n')
    return ''.join(lines)


def write(name: str, text: str, pages: Path) -> list[Path]:
    """Puts a table between its markers. Returns the pages that have them."""
    marked = re.compile(rf'(<!-- table: {name} -->\n).*?(<!-- end -->)', re.S)
    found = []
    for page in sorted(pages.glob('*.md')):
        source = page.read_text(encoding='utf-8')
        source, count = marked.subn(lambda m: f'{m[1]}{text}\n{m[2]}', source)
        if count:
            page.write_text(source, encoding='utf-8')
            found.append(page)
    return found
