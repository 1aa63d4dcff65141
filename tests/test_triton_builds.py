"""Compiles the Triton kernels for real GPUs, which needs none."""

import pytest
from cases import run_python

pytest.importorskip('triton')

# Each launch that the package makes is compiled and not run.
BUILD = """
import re, sys, torch, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type
from pyg_cutoff_decoders.kernels.triton_backend import runtime

def build(kernel, grid, *args, **named):
    named.update(zip(kernel.arg_names, args))
    values = {p.name: named.pop(p.name) for p in kernel.params}
    constants = {
        p.name: values[p.name]
        for p in kernel.params
        if p.is_constexpr or values[p.name] is None
    }
    signature = {
        name: 'constexpr' if name in constants else mangle_type(value)
        for name, value in values.items()
    }
    built = triton.compile(
        ASTSource(kernel, signature, constants),
        target=GPUTarget('cuda', int(sys.argv[1]), 32),
        options=named,
    )
    ptx = built.asm['ptx']
    assert built.asm['cubin'] and 'tf32' not in ptx
    assert built.metadata.shared <= 99 * 1024, built.metadata  # On any GPU.
    if torch.are_deterministic_algorithms_enabled():
        assert not re.search(r'(?<![a-z])(atom|red)[.]', ptx)
    print(kernel.__name__)

runtime.launch = build
from pyg_cutoff_decoders.kernels.triton_backend import edge, loss, scan
from pyg_cutoff_decoders.kernels.pairs import Pairs

index = torch.zeros(2, 5, dtype=torch.long)
pairs = Pairs.skipping(index[0], index[0] + 5, *index[:, :1])
for dtype, width in (torch.float32, 18), (torch.float64, 150):
    z = torch.ones(5, width, dtype=dtype)
    cone = z[0, 0] if width == 18 else None
    for deterministic in False, True:
        torch.use_deterministic_algorithms(deterministic)
        edge.forward(z, None, z[0], cone, cone, index)
        edge.backward(z[:, 0], z, None, z[0], cone, index)
        for need_grad in False, True:
            loss.softplus_sums(z, z, pairs, [slice(0, 5)], need_grad)
    scanner, rows = scan.Scanner(z.double()), (z.double(), pairs)
    scanner.tally(*rows, z[:, 0].double())
    scanner.emit(*rows, z[:, 0].double(), torch.arange(6))
"""


@pytest.mark.parametrize('capability', [80, 90])
def test_kernels_compile(capability):
    built = run_python(BUILD, capability, TRITON_INTERPRET='0').split()
    assert set(built) == {'_score', '_scatter', '_softplus_sums', '_scan'}
