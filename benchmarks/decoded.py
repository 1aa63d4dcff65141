"""What the one-line change does to the decoded edges, and to clusters."""

from statistics import mean

import torch
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from torch_geometric.nn import GAE

from pyg_cutoff_decoders import decode_edges

from .data import load
from .link_models import GCN
from .links import DECODERS, WIDTH
from .tables import percent, select, table


def whole_graph(root, graph, decoder, seed):
    data = load(root, graph)
    model = GAE(GCN(data, WIDTH), DECODERS[decoder]())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(400):
        optimizer.zero_grad()
        model.recon_loss(model.encode(), data.edge_index).backward()
        optimizer.step()
    z = model.encode().detach()
    clusters = KMeans(len(data.y.unique()), n_init=10, random_state=seed)
    return {
        'true': data.num_edges // 2,
        'edges': decode_edges(model.decoder, z).size(1) // 2,
        'nmi': normalized_mutual_info_score(data.y, clusters.fit_predict(z)),
    }


@table('results')
def decoded_edges(run):
    yield 'Graph', 'Edges', 'Decoded: stock', 'cutoff', 'NMI: stock', 'cutoff'
    for graph in 'Cora', 'CiteSeer':
        found = run(
            whole_graph, graph=[graph], decoder=DECODERS, seed=range(3)
        )
        edges = (mean(select(found, 'edges', decoder=x)) for x in DECODERS)
        nmi = (select(found, 'nmi', decoder=x) for x in DECODERS)
        yield graph, found[0]['true'], *map(round, edges), *map(percent, nmi)
