"""The columns of a table of attributes, turned into numbers."""

import re
import unicodedata
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, hstack

from ...edges.labels import Labels, Names, extend
from ...edges.table import factorize
from ...inputs.dates import read_dates
from ...inputs.indices import least_numeric

#: How one column is encoded, as ``[kind, value]``. The value lists the
#: categories, or else is the number that stands in for a missing entry.
Code = list[Any]

# The kinds of column, by what pandas infers from their values.
_KINDS = {
    'boolean': 'numbers',
    'integer': 'numbers',
    'floating': 'numbers',
    'mixed-integer-float': 'numbers',
    'decimal': 'numbers',
    'date': 'dates',
    'datetime': 'dates',
    'datetime64': 'dates',
    'timedelta': 'durations',
    'timedelta64': 'durations',
    'string': 'text',
}
_DAY = 86_400e9  # In nanoseconds.
# A number or a date, as it is spelt in some country.
_MEASUREMENT = re.compile(
    r"""[-+(\u2212$€£\s]* \d[\d.,'\s]* [-%)$€£\s]*
      | \s* \d+ [-/.\s]+ (\d+|[a-z]{3,9}) [-/.,\s]+ \d+ ([\sT].*)?""",
    re.IGNORECASE | re.VERBOSE,
)


def fit_codes(table: Any, name: str) -> list[Code]:
    """Returns a code for each column of ``table``."""
    return [_fit_code(column, name) for _, column in table.items()]


def _fit_code(column: Any, name: str) -> Code:
    kind = _kind(column)
    if kind == 'categories':
        used = column.cat.remove_unused_categories().cat.categories
        return [kind, [*map(_storable, used.tolist())]]
    if kind == 'text':
        values = factorize(column[_is_stated(column)])[0]
        _refuse_other_text(values, column, name)
        _refuse_respellings(values, 0, column, name)
        return ['categories', list(values)]
    numbers = _numbers(column, kind, name)
    stated = numbers[~np.isnan(numbers)]
    # A column that is mostly 0 holds counts, and any other a measurement.
    is_measured = 2 * np.count_nonzero(stated) > len(stated)
    return [kind, float(stated.mean()) if is_measured else 0.0]


def encode(table: Any, codes: list[Code], name: str) -> Any:
    """Returns ``table`` as a dense or a sparse matrix. The categories come
    last, as in ``pandas.get_dummies``."""
    numbers = []
    one_hot = []
    for (_, column), (kind, value) in zip(table.items(), codes, strict=True):
        if kind == 'categories':
            one_hot.append(_one_hot(column, Labels(value), name))
            continue
        found = _numbers(column, kind, name)
        found = np.where(np.isnan(found), value, found)
        if len(rows := np.flatnonzero(~np.isfinite(found))) > 0:
            raise ValueError(
                f"'{name}' must be finite (got NaN or infinity in the column "
                f'{column.name!r}, row {column.index[rows].tolist()[0]!r}); '
                f'fill in a number'
            )
        found = found[:, None]
        numbers.append(csc_array(found) if _is_sparse(column) else found)
    blocks = numbers + one_hot
    if all(isinstance(x, np.ndarray) for x in blocks):
        return np.hstack([np.empty((len(table), 0)), *blocks])
    return csr_array(hstack([*map(csc_array, blocks)]))


def without_names(codes: list[Code], columns: set[int]) -> list[Code]:
    """Returns ``codes`` with a stand-in for each category that has one of
    these ``columns`` of the matrix."""
    first = sum(kind != 'categories' for kind, _ in codes)
    found = []
    for kind, value in codes:
        if kind == 'categories':
            places = enumerate(value, first)
            value = [f'\0{k}' if k in columns else x for k, x in places]
            first += len(value)
        found.append([kind, value])
    return found


def _kind(column: Any) -> str:
    from pandas.api.types import infer_dtype

    if column.dtype.name == 'category':
        return 'categories'
    if column.dtype.kind in 'biuf' or column.isna().all():
        return 'numbers'
    found = infer_dtype(column.dropna().astype(object))
    return _KINDS.get(found, f'{found} values')


def _is_sparse(column: Any) -> bool:
    return hasattr(column.dtype, 'fill_value')


def _is_stated(column: Any) -> np.ndarray:
    """Returns which entries are neither missing nor blank text."""
    is_blank = [isinstance(x, str) and not x.strip() for x in column.tolist()]
    return column.notna().to_numpy() & ~np.array(is_blank, bool)


