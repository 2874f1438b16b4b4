"""Programs with no certificate of choices, whose bound is the one that their duals prove."""

from collections.abc import Iterator

import numpy as np

from lipopt.arrays import Floats
from lipopt.errors import SolverError
from lipopt.formulations.formulation import Formulation
from lipopt.solvers.base import SideResult
from lipopt.solvers.conflicts import refutation
from lipopt.solvers.generation import Clock, Generation
from lipopt.solvers.models import Solution, Status

_FAINT_WEIGHT = 1e-7

_UNBOUNDED = (
    "the bound is infinite because the class and the log leave Q free to move without limit at a point that the policy "
    "reaches: outside the hull of the data, at an action label that was never logged, or along a feature that no row "
    "pins down. A finite reward_range, or `& Lipschitz(...)`, would limit it"
)
_FAILED = "the numerical solver failed before it found a finite bound, as it can where points nearly coincide"


def solve_general(formulation: Formulation, relaxation: str, tol: float, clock: Clock) -> SideResult:
    """Maximise the return over `formulation`."""
    system, objective = formulation.system, formulation.objective
    generation = Generation(formulation, formulation.seed())
    bound, duals, history = system.layers[0].high, None, []
    for solution in _until_failure(generation, objective, tol / 10, clock):
        if solution.status is Status.INFEASIBLE:
            raise refutation(system, generation.by_source(np.abs(solution.duals)), clock)
        proven = generation.model.dual_bound(objective, solution) + system.start_slack
        # Rows are met only to a tolerance. Without this, the two sides of a tight problem could cross.
        bound = min(bound, proven + tol / 100 * system.tolerance_scale(proven))
        duals = generation.by_source(solution.duals)
        history.append(bound)
    status = generation.status
    if duals is not None and system.layers[0].high == np.inf and (probe := _faint_queries(formulation, duals)).any():
        # A solver overlooks a weight below its tolerance, yet any weight on an infinite value is infinite.
        for _ in _until_failure(generation, probe, tol, clock):
            pass
        if generation.status is not Status.OPTIMAL:
            status, bound, duals, history = generation.status, np.inf, None, []
    return SideResult(
        bound,
        # More rows cannot unbound a program, so that status after an optimum is only rounding.
        converged=status is Status.OPTIMAL or (status is Status.UNBOUNDED and not history),
        history=tuple(history),
        relaxation=relaxation,
        duals=duals,
        reason={Status.UNBOUNDED: _UNBOUNDED, Status.FAILED: _FAILED}.get(status, ""),
        statistics=generation.statistics,
    )


def _until_failure(generation: Generation, objective: Floats, tolerance: float, clock: Clock) -> Iterator[Solution]:
    """Every round ends with a bound, so a solver's failure after the first costs only convergence."""
    try:
        yield from generation.solutions(objective, tolerance, clock)
    except SolverError:
        if generation.rounds == 1:
            raise
        generation.status = Status.FAILED


def _faint_queries(formulation: Formulation, duals: Floats) -> Floats:
    """An objective that pushes on each query which the bound reaches with only a tiny weight."""
    system, probe = formulation.system, np.zeros(len(formulation.columns))
    weights = [system.mu, *(system.gamma * layer.successors.weights for layer in system.layers)]
    flows = [system.mu, *(flow[layer.successors.owners] for flow, layer in zip(duals, system.layers, strict=True))]
    for values, weight, flow in zip(formulation.queries, weights, flows, strict=True):
        faint = (weight < _FAINT_WEIGHT) & (flow != 0)
        probe[values.columns[faint]] = np.sign(flow[faint])
    return probe
