"""CSV files, as programs and spreadsheets write them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lipopt.data.readers.cells import Table, is_text, simplified, trimmed
from lipopt.errors import InputError
from lipopt.extras import require

# The header and the decimal mark are looked for in this many characters at the start of the file.
_HEAD = 1 << 16
_HEADER_LINES = 100
_DELIMITERS = ",;\t| "


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int


def csv_table(
    path: Path, wanted: Sequence[Any], labels: Sequence[Any], decimal: str | None = None, encoding: str = "utf-8"
) -> Table:
    """Read a file whose header holds the names `wanted`. The columns among them in `labels` stay text."""
    pa = require("pyarrow", "data")
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, errors="replace", newline="") as file:
            head = (file.read(_HEAD) + file.readline(_HEAD)).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f"encoding must name a text encoding: {error}.") from error
    keys, label_keys = set(map(simplified, wanted)), set(map(simplified, labels))
    header = _find_header(head, keys)
    found = [simplified(name) for name in header.names]
    if not keys <= set(found):
        if "\ufffd" in head or "\0" in head:
            raise InputError(
                f'This is not {encoding} text. Save it as "CSV UTF-8", or pass encoding=, such as "cp1252" or "utf-16".'
            )
        return Table(header.names, lambda index: None, range(0))
    numeric = [index for index, name in enumerate(found) if name in keys - label_keys]
    mark = decimal or _decimal_mark(head, header, numeric)
    cells, lines = _read(path, header, mark, encoding, [i for i, name in enumerate(found) if name in label_keys])
    notes: tuple[str, ...] = ()
    if (empty := _empty_rows(cells)).any():
        filled = np.flatnonzero(~empty)
        cells, lines = cells.take(filled), np.asarray(lines)[filled]
        if (np.diff(filled) > 1).any():
            notes = ("empty lines between rows were skipped; they do not end an episode",)
    _refuse_open_quotes(cells, lines, header)
    _refuse_total(cells, lines)
    return Table(header.names, cells.column, lines, "line", mark, decimal is not None, notes)


def _records(head: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with the number of the line that it ends on."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter)
    with suppress(csv.Error):
        for record in reader:
            yield reader.line_num, record


def _find_header(head: str, keys: set[str]) -> _Header:
    """Take the first line and delimiter that give the most of the wanted names, or else the widest line."""
    best, best_score = _Header([], ",", 0), (0, 0)
    for delimiter in _DELIMITERS:
        for line, record in _records(head, delimiter):
            if line > _HEADER_LINES:
                break
            matches = len(keys.intersection(map(simplified, record)))
            if keys and matches == len(keys):
                return _Header(record, delimiter, line)
            score = (matches, sum(bool(cell.strip()) for cell in record) * (delimiter != " "))
            if score > best_score:
                best, best_score = _Header(record, delimiter, line), score
    if not best.names:
        raise InputError("The file is empty.")
    return best


def _decimal_mark(head: str, header: _Header, columns: list[int]) -> str:
    """Take the mark of the first number that shows it. 1,234 and 1.234 do not, where both marks are usual."""
    doubts = []
    for line, record in _records(head, header.delimiter):
        for index in columns if line > header.lines and len(record) == len(header.names) else ():
            number = re.fullmatch(r"[-+−]?([\d., ]*)([.,])(\d+)([eE][-+]?\d+)?", record[index].strip())
            if number is None:
                continue
            whole, mark, fraction, exponent = number.groups()
            could_group = (
                re.fullmatch(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})*", whole) and len(fraction) == 3 and not exponent
            )
            if not could_group or (mark == "." and header.delimiter != ";"):
                return mark
            doubts.append((header.names[index].strip(), number[0], line, mark))
    if doubts:
        name, cell, line, mark = doubts[0]
        raise InputError(
            f"Column {name!r} holds {cell!r} in line {line}, and no number shows whether {mark!r} is the "
            'decimal mark or groups thousands. Pass decimal="." or decimal=",".'
        )
    return "," if header.delimiter == ";" else "."


def _read(path: Path, header: _Header, decimal: str, encoding: str, labels: list[int]) -> tuple[Any, Any]:
    """Return the cells under the header, and the number of each row's line."""
    pa, arrow = require("pyarrow", "data"), require("pyarrow.csv", "data")
    names = [str(index) for index in range(len(header.names))]
    conversion = arrow.ConvertOptions(
        column_types={names[index]: pa.binary() for index in labels},
        null_values=[""],
        strings_can_be_null=True,
        decimal_point=decimal,
    )
    uneven = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "error" if row.text.replace(header.delimiter, "").strip() else "skip"

    def read(careful: bool) -> Any:
        reading = arrow.ReadOptions(
            use_threads=not careful, skip_rows=header.lines, column_names=names, encoding=encoding
        )
        parsing = arrow.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside if careful else None,
        )
        return arrow.read_csv(path, reading, parsing, conversion)

    first = header.lines + 1
    with suppress(pa.ArrowInvalid):
        cells = read(careful=False)
        return cells, range(first, first + len(cells))
    # Only a read on one thread knows the numbers of lines that have too few or too many cells.
    try:
        cells = read(careful=True)
    except pa.ArrowInvalid as error:
        if not uneven:
            raise InputError(f"No rows could be read under the header in line {header.lines}: {error}") from error
        row = uneven[-1]
        raise InputError(
            f"Line {row.number} has {row.actual_columns} cells, but the header has {len(names)}: "
            f"{row.text[:80]!r}. The file may be cut short, or hold text that is not part of the table."
        ) from error
    return cells, np.setdiff1d(first + np.arange(len(cells) + len(uneven)), [row.number for row in uneven])


def _refuse_open_quotes(cells: Any, lines: Any, header: _Header) -> None:
    """A stray quote makes one cell of the rows that follow, and the rows around it would seem adjacent."""
    compute = require("pyarrow.compute", "data")
    whole_row = rf"[\r\n]([^\r\n]*[{header.delimiter}]){{{min(len(header.names) - 1, 100)}}}"
    for column in filter(is_text, cells.columns):
        if (row := compute.index(compute.match_substring_regex(column, whole_row), True).as_py()) >= 0:
            raise InputError(f"A quote in line {lines[row]} is left open, and takes in the lines after it.")


def _refuse_total(cells: Any, lines: Any) -> None:
    """A spreadsheet's last row may sum the others, under a label in a column that is not read."""
    for column in cells.columns if len(cells) > 1 else ():
        label = trimmed(column[-1:])[0].as_py() if is_text(column) else None
        total = re.fullmatch(r"(grand |sub)?(totals?|sum|average|mean):?", label or "", re.IGNORECASE)
        if total and column[-1] != column[-2]:
            raise InputError(f"Line {lines[-1]} is labelled {label!r}, so it is not a step. Delete it.")


def _empty_rows(cells: Any) -> Any:
    if any(not column.null_count and not is_text(column) for column in cells.columns):
        return np.zeros(len(cells), bool)
    blanks = ((trimmed(column) if is_text(column) else column).is_null().to_numpy() for column in cells.columns)
    return reduce(np.logical_and, blanks)
