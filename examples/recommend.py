"""From a table of ratings to suggestions, reasons and a file, and on through
a day of service. It needs the extras `tables` and `plots`."""

import argparse
from pathlib import Path

import networkx as nx
import pandas as pd

from pyg_cutoff_decoders import LinkPredictor, fit_links
from pyg_cutoff_decoders.plots import plot_explanation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    '--movielens',
    type=Path,
    help="a folder with MovieLens's ratings.csv and movies.csv "
    '(default: who attended which event, from Davis et al., 1941)',
)
parser.add_argument('--seconds', type=float, default=60)
parser.add_argument('--out', type=Path, default=Path('out'))
args = parser.parse_args()

if args.movielens is None:
    graph = nx.davis_southern_women_graph()
    table = pd.DataFrame(graph.edges, columns=['user', 'item'])
else:
    ratings, films = (
        pd.read_csv(args.movielens / f'{x}.csv') for x in ('ratings', 'movies')
    )
    table = ratings.merge(films, on='movieId')
    table = table.rename(columns={'userId': 'user', 'title': 'item'})

# One user arrives tomorrow, and a tenth of the rows are kept to judge by.
newcomer = table.user.tolist()[0]
test = table.sample(frac=0.1, random_state=0)
rest = table.drop(test.index)
today, tomorrow = rest[rest.user != newcomer], rest[rest.user == newcomer]

predictor = fit_links(
    today,
    source='user',
    target='item',
    bipartite=True,
    time_limit=args.seconds,
)
print(f'The model reads {predictor.chosen}. Its MRR, beside simple rules:')
for name, found in predictor.validation.items():
    if name != predictor.chosen:
        print(f'  {name:20}{found.mrr:.3f}')
args.out.mkdir(parents=True, exist_ok=True)
predictor.save(args.out / 'predictor.pt')

predictor = LinkPredictor.load(args.out / 'predictor.pt')
print(f'\nFor {newcomer}, who is a new customer:')
lists = predictor.suggest_all(3, sources=[newcomer], unknown='new')
print(lists.to_string(index=False))

predictor.add(tomorrow)
print(f"\nAfter the day's {len(tomorrow)} new rows:")
lists = predictor.suggest_all(3, sources=[newcomer])
print(lists.to_string(index=False))
explanation = predictor.explain(newcomer, lists.item[0])
print(f'\n{explanation}')
plot_explanation(explanation).savefig(args.out / 'explanation.png', dpi=100)
print(f'\nOn the rows that it has not seen:\n{predictor.evaluate(test, k=10)}')

sold_out = lists.item[:2].tolist()
print(f'\nWith {sold_out} out of stock:')
lists = predictor.suggest_all(3, sources=[newcomer], exclude=sold_out)
print(lists.to_string(index=False))

leaver = today.user.tolist()[0]
predictor.remove(sources=[leaver]).save(args.out / 'predictor.pt')
print(f'\n{leaver} closed the account, and is erased from the file.')

lists = predictor.suggest_all(k=10, exclude=sold_out)
lists.to_csv(args.out / 'suggestions.csv', index=False)
print(f'Saved the suggestions, a picture and the predictor in {args.out}')
