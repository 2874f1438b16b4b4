"""The rows generated so far, in the units that a numerical solver needs.

A solver sees y, where x = origin + unit · units · y, and each row divided by its largest entry. Its tolerances
are absolute, so `unit` starts at the size of the limits. If a solution then turns out too coarse, because the
limits span many orders of magnitude, `refine` moves the origin there and shrinks the unit.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum

import numpy as np
from scipy.sparse import csr_array, vstack

from lipopt.arrays import EPSILON, Flags, Floats, Indices, times
from lipopt.errors import SolverError
from lipopt.formulations.families import ROUNDING
from lipopt.formulations.rows import Batch, Columns

TOLERANCE = 1e-9
"""The feasibility tolerance of the numerical solvers, in their own units."""

_LARGE_VALUE = 1e3
_DUAL_RESIDUAL = 1e-6


class Status(Enum):
    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    OUT_OF_TIME = "out of time"
    FAILED = "failed"


@dataclass(frozen=True, eq=False)
class Solution:
    """The end of one solve. `duals` has one number for each row, and for an infeasible model it is the proof."""

    status: Status
    x: Floats
    duals: Floats

    @staticmethod
    def without_values(status: Status) -> "Solution":
        return Solution(status, np.zeros(0), np.zeros(0))


class Model(ABC):
    """A program that grows by rows, and is maximised again after each batch.

    Attributes
    ----------
    held
        The columns that the solver sees, in its order. An idle column joins them with its first row.
    """

    def __init__(self, columns: Columns, unit: float) -> None:
        self.columns, self.unit, self.origin = columns, unit, np.zeros(len(columns))
        self.lower, self.upper, self.sizes = np.zeros(0), np.zeros(0), np.zeros(0)
        self.iterations = 0
        self.held = np.flatnonzero(~columns.idle)
        self._blocks = [csr_array((0, len(columns)))]
        self._box = np.inf

    @abstractmethod
    def maximize(self, objective: Floats, seconds: float) -> Solution:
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

    def add(self, rows: Batch) -> None:
        matrix, (lower, upper) = rows.matrix(len(self.columns)), rows.limits()
        self.held = np.append(self.held, np.setdiff1d(matrix.indices[self.columns.idle[matrix.indices]], self.held))
        scaled, sizes = self._scaled(matrix)
        self._blocks.append(matrix)
        self.lower, self.upper = np.append(self.lower, lower), np.append(self.upper, upper)
        self.sizes = np.append(self.sizes, sizes)
        self._added(scaled, *self._relative(matrix, lower, upper, sizes))

    def take_over(self, other: "Model") -> None:
        """Go on from the rows of a model whose solver has failed."""
        self.lower, self.upper, self.sizes, self.iterations = other.lower, other.upper, other.sizes, other.iterations
        self._blocks, self._box, self.held = [other.matrix], other._box, other.held
        self._added(self._scaled(self.matrix)[0], *self._scaled_limits())

    def slack_rows(self, x: Floats) -> Flags:
        """The rows that are clearly not at a limit."""
        level, margin = self.matrix @ x, 100 * TOLERANCE * self.unit * self.sizes
        return np.asarray(np.minimum(level - self.lower, self.upper - level) > margin + ROUNDING * np.abs(level))

    def remove(self, rows: Flags) -> None:
        self._blocks = [self.matrix[~rows]]
        self.lower, self.upper, self.sizes = self.lower[~rows], self.upper[~rows], self.sizes[~rows]
        self._removed(np.flatnonzero(rows))

    def confine(self, box: float) -> None:
        """Hold every variable within `box` units of the origin, so that an unbounded model has a solution to test."""
        self._box = box
        self._limits_changed()

    def refine(self, solution: Solution, allowance: float) -> bool:
        """If `solution` misses a limit by more than `allowance`, prepare a finer solve around it, and say so."""
        x, columns = solution.x, self.columns
        below, above = _room(self.matrix, x, self.lower, self.upper)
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
            self.origin, self.unit = x, max(worst, min(finest, self.unit / 10))
            self._limits_changed()
        return bool(worst)

    def proves_conflict(self, ray: Solution) -> bool:
        """Whether the duals add the rows up to 0 < 0, by more than the rounding of their entries could."""
        values = np.abs(self.origin) + _LARGE_VALUE * self.unit * self.columns.units
        rounding = 16 * EPSILON * (np.abs(ray.duals) @ (abs(self.matrix) @ values))
        return bool(self.dual_bound(np.zeros(len(self.columns)), ray) < -rounding)

    def dual_bound(self, objective: Floats, solution: Solution) -> float:
        """The bound that the duals prove. A residual on a variable without a limit counts at the solution's size."""
        limits = np.where(solution.duals > 0, self.upper, self.lower)
        duals = np.where(np.isfinite(limits), solution.duals, 0.0)
        reduced = objective - self.matrix.T @ duals
        ends = np.where(reduced > 0, self.columns.upper, self.columns.lower)
        weight = (np.abs(objective) + abs(self.matrix).T @ np.abs(duals)) * self.columns.units
        negligible = np.abs(reduced) * self.columns.units <= _DUAL_RESIDUAL * weight.max()
        if not (np.isfinite(ends) | negligible).all():
            raise SolverError("The solver's duals do not prove its optimum: their residual is too large.")
        at_limit, at_solution = times(reduced, ends), np.abs(reduced * solution.x)
        terms = np.append(times(duals, limits), np.where(negligible, np.minimum(at_limit, at_solution), at_limit))
        return float(terms.sum() + 32 * EPSILON * np.abs(terms).sum())

    def _scaled(self, matrix: csr_array) -> tuple[csr_array, Floats]:
        """The rows in the solver's units, and the size that each was divided by."""
        entries = matrix.data * self.columns.units[matrix.indices]
        row = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        sizes = np.zeros(matrix.shape[0])
        np.maximum.at(sizes, row, np.abs(entries))
        sizes[sizes == 0] = 1.0
        places = np.zeros(len(self.columns), matrix.indices.dtype)
        places[self.held] = np.arange(len(self.held))
        scaled = (entries / sizes[row], places[matrix.indices], matrix.indptr)
        return csr_array(scaled, shape=(len(sizes), len(self.held))), sizes

    def _relative(self, matrix: csr_array, lower: Floats, upper: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        if self.origin.any():
            lower, upper = _room(matrix, self.origin, lower, upper)
        with np.errstate(over="ignore"):
            return lower / sizes / self.unit, upper / sizes / self.unit

    def _scaled_limits(self) -> tuple[Floats, Floats]:
        return self._relative(self.matrix, self.lower, self.upper, self.sizes)

    def _scaled_column_limits(self) -> tuple[Floats, Floats]:
        columns, origin = self.columns, self.origin[self.held]
        gaps = (_settled(limit[self.held] - origin, np.abs(origin)) for limit in (columns.lower, columns.upper))
        with np.errstate(over="ignore"):
            lower, upper = (gap / columns.units[self.held] / self.unit for gap in gaps)
        return np.maximum(lower, np.minimum(upper, 0) - self._box), np.minimum(upper, np.maximum(lower, 0) + self._box)

    def _scaled_objective(self, objective: Floats) -> tuple[Floats, float]:
        """Costs of at most 1, and the size that they were divided by."""
        costs = (objective * self.columns.units)[self.held]
        size = float(np.abs(costs).max()) or 1.0
        return costs / size, size

    def _solution(self, status: Status, y: Floats, duals: Floats) -> Solution:
        x = np.clip(self.origin, self.columns.lower, self.columns.upper)
        with np.errstate(over="ignore"):
            x[self.held] = self.origin[self.held] + self.unit * self.columns.units[self.held] * y
            return Solution(status, x, duals / self.sizes)


def _room(matrix: csr_array, x: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The limits less the rows' levels at `x`."""
    level, size = matrix @ x, abs(matrix) @ np.abs(x)
    return _settled(lower - level, size), _settled(upper - level, size)


def _settled(gaps: Floats, size: Floats) -> Floats:
    """`gaps`, with 0 for those that are only the rounding of terms of this `size`."""
    return np.where(np.abs(gaps) <= ROUNDING * size, 0.0, gaps)
