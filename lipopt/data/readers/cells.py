"""A table's columns: finding them by name, and turning their cells into numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from lipopt.arrays import Flags, Indices
from lipopt.data.observations import Numbers
from lipopt.data.readers.arrays import listed
from lipopt.errors import InputError
from lipopt.extras import require

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_TRUTH = dict.fromkeys(("true", "yes", "t", "y"), "1") | dict.fromkeys(("false", "no", "f", "n"), "0")


def simplified(name: Any) -> str:
    """A column's name without the case, spacing and quotes that spreadsheets change."""
    return re.sub(r"^[\s#]+|[\s_\"\ufeff]", "", unicodedata.normalize("NFKC", str(name))).casefold()


def find_column(name: Any, names: Sequence[str]) -> int:
    """Return the position of the column that `name` means. An exact match comes first."""
    for form in (str, lambda text: str(text).strip(), simplified):
        matches = [index for index, other in enumerate(names) if form(other) == form(name)]
        if len(matches) > 1:
            raise InputError(f"More than one column is named {name!r}: {listed(names[i] for i in matches)}.")
        if matches:
            return matches[0]
    raise InputError(f"There is no column {name!r}. The columns are {listed(names)}.")


@dataclass(frozen=True)
class Table:
    """Named Arrow columns of equal length.

    Attributes
    ----------
    column
        Gives the column at a position among `names`.
    unit, rows
        What the source calls a row, and the number that it gives to each.
    decimal
        The decimal mark of numbers that are written as text.
    grouped
        Whether the other mark is known to group thousands.
    """

    names: Sequence[str]
    column: Callable[[int], Any]
    rows: Indices | range
    unit: str = "row"
    decimal: str = "."
    grouped: bool = False
    notes: tuple[str, ...] = ()

    def numbers(self, index: int) -> Numbers:
        """Read a column as shape (rows, width), with NaN for an empty cell. Cells may hold lists."""
        pa, compute = require("pyarrow", "data"), require("pyarrow.compute", "data")
        cells, width = self.column(index), 1
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if hasattr(cells.type, "value_field"):
            widths = compute.list_value_length(cells).fill_null(0).to_numpy()
            width = max(1, int(widths[0]))
            if (odd := np.flatnonzero(widths != width)).size:
                self.refuse(index, odd[0], f"a list of {width} numbers")
            cells = compute.list_flatten(cells)
        if is_text(cells):
            cells = self._parsed(index, cells, width)
        elif pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
            self.refuse(index, 0, "a number")
        elif cells.null_count or not pa.types.is_primitive(cells.type):
            cells = cells.cast(pa.float64(), safe=False)
        return np.asarray(cells.to_numpy(zero_copy_only=False)).reshape(-1, width)

    def labels(self, index: int) -> tuple[Numbers, list[Any] | None]:
        """Read a column of labels as numbers, with the label that each stands for if they differ."""
        cells = self.column(index)
        if is_text(cells):
            cells = trimmed(cells)
        if cells.null_count:
            self.refuse(index, np.argmax(cells.is_null().to_numpy(zero_copy_only=False)), "a label")
        if require("pyarrow", "data").types.is_integer(cells.type):
            return cells.to_numpy(), None
        coded = cells.combine_chunks().dictionary_encode()
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()

    def require(self, index: int, valid: Flags, expected: str) -> None:
        """Refuse the first cell of a column that is not `valid`, which has shape (rows, width)."""
        if not valid.all():
            self.refuse(index, np.argmin(valid.all(axis=1)), expected)

    def refuse(self, index: int, row: Any, expected: str, advice: str = "") -> NoReturn:
        value = self.column(index)[int(row)].as_py()
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        text = "" if value is None else str(value).strip()
        found = f"holds {text[:60]!r}" if text else "is empty"
        raise InputError(
            f"Column {self.names[index].strip()!r} {found} in {self.unit} {self.rows[row]}, where "
            f"{expected} belongs.{advice}"
        )

    def _parsed(self, index: int, cells: Any, width: int) -> Any:
        pa, compute = require("pyarrow", "data"), require("pyarrow.compute", "data")
        text = compute.replace_substring(compute.utf8_lower(trimmed(cells)), "\N{MINUS SIGN}", "-")
        word = compute.index_in(text, pa.array(_TRUTH))
        text = compute.coalesce(pa.array(_TRUTH.values()).take(word), text)
        mark, other = (",", ".") if self.decimal == "," else (".", ",")
        grouped = self.grouped or compute.any(compute.match_substring_regex(text, rf"[{other}]\d{{3}}[{mark}]")).as_py()
        separator = f"[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}{other if grouped else ''}]"
        groups = compute.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$")
        text = compute.if_else(groups, compute.replace_substring_regex(text, separator, ""), text)
        misplaced = compute.match_substring(text, other)
        text = compute.replace_substring(text, mark, ".")
        valid = compute.and_not(compute.match_substring_regex(text, _NUMBER), misplaced)
        if (cell := compute.index(valid, False).as_py()) >= 0:
            advice = ""
            if re.fullmatch(r"[-+\d.,e]*\d", text[cell].as_py()) and misplaced[cell].as_py():
                advice = f" The decimal mark is taken to be {mark!r}. Pass decimal= to say which it is."
            self.refuse(index, cell // width, "a number", advice)
        return text.cast(pa.float64())


def is_text(cells: Any) -> bool:
    return any(word in str(cells.type) for word in ("string", "binary")) and cells.type.num_fields == 0


def trimmed(cells: Any) -> Any:
    """Text without the spaces around it, and null where nothing is left."""
    pa, compute = require("pyarrow", "data"), require("pyarrow.compute", "data")
    try:
        cells = cells.cast(pa.string())
    except pa.ArrowInvalid:
        cells = pa.chunked_array([[cell and cell.decode(errors="replace") for cell in cells.to_pylist()]])
    text = compute.utf8_trim_whitespace(cells)
    return compute.if_else(compute.equal(text, ""), None, text)
