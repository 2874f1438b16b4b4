"""From a problem to Bellman bounds: build the system, choose a solver, run both sides, and test the class."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, get_args

from lipopt._utils.runtime import Runtime
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.methods.base import Method
from lipopt.methods.bellman.bounds import BellmanBounds, require_bellman, require_well_formed
from lipopt.methods.bellman.checker import BellmanChecker
from lipopt.methods.bellman.facts import as_solved, naming_facts
from lipopt.problems import Problem
from lipopt.refutation.crossing import refute_crossing
from lipopt.refutation.direct import refute_directly
from lipopt.results.bounds import Bounds, Side, side_index
from lipopt.solvers import LP, MinPlus, SideResult, Solver, ValueIteration
from lipopt.solvers.base import Sides, SolverLike
from lipopt.solvers.lp.solver import Form, require_room
from lipopt.solvers.minplus.base import EnvelopeSolver
from lipopt.system.atoms import grades_may_cost_width
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import build_system, sparing_last_places

if TYPE_CHECKING:
    from lipopt.formulations.export.program import Program

_NAMED_SOLVERS: dict[str, Callable[[], Solver]] = {"minplus": MinPlus, "value-iteration": ValueIteration, "lp": LP}


class BellmanMethod(Method):
    def handles(self, problem: Problem, solver: SolverLike) -> bool:
        return True

    def solve(self, problem: Problem, solver: SolverLike, check: bool, earlier: Bounds | None) -> BellmanBounds:
        started = time.monotonic()
        known = require_bellman("Solving again", earlier) if earlier else None
        system = _built(problem, known.system if known else None)
        chosen = choose_solver(solver, problem, system)
        if check:
            refute_directly(problem, system)

        def attempt(current: BellmanSystem) -> BellmanBounds:
            running = chosen if current is system else _with_time_left(chosen, runtime)
            current = as_solved(problem, current, chosen)
            sides = running.solve_sides(current, _to_resume(known, current) if known else None)
            require_well_formed(sides)
            checked = check and _test_class(current, sides, runtime)
            seconds = time.monotonic() - started
            bounds = BellmanBounds.of(problem, current, sides, solver=chosen, checked=checked, seconds=seconds)
            return bounds if checked == check else replace(bounds, converged=False)

        with chosen.runtime() as runtime:
            try:
                bounds = sparing_last_places(attempt, problem, system)
                if bounds.converged and grades_may_cost_width(system, bounds.width):
                    again = sparing_last_places(attempt, problem, build_system(problem))
                    return min(bounds, again, key=lambda each: each.width)
            except AssumptionError as refutation:
                raise naming_facts(refutation, len(problem.data)) from None
        return bounds

    def formulate(self, problem: Problem, side: Side, form: str) -> "Program":
        system = as_solved(problem, _built(problem, None), LP() if form == "points" else MinPlus())
        if form != "points" and problem.bellman == "auto":
            system = replace(system, equality=False)
        return program_of(system, side, form)

    def checker(self, bounds: Bounds, backend: str | None) -> BellmanChecker:
        return BellmanChecker(require_bellman("This check", bounds), backend)


def _built(problem: Problem, like: BellmanSystem | None) -> BellmanSystem:
    """The system of `problem`, once it is sure that each of a user's own constraints says something about it."""
    system = build_system(problem, like, graded=True)
    if like is None and any(each.rule.is_custom for each in system.layers[0].conditions):
        from lipopt.formulations.point_value import refuse_void_constraints

        require_room(system)
        refuse_void_constraints(system)
    return system


def _to_resume(known: BellmanBounds, system: BellmanSystem) -> Sides | None:
    """The sides of `known`, if their choices are about the queries and the rows of `system`."""
    same = known.system.starts is system.starts and len(known.system.anchors) == len(system.anchors)
    return known.sides if same else None


def program_of(system: BellmanSystem, side: Side, form: str) -> "Program":
    """The program, with all its rows, whose optimum is one side's bound."""
    from lipopt.formulations.export.forms import full_program

    if form not in get_args(Form):
        raise InputError(f"form must be one of {get_args(Form)}, not {form!r}.")
    if side_index(side):
        return full_program(system, form)
    # The mirrored program's variables stand for −Q. A flow has no sign to restore.
    program = full_program(system.mirrored(), form).negated()
    return program if form == "path" else program.reflected()


@dataclass(frozen=True)
class _Adopted(Solver):
    """Any object with a `solve` method, as a `Solver`."""

    inner: Any

    def solve(self, system: BellmanSystem) -> SideResult:
        result: SideResult = self.inner.solve(system)
        return result


def choose_solver(solver: SolverLike | None, problem: Problem, system: BellmanSystem) -> Solver:
    """The solver object that `solver` stands for."""
    if solver is None or solver == "auto":
        solver = (
            "minplus"
            if problem.bellman == "auto" and MinPlus().accepts(as_solved(problem, system, MinPlus()))
            else "lp"
        )
    if isinstance(solver, str) and solver in _NAMED_SOLVERS:
        solver = _NAMED_SOLVERS[solver]()
    if isinstance(solver, type) or not hasattr(solver, "solve"):
        raise InputError(
            f"solver must be one of {['auto', *_NAMED_SOLVERS, 'reach']} or a solver object, not {solver!r}."
        )
    if isinstance(solver, EnvelopeSolver) and problem.bellman == "equality":
        raise SolverError(f'{type(solver).__name__} cannot take bellman="equality". Use solver="lp".')
    return solver if isinstance(solver, Solver) else _Adopted(solver)


def _with_time_left(solver: Solver, runtime: Runtime) -> Solver:
    """`solver` with what remains of its time limit. A user's own solver keeps its own."""
    return replace(solver, time_limit=runtime.remaining) if isinstance(solver, EnvelopeSolver | LP) else solver


def _test_class(system: BellmanSystem, sides: Sides, runtime: Runtime) -> bool:
    """Run the refutation test in the time that is left, and say whether it ran to its end."""
    lower, upper = (side.certificate for side in sides)
    if lower is not None and upper is not None:
        refute_crossing(system, lower, upper, runtime)
        return not runtime.expired()
    if system.equality:
        # That program is infeasible whenever the test would fail.
        return all(side.converged for side in sides)
    envelopes = MinPlus(time_limit=runtime.remaining, workers=runtime.workers, progress=runtime.progress)
    return _test_class(system, envelopes.solve_sides(system), runtime)
