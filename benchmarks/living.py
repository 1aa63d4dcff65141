"""The speed of a predictor in service, on Gowalla's million links."""

import statistics
from functools import partial

import numpy as np
import pandas as pd
import torch

from pyg_cutoff_decoders import fit_links

from .common import seconds
from .data import gowalla
from .tables import table

CALLS = {
    'suggest': '`suggest`, which finds {recall:.1%} of the full top tens',
    'blocking': '`suggest`, without the 1,000 most popular places',
    'suggest_all': '`suggest_all`, for each user',
    'explain': '`explain`',
    'add': '`add` of 1,000 rows, and the next `suggest`',
    'remove': '`remove` of 1,000 rows, and the next `suggest`',
    'erase': '`remove` of a user, and the next `suggest`',
}


def measure(predictor, visits):
    """Returns the median seconds of each of the `CALLS`. They take turns, so
    noise hits all alike. An edit leaves some work to the next request."""
    rng = np.random.default_rng(0)
    users, places = predictor.labels
    popular = visits.place.value_counts().index[:1000].tolist()
    times = {name: [] for name in CALLS}

    def edit(change):
        change()
        predictor.suggest(users[0])

    asked = rng.choice(users, 200).tolist()
    for user, place in zip(asked, rng.choice(places, 200), strict=True):
        suggest = partial(predictor.suggest, user)
        times['suggest'].append(seconds(suggest))
        times['blocking'].append(seconds(partial(suggest, exclude=popular)))
        times['explain'].append(
            seconds(partial(predictor.explain, user, place))
        )
    some = users[::10]
    took = seconds(partial(predictor.suggest_all, sources=some))
    times['suggest_all'].append(took / len(some))

    for user in users[-9:]:
        sources = rng.choice(users[:-9], 1000).tolist()
        sources[:10] = (f'new {user} {k}' for k in range(10))
        rows = pd.DataFrame(
            {'user': sources, 'place': rng.choice(places, 1000)}
        )
        changes = {
            'add': partial(predictor.add, rows),
            'remove': partial(predictor.remove, rows),
            'erase': partial(predictor.remove, sources=[user]),
        }
        for name, change in changes.items():
            times[name].append(seconds(partial(edit, change)))
    return {name: statistics.median(x) for name, x in times.items()}


def recall(predictor):
    """Returns the share of the top tens among all places that the near lists
    have too, for 100 users."""
    users = predictor.labels[0]
    users = users[:: len(users) // 100][:100]
    near = predictor.suggest_all(10, sources=users)
    full = predictor.suggest_all(101, sources=users).query('rank <= 10')
    return len(near.merge(full, on=['user', 'place'])) / len(full)


def calls(root):
    *parts, _ = gowalla(root)
    index = torch.cat(parts, dim=1).numpy()
    visits = pd.DataFrame({'user': index[0], 'place': index[1]}).astype(str)
    predictor = fit_links(
        visits, source='user', target='place', bipartite=True
    )
    return {'recall': recall(predictor)} | measure(predictor, visits)


@table('speed')
def serving(run):
    [found] = run(calls)
    yield "On Gowalla's million links", 'Milliseconds'
    for name, title in CALLS.items():
        yield title.format(**found), f'{1e3 * found[name]:.3g}'
