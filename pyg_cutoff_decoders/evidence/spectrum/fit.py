"""An autoencoder in closed form, and the choice of its settings.

It keeps the share ``k = value**2 / (value**2 + ridge)`` of each eigenpair of
the adjacency matrix, and undoes each node's influence on its own row. That is
EASE (Steck, 2019) at a low rank, and its scores lie near [0, 1].
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from torch import Tensor

from ...decoders.scores import Query
from ...decoders.stock import InnerProduct
from ...edges.edge_set import EdgeSet
from ...functional.decoding import decode_edges
from ..base import row_products
from ..sampling import known_in
from ..sparse.matrix import Sparse, adjacency, main_directions

_ROUNDS = 4
_POWERS, _RIDGES, _TWO_STEPS = (0.0, 0.3), (0.2, 0.5, 0.97), (0.0, 0.6, 1.5)
# A refit takes a pair as no link up to the first score, and as one whole link
# from the second. Finding those pairs scans all, so there may be only so many.
_UNLIKELY, _CERTAIN, _MOST_PAIRS = 0.3, 0.7, 2**31
# The most scores on which settings are compared.
_JUDGED = 2**21


class Settings(NamedTuple):
    """How a spectrum is taken."""

    channels: int
    seed: int = 0
    #: Each node's row and column are divided by its degree to this power.
    power: float = 0.3
    #: The ridge, as a quantile of the squared eigenvalues.
    ridge: float = 0.5
    #: The weight of paths of two steps, in an undirected graph.
    two_steps: float = 0.6
    #: How often the fit is repeated on the graph plus its likeliest links.
    refits: int = 0


class Eigenpairs(NamedTuple):
    """The largest eigenpairs, or the singular triples of a graph that is
    directed or bipartite."""

    values: Tensor
    #: For each side, the vectors times :attr:`scales`, as rows. In this form,
    #: a node's row is a sum over its links.
    rows: list[Tensor]
    #: For each side, each node's degree to the power of the settings.
    scales: list[Tensor]

    @staticmethod
    def of(links: Sparse, symmetric: bool, settings: Settings) -> 'Eigenpairs':
        back = links if symmetric else Sparse.of(links.scipy().T)
        ones = links.value.new_ones(max(links.width, back.width), 1)
        left, right = (
            x.times(ones).clamp(min=1) ** settings.power for x in (links, back)
        )

        def times(x: Tensor) -> Tensor:
            return links.times(x / right).div_(left)

        def back_times(x: Tensor) -> Tensor:
            return back.times(x / left).div_(right)

        count = min(settings.channels, links.width, back.width)
        square = times if symmetric else lambda x: back_times(times(x))
        rounds = _ROUNDS if symmetric else _ROUNDS - 1
        basis = main_directions(
            square, links.width, count, rounds, settings.seed
        )
        image = times(basis)
        if symmetric:
            values, turn = torch.linalg.eigh((basis.T @ image).double())
            rows = basis @ turn.float() * left
            return Eigenpairs(values.float(), [rows], [left])
        squares, turn = torch.linalg.eigh((image.T @ image).double())
        values = squares.clamp(min=0).sqrt().float()
        sources = F.normalize(image @ turn.float(), dim=0) * left
        targets = basis @ turn.float() * right
        return Eigenpairs(values, [sources, targets], [left, right])

    def kept(self, settings: Settings) -> Tensor:
        """Returns the share that is kept of each eigenpair."""
        squares = self.values.square()
        ridge = squares.quantile(settings.ridge).clamp(min=0.01)
        return squares / (squares + ridge)

    def weights(self, settings: Settings) -> Tensor:
        two_steps = settings.two_steps if len(self.rows) == 1 else 0
        values = self.values + two_steps * self.values.abs()
        return values * self.kept(settings)

    def vectors(
        self, settings: Settings, end: int, nodes: Tensor | slice = slice(None)
    ) -> Tensor:
        """Returns the rows of some sources (``end=0``) or destinations. A
        pair's score is their product under the :meth:`weights`."""
        rows = self.rows[-end][nodes]
        own = rows.square() @ self.kept(settings)[:, None]
        own /= self.scales[-end][nodes].square()
        return rows * (1 - own).clamp(min=0.05).rsqrt()

    def factors(self, settings: Settings) -> tuple[Tensor, Tensor]:
        left = self.vectors(settings, 0)
        right = left if len(self.rows) == 1 else self.vectors(settings, 1)
        return left * self.weights(settings), right


