"""An R-GCN in a GAE, which predicts typed edges, and what rules add to it."""

import argparse
import copy

import torch
from complex_embeddings import add_arguments, joined, load, with_reverses
from torch_geometric.nn import GAE, RGCNConv

from pyg_cutoff_decoders import (
    EdgeSet,
    RelationalDecoder,
    RuleDecoder,
    evaluate_links,
    sampled_loss,
)

parser = argparse.ArgumentParser(description=__doc__)
add_arguments(parser)
parser.add_argument('--channels', type=int, default=40)
parser.add_argument('--epochs', type=int, default=300)


class Encoder(torch.nn.Module):
    def __init__(self, num_nodes: int, channels: int, num_relations: int):
        super().__init__()
        self.nodes = torch.nn.Embedding(num_nodes, channels)
        self.conv = RGCNConv(channels, channels, num_relations, num_blocks=5)

    def forward(self, edge_index: torch.Tensor, edge_type: torch.Tensor):
        return self.conv(self.nodes.weight, edge_index, edge_type)


def main(args: argparse.Namespace) -> dict:
    torch.manual_seed(args.seed)
    splits, num_nodes, num_relations = load(args.root, args.dataset)
    train, valid, test = (part.to(args.device) for part in splits)
    known, every = (
        EdgeSet(train),
        EdgeSet(joined([train, valid, test])),
    )
    messages = with_reverses(train, num_relations)
    model = GAE(
        Encoder(num_nodes, args.channels, 2 * num_relations),
        RelationalDecoder(num_relations, args.channels),
    ).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    best = -1.0
    for epoch in range(1, args.epochs + 1):
        # It learns to predict the triples that it is not shown.
        hidden = torch.rand_like(train.edge_type, dtype=torch.float) < 0.3
        shown = ~hidden.repeat(2)
        z = model.encode(
            messages.edge_index[:, shown], messages.edge_type[shown]
        )
        loss = sampled_loss(
            model.decoder,
            z,
            train.edge_index[:, hidden],
            edge_type=train.edge_type[hidden],
            known=known,
            num_negatives=8,
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if epoch % 20 == 0 or epoch == args.epochs:
            with torch.no_grad():
                z = model.encode(messages.edge_index, messages.edge_type)
            mrr = evaluate_links(model.decoder, z, valid, exclude=known).mrr
            print(
                f'Epoch {epoch:03d}, loss {loss:.4f}, validation MRR {mrr:.4f}'
            )
            if mrr > best:
                best, chosen = mrr, (copy.deepcopy(model.decoder), z)
    model.decoder, z = chosen
    alone = evaluate_links(model.decoder, z, test, exclude=every)
    model.decoder = RuleDecoder(train, decoder=model.decoder).calibrate(
        z, valid
    )
    print(f'The weight of the R-GCN beside the rules: {model.decoder.mix:.2f}')
    found = evaluate_links(model.decoder, z, test, exclude=every, k=10)
    return {'alone': alone.mrr, 'mrr': found.mrr, 'hits': found.hits[10]}


if __name__ == '__main__':
    print(main(parser.parse_args()))
