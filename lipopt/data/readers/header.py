"""Where a text table's rows begin and how they are written, as the user's own column names show it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

from lipopt.data.readers.arrays import listed
from lipopt.data.readers.cells import simplified
from lipopt.errors import InputError

SPACES = r"\s+"
SEPARATORS = (",", ";", "\t", "|", SPACES)


class Header(NamedTuple):
    """The columns' names, their separator, and the number of lines before the first row."""

    names: list[str]
    separator: str
    lines: int


def split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == SPACES:
        return csv.reader((line.expandtabs().strip() for line in lines), delimiter=" ", skipinitialspace=True)
    if len(separator) > 1:
        return (re.split(separator, line.strip()) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator not in (" ", "\t"))


def rows_under(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each line under the header."""
    return islice(enumerate(split_lines(lines, header.separator), 1), header.lines, None)


def named_header(head: list[str], wanted: Sequence[Any], separators: Sequence[str]) -> Header | None:
    """Find the first line that holds every name in `wanted`, with the separator that makes it do so."""
    if not wanted or any(isinstance(name, Integral) for name in wanted):
        return None
    keys = set(map(simplified, wanted))
    # Spaces come last, since a title may mention every name too.
    for separator in separators:
        for number, names in enumerate(split_lines(_searched(head, keys), separator), 1):
            if keys <= set(map(simplified, names)):
                # NumPy writes "# " before a header. A "#" before any other separator is a column's name.
                commented = separator == SPACES and names[0] == "#"
                return Header(names[commented:], separator, number)
    return None


def _searched(head: list[str], keys: set[str]) -> list[str]:
    """The lines that could be the header. Names that are numbers could turn up in any row of data."""
    return head[:1] if all(map(_is_number, keys)) else head


def numbered_header(head: list[str], wanted: Sequence[Any], separators: Sequence[str], encoding: str) -> Header:
    """Number the columns of a file that has no header, or say why no header was found."""
    if not (wanted and all(isinstance(name, Integral) for name in wanted)):
        raise InputError(_without_header(head, wanted, separators, encoding))
    separator, cells = first_record(head, separators)
    positions = [str(position) for position in range(len(cells))]
    if cells in (positions, ["", *positions[:-1]]) or not any(map(_is_number, cells)):
        raise InputError(
            f"Columns are given by position, but the first line may be a header: {listed(cells)}. Pass header=0 "
            "if it is, or header=None if it is a step."
        )
    return Header(positions, separator, 0)


def _without_header(head: list[str], wanted: Sequence[Any], separators: Sequence[str], encoding: str) -> str:
    keys = set(map(simplified, wanted))
    splits = (next(split_lines([line], separator), []) for line in _searched(head, keys) for separator in separators)
    closest = max(splits, key=lambda cells: len(keys & set(map(simplified, cells))), default=[])
    if not keys & set(map(simplified, closest)):
        closest = first_record(head, separators)[1]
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


def first_record(head: list[str], separators: Sequence[str]) -> tuple[str, list[str]]:
    """Split the first line that is not blank. Commas come last but for spaces, since they may be decimal marks."""
    line = next((line for line in head if line.strip()), None)
    if line is None:
        raise InputError("The file is empty.")
    present = [separator for separator in (";", "\t", "|", ",") if separator in separators and separator in line]
    separator = present[0] if present else separators[-1]
    return separator, next(split_lines([line], separator))


def with_unnamed_column(header: Header, head: list[str]) -> Header:
    """Allow for the row names that R writes, and for a separator at the end of each row."""
    cells = next(islice(split_lines(head, header.separator), header.lines, None), [])
    if len(cells) != len(header.names) + 1:
        return header
    if not cells[-1].strip():
        return header._replace(names=[*header.names, ""])
    if header.separator == SPACES and head[header.lines].startswith('"'):
        return header._replace(names=["", *header.names])
    return header


def decimal_mark(head: list[str], header: Header, wanted: Sequence[Any]) -> str:
    """Take the mark of the first number that shows it. 1,234 and 1.234 do not, where both marks are usual."""
    keys = set(map(simplified, wanted))
    doubts = []
    for line, record in rows_under(head, header):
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


def _is_number(text: str) -> bool:
    return re.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*", text) is not None
