"""`backend='auto'` works wherever the stock decoder does."""

import warnings

import pytest
import torch
from cases import close, gradients, run_python
from problems import problem
from torch.utils._python_dispatch import TorchDispatchMode

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders.inputs import devices
from pyg_cutoff_decoders.ops import backend

CPU = torch.device('cpu')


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
    pytest.importorskip('triton')
    device = 'cuda:0' if torch.cuda.is_available() else 'cpu'

    def fail(*_, **__):
        raise error

    monkeypatch.setattr(backend._module('triton', module), 'launch', fail)
    monkeypatch.setattr(
        backend, '_automatic', {torch.device(device): 'triton'}
    )
    # CUDA tensors, for which these may stand in, have no short route.
    monkeypatch.setattr(
        package.CutoffDecoder, 'direct_logits', lambda *_: None
    )
    p = problem('cutoff', 'plain', device, 12)
    with pytest.warns(RuntimeWarning, match=str(error)) as caught:
        found = answers(p, 'auto'), answers(p, 'auto')
    assert len(caught) == 1
    close(found, [answers(p, 'torch')] * 2)
    with pytest.raises(type(error), match=str(error)):
        answers(p, 'triton')


def test_a_card_below_sm_80(monkeypatch):
    class OnOldCard:
        device = torch.device('cuda', 5)

    monkeypatch.setattr(backend, '_automatic', {})
    monkeypatch.setattr(backend, '_HAS_TRITON', True)
    monkeypatch.setattr(torch.cuda, 'get_device_capability', lambda _: (7, 5))
    z, index = torch.tensor([[2.0], [3.0]]), torch.tensor([[0], [1]])
    args = z, None, torch.ones(1), None, None, index
    with pytest.warns(RuntimeWarning, match='sm_75') as caught:
        for _ in range(2):
            out = backend.run_kernel(
                'auto',
                OnOldCard,
                'edge',
                lambda k: (k.__name__, k.forward(*args)),
            )
            assert 'torch_backend' in out[0] and out[1].item() == 6
    assert len(caught) == 1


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
    assert out.count('plain torch takes over') == 1
    assert out.split()[-1] == 'raised'


def test_bad_input_does_not_cost_the_kernels(monkeypatch):
    monkeypatch.setattr(backend, '_automatic', {})
    with warnings.catch_warnings(), pytest.raises(IndexError):
        warnings.simplefilter('error')
        package.CutoffDecoder(2)(torch.ones(3, 2), [[0], [3]])
    assert backend._automatic == {CPU: 'numba'}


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
