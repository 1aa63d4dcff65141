"""Graph autoencoder decoders for PyG that can draw real graphs."""

from .decoders.base import FactorDecoder
from .decoders.complex import ComplexInnerProductDecoder
from .decoders.cutoff import CutoffDecoder
from .decoders.multi_pivot import MultiPivotDecoder
from .decoders.stock import factors
from .ops.edge import edge_logits
from .ops.form import Factors

__version__ = '0.1.0'

__all__ = [
    'ComplexInnerProductDecoder',
    'CutoffDecoder',
    'FactorDecoder',
    'Factors',
    'MultiPivotDecoder',
    'edge_logits',
    'factors',
]
