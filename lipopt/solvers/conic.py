"""Models with cones or other convex constraints, on Clarabel through cvxpy."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cvxpy
import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from lipopt.arrays import Flags, Floats, Indices
from lipopt.errors import SolverError
from lipopt.formulations.formulation import Nonlinear
from lipopt.formulations.program import within
from lipopt.formulations.rows import Columns
from lipopt.solvers.models import Model, Solution, Status

_STATUSES = {
    "Solved": Status.OPTIMAL,
    "PrimalInfeasible": Status.INFEASIBLE,
    "DualInfeasible": Status.UNBOUNDED,
    # An infinite bound is valid, however rough the evidence for it.
    "AlmostDualInfeasible": Status.UNBOUNDED,
    "MaxTime": Status.OUT_OF_TIME,
}
# Each later one is for programs on which those before it stall.
_SETTINGS: tuple[dict[str, Any], ...] = (
    {},
    {"static_regularization_constant": 1e-10, "max_step_fraction": 0.9},
    {"equilibrate_enable": False, "max_step_fraction": 0.8},
)
_LONG_ROW = 200
_RESIDUAL = 1e-7
"""The largest relative residual, or gap, of a solution that is accepted. Bounds are widened by as much."""


class ConicModel(Model):
    """An interior-point method has no basis to keep, so each solve starts afresh."""

    def __init__(self, columns: Columns, unit: float, nonlinear: Sequence[Nonlinear]) -> None:
        super().__init__(columns, unit)
        self._nonlinear = nonlinear
        self._gap = 0.0

    def _added(self, scaled: csr_array, lower: Floats, upper: Floats) -> None:
        pass

    def _removed(self, rows: Indices) -> None:
        pass

    def _limits_changed(self) -> None:
        pass

    def slack_rows(self, x: Floats) -> Flags:
        """None, because every round costs a whole solve, and the rows kept save rounds."""
        return np.zeros(len(self.sizes), bool)

    def refine(self, solution: Solution, allowance: float) -> bool:
        return False

    def dual_bound(self, objective: Floats, solution: Solution) -> float:
        return float(objective @ solution.x) + self._gap

    def maximize(self, objective: Floats, seconds: float) -> Solution:
        # A long row with two limits would be factorised twice. Stating it once is faster, but stalls more often.
        two_limits = (self.lower > -np.inf) & (self.lower < self.upper) & (self.upper < np.inf)
        long, deadline = two_limits & (np.diff(self.matrix.indptr) > _LONG_ROW), time.monotonic() + seconds
        if long.any():
            with suppress(SolverError):
                return self._maximize(objective, seconds, long)
        return self._maximize(objective, deadline - time.monotonic(), np.zeros_like(long))

    def _maximize(self, objective: Floats, seconds: float, long: Flags) -> Solution:
        """Solve with a variable for the level of each `long` row, which takes that row's limits."""
        y = cvxpy.Variable(len(self.held))
        costs, size = self._scaled_objective(objective)
        lower, upper = self._scaled_limits()
        matrix = self._scaled(self.matrix)[0]
        levels, others = y, []
        if long.any():
            gaps = cvxpy.Variable(long.sum())
            levels, others = cvxpy.hstack([y, gaps]), [gaps >= lower[long], gaps <= upper[long]]
            matrix = csr_array(hstack([matrix, -eye_array(len(long), format="csc")[:, long]]))
            lower, upper = np.where(long, 0.0, lower), np.where(long, 0.0, upper)
        fixed = lower == upper
        groups = [np.flatnonzero(each) for each in (fixed, ~fixed & (lower > -np.inf), ~fixed & (upper < np.inf))]
        rows = within(levels, matrix, lower, upper)
        spread = (self.unit * self.columns.units[self.held], (self.held, np.arange(len(self.held))))
        x = csr_array(spread, shape=(len(self.columns), len(self.held))) @ y
        others += within(y, None, *self._scaled_column_limits()) + [c for each in self._nonlinear for c in each(x)]
        problem = cvxpy.Problem(cvxpy.Maximize(costs @ y), rows + others)
        status, found = self._run(problem, seconds)
        if status in (Status.UNBOUNDED, Status.OUT_OF_TIME):
            return Solution.without_values(status)
        duals = np.zeros(len(lower))
        signed = [(group, sign) for group, sign in zip(groups, (1, -1, 1), strict=True) if group.size]
        for (group, sign), constraint in zip(signed, rows, strict=True):
            duals[group] += sign * (0.0 if constraint.dual_value is None else constraint.dual_value)
        if status is Status.INFEASIBLE:
            return self._solution(status, np.zeros(len(costs)), duals)
        self._gap = (abs(found.obj_val - found.obj_val_dual) + _RESIDUAL * np.abs(costs).sum()) * size * self.unit
        return self._solution(status, y.value, size * duals)

    def _run(self, problem: Any, seconds: float) -> tuple[Status, Any]:
        """Branch on Clarabel's own status: cvxpy returns a number even at a limit, or for an inaccurate solution."""
        data, chain, inverse = problem.get_problem_data(cvxpy.CLARABEL, solver_opts={})
        for settings in _SETTINGS:
            options = settings | {"time_limit": max(seconds, 0.0)}
            found = chain.solve_via_data(problem, data, solver_opts=options)
            self.iterations += found.iterations
            seconds -= found.solve_time
            status = _status(found) or (Status.OUT_OF_TIME if seconds <= 0 else None)
            if status in (Status.OPTIMAL, Status.INFEASIBLE):
                with warnings.catch_warnings(action="ignore"):
                    problem.unpack_results(found, chain, inverse)
            if status is not None:
                return status, found
        raise SolverError(f"Clarabel ended with the status {found.status}, and no answer.")


def _status(found: Any) -> Status | None:
    """Clarabel often stalls just short of its own tolerances. Its residuals then say whether ours are met."""
    if str(found.status) == "AlmostSolved":
        gap = abs(found.obj_val - found.obj_val_dual) / max(1.0, abs(found.obj_val))
        return Status.OPTIMAL if max(found.r_prim, found.r_dual, gap) <= _RESIDUAL else None
    return _STATUSES.get(str(found.status))
