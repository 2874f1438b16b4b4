"""Models on Clarabel: those with cones, and those that defeat the simplex method."""

import threading
import time
from dataclasses import replace
from typing import Any

import clarabel
import numpy as np
from scipy.sparse import block_array, csc_array, csr_array, diags_array, eye_array, vstack

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt._utils.interrupts import Expired, interruptibly
from lipopt.certificates.duality.check import ConeProgram
from lipopt.certificates.duality.cones import Cone, Exponential, Power, SecondOrder, Semidefinite
from lipopt.errors import SolverError
from lipopt.formulations.building.cone_rows import ConeRows
from lipopt.formulations.building.rows import Columns
from lipopt.solvers.lp.backends.base import Model, Solution, Status

# A status is only a claim. An infinite bound is always valid, and the multipliers of any other are checked.
_STATUSES = {
    "PrimalInfeasible": Status.INFEASIBLE,
    "AlmostPrimalInfeasible": Status.INFEASIBLE,
    "DualInfeasible": Status.UNBOUNDED,
    "AlmostDualInfeasible": Status.UNBOUNDED,
    "MaxTime": Status.OUT_OF_TIME,
}
_USUAL = {
    "verbose": False,
    # Its pool of threads would hang the child of a later fork.
    "max_threads": 1,
    # A long horizon multiplies the error of each row.
    "tol_feas": 1e-11,
    "tol_gap_abs": 1e-10,
    "tol_gap_rel": 1e-10,
}
# Each later one is for programs on which those before it stall.
_SETTINGS: tuple[dict[str, Any], ...] = (
    {},
    {"static_regularization_constant": 1e-10, "max_step_fraction": 0.9},
    {"equilibrate_enable": False, "max_step_fraction": 0.8},
)
_LONG_ROW = 200
# Clarabel often stalls short of its tolerances. Beyond this error, other settings are worth a try.
_ACCURATE = 1e-7


class ConicModel(Model):
    """An interior-point method has no basis to keep, so each solve starts afresh."""

    def __init__(self, columns: Columns, unit: float, cone_rows: ConeRows) -> None:
        super().__init__(columns, unit)
        self._cone_rows = cone_rows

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

    def maximize(self, objective: Floats, seconds: float, expired: Expired) -> Solution:
        deadline = time.monotonic() + seconds
        costs, size = self._scaled_objective(objective)
        program = self._scaled_program(costs)
        # A long row with two limits would be factorised twice. Stating it once is faster, but stalls more often.
        width = program.row_upper - program.row_lower
        long = np.flatnonzero((width > 0) & (width < np.inf) & (np.diff(program.matrix.indptr) > _LONG_ROW))
        attempts = [(_with_levels(program, long), _SETTINGS[0])] if long.size else []
        attempts += [(program, settings) for settings in _SETTINGS]
        rough = []
        for stated, settings in attempts:
            found, duals = _run(stated, settings | {"time_limit": max(deadline - time.monotonic(), 0.0)}, expired)
            self.iterations += found.iterations
            status = _STATUSES.get(str(found.status), Status.OPTIMAL)
            if status in (Status.UNBOUNDED, Status.OUT_OF_TIME):
                return Solution.without_values(status)
            solution = self._unscaled(status, np.array(found.x), size * duals)
            error = _error(found)
            if status is Status.INFEASIBLE or error <= _ACCURATE:
                return solution
            if error < np.inf:
                rough.append((error, solution))
        if not rough:
            raise SolverError(f"Clarabel ended with the status {found.status}, and no answer.")
        return replace(min(rough, key=lambda each: each[0])[1], accurate=False)

    def _scaled_program(self, costs: Floats) -> ConeProgram:
        """The held columns and then the auxiliary ones, in the solver's units."""
        extra = self._cone_rows
        free = np.full(len(extra.units), np.inf)
        columns = np.append(self.held, len(self.columns) + np.arange(len(free)))
        units = np.append(self.columns.units[self.held], extra.units)
        linear = self._scaled(self.matrix)[0]
        linear = csr_array((linear.data, linear.indices, linear.indptr), (len(self.sizes), len(columns)))
        row_lower, row_upper = self._scaled_limits()
        lower, upper = self._scaled_column_limits()
        return ConeProgram(
            objective=np.append(costs, np.zeros(len(free))),
            matrix=csr_array(vstack([linear, extra.matrix[:, columns] @ diags_array(units)], format="csr")),
            row_lower=np.append(row_lower, extra.lower / self.unit),
            row_upper=np.append(row_upper, extra.upper / self.unit),
            lower=np.append(lower, -free),
            upper=np.append(upper, free),
            units=np.ones(len(columns)),
            cones=extra.cones,
        )

    def _unscaled(self, status: Status, y: Floats, duals: Floats) -> Solution:
        if status is Status.INFEASIBLE:
            y = np.zeros_like(y)
        units = self._cone_rows.units
        return replace(
            self._solution(status, y[: len(self.held)], duals[: len(self.sizes)]),
            auxiliary=self.unit * units * y[len(self.held) :][: len(units)],
            cone_duals=duals[len(self.sizes) :],
        )


