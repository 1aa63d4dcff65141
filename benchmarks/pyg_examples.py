"""Runs PyG's own example scripts with the changes that the manual shows.

``--examples`` is the ``examples`` folder of a checkout of PyG. MovieLens and
UMLS stand in for the larger data sets, and some scripts run for fewer epochs.
The script with a neighbour loader needs ``torch-sparse`` or ``pyg-lib``.
"""

import contextlib
import io
import re
import sys
from pathlib import Path
from statistics import mean
from unittest import mock

import numpy as np
import torch
from torch_geometric import datasets, seed_everything
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GCN, MLP
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import negative_sampling

import pyg_cutoff_decoders as package
from pyg_cutoff_decoders import PathDecoder, evaluate_links, top_links

from .common import arguments, header, peak_megabytes, row, run_parts
from .data import load

GUIDE = Path(__file__).parents[1] / 'docs' / 'pyg_examples.md'
#: For each script: its data, its seeds, and what is changed in both runs.
SCRIPTS = {
    'autoencoder.py': ('Cora', 3, {}),
    'link_pred.py': ('Cora', 3, {}),
    'lightgcn.py': ('MovieLens', 1, {}),
    'hetero/bipartite_sage_unsup.py': (
        'MovieLens',
        1,
        {'num_workers=16': 'num_workers=0', 'range(1, 21)': 'range(1, 6)'},
    ),
    'rgcn_link_pred.py': ('UMLS', 1, {'range(1, 10001)': 'range(1, 151)'}),
    'kge_fb15k_237.py': ('UMLS', 1, {}),
}
#: These train another decoder, so the unchanged script has to run too.
RETRAINED = 'autoencoder.py', 'link_pred.py'


def upgraded(source: str, script: str) -> str:
    """Applies the manual's changes to the source of a script."""
    section = GUIDE.read_text().split(f'## `{script}`')[1]
    diff = re.search(r'```diff\n(.*?)```', section, re.S)[1]
    for hunk in diff.split('@@\n'):
        lines = hunk.splitlines(keepends=True)
        old, new = (
            ''.join(line[1:] for line in lines if line[0] != other)
            for other in '+-'
        )
        assert old in source, f'{script} lacks {old!r}'
        source = source.replace(old, new, 1) if old else source + new
    return source


class OneGraph(list):
    def __init__(self, graph, **attributes):
        super().__init__([graph])
        vars(self).update(attributes)


