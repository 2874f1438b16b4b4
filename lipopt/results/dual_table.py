"""The rows that prove a bound, as a table."""

from dataclasses import dataclass

import numpy as np

from lipopt.results.report import Report, Table


@dataclass(frozen=True, eq=False, repr=False)
class DualTable(Report):
    """The generated rows that have a multiplier, largest first. `table[name]` is a column.

    The columns are those of `Program.origins`, with `dual`: how far the bound moves outward for each unit by which
    that row's limit rises. In the path form it is the discounted flow on the arc.
    """

    side: str
    columns: Table

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.columns[name])

    def __len__(self) -> int:
        return len(self["dual"])

    def _headline(self) -> str:
        return f"The {self.side} bound rests on {len(self):,} rows of its program."

    def _notes(self) -> list[str]:
        notes = ["roles: the anchor or the successor of a row of the log, the query of a start, or a known point"]
        return notes + ["note: the rows of the lower side are written for −Q"] * (self.side == "lower")

    def _columns(self) -> Table:
        return self.columns
