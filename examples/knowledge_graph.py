"""Completes a knowledge graph that is a table of names, and says why."""

import argparse
import random

import pandas

from pyg_cutoff_decoders import fit_links

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    '--table',
    help='a CSV file with the columns head, relation and tail '
    '(default: built-in families)',
)
parser.add_argument('--seconds', type=float, default=60, help='at most')


def families(count: int = 8) -> pandas.DataFrame:
    """Returns three generations of each of ``count`` families."""
    rng = random.Random(0)
    facts = []
    for family in range(count):
        couples = [((f'Ada {family}', f'Ben {family}'), ())]
        for couple, elders in couples:
            facts.append((couple[0], 'married to', couple[1]))
            children = [f'{couple[0]}.{k}' for k in range(rng.randint(2, 3))]
            for child in children:
                facts += [(x, 'parent of', child) for x in couple]
                facts += [(x, 'grandparent of', child) for x in elders]
                facts += [
                    (x, 'sibling of', child) for x in children if x < child
                ]
                if not elders:
                    couples.append(((child, f'Partner of {child}'), couple))
    return pandas.DataFrame(facts, columns=['head', 'relation', 'tail'])


def main(args: argparse.Namespace) -> dict:
    facts = pandas.read_csv(args.table) if args.table else families()
    facts = facts.drop_duplicates(['head', 'relation', 'tail'])
    test = facts.sample(frac=0.1, random_state=0)
    predictor = fit_links(
        facts.drop(test.index),
        source='head',
        relation='relation',
        target='tail',
        directed=True,
        time_limit=args.seconds,
    )
    found = predictor.evaluate(test, k=10)
    print(predictor)

    head, relation, tail = test.iloc[0][['head', 'relation', 'tail']]
    best = predictor.suggest(head, 3, relation=relation)
    print(f'{head}, {relation}: {best}')
    print(predictor.explain(head, tail, relation=relation, k=3))
    predictor.add(test)  # New facts and entities count at once.
    return {'mrr': found.mrr, 'hits': found.hits[10]}


if __name__ == '__main__':
    print(main(parser.parse_args()))
