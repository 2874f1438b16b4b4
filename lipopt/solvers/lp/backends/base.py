"""The rows generated so far, in the units that a numerical solver needs.

A solver sees y, where x = origin + unit · units · y, and each row divided by its largest entry. Its tolerances
are absolute, so `unit` starts at the size of the limits. If a solution then turns out too coarse, because the
limits span many orders of magnitude, `refine` moves the origin there and shrinks the unit.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import Enum

import numpy as np
from scipy.sparse import csr_array, vstack

from lipopt._utils.arrays import Flags, Floats, Indices, times
from lipopt._utils.interrupts import Expired
from lipopt.certificates.duality.polish import row_sizes
from lipopt.formulations.building.rows import Batch, Columns
from lipopt.formulations.separation.families import ROUNDING

TOLERANCE = 1e-9
"""The feasibility tolerance of the numerical solvers, in their own units."""


class Status(Enum):
    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    OUT_OF_TIME = "out of time"
    FAILED = "failed"


@dataclass(frozen=True, eq=False)
class Solution:
    """The end of one solve.

    Attributes
    ----------
    duals
        A multiplier for each linear row. For an infeasible model they are the ray that shows it.
    auxiliary, cone_duals
        The variables and the multipliers of the nonlinear constraints.
    accurate
        Whether the solver met its tolerance.
    bound, sizes
        What the multipliers prove once they are checked, and the variables' sizes in that check.
    """

    status: Status
    x: Floats
    duals: Floats
    auxiliary: Floats = field(default_factory=lambda: np.zeros(0))
    cone_duals: Floats = field(default_factory=lambda: np.zeros(0))
    accurate: bool = True
    bound: float = np.inf
    sizes: Floats = field(default_factory=lambda: np.zeros(0))

    @staticmethod
    def without_values(status: Status) -> "Solution":
        return Solution(status, np.zeros(0), np.zeros(0))


class Model(ABC):
    """A program that grows by rows, and is maximised again after each batch.

    Attributes
    ----------
    keeps_basis
        Whether its solutions are vertices, each reached from the last.
    held
        The columns that the solver sees, in its order. An idle column joins them with its first row.
    sizes
        The largest entry of each row.
    easing
        How far every row's limits have been moved outward, in units of Q.
    """

    keeps_basis = False

    def __init__(self, columns: Columns, unit: float) -> None:
        self.columns = columns
        self.unit = unit
        self.origin = np.zeros(len(columns))
        self._lower = self._upper = self.sizes = np.zeros(0)
        self.easing = 0.0
        self.iterations = 0
        self.held = np.flatnonzero(~columns.idle)
        self._blocks = [csr_array((0, len(columns)))]
        self._box = np.inf
        self._receding = False

    @abstractmethod
    def maximize(self, objective: Floats, seconds: float, expired: Expired) -> Solution:
        """Solve with the rows so far. A failure raises `SolverError`."""

    @abstractmethod
    def _added(self, scaled: csr_array, lower: Floats, upper: Floats) -> None:
        """Take in new rows, in the solver's units."""

    @abstractmethod
    def _removed(self, rows: Indices) -> None:
        """Forget these rows, which are slack."""

    @abstractmethod
    def _limits_changed(self) -> None:
        """Read `_scaled_limits` and `_scaled_column_limits` again."""

    @property
    def matrix(self) -> csr_array:
        if len(self._blocks) > 1:
            self._blocks = [csr_array(vstack(self._blocks, format="csr"))]
        return self._blocks[0]

    def limits(self, easing: float | None = None) -> tuple[Floats, Floats]:
        """The rows' lower and upper limits, moved outward by the model's own easing or by the given one."""
        room = (self.easing if easing is None else easing) * self.sizes
        return self._lower - room, self._upper + room

    def add(self, rows: Batch) -> None:
        matrix = rows.matrix(len(self.columns))
        lower, upper = rows.limits()
        self.held = np.append(self.held, np.setdiff1d(matrix.indices[self.columns.idle[matrix.indices]], self.held))
        scaled, sizes = self._scaled(matrix)
        self._blocks.append(matrix)
        self._lower = np.append(self._lower, lower)
        self._upper = np.append(self._upper, upper)
        self.sizes = np.append(self.sizes, sizes)
        room = self.easing * sizes
        self._added(scaled, *self._relative(matrix, lower - room, upper + room, sizes))

    def take_over(self, other: "Model", easing: float) -> None:
        """Go on from the rows of a model whose solver has failed."""
        self.easing = easing
        self.iterations = other.iterations
        self.held = other.held
        self.sizes = other.sizes
        self._lower, self._upper = other._lower, other._upper
        self._blocks = [other.matrix]
        self._box = other._box
        self._receding = other._receding
        self._added(self._scaled(self.matrix)[0], *self._scaled_limits())

    def slack_rows(self, x: Floats) -> Flags:
        """The rows that are clearly not at a limit."""
        level = self.matrix @ x
        lower, upper = self.limits()
        margin = 100 * TOLERANCE * self.unit * self.sizes + ROUNDING * np.abs(level)
        return np.asarray(np.minimum(level - lower, upper - level) > margin)

    def remove(self, rows: Flags) -> None:
        self._blocks = [self.matrix[~rows]]
        self._lower, self._upper = self._lower[~rows], self._upper[~rows]
        self.sizes = self.sizes[~rows]
        self._removed(np.flatnonzero(rows))

    @property
    def confined(self) -> bool:
        return self._box < np.inf

    def confine(self, box: float, *, receding: bool = False) -> None:
        """Hold every variable within `box` units of the origin, so that an unbounded model has a solution to test.

        While `receding`, every finite limit counts as 0, and a solution is a direction that no row stops.
        """
        self._box = box
        self._receding = receding
        self._limits_changed()

    def refine(self, solution: Solution, allowance: float) -> bool:
        """If `solution` misses a limit by more than `allowance`, prepare a finer solve around it, and say so."""
        x = solution.x
        columns = self.columns
        below, above = _room(self.matrix, x, *self.limits())
        # A row must be met exactly, to the extent that it has a dual value.
        binding = np.minimum(above, -below)
        binding = times(binding, np.minimum(np.abs(solution.duals) * self.sizes, 1.0))
        errors = np.maximum(np.maximum(below, -above), np.where(binding < np.inf, binding, 0.0))
        outside = np.maximum(columns.lower - x, x - columns.upper) - ROUNDING * np.abs(x)
        worst = max(
            (errors / self.sizes)[errors > allowance].max(initial=0.0),
            outside[outside / columns.units > allowance].max(initial=0.0),
        )
        finest = 0.1 * allowance / TOLERANCE / self.sizes[errors > allowance].max(initial=1.0)
        if worst:
            self.origin = x
            self.unit = max(worst, min(finest, self.unit / 10))
            self._limits_changed()
        return bool(worst)

    def _scaled(self, matrix: csr_array) -> tuple[csr_array, Floats]:
        """The rows in the solver's units, and the size that each was divided by."""
        entries = matrix.data * self.columns.units[matrix.indices]
        row = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        sizes = row_sizes(matrix, self.columns.units)
        places = np.zeros(len(self.columns), matrix.indices.dtype)
        places[self.held] = np.arange(len(self.held))
        scaled = (entries / sizes[row], places[matrix.indices], matrix.indptr)
        return csr_array(scaled, shape=(len(sizes), len(self.held))), sizes

    def _relative(self, matrix: csr_array, lower: Floats, upper: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        if self.origin.any():
            lower, upper = _room(matrix, self.origin, lower, upper)
        with np.errstate(over="ignore"):
            return self._receded(lower / sizes / self.unit), self._receded(upper / sizes / self.unit)

    def _receded(self, limits: Floats) -> Floats:
        return np.where(np.isfinite(limits), 0.0, limits) if self._receding else limits

    def _scaled_limits(self) -> tuple[Floats, Floats]:
        return self._relative(self.matrix, *self.limits(), self.sizes)

    def _scaled_column_limits(self) -> tuple[Floats, Floats]:
        columns = self.columns
        origin = self.origin[self.held]
        gaps = (_settled(limit[self.held] - origin, np.abs(origin)) for limit in (columns.lower, columns.upper))
        with np.errstate(over="ignore"):
            lower, upper = (self._receded(gap / columns.units[self.held] / self.unit) for gap in gaps)
        return np.maximum(lower, np.minimum(upper, 0) - self._box), np.minimum(upper, np.maximum(lower, 0) + self._box)

    def _scaled_objective(self, objective: Floats) -> tuple[Floats, float]:
        """Costs of at most 1, and the size that they were divided by."""
        costs = (objective * self.columns.units)[self.held]
        size = float(np.abs(costs).max()) or 1.0
        return costs / size, size

    def _solution(self, status: Status, y: Floats, duals: Floats) -> Solution:
        x = np.clip(self.origin, self.columns.lower, self.columns.upper)
        x[self.held] = self.origin[self.held]
        if self._receding:
            x[:] = 0.0
        with np.errstate(over="ignore"):
            x[self.held] += self.unit * self.columns.units[self.held] * y
            return Solution(status, x, duals / self.sizes)


def _room(matrix: csr_array, x: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The limits less the rows' levels at `x`."""
    level = matrix @ x
    size = abs(matrix) @ np.abs(x)
    return _settled(lower - level, size), _settled(upper - level, size)


def _settled(gaps: Floats, size: Floats) -> Floats:
    """`gaps`, with 0 for those that are only the rounding of terms of this `size`."""
    return np.where(np.abs(gaps) <= ROUNDING * size, 0.0, gaps)
