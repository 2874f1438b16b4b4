"""Models on Clarabel: those with cones, and those that defeat the simplex method."""

import threading
import time
from dataclasses import replace
from typing import Any

import clarabel
import numpy as np
from scipy.sparse import block_array, csc_array, csr_array, eye_array

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.interrupts import Expired, interruptibly
from lipopt.certificates.duality.check import ConeProgram
from lipopt.certificates.duality.cones import Cone, Exponential, Power, SecondOrder, Semidefinite
from lipopt.errors import SolverError
from lipopt.solvers.lp.backends.base import Solution, Status
from lipopt.solvers.lp.backends.conic import ConicModel, StandardForm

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


class ClarabelModel(ConicModel):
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
    form = StandardForm.of(program)
    cones = [clarabel.ZeroConeT(form.equalities), clarabel.NonnegativeConeT(form.inequalities)]
    settings = clarabel.DefaultSettings()
    for name, value in (_USUAL | options).items():
        setattr(settings, name, value)
    solver = clarabel.DefaultSolver(
        csc_array((len(form.objective),) * 2),
        -form.objective,
        csc_array(form.matrix),
        form.limits,
        [*cones, *map(_clarabel_cone, program.cones)],
        settings,
    )
    stopped = threading.Event()
    solver.set_termination_callback(lambda _: stopped.is_set())
    found = interruptibly(solver.solve, stopped.set, expired)
    return found, form.multipliers(np.array(found.z))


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
