"""The runner that measures the manual's tables and writes its pages."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.__main__ import load_tables
from benchmarks.tables import CHECKOUT, TABLES, Runner, markdown, select, write


def test_a_failed_run_resumes_without_its_finished_cells(tmp_path):
    measured, broken = [], {2}

    def cell(root, seed):
        measured.append(seed)
        if seed in broken:
            raise RuntimeError('lost')
        return {'square': seed**2}

    def run():
        args = Namespace(root=None, out=tmp_path, pages=None, device='cpu')
        with ThreadPoolExecutor(1) as pool:
            return Runner(pool, args)(cell, seed=range(3))

    with pytest.raises(RuntimeError, match='lost'):
        run()
    broken.clear()
    assert select(run(), 'square') == [0, 1, 4]
    assert measured == [0, 1, 2, 2]


def test_a_table_replaces_only_what_its_markers_hold(tmp_path):
    form = 'A\n<!-- table: a -->\n{}\n<!-- end -->\n'
    other = '<!-- table: ab -->\nkept\n<!-- end -->\n'
    page = tmp_path / 'page.md'
    page.write_text(form.format('old') + other)
    assert write('a', markdown([['x', 'y'], [1000, 'z']]), tmp_path) == [page]
    written = '| x | y |\n|---|---|\n| 1,000 | z |\n'
    assert page.read_text() == form.format(written) + other


def test_every_table_has_one_place_in_the_manual():
    load_tables()
    pages = (CHECKOUT / 'docs').glob('*.md')
    manual = ''.join(page.read_text(encoding='utf-8') for page in pages)
    places = {name: manual.count(f'<!-- table: {name} -->') for name in TABLES}
    assert places == dict.fromkeys(TABLES, 1)
