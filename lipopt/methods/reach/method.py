"""From a problem to reach bounds: model one step, test it, find a graph, and check that."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from lipopt._utils.runtime import Runtime
from lipopt.certificates.reach import proven_values
from lipopt.classes import Known
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.methods.base import Method
from lipopt.methods.reach.bounds import ReachBounds
from lipopt.methods.reach.checker import ReachChecker
from lipopt.problems import Problem
from lipopt.refutation.system_slopes import refute_step, require_logged_actions
from lipopt.results.bounds import Bounds, Side, side_index
from lipopt.solvers.base import SolverLike
from lipopt.solvers.reach.solver import Reach
from lipopt.system.reachability import ReachProblem, require_possible_starts

if TYPE_CHECKING:
    from lipopt.formulations.export.program import Program

# A program has several rows for each node, and general solvers take seconds for this many.
_EXPORTED_NODES = 5000


def uses_reach(problem: Problem, solver: SolverLike) -> bool:
    """Whether `solve` takes this problem and solver to the reach method."""
    return problem.system_slopes is not None or isinstance(solver, Reach) or solver == "reach"


class ReachMethod(Method):
    def handles(self, problem: Problem, solver: SolverLike) -> bool:
        return uses_reach(problem, solver)

    def solve(self, problem: Problem, solver: SolverLike, check: bool, earlier: Bounds | None) -> ReachBounds:
        chosen = as_reach(solver)
        if problem.random_noise:
            raise SolverError(
                "Reach follows every possible path, so it needs errors of known size, as in noise=Noise(next_state="
                "0.01). RandomNoise needs a class for Q."
            )
        if any(isinstance(part, Known) for part in problem.function_class.parts()):
            raise SolverError('Reach follows states and has no Q, so it cannot use Known. Use solver="auto".')
        with chosen.runtime() as runtime:
            try:
                return _solve(problem, chosen, runtime, check)
            except AssumptionError:
                # Exact slopes leave no room for rounding, which a short log's digits may be too few to show.
                printed = problem.data.as_printed()
                if not printed.rounding.not_covered_by(problem.data.rounding):
                    raise
            return _solve(problem.replace(data=printed), chosen, runtime, check)

    def formulate(self, problem: Problem, side: Side, form: str) -> "Program":
        if form not in ("points", "path"):
            raise InputError(f"SystemSlopes has one program, its graph's longest path, and no form {form!r}.")
        return graph_program(self.solve(problem, Reach(nodes=_EXPORTED_NODES), True, None), side)

    def checker(self, bounds: Bounds, backend: str | None) -> ReachChecker:
        assert isinstance(bounds, ReachBounds)
        return ReachChecker(bounds.problem, bounds.graph, backend)


def _solve(problem: Problem, solver: Reach, runtime: Runtime, check: bool) -> ReachBounds:
    started = time.monotonic()
    reach = ReachProblem.of(problem)
    require_possible_starts("initial_states", reach)
    if check:
        refute_step(problem, reach)
    search = solver.find_graph(reach, runtime)
    require_logged_actions(problem, search.certificate)
    values = proven_values(reach, search.certificate, runtime.map)
    graph = replace(search.certificate, values=values)
    graph.freeze()
    return ReachBounds.from_sides(
        problem,
        *reach.mean_over_starts(values),
        solver=solver,
        search=search._replace(certificate=graph),
        converged=search.stop == "tolerance",
        checked=check,
        seconds=time.monotonic() - started,
    )


def as_reach(solver: SolverLike | None) -> Reach:
    """The solver object that `solver` stands for."""
    if isinstance(solver, Reach):
        return solver
    if solver in (None, "auto", "reach"):
        return Reach()
    raise SolverError(
        f'SystemSlopes needs solver="reach" or a Reach object, not {solver!r}. To solve its graph as a linear '
        'program, use verify(bounds, method="lp").'
    )


def graph_program(bounds: ReachBounds, side: Side) -> "Program":
    """The program of a result's own graph, whose optimum is one side's bound."""
    from lipopt.formulations.reach import longest_path_program

    program = longest_path_program(ReachProblem.of(bounds.problem), bounds.graph, side_index(side))
    if program is None:
        raise InputError(f"The {side} bound is infinite, so it has no program. Give the problem a finite reward_range.")
    # The mirrored program's variables stand for −V.
    return program if side_index(side) else program.negated().reflected()
