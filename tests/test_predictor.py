"""`LinkPredictor`, and its file."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import CASES, close, perturb, run_python
from problems import problem
from test_path_decoder import TERMS, with_term

from pyg_cutoff_decoders import (
    CutoffDecoder,
    LinkPredictor,
    PathDecoder,
    RelationalDecoder,
    evaluate_links,
    graphs,
    top_links,
)

pytestmark = pytest.mark.filterwarnings('ignore:.*padded')
DATA = Path(__file__).parent / 'data'


def check_answers(p, tmp_path):
    built = LinkPredictor(p.decoder, p.z, p.exclude)
    built.save(tmp_path / 'p.pt')
    device, links = p.edge_index.device, p.edge_index[:, :30]
    loaded = LinkPredictor.load(tmp_path / 'p.pt', device)
    both = torch.cat([p.exclude, p.edge_index], dim=1)
    index = top_links(p.decoder, p.z, p.logits.size(1), exclude=p.exclude)[1]
    new = links[:, (index[links[0]] == links[1, :, None]).any(dim=1)]
    expected = evaluate_links(
        p.decoder, p.z, new, exclude=p.exclude, side='both'
    )
    for predictor in built, loaded, copy.deepcopy(built):
        close(
            predictor.top_links(None, 5),
            top_links(p.decoder, p.z, 5, exclude=p.exclude),
        )
        some = {'candidates': range(0, 20, 2)}
        close(
            predictor.top_links([3, 1, 3], 4, exclude=p.edge_index, **some),
            top_links(
                p.decoder, p.z, 4, nodes=[3, 1, 3], exclude=both, **some
            ),
        )
        close(predictor.score(links), p.logits[tuple(links)].detach())
        found = predictor.evaluate(links, side='both')
        assert (
            found.ranks.equal(expected.ranks) and found.ndcg == expected.ndcg
        )


@pytest.mark.parametrize(
    'name, kind',
    [(name, 'plain') for name in [*CASES, 'stock']]
    + [('directed', 'bipartite')],
)
def test_every_decoder(name, kind, device, tmp_path):
    check_answers(problem(name, kind, device, 40), tmp_path)


@pytest.mark.parametrize(
    'term, kind', [x for x in TERMS if x[1] != 'shuffled']
)
def test_every_sparse_term(term, kind, device, tmp_path):
    check_answers(with_term(term, kind, device), tmp_path)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_later_changes_do_not_reach_it(dtype):
    edges, z = graphs.grid([5, 5]).edge_index, torch.randn(25, 4, dtype=dtype)
    decoder = PathDecoder(edges, 25, CutoffDecoder(4, noise=1.0)).to(dtype)
    predictor = LinkPredictor(decoder, z, edges)
    before = predictor.top_links(None, 3)
    perturb(decoder).set_graph([[0], [1]], 25).scale = 7.0
    z.zero_(), edges.zero_()
    assert all(map(torch.equal, predictor.top_links(None, 3), before))
    assert before[0].dtype == dtype and decoder.training


def test_threads_share_one_row_and_one_predictor(threads):
    threads(3)
    z = torch.randn(100_000, 32).mul(0.4).round()  # With many ties.
    edges = torch.randint(len(z), (2, 300_000))
    decoder = PathDecoder(
        edges,
        len(z),
        CutoffDecoder(32),
        directed=False,
        heuristic='common_neighbors',
    )
    predictor = LinkPredictor(decoder, z, edges)
    with ThreadPoolExecutor(8) as pool:
        found = list(
            pool.map(lambda i: predictor.top_links([i], 50), range(24))
        )
    expected = top_links(decoder, z, 50, nodes=range(24), exclude=edges)
    for parts, whole in zip(zip(*found, strict=True), expected, strict=True):
        assert torch.cat(parts).equal(whole)


def line(labels=None):
    z = torch.tensor([[1.0], [2.0], [3.0], [4.0]])
    return LinkPredictor(CutoffDecoder(1), z, [[0], [3]], labels=labels)


@pytest.mark.parametrize(
    'labels',
    [
        ['007', '7', 7, ' é\n\ud800'],
        [2**70, -1, 0, 5],
        [(0, ('a', 1)), (0, 1), 1.5, None],
        np.array(['a', 'b', 'c', 'NaN']),
        torch.tensor([9, 8, 7, 6]),
        [np.int64(k) for k in (3, 2, 1, 0)],
        None,
    ],
    ids=range(7),
)
def test_labels_are_kept(labels, tmp_path):
    line(labels).save(tmp_path / 'p.pt')
    names = range(4) if labels is None else labels
    for predictor in line(labels), LinkPredictor.load(tmp_path / 'p.pt'):
        assert predictor.labels == list(names)
        assert predictor.suggest(names[0], 10**12) == [
            (names[2], 3),
            (names[1], 2),
        ]
        for unknown in 'unknown', 4, '0', -2:
            with pytest.raises(KeyError, match=f'such as .*got {unknown!r}'):
                predictor.suggest(unknown)


def test_labels_of_two_sides():
    z = torch.tensor([[1.0], [-1.0]]), torch.tensor([[1.0], [2.0], [3.0]])
    labels = ['a', 'b'], ['b', 'x', 'y']
    predictor = LinkPredictor(CutoffDecoder(1), z, labels=labels)
    predictor = pickle.loads(pickle.dumps(predictor))
    assert (
        predictor.suggest('b', 1) == [('b', -1)] and predictor.labels == labels
    )
    with pytest.raises(ValueError, match='pair of lists'):
        LinkPredictor(CutoffDecoder(1), z, labels=[1, 2, 3])


@pytest.mark.parametrize(
    'call, error, message',
    [
        (lambda: line([1, 2]), ValueError, '4 entries'),
        (lambda: line([1, 2, 1, 3]), ValueError, 'distinct'),
        (lambda: line({1, 2, 3, 4}), TypeError, 'in order'),
        (lambda: line().suggest(0, 0), ValueError, "'k' must be at least"),
        (lambda: line().top_links([4], 1), IndexError, "'nodes'"),
        (lambda: line().score([[0], [4]]), IndexError, 'edge_index'),
        (
            lambda: LinkPredictor(
                RelationalDecoder(2, 1), torch.ones(2, 1)
            ).suggest(0),
            TypeError,
            "'relation' is missing",
        ),
        (
            lambda: LinkPredictor(CutoffDecoder(1), torch.ones(2, 1) / 0),
            ValueError,
            'NaN or infinity',
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize('kind', ['undirected', 'directed', 'bipartite'])
def test_version_1_opens(kind):
    predictor = LinkPredictor.load(DATA / f'predictor_{kind}_v1.pt')
    logits, index = torch.load(DATA / 'predictor_answers_v1.pt')[kind]
    close(predictor.top_links(None, 3), (logits, index))


def test_a_new_process_answers_alike():
    path = DATA / 'predictor_undirected_v1.pt'
    out = run_python(f"""
        from pyg_cutoff_decoders import LinkPredictor
        print(LinkPredictor.load({str(path)!r}).suggest('n3'))
    """)
    assert out.strip() == str(LinkPredictor.load(path).suggest('n3'))


@pytest.mark.parametrize(
    'change, message',
    [
        (lambda saved: saved | {'version': 4}, 'newer format version 4'),
        (lambda saved: saved | {'left': None}, 'wrong fields'),
        (lambda saved: saved | {'known': saved['known'] + 99}, 'wrong fields'),
        (lambda saved: saved | {'labels': ['[1]']}, 'wrong fields'),
        (
            lambda saved: saved | {'paths': saved['paths'] | {'fitted': {}}},
            'wrong fields',
        ),
        (lambda _: torch.load(DATA / 'grid_3x4_v1.pt'), 'no link predictor'),
    ],
)
def test_a_wrong_file(change, message, tmp_path):
    saved = torch.load(DATA / 'predictor_undirected_v1.pt')
    torch.save(change(saved), tmp_path / 'p.pt')
    with pytest.raises(ValueError, match=message):
        LinkPredictor.load(tmp_path / 'p.pt')


def test_a_failed_save_and_a_cut_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError('No space left on device')

    line(list('abcd')).save(path := tmp_path / 'p.pt')
    with pytest.raises(TypeError, match="got a 'frozenset'"):
        line([frozenset([k]) for k in range(4)]).save(path)
    monkeypatch.setattr(os, 'fsync', full_disk)
    with pytest.raises(OSError, match='No space'):
        line().save(path)
    assert LinkPredictor.load(path).labels == list('abcd')
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match='truncated'):
        LinkPredictor.load(path)
