"""`backend='auto'` works wherever the stock decoder does."""

import warnings
from types import SimpleNamespace

import pytest
import torch
from cases import close, gradients, run_python
from problems import problem
from torch.utils._python_dispatch import TorchDispatchMode

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders.inputs import devices
from pyg_cutoff_decoders.kernels.pairs import Edges
from pyg_cutoff_decoders.ops import backend

CPU = torch.device('cpu')


@pytest.fixture(autouse=True)
def nothing_has_failed(monkeypatch):
    monkeypatch.setattr(backend, '_automatic', {})
    monkeypatch.setattr(backend, '_warned', set())


def given_up():
    return {key[0] for key, x in backend._automatic.items() if x == 'torch'}


def answers(p, name):
    p.decoder.backend = name
    torch.manual_seed(0)
    args = p.decoder, p.z, p.edge_index
    loss = p.decoder(p.z, p.edge_index).mean() + package.sampled_loss(*args)
    loss = loss + package.all_pairs_loss(*args) + package.softmax_loss(*args)
    ranks = package.rank_links(*args), package.top_links(p.decoder, p.z, 2)[1]
    return loss, *gradients(loss, p.decoder, p.z), *ranks


@pytest.mark.parametrize(
    'error',
    [
        RuntimeError('Failed to find C compiler. Please specify via CC'),
        RuntimeError('PassManager::run failed'),
        IndexError('map::at'),
    ],
)
@pytest.mark.parametrize('module', ['edge', 'loss', 'scan'])
def test_a_triton_that_fails(error, module, monkeypatch):
    triton = pytest.importorskip('triton')
    device = 'cuda:0' if torch.cuda.is_available() else 'cpu'

    def launch(*_, **__):  # It raises from Triton's own namespace.
        exec('raise error', {'__name__': triton.__name__, 'error': error})

    monkeypatch.setattr(backend._module('triton', module), 'launch', launch)
    monkeypatch.setattr(backend, '_choose', lambda *_: 'triton')
    p = problem('cutoff', 'plain', device, 12)
    with pytest.warns(RuntimeWarning, match=str(error)) as caught:
        found = answers(p, 'auto'), answers(p, 'auto')
    assert len(caught) == 1 and given_up() == {module}
    close(found, [answers(p, 'torch')] * 2)
    with pytest.raises(type(error), match=str(error)):
        answers(p, 'triton')


@pytest.mark.parametrize(
    'capability, with_kernels',
    [((7, 0), []), ((7, 5), ['edge']), ((8, 0), ['edge', 'loss', 'scan'])],
)
def test_older_cards(capability, with_kernels, monkeypatch, recwarn):
    pytest.importorskip('triton')
    x = SimpleNamespace(device=torch.device('cuda', 5), dtype=torch.float32)
    monkeypatch.setattr(
        torch.cuda, 'get_device_capability', lambda _: capability
    )
    for name in 2 * ['edge', 'loss', 'scan']:
        module = backend.run_kernel('auto', x, name, lambda k: k.__name__)
        assert ('triton_backend' in module) == (name in with_kernels)
    told = [w for w in recwarn if 'below sm_' in str(w.message)]
    assert len(told) == 3 - len(with_kernels)


@pytest.mark.slow
@pytest.mark.parametrize(
    'moved',
    [
        'del numba.core.codegen.get_host_cpu_features, numba.extending.models',
        'del numba.core.cgutils.alloca_once',
    ],
)
def test_a_numba_whose_internals_have_moved(moved, tmp_path):
    code = f"""
        import warnings, torch, numba, numba.extending
        from pyg_cutoff_decoders import *
        {moved}
        z, index = torch.tensor([[1.0], [2.0], [3.0]]), [[0, 1], [1, 2]]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter('always')
            assert CutoffDecoder(1)(z, index, False).tolist() == [2, 6]
            assert rank_links(CutoffDecoder(1), z, index).tolist() == [2, 1]
            assert embed(graphs.grid([2, 3])).exact
        print(*(w.message for w in caught if w.category is RuntimeWarning))
        try:
            CutoffDecoder(1, backend='numba')(z, index)
        except Exception:
            print('raised')
    """
    out = run_python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert out.count("'edge' kernel cannot run") == 1
    assert out.split()[-1] == 'raised'


def test_bad_input_does_not_cost_the_kernels():
    with warnings.catch_warnings(), pytest.raises(IndexError):
        warnings.simplefilter('error')
        package.CutoffDecoder(2)(torch.ones(3, 2), [[0], [3]])
    assert backend._automatic and not given_up()


def test_input_that_only_the_twin_takes_does_not_cost_the_kernels():
    z, index = torch.tensor([[2.0], [3.0]]), torch.tensor([[0], [1]])
    edges = Edges(z, None, torch.ones(1), None, None, torch._neg_view(-index))
    args = edges, None, False
    with pytest.warns(RuntimeWarning, match='negative bit'):
        out = backend.call_kernel('auto', z, 'edge', 'forward', *args)
    assert out.item() == 6 and not given_up()


class NoFloat64(TorchDispatchMode):
    """Fails on float64, as MPS does."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        assert getattr(out, 'dtype', None) != torch.float64, func
        return out


def test_without_float64_only_the_sweeps_need_the_cpu():
    assert devices.workplace(torch.device('mps')) == CPU
    assert devices.workplace(torch.device('cuda')).type == 'cuda'
    p = problem('cutoff', n=20)
    p.decoder.backend = 'torch'  # As on any device without kernels.
    with NoFloat64():
        loss = package.sampled_loss(p.decoder, p.z, p.edge_index)
        (loss + p.decoder(p.z, p.edge_index).sum()).backward()
    assert p.z.grad.any()
