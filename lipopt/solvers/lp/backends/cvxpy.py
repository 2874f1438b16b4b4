"""Models on any solver that cvxpy has installed.

Only a solver's primal values are relied on. Some give no multipliers, some give wrong ones, and few give a ray. So
wherever those are missing, the same solver gets the dual program, whose variables they are.
"""

import contextlib
import time
import warnings
from collections.abc import Callable
from typing import Any

import cvxpy
import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array

from lipopt._utils.arrays import Floats
from lipopt._utils.interrupts import Expired
from lipopt.errors import SolverError
from lipopt.formulations.building.cone_constraints import in_cones
from lipopt.formulations.building.cone_rows import ConeRows
from lipopt.formulations.building.formulation import UnsupportedBackendError
from lipopt.formulations.building.rows import Columns
from lipopt.solvers.lp.backends.base import TOLERANCE, Solution, Status
from lipopt.solvers.lp.backends.conic import ConicModel, StandardForm

# Solvers' own tolerances are mostly 1e-4 to 1e-7. One that is not listed keeps its own, and has no clock.
_OPTIONS: dict[str, Callable[[float, float], dict[str, Any]]] = {
    # In trouble SCIP tightens its tolerances a thousandfold, and its LP solver stops at 1e-10.
    "SCIP": lambda tol, seconds: {
        "numerics/feastol": max(tol, 1e-7),
        "numerics/dualfeastol": max(tol, 1e-7),
        "limits/time": seconds,
    },
    "GLPK": lambda tol, seconds: {"glpk": {"tol_bnd": tol, "tol_dj": tol, "tm_lim": int(1000 * seconds) + 1}},
    "CBC": lambda tol, seconds: {"primalTolerance": tol, "dualTolerance": tol},
    "SCS": lambda tol, seconds: {"eps_abs": tol, "eps_rel": tol, "time_limit_secs": seconds},
    "OSQP": lambda tol, seconds: {"eps_abs": tol, "eps_rel": tol, "max_iter": 200_000, "time_limit": seconds},
    # Its usual factorisation needs rows of full rank, which a restricted program may lack.
    "CVXOPT": lambda tol, seconds: {"abstol": tol, "reltol": tol, "feastol": tol, "kktsolver": "robust"},
    "SCIPY": lambda tol, seconds: {
        "scipy_options": {
            "method": "highs",
            "primal_feasibility_tolerance": tol,
            "dual_feasibility_tolerance": tol,
            "time_limit": seconds,
        }
    },
}
# Each is tried once the solver has failed at the one before.
_TOLERANCES = (TOLERANCE, 1e-7, 1e-5)
# GLPK counts milliseconds in 32 bits.
_LONGEST_SECONDS = 1e6
# Multipliers that miss the objective, or the optimum, by more than this are no solution of the dual.
_DUAL_ERROR = 1e-7
_SOLVED = (cvxpy.OPTIMAL, cvxpy.OPTIMAL_INACCURATE)
_UNBOUNDED = (cvxpy.UNBOUNDED, cvxpy.UNBOUNDED_INACCURATE)


