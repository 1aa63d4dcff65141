"""Compiles what users launch, for real GPUs, without one.

The public calls run in Triton's interpreter, and their launches are recorded.
A second process replays them through `JITFunction.warmup`, so that Triton
specialises each as it would on a card. As a script it covers every width:

    python tests/gpu_builds.py --sm 80 [--root DATA] [folders with a Triton]

Without a GPU, set TRITON_INTERPRET=1: Triton reads it as it is imported.
"""

import argparse
import contextlib
import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import seed_everything
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, GCN

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders.kernels import triton_backend
from pyg_cutoff_decoders.ops import edge


def modules():
    for found in pkgutil.iter_modules(triton_backend.__path__):
        yield importlib.import_module(
            f'{triton_backend.__name__}.{found.name}'
        )


def _describe(value):
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), value.data_ptr() % 16]
    return value


@contextlib.contextmanager
def recording(run=True):
    """Yields a list that gets each launch. Without `run`, no kernel runs."""
    from pyg_cutoff_decoders.kernels.triton_backend.runtime import launch

    launches = []

    def record(kernel, grid, *args, **options):
        if all(grid):
            name = f'{kernel.fn.__module__}:{kernel.fn.__name__}'
            ordered = torch.are_deterministic_algorithms_enabled()
            launches.append([name, [*map(_describe, args)], options, ordered])
        if run:
            launch(kernel, grid, *args, **options)

    with contextlib.ExitStack() as stack:
        for module in modules():
            if hasattr(module, 'launch'):
                stack.enter_context(
                    mock.patch.object(module, 'launch', record)
                )
        yield launches


def operations(decoder, z, index):
    """The launches of a forward and backward pass, and its operations other
    than views. Allocations count."""
    found = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.namespace == 'pyg_cutoff_decoders':
                with Record():
                    return getattr(edge, func._opname[4:])(*args)
            found.extend([] if func.is_view else [func])
            return func(*args, **(kwargs or {}))

    leaves, grad = [z, *decoder.parameters()], z.new_ones(index.size(1))
    with recording(run=False) as launches, Record():
        torch.autograd.grad(decoder(z, index), leaves, grad)
    return found + launches


def public_calls(width, dtype=torch.float32, n=17, edges=16, aligned=True):
    """Every call that reaches a kernel."""
    device = 'cuda' if torch.cuda.is_available() else 'cpu'
    z = torch.randn(n * width + 1).to(device, dtype)[not aligned :][
        : n * width
    ]
    z = z.view(n, width).requires_grad_()
    index = torch.randint(n, (2 * edges + 1,), device=device)[not aligned :]
    index = index[: 2 * edges].view(2, edges)
    index[1, 0] = (index[0, 0] + 1) % n
    decoder = package.CutoffDecoder(width, backend='triton').to(device)
    plain = package.CutoffDecoder(
        width, cone=False, bias=False, backend='triton'
    )
    plain.to(device)(z, index).sum().backward()
    decoder(z, index).sum().backward()
    for cone in False, True:
        typed = package.RelationalDecoder(
            3, width, cone=cone, backend='triton'
        )
        typed.to(device)(z, index, index[0] % 3).sum().backward()
    for loss in package.sampled_loss, package.softmax_loss:
        loss(decoder, z, index).backward()
    package.all_pairs_loss(decoder, z, index, regularization=0.1).backward()
    with torch.no_grad():
        package.all_pairs_loss(decoder, z, index)
    package.reconstruction_report(decoder, z, index)
    package.decode_edges(decoder, z, num_edges=3)
    package.top_links(decoder, z, 2)
    package.evaluate_links(decoder, z, index)
    paths = package.PathDecoder(
        index, n, decoder, directed=False, heuristic='adamic_adar'
    )
    package.top_links(paths, z, 2)
    package.decode_edges(paths, z, num_edges=3)


@contextlib.contextmanager
def settings(deterministic=False, precision='highest'):
    torch.use_deterministic_algorithms(deterministic)
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_float32_matmul_precision('highest')


def launched_on(launches, capability):
    """Those that `backend='auto'` would launch on such a card."""
    return [x for x in launches if capability >= 80 or '.edge:' in x[0]]


def build(launches, capability, triton=None):
    """A dictionary about each launch's compiled kernel."""
    distinct = list(dict.fromkeys(map(json.dumps, launches)))
    env = {**os.environ, 'TRITON_INTERPRET': '0'}
    if triton is not None:
        env['PYTHONPATH'] = f'{triton}{os.pathsep}{env.get("PYTHONPATH", "")}'
    done = subprocess.run(
        [sys.executable, __file__, '--replay', str(capability)],
        input='\n'.join(distinct), env=env, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-4000:]
    built = dict(
        zip(distinct, json.loads(done.stdout.splitlines()[-1]), strict=True)
    )
    return [built[json.dumps(launch)] for launch in launches]


