"""Links as the rows of a pandas table."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..inputs.checks import check_flag
from ..inputs.dates import has_zone, read_dates
from ..inputs.indices import read_numbers
from .containers import Fields, is_table
from .labels import (
    Labels,
    Names,
    in_order,
    listed,
    locate,
    nearest,
    refuse_lookalikes,
    refuse_mixed_codes,
)
from .schema import Schema

#: The arguments that name a table's columns.
ROLES = 'source', 'target', 'relation', 'weight', 'time'


def read_table(
    table: Any,
    columns: dict[str, Any],
    directed: bool | None,
    bipartite: bool | None,
) -> Fields:
    """Returns the fields of an :class:`EdgeSet` with the labels in order."""
    check_flag(directed, 'directed')
    check_flag(bipartite, 'bipartite')
    columns = {k: v for k, v in columns.items() if v is not None}
    values = _columns(table, columns)
    (sources, i), (targets, j) = (factorize(values[x]) for x in ROLES[:2])
    found: Fields = {'columns': columns}
    a, b = columns['source'], columns['target']
    if isinstance(a, str) and len(a) > 1 and a in sources and b in targets:
        if (i == sources.index(a)).equal(j == targets.index(b)):
            raise ValueError(
                f'The table has its header {a!r}, {b!r} as a row too; drop '
                f'that row'
            )
    if not bipartite:
        labels = in_order({*sources, *targets})
        refuse_lookalikes(labels, 'The table')
    if directed is None and bipartite is None:
        shared = [x for x in sources.positions if x in targets.positions]
        # Two kinds of things that are numbered apart share their numbers.
        numbered = int in labels.types or all(str(x).isdigit() for x in shared)
        if not shared:
            bipartite = found['sides_inferred'] = True
        elif 'relation' in columns and not numbered:
            directed = True
        else:
            raise ValueError(
                f'The columns {a!r} and {b!r} share labels, such as '
                f"{shared[0]!r}; pass 'bipartite=True' if they name two kinds "
                f"of things, as users and films, or else 'directed=True' or "
                f"'directed=False' for one kind"
            )
    if bipartite:
        found['labels'] = sources, targets
        size = len(sources), len(targets)
    else:
        refuse_mixed_codes(labels, 'The table')
        i, j = locate(labels, sources)[i], locate(labels, targets)[j]
        found['labels'] = labels
        found['directed'] = None if directed is None else bool(directed)
        size = len(labels), len(labels)
    if 'relation' in columns:
        found['relations'], found['edge_type'] = factorize(values['relation'])
    if (column := values.get('weight')) is not None:
        found['edge_weight'] = _numbers(column, column).double()
    if (column := values.get('time')) is not None:
        times, dtype = read_dates(column, f'table["{column.name}"]')
        found |= {'time': _numbers(column, times), 'time_dtype': dtype}
    return found | {
        'edge_index': torch.stack([i, j]),
        'stated_size': size,
        'bipartite': bool(bipartite),
    }


def _columns(table: Any, columns: dict[str, Any]) -> dict[str, Any]:
    """Returns the named columns, without the rows that are wholly empty."""
    if not is_table(table):
        raise TypeError(
            f"'source' and 'target' name the columns of a pandas 'DataFrame' "
            f"(got a '{type(table).__name__}')"
        )
    names = list(table.columns)
    for role in dict.fromkeys([*ROLES[:2], *columns]):
        name = columns.get(role)
        if names.count(name) != 1:
            hint = '' if name is None else nearest(names, name)
            if name in table.index.names and name is not None:
                hint = "; it is in the index, so call 'reset_index()'"
            raise ValueError(
                f"'{role}' must name exactly one of the table's columns "
                f'{names[:20]} (got {name!r}){hint}'
            )
    if columns['source'] == columns['target']:
        raise ValueError(
            f"'source' and 'target' must name two columns (got "
            f'{columns["source"]!r} twice)'
        )
    if any(table[name].hasnans for name in columns.values()):
        table = table.dropna(how='all')
        for name in columns.values():
            if len(rows := table.index[table[name].isna()]) > 0:
                raise ValueError(
                    f'The column {name!r} has no value in row '
                    f'{rows.tolist()[0]!r}; fill it in, or drop such rows. '
                    f"If pandas took a label such as 'NA' as missing, read "
                    f"the file with 'keep_default_na=False'"
                )
    return {role: table[name] for role, name in columns.items()}


def _are_whole(values: np.ndarray) -> bool:
    """Returns whether floats are integers, which an empty row converted."""
    exact = 2 ** (np.finfo(values.dtype).nmant + 1)
    return bool((abs(values) < exact).all() and (values % 1 == 0).all())


def factorize(column: Any) -> tuple[Labels, Tensor]:
    """Returns a column's sorted labels, and each row's place among them."""
    if column.dtype.name == 'category':
        column = column.astype(column.cat.categories.dtype)
    if column.dtype.kind == 'O':  # pandas would cut text at a null character.
        values = listed(column, 'table')
        first: dict[Any, int] = {}
        codes = [first.setdefault(x, len(first)) for x in values]
        distinct = list(first)
    else:
        codes, distinct = column.factorize()
        if column.dtype.kind == 'f':
            dtype = getattr(column.dtype, 'numpy_dtype', column.dtype)
            distinct = distinct.to_numpy(dtype.type)
            if _are_whole(distinct):
                distinct = distinct.astype(np.int64)
            elif (distinct % 1 == 0).all():
                raise ValueError(
                    f'The column {column.name!r} holds floats too large to '
                    f'tell labels apart, such as {distinct.max()}; read it '
                    f"with dtype='Int64' or 'str'"
                )
        distinct = distinct.tolist()
    labels = in_order(distinct)
    if '' in labels.positions or not all(map(str.strip, labels.untidy)):
        raise ValueError(
            f'The column {column.name!r} has blank text as a label; fill it '
            f'in, or drop such rows'
        )
    refuse_lookalikes(labels, f'The column {column.name!r}')
    refuse_mixed_codes(labels, f'The column {column.name!r}')
    return labels, locate(labels, distinct)[np.array(codes, np.int64)]


def _numbers(column: Any, values: Any) -> Tensor:
    """Returns the ``values`` of a column as 64-bit integers or floats."""
    numbers = read_numbers(values, f'table["{column.name}"]', len(column))
    if len(bad := column.index[~numbers.isfinite().numpy()]) > 0:
        raise ValueError(
            f'The column {column.name!r} must be finite (got infinity in row '
            f'{bad.tolist()[0]!r})'
        )
    if numbers.is_floating_point() and _are_whole(numbers.numpy()):
        return numbers.long()
    return numbers.contiguous()


def label_column(names: Names, index: Tensor) -> Any:
    """Returns the labels at ``index``, as a column of a table."""
    import pandas

    if isinstance(names, range):
        return index.cpu().numpy()
    column = pandas.Series(names)
    if column.dtype.kind == 'f':  # Integers beside floats must stay exact.
        column = pandas.Series(names, dtype=object)
    return column.array.take(index.cpu().numpy())


def write_table(tensors: dict[str, Tensor], schema: Schema) -> Any:
    """Returns the result of :meth:`EdgeSet.to_frame`."""
    import pandas

    found = {
        role: label_column(schema.names(end), tensors['edge_index'][end])
        for end, role in enumerate(ROLES[:2])
    }
    if 'edge_type' in tensors:
        relations = schema.relations or range(0)
        found['relation'] = label_column(relations, tensors['edge_type'])
    if 'edge_weight' in tensors:
        found['weight'] = tensors['edge_weight'].cpu().numpy()
    if 'time' in tensors:
        found['time'] = tensors['time'].cpu().numpy()
        if (dtype := schema.time_dtype) is not None:
            zoned = has_zone(dtype)
            times = pandas.to_datetime(found['time'], unit='ns', utc=zoned)
            found['time'] = times.astype(dtype)
    names = schema.columns or {}
    return pandas.DataFrame({names.get(k, k): v for k, v in found.items()})
