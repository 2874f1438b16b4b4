"""Programs with no certificate of choices, whose bound is the one that their duals prove."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt.certificates.duality.certificate import DualCertificate
from lipopt.certificates.duality.check import Proof
from lipopt.errors import SolverError
from lipopt.formulations.building.formulation import Formulation, UnsupportedBackendError
from lipopt.solvers.base import SideResult
from lipopt.solvers.lp.backends.base import TOLERANCE, Solution, Status
from lipopt.solvers.lp.dual_proofs import finished
from lipopt.solvers.lp.infeasibility import refutation
from lipopt.solvers.lp.row_generation import Generation

# A hundred times the solvers' tolerance.
_FAINT_WEIGHT = 1e-7
# A smaller change of unit is within the reach of the solver's own scaling.
_FAR_BEYOND = 100.0

_UNBOUNDED = (
    "the bound is infinite because the class and the log leave Q free to move without limit at a point that the policy "
    "reaches: outside the hull of the data, at an action label that was never logged, or along a feature that no row "
    "pins down. A finite reward_range, or `& Lipschitz(...)`, would limit it"
)
_FAILED = "the numerical solvers gave no finite bound that could be proved, as can happen where points nearly coincide"
_RESIDUAL = "the proof leaves a dual residual at rounding level, on variables that have no limits to correct it with"
_EASED = "the program was too ill-conditioned to solve as it stands, so its rows were eased, which widens the bound"


class _Round(NamedTuple):
    """A restricted program's proven bound, the draft of its certificate, and its duals (layers, n)."""

    bound: float
    draft: DualCertificate
    duals: Floats


def solve_general(
    formulation: Formulation, form: str, relaxation: str, tol: float, runtime: Runtime, backend: str | None
) -> SideResult:
    """Maximise the return over `formulation`, which is in the given `form`."""
    result = _solve(formulation, form, relaxation, tol, runtime, backend)
    others = _restatements(formulation)
    while not (result.converged and result.bound < np.inf) and not runtime.expired() and (other := next(others, None)):
        retried = _solve(other, form, relaxation, tol, runtime, backend)
        best = min(result, retried, key=lambda each: each.bound)
        # A bound below one that is within the tolerance of the optimum is within it too.
        result = replace(best, converged=True) if retried.converged and retried.bound < np.inf else best
    return result


def _restatements(formulation: Formulation) -> Iterator[Formulation]:
    """The same program in other ways, to try in turn while none has converged on a finite bound."""
    if formulation.fallback:
        formulation = formulation.fallback()
        yield formulation
    if formulation.nonlinear:
        # A cone can let Q grow so far beyond the rewards that, in their units, the solver loses sight of it.
        resized = replace(formulation, sized_by_cones=True)
        if resized.cone_rows.size_of_q > _FAR_BEYOND * formulation.cone_rows.size_of_q:
            yield resized


def _solve(
    formulation: Formulation, form: str, relaxation: str, tol: float, runtime: Runtime, backend: str | None
) -> SideResult:
    system = formulation.system
    objective = formulation.objective
    generation = Generation(formulation, formulation.seed(), backend, proves=True)
    rounds: list[_Round] = []
    attained = -np.inf
    duals = None
    for solution in _until_failure(generation, objective, tol / 10, runtime):
        if solution.status is Status.INFEASIBLE:
            raise refutation(system, generation.by_source(np.abs(solution.duals)), runtime)
        # Had the rows not been eased, the optimum could be lower by this much.
        gain = generation.model.easing * (np.abs(solution.duals) @ generation.model.sizes)
        attained = float(objective @ solution.x + system.start_slack - gain)
        duals = generation.by_source(solution.duals)
        if solution.bound < np.inf:
            draft = generation.draft(form, solution)
            rounds.append(_Round(solution.bound + system.start_slack, draft, duals))
    status = generation.status
    if duals is not None and system.layers[0].high == np.inf and (probe := _faint_queries(formulation, duals)).any():
        # A solver overlooks a weight below its tolerance, yet any weight on an infinite value is infinite.
        for _ in _until_failure(generation, probe, tol, runtime):
            pass
        if generation.status is not Status.OPTIMAL:
            status = generation.status
            rounds = []

    result = _best_proven(formulation, form, rounds, tol)
    if status is Status.OPTIMAL:
        # Where the rewards and the optimum are all 0, only the solver's own tolerance is left to go by.
        least_gap = 0.0 if system.rewards.any() else TOLERANCE * generation.model.unit
        converged = result.bound <= attained + max(tol * system.tolerance_scale(result.bound), least_gap)
    else:
        # More rows cannot unbound a program, so that status after an optimum is only rounding.
        converged = status is Status.UNBOUNDED and not rounds
    reasons = {Status.UNBOUNDED: _UNBOUNDED, Status.OUT_OF_TIME: ""}
    return replace(
        result,
        converged=bool(converged),
        relaxation=relaxation,
        reason=reasons.get(status, _FAILED) if result.bound == np.inf else "",
        statistics=generation.statistics,
    )


def _best_proven(formulation: Formulation, form: str, rounds: list[_Round], tol: float) -> SideResult:
    """The lowest bound whose certificate holds on rows that are written afresh, or else the top of the range."""
    system = formulation.system
    high = system.highest_return
    # Where the rows were eased, an earlier round's program may have no solution, and then its bound means nothing.
    easing = max((each.draft.easing for each in rounds), default=0.0)
    for best in sorted(rounds, key=lambda each: each.bound):
        proof, certificate = finished(formulation, replace(best.draft, easing=easing))
        if proof.bound < np.inf:
            # The log's own doubles are rounded. Without this, the two sides of a tight problem could cross.
            bound = min(proof.bound + tol / 100 * system.tolerance_scale(proof.bound), high)
            history = np.clip(np.minimum.accumulate([each.bound for each in rounds[:-1]]), bound, high)
            return SideResult(
                bound,
                history=(*history.tolist(), bound),
                duals=best.duals,
                dual_certificate=certificate,
                notes=_notes(proof, certificate),
            )
    return SideResult(high, dual_certificate=DualCertificate(form))


def _notes(proof: Proof, certificate: DualCertificate) -> tuple[str, ...]:
    return (_RESIDUAL,) * (proof.residual > 0) + (_EASED,) * (certificate.easing > 0)


def _until_failure(generation: Generation, objective: Floats, tolerance: float, runtime: Runtime) -> Iterator[Solution]:
    """The range is a bound, and so is every round's, so the failure of every solver costs only convergence."""
    try:
        yield from generation.solutions(objective, tolerance, runtime)
    except UnsupportedBackendError:
        raise
    except SolverError:
        generation.status = Status.FAILED


def _faint_queries(formulation: Formulation, duals: Floats) -> Floats:
    """An objective that pushes on each query which the bound reaches with only a tiny weight."""
    system = formulation.system
    probe = np.zeros(len(formulation.columns))
    if system.signed:
        # There, a value without a limit can cancel against another.
        return probe
    weights = [system.mu, *(system.gamma * layer.successors.weights for layer in system.layers)]
    flows = [system.mu, *(flow[layer.successors.owners] for flow, layer in zip(duals, system.layers, strict=True))]
    for values, weight, flow in zip(formulation.queries, weights, flows, strict=True):
        faint = (weight < _FAINT_WEIGHT) & (flow != 0)
        probe[values.columns[faint]] = np.sign(flow[faint])
    return probe