def _with_levels(program: ConeProgram, rows: Indices) -> ConeProgram:
    """The same program with a variable for the level of each of `rows`, which takes that row's limits."""
    levels = eye_array(len(program.row_upper), format="csc")[:, rows]
    moved = np.isin(np.arange(len(program.row_upper)), rows)
    return replace(
        program,
        objective=np.append(program.objective, np.zeros(len(rows))),
        matrix=csr_array(block_array([[program.matrix, -levels]], format="csr")),
        row_lower=np.where(moved, 0.0, program.row_lower),
        row_upper=np.where(moved, 0.0, program.row_upper),
        lower=np.append(program.lower, program.row_lower[rows]),
        upper=np.append(program.upper, program.row_upper[rows]),
        units=np.append(program.units, np.ones(len(rows))),
    )


def _run(program: ConeProgram, options: dict[str, Any], expired: Expired) -> tuple[Any, Floats]:
    """Clarabel's own result, and a multiplier for each row of `program`."""
    count, width = program.matrix.shape
    # The variables' limits are rows too, after the program's own.
    matrix = csr_array(vstack([program.matrix, eye_array(width)], format="csr"))
    lower = np.append(program.row_lower, program.lower)
    upper = np.append(program.row_upper, program.upper)
    in_cones = np.arange(program.linear_rows, count)
    linear = ~np.isin(np.arange(len(lower)), in_cones)
    equal = np.flatnonzero(linear & (lower == upper))
    floored = np.flatnonzero(linear & (lower < upper) & (lower > -np.inf))
    capped = np.flatnonzero(linear & (lower < upper) & (upper < np.inf))
    rows = np.concatenate([equal, floored, capped, in_cones])
    signs = np.repeat([1.0, -1.0, 1.0], [len(equal), len(floored), len(capped) + len(in_cones)])
    cones = [clarabel.ZeroConeT(len(equal)), clarabel.NonnegativeConeT(len(floored) + len(capped))]

    settings = clarabel.DefaultSettings()
    for name, value in (_USUAL | options).items():
        setattr(settings, name, value)
    solver = clarabel.DefaultSolver(
        csc_array((width, width)),
        -program.objective,
        csc_array(diags_array(signs) @ matrix[rows]),
        np.where(signs > 0, upper[rows], -lower[rows]),
        [*cones, *map(_clarabel_cone, program.cones)],
        settings,
    )
    stopped = threading.Event()
    solver.set_termination_callback(lambda _: stopped.is_set())
    found = interruptibly(solver.solve, stopped.set, expired)
    return found, np.bincount(rows, signs * np.array(found.z), len(lower))[:count].astype(np.float64)


def _clarabel_cone(cone: Cone) -> Any:
    match cone:
        case SecondOrder():
            return clarabel.SecondOrderConeT(cone.size)
        case Semidefinite():
            return clarabel.PSDTriangleConeT(cone.order)
        case Exponential():
            return clarabel.ExponentialConeT()
        case Power(exponents=(exponent, _)):
            return clarabel.PowerConeT(exponent)
    assert isinstance(cone, Power)
    return clarabel.GenPowerConeT(list(cone.exponents), 1)


def _error(found: Any) -> float:
    """The largest of the relative residuals and the gap, or NaN."""
    gap = abs(found.obj_val - found.obj_val_dual) / max(1.0, abs(found.obj_val))
    return float(np.max([found.r_prim, found.r_dual, gap]))
