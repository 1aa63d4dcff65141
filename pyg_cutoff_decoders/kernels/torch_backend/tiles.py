"""Walking over a set of pairs in tiles of bounded size."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..pairs import Pairs


def tiles(pairs: Pairs) -> Iterator[tuple[slice, slice, Tensor]]:
    """Rows, columns and which of their pairs count; left to right."""
    device = pairs.start.device
    height, width = (128, 2048) if device.type == 'cpu' else (1024, 4096)
    for top in range(0, len(pairs.start), height):
        rows = slice(top, top + height)
        band = pairs.select(rows)
        i, j = band.skipped()
        ranges = torch.stack([*band.start.aminmax(), *band.stop.aminmax()])
        low, inner_low, inner_high, high = ranges.tolist()
        for first in range(low, high, width):
            last = min(first + width, high)
            if inner_low <= first and last <= inner_high:
                shape = len(band.start), last - first
                live = torch.ones(shape, dtype=torch.bool, device=device)
            else:
                ids = torch.arange(first, last, device=device)
                live = ids >= band.start[:, None]
                live &= ids < band.stop[:, None]
            inside = (j >= first) & (j < last)
            live[i[inside], j[inside] - first] = False
            yield rows, slice(first, last), live
