"""Text tables. pandas reads them, once the user's column names have shown which line is the header."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lipopt.data.readers.arrays import listed
from lipopt.data.readers.cells import Table, simplified
from lipopt.data.readers.frames import frame_table
from lipopt.errors import InputError
from lipopt.extras import require

_SPACES = r"\s+"
_SEPARATORS = (",", ";", "\t", "|", _SPACES)
# The header and the decimal mark must show within this many characters.
_HEAD = 1 << 16
# Before this version, pandas could read a printed float one bit off.
_EXACT_BY_DEFAULT = (3, 1)
# With one of these options the user says which lines hold what, and pandas alone reads them.
_LAYOUT_OPTIONS = {"header", "names", "skiprows", "skipfooter", "comment", "usecols", "index_col", "quotechar"}


class _Header(NamedTuple):
    """The columns' names, their separator, and the number of lines before the first row."""

    names: list[str]
    separator: str
    lines: int


def csv_table(path: Path, wanted: Sequence[Any], labels: Sequence[Any], options: dict[str, Any]) -> Table:
    """Read the columns `wanted`, of which `labels` stay text. `options` are those of ``pandas.read_csv``."""
    options = dict(options)
    encoding = options.pop("encoding", "utf-8")
    separator = options.pop("sep", None) or options.pop("delimiter", None)
    with _opened(path, encoding) as file:
        head = io.StringIO(file.read(_HEAD).removeprefix("\ufeff") + file.readline(_HEAD)).readlines()
    separators = (separator,) if separator else _SEPARATORS
    header = _named_header(head, wanted, separators)
    if options.keys() & _LAYOUT_OPTIONS:
        return _as_instructed(path, encoding, options, head, header, separators, wanted)

    header = header or _numbered_header(head, wanted, separators, encoding)
    header = _with_unnamed_column(header, head)
    _refuse_uneven_lines(head, header, most=1)
    decimal = options.get("decimal") or _decimal_mark(head, header, [name for name in wanted if name not in labels])
    label_names = set(map(simplified, labels))
    own_options = {
        "sep": header.separator,
        "decimal": decimal,
        "skiprows": header.lines,
        "names": range(len(header.names)),
        "dtype": {index: str for index, name in enumerate(header.names) if simplified(name) in label_names},
        "skip_blank_lines": False,
    }
    frame = _read(path, encoding, own_options | options)
    frame.index += header.lines + 1
    frame = frame.dropna(how="all")
    if frame.iloc[:, -1].isna().any():
        # pandas fills a short line with empty cells, which would hide that its other cells have shifted.
        with _opened(path, encoding) as file:
            _refuse_uneven_lines(file, header)
    _refuse_open_quotes(frame, header)
    _refuse_total(frame)
    lines = frame.index.to_numpy()
    skipped = ("empty lines between rows were skipped; they do not end an episode",)
    return replace(
        frame_table(frame.set_axis(header.names, axis=1)),
        rows=lines,
        unit="line",
        decimal=decimal,
        grouped="decimal" in options,
        notes=skipped if (np.diff(lines) > 1).any() else (),
    )


def _as_instructed(
    path: Path,
    encoding: str,
    options: dict[str, Any],
    head: list[str],
    header: _Header | None,
    separators: Sequence[str],
    wanted: Sequence[Any],
) -> Table:
    """Read a file whose layout the user's options describe. Its rows are counted, and not its lines."""
    if header is None:
        skipped = options.get("skiprows")
        rest = head[skipped:] if isinstance(skipped, int) else head
        rest = [line for line in rest if not line.startswith(options.get("comment") or "\n")]
        header = _Header([], _first_record(rest, separators)[0], len(head) - len(rest))
    elif not options.keys() & {"header", "names", "skiprows", "comment"}:
        options = options | {"skiprows": header.lines - 1}
    decimal = options.get("decimal") or _decimal_mark(head, header, wanted)
    frame = _read(path, encoding, {"sep": header.separator, "decimal": decimal} | options).dropna(how="all")
    if frame.iloc[:, -1].isna().any():
        with _opened(path, encoding) as file:
            records = islice(_records(file, header.separator), header.lines, None)
            if sum(len(cells) >= frame.shape[1] for cells in records) < len(frame):
                raise InputError(f"Some lines have fewer cells than the columns {listed(frame.columns)}.")
    return replace(frame_table(frame), decimal=decimal, grouped="decimal" in options)


