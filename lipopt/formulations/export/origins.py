"""Where the rows of a program come from: their points, and the rows of the log."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.building.rows import NO_SOURCE, Batch

NOWHERE = -1
_ROLES = np.array(["", "anchor", "successor", "start", "known"])
_NONE, _ANCHOR, _SUCCESSOR, _START, _KNOWN = range(len(_ROLES))


@dataclass(frozen=True, eq=False)
class _Places:
    """A program's columns, then the anchors, and last one place for `NOWHERE`.

    Attributes
    ----------
    roles, owners, steps : (places,)
        What each point is, the row or the initial state that it belongs to, and the step of its Q.
    points : (places, ds + da)
    """

    roles: Indices
    owners: Indices
    steps: Indices
    points: Floats

    @staticmethod
    def of(formulation: Formulation) -> "_Places":
        system = formulation.system
        columns = formulation.columns
        count = len(columns) + len(system.anchors) + 1
        points = np.full((count, system.anchors.dims), np.nan)
        places = _Places(np.full(count, _NONE), np.full(count, NOWHERE), np.full(count, NOWHERE), points)
        for name, joined in columns.points.items():
            points[columns.blocks[name]] = joined
            places.roles[columns.blocks[name]] = _KNOWN
        # A point with several roles keeps the last of these.
        sets = list(enumerate(zip(system.query_sets(), formulation.queries, strict=True)))
        for index, ((time, queries), values) in reversed(sets):
            places._label(values.columns, _SUCCESSOR if index else _START, queries.owners, time)
        rows = np.arange(len(system.anchors))
        points[len(columns) + rows] = system.anchors.joined
        for time, anchors in [(NOWHERE, len(columns) + rows), *enumerate(formulation.anchors)]:
            places._label(anchors, _ANCHOR, rows, time)
            places._label(anchors[system.logged :], _KNOWN, np.full(len(rows) - system.logged, NOWHERE), time)
        # A layer's columns are side by side, and its known points come after its anchors.
        for time, (name, _) in enumerate(columns.points.items() if formulation.anchors else ()):
            places.steps[columns.blocks[name]] = time
        return places

    def _label(self, places: Indices, role: int, owners: Indices, time: int) -> None:
        self.roles[places] = role
        self.owners[places] = owners
        self.steps[places] = time


@dataclass(frozen=True, eq=False)
class Origins:
    """For each of k rows of a program, the places of its two points, and the row of the log whose reward it holds."""

    places: _Places
    first: Indices
    second: Indices
    log_rows: Indices

    @staticmethod
    def of(formulation: Formulation, rows: Batch) -> "Origins":
        """Every family writes the value that a row limits as its first term."""
        places = _Places.of(formulation)
        system = formulation.system
        on_q = places.roles[rows.terms.column] != _NONE
        order = np.argsort(rows.terms.row[on_q], kind="stable")
        values = np.append(rows.terms.column[on_q][order], [NOWHERE, NOWHERE])
        counts = np.bincount(rows.terms.row[on_q], minlength=len(rows))
        starts = np.cumsum(counts) - counts
        first = np.where(counts > 0, values[starts], NOWHERE)
        second = np.where(counts == 2, values[starts + 1], NOWHERE)
        rewarded = rows.sources != NO_SOURCE
        sources = rows.sources % len(system.anchors)
        if not formulation.anchors:
            # Where the anchors are eliminated, their successors stand in for them.
            second = np.where(rewarded, len(formulation.columns) + sources, NOWHERE)
        return Origins(places, first, second, np.where(rewarded & (sources < system.logged), sources, NOWHERE))

    def table(self) -> dict[str, Any]:
        """The columns of a table with one line for each row. −1, "" and NaN stand for none."""
        places = self.places
        table: dict[str, Any] = {"step": places.steps[self.first], "log_row": self.log_rows}
        for name, at in (("point", self.first), ("other", self.second)):
            table[f"{name}_role"] = _ROLES[places.roles[at]]
            table[f"{name}_of"] = places.owners[at]
        for name, at in (("point", self.first), ("other", self.second)):
            table |= {f"{name}_{index}": column for index, column in enumerate(places.points[at].T)}
        return table
