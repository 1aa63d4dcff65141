"""Many training runs, side by side and resumable."""

import argparse
import itertools
import json
import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch
from tqdm.auto import tqdm


def product(**choices) -> list[dict]:
    """A job for each combination."""
    values = itertools.product(*choices.values())
    return [dict(zip(choices, job, strict=True)) for job in values]


def _work(function: Callable[..., dict], root: Path, job: dict, threads: int):
    warnings.filterwarnings('ignore', 'Sparse')
    torch.set_num_threads(threads)
    return function(root, **job)


def run_jobs(
    args: argparse.Namespace,
    function: Callable[..., dict],
    jobs: list[dict],
    timed: bool = False,
) -> list[dict]:
    """``job | function(args.root, **job)`` for each job.

    Results are kept in ``args.out`` as they come, and are not computed again.
    Timed jobs run one by one on all threads, and others on one thread each.
    """
    path = args.out / f'{function.__name__}.jsonl'
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    # What follows the last newline was cut off by an interruption.
    kept = path.read_text().split('\n')[:-1]
    done = {json.dumps(job): result for job, result in map(json.loads, kept)}
    todo = [job for job in jobs if json.dumps(job) not in done]
    workers, threads = (1, args.threads) if timed else (args.threads, 1)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context('spawn'))
    try:
        with path.open('a') as file:
            file.truncate(sum(len(line) + 1 for line in kept))
            running = {
                pool.submit(_work, function, args.root, job, threads): job
                for job in todo
            }
            finished = as_completed(running)
            for future in tqdm(finished, total=len(todo), disable=None):
                job, result = running[future], future.result()
                done[json.dumps(job)] = result
                print(json.dumps([job, result]), file=file, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return [job | done[json.dumps(job)] for job in jobs]


def select(results: list[dict], field: str, **wanted: object) -> list:
    """``field`` of the results that have the ``wanted`` values."""
    return [r[field] for r in results if wanted.items() <= r.items()]
