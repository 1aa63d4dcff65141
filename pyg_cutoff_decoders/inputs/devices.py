"""Which device does the work."""

from collections.abc import Iterable

import torch


def device_of(tensors: Iterable[torch.Tensor]) -> torch.device:
    """Returns the device of the first tensor that is not on the CPU, or else
    the CPU."""
    devices = (x.device for x in tensors if not x.is_cpu)
    return next(devices, torch.device('cpu'))


def has_float64(device: torch.device) -> bool:
    return device.type != 'mps'


def workplace(device: torch.device) -> torch.device:
    """Returns the device that does float64 work for tensors on ``device``."""
    return device if has_float64(device) else torch.device('cpu')