def faults(launches, built):
    """What no kernel may do."""
    for (name, args, _, ordered), kernel in zip(launches, built, strict=True):
        double = args[0][0] == 'torch.float64' and '_listed' not in name
        if kernel['spilled'] and not double:
            yield f'{name} spills {kernel["spilled"]} bytes'
        if kernel['shared'] > 99 * 1024:
            yield f'{name} needs more shared memory than some cards have'
        if ordered and kernel['atomic']:
            yield f'{name} has atomics in deterministic mode'


def _replay(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    driver = mock.Mock(spec=['get_current_device', 'get_current_stream'])
    driver.get_current_device.return_value = 0
    driver.get_current_target = lambda: GPUTarget('cuda', capability, 32)
    triton.runtime.driver.set_active(driver)
    tool = Path(triton.__file__).parent / 'backends/nvidia/bin/cuobjdump'

    def argument(value):
        if not isinstance(value, list):
            return value
        dtype = getattr(torch, value[0].removeprefix('torch.'))
        return torch.empty(16, dtype=dtype)[value[1] // dtype.itemsize :]

    def inspect(kernel):
        with tempfile.NamedTemporaryFile(suffix='.cubin') as file:
            Path(file.name).write_bytes(kernel.asm['cubin'])
            usage = subprocess.check_output(
                [tool, '-res-usage', file.name], text=True
            )
        ptx = kernel.asm['ptx']
        return {
            'id': len(known),
            'name': kernel.name,
            'registers': int(re.search(r'REG:(\d+)', usage)[1]),
            'spilled': int(re.search(r'STACK:(\d+)', usage)[1]),
            'shared': kernel.metadata.shared,
            'tensor_cores': bool(re.search(r'mma[.\w]*\.tf32', ptx)),
            'atomic': bool(re.search(r'(?<![a-z])(atom|red)\.', ptx)),
        }

    known, out = {}, []
    for name, args, options, _ in map(json.loads, sys.stdin):
        module, function = name.split(':')
        kernel = getattr(importlib.import_module(module), function)
        compiled = kernel.warmup(*map(argument, args), grid=(1,), **options)
        if compiled not in known:
            known[compiled] = inspect(compiled)
        out.append(known[compiled])
    print(json.dumps(out))


def quick_set():
    public_calls(32)
    public_calls(18, n=16, edges=1, aligned=False)
    public_calls(1, torch.bfloat16, edges=33)
    public_calls(3, torch.float64)
    with settings(deterministic=True):
        public_calls(64, edges=17)


def _train_on_cora(root, backend):
    device = 'cuda' if torch.cuda.is_available() else 'cpu'
    data = Planetoid(root / 'Planetoid', 'Cora')[0].to(device)
    edges, losses = data.edge_index, []
    seed_everything(0)
    decoder = package.CutoffDecoder(32, backend=backend)
    model = GAE(GCN(data.num_features, 32, 2), decoder).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for loss in 2 * [
        lambda z: model.recon_loss(z, edges),
        lambda z: package.sampled_loss(decoder, z, edges),
        lambda z: package.all_pairs_loss(decoder, z, edges),
    ]:
        optimizer.zero_grad()
        losses.append(loss(model.encode(data.x, edges)))
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses), decoder, model.encode(data.x, edges), edges


def cora(root):
    losses, decoder, z, edges = _train_on_cora(root, 'triton')
    expected = _train_on_cora(root, 'torch')
    torch.testing.assert_close(
        (losses, z), expected[::2], rtol=1e-4, atol=1e-5
    )
    ranks = [
        package.rank_links(
            decoder, z, edges[:, :128], exclude=edges, backend=x
        )
        for x in ('triton', 'torch')
    ]
    assert ranks[0].equal(ranks[1])
    gap = (losses - expected[0]).abs().max()
    print(
        f'Cora: losses within {gap:.0e} of the twin, equal ranks', flush=True
    )


def _main(tritons, root, capabilities):
    with recording() as launches:
        quick_set()
        if root is not None:
            cora(root)
        for width in range(1, 131):
            public_calls(width, n=3 + width % 14, edges=1 + width % 17)
        for width in 1, 18, 32, 130:
            for deterministic in False, True:
                for precision in 'highest', 'high':
                    with settings(deterministic, precision):
                        public_calls(width, aligned=precision == 'high')
                with settings(deterministic):
                    public_calls(width, torch.float64)
                    public_calls(width, torch.float16)
    failed = False
    for triton in tritons or [None]:
        for capability in capabilities:
            wanted = launched_on(launches, capability)
            built = build(wanted, capability, triton)
            found = sorted(set(faults(wanted, built)))
            failed |= bool(found)
            print(
                f'{triton or "Triton"}, sm_{capability}: {len(wanted):,} '
                f'launches, {len({k["id"] for k in built})} kernels',
                *found, sep='\n  ', flush=True,
            )  # fmt: skip
    sys.exit(failed)


if __name__ == '__main__':
    if sys.argv[1:2] == ['--replay']:
        _replay(int(sys.argv[2]))
    else:
        parser = argparse.ArgumentParser()
        parser.add_argument('tritons', nargs='*')
        parser.add_argument('--root', type=Path)
        parser.add_argument(
            '--sm',
            dest='capabilities',
            type=int,
            action='append',
            required=True,
        )
        _main(**vars(parser.parse_args()))
