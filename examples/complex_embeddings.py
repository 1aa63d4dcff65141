"""Free vectors for a knowledge graph, after Lacroix, Usunier and Obozinski
(2018): a softmax over all entities, a relation of its own for each reverse,
and a penalty on the cubes of the moduli."""

import argparse
import copy
import random
import time
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_cutoff_decoders import (
    EdgeSet,
    RelationalDecoder,
    evaluate_links,
    softmax_loss,
)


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


parser = argparse.ArgumentParser(description=__doc__)
add_arguments(parser)
parser.add_argument(
    '--form', default='complex', choices=['complex', 'diagonal']
)
parser.add_argument('--cone', action='store_true')
parser.add_argument('--channels', type=int, default=200)
parser.add_argument('--penalty', type=float, default=0.05)
parser.add_argument('--queries', type=int, default=500, help='in a batch')
parser.add_argument('--epochs', type=int, default=30)
parser.add_argument('--cooldown', type=int, default=0, help='slow last epochs')
parser.add_argument('--minutes', type=float, default=60, help='at most')


def cubes(rows: torch.Tensor, form: str) -> torch.Tensor:
    squares = rows.square()
    if form == 'complex':
        squares = sum(squares.chunk(2, dim=1))
    return (squares * (squares + 1e-20).sqrt()).sum(dim=1)


def main(args: argparse.Namespace, log=print) -> dict:
    torch.manual_seed(args.seed)
    splits, num_nodes, num_relations = load(args.root, args.dataset)
    train, valid, test = (
        with_reverses(part, num_relations).to(args.device) for part in splits
    )
    # Validation does not filter the test triples, and so reads lower.
    known = EdgeSet(joined([train, valid]))
    decoder = RelationalDecoder(
        2 * num_relations, args.channels, form=args.form, cone=args.cone
    ).to(args.device)
    z = torch.empty(num_nodes, args.channels, device=args.device)
    for vectors in z.requires_grad_(), decoder.rel_emb:
        torch.nn.init.normal_(vectors, std=1e-3)
    optimizer = torch.optim.Adagrad([z, *decoder.parameters()], lr=0.1)
    # The triples of one head and relation share a row of logits, so they go
    # into one batch.
    queries = torch.stack([train.edge_index[0], train.edge_type])
    queries, query = queries.unique(dim=1, return_inverse=True)

    best, start = {'valid': -1.0}, time.perf_counter()
    for epoch in range(1, args.epochs + 1):
        if epoch > args.epochs - args.cooldown:
            optimizer.param_groups[0]['lr'] *= 0.4
        batch = (
            torch.randperm(queries.size(1), device=z.device)[query]
            // args.queries
        )
        for part in batch.argsort().split(batch.bincount().tolist()):
            index, types = train.edge_index[:, part], train.edge_type[part]
            loss = softmax_loss(
                decoder,
                z,
                index,
                edge_type=types,
                filtered=False,
                side='destination',
            )
            penalty = 0
            for vectors, ids in (z, index), (decoder.rel_emb, types):
                ids, uses = ids.unique(return_counts=True)
                penalty += (
                    cubes(vectors.index_select(0, ids), args.form) * uses
                ).sum()
            optimizer.zero_grad()
            (loss + args.penalty * penalty / len(part)).backward()
            optimizer.step()
        mrr = evaluate_links(
            decoder, z, valid, exclude=known, side='destination'
        ).mrr
        minutes = (time.perf_counter() - start) / 60
        log(f'Epoch {epoch:03d}, {minutes:.1f} min, validation MRR {mrr:.4f}')
        if mrr > best['valid']:
            best = {'valid': mrr, 'epoch': epoch}
            chosen = copy.deepcopy(decoder), z.detach().clone()
        if minutes * (epoch + 1) / epoch > args.minutes:
            break
    found = evaluate_links(
        *chosen, test, exclude=known, k=10, side='destination'
    )
    return best | {
        'mrr': found.mrr,
        'hits': found.hits[10],
        'minutes': minutes,
    }


if __name__ == '__main__':
    print(main(parser.parse_args()))
