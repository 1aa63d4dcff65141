"""The short route of `CutoffDecoder`, and the threads under the kernels."""

import pytest
import torch
from cases import close, formula, gradients, inputs, make
from torch.fx.experimental.proxy_tensor import make_fx

from pyg_cutoff_decoders.kernels.numba_backend import edge, threads
from pyg_cutoff_decoders.kernels.torch_backend import edge as twin


@pytest.mark.parametrize('edges', [0, 5, 40_000])
def test_it_equals_the_formula(edges):
    decoder, (z, index) = make('cutoff'), inputs(edges=edges)
    logits, grad = (
        decoder.direct_logits(z.requires_grad_(), index),
        torch.rand(edges),
    )
    found = logits, *gradients(logits @ grad, decoder, z)
    z = z.detach().double().requires_grad_()
    exact = formula(decoder.double(), z, z)[tuple(index)]
    close(found, (exact, *gradients(exact @ grad.double(), decoder, z)))


def test_the_twin_can_take_over_between_the_passes():
    decoder, (z, index) = make('cutoff'), inputs()
    stored = decoder.weight_start, *decoder.parameters()
    logits, values = edge.forward_copies(z, index, stored)
    close(logits, twin.forward_copies(z, index, stored)[0])
    args = torch.rand_like(logits), z, index, stored, values
    close(edge.backward_copies(*args), twin.backward_copies(*args))


def test_it_leaves_all_else_to_the_general_route():
    decoder, (z, index) = make('cutoff'), inputs()
    for args in [
        (z.double(), index), (z, index.int()), (z[:, :3].clone(), index),
        ((z, z), index), (z, index[:1]),
        (z, index.T), (z, index + 99), (z.to_sparse(), index),
        (z.T.contiguous().T, index), (z[None], index), (z, index.tolist()),
    ]:  # fmt: skip
        assert decoder.direct_logits(*args) is None
    traced = make_fx(lambda z: decoder(z, index))(z)
    close(traced(2 * z), decoder(2 * z, index))
    decoder.noise = 0.1
    assert decoder.direct_logits(z, index) is None


@pytest.mark.parametrize(
    'workers', [threads._workers, threads._Pool()], ids=['default', 'own']
)
def test_threads_do_every_part_and_hand_back_errors(workers, threads):
    threads(3)
    assert workers.run(lambda k: k * k, 7) == [k * k for k in range(7)]
    for _ in range(20):
        with pytest.raises(ZeroDivisionError):
            workers.run(lambda k: 1 / (k - 2), 3)
