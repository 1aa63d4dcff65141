"""The default decoder against the stock one and its fastest peers."""

import os
import subprocess
import sys
import tempfile
import warnings

import torch
from torch_geometric.nn import InnerProductDecoder
from torch_geometric.utils import coalesce, to_torch_csr_tensor

from pyg_cutoff_decoders import CutoffDecoder

from .common import arguments, header, peak_megabytes, race, row, run_parts

warnings.filterwarnings('ignore', 'Sparse')
SIZES = [(2708, 10_556, 16), (20_000, 200_000, 32), (100_000, 1_000_000, 64)]


def problem(n, e, f, device):
    z = torch.randn(n, f, device=device, requires_grad=True)
    index = torch.randint(n, (2, e), device=device)
    return z, index, CutoffDecoder(f).to(device)


def training(decoder, z, index):
    def step():
        z.grad = None
        decoder(z, index).sum().backward()

    return step


def inference(decoder, z, index):
    return torch.no_grad()(lambda: decoder(z, index))


def speed(args):
    header(
        'Nodes, edges, width', 'Ours (ms)', 'Stock', '`sampled_addmm`',
        'Compiled stock', 'Extra memory: ours, stock (MB)',
    )  # fmt: skip
    for n, e, f in SIZES:
        z, index, ours = problem(n, e, f, args.device)
        stock = InnerProductDecoder()
        # The peer's matrix is sorted and built once, outside the timing.
        pattern = to_torch_csr_tensor(coalesce(index), size=n)

        def peer(z, pattern):
            product = torch.sparse.sampled_addmm(pattern, z, z.t(), beta=0)
            return product.values().sigmoid()

        steps = [
            training(ours, z, index),
            training(stock, z, index),
            training(peer, z, pattern),
            training(torch.compile(stock, dynamic=False), z, index),
        ]
        mine, *others = race(*steps)
        memory = []
        for step in steps[:2]:
            z.grad = None
            memory.append(f'{peak_megabytes(step, args.device):,.0f}')
        ratios = (f'{t / mine:.1f}×' for t in others)
        row(
            f'{n:,}, {e:,}, {f}',
            f'{mine * 1e3:.2f}',
            *ratios,
            ', '.join(memory),
        )


def variants(args):
    header('Nodes, edges, width', 'Forward alone', 'Sorted edges', 'Width + 1')
    for n, e, f in SIZES:
        z, index, ours = problem(n, e, f, args.device)
        odd_z, _, odd = problem(n, e, f + 1, args.device)
        ratios = []
        for mode, decoder, *inputs in [
            (inference, ours, z, index),
            (training, ours, z, index[:, index[0].argsort()]),
            (training, odd, odd_z, index),
        ]:
            stock = mode(InnerProductDecoder(), *inputs)
            mine, theirs = race(mode(decoder, *inputs), stock)
            ratios.append(f'{theirs / mine:.1f}×')
        row(f'{n:,}, {e:,}, {f}', *ratios)


def bandwidth(args):
    a, b = torch.ones(2, 1 << 27, device=args.device)
    for f in 64, 65:
        n, e, _ = SIZES[-1]
        z, index, ours = problem(n, e, f, args.device)
        copy, step = race(lambda: a.copy_(b), training(ours, z, index))
        # An edge reads two rows forward, and backward updates two from two.
        reached, peak = 8 * e * f * 4 / step / 1e9, 2 * a.nbytes / copy / 1e9
        print(
            f'Width {f}: rows move at {reached:.0f} GB/s, '
            f'{reached / peak:.0%} of the {peak:.0f} GB/s of a large copy.'
        )


def small(args):
    header('Nodes, edges, width', 'Ours (µs)', 'Stock (µs)')
    for n, e, f in (34, 10, 16), (2708, 1000, 16), (1_000_000, 10, 64):
        z, index, ours = problem(n, e, f, args.device)
        stock = inference(InnerProductDecoder(), z, index)
        a, b = (round(t * 1e6) for t in race(inference(ours, z, index), stock))
        row(f'{n:,}, {e:,}, {f}', a, b)


FIRST_CALL = """
import sys, time, torch
from pyg_cutoff_decoders import CutoffDecoder
z = torch.randn(2708, 16, device=sys.argv[1], requires_grad=True)
index, decoder = torch.randint(2708, (2, 10556)), CutoffDecoder(16).to(z)
start = time.perf_counter()
decoder(z, index).sum().backward()
print(f'{time.perf_counter() - start:.1f} s')
"""


def first_call(args):
    with tempfile.TemporaryDirectory() as cache:
        env = {
            **os.environ,
            'NUMBA_CACHE_DIR': cache,
            'TRITON_CACHE_DIR': cache,
        }
        for label in 'First process', 'Next process':
            command = [sys.executable, '-c', FIRST_CALL, args.device]
            took = subprocess.check_output(command, env=env, text=True)
            print(f'{label}, forward and backward: {took.strip()}')


if __name__ == '__main__':
    parts = {
        f.__name__: f for f in (speed, variants, bandwidth, small, first_call)
    }
    run_parts(arguments(__doc__, parts), parts)
