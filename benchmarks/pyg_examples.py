"""The models, losses and settings of three of PyG's examples, with their own
decoders and with ours."""

import time
from statistics import mean

import torch
import torch.nn.functional as F
from torch_geometric import seed_everything
from torch_geometric.nn import GAE, GCN, InnerProductDecoder, RGCNConv
from torch_geometric.transforms import NormalizeFeatures, RandomLinkSplit
from torch_geometric.utils import negative_sampling

from examples import knowledge_graph
from pyg_cutoff_decoders import (
    CutoffDecoder,
    PathDecoder,
    RelationalDecoder,
    evaluate_links,
)

from .common import arguments, header, row, run_parts
from .data import load
from .link_runs import auc
from .relations import gathered


def cross_entropy(pos, neg):
    labels = torch.cat([torch.ones_like(pos), torch.zeros_like(neg)])
    return F.binary_cross_entropy_with_logits(torch.cat([pos, neg]), labels)


def link_pred_loss(model, z, pos):
    neg = negative_sampling(pos, len(z), pos.size(1))
    return cross_entropy(*(model.decode(z, x, False) for x in (pos, neg)))


#: The widths, the epochs and the loss.
SCRIPTS = {
    'autoencoder.py': (32, 16, 400, GAE.recon_loss),
    'link_pred.py': (128, 64, 100, link_pred_loss),
}


def on_cora(data, script, ours, seed):
    """AUC, MRR and milliseconds an epoch, for each way to score."""
    seed_everything(seed)
    train, val, test = RandomLinkSplit(0.05, 0.1, True, split_labels=True)(
        data
    )
    hidden, width, epochs, loss = SCRIPTS[script]
    decoder = CutoffDecoder(width) if ours else InnerProductDecoder()
    model = GAE(GCN(data.num_features, hidden, 2, width), decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    held, tested = (
        (x.pos_edge_label_index, x.neg_edge_label_index) for x in (val, test)
    )
    best, took = -1, 0
    for epoch in range(epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        z = model.encode(train.x, train.edge_index)
        loss(model, z, train.pos_edge_label_index).backward()
        took += time.perf_counter() - start
        if epoch % 5 == 0 and (score := auc(decoder, z, *held)) > best:
            state = {k: v.clone() for k, v in decoder.state_dict().items()}
            best, chosen = score, z.detach()
        start = time.perf_counter()
        optimizer.step()
        took += time.perf_counter() - start
    decoder.load_state_dict(state)
    if ours:
        paths = PathDecoder(train, decoder=decoder).calibrate(chosen, held[0])
        rivals = {'`CutoffDecoder`': decoder, 'And `PathDecoder`': paths}
    else:
        counts = PathDecoder(train, heuristic='adamic_adar')
        rivals = {'Adamic-Adar': counts, 'Stock': decoder}
    return {
        name: (
            100 * auc(rival, chosen, *tested),
            100 * evaluate_links(rival, chosen, tested[0], exclude=data).mrr,
            1e3 * took / epochs * (name != 'Adamic-Adar'),
        )
        for name, rival in rivals.items()
    }


def cora(args):
    data = NormalizeFeatures()(load(args.root, 'Cora'))
    header('Script', 'Decoder', 'AUC', 'MRR', 'Epoch (ms)')
    for script in SCRIPTS:
        runs = [
            on_cora(data, script, False, seed)
            | on_cora(data, script, True, seed)
            for seed in range(3)
        ]
        for name in runs[0]:
            cells = zip(*(run[name] for run in runs), strict=True)
            row(f'`{script}`', name, *(f'{mean(x):.1f}' for x in cells))


def on_umls(root, score, width=500, epochs=40):
    """The test MRR, and the seconds of an epoch."""
    seed_everything(0)
    splits, n, relations = knowledge_graph.load(root, 'UMLS')
    index, types = splits[0].edge_index, splits[0].edge_type
    both = knowledge_graph.with_reverses(splits[0], relations)
    graph = both.edge_index, both.edge_type
    nodes = torch.nn.init.xavier_uniform_(
        torch.empty(n, width)
    ).requires_grad_()
    first, second = (
        RGCNConv(width, width, 2 * relations, num_blocks=5) for _ in range(2)
    )
    decoder = RelationalDecoder(relations, width)
    parameters = [
        nodes,
        *torch.nn.ModuleList([first, second, decoder]).parameters(),
    ]
    optimizer = torch.optim.Adam(parameters, lr=0.01)

    def encode(training):
        return second(
            F.dropout(first(nodes, *graph).relu(), 0.2, training), *graph
        )

    start = time.perf_counter()
    for _ in range(epochs):
        optimizer.zero_grad()
        z, end = encode(True), torch.randint(2, [1, len(types)])
        wrong = index.scatter(0, end, torch.randint(n, end.shape))
        loss = cross_entropy(
            *(score(decoder, z, x, types) for x in (index, wrong))
        )
        squares = z.square().mean() + decoder.rel_emb.square().mean()
        (loss + 0.01 * squares).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
    took, known = time.perf_counter() - start, knowledge_graph.joined(splits)
    found = evaluate_links(decoder, encode(False), splits[2], exclude=known)
    return found.mrr, took / epochs


def umls(args):
    header('`rgcn_link_pred.py`', 'MRR', 'Epoch (s)')
    for name, score in (
        ('Its own', gathered),
        ('Ours', RelationalDecoder.forward),
    ):
        row(name, *(f'{x:.3f}' for x in on_umls(args.root, score)))


if __name__ == '__main__':
    parts = {f.__name__: f for f in (cora, umls)}
    run_parts(arguments(__doc__, parts), parts)
