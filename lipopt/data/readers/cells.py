"""A table's columns: finding them by name, and turning their cells into numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from lipopt._utils.arrays import Flags, Indices
from lipopt._utils.optional import require
from lipopt._utils.validation import require_exact
from lipopt.data.observations import Numbers
from lipopt.data.readers.arrays import listed
from lipopt.data.steps import SideColumn
from lipopt.errors import InputError

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
# A number or a vector, however it is written. Words beside one are more likely faults than labels.
_DIGITS = re.compile(r"[\W_eE]*\d[\W\deE]*")
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# Elsewhere than among flags, a single letter may be a label of any kind.
_FLAG_TRUTH = _TRUTH | {"t": "1", "y": "1", "f": "0", "n": "0"}


def simplified(name: Any) -> str:
    """A column's name without the case, spacing and quotes that spreadsheets change."""
    return re.sub(r"^[\s#]+|[\s_\"\ufeff]", "", unicodedata.normalize("NFKC", str(name))).casefold()


def find_columns(name: Any, names: Sequence[str]) -> list[int]:
    """Return the position of the column that `name` means, or of the columns nested under it, by sorted key.

    An exact match comes first. A whole number that is no column's name is a position.
    """
    for form in (str, lambda text: str(text).strip(), simplified, lambda text: simplified(text).replace(".", "/")):
        matches = [index for index, other in enumerate(names) if form(other) == form(name)]
        if len(matches) > 1:
            raise InputError(f"More than one column is named {name!r}: {listed(names[i] for i in matches)}.")
        if matches:
            return matches
    if nested := [index for index, other in enumerate(names) if other.startswith(f"{name}/")]:
        return sorted(nested, key=lambda index: names[index].split("/"))
    if isinstance(name, Integral) and 0 <= int(name) < len(names) and not any(other.isdigit() for other in names):
        return [int(name)]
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

    def numbers(self, index: int, flags: bool = False) -> Numbers:
        """Read a column as shape (rows, width), with NaN for an empty cell. Cells may hold vectors."""
        pa = require("pyarrow", "data")
        cells = _plain(self.column(index))
        if is_text(cells):
            cells = _as_lists(cells)
        filled = None
        if _is_list(cells) and 0 < cells.null_count < len(cells):
            filled = cells.is_valid().to_numpy(zero_copy_only=False)
            cells = cells.drop_null()
        rows = np.arange(len(self.rows)) if filled is None else np.flatnonzero(filled)
        cells, width = self._flattened(index, cells, rows)
        if is_text(cells):
            cells = self._parsed(index, cells, np.repeat(rows, width), _FLAG_TRUTH if flags else _TRUTH)
        elif pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
            self.refuse(index, 0, "a number")
        elif pa.types.is_integer(cells.type):
            require_exact(f"Column {self.names[index]!r}", cells.drop_null().to_numpy())
        if cells.null_count or not pa.types.is_primitive(cells.type):
            cells = cells.cast(pa.float64(), safe=False)
        numbers = np.asarray(cells.to_numpy(zero_copy_only=False)).reshape(-1, width)
        if filled is None:
            return numbers
        padded = np.full((len(filled), width), np.nan)
        padded[filled] = numbers
        return padded

    def labels(self, index: int) -> tuple[Numbers, list[Any] | None]:
        """Read a column of labels as numbers, with the label that each stands for if they differ."""
        pa = require("pyarrow", "data")
        cells = _plain(self.column(index))
        if is_text(cells):
            cells = trimmed(cells)
        if cells.null_count:
            self.refuse(index, np.argmax(cells.is_null().to_numpy(zero_copy_only=False)), "a label")
        if pa.types.is_integer(cells.type):
            return cells.to_numpy(), None
        if pa.types.is_nested(cells.type):
            cells = pa.chunked_array([list(map(str, cells.to_pylist()))])
        coded = cells.combine_chunks().dictionary_encode()
        codes = coded.indices.to_numpy()
        labels = coded.dictionary.to_pylist()
        for code, label in enumerate(labels):
            if label != label:
                self.refuse(index, np.argmax(codes == code), "a label")
            if isinstance(label, str) and "\ufffd" in label:
                self.refuse(index, np.argmax(codes == code), "a label", " Pass encoding=, since it is not UTF-8.")
        return codes, labels

    def words(self, index: int) -> tuple[Numbers, tuple[str, ...]] | None:
        """Number a column's words in sorted order, as shape (rows, 1). None if it holds anything but words."""
        cells = _plain(self.column(index))
        if not is_text(cells):
            return None
        cells = trimmed(cells)
        words = sorted(cells.drop_null().unique().to_pylist())
        if {word.lower() for word in words} <= _TRUTH.keys() or any(map(_DIGITS.fullmatch, words)):
            return None
        codes = require("pyarrow.compute", "data").index_in(cells, require("pyarrow", "data").array(words))
        return codes.to_numpy().reshape(-1, 1), tuple(words)

    def side_column(self, index: int) -> SideColumn | None:
        """Read a column that has no role, if it has one value in each row."""
        pa = require("pyarrow", "data")
        name = self.names[index].strip()
        with suppress(InputError, pa.ArrowException):
            cells = _plain(self.column(index))
            if pa.types.is_temporal(cells.type) and not cells.null_count:
                return SideColumn(name, np.unique(cells.to_numpy(), return_inverse=True)[1] + 0.5)
            if _is_list(cells) and len(cells[0]) != 1:
                return None
            with suppress(InputError):
                numbers = self.numbers(index, flags=True)
                # Flags are often left empty where they are false.
                is_flag = ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all()
                return SideColumn(name, (np.nan_to_num(numbers) if is_flag else numbers)[:, 0])
            return SideColumn(name, self.labels(index)[0], codes=True)
        return None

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

    def _flattened(self, index: int, cells: Any, rows: Indices) -> tuple[Any, int]:
        """Unpack lists, and lists of lists, that all have one length. Return the items and their number in a row."""
        compute = require("pyarrow.compute", "data")
        width = 1
        while _is_list(cells):
            lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
            length = max(1, int(lengths[0]))
            if (odd := np.flatnonzero(lengths != length)).size:
                self.refuse(index, rows[odd[0] // width], f"a list of {length} numbers")
            cells = compute.list_flatten(cells)
            width *= length
        return cells, width

    def _parsed(self, index: int, cells: Any, rows: Indices, truth: dict[str, str]) -> Any:
        """Read numbers that are written as text. `rows` holds the row of each."""
        pa = require("pyarrow", "data")
        compute = require("pyarrow.compute", "data")
        text = compute.replace_substring(compute.utf8_lower(trimmed(cells)), "\N{MINUS SIGN}", "-")
        word = compute.index_in(text, pa.array(truth))
        text = compute.coalesce(pa.array(truth.values()).take(word), text)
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
            elif not compute.any(valid).as_py():
                advice = " Actions may be words if they fill one column and you pass discrete_actions=True."
            self.refuse(index, rows[cell], "a number", advice)
        return text.cast(pa.float64())


def is_text(cells: Any) -> bool:
    return any(word in str(cells.type) for word in ("string", "binary")) and cells.type.num_fields == 0


def trimmed(cells: Any) -> Any:
    """Text without the spaces around it, and null where nothing is left."""
    pa = require("pyarrow", "data")
    compute = require("pyarrow.compute", "data")
    try:
        cells = cells.cast(pa.string())
    except pa.ArrowInvalid:
        cells = pa.chunked_array([[cell and cell.decode(errors="replace") for cell in cells.to_pylist()]])
    text = compute.utf8_trim_whitespace(cells)
    return compute.if_else(compute.equal(text, ""), None, text)


def _plain(cells: Any) -> Any:
    """The values behind a dictionary's codes, or behind an extension type such as a tensor."""
    if require("pyarrow", "data").types.is_dictionary(cells.type):
        return cells.cast(cells.type.value_type)
    return cells.cast(cells.type.storage_type) if hasattr(cells.type, "storage_type") else cells


def _is_list(cells: Any) -> bool:
    return hasattr(cells.type, "value_field")


def _as_lists(cells: Any) -> Any:
    """Split text such as "[0. 1.]" or "(0, 1)", which is how vectors are printed. Other text is left as it is."""
    compute = require("pyarrow.compute", "data")
    text = trimmed(cells)
    if not compute.all(compute.match_substring_regex(text, r"(?s)^(\[.*\]|\(.*,.*\))$")).as_py():
        return cells
    items = compute.replace_substring_regex(text, r"[\[\](),]", " ")
    return compute.utf8_split_whitespace(compute.utf8_trim_whitespace(items))
