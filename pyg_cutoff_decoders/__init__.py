"""Graph autoencoder decoders for PyG that can draw real graphs."""

from . import bounds, graphs, models
from .decoders.base import FactorDecoder
from .decoders.complex import ComplexInnerProductDecoder
from .decoders.cutoff import CutoffDecoder
from .decoders.graphite import GraphiteDecoder
from .decoders.multi_pivot import MultiPivotDecoder
from .decoders.refinement import GraphiteRefinement
from .decoders.stock import factors
from .embedding.embed import embed
from .embedding.result import GraphEmbedding
from .functional.all_pairs import all_pairs_loss
from .functional.decoding import decode_edges, sample_edges
from .functional.ranking import rank_links, top_links
from .functional.report import ReconstructionReport, reconstruction_report
from .functional.sampled import sampled_loss
from .ops.edge import edge_logits
from .ops.factors import Factors

__version__ = '0.1.0'

__all__ = [
    'ComplexInnerProductDecoder',
    'CutoffDecoder',
    'FactorDecoder',
    'Factors',
    'GraphEmbedding',
    'GraphiteDecoder',
    'GraphiteRefinement',
    'MultiPivotDecoder',
    'ReconstructionReport',
    'all_pairs_loss',
    'bounds',
    'decode_edges',
    'edge_logits',
    'embed',
    'factors',
    'graphs',
    'models',
    'rank_links',
    'reconstruction_report',
    'sample_edges',
    'sampled_loss',
    'top_links',
]
