"""`solve`: choose a solver, run both sides, test the assumptions, and assemble the result."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from lipopt.assembly import build_system, sparing_last_places
from lipopt.bellman import BellmanSystem
from lipopt.bounds import Bounds
from lipopt.consistency.crossing import REMEDIES, refute_crossing
from lipopt.consistency.direct import refute_directly
from lipopt.data import Transitions
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.problems import Problem
from lipopt.solvers import LP, MinPlus, SideResult, Solver, ValueIteration
from lipopt.solvers.base import Sides
from lipopt.solvers.iterative import EnvelopeSolver
from lipopt.work import Work

_NAMED_SOLVERS: dict[str, Callable[[], Solver]] = {"minplus": MinPlus, "value-iteration": ValueIteration, "lp": LP}
_PLACED_ROWS = 4


def solve(problem: Problem, solver: str | Solver = "auto", *, check: bool = True) -> Bounds:
    """Bound the policy's return from both sides.

    Parameters
    ----------
    solver
        "minplus", "value-iteration", "lp", or a solver object. "auto" is the min-plus solver wherever
        it applies, and otherwise the LP.
    check
        Whether to test the function class against the data.

    Raises
    ------
    AssumptionError
        The data refute the function class.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"solve needs a Discounted or FiniteHorizon problem, not {type(problem).__name__}.")
    started = time.monotonic()
    return _Job(problem, solver, check, started).run(build_system(problem), None)


def solve_again(earlier: Bounds, problem: Problem, *, check: bool = True) -> Bounds:
    """Solve a problem that differs from `earlier`'s only in its class, range or noise, reusing its work."""
    job = _Job(problem, earlier.solver, check, time.monotonic())
    return job.run(build_system(problem, like=earlier.system), earlier.sides)


@dataclass(frozen=True)
class _Adopted(Solver):
    """Any object with a `solve` method, as a `Solver`."""

    inner: Any

    def solve(self, system: BellmanSystem) -> SideResult:
        result: SideResult = self.inner.solve(system)
        return result


def choose_solver(solver: str | Solver | None, problem: Problem, system: BellmanSystem) -> Solver:
    """The solver object that `solver` stands for."""
    if solver is None or solver == "auto":
        solver = "minplus" if problem.bellman == "auto" and MinPlus().accepts(system) else "lp"
    if isinstance(solver, str) and solver in _NAMED_SOLVERS:
        solver = _NAMED_SOLVERS[solver]()
    if isinstance(solver, type) or not hasattr(solver, "solve"):
        raise InputError(f"solver must be one of {['auto', *_NAMED_SOLVERS]} or a solver object, not {solver!r}.")
    if isinstance(solver, EnvelopeSolver) and problem.bellman == "equality":
        raise SolverError(f'{type(solver).__name__} cannot take bellman="equality". Use solver="lp".')
    return solver if isinstance(solver, Solver) else _Adopted(solver)


@dataclass(frozen=True)
class _Job:
    problem: Problem
    solver: str | Solver
    check: bool
    started: float

    def run(self, system: BellmanSystem, earlier: Sides | None) -> Bounds:
        try:
            return self._run(choose_solver(self.solver, self.problem, system), system, earlier)
        except AssumptionError as refutation:
            raise _with_places(refutation, self.problem.data) from None

    def _run(self, solver: Solver, system: BellmanSystem, earlier: Sides | None) -> Bounds:
        if self.check:
            refute_directly(self.problem, system)

        def attempt(current: BellmanSystem) -> Bounds:
            if current is system or not isinstance(solver, EnvelopeSolver | LP):
                return self._attempt(solver, current, earlier)
            hurried = replace(solver, time_limit=self._remaining(solver))
            return replace(self._attempt(hurried, current, earlier), solver=solver)

        return sparing_last_places(attempt, self.problem, system)

    def _remaining(self, solver: Solver) -> float | None:
        return None if solver.time_limit is None else max(0.0, self.started + solver.time_limit - time.monotonic())

    def _attempt(self, solver: Solver, system: BellmanSystem, earlier: Sides | None) -> Bounds:
        sides = solver.solve_sides(system, earlier)
        for side in sides:
            if not isinstance(side, SideResult) or not side.bound > -math.inf:
                raise SolverError(f"{solver!r} must return a SideResult whose bound is a number or +inf, not {side!r}.")
            if side.certificate is not None:
                side.certificate.freeze()
        checked = self.check and self._test(solver, system, sides)
        low, high = self.problem.return_range()
        lower, upper = max(-float(sides[0].bound), low) + 0.0, min(float(sides[1].bound), high)
        if lower > upper:
            raise AssumptionError(
                f"The data refute the function class: the lower bound, {lower:.6g}, is above the upper, "
                f"{upper:.6g}. {REMEDIES}"
            )
        return Bounds(
            lower=lower,
            upper=upper,
            converged=all(side.converged for side in sides) and checked == self.check,
            confidence=1 - system.policy.risk if system.policy.risk else None,
            problem=self.problem,
            solver=solver,
            system=system,
            sides=sides,
            checked=checked,
            seconds=time.monotonic() - self.started,
        )

    def _test(self, solver: Solver, system: BellmanSystem, sides: Sides) -> bool:
        """Run the refutation test in the time that is left, and say whether it ran to its end."""
        limit = self._remaining(solver)
        lower, upper = (side.certificate for side in sides)
        if lower is None or upper is None:
            if system.equality:
                # That program is infeasible whenever the test would fail.
                return all(side.converged for side in sides)
            return self._test(solver, system, MinPlus(time_limit=limit).solve_sides(system))
        with Work(solver.workers, limit, client=solver.client, search=solver.search) as work:
            refute_crossing(system, lower, upper, work)
            return not work.expired()


def _with_places(refutation: AssumptionError, data: Transitions) -> AssumptionError:
    """Add where the named rows are in their source, unless that is just their number."""
    origins = {row: data.origin(row) for row in refutation.rows[:_PLACED_ROWS]}
    places = [f"row {row} is {origin}" for row, origin in origins.items() if origin.place != f"row {row}"]
    if not places:
        return refutation
    return AssumptionError(f"{refutation} In the source, {'; '.join(places)}.", refutation.rows, refutation.excess)
