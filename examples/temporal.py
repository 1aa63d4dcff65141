"""Predicts the next events of a `TemporalData`, each from those before it.
Then predicts next week's purchases from a shop's log of actions."""

import argparse

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import TemporalData
from torch_geometric.datasets import JODIEDataset

from pyg_cutoff_decoders import (
    HistoryDecoder,
    evaluate_links,
    fit_links,
    top_links,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    '--dataset',
    help="one of JODIE's, such as wikipedia (default: made-up messages)",
)
parser.add_argument('--root', default='data/JODIE')
args = parser.parse_args()


def messages(count: int = 3000, people: int = 300) -> TemporalData:
    """Returns a stream in which most messages answer a recent one."""
    torch.manual_seed(0)
    pairs = torch.randint(people, (count, 2))
    for k in range(5, count):
        if torch.rand([]) < 0.7:
            pairs[k] = pairs[k - int(torch.randint(1, 6, []))].flip(0)
    src, dst = pairs[pairs[:, 0] != pairs[:, 1]].T
    return TemporalData(src, dst, t=torch.arange(len(src)))


if args.dataset is None:
    data = messages()
else:
    data = JODIEDataset(args.root, args.dataset)[0]
train, _, test = data.train_val_test_split(val_ratio=0.15, test_ratio=0.15)
# JODIE numbers its users and its items in one range. Only items compete.
candidates = data.dst.unique()

found = {}
for heuristic in 'recently_popular', 'last_contact', None:
    # The fit sees the training events alone. A score then reads all events
    # before its own time.
    decoder = HistoryDecoder(train, heuristic=heuristic).set_graph(data)
    metrics = evaluate_links(decoder, None, test, candidates=candidates)
    found[heuristic or 'fitted'] = round(metrics.mrr, 3)
print(f'Test MRR: {found}')

source = int(data.src[-1])
_, index = top_links(decoder, None, 3, nodes=[source], candidates=candidates)
print(f'Node {source} is most likely to turn next to {index[0].tolist()}')


def shop_log(visits: int = 3000) -> pd.DataFrame:
    """Returns views of items, some of which are put in a cart within a day.
    Most of those are bought within a week."""
    rng = np.random.default_rng(0)
    views = pd.DataFrame({
        'user': rng.integers(200, size=visits),
        'action': 'view',
        'item': [f'item {k}' for k in rng.zipf(1.2, visits) % 300],
        'when': pd.Timestamp('2024') + pd.to_timedelta(range(visits), 'h'),
    })  # fmt: skip
    carts = views.sample(frac=0.3, random_state=0).assign(action='cart')
    carts['when'] += pd.to_timedelta(rng.integers(24, size=len(carts)), 'h')
    buys = carts.sample(frac=0.8, random_state=0).assign(action='buy')
    buys['when'] += pd.to_timedelta(rng.integers(1, 8, len(buys)), 'D')
    log = pd.concat([views, carts, buys])
    return log[log.when <= views.when.max()]


predictor = fit_links(
    shop_log(), source='user', relation='action', target='item', time='when',
    bipartite=True, repeats=True, horizon='7D', time_limit=20,
)  # fmt: skip
top = predictor.suggest_all(k=1, relation='buy').nlargest(3, 'logit')
print('The likeliest purchases of the next week:')
print(top.to_string(index=False))
print(predictor.explain(top.user.iloc[0], top['item'].iloc[0], relation='buy'))
