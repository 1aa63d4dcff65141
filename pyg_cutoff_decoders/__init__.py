"""Graph autoencoder decoders for PyG that can draw real graphs."""

import importlib
import typing

from . import bounds, graphs, models, transforms
from .decoders.base import FactorDecoder
from .decoders.complex import ComplexInnerProductDecoder
from .decoders.cutoff import CutoffDecoder
from .decoders.graphite import GraphiteDecoder
from .decoders.multi_pivot import MultiPivotDecoder
from .decoders.refinement import GraphiteRefinement
from .decoders.relational import RelationalDecoder
from .decoders.stock import factors
from .edges.edge_set import EdgeSet
from .embedding.embed import embed
from .embedding.result import GraphEmbedding
from .functional.all_pairs import all_pairs_loss
from .functional.decoding import decode_edges, sample_edges
from .functional.evaluation import LinkMetrics, evaluate_links
from .functional.ranking import rank_links, top_links
from .functional.report import ReconstructionReport, reconstruction_report
from .functional.sampled import sampled_loss
from .functional.softmax import softmax_loss
from .functional.squared import squared_loss
from .ops.edge import edge_logits
from .ops.factors import Factors
from .ops.sparse import SparseRows
from .pickles import from_pickle

# Training a decoder needs none of these, so each loads on first use.
_MODULES = {
    'HistoryDecoder': '.evidence.history.decoder',
    'PathDecoder': '.evidence.paths.decoder',
    'RuleDecoder': '.evidence.rules.decoder',
    'spectral_embedding': '.evidence.spectrum.embedding',
    'Explanation': '.predictor.explanation',
    'fit_links': '.predictor.fit',
    'LinkPredictor': '.predictor.predictor',
}

if typing.TYPE_CHECKING:
    from .evidence.history.decoder import HistoryDecoder
    from .evidence.paths.decoder import PathDecoder
    from .evidence.rules.decoder import RuleDecoder
    from .evidence.spectrum.embedding import spectral_embedding
    from .predictor.explanation import Explanation
    from .predictor.fit import fit_links
    from .predictor.predictor import LinkPredictor
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(
                f'module {__name__!r} has no attribute {name!r}'
            )
        return getattr(importlib.import_module(_MODULES[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *_MODULES})


__version__ = '0.4.0'

__all__ = [
    'ComplexInnerProductDecoder',
    'CutoffDecoder',
    'EdgeSet',
    'Explanation',
    'FactorDecoder',
    'Factors',
    'GraphEmbedding',
    'GraphiteDecoder',
    'GraphiteRefinement',
    'HistoryDecoder',
    'LinkMetrics',
    'LinkPredictor',
    'MultiPivotDecoder',
    'PathDecoder',
    'ReconstructionReport',
    'RelationalDecoder',
    'RuleDecoder',
    'SparseRows',
    'all_pairs_loss',
    'bounds',
    'decode_edges',
    'edge_logits',
    'embed',
    'evaluate_links',
    'factors',
    'fit_links',
    'from_pickle',
    'graphs',
    'models',
    'rank_links',
    'reconstruction_report',
    'sample_edges',
    'sampled_loss',
    'softmax_loss',
    'spectral_embedding',
    'squared_loss',
    'top_links',
    'transforms',
]
