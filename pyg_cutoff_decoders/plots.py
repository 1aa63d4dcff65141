"""Pictures of graphs and decoders. They need the :obj:`plots` extra.

Each function draws on the axes that it is given, or on a new figure, and
returns the figure.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from .decoders.stock import as_factor_decoder
from .edges.edge_set import as_edge_set
from .edges.keys import decode, difference, encode
from .edges.undirected import read_graph
from .functional.decoding import decode_edges
from .functional.report import reconstruction_report
from .inputs.checks import check_count, check_embedding
from .predictor.drawing import plot_explanation

__all__ = [
    'plot_explanation',
    'plot_graph',
    'plot_reconstruction',
    'plot_regions',
    'plot_wrong_pairs',
]

#: More lines than this make a blot, and take minutes to draw.
MAX_LINES = 500_000
# Told apart with any kind of colour vision.
_INK, _FALSE, _MISSING = '#222222', '#d55e00', '#0072b2'


def _axes(ax: Axes | None, width: float = 4.5) -> Axes:
    return ax or plt.subplots(figsize=(width, 4), layout='constrained')[1]


def _positions(edges: Tensor, n: int, pos: Any) -> np.ndarray:
    if pos is None:
        if n > 5000:
            raise ValueError(
                f"'pos' is needed for over 5,000 nodes (got {n:,}), where a "
                f'layout takes too long; pass coordinates of shape [{n}, 2]'
            )
        graph = nx.empty_graph(n)
        graph.add_edges_from(edges.T.tolist())
        whole = 0 < n <= 1000 and nx.is_connected(graph)
        layout = nx.kamada_kawai_layout if whole else nx.spring_layout
        pos = layout(graph, **({} if whole else {'seed': 0}))
    if isinstance(pos, Mapping):
        pos = np.array([pos[node] for node in range(n)]).reshape(n, 2)
    pos = torch.as_tensor(pos).numpy(force=True)
    if pos.shape != (n, 2):
        raise ValueError(
            f"'pos' must have shape [{n}, 2] (got {list(pos.shape)})"
        )
    return pos


def _lines(ax: Axes, pos: np.ndarray, edges: Tensor, **style: Any) -> None:
    ax.add_collection(LineCollection(list(pos[edges.T.numpy()]), **style))


def plot_graph(
    edge_index: Any,
    num_nodes: int | None = None,
    *,
    pos: Any = None,
    ax: Axes | None = None,
) -> Any:
    r"""Draws a graph, without directions.

    Args:
        edge_index (torch.Tensor or Data): The graph, as in
            :func:`~pyg_cutoff_decoders.embed`.
        num_nodes (int, optional): The number of nodes. (default: :obj:`None`)
        pos (torch.Tensor or dict, optional): Coordinates of shape
            :obj:`[N, 2]`, or a NetworkX layout. Past 5,000 nodes it is needed.
            (default: a force-directed layout)
        ax (Axes, optional): Where to draw. (default: :obj:`None`)
    """
    edges, n = read_graph(edge_index, num_nodes)
    pos, ax = _positions(edges, n, pos), _axes(ax)
    _lines(ax, pos, edges.cpu(), colors=_INK, linewidths=0.8, label='right')
    size = min(12, 1500 / max(1, n))
    ax.scatter(pos[:, 0], pos[:, 1], s=size, c=_INK, zorder=3)
    ax.set_axis_off()
    return ax.figure


def plot_reconstruction(
    decoder: InnerProductDecoder,
    z: Tensor,
    edge_index: Any,
    *,
    pos: Any = None,
    logit_threshold: float = 0.0,
    axes: Sequence[Axes | None] | None = None,
) -> Any:
    r"""Draws a graph beside the one that a model decodes, with the false and
    the missing edges marked. If the decoder or the graph is directed, a line
    is right only if both of its directions are. It refuses over 500,000 false
    edges.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder.
        z (torch.Tensor): The embeddings, of shape :obj:`[N, channels]`.
        edge_index (torch.Tensor): The true edges, of shape :obj:`[2, E]`.
        pos (torch.Tensor or dict, optional): As in :func:`plot_graph`.
        logit_threshold (float, optional): A pair is an edge when its logit is
            above this. (default: :obj:`0.0`)
        axes ((Axes, Axes), optional): Where to draw the two graphs. If the
            first is :obj:`None`, the true one is left out.
            (default: :obj:`None`)
    """
    n = len(check_embedding(z, 'z', None, True))
    threshold: Any = {'logit_threshold': logit_threshold}
    report = reconstruction_report(decoder, z, edge_index, **threshold)
    if report.false_positives > MAX_LINES:
        raise ValueError(
            f'The model decodes {report.false_positives:,} false edges, and '
            f"at most {MAX_LINES:,} can be drawn; raise 'logit_threshold'"
        )
    graph = as_edge_set(edge_index, 'edge_index', n)
    symmetric = as_factor_decoder(decoder).symmetric and not graph.directed
    undirected = symmetric or graph.directed is False
    arcs = graph.without_dislikes(symmetric).pair_keys(undirected).cpu()
    i, j = decode_edges(decoder, z, batch=graph.batch, **threshold).cpu()
    found = encode(i, j, n)

    def lines(keys: Tensor) -> Tensor:
        return read_graph(torch.stack(decode(keys, n)), n)[0]

    true = lines(arcs)
    false = lines(difference(found, arcs))
    missing = lines(difference(arcs, found))
    wrong = torch.cat([false, missing], dim=1)
    keys = encode(true[0], true[1], n)
    kept = ~torch.isin(keys, encode(wrong[0], wrong[1], n))
    pos = _positions(true, n, pos)
    if axes is None:
        axes = plt.subplots(1, 2, figsize=(9, 4.5), layout='constrained')[1]
    before, after = axes[0], _axes(axes[1])
    if before is not None:
        plot_graph(true, n, pos=pos, ax=before)
        before.set_title('The graph')
    alpha = min(1.0, max(0.02, 15 / max(1, false.size(1)) ** 0.55))
    _lines(after, pos, false, colors=_FALSE, alpha=alpha, label='false')
    plot_graph(true[:, kept], n, pos=pos, ax=after)
    style = '-' if symmetric else '--'  # A false reverse shows through.
    _lines(after, pos, missing, colors=_MISSING, ls=style, label='missing')
    after.set_title(f'Decoded: {report.wrong_pairs:,} wrong pairs')
    after.legend(
        [Patch(color=_FALSE), Patch(color=_MISSING)],
        [
            f'{report.false_positives:,} false',
            f'{report.false_negatives:,} missing',
        ],
        loc='upper center',
        bbox_to_anchor=(0.5, 0),
        ncols=2,
        frameon=False,
    )
    return after.figure


def plot_wrong_pairs(
    curves: Mapping[str, Mapping[str, Sequence[float]]],
    against: str = 'step',
    *,
    ax: Axes | None = None,
) -> Any:
    r"""Draws wrong pairs on a logarithmic axis that includes zero.

    Args:
        curves (Dict[str, Dict[str, List[float]]]): For each label, equally
            long lists under :obj:`"wrong_pairs"` and :obj:`against`, such as
            the history of
            :func:`~pyg_cutoff_decoders.models.train_reconstruction`.
        against (str, optional): The horizontal axis, such as :obj:`"width"`.
            (default: :obj:`"step"`)
        ax (Axes, optional): Where to draw. (default: :obj:`None`)
    """
    for label, curve in curves.items():
        if not {against, 'wrong_pairs'} <= set(curve):
            raise ValueError(
                f"Each of 'curves' must have lists under {against!r} and "
                f"'wrong_pairs', as {{'label': history}} has (got {label!r})"
            )
    ax = _axes(ax, 6)
    lines = [
        ax.plot(
            curve[against],
            curve['wrong_pairs'],
            marker='o' if len(curve[against]) < 10 else None,
            clip_on=False,
        )[0]
        for curve in curves.values()
    ]
    ax.set_yscale('symlog', linthresh=1)
    ax.autoscale()  # An earlier call has fixed the limits.
    ax.set(ylabel='wrong pairs', ylim=(0, None))
    ax.set_xlabel(against, parse_math=False)
    handles: list[Any] = lines
    labels = list(map(str, curves))
    if (earlier := ax.get_legend()) is not None:
        handles = [*earlier.legend_handles, *lines]
        labels = [text.get_text() for text in earlier.get_texts()] + labels
    for text in ax.legend(handles, labels).get_texts():
        text.set_parse_math(False)
    return ax.figure


@torch.no_grad()
def plot_regions(
    decoder: InnerProductDecoder,
    z: Tensor,
    *,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Any:
    r"""Shades, for each of a few points, the part of the plane that a
    two-dimensional decoder joins it to.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): A
            :attr:`~pyg_cutoff_decoders.FactorDecoder.row_wise` decoder.
        z (torch.Tensor): The points, of shape :obj:`[K, 2]`.
        resolution (int, optional): The samples along each axis.
            (default: :obj:`300`)
        ax (Axes, optional): Where to draw. (default: :obj:`None`)
    """
    z = check_embedding(z, 'z', None, False)
    if z.size(1) != 2 or len(z) == 0:
        raise ValueError(
            f"'z' must be one or more points of the plane, of shape [K, 2] "
            f'(got {list(z.shape)})'
        )
    size = check_count(resolution, 'resolution', 2)
    reach = 2 * float(z.abs().max()) or 1.0
    ticks = torch.linspace(-reach, reach, size)
    plane = torch.cartesian_prod(ticks, ticks).to(z)
    left, right = as_factor_decoder(decoder).factors((z, plane))
    ax = _axes(ax)
    for k, (x, y) in enumerate(z.tolist()):
        logits = (right @ left[k]).view(size, size).T.cpu()
        ax.contourf(
            ticks, ticks, logits, [0, np.inf], colors=f'C{k}', alpha=0.3
        )
        ax.scatter(x, y, c=f'C{k}', edgecolors=_INK, zorder=3)
    ax.set(aspect='equal', xlabel='$z_1$', ylabel='$z_2$')
    return ax.figure
