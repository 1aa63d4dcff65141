"""The emergency stop of ``fit_links``. Nothing else there reads the time."""

from collections.abc import Callable
from time import monotonic

from numba.core import event
from tqdm.auto import tqdm

from ..inputs.checks import warn


class _TimeIsUp(Exception):
    pass


def run_within(
    seconds: float,
    progress: bool | None,
    work: Callable[[Callable[[str], None]], None],
) -> None:
    """Runs ``work``, which names each step to its argument before it starts.
    That ends the work with a warning once the ``seconds`` have passed, not
    counting the compilation of kernels. So does Ctrl-C."""
    compiling = event.TimingListener()
    start = monotonic()

    def begin(step: str) -> None:
        bar.set_description_str(step)
        compiled = compiling.duration if compiling.done else 0
        if monotonic() - start - compiled > seconds:
            raise _TimeIsUp

    # With `None`, tqdm shows it in a terminal or a notebook.
    hide = None if progress is None else not progress
    with (
        tqdm(bar_format='{desc} [{elapsed}]', disable=hide) as bar,
        event.install_listener('numba:compile', compiling),
    ):
        try:
            work(begin)
        except (_TimeIsUp, KeyboardInterrupt) as stop:
            cause = f'at time_limit={seconds:g}'
            if isinstance(stop, KeyboardInterrupt):
                cause = 'on an interrupt'
            warn(
                f"'fit_links' stopped {cause}, and returns what it had fitted "
                f'so far. Another call with this seed may give another result.'
            )
