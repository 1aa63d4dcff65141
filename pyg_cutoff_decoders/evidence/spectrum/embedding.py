"""The spectrum of a graph, as a decoder and its embeddings."""

from typing import Any

import torch
from torch import Tensor

from ...decoders.cutoff import CutoffDecoder
from ...edges.edge_set import EdgeSet
from ...edges.folds import hold_back
from ...edges.held_out import LinkKind, admit
from ...edges.seen import Seen
from ...edges.splits import Reader
from ...inputs.checks import check_count
from ...inputs.embeddings import Embedding
from ..base import row_products
from ..calibration import base_rate
from ..fit import fitting
from ..sparse.matrix import adjacency
from .fit import Settings, choose_settings, fit_spectrum

_CPU = torch.device('cpu')
_MOST_REFITS = 5
# The most links on which the logits are scaled.
_MOST_LINKS = 20_000


@torch.compiler.disable
@fitting()
def spectral_embedding(
    graph: Any,
    channels: int = 256,
    *,
    val_edge_index: Any = None,
    seed: int = 0,
) -> tuple[CutoffDecoder, Embedding]:
    r"""Fits a graph autoencoder in closed form, with no training loop.

    .. code-block:: python

        decoder, z = spectral_embedding(train_data, val_edge_index=val_data)
        evaluate_links(decoder, z, test_data)

    The embeddings are the adjacency matrix's eigenvectors of the largest
    eigenvalues of either sign, shrunk as in a ridge regression. Those of
    negative weight are the decoder's negative channels. Validation links
    choose the settings, and how often to refit on the graph plus its likeliest
    links. A logit of 0 is even odds in a balanced sample. Memory is linear in
    the links plus :obj:`channels` times the nodes. See :doc:`/method`.

    Args:
        graph (torch.Tensor or Data): The *training* edges, in any
            :doc:`form </conventions>`. Their types and times are not read, and
            a weight only tells a link from a dislike. A graph that states no
            direction is directed if only some edges have their reverse.
        channels (int, optional): The width of :obj:`z`, or the number of nodes
            if that is lower. (default: :obj:`256`)
        val_edge_index (torch.Tensor or Data, optional): Links outside the
            graph, or a split that is labelled with them. (default: a tenth of
            the graph's, which are put back afterwards)
        seed (int, optional): The seed of all draws. (default: :obj:`0`)

    Returns:
        A :class:`CutoffDecoder` and :obj:`z`, on the device of the graph. For
        a directed or bipartite graph, :obj:`z` is the pair of the sources' and
        the destinations' embeddings.
    """
    channels = check_count(channels, 'channels', 1, 10**6)
    start = Settings(channels, check_count(seed, 'seed', 0, 2**63))
    generator = torch.Generator(_CPU).manual_seed(start.seed)
    reader = Reader()
    edges = reader.edges(graph, 'graph')
    device = edges.edge_index.device
    edges = _with_direction(edges.owned('graph', _CPU))
    if len(adjacency(edges).column) == 0:
        raise ValueError(
            "'graph' must have an edge between two nodes (got none)"
        )
    if val_edge_index is None:
        rest, held = next(hold_back(edges, 0.1, 1, generator), (edges, edges))
    else:
        rest, held = edges, _read_validation(reader, val_edge_index, edges)
    held = held.without_dislikes(False)
    most = start._replace(refits=_MOST_REFITS)
    settings, pairs = choose_settings(rest, held, most, 'auto')
    factors = pairs.factors(settings)
    scale, bias = _log_odds(*factors, held, generator)
    if rest is not edges:
        pairs = fit_spectrum(edges, settings, 'auto')

    weights, order = pairs.weights(settings).sort(descending=True)
    length = (scale * weights.abs()).sqrt()
    z = [
        pairs.vectors(settings, end)[:, order] * length
        for end in range(len(pairs.rows))
    ]
    decoder = CutoffDecoder(
        len(weights), negative_channels=int((weights < 0).sum())
    )
    decoder.bias = bias
    z = [x.to(device) for x in z]
    return decoder.to(device).eval(), z[0] if len(z) == 1 else (z[0], z[1])


def _with_direction(graph: EdgeSet) -> EdgeSet:
    graph.check_direction('graph')
    directed = graph.directed
    if directed is None:
        directed = not graph.bipartite and graph.reciprocity() == 'some'
    return graph.replace(
        directed=directed, bipartite=bool(graph.bipartite), edge_type=None
    )


def _read_validation(reader: Reader, given: Any, graph: EdgeSet) -> EdgeSet:
    name = 'val_edge_index'
    split = reader.labelled(given, name)
    split.links.index_within(name, *graph.shape, split.links.edge_index.device)
    links = split.links.replace(
        stated_size=graph.shape,
        bipartite=graph.bipartite,
        directed=graph.directed,
        edge_type=None,
        time=None,
    ).owned(name, _CPU)
    seen = Seen(graph, "'spectral_embedding'")
    kind = LinkKind.of(graph, False)
    return admit(split._replace(links=links), name, seen, kind).links


def _log_odds(
    left: Tensor, right: Tensor, held: EdgeSet, generator: torch.Generator
) -> tuple[float, float]:
    """Returns the factor and the shift that make scores the log odds of the
    links ``held`` against as many random pairs."""
    links = held.edge_index[:, :: 1 + len(held) // _MOST_LINKS]
    draws = torch.empty_like(links).random_(generator=generator)
    others = draws % links.new_tensor(held.shape)[:, None]
    scale, bias = base_rate(
        *(row_products(left, right, x, 'auto') for x in (links, others))
    )
    # At 0, the few links of a small graph would erase the ranking.
    return max(scale, 0.1), bias