class CvxpyModel(ConicModel):
    """With `flow`, the multipliers always come from the dual program, which is then the minimum-cost flow."""

    def __init__(self, columns: Columns, unit: float, cone_rows: ConeRows, backend: str, *, flow: bool) -> None:
        super().__init__(columns, unit, cone_rows)
        self._backend = backend
        self._gives_duals = not flow and not cone_rows.cones
        self._deadline = np.inf

    def refine(self, solution: Solution, allowance: float) -> bool:
        # The rows of the cones cannot follow a new origin.
        return not len(self._cone_rows.upper) and super().refine(solution, allowance)

    def maximize(self, objective: Floats, seconds: float, expired: Expired) -> Solution:
        self._deadline = time.monotonic() + seconds
        costs, size = self._scaled_objective(objective)
        form = StandardForm.of(self._scaled_program(costs))
        try:
            status, x, duals = self._solve(form)
        except SolverError:
            if time.monotonic() < self._deadline and not expired():
                raise
            return Solution.without_values(Status.OUT_OF_TIME)
        if status is Status.UNBOUNDED:
            return Solution.without_values(status)
        return self._unscaled(status, x, size * form.multipliers(duals))

    def _solve(self, form: StandardForm) -> tuple[Status, Floats, Floats]:
        """How the program ends, with its variables and a multiplier for each row."""
        x = np.zeros(len(form.objective))
        duals = np.zeros(len(form.limits))
        # Some solvers refuse a variable that is in no row.
        used = np.bincount(form.matrix.indices, minlength=len(x)) > 0
        if form.objective[~used].any():
            return Status.UNBOUNDED, x, duals
        if not used.any():
            return Status.INFEASIBLE if len(duals) else Status.OPTIMAL, x, -np.sign(form.limits)
        matrix = form.matrix[:, used]
        objective = form.objective[used]
        variables = cvxpy.Variable(matrix.shape[1])
        constraints = in_cones(form.limits - matrix @ variables, form.equalities, form.cones)
        status = self._run(cvxpy.Maximize(objective @ variables), constraints)
        if status in _UNBOUNDED:
            return Status.UNBOUNDED, x, duals
        if status not in _SOLVED:
            ray = self._dual(form, matrix, None)
            return Status.INFEASIBLE if form.limits @ ray < -TOLERANCE else Status.UNBOUNDED, x, ray
        x[used] = variables.value
        if self.confined:
            return Status.OPTIMAL, x, duals
        given = _given_duals(form, constraints, x) if self._gives_duals else None
        return Status.OPTIMAL, x, self._dual(form, matrix, objective) if given is None else given

    def _dual(self, form: StandardForm, matrix: csr_array, objective: Floats | None) -> Floats:
        """Multipliers that add the rows up to `objective` at the least cost, or without one, to a contradiction."""
        y = cvxpy.Variable(len(form.limits))
        constraints = [matrix.T @ y == (0 if objective is None else objective)]
        maps = [eye_array(cone.size) if (each := cone.from_dual()) is None else each for cone in form.cones]
        if len(form.limits) > form.equalities:
            onto_cones = block_diag([eye_array(form.inequalities), *maps], format="csr")
            constraints += in_cones(onto_cones @ y[form.equalities :], 0, form.cones)
        if objective is None:
            constraints += [y >= -1, y <= 1]
        if (status := self._run(cvxpy.Minimize(form.limits @ y), constraints)) not in _SOLVED:
            raise SolverError(f"{self._backend} ended the dual program with the status {status!r}, and no answer.")
        return np.asarray(y.value, dtype=np.float64)

    def _run(self, goal: Any, constraints: list[Any]) -> str:
        """cvxpy's status for a program that has an optimum, or is claimed to be infeasible or unbounded."""
        for tolerance in _TOLERANCES[:-1] if self._backend in _OPTIONS else ():
            with contextlib.suppress(SolverError):
                return self._attempt(cvxpy.Problem(goal, constraints), tolerance)
        return self._attempt(cvxpy.Problem(goal, constraints), _TOLERANCES[-1])

    def _attempt(self, problem: Any, tolerance: float) -> str:
        seconds = min(max(self._deadline - time.monotonic(), TOLERANCE), _LONGEST_SECONDS)
        options = _OPTIONS[self._backend](tolerance, seconds) if self._backend in _OPTIONS else {}
        try:
            data, chain, inverse = problem.get_problem_data(self._backend, solver_opts=options)
        except cvxpy.SolverError as refusal:
            raise UnsupportedBackendError(f"{self._backend} cannot take this class's program: {refusal}") from refusal
        try:
            with warnings.catch_warnings():
                # It warns of an inaccurate answer, and every answer is checked.
                warnings.simplefilter("ignore", UserWarning)
                problem.unpack_results(chain.solve_via_data(problem, data, solver_opts=options), chain, inverse)
        except (cvxpy.SolverError, ArithmeticError, ValueError) as failure:
            raise SolverError(f"{self._backend} failed: {failure}") from failure
        if problem.status == cvxpy.USER_LIMIT:
            raise SolverError(f"{self._backend} reached its limit of iterations, and gave no answer.")
        self.iterations += problem.solver_stats.num_iters or 0
        return str(problem.status)


def _given_duals(form: StandardForm, constraints: list[Any], x: Floats) -> Floats | None:
    """The solver's own multipliers for a linear program, if it gave some that fit its solution `x`."""
    if any(each.dual_value is None for each in constraints):
        return None
    duals = np.concatenate([np.ravel(each.dual_value) for each in constraints])
    if duals.shape != form.limits.shape:
        return None
    # cvxpy's multiplier of an equality is that of its left side less its right.
    duals[: form.equalities] *= -1
    duals[form.equalities :] = np.maximum(duals[form.equalities :], 0.0)
    residual = np.abs(form.matrix.T @ duals - form.objective).max()
    gap = abs(form.limits @ duals - form.objective @ x) / (1 + np.abs(form.objective) @ np.abs(x))
    return duals if max(residual, gap) <= _DUAL_ERROR else None
