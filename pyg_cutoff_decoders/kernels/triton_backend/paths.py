"""Short paths on the GPU are the twin's sparse products."""

from ..torch_backend.paths import common, listed, records, rows

__all__ = ['common', 'listed', 'records', 'rows']