def _is_symmetric(graph: EdgeSet) -> bool:
    return not (graph.directed or graph.bipartite)


def _refitted(
    graph: EdgeSet, pairs: Eigenpairs, settings: Settings, backend: str
) -> Eigenpairs:
    """Returns the eigenpairs of the graph plus the links that ``pairs`` find
    likely, each with a weight up to 1."""
    factors = pairs.factors(settings)
    plain = InnerProduct(backend=backend)
    index = decode_edges(plain, factors, logit_threshold=_UNLIKELY)
    if not graph.bipartite:
        index = index[:, index[0] != index[1]]
    scores = row_products(*factors, index, backend)
    weight = ((scores - _UNLIKELY) / (_CERTAIN - _UNLIKELY)).clamp(0, 1)
    likely = coo_array((weight.numpy(), tuple(index.numpy())), graph.shape)
    links = Sparse.of(adjacency(graph).scipy().maximum(likely))
    return Eigenpairs.of(links, _is_symmetric(graph), settings)


def fit_spectrum(
    graph: EdgeSet, settings: Settings, backend: str
) -> Eigenpairs:
    pairs = Eigenpairs.of(adjacency(graph), _is_symmetric(graph), settings)
    for _ in range(settings.refits):
        pairs = _refitted(graph, pairs, settings, backend)
    return pairs


def choose_settings(
    graph: EdgeSet, held: EdgeSet, start: Settings, backend: str
) -> tuple[Settings, Eigenpairs]:
    """Returns the settings under which the links ``held`` rank highest among
    all unknown pairs, and the eigenpairs of ``graph`` under those. There are
    at most as many refits as ``start`` has."""
    sample = HeldRows.of(graph, held, start.seed)

    def places(settings: Settings, pairs: Eigenpairs) -> Tensor:
        left, right = pairs.factors(settings)
        return sample.places(left[sample.query.node] @ right.T)

    def badness(found: tuple[Settings, Eigenpairs]) -> float:
        return float(places(*found).log1p().mean())

    tried = []
    for power in _POWERS:
        plain = start._replace(power=power, refits=0)
        tried.append((plain, fit_spectrum(graph, plain, backend)))
    # One setting after the other. The power decides which eigenpairs are used.
    steps = _TWO_STEPS if _is_symmetric(graph) else [0.0]
    tried = [(x._replace(two_steps=t), y) for x, y in tried for t in steps]
    settings, pairs = min(tried, key=badness)
    tried = [(settings._replace(ridge=ridge), pairs) for ridge in _RIDGES]
    settings = min(tried, key=badness)[0]

    # A refit also lifts the true links that validation lacks. So it is judged
    # by the links that it misses, and not by the very top of its ranking.
    missed = (places(settings, pairs) > 2).sum()
    is_affordable = graph.shape[0] * graph.shape[1] <= _MOST_PAIRS
    for refits in range(1, 1 + start.refits * is_affordable):
        again = _refitted(graph, pairs, settings, backend)
        before = missed
        if (missed := (places(settings, again) > 2).sum()) >= before * 2 / 3:
            break
        settings = settings._replace(refits=refits)
        pairs = again
    return settings, pairs


class HeldRows(NamedTuple):
    """Some sources of held-out links, each with all of its candidates."""

    query: Query
    #: ``[Q, M]`` masks: the held-out links, and all that is no negative.
    is_link: Tensor
    is_out: Tensor

    @staticmethod
    def of(graph: EdgeSet, held: EdgeSet, seed: int) -> 'HeldRows':
        generator = torch.Generator('cpu').manual_seed(seed)
        links = adjacency(held)
        sources = links.ptr.diff().nonzero()[:, 0]
        order = torch.randperm(len(sources), generator=generator, device='cpu')
        query = Query(sources[order[: max(64, _JUDGED // graph.shape[1])]])
        rows = links.rows(query.node).scipy().toarray()
        is_link = torch.from_numpy(rows > 0)
        return HeldRows(query, is_link, known_in(graph)(query, None) | is_link)

    def places(self, rows: Tensor) -> Tensor:
        """Returns how many negatives of all ``rows`` score at least as high as
        each link, in units of the number of links."""
        links = rows[self.is_link].numpy()
        others = rows.masked_fill_(self.is_out, -torch.inf).flatten().numpy()
        others.sort()
        ahead = len(others) - others.searchsorted(links)
        return torch.from_numpy(ahead / len(links))
