"""Devices that lack float64."""

import torch


def has_float64(device: torch.device) -> bool:
    return device.type != 'mps'


def workplace(device: torch.device) -> torch.device:
    """Returns the device that does float64 work for tensors on ``device``."""
    return device if has_float64(device) else torch.device('cpu')
