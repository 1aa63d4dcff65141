"""Imports point down."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import pyg_cutoff_decoders as package

ROOT = Path(package.__file__).parent
# From the bottom up.
LAYERS = [
    'storage', 'kernels', 'inputs', 'edges', 'pairs', 'ops', 'terms',
    'decoders', 'functional', 'graphs', 'transforms', 'embedding', 'bounds',
    'predictor', 'models', 'plots',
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
