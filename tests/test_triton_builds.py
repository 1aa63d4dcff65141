"""What a GPU would make of the kernels, which needs none."""

import re
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.nn import InnerProductDecoder

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders.kernels.pairs import (
    Addends,
    Marks,
    Pairs,
    Rows,
    offsets,
    pointers,
)
from pyg_cutoff_decoders.ops import backend

pytest.importorskip('triton')
import gpu_builds  # noqa: E402
from gpu_builds import operations, recording  # noqa: E402

DEVICE = 'cuda:0' if torch.cuda.is_available() else 'cpu'


@pytest.fixture(scope='module')
def launches():
    with recording() as launches:
        gpu_builds.quick_set()
    return launches


@pytest.mark.slow
def test_no_kernel_is_left_out(launches):
    defined = {
        f'{module.__name__}:{name}'
        for module in gpu_builds.modules()
        for name in re.findall(
            r'^@kernel\(.*\ndef (\w+)', Path(module.__file__).read_text(), re.M
        )
    }
    assert defined and defined == {launch[0] for launch in launches}


@pytest.mark.slow
@pytest.mark.parametrize('capability', [75, 80, 86, 90])
def test_launches_build_without_spills(launches, capability):
    launches = gpu_builds.launched_on(launches, capability)
    built = gpu_builds.build(launches, capability)
    assert not set(gpu_builds.faults(launches, built))
    for (_, _, options, _), kernel in zip(launches, built, strict=True):
        assert kernel['tensor_cores'] == (options.get('PRECISION') == 'tf32')


def problem(n, edges, width=16, dtype=torch.float32, device=DEVICE):
    z = torch.randn(n, width, device=device, dtype=dtype, requires_grad=True)
    decoder = package.CutoffDecoder(width, backend='triton').to(device)
    return decoder, z, torch.randint(n, (2, edges), device=device)


@pytest.mark.parametrize(
    'loss', [package.all_pairs_loss, package.softmax_loss]
)
@pytest.mark.parametrize(
    'dtype, setting, expected',
    [
        (torch.float32, 'highest', 'ieee'),
        (torch.float32, 'high', 'tf32'),
        (torch.float16, 'highest', 'ieee'),
        (torch.float64, 'high', None),
    ],
)
def test_losses_follow_the_precision(loss, dtype, setting, expected):
    with (
        recording() as launches,
        gpu_builds.settings(False, setting),
    ):
        loss(*problem(9, 9, dtype=dtype))
    found = {x[2].get('PRECISION') for x in launches}
    assert found == {None, expected}


def test_the_newer_switch_for_tf32_is_followed():
    if not hasattr(torch.backends.cuda.matmul, 'fp32_precision'):
        pytest.skip('It came with torch 2.9')
    with recording() as launches, gpu_builds.settings():
        torch.backends.cuda.matmul.fp32_precision = 'tf32'
        package.all_pairs_loss(*problem(9, 9))
    assert 'tf32' in {x[2].get('PRECISION') for x in launches}


def test_tf32_gets_rounded_operands_so_that_it_truncates_nothing():
    x = 1 + torch.rand(1000, 16, device=DEVICE)
    with gpu_builds.settings(False, 'high'):
        rounded = backend._module('triton', 'loss')._operand(x)
    assert not (rounded.view(torch.int32) & 0x1FFF).any()
    assert (rounded - x).abs().max() <= 2**-11
    assert (rounded - x).mean().abs() < 2**-16


@pytest.mark.slow
def test_mini_batches_share_their_kernels():
    with recording() as launches:
        for n, edges in (7, 5), (2, 1), (16, 17), (17, 16), (32, 32), (66, 65):
            decoder, z, index = problem(n, edges)
            package.sampled_loss(decoder, z, index).backward()
            decoder(z, index).sum().backward()
            package.all_pairs_loss(decoder, z, index).backward()
            if n == 7:
                first = len(launches)
    kernels = [kernel['id'] for kernel in gpu_builds.build(launches, 80)]
    assert set(kernels[first:]) == set(kernels[:first])


