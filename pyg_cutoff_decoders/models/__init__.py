"""Encoders, and training for reconstruction."""

from .encoders import ComplexGCNEncoder, GCNEncoder, MultiPivotEncoder
from .residual import ResidualEncoder
from .training import TrainingResult, train_reconstruction

__all__ = [
    'ComplexGCNEncoder',
    'GCNEncoder',
    'MultiPivotEncoder',
    'ResidualEncoder',
    'TrainingResult',
    'train_reconstruction',
]
