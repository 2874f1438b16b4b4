"""Text tables. pandas reads them, once the user's column names have shown which line is the header."""

import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lipopt._utils.optional import require
from lipopt.data.readers.arrays import listed
from lipopt.data.readers.cells import Table, simplified
from lipopt.data.readers.frames import frame_table
from lipopt.data.readers.header import (
    SEPARATORS,
    SPACES,
    Header,
    decimal_mark,
    first_record,
    named_header,
    numbered_header,
    rows_under,
    split_lines,
    with_unnamed_column,
)
from lipopt.errors import InputError

# The header and the decimal mark must show within this many characters.
_HEAD = 1 << 16
# Before this version, pandas could read a printed float one bit off.
_EXACT_BY_DEFAULT = (3, 1)
# With one of these options the user says which lines hold what, and pandas alone reads them.
_LAYOUT_OPTIONS = {"header", "names", "skiprows", "skipfooter", "comment", "usecols", "index_col", "quotechar"}


def csv_table(path: Path, wanted: Sequence[Any], labels: Sequence[Any], options: dict[str, Any]) -> Table:
    """Read the columns `wanted`, of which `labels` stay text. `options` are those of ``pandas.read_csv``."""
    options = dict(options)
    encoding = options.pop("encoding", "utf-8")
    separator = options.pop("sep", None) or options.pop("delimiter", None)
    with _opened(path, encoding) as file:
        head = io.StringIO(file.read(_HEAD).removeprefix("\ufeff") + file.readline(_HEAD)).readlines()
    separators = (separator,) if separator else SEPARATORS
    header = named_header(head, wanted, separators)
    if options.keys() & _LAYOUT_OPTIONS:
        return _as_instructed(path, encoding, options, head, header, separators, wanted)

    header = header or numbered_header(head, wanted, separators, encoding)
    header = with_unnamed_column(header, head)
    _refuse_uneven_lines(head, header, most=1)
    decimal = options.get("decimal") or decimal_mark(head, header, [name for name in wanted if name not in labels])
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
    header: Header | None,
    separators: Sequence[str],
    wanted: Sequence[Any],
) -> Table:
    """Read a file whose layout the user's options describe. Its rows are counted, and not its lines."""
    if header is None:
        skipped = options.get("skiprows")
        rest = head[skipped:] if isinstance(skipped, int) else head
        rest = [line for line in rest if not line.startswith(options.get("comment") or "\n")]
        header = Header([], first_record(rest, separators)[0], len(head) - len(rest))
    elif not options.keys() & {"header", "names", "skiprows", "comment"}:
        options = options | {"skiprows": header.lines - 1}
    decimal = options.get("decimal") or decimal_mark(head, header, wanted)
    frame = _read(path, encoding, {"sep": header.separator, "decimal": decimal} | options).dropna(how="all")
    if frame.iloc[:, -1].isna().any():
        with _opened(path, encoding) as file:
            records = islice(split_lines(file, header.separator), header.lines, None)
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
    plain = len(options["sep"]) == 1 or options["sep"] == SPACES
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


def _refuse_uneven_lines(lines: Iterable[str], header: Header, most: int | None = None) -> None:
    for line, cells in islice(rows_under(lines, header), most):
        # An unnamed last column may be there or not.
        fits = len(header.names) - (not header.names[-1]) <= len(cells) <= len(header.names)
        if not fits and any(map(str.strip, cells)):
            raise InputError(
                f"Line {line} has {len(cells)} cells, but the header has {len(header.names)}: {listed(cells, 8)}. "
                "The file may be cut short, or hold text that is not part of the table. Options of "
                "pandas.read_csv, such as sep=, skiprows=, skipfooter=, comment= or index_col=, say how to read it."
            )


def _refuse_open_quotes(frame: Any, header: Header) -> None:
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
