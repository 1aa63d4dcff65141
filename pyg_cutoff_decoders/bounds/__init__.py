"""Proofs of what a decoder or an encoder cannot draw, and of what it can."""

from .symmetry import inseparable_pairs
from .width import (
    LowerBound,
    grid_embedding,
    independent_set_bound,
    lower_bound,
    star_bound,
    star_embedding,
)

__all__ = [
    'LowerBound',
    'grid_embedding',
    'independent_set_bound',
    'inseparable_pairs',
    'lower_bound',
    'star_bound',
    'star_embedding',
]
