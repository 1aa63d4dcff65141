"""Every decoder under each torch transform that the stock one allows."""

import io

import onnxruntime
import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from cases import CASES, ROW_WISE, N, close, gradients, inputs, make
from torch.export import Dim
from torch.utils.checkpoint import checkpoint

every_decoder = pytest.mark.parametrize('name', CASES)
ANY_SIZE = [*ROW_WISE, 'graphite']


class Model(torch.nn.Module):
    def __init__(self, decoder):
        super().__init__()
        self.decoder = decoder

    def forward(self, z, edge_index):
        dense = self.decoder.forward_all(z, sigmoid=False)
        return self.decoder(z, edge_index), dense


def other_sizes(name, device='cpu'):
    return inputs(device, n=2000 if name in ANY_SIZE else N, edges=21)


@every_decoder
def test_higher_derivatives(name, device):
    decoder = make(name, device=device).double()
    z, index = inputs(device, dtype=torch.float64)
    z.requires_grad_()
    options = {'fast_mode': True, 'nondet_tol': 1e-12}
    assert torch.autograd.gradcheck(
        lambda z: decoder(z, index),
        z,
        check_forward_ad=True,
        check_batched_grad=True,
        **options,
    )
    assert torch.autograd.gradgradcheck(
        lambda z: decoder(z, index), z, check_fwd_over_rev=True, **options
    )


@every_decoder
def test_function_transforms(name, device):
    decoder = make(name, device=device)
    z, index = inputs(device)
    zs, indices = torch.stack([z, 2 * z]), torch.stack([index, index.flip(1)])
    expected = torch.stack([decoder(x, index) for x in zs])
    close(torch.vmap(decoder, (0, None))(zs, index), expected)
    close(torch.vmap(decoder, (None, 0))(z, indices)[1], expected[0].flip(0))
    grad = torch.func.grad(lambda z: decoder(z, index).sum())(z)
    z.requires_grad_()
    close(grad, gradients(decoder(z, index).sum(), decoder, z)[0])


def test_forward_derivative_of_a_parameter():
    decoder = make('cutoff')
    z, index = inputs()
    with forward_ad.dual_level():
        copies = decoder.bias_copies.detach()
        dual = forward_ad.make_dual(copies, torch.eye(len(copies))[0])
        out = torch.func.functional_call(
            decoder, {'bias_copies': dual}, (z, index, False)
        )
        close(forward_ad.unpack_dual(out).tangent, torch.full([150], 0.5))


@pytest.mark.parametrize('reentrant', [False, True])
def test_activation_checkpointing(reentrant):
    decoder = make('cutoff')
    z, index = inputs()
    z.requires_grad_()
    checkpoint(decoder, z, index, use_reentrant=reentrant).sum().backward()
    close(z.grad, gradients(decoder(z, index).sum(), decoder, z)[0])


@pytest.mark.slow
@every_decoder
def test_compile(name, device):
    torch.compiler.reset()
    model = Model(make(name, device=device))
    # Inductor takes ten seconds a graph, and sees only our operator anyway.
    backend = 'inductor' if name == 'cutoff' else 'aot_eager'
    compiled = torch.compile(
        model, fullgraph=True, dynamic=True, backend=backend
    )
    for z, index in inputs(device), other_sizes(name, device):
        out, expected = compiled(z.requires_grad_(), index), model(z, index)
        close(out, expected)
        close(
            gradients(out[0].sum(), model, z),
            gradients(expected[0].sum(), model, z),
        )


def test_compile_with_a_named_backend(target):
    torch.compiler.reset()
    decoder = make('cutoff', *target)
    z, index = inputs(target[1])
    compiled = torch.compile(decoder, fullgraph=True, backend='aot_eager')
    close(compiled(z, index), decoder(z, index))


def _reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def _shapes(name):
    if not hasattr(Dim, 'DYNAMIC'):
        pytest.skip('This torch cannot infer the range of a dynamic size')
    return {0: Dim.DYNAMIC if name in ANY_SIZE else None}, {1: Dim.DYNAMIC}


def _export(model, args, name, strict=False):
    return torch.export.export(
        model, args, dynamic_shapes=_shapes(name), strict=strict
    ).module()


RECORDERS = {
    'script': lambda model, *_: _reloaded(torch.jit.script(model)),
    'trace': lambda model, args, _: _reloaded(torch.jit.trace(model, args)),
    'fx': lambda model, *_: torch.fx.symbolic_trace(model),
    'export': _export,
    'strict export': lambda *args: _export(*args, strict=True),
}


@pytest.mark.slow
@every_decoder
@pytest.mark.parametrize('recorder', RECORDERS)
@pytest.mark.filterwarnings('error::torch.jit.TracerWarning')
def test_recorded_at_one_size_runs_at_another(name, recorder, device):
    model = Model(make(name, device=device))
    recorded = RECORDERS[recorder](model, inputs(device), name)
    args = other_sizes(name, device)
    close(recorded(*args), model(*args))
    if recorder != 'fx':  # It must load where this package is not installed.
        assert 'pyg_cutoff_decoders.edge' not in recorded.code


def test_scripted_decoder_takes_a_pair_and_checks_shapes():
    decoder = make('cutoff')
    z, index = inputs()
    scripted = torch.jit.script(decoder)
    close(scripted((z, 2 * z), index), decoder((z, 2 * z), index))
    with pytest.raises(torch.jit.Error, match='each row is an edge'):
        scripted(z, index.T)


@pytest.mark.slow
@every_decoder
@pytest.mark.parametrize('dynamo', [True, False])
@pytest.mark.filterwarnings('ignore')
def test_onnx(name, dynamo, tmp_path):
    model, path = Model(make(name)).eval(), str(tmp_path / 'model.onnx')
    sizes = {'dynamic_axes': {'z': [0], 'edge_index': [1]}}
    torch.onnx.export(
        model,
        inputs(),
        path,
        input_names=['z', 'edge_index'],
        dynamo=dynamo,
        verbose=False,
        **({'dynamic_shapes': _shapes(name)} if dynamo else sizes),
    )
    z, index = other_sizes(name)
    feed = {'z': z.numpy(), 'edge_index': index.numpy()}
    out = onnxruntime.InferenceSession(path).run(None, feed)
    close([torch.from_numpy(x) for x in out], model(z, index))


def test_a_named_backend_never_falls_back():
    decoder = make('cutoff', 'numba')
    z, index = inputs()
    with pytest.raises(RuntimeError, match="backend='numba' cannot run"):
        torch.vmap(decoder, (0, None))(z[None], index)
    with pytest.raises(torch.jit.Error, match="backend='numba' cannot run"):
        torch.jit.script(decoder)(z, index)
    with pytest.raises(ValueError, match='needs CPU tensors'):
        decoder.to('meta')(*inputs('meta'))