@pytest.mark.slow
def test_one_embed_builds_few_kernels(monkeypatch):
    from pyg_cutoff_decoders.embedding import solver

    monkeypatch.setattr(backend, '_automatic', {})
    monkeypatch.setattr(backend, '_choose', lambda *_: 'triton')
    edges = package.graphs.grid([2, 3]).edge_index.to(DEVICE)
    fit = solver.Fit(solver.Problem(edges[:, edges[0] < edges[1]], 6, int))
    monkeypatch.setattr(solver, 'STEPS', 1)
    with recording() as launches:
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
def no_launches():
    with recording(run=False):
        yield


@pytest.mark.parametrize(
    'function, most',
    [
        (lambda decoder, z, edges, **_: decoder(z, edges.edge_index).sum(), 0),
        (package.all_pairs_loss, 1),
        (package.sampled_loss, 1),
        (package.softmax_loss, 1),
    ],
)
def test_waits_for_the_device(function, most, cuda, no_launches):
    decoder, z, index = problem(200, 300, device=cuda)
    edges, others = package.EdgeSet(index), package.EdgeSet(index[:, :9])
    function(decoder, z, edges, exclude=others)
    with Waits() as waits:
        function(decoder, z, edges, exclude=others).backward()
    assert len(waits.calls) <= most, waits.calls
    with Waits() as waits:
        package.sampled_loss(decoder, z, index)
    assert len(waits.calls) > 1


@pytest.mark.slow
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


def test_edge_scores_issue_no_more_operations_than_the_stock_decoder(cuda):
    decoder, z, index = problem(30, 20, device=cuda)
    ours = operations(decoder, z, index)
    assert len(ours) <= len(operations(InnerProductDecoder(), z, index)), ours


def scan_problem(kind, n=70, m=150):
    """Rows with ties and addends, and both scanners of their columns."""
    left, right = (torch.randn(size, 3).double() for size in (n, m))
    if kind == 'ties':
        left, right = left.round(), right.round()
    elif kind == 'rising':  # Each column beats all before it.
        left, right = left.abs(), right.abs().cumsum(0)
    left[1] = 0
    listed = torch.rand(n, m) < torch.rand(n, 1) ** 2
    listed[2], listed[1] = True, False
    row, column = listed.nonzero().to(DEVICE).T
    ptr = pointers(row, n)
    value = torch.randint(-2, 3, row.shape).to(DEVICE).double()
    start = torch.randint(40, [n]).to(DEVICE)
    skipped = (torch.rand(n, m) < 0.1).nonzero().to(DEVICE).T
    rows = Rows(
        left.to(DEVICE),
        Pairs.skipping(start, start + m - 40, *skipped),
        Addends(ptr[:-1], ptr[1:], column, value),
    )
    scans = (backend._module(name, 'scan') for name in ('triton', 'torch'))
    return rows, *(scan.Scanner(right.to(DEVICE)) for scan in scans)


@pytest.mark.slow
@pytest.mark.parametrize('kind', ['random', 'ties', 'rising'])
def test_the_scan_takes_addends(kind):
    rows, ours, twin = scan_problem(kind)
    floor = rows.left.new_full([len(rows.left)], -torch.inf)
    floor[::3] = 1
    best, index = twin.top(rows, 20, floor)
    marks = Marks(
        offsets(0 * index[:, 0] + 1), best[:, 9], index[:, 9], index[:, 9] + 1
    )
    room = marks.ptr * 12
    for method, *args in [
        ('top', 1, floor), ('top', 160, floor), ('tally', marks),
        ('emit', best[:, 9], room),
    ]:  # fmt: skip
        found, expected = (
            getattr(x, method)(rows, *args) for x in (ours, twin)
        )
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_top_sweeps_twice_and_never_waits():
    rows, ours, _ = scan_problem('ties', 5)
    with recording(run=False) as launches, Waits() as waits:
        ours.top(rows, 3, rows.left[:, 0] - torch.inf)
    assert len(launches) == 2 and not waits.calls


@pytest.mark.skipif(DEVICE != 'cpu', reason='It counts in the interpreter')
def test_a_tile_of_ties_is_settled_at_once(monkeypatch):
    scan = backend._module('triton', 'scan')
    exact, calls = scan._exact, []
    monkeypatch.setattr(
        scan, '_exact', lambda *x: calls.append(1) or exact(*x)
    )
    rows, ours, _ = scan_problem('random', 3, 168)
    ours.tally(rows, Marks.one_each(0 * rows.left[:, 0]))
    assert 4 <= len(calls) <= 12  # Its zero row has over 100 ties.
