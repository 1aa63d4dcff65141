"""What an event of one relation says about later events of another."""

import torch
from torch import Tensor

from .layout import RATES, Timeline

#: The most frequent relations have a group each. The others share the last.
GROUPS = 256
# The earlier events that are read for each, at each end and in each direction.
_DEPTH = 64
# A confidence starts from the asked relation's mean, with this weight.
_SMOOTHING = 20


def count_confidence(
    line: Timeline, num_relations: int, most: int
) -> tuple[Tensor, Tensor]:
    """Returns the group of each relation, and ``[G, G, 2, 2]`` confidences.

    Those are indexed by the group that is asked for, by that of a past event,
    by whether it led the other way, and by the end that asks. Just before an
    event, that end has some decayed weight of such past events. A *confidence*
    is the share of it that lay on the event's other end. It is taken over
    at ``most`` so many events.
    """
    past = line.events
    order = line.types.bincount(minlength=num_relations).argsort(
        descending=True, stable=True
    )
    group = order.argsort().clamp(max=GROUPS - 1)
    size = min(num_relations, GROUPS)
    sums = line.clock.new_zeros(2, 2, 2, size * size)
    asked = line.is_link.nonzero()[:, 0]
    back = torch.arange(1, _DEPTH + 1, device='cpu')
    for event in asked[:: 1 + len(asked) // most].split(4096):
        position = line.position(line.time[event])[:, None]
        row = size * group[line.types[event], None]
        for end, side in (0, 0), (0, 1), (1, 0), (1, 1):
            own, other = line.index[[end, 1 - end]][:, event, None]
            series = own + line.num_nodes * (end != side)
            entry = line.entry(series, position) - back
            exists = entry >= past.start[series]
            entry = entry.clamp(min=0)
            types = past.event_type[past.event[entry]]
            age = (line.clock[event, None] - past.clock[entry]).clamp(min=0)
            weight = (-RATES[2] * age).exp() * (exists & (types >= 0))
            keys = (row + group[types]).flatten()
            right = weight * (past.partner[entry] == other)
            for total, x in zip(sums[side, end], (right, weight), strict=True):
                total += keys.bincount(x.flatten(), minlength=size * size)
    hits, totals = sums.unflatten(3, (size, size)).permute(2, 3, 4, 0, 1)
    mean = (hits.sum((1, 2), True) + 0.1) / (totals.sum((1, 2), True) + 1)
    confidence = (hits + _SMOOTHING * mean) / (totals + _SMOOTHING)
    return group, confidence.float().contiguous()
