"""Imports point down."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest
from cases import run_python

import pyg_cutoff_decoders as package

ROOT = Path(package.__file__).parent
# From the bottom up.
LAYERS = [
    'storage', 'pickles', 'kernels', 'inputs', 'edges', 'pairs', 'ops',
    'decoders', 'functional', 'graphs', 'transforms', 'embedding', 'bounds',
    'models', 'evidence', 'predictor', 'plots',
]  # fmt: skip
FILES = [
    path.relative_to(ROOT)
    for path in sorted(ROOT.rglob('*.py'))
    if path != ROOT / '__init__.py'
]


def imported_layers(path):
    here = '.'.join([package.__name__, *path.parent.parts])
    for node in ast.walk(ast.parse((ROOT / path).read_text('utf-8'))):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name('.' * node.level + (node.module or ''), here)
            names = [f'{base}.{alias.name}' for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            continue
        for top, *rest in (name.split('.') for name in names):
            if top == package.__name__:
                yield rest[0]


@pytest.mark.parametrize('path', FILES, ids=str)
def test_imports_point_down(path):
    layer = Path(path.parts[0]).stem
    assert set(imported_layers(path)) <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_functions_use_the_public_contract_of_a_decoder():
    private = {
        name
        for name in vars(package.FactorDecoder)
        if name.startswith('_') and not name.startswith('__')
    }
    used = {
        node.attr
        for path in (ROOT / 'functional').glob('*.py')
        for node in ast.walk(ast.parse(path.read_text('utf-8')))
        if isinstance(node, ast.Attribute)
    }
    assert private and not private & used


def test_training_loads_only_the_plugin():
    loaded = run_python("""
        import sys, torch
        from torch_geometric.nn import GAE, GCN
        import pyg_cutoff_decoders as package

        def show():
            heavy = 'networkx', 'scipy.optimize'
            upper = 'evidence', 'predictor'
            own = (f'{package.__name__}.{name}' for name in upper)
            print(sum(name in sys.modules for name in (*heavy, *own)))

        edges = package.graphs.grid([3, 3]).edge_index
        model = GAE(GCN(9, 4, 1), package.CutoffDecoder(4))
        optimizer = torch.optim.Adam(model.parameters())
        z = model.encode(torch.eye(9), edges)
        losses = [x for x in package.__all__ if x.endswith('_loss')]
        losses = [getattr(package, x)(model.decoder, z, edges) for x in losses]
        sum(losses, model.recon_loss(z, edges)).backward()
        optimizer.step()
        package.top_links(model.decoder, z, 2, exclude=edges)
        assert set(package.__all__) <= set(dir(package))
        print(len(losses))
        show()
        from pyg_cutoff_decoders import *
        assert fit_links is package.fit_links
        import networkx
        assert len(EdgeSet(networkx.path_graph(3))) == 4
        show()
    """)
    assert loaded.split() == ['4', '0', '4']


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'fit_link'"):
        _ = package.fit_link