def _opened(path: Path, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(require("pyarrow", "data").input_stream(path), encoding, errors="replace")
    except LookupError as error:
        raise InputError(f"encoding must name a text encoding: {error}.") from error


def _read(path: Path, encoding: str, options: dict[str, Any]) -> Any:
    pandas = require("pandas", "data")
    if options["decimal"] not in (".", ","):
        raise InputError(f'decimal must be "." or ",", not {options["decimal"]!r}.')
    # Only an empty cell is missing, and a surplus cell must never become an index that shifts the others.
    defaults: dict[str, Any] = {"keep_default_na": False, "na_values": [""], "index_col": False}
    defaults["skipinitialspace"] = options["sep"] not in (" ", "\t")
    plain = len(options["sep"]) == 1 or options["sep"] == _SPACES
    if plain and not options.keys() & {"engine", "skipfooter"}:
        defaults["low_memory"] = False
        if tuple(map(int, pandas.__version__.split(".")[:2])) < _EXACT_BY_DEFAULT:
            defaults["float_precision"] = "round_trip"
    else:
        defaults |= {"engine": "python"}
    try:
        with _opened(path, encoding) as file, warnings.catch_warnings():
            warnings.simplefilter("error", pandas.errors.ParserWarning)
            return pandas.read_csv(file, **defaults | options)
    except (ValueError, TypeError, pandas.errors.ParserWarning) as error:
        raise InputError(f"pandas.read_csv cannot read it: {str(error).strip()}") from error


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == _SPACES:
        return csv.reader((line.expandtabs().strip() for line in lines), delimiter=" ", skipinitialspace=True)
    if len(separator) > 1:
        return (re.split(separator, line.strip()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator not in (" ", "\t"))


def _named_header(head: list[str], wanted: Sequence[Any], separators: Sequence[str]) -> _Header | None:
    """Find the first line that holds every name in `wanted`, with the separator that makes it do so."""
    if not wanted or any(isinstance(name, Integral) for name in wanted):
        return None
    keys = set(map(simplified, wanted))
    # Spaces come last, since a title may mention every name too.
    for separator in separators:
        for number, names in enumerate(_records(_searched(head, keys), separator), 1):
            if keys <= set(map(simplified, names)):
                # NumPy writes "# " before a header. A "#" before any other separator is a column's name.
                commented = separator == _SPACES and names[0] == "#"
                return _Header(names[commented:], separator, number)
    return None


def _searched(head: list[str], keys: set[str]) -> list[str]:
    """The lines that could be the header. Names that are numbers could turn up in any row of data."""
    return head[:1] if all(map(_is_number, keys)) else head


def _numbered_header(head: list[str], wanted: Sequence[Any], separators: Sequence[str], encoding: str) -> _Header:
    """Number the columns of a file that has no header, or say why no header was found."""
    if not (wanted and all(isinstance(name, Integral) for name in wanted)):
        raise InputError(_without_header(head, wanted, separators, encoding))
    separator, cells = _first_record(head, separators)
    positions = [str(position) for position in range(len(cells))]
    if cells in (positions, ["", *positions[:-1]]) or not any(map(_is_number, cells)):
        raise InputError(
            f"Columns are given by position, but the first line may be a header: {listed(cells)}. Pass header=0 "
            "if it is, or header=None if it is a step."
        )
    return _Header(positions, separator, 0)


def _without_header(head: list[str], wanted: Sequence[Any], separators: Sequence[str], encoding: str) -> str:
    keys = set(map(simplified, wanted))
    splits = (next(_records([line], separator), []) for line in _searched(head, keys) for separator in separators)
    closest = max(splits, key=lambda cells: len(keys & set(map(simplified, cells))), default=[])
    if not keys & set(map(simplified, closest)):
        closest = _first_record(head, separators)[1]
    if any("\ufffd" in cell or "\0" in cell for cell in closest):
        return f'This is not {encoding} text. Save it as "CSV UTF-8", or pass encoding=, such as "cp1252" or "utf-16".'
    missing = [name for name in wanted if simplified(name) not in map(simplified, closest)]
    fault = "Say which columns hold what: pass states=, actions=, rewards="
    if missing:
        fault = f"There is no column {missing[0]!r}"
    return (
        f"{fault}. The columns are {listed(cell.strip() for cell in closest)}. If there is no header, give "
        "positions from 0 or names=. If the cells are split wrongly, pass sep=."
    )


def _first_record(head: list[str], separators: Sequence[str]) -> tuple[str, list[str]]:
    """Split the first line that is not blank. Commas come last but for spaces, since they may be decimal marks."""
    line = next((line for line in head if line.strip()), None)
    if line is None:
        raise InputError("The file is empty.")
    present = [separator for separator in (";", "\t", "|", ",") if separator in separators and separator in line]
    separator = present[0] if present else separators[-1]
    return separator, next(_records([line], separator))


def _with_unnamed_column(header: _Header, head: list[str]) -> _Header:
    """Allow for the row names that R writes, and for a separator at the end of each row."""
    cells = next(islice(_records(head, header.separator), header.lines, None), [])
    if len(cells) != len(header.names) + 1:
        return header
    if not cells[-1].strip():
        return header._replace(names=[*header.names, ""])
    if header.separator == _SPACES and head[header.lines].startswith('"'):
        return header._replace(names=["", *header.names])
    return header


def _decimal_mark(head: list[str], header: _Header, wanted: Sequence[Any]) -> str:
    """Take the mark of the first number that shows it. 1,234 and 1.234 do not, where both marks are usual."""
    keys = set(map(simplified, wanted))
    doubts = []
    for line, record in _numbered_records(head, header):
        for name, cell in zip(header.names or map(str, range(len(record))), record, strict=False):
            number = re.fullmatch(r"[-+−]?([\d., ]*)([.,])(\d+)([eE][-+]?\d+)?", cell.strip())
            if number is None or (header.names and simplified(name) not in keys):
                continue
            whole, mark, fraction, exponent = number.groups()
            grouped = re.fullmatch(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})*", whole) and len(fraction) == 3
            if not grouped or exponent or (mark == "." and header.separator != ";"):
                return mark
            doubts.append(f"Column {name.strip()!r} holds {number[0]!r} in line {line}")
    if doubts:
        raise InputError(
            f"{doubts[0]}, and no number shows whether that mark is the decimal mark or groups thousands. "
            'Pass decimal="." or decimal=",".'
        )
    return "," if header.separator == ";" else "."


def _numbered_records(lines: Iterable[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each line under the header."""
    return islice(enumerate(_records(lines, header.separator), 1), header.lines, None)


def _refuse_uneven_lines(lines: Iterable[str], header: _Header, most: int | None = None) -> None:
    for line, cells in islice(_numbered_records(lines, header), most):
        # An unnamed last column may be there or not.
        fits = len(header.names) - (not header.names[-1]) <= len(cells) <= len(header.names)
        if not fits and any(map(str.strip, cells)):
            raise InputError(
                f"Line {line} has {len(cells)} cells, but the header has {len(header.names)}: {listed(cells, 8)}. "
                "The file may be cut short, or hold text that is not part of the table. Options of "
                "pandas.read_csv, such as sep=, skiprows=, skipfooter=, comment= or index_col=, say how to read it."
            )


def _refuse_open_quotes(frame: Any, header: _Header) -> None:
    """A stray quote makes one cell of the rows that follow, and the rows around it would seem adjacent."""
    separator = re.escape(header.separator) if len(header.separator) == 1 else header.separator
    whole_row = rf"\n(?:[^\n]*?{separator}){{{min(len(header.names) - 1, 100)}}}"
    for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        text = column.dropna().astype(str)
        several_lines = text[text.str.contains("\n", regex=False) & ~text.str.startswith("[")]
        for line in several_lines.index[several_lines.str.contains(whole_row)]:
            raise InputError(f"A quote in line {line} is left open, and takes in the lines after it.")


def _refuse_total(frame: Any) -> None:
    """A spreadsheet's last row may sum the others, under a label in a column that is not read."""
    if len(frame) < 2:
        return
    for above, cell in zip(frame.iloc[-2], frame.iloc[-1], strict=True):
        label = str(cell).strip()
        if re.fullmatch(r"(grand |sub)?(totals?|sum|average|mean):?", label, re.IGNORECASE) and cell != above:
            raise InputError(f"Line {frame.index[-1]} is labelled {label!r}, so it is not a step. Pass skipfooter=1.")


def _is_number(text: str) -> bool:
    return re.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*", text) is not None
