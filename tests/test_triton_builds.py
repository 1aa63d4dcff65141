"""What a GPU would make of the kernels, which needs none."""

import re
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders.ops import backend

pytest.importorskip('triton')
import gpu_builds  # noqa: E402

DEVICE = 'cuda:0' if torch.cuda.is_available() else 'cpu'


@pytest.fixture(scope='module')
def launches():
    with gpu_builds.recording() as launches:
        gpu_builds.quick_set()
    return launches


def test_no_kernel_is_left_out(launches):
    defined = {
        f'{module.__name__}:{name}'
        for module in gpu_builds.modules()
        for name in re.findall(
            r'^@kernel\(.*\ndef (\w+)', Path(module.__file__).read_text(), re.M
        )
    }
    assert defined and defined == {launch[0] for launch in launches}


@pytest.mark.parametrize('capability', [80, 90])
def test_launches_build_without_spills(launches, capability):
    built = gpu_builds.build(launches, capability)
    assert not set(gpu_builds.faults(launches, built))
    for (_, _, options, _), kernel in zip(launches, built, strict=True):
        assert kernel['tensor_cores'] == (options.get('PRECISION') == 'tf32')


def problem(n, edges, width=16, dtype=torch.float32):
    z = torch.randn(n, width, device=DEVICE, dtype=dtype, requires_grad=True)
    decoder = package.CutoffDecoder(width, backend='triton').to(DEVICE)
    return decoder, z, torch.randint(n, (2, edges), device=DEVICE)


@pytest.mark.parametrize(
    'loss', [package.all_pairs_loss, package.softmax_loss]
)
@pytest.mark.parametrize(
    'dtype, setting, expected',
    [
        (torch.float32, 'highest', 'ieee'),
        (torch.float32, 'high', 'tf32'),
        (torch.float16, 'highest', 'tf32'),
        (torch.float64, 'medium', 'ieee'),
    ],
)
def test_losses_follow_the_precision(loss, dtype, setting, expected):
    with (
        gpu_builds.recording() as launches,
        gpu_builds.settings(False, setting),
    ):
        loss(*problem(9, 9, dtype=dtype))
    assert {x[2].get('PRECISION', expected) for x in launches} == {expected}


@pytest.mark.parametrize(
    'loss', [package.all_pairs_loss, package.softmax_loss]
)
def test_float64_on_a_triton_without_its_dot(loss, monkeypatch):
    import triton.language as tl

    from pyg_cutoff_decoders.kernels.triton_backend import tiles

    monkeypatch.setattr(tiles, '_WIDEST_DOT', tl.constexpr(32))
    monkeypatch.delattr(tl, 'dot')
    decoder, z, index = problem(40, 60, 18, torch.float64)
    found = [loss(decoder, z, index, backend=x) for x in ('triton', 'torch')]
    ours, twin = ((x, *torch.autograd.grad(x, z)) for x in found)
    torch.testing.assert_close(ours, twin, rtol=1e-10, atol=1e-12)


def test_mini_batches_share_their_kernels():
    with gpu_builds.recording() as launches:
        for size in range(1, 101):
            decoder, z, index = problem(2 + size % 33, size)
            package.sampled_loss(decoder, z, index).backward()
            decoder(z, index).sum().backward()
        for size in 1, 16, 17, 32, 65:
            decoder, z, index = problem(size + 1, size)
            package.all_pairs_loss(decoder, z, index).backward()
    kernels = {(k['name'], k['id']) for k in gpu_builds.build(launches, 80)}
    assert max(Counter(name for name, _ in kernels).values()) <= 2


def test_one_embed_builds_few_kernels(monkeypatch):
    from pyg_cutoff_decoders.embedding import solver

    monkeypatch.setattr(
        backend, '_automatic', {torch.device(DEVICE): 'triton'}
    )
    edges = package.graphs.grid([2, 3]).edge_index.to(DEVICE)
    fit = solver.Fit(solver.Problem(edges[:, edges[0] < edges[1]], 6, int))
    monkeypatch.setattr(solver, 'STEPS', 1)
    with gpu_builds.recording() as launches:
        for width in 64, 48, 33, 20, 17, 16, 9, 4, 2, 1:  # As a search goes.
            z = torch.randn(6, width, device=DEVICE)
            fit.restart(solver.Point(z, z[0].sign()))
            fit.scan(), fit.unseen(), fit.improve()
    assert 4 <= len({k['id'] for k in gpu_builds.build(launches, 80)}) <= 10


def test_a_small_graph_fills_a_card():
    from pyg_cutoff_decoders.kernels.triton_backend.tiles import grid

    assert torch.tensor(grid(2708, 2708)).prod() >= 1000


class Waits(TorchFunctionMode):
    """Lists the calls for which the host would wait for a GPU."""

    NAMES = {
        'item', 'tolist', 'cpu', '__bool__', '__int__', '__float__',
        '__index__', 'nonzero', 'unique', 'unique_consecutive', 'bincount',
        'masked_select', 'equal', 'tensor', 'new_tensor',
    }  # fmt: skip

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, '__name__', ''), kwargs or {}
        waits = name in self.NAMES
        if name == 'repeat_interleave':
            waits = 'output_size' not in kwargs
        if name in ('__getitem__', '__setitem__'):
            index = args[1] if isinstance(args[1], tuple) else [args[1]]
            waits = any(getattr(x, 'dtype', 0) == torch.bool for x in index)
        self.calls += [name] * waits
        return func(*args, **kwargs)


@pytest.fixture
def on_a_card(monkeypatch):
    """Kernels are not run, and their flag is checked as on a card."""
    for module in gpu_builds.modules():
        if hasattr(module, 'launch'):
            monkeypatch.setattr(module, 'launch', lambda *_, **__: None)
    edge = backend._module('triton', 'edge')
    monkeypatch.setattr(edge, '_check', lambda valid: None)


@pytest.mark.parametrize('ordered', [False, True])
@pytest.mark.parametrize(
    'function, most',
    [
        (lambda decoder, z, edges, **_: decoder(z, edges.edge_index).sum(), 0),
        (package.all_pairs_loss, 1),
        (package.sampled_loss, 1),
        (package.softmax_loss, 1),
    ],
)
def test_waits_for_the_device(function, most, ordered, on_a_card):
    decoder, z, index = problem(200, 300)
    edges, others = package.EdgeSet(index), package.EdgeSet(index[:, :9])
    function(decoder, z, edges, exclude=others)
    with gpu_builds.settings(ordered), Waits() as waits:
        function(decoder, z, edges, exclude=others).backward()
    assert len(waits.calls) <= most, waits.calls
    with Waits() as waits:
        package.sampled_loss(decoder, z, index)
    assert len(waits.calls) > 1


def test_top_links_issues_few_operations():
    class Count(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.calls += func.__name__.split('.')[0] not in (
                'set_',
                'copy_',
                'empty',
            )
            return func(*args, **(kwargs or {}))

    decoder, z, _ = problem(300, 1, 64)
    with Count() as count:
        package.top_links(decoder, z, 10)
    assert count.calls < 400
