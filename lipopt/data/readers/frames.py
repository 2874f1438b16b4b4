"""Tables with typed columns: DataFrames, Arrow tables and dictionaries of columns.

A nested key or field becomes a column whose name is its path, such as ``infos/position``.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from lipopt._utils.optional import require
from lipopt._utils.validation import as_floats
from lipopt.data.readers.arrays import Arrays
from lipopt.data.readers.cells import Table, find_columns
from lipopt.errors import InputError

# A column's name, and a function that reads it.
_Named = tuple[str, Callable[[], Any]]


def frame_table(frame: Any) -> Table:
    """Wrap a pandas DataFrame, whose named index levels count as columns, or any Arrow stream."""
    columns: list[_Named] = []
    if not hasattr(frame, "iloc"):
        frame = require("pyarrow", "data").table(frame)
        for name, column in zip(frame.column_names, frame.columns, strict=True):
            columns += _fields(name, column)
        return _table(columns, len(frame))
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for name, values in (*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()):
        path = "/".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)
        if isinstance(next(iter(values), None), Mapping):
            columns += _fields(path, _arrow(values))
        else:
            columns.append((path, partial(_arrow, values)))
    return _table(columns, len(frame))


def mapping_table(arrays: Arrays, wanted: list[Any]) -> Table:
    """Wrap the arrays `wanted`, and beside them those that hold one value for each of their rows."""
    leaves = list(_leaves(arrays))
    paths = [path for path, _, _ in leaves]
    used = {index for name in wanted for index in find_columns(name, paths)}
    shapes = [group.shape_of(key) or () for _, group, key in leaves]
    lengths = {shapes[index][:1] for index in used}
    if len(lengths) > 1 or () in lengths:
        found = ", ".join(f"{paths[index]!r} has shape {shapes[index]}" for index in sorted(used))
        raise InputError(
            f"Each key must hold an array with a row for each step, but {found}. Transpose any that don't."
        )
    (rows,) = lengths.pop()
    columns: list[_Named] = []
    for index, (path, group, key) in enumerate(leaves):
        if index in used or shapes[index] in ((rows,), (rows, 1)):
            columns.append((path, partial(_arrow_at, group, key)))
    return _table(columns, rows)


def _table(columns: list[_Named], rows: int) -> Table:
    return Table([name for name, _ in columns], cache(lambda index: columns[index][1]()), range(rows))


def _leaves(arrays: Arrays, prefix: str = "") -> Iterator[tuple[str, Arrays, Any]]:
    """Yield each array's path, with the group that holds it and its key there."""
    for key in arrays.mapping:
        if arrays.shape_of(key) is None:
            yield from _leaves(Arrays(arrays[key]), f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", arrays, key


def _fields(name: str, column: Any) -> Iterator[_Named]:
    if require("pyarrow", "data").types.is_struct(column.type):
        for field, part in zip(column.type, column.flatten(), strict=True):
            yield from _fields(f"{name}/{field.name}", part)
    else:
        yield name, lambda: column


def _arrow_at(arrays: Arrays, key: Any) -> Any:
    return _arrow(arrays[key])


def _arrow(values: Any) -> Any:
    pa = require("pyarrow", "data")
    if hasattr(values, "detach"):
        values = as_floats("A tensor", values)
    if isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if getattr(values, "ndim", 1) > 1:
        rows = np.asanyarray(values).reshape(len(values), -1)
        cells = _arrow(rows.ravel())
        if rows.shape[1] == 1:
            return cells
        return pa.chunked_array([pa.FixedSizeListArray.from_arrays(cells.combine_chunks(), rows.shape[1])])
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        column = pa.array(values, from_pandas=True)
        return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    # Cells of mixed types are read as text, so that an error can name the odd one.
    return pa.chunked_array([[_as_text(value) for value in values]], pa.string())


def _as_text(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    return str(value.tolist() if hasattr(value, "tolist") else value)
