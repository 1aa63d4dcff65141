"""An embedding, what is known about it, and its file."""

import os
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..decoders.cutoff import CutoffDecoder

_FORMAT, _VERSION = 'pyg_cutoff_decoders.GraphEmbedding', 1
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

    #: The vectors, in float32, of shape :obj:`[N, channels]`.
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
        return CutoffDecoder(
            self.channels,
            negative_channels=self.negative_channels,
            cone=False,
            bias=False,
            learn_weight=False,
        ).to(self.z)

    def save(self, path: str | os.PathLike) -> None:
        r"""Writes the embedding. If that fails, an old file stays whole.

        Args:
            path (str or os.PathLike): The file, in an existing folder.
        """
        content = {name: getattr(self, name) for name in _FIELDS}
        content['z'] = self.z.detach().to('cpu', copy=True)
        path = Path(os.path.realpath(path))
        if not path.parent.is_dir():
            raise FileNotFoundError(
                f"'path' must be in an existing folder (got '{path}')"
            )
        draft = path.with_name(f'.{uuid.uuid4().hex}.tmp')
        try:
            with draft.open('xb') as file:
                header = {'format': _FORMAT, 'version': _VERSION}
                torch.save(header | content, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    @classmethod
    def load(
        cls, path: str | os.PathLike, device: Any = 'cpu'
    ) -> 'GraphEmbedding':
        r"""Reads what :meth:`save` wrote. No code in the file is run.

        Args:
            path (str or os.PathLike): The file.
            device (torch.device or str, optional): Where to put the embedding.
                (default: :obj:`"cpu"`)
        """
        advice = "; 'path' must be a file that 'GraphEmbedding.save' wrote"
        with open(path, 'rb') as file:
            try:
                saved = torch.load(file, 'cpu', weights_only=True, mmap=False)
            except Exception as error:  # Torch raises half a dozen kinds.
                raise ValueError(
                    f"'{path}' is truncated, damaged or foreign{advice}"
                ) from error
        if not isinstance(saved, dict) or saved.get('format') != _FORMAT:
            raise ValueError(f"'{path}' holds no graph embedding{advice}")
        version = saved.get('version')
        if isinstance(version, int) and version > _VERSION:
            raise ValueError(
                f"'{path}' has the newer format version {version}, and this "
                f'release reads up to {_VERSION}; upgrade pyg-cutoff-decoders'
            )
        if version != _VERSION or not _is_whole(saved):
            raise ValueError(f"'{path}' has missing or wrong fields{advice}")
        saved['z'] = saved['z'].to(device)
        return cls(**{name: saved[name] for name in _FIELDS})

    def __repr__(self) -> str:
        return (
            f'GraphEmbedding(num_nodes={len(self.z)}, '
            f'channels={self.channels}, exact={self.exact}, '
            f'wrong_pairs={self.wrong_pairs}, '
            f'stop_reason={self.stop_reason!r})'
        )


def _is_whole(saved: dict[str, Any]) -> bool:
    return (
        all(isinstance(saved.get(k), kind) for k, kind in _FIELDS.items())
        and saved['z'].dim() == 2
        and saved['z'].dtype == torch.float32
        and 0 <= saved['negative_channels'] <= saved['z'].size(1)
        and saved['wrong_pairs'] >= 0
    )
