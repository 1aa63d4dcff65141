"""Measures tables of the manual, and writes them into its pages. An
interrupted run resumes."""

import argparse
import hashlib
import importlib
import multiprocessing
import os
import pkgutil
import sys
import traceback
from concurrent.futures import (
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from pathlib import Path

from .tables import (
    CHECKOUT,
    GROUPS,
    TABLES,
    Runner,
    markdown,
    start_worker,
    write,
)


def load_tables() -> None:
    for module in pkgutil.iter_modules([str(CHECKOUT / 'benchmarks')]):
        if module.name != '__main__':
            importlib.import_module(f'benchmarks.{module.name}')


def source_digest() -> str:
    """Names the code, so that other code never resumes from its cells."""
    digest = hashlib.sha1()
    for folder in 'pyg_cutoff_decoders', 'benchmarks', 'examples':
        for path in sorted((CHECKOUT / folder).rglob('*.py')):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def measure(names: list[str], args: argparse.Namespace, timed: bool) -> list:
    """Writes each table once its cells are done, and returns those that
    failed. Timed cells run one by one on all cores, and others side by side on
    one thread each."""
    workers, threads = (1, args.cores) if timed else (args.cores, 1)
    for library in 'OMP', 'MKL', 'OPENBLAS':
        os.environ[f'{library}_NUM_THREADS'] = str(threads)
    spawn = multiprocessing.get_context('spawn')
    pool = ProcessPoolExecutor(workers, spawn, start_worker, [threads])
    run = Runner(pool, args)
    waiting = ThreadPoolExecutor(args.cores + 1)
    failed = []
    try:
        texts = {
            waiting.submit(markdown, TABLES[name].rows(run)): name
            for name in names
        }
        for text in as_completed(texts):
            name = texts[text]
            if error := text.exception():
                traceback.print_exception(error)
                failed.append(name)
                continue
            pages = write(name, text.result(), args.pages)
            where = ', '.join(page.name for page in pages) or 'no page'
            print(f'{name}, in {where}:\n\n{text.result()}', flush=True)
    finally:
        waiting.shutdown(wait=False, cancel_futures=True)
        pool.shutdown(cancel_futures=True)
    return failed


def main() -> None:
    load_tables()
    parser = argparse.ArgumentParser('python -m benchmarks', None, __doc__)
    parser.add_argument(
        'names',
        nargs='+',
        choices=[*GROUPS, *TABLES],
        metavar='name',
        help='a group or a table: %(choices)s',
    )
    parser.add_argument('--root', type=Path, default='data', help='data sets')
    parser.add_argument(
        '--out',
        type=Path,
        default=CHECKOUT / 'out' / 'results' / source_digest(),
        help='finished cells (default: a folder for this version of the code)',
    )
    parser.add_argument('--pages', type=Path, default=CHECKOUT / 'docs')
    parser.add_argument('--cores', type=int, default=2)
    parser.add_argument('--device', default='cpu', help='of the timed kernels')
    args = parser.parse_args()
    names = dict.fromkeys(
        name
        for wanted in args.names
        for name, table in TABLES.items()
        if wanted in (name, table.group)
    )
    timed = [name for name in names if TABLES[name].group == 'speed']
    others = [name for name in names if name not in timed]
    failed = measure(others, args, False) + measure(timed, args, True)
    if failed:
        sys.exit(f'These tables failed: {", ".join(failed)}')


if __name__ == '__main__':
    main()
