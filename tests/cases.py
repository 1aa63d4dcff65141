"""Every decoder, beside its formula written out with dense matrices."""

import copy
import os
import subprocess
import sys
import textwrap
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_cutoff_decoders import (
    ComplexInnerProductDecoder,
    CutoffDecoder,
    FactorDecoder,
    Factors,
    GraphiteDecoder,
    MultiPivotDecoder,
)

N, F = 37, 10


class UserDecoder(FactorDecoder):
    """Directed, with the parts of `Factors` that no shipped decoder uses."""

    row_wise = True

    def __init__(self, channels, backend='auto'):
        super().__init__(channels, backend=backend)
        self.shift = torch.nn.Parameter(torch.zeros(channels))

    def compute_factors(self, z):
        return Factors(
            z,
            torch.tanh(z.flip(1)),
            left_scale=z[:, 0],
            right_scale=z[:, 1],
            weight=1.0 + self.shift,
        )


_pivots = partial(MultiPivotDecoder, F)
CASES = {
    'cutoff': partial(CutoffDecoder, F),
    'dgae': partial(
        CutoffDecoder, F, negative_channels=3, cone=False, bias=False
    ),
    'scalar': partial(CutoffDecoder, F, cone=False, learn_weight=False),
    'complex': ComplexInnerProductDecoder,
    'pivots': partial(_pivots, 4),
    'banded': partial(_pivots, 3, inner=('upper', 'tridiagonal')),
    'directed': partial(_pivots, inner='tridiagonal', symmetric=False),
    'outer': partial(_pivots, outer=('lower', 'diagonal'), num_nodes=N),
    'user': partial(UserDecoder, F),
    'graphite': lambda **options: GraphiteDecoder(
        F, 7, decoder=CutoffDecoder(F), num_iterations=2, mix=0.2, **options
    ),
}
ROW_WISE = [name for name, case in CASES.items() if case().row_wise]


def perturb(decoder, scale=0.3):
    with torch.no_grad():
        for parameter in decoder.parameters():
            parameter.add_(scale * torch.randn_like(parameter))
    return decoder


def make(name, backend='auto', device='cpu'):
    """A decoder that has left its start."""
    return perturb(CASES[name](backend=backend)).to(device)


def inputs(device='cpu', n=N, edges=150, dtype=torch.float32):
    z = torch.randn(n, F).to(device, dtype)
    return z, torch.randint(n, (2, edges)).to(device)


def _matrix(band, size, like):
    out = torch.eye(size).to(like)
    for values, offset in [(band.main, 0), (band.upper, 1), (band.lower, -1)]:
        if values is not None:
            out = out + torch.diag(values, offset)
    return out


def refined(refinement, z, x=None, batch=None):
    """Graphite's rounds, with the dense adjacency."""
    for _ in range(refinement.num_iterations):
        unit = torch.nn.functional.normalize(z)
        adjacency = unit @ unit.T + 1
        if batch is not None:
            adjacency = adjacency * (batch[:, None] == batch)
        scale = adjacency.sum(dim=1).rsqrt()
        adjacency = scale[:, None] * adjacency * scale
        h = (adjacency @ z @ refinement.weight_z).relu()
        if x is not None:
            h = h + (adjacency @ x @ refinement.weight_x).relu()
        z = z.lerp(adjacency @ h @ refinement.weight_out, refinement.mix)
    return z


def formula(decoder, a, b, batch=None):
    """The logits of rows `a` against rows `b`, by the decoder's formula."""
    if isinstance(decoder, GraphiteDecoder):
        z = refined(decoder.refinement, a, None, batch)
        return formula(decoder.decoder, z, z)
    if isinstance(decoder, CutoffDecoder):
        lengths = a.norm(dim=1)[:, None] * b.norm(dim=1)
        scores = a @ decoder.weight.diag() @ b.T
        return scores - decoder.cone * lengths + decoder.bias
    if isinstance(decoder, ComplexInnerProductDecoder):
        a, b = (torch.complex(*x.chunk(2, dim=1)) for x in (a, b))
        return (a @ b.T).real
    if isinstance(decoder, UserDecoder):
        scales = a[:, :1] * b[:, 1]
        return (a * (1 + decoder.shift)) @ b.flip(1).tanh().T + scales
    if isinstance(decoder, MultiPivotDecoder):
        out = _pivot_sum(decoder, a, b)
        if decoder.symmetric:
            return (out + _pivot_sum(decoder, b, a).T) / 2
        return out
    return a @ b.T


def _pivot_sum(decoder, a, b):
    out = 0
    blocks = a.split(decoder.widths, 1), b.split(decoder.widths, 1)
    for n, (pivot, x, y) in enumerate(
        zip(decoder.pivots, *blocks, strict=True)
    ):
        p, s = _matrix(pivot.p, len(x), x), _matrix(pivot.s, len(y), x)
        q, r = _matrix(pivot.q, x.size(1), x), _matrix(pivot.r, x.size(1), x)
        out = out + (-1) ** n * p @ x @ q @ r @ y.T @ s
    return out


def sides(z):
    return z if isinstance(z, tuple) else (z,)


def in_float64(decoder, z, batch=None):
    """Float64 copies of `decoder` and `z`, and their dense logits."""
    twin = copy.deepcopy(decoder).double()
    parts = tuple(x.detach().double().requires_grad_() for x in sides(z))
    logits = formula(twin, parts[0], parts[-1], batch)
    return twin, parts if isinstance(z, tuple) else parts[0], logits


def gradients(out, decoder, z, grad=None):
    leaves = [*sides(z), *decoder.parameters()]
    return torch.autograd.grad(
        out, leaves, grad, allow_unused=True, materialize_grads=True
    )


def joined(grads, z):
    """Joins the parameters' gradients. That of a bias or a cone is a sum whose
    terms cancel, so its own size says nothing about its rounding."""
    count = len(sides(z))
    rest = [x.flatten() for x in grads[count:]]
    return [*grads[:count], *([torch.cat(rest)] if rest else [])]


TOLERANCE = {
    torch.float64: 1e-12,
    torch.float32: 1e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 2e-2,
}


def close(actual, expected, dtype=torch.float32):
    """Equal to within `dtype`'s tolerance of the largest expected entry."""
    if isinstance(actual, (tuple, list)):
        for a, e in zip(actual, expected, strict=True):
            close(a, e, dtype)
        return
    expected = expected.detach().double()
    scale = float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(
        actual.double(),
        expected,
        rtol=0,
        atol=TOLERANCE[dtype] * scale,
    )


class Largest(TorchDispatchMode):
    """Records the largest tensor that any operator allocates."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        for x in out if isinstance(out, tuple) else [out]:
            if isinstance(x, torch.Tensor) and not func.is_view:
                self.size = max(self.size, x.numel())
        return out


def run_python(code, *args, **env):
    """Runs `code` in a new process, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, '-c', textwrap.dedent(code), *map(str, args)],
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
