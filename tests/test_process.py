"""Imports, threads, forks and processors."""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from cases import gradients, inputs, make, run_python

from pyg_cutoff_decoders.kernels.numba_backend import threads

SET_UP = """
import os, sys, threading, torch
from pyg_cutoff_decoders import CutoffDecoder
torch.set_num_threads(2)
z, index = torch.randn(99, 64), torch.randint(99, (2, 30_000))
decoder = CutoffDecoder(64)
"""


@pytest.mark.slow
def test_import_loads_no_compiler_and_a_later_process_reuses_the_kernel(
    tmp_path,
):
    code = f"""{SET_UP}
for backend in 'numba_backend', 'triton_backend':
    assert not any(backend in name for name in sys.modules)
decoder(z, index)
assert torch.get_num_threads() == 2
from pyg_cutoff_decoders.kernels.numba_backend.edge import _score
print(len(_score.stats.cache_hits))
"""
    hits = [run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [int(count) for count in hits] == [0, 1]


def test_calls_from_several_threads():
    decoder = make('cutoff')
    jobs = [inputs(n=300, edges=100_000) for _ in range(8)]

    def work(job):
        z = job[0].clone().requires_grad_()
        return gradients(decoder(z, job[1], False).sum(), decoder, z)[0]

    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(work, jobs), map(work, jobs)))


@pytest.mark.parametrize(
    'workers', [threads._workers, threads._Pool()], ids=['default', 'own']
)
def test_threads_do_every_part_and_hand_back_errors(workers, threads):
    threads(3)
    assert workers.run(lambda k: k * k, 7) == [k * k for k in range(7)]
    for _ in range(20):
        with pytest.raises(ZeroDivisionError):
            workers.run(lambda k: 1 / (k - 2), 3)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, 'fork'), reason=f'{sys.platform}')
def test_after_a_fork_and_after_the_main_thread_has_ended():
    out = run_python(f"""{SET_UP}
expected = decoder(z, index, False)
def check(label):
    if decoder(z, index, False).equal(expected):
        print(label, threading.active_count(), flush=True)
if os.fork() == 0:
    check('child')
    os._exit(0)
os.wait()
def late():
    threading.main_thread().join()
    check('late')
threading.Thread(target=late).start()
""")
    assert out.split()[:3] == ['child', '2', 'late']


@pytest.mark.slow
@pytest.mark.parametrize(
    'call', ['decoder(z, index)', 'edge_logits(Factors(z), index)']
)
def test_a_process_exits_after_a_backward_pass_that_raised(call):
    out = run_python(f"""{SET_UP}
from pyg_cutoff_decoders import Factors, edge_logits
import signal
signal.alarm(200)
z.requires_grad_()
for x in z, *decoder.parameters():
    x.register_hook(lambda grad: 1 / 0)
try:
    {call}.sum().backward()
except ZeroDivisionError:
    print('raised')
""")
    assert out == 'raised\n'


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != 'x86_64', reason='names an x86 CPU')
def test_the_avx2_code(tmp_path):
    """Tiles are blocked for the registers: AVX2 differs from AVX-512."""
    here = Path(__file__).parent
    tests = [
        'test_edge_kernel.py::test_threads_and_chunks',
        'test_all_pairs_loss.py::test_threads',
        'test_softmax_loss.py::test_threads_and_strips',
        'test_ranking.py::test_hard_orders',
    ]
    out = run_python(
        'import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))',
        *(here / test for test in tests), '-q',
        '-k', 'not torch and not triton',
        NUMBA_CPU_NAME='haswell',
        NUMBA_CPU_FEATURES='+avx2,+fma',
        NUMBA_CACHE_DIR=str(tmp_path),
    )  # fmt: skip
    assert ' passed' in out
