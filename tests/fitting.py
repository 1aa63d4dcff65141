"""`fit_links` for tests, which must not depend on the machine's speed."""

from unittest import mock

from pyg_cutoff_decoders import fit_links
from pyg_cutoff_decoders.predictor import clock


def fit(*args, time_limit=3, **options):
    """Fits by the plan of a small limit, while the clock stands still."""
    with mock.patch.object(clock, 'monotonic', lambda: 0.0):
        return fit_links(*args, time_limit=time_limit, **options)
