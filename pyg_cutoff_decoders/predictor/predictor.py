"""A trained model, made ready to answer."""

import json
import os
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import InnerProductDecoder

from ..edges.edge_set import EdgeSet, as_edge_set
from ..functional.evaluation import LinkMetrics, evaluate
from ..functional.exact_matrix import ExactMatrix
from ..functional.logit_matrix import LogitMatrix
from ..functional.ranker import Ranker
from ..functional.ranking import best_links
from ..inputs.checks import check_count
from ..inputs.devices import workplace
from ..inputs.embeddings import Embedding
from ..storage import Format
from .frozen import Frozen
from .labels import Labels

_FORMAT = Format('LinkPredictor', 'link predictor', version=1)
_MALFORMED = AttributeError, LookupError, TypeError, ValueError


class LinkPredictor:
    r"""A trained model, made ready to answer.

    It computes the factors and sorts the known edges once, and later training
    does not change it. Threads may share it. See :doc:`/links`.

    Args:
        decoder (FactorDecoder or InnerProductDecoder): The decoder, which may
            be a :class:`PathDecoder`.
        z (torch.Tensor or (torch.Tensor, torch.Tensor)): The embeddings.
        exclude (torch.Tensor, optional): The known edges, in any
            :doc:`form </conventions>`. They are never suggested.
            (default: :obj:`None`)
        labels (list, optional): The label of each node, or on a bipartite
            graph a pair of such lists. (default: the indices)
    """

    #: From :func:`fit_links`, the :class:`LinkMetrics` on validation edges of
    #: :obj:`"chosen"`, and of what it was chosen from.
    validation: dict[str, LinkMetrics]

    def __init__(
        self,
        decoder: InnerProductDecoder,
        z: Embedding | None,
        exclude: Any = None,
        *,
        labels: Any = None,
    ) -> None:
        with torch.inference_mode(False), torch.no_grad():
            model = ExactMatrix(LogitMatrix(decoder, z, None, 'auto'))
            space = model.space
            known = [[], []] if exclude is None else exclude
            self._prepare(
                Frozen.of(model),
                model.result(
                    torch.empty(0, dtype=torch.float64, device='cpu')
                ),
                space.bipartite,
                space.listed(known, 'exclude'),
                labels,
                model.backend,
            )

    def _prepare(
        self,
        frozen: Frozen,
        like: Tensor,
        bipartite: bool,
        known: Tensor,
        labels: Any,
        backend: str = 'auto',
    ) -> None:
        n, m = len(frozen.left), len(frozen.right)
        self._labels = _read_labels(labels, [n, m][: 1 + bipartite])
        self._known = EdgeSet(known, (n, m) if bipartite else n)
        z: Any = like.new_empty(n, 0), like.new_empty(m, 0)
        matrix = LogitMatrix(frozen, z if bipartite else z[0], None, backend)
        self._matrix, self.validation = ExactMatrix(matrix), {}
        if n > 0 and m > 0:  # So that the first request is as quick as any.
            self._matrix.columns(matrix.space)
            best_links(self._ranker(), 1, [0])

    def _ranker(self, exclude: Any = None) -> Ranker:
        more = [] if exclude is None else [as_edge_set(exclude, 'exclude')]
        return Ranker(self._matrix, self._matrix.space, [self._known, *more])

    @property
    def num_nodes(self) -> int | tuple[int, int]:
        r"""The number of nodes, or of sources and of destinations."""
        return self._known.num_nodes

    @property
    def labels(self) -> Any:
        r"""The label of each index, or a pair of such lists."""
        lists = tuple(list(side.names) for side in self._labels)
        return lists if len(lists) == 2 else lists[0]

    def top_links(
        self,
        nodes: Any,
        k: int,
        *,
        candidates: Any = None,
        exclude: Any = None,
    ) -> tuple[Tensor, Tensor]:
        r"""The logits and the indices that :func:`top_links` gives.

        Args:
            nodes (torch.Tensor): The indices of the sources, or :obj:`None`
                for all.
            k (int): The number of links a node.
            candidates (torch.Tensor, optional): The nodes to choose from, as
                indices or a mask. (default: all)
            exclude (torch.Tensor, optional): Pairs to leave out, beside the
                known edges. (default: :obj:`None`)
        """
        return best_links(self._ranker(exclude), k, nodes, candidates)

    def suggest(self, label: Any, k: int = 10) -> list[tuple[Any, float]]:
        r"""A node's best new links, as :obj:`(label, logit)`, best first.

        Args:
            label (Any): The node, which on a bipartite graph is a source.
            k (int, optional): The most links. (default: :obj:`10`)
        """
        node, names = self._labels[0].find(label), self._labels[-1].names
        k = min(check_count(k, 'k', 1), len(names) + 1)
        found = best_links(self._ranker(), k, [node])
        logits, index = (x[0].tolist() for x in found)
        pairs = zip(index, logits, strict=True)
        return [(names[j], logit) for j, logit in pairs if j < len(names)]

    def score(self, edge_index: Any) -> Tensor:
        r"""The logits of listed pairs.

        Args:
            edge_index (torch.Tensor): Indices, of shape :obj:`[2, E]`.
        """
        links = self._matrix.space.listed(edge_index, 'edge_index')
        return self._matrix.result(
            self._matrix.scores(self._matrix.space, links)
        )

    def evaluate(
        self, edge_index: Any, *, exclude: Any = None, **kwargs: Any
    ) -> LinkMetrics:
        r""":func:`evaluate_links`, with the known edges left out.

        Args:
            edge_index (torch.Tensor): The held-out links, as indices.
            exclude (torch.Tensor, optional): More pairs to leave out.
                (default: :obj:`None`)
            **kwargs (optional): :obj:`neg_edge_index`, :obj:`candidates`,
                :obj:`k` and :obj:`side`.
        """
        links = self._matrix.space.listed(edge_index, 'edge_index')
        return evaluate(self._ranker(exclude), links, **kwargs)

    def save(self, path: str | os.PathLike) -> None:
        r"""Writes the predictor. If that fails, an old file stays whole.

        Args:
            path (str or os.PathLike): The file, in an existing folder.
        """
        matrix = self._matrix.matrix
        content = matrix.decoder.stored() | {
            'double': matrix.src.dtype == torch.float64,
            'known': self._known.edge_index.cpu(),
            'labels': [side.dump() for side in self._labels],
            'validation': {
                name: vars(metrics) | {'ranks': metrics.ranks.cpu()}
                for name, metrics in self.validation.items()
            },
        }
        _FORMAT.write(path, content)

    @classmethod
    def load(
        cls, path: str | os.PathLike, device: Any = 'cpu'
    ) -> 'LinkPredictor':
        r"""Reads what :meth:`save` wrote. No code in the file is run.

        Args:
            path (str or os.PathLike): The file.
            device (torch.device or str, optional): Where to answer.
                (default: :obj:`"cpu"`)
        """
        home, self = torch.empty(0, device=device), object.__new__(cls)
        with torch.inference_mode(False), torch.no_grad():
            saved = _FORMAT.read(path)
            try:
                self._restore(saved, home)
            except _MALFORMED as e:
                fault = 'has missing or wrong fields'
                raise _FORMAT.refusal(path, fault) from e
        return self

    def _restore(self, saved: dict[str, Any], home: Tensor) -> None:
        labels = [x and json.loads(x) for x in saved['labels']]
        bipartite, shape = (
            len(labels) == 2,
            (len(saved['left']), len(saved['right'])),
        )
        size = shape if bipartite else shape[0]
        self._prepare(
            Frozen.restore(saved, size, workplace(home.device)),
            home.double() if saved['double'] else home.float(),
            bipartite,
            saved['known'].to(home.device),
            labels if bipartite else labels[0],
        )
        for name, fields in saved['validation'].items():
            self.validation[name] = LinkMetrics(**fields)

    def __repr__(self) -> str:
        return f'LinkPredictor(num_nodes={self.num_nodes})'


def _read_labels(labels: Any, sizes: list[int]) -> list[Labels]:
    if len(sizes) == 1:
        return [Labels(labels, sizes[0], 'labels')]
    labels = (None, None) if labels is None else labels
    if len(labels) != 2:
        raise ValueError(
            f"On a bipartite graph, 'labels' must be a pair of lists, for the "
            f'sources and the destinations (got {len(labels)} entries)'
        )
    return [Labels(labels[k], sizes[k], f'labels[{k}]') for k in (0, 1)]
