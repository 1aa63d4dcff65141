"""The cutoff paper's encoders, and training for reconstruction."""

from .encoders import ComplexGCNEncoder, GCNEncoder, MultiPivotEncoder
from .training import TrainingResult, train_reconstruction

__all__ = [
    'ComplexGCNEncoder',
    'GCNEncoder',
    'MultiPivotEncoder',
    'TrainingResult',
    'train_reconstruction',
]
