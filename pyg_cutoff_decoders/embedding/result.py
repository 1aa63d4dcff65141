"""An embedding, what is known about it, and its file."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from ..decoders.cutoff import CutoffDecoder
from ..storage import File, Format

_FORMAT = Format('GraphEmbedding', 'graph embedding')
_FIELDS = {
    'z': Tensor,
    'negative_channels': int,
    'wrong_pairs': int,
    'stop_reason': str,
}


@dataclass(frozen=True, eq=False, repr=False)
class GraphEmbedding:
    r"""What :func:`embed` returns: :obj:`z` of shape :obj:`[N, channels]`,
    and its decoder. If it is :attr:`exact`, then
    :obj:`decode_edges(e.decoder, e.z)` is the graph."""

    #: The vectors, of shape :obj:`[N, channels]`. :func:`embed` gives float32.
    z: Tensor
    #: How many of the last channels count negatively.
    negative_channels: int
    #: The false and the missing edges that :attr:`z` decodes to, counted over
    #: all unordered pairs in float64.
    wrong_pairs: int
    #: :obj:`"exact"` or :obj:`"stalled"` if the search ran its course, with
    #: or without success. After :obj:`"time_limit"` or :obj:`"interrupted"`
    #: the embedding may be exact too, though a narrower one was being sought.
    stop_reason: str

    # Where an unfinished search stood, as a `z` and its signs. Its way leads
    # through points with more wrong pairs than this one, and goes on there.
    _pending: ClassVar[tuple[Tensor, Tensor] | None] = None

    @property
    def channels(self) -> int:
        r"""The floats stored for each node."""
        return self.z.size(1)

    @property
    def exact(self) -> bool:
        r"""Whether no pair is wrong."""
        return self.wrong_pairs == 0

    @cached_property
    def decoder(self) -> CutoffDecoder:
        r"""The decoder of :attr:`z`: fixed signs, no cone and no bias."""
        with self.z.device:
            return CutoffDecoder(
                self.channels,
                negative_channels=self.negative_channels,
                cone=False,
                bias=False,
                learn_weight=False,
            ).to(self.z)

    def save(self, path: File) -> None:
        r"""Writes the embedding. If that fails, an old file stays whole.
        A file that is replaced keeps its permissions.

        Args:
            path (str, os.PathLike or file): A path in an existing folder, or
                an open binary file.
        """
        content = {name: getattr(self, name) for name in _FIELDS}
        if not _is_whole(content):
            raise ValueError(
                f"Cannot save this embedding: 'z' must be a matrix of floats, "
                f"'negative_channels' an int of at most its width, "
                f"'wrong_pairs' an int of at least 0 and 'stop_reason' a str "
                f'(got {content})'
            )
        content['z'] = self.z.detach().to('cpu', copy=True)
        if self._pending is not None:
            content['pending'] = [x.cpu() for x in self._pending]
        _FORMAT.write(path, content)

    @classmethod
    def load(cls, path: File, device: Any = 'cpu') -> 'GraphEmbedding':
        r"""Reads what :meth:`save` wrote. No code in the file is run.

        Args:
            path (str, os.PathLike or file): A path, or an open binary file.
            device (torch.device or str, optional): Where to put the embedding.
                (default: :obj:`"cpu"`)
        """
        saved = _FORMAT.read(path)
        if not _is_whole(saved):
            raise _FORMAT.refusal(path, 'has missing or wrong fields')
        saved['z'] = saved['z'].to(device)
        loaded = cls(**{name: saved[name] for name in _FIELDS})
        if 'pending' in saved:
            vars(loaded)['_pending'] = tuple(saved['pending'])
        return loaded

    def __repr__(self) -> str:
        return (
            f'GraphEmbedding(num_nodes={len(self.z)}, '
            f'channels={self.channels}, exact={self.exact}, '
            f'wrong_pairs={self.wrong_pairs}, '
            f'stop_reason={self.stop_reason!r})'
        )


def _is_whole(saved: dict[str, Any]) -> bool:
    return (
        isinstance(saved.get('z'), Tensor)
        and all(type(saved.get(k)) is _FIELDS[k] for k in list(_FIELDS)[1:])
        and saved['z'].dim() == 2
        and saved['z'].is_floating_point()
        and 0 <= saved['negative_channels'] <= saved['z'].size(1)
        and saved['wrong_pairs'] >= 0
        and ('pending' not in saved or _fits(saved['pending'], saved['z']))
    )


def _fits(pending: Any, z: Tensor) -> bool:
    match pending:
        case [Tensor() as point, Tensor() as sign]:
            return sign.dim() == 1 and point.shape == (len(z), len(sign))
    return False
