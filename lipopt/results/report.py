"""Results as text, HTML and DataFrames."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.optional import require
from lipopt.results.summary import outward, paragraph

if TYPE_CHECKING:
    from pandas import DataFrame

Table = dict[str, Any]


def coordinate_columns(name: str, values: Floats) -> Table:
    """One column for each coordinate of `values` (m, d)."""
    return {name if values.shape[1] == 1 else f"{name}_{index}": column for index, column in enumerate(values.T)}


class Notice(ABC):
    """A result that explains itself with a headline and notes, laid out like the summary of `Bounds`."""

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _notes(self) -> list[str]: ...

    def __str__(self) -> str:
        return paragraph(self._headline(), self._notes())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"{_tagged('strong', [self._headline()])}<ul>{_tagged('li', self._notes())}</ul>"


class Report(Notice):
    """A result with a table as well."""

    # About a screenful.
    _shown_rows = 30

    @abstractmethod
    def _columns(self) -> Table:
        """The table. Columns named "lower" and "upper" are shown as one interval, rounded outward."""

    def to_dataframe(self) -> "DataFrame":
        """The whole table, as a pandas DataFrame."""
        frame: DataFrame = require("pandas", "data").DataFrame(self._columns())
        return frame

    def _cells(self) -> tuple[list[list[str]], str]:
        """The header and the first rows as text, and a note on the rest."""
        columns = self._columns()
        count = len(next(iter(columns.values())))
        shown = {name: list(values[: self._shown_rows]) for name, values in columns.items()}
        cells = []
        for name, values in shown.items():
            if name == "lower":
                pairs = zip(values, shown["upper"], strict=True)
                cells.append(["interval", *("" if low is np.ma.masked else outward(low, high) for low, high in pairs)])
            elif name != "upper":
                cells.append([name.replace("_", " "), *map(_cell, values)])
        hidden = count - self._shown_rows
        rest = f"... and {hidden:,} more, in to_dataframe()" if hidden > 0 else ""
        return [list(row) for row in zip(*cells, strict=True)], rest

    def __str__(self) -> str:
        rows, rest = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if rest:
            table.append(rest)
        return super().__str__() + "\n\n" + textwrap.indent("\n".join(table), "  ")

    def _repr_html_(self) -> str:
        (header, *rows), rest = self._cells()
        body = "".join(f"<tr>{_tagged('td', row)}</tr>" for row in rows)
        return (
            f"{super()._repr_html_()}"
            f"<table><thead><tr>{_tagged('th', header)}</tr></thead><tbody>{body}</tbody></table>{rest}"
        )


def _cell(value: object) -> str:
    if value is np.ma.masked:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
