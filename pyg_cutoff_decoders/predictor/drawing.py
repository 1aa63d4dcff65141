"""A picture of an explanation. Only ``plots`` imports it, and Matplotlib."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .explanation import Explanation


def plot_explanation(explanation: Explanation, ax: Axes | None = None) -> Any:
    r"""Draws the two ends of a pair, and the paths between them.

    The strongest path is the widest. The title has the logit and its shares.

    Args:
        explanation (Explanation): From :meth:`LinkPredictor.explain`.
        ax (matplotlib.axes.Axes, optional): Where to draw.
            (default: a new figure)
    """
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"'explanation' must be what 'LinkPredictor.explain' returns (got "
            f"'{type(explanation).__name__}')"
        )
    paths = explanation.paths
    size = 8, 2.5 + 0.4 * min(len(paths), 40)
    ax = ax or plt.subplots(figsize=size, layout='constrained')[1]
    # A node is its share of the way together with its label, as the two sides
    # of a bipartite graph may have equal labels.
    walks = [
        [(place / (len(path) - 1), label) for place, label in enumerate(path)]
        for path in paths
    ]
    rows: dict[Any, list[int]] = {}
    for row, walk in enumerate(walks):
        for node in walk[1:-1]:
            rows.setdefault(node, []).append(row)
    middle = (len(paths) - 1) / 2
    height = {node: middle - found[0] for node, found in rows.items()}
    ends = {(0.0, explanation.source): 0.0, (1.0, explanation.target): 0.0}
    height |= ends
    for width, walk in zip(np.linspace(3, 1, len(walks)), walks, strict=True):
        points = [x for x, _ in walk], [height[node] for node in walk]
        ax.plot(*points, color='0.6', linewidth=width)
    for node, y in height.items():
        colour = '#f5d9a8' if node in ends else '#e4eef5'
        ax.text(
            node[0],
            y,
            textwrap.fill(str(node[1]), 20),
            ha='center',
            va='center',
            fontsize=9,
            parse_math=False,
            usetex=False,
            bbox={'boxstyle': 'round', 'facecolor': colour, 'linewidth': 0},
        )
    shares = (f'{name} {x:+.2f}' for name, x in explanation.terms.items())
    title = f'Logit {explanation.logit:.2f}: {", ".join(shares)}'
    ax.set_title(title, fontsize=10)
    ax.set(xlim=(-0.15, 1.15), ylim=(-middle - 1, middle + 1))
    ax.set_axis_off()
    return ax.figure
