"""No module imports itself by way of others."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pyg_cutoff_decoders as package

ROOT = Path(package.__file__).parent


def module_name(path):
    parts = path.relative_to(ROOT.parent).with_suffix('').parts
    return '.'.join(parts).removesuffix('.__init__')


def imports(path, modules):
    """Yields the modules that a file imports, also within a function or only
    for a type checker."""
    here = '.'.join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(ast.parse(path.read_text('utf-8'))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name('.' * node.level + (node.module or ''), here)
            for alias in node.names:
                name = f'{base}.{alias.name}'
                yield name if name in modules else base


def test_the_modules_have_no_import_cycle():
    modules = {module_name(path): path for path in ROOT.rglob('*.py')}
    graph = {name: {*imports(path, modules)} for name, path in modules.items()}
    # This raises a `CycleError` that lists the modules of a cycle.
    order = [*TopologicalSorter(graph).static_order()]
    table, edge_set = (
        order.index(f'{package.__name__}.edges.{name}')
        for name in ('table', 'edge_set')
    )
    assert table < edge_set
