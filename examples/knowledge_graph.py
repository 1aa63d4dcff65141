"""Free vectors for a knowledge graph, after Lacroix, Usunier and Obozinski
(2018): a softmax over all entities, a relation of its own for each reverse,
and a penalty on the cubes of the moduli."""

import argparse
import copy
import time

import torch
import triples

from pyg_cutoff_decoders import (
    EdgeSet,
    RelationalDecoder,
    evaluate_links,
    softmax_loss,
)

parser = argparse.ArgumentParser(description=__doc__)
triples.add_arguments(parser)
parser.add_argument(
    '--form', default='complex', choices=['complex', 'diagonal']
)
parser.add_argument('--cone', action='store_true')
parser.add_argument('--channels', type=int, default=200)
parser.add_argument('--penalty', type=float, default=0.05)
parser.add_argument('--queries', type=int, default=500, help='in a batch')
parser.add_argument('--epochs', type=int, default=30)
parser.add_argument('--minutes', type=float, default=60, help='at most')


def cubes(rows: torch.Tensor, form: str) -> torch.Tensor:
    squares = rows.square()
    if form == 'complex':
        squares = sum(squares.chunk(2, dim=1))
    return (squares * (squares + 1e-20).sqrt()).sum(dim=1)


def main(args: argparse.Namespace, log=print) -> dict:
    torch.manual_seed(args.seed)
    splits, num_nodes, num_relations = triples.load(args.root, args.dataset)
    train, valid, test = (
        triples.with_reverses(part, num_relations).to(args.device)
        for part in splits
    )
    known = EdgeSet(triples.joined([train, valid]))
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