def _storable(category: Any) -> Any:
    """Returns a category such as an interval as text, which a file holds."""
    is_plain = type(category) in (str, int, float, bool)
    return category if is_plain else str(category)


def _refuse_other_text(values: Labels, column: Any, name: str) -> None:
    """Raises unless the distinct ``values`` of a column are categories."""
    where = f"The column {column.name!r} of '{name}'"
    as_categories = """pass '.astype("category")' of it"""
    measured = [x for x in values if _MEASUREMENT.fullmatch(x)]
    if 2 * len(measured) > len(values) and not all(map(str.isdigit, values)):
        odd = [x for x in values if not _MEASUREMENT.fullmatch(x)][:1]
        raise TypeError(
            f'{where} holds numbers or dates as text, such as '
            f"{[measured[-1], *odd]}; convert it with 'pandas.to_numeric' or "
            f"'pandas.to_datetime'. If these are categories, {as_categories}"
        )
    if 2 * len(values) > len(column):
        raise TypeError(
            f'{where} has {len(values):,} texts in {len(column):,} rows, and '
            f'categories are at most half as many. Drop it, {as_categories}, '
            f"or join its words in its place: with scikit-learn, 'words = "
            f'TfidfVectorizer().fit_transform(x.pop({column.name!r}))'
            f"', and 'x.join(pandas.DataFrame.sparse.from_spmatrix(words, "
            f"x.index))'"
        )


def _refuse_respellings(
    values: Names, first: int, column: Any, name: str
) -> None:
    """Raises if one of the ``values`` from ``first`` on may be an earlier one,
    as typed by another hand."""
    seen: dict[str, Any] = {}
    for k, value in enumerate(values):
        words = unicodedata.normalize('NFKC', str(value)).casefold().split()
        other = seen.setdefault(' '.join(words).rstrip('.'), value)
        if k >= first and other != value:
            cure = """, or pass '.astype("category")' to keep both"""
            raise ValueError(
                f"The column {column.name!r} of '{name}' has both {other!a} "
                f'and {value!a} as categories; spell them one way'
                f'{"" if first else cure}'
            )


def _numbers(column: Any, kind: str, name: str) -> np.ndarray:
    """Returns a column as floats, with NaN where an entry is missing. Dates
    and durations are in days."""
    if kind not in ('numbers', 'dates', 'durations'):
        raise TypeError(
            f"'{name}' must hold numbers, booleans, dates or categories (got "
            f'{kind} in the column {column.name!r}); drop it, or convert it, '
            f"""as with '.astype("category")'"""
        )
    is_plain = column.dtype.kind in 'biuf' and not _is_sparse(column)
    if is_plain and kind == 'numbers':
        return column.to_numpy(float, na_value=np.nan)
    is_stated = column.notna().to_numpy()
    # What a sparse column does not store is 0, even if pandas shows NaN.
    numbers = np.full(len(column), 0.0 if _is_sparse(column) else np.nan)
    if not is_stated.any():
        return numbers
    stated = column if is_stated.all() else column[is_stated]
    if (found := _kind(stated)) != kind:
        raise TypeError(
            f"The column {column.name!r} of '{name}' must hold {kind}, as in "
            f'the fit (got {found}, such as {least_numeric(stated)!r}); '
            f"convert it, as with 'pandas.to_numeric' or 'pandas.to_datetime'"
        )
    if kind == 'dates':
        title = f'{name}["{column.name}"]'
        numbers[is_stated] = read_dates(stated, title)[0] / _DAY
    elif kind == 'durations':
        numbers[is_stated] = [x.total_seconds() / 86_400 for x in stated]
    else:
        numbers[is_stated] = stated.to_numpy(float)
    return numbers


def _one_hot(column: Any, categories: Labels, name: str) -> csc_array:
    """Returns a column for each of the ``categories``. A missing entry is in
    none of them, and neither is a new category."""
    import pandas

    row = np.flatnonzero(_is_stated(column))
    entries = [*map(_storable, column.iloc[row].tolist())]
    values, owner = factorize(
        pandas.Series(entries, None, object, column.name)
    )
    where = f"With the fit's, the column {column.name!r} of '{name}'"
    known_and_new, place = extend(categories, values, where)
    if len(known_and_new) > len(categories):
        _refuse_respellings(known_and_new, len(categories), column, name)
    index = place[owner].numpy()
    is_known = index < len(categories)
    ones = np.ones(is_known.sum()), (row[is_known], index[is_known])
    return csc_array(ones, (len(column), len(categories)))
