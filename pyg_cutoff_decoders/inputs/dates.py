"""Dates and datetimes, which are held as nanoseconds since 1970."""

import datetime
from typing import Any

import numpy as np
from torch import Tensor

#: The dtype of NumPy's datetimes. They cannot say whether they are in UTC, so
#: they go with datetimes that have a zone, and with those that have none.
NUMPY_DTYPE = 'M8[ns]'
#: The first and the last whole day that 64 bits of nanoseconds hold.
_DAYS = np.datetime64('1677-09-22'), np.datetime64('2262-04-10')


def read_dates(values: Any, name: str) -> tuple[Any, Any]:
    """Returns datetimes as an array of nanoseconds, and their dtype. Anything
    else is returned as it is, with the dtype ``None``."""
    if isinstance(values, Tensor):
        return values, None
    if np.size(values) == 0:
        return np.empty(np.shape(values), np.int64), None
    first = next(iter(values)) if np.ndim(values) else values
    if isinstance(first, datetime.date):
        import pandas

        zone = getattr(first, 'tzinfo', None)
        try:
            listed = values if np.ndim(values) else [values]
            index = pandas.DatetimeIndex(listed, tz=zone)
        except (TypeError, ValueError) as error:
            raise _out_of_range(name, error) from None
        dtype = index.dtype
        index = index if zone is None else index.tz_convert(None)
        dates = index.to_numpy().reshape(np.shape(values))
    elif np.asarray(first).dtype.kind == 'M':
        dates, dtype = np.asarray(values), NUMPY_DTYPE
    else:
        return values, None
    for date in dates.min(), dates.max():
        if not _DAYS[0] <= date.astype('M8[D]') <= _DAYS[1]:
            raise _out_of_range(name, date)
    return dates.astype('M8[ns]').astype(np.int64), dtype


def _out_of_range(name: str, got: object) -> ValueError:
    return ValueError(
        f"'{name}' must hold only dates from {_DAYS[0]} to {_DAYS[1]} (got "
        f'{got}); drop those that stand for an unknown date, or give all '
        f'times as numbers, such as days'
    )


def has_zone(dtype: Any) -> bool:
    """Returns whether a dtype, or its stored name, has a time zone."""
    return ',' in str(dtype)  # As in 'datetime64[us, UTC]'.