def stand_ins(root: Path) -> dict:
    """Replacements for the data set classes that the scripts import."""
    planetoid = datasets.Planetoid

    def movielens(item):
        path = root / 'tables/ml-latest-small/ratings.tsv.xz'
        ids = torch.from_numpy(np.loadtxt(path, usecols=(0, 1))).T
        index = torch.stack([x.unique(return_inverse=True)[1] for x in ids])
        sizes = (index.amax(dim=1) + 1).tolist()
        data = HeteroData()
        data['user'].num_nodes, data[item].num_nodes = sizes
        return data, index[:, torch.randperm(index.size(1))]

    def taobao(_):
        data, index = movielens('item')
        data['user', 'to', 'item'].edge_index = index
        data['category'].num_nodes = 1
        data['item', 'to', 'category'].edge_index = index[:, :0]
        return OneGraph(data)

    def amazon(_):
        data, index = movielens('book')
        test, train = index.tensor_split([index.size(1) // 5], dim=1)
        data['user', 'rates', 'book'].edge_index = train
        data['user', 'rates', 'book'].edge_label_index = test
        data['book', 'rated_by', 'user'].edge_index = train.flip(0)
        return OneGraph(data)

    def triples(split):
        path = root / f'knowledge_graphs/UMLS/{split}.txt.gz'
        rows = torch.from_numpy(np.loadtxt(path, dtype=np.int64)).T
        return rows[[0, 2]], rows[1]

    def knowledge_graph(_, split):
        index, types = triples(split.replace('val', 'valid'))
        return OneGraph(Data(None, index, edge_type=types, num_nodes=135))

    def with_reverses(*_):
        data = Data(num_nodes=135)
        for split in 'test', 'valid', 'train':
            index, types = triples(split)
            data[f'{split}_edge_index'], data[f'{split}_edge_type'] = (
                index,
                types,
            )
        data.edge_index = torch.cat([index, index.flip(0)], dim=1)
        data.edge_type = torch.cat([types, types + 46])
        return OneGraph(data, num_relations=92)

    return {
        'Planetoid': lambda _, *args, **kwargs: planetoid(
            root / 'Planetoid', *args, **kwargs
        ),
        'Taobao': taobao,
        'AmazonBook': amazon,
        'FB15k_237': knowledge_graph,
        'RelLinkPredDataset': with_reverses,
    }


def run(root: Path, source: str, script: str, seed: int) -> tuple[dict, tuple]:
    """Runs a script. Returns its variables, and the arguments of its last
    call of ``evaluate_links``."""
    argv = [script] + ['--model', 'transe'] * script.startswith('kge')
    scope = {'__file__': script, '__name__': '__main__'}
    seed_everything(seed)
    with (
        mock.patch.multiple(datasets, **stand_ins(root)),
        mock.patch.object(sys, 'argv', argv),
        mock.patch.object(package, 'evaluate_links') as judge,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        exec(compile(source, script, 'exec'), scope)
    return scope, judge.call_args


def measure(args, script: str, seed: int) -> list:
    """The metrics of the script, of its model with our decoder, of our term
    alone, and of the two together."""
    source = (args.examples / script).read_text()
    for old, new in SCRIPTS[script][2].items():
        assert old in source, f'{script} lacks {old!r}'
        source = source.replace(old, new)
    (decoder, z, *rest), options = run(
        args.root, upgraded(source, script), script, seed
    )[1]
    inner, both = (
        evaluate_links(x, z, *rest, **options)
        for x in (decoder.decoder, decoder)
    )
    decoder.mix, decoder.scale = 0, 1
    alone, own = evaluate_links(decoder, z, *rest, **options), inner
    if script in RETRAINED:
        scope = run(args.root, source, script, seed)[0]
        model, train = scope['model'], scope['train_data']
        z = model.encode(train.x, train.edge_index)
        own = evaluate_links(model.decode, z, scope['test_data'])
    return [own, inner, alone, both]


def cells(runs: list[list]) -> list[str]:
    return [
        f'{100 * mean(x.mrr for x in column):.1f} / '
        f'{100 * mean(x.recall[20] for x in column):.1f}'
        for column in zip(*runs, strict=True)
    ]


def scripts(args):
    """Prints MRR / Recall@20."""
    header(
        'Script',
        'Data',
        'As it is',
        'With our decoder',
        'Counts alone',
        'Upgraded',
    )
    for script in args.scripts or SCRIPTS:
        data, seeds, _ = SCRIPTS[script]
        runs = [measure(args, script, seed) for seed in range(seeds)]
        row(f'`{script}`', data, *cells(runs))


class PairMLP(torch.nn.Module):
    """An MLP on the product of a pair's embeddings."""

    def __init__(self, channels):
        super().__init__()
        self.mlp = MLP([channels, channels, 1], norm=None)

    def forward(self, z, pairs):
        return self.mlp(z[pairs[0]] * z[pairs[1]]).view(-1)


def mlp(args):
    """A GCN under an MLP on Cora, with the epoch chosen by validation AUC."""
    runs = []
    for seed in range(3):
        seed_everything(seed)
        split = RandomLinkSplit(0.05, 0.1, is_undirected=True)
        train, val, test = split(load(args.root, 'Cora'))
        x, edges = train.x.to_sparse_csr(), train.edge_index
        encoder, decoder = GCN(x.size(1), 64, 2, 32), PairMLP(32)
        weights = [*encoder.parameters(), *decoder.parameters()]
        optimizer, best = torch.optim.Adam(weights, lr=0.01), (0,)
        for _ in range(100):
            optimizer.zero_grad()
            z, others = encoder(x, edges), negative_sampling(edges, len(x))
            auc = evaluate_links(decoder, z, val, neg_edge_index=val).auc
            if auc > best[0]:
                best = (
                    auc,
                    z.detach(),
                    {k: v.clone() for k, v in decoder.state_dict().items()},
                )
            logits = torch.cat([-decoder(z, edges), decoder(z, others)])
            torch.nn.functional.softplus(logits).mean().backward()
            optimizer.step()
        decoder.load_state_dict(best[2])
        both = PathDecoder(train, decoder=decoder).calibrate(best[1], val)
        judged = (
            (decoder, best[1]),
            (PathDecoder(train), None),
            (both, best[1]),
        )
        runs.append([evaluate_links(*model, test) for model in judged])
    header('MLP', 'Paths alone', 'MLP and paths')
    row(*cells(runs))

    z, edges = torch.randn(20_000, 32), torch.randint(20_000, (2, 100_000))
    decoder = PathDecoder(edges, len(z), PairMLP(32), directed=False)
    top_links(decoder, z, 10, nodes=[0])
    memory = peak_megabytes(lambda: top_links(decoder, z, 10), 'cpu')
    print(f'\ntop_links for all of 20,000 nodes: {memory:.0f} MB')


PARTS = {'scripts': scripts, 'mlp': mlp}

if __name__ == '__main__':
    parser = arguments(__doc__, PARTS)
    parser.add_argument('--examples', type=Path, default='examples')
    parser.add_argument('--scripts', nargs='*', choices=SCRIPTS)
    run_parts(parser, PARTS)
