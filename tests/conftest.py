import contextlib
import importlib.util
import os
import warnings

import pytest
import torch
from emulated_cuda import emulated_cuda
from hypothesis import HealthCheck, settings

HAS_CUDA = torch.cuda.is_available()
if not HAS_CUDA:  # Read when Triton is imported: kernels then run on the CPU.
    os.environ['TRITON_INTERPRET'] = '1'

settings.register_profile(
    'quick',
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile('quick')

DEVICES = ['cpu', 'cuda'] if HAS_CUDA else ['cpu']
TARGETS = [('numba', 'cpu')] + [('torch', device) for device in DEVICES]
if importlib.util.find_spec('triton') or os.environ.get('CI'):
    TARGETS.append(('triton', DEVICES[-1]))


def pytest_collection_modifyitems(items):
    """Triton's interpreter is slow, and a kernel sees only factors and rows.
    So in a grid of problems it gets one decoder of each symmetry, and the
    terms on plain graphs. Those tests are marked as slow."""

    def is_interpreted(item):
        given = getattr(getattr(item, 'callspec', None), 'params', {})
        return given.get('target') == ('triton', 'cpu')

    def adds_nothing(item):
        if not is_interpreted(item) or 'kind' not in item.callspec.params:
            return False
        given = item.callspec.params
        if 'term' in given:
            return given['kind'] != 'plain'
        return given.get('name', 'cutoff') not in ('cutoff', 'directed')

    items[:] = [item for item in items if not adds_nothing(item)]
    for item in filter(is_interpreted, items):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=TARGETS, ids='-'.join)
def target(request):
    """A backend, and a device on which it runs."""
    return request.param


@pytest.fixture
def cuda(monkeypatch):
    """Provides the device 'cuda', which is emulated where there is no card.
    A kernel that falls back to plain torch there fails the test."""
    monkeypatch.setattr('pyg_cutoff_decoders.ops.backend._automatic', {})
    monkeypatch.setattr('pyg_cutoff_decoders.ops.backend._warned', set())
    card = contextlib.nullcontext() if HAS_CUDA else emulated_cuda()
    with card, warnings.catch_warnings():
        warnings.filterwarnings('error', '.*plain torch takes over')
        yield 'cuda'


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
