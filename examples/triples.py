"""The knowledge graphs of the examples."""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument(
        '--dataset',
        help='a folder in ROOT/knowledge_graphs of {train,valid,test}.txt.gz,'
        ' one "head relation tail" of ids a line (default: built-in families)',
    )
    parser.add_argument('--device', default='cpu')
    parser.add_argument('--seed', type=int, default=0)


def families(count: int = 12) -> torch.Tensor:
    """Triples of spouse, parent, child, sibling and grandparent."""
    rng, found, people = random.Random(0), [], 0
    for _ in range(count):
        couples, people = [((people, people + 1), ())], people + 2
        for couple, elders in couples:
            found += [(couple[0], 0, couple[1]), (couple[1], 0, couple[0])]
            children = range(people, people + rng.randint(2, 4))
            people = children.stop
            for child in children:
                found += [(parent, 1, child) for parent in couple]
                found += [(child, 2, parent) for parent in couple]
                found += [(child, 3, x) for x in children if x != child]
                found += [(elder, 4, child) for elder in elders]
                if not elders:
                    couples.append(((child, people), couple))
                    people += 1
    rng.shuffle(found)
    return torch.tensor(found)


def load(root: Path, dataset: str | None) -> tuple[list[Data], int, int]:
    """The training, validation and test triples, and the numbers of nodes and
    of relations."""
    if dataset is None:
        parts = families().tensor_split([-400, -200])
    else:
        folder = root / 'knowledge_graphs' / dataset
        parts = [
            torch.from_numpy(np.loadtxt(folder / f'{name}.txt.gz', np.int64))
            for name in ('train', 'valid', 'test')
        ]
    heads, relations, tails = (torch.cat(parts).amax(dim=0) + 1).tolist()
    nodes = max(heads, tails)
    splits = [
        Data(
            edge_index=x.T[[0, 2]], edge_type=x[:, 1].clone(), num_nodes=nodes
        )
        for x in parts
    ]
    return splits, nodes, relations


def with_reverses(data: Data, num_relations: int) -> Data:
    """Each triple, and its reverse under a relation of its own."""
    index, types = data.edge_index, data.edge_type
    return Data(
        edge_index=torch.cat([index, index.flip(0)], dim=1),
        edge_type=torch.cat([types, types + num_relations]),
        num_nodes=data.num_nodes,
    )


def joined(parts: list[Data]) -> Data:
    return Data(
        edge_index=torch.cat([part.edge_index for part in parts], dim=1),
        edge_type=torch.cat([part.edge_type for part in parts]),
        num_nodes=parts[0].num_nodes,
    )
