"""The suite that every solver must pass, ours and yours."""

from dataclasses import dataclass

from lipopt._utils.validation import as_count
from lipopt.api import solve, verify
from lipopt.classes import Lipschitz, LipschitzSystem
from lipopt.errors import AssumptionError, SolverError, VerificationError
from lipopt.methods.bellman.bounds import require_bellman
from lipopt.policies import Deterministic
from lipopt.problems import Discounted, FiniteHorizon, Problem
from lipopt.results.bounds import Bounds
from lipopt.solvers import Solver
from lipopt.testing.random_problems import random_problem
from lipopt.testing.systems import Regulator, Synthetic

# Within [−1, 1], where both systems' episodes start.
_STARTS = [[-0.5], [0.1], [0.8]]
# Just above the steepest slope of the synthetic system's Q, 2.1214.
_SYNTHETIC_SLOPE = 2.13


@dataclass(frozen=True)
class SolverReport:
    """How many problems a solver solved to optimality, solved to a valid but wider interval, and declined."""

    tight: int
    loose: int
    declined: int


def check_solver(solver: Solver, *, problems: int = 60, seed: int = 0) -> SolverReport:
    """Hold a solver to its contract, on two systems with known returns and on so many random `problems`.

    Every interval must pass `verify` and hold the true return where that is known, and one that is called
    converged must be optimal. The solver may decline a problem with `SolverError`, but not all of them.

    Raises
    ------
    VerificationError
        The solver broke the contract. The message says on which problem, and how.
    """
    count = as_count("problems", problems, least=0)
    seed = as_count("seed", seed, least=0)
    cases = _known_cases(seed)
    cases += [(f"random_problem({each})", random_problem(each), None) for each in range(seed, seed + count)]
    verdicts = []
    refusals = []
    for name, problem, truth in cases:
        if not _consistent(problem):
            continue
        try:
            bounds = solve(problem, solver)
        except SolverError as refusal:
            refusals.append(refusal)
            continue
        except AssumptionError as error:
            raise VerificationError(f"On {name}, the solver refuted a class that fits the data: {error}") from error
        try:
            verdicts.append(_judge(bounds, truth))
        except VerificationError as error:
            raise VerificationError(f"On {name}, which is {problem!r}: {error}") from error
    if not verdicts:
        raise VerificationError(f"The solver declined every problem. Its first reason: {refusals[0]}")
    return SolverReport(sum(verdicts), len(verdicts) - sum(verdicts), len(refusals))


def _known_cases(seed: int) -> list[tuple[str, Problem, float | None]]:
    synthetic = Synthetic()
    regulator = Regulator()
    discounted = Discounted(
        synthetic.log(40, seed),
        synthetic.policy,
        _STARTS,
        gamma=synthetic.gamma,
        function_class=Lipschitz(_SYNTHETIC_SLOPE),
    )
    finite = FiniteHorizon(
        regulator.log(40, seed),
        Deterministic(regulator.policy, lipschitz=0.5),
        _STARTS,
        horizon=5,
        function_class=LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25)),
    )
    return [
        ("the Synthetic system", discounted, float(synthetic.value(_STARTS).mean())),
        ("the Regulator system", finite, float(regulator.simulate(_STARTS, 1.0, 5).mean())),
    ]


def _consistent(problem: Problem) -> bool:
    """Whether some function of the class fits, so that no solver has a reason to refute it."""
    try:
        return not require_bellman("The check", solve(problem.replace(bellman="equality"), "lp")).rounding
    except AssumptionError:
        return False


def _judge(bounds: Bounds, truth: float | None) -> bool:
    """Raise if `bounds` break the contract, and otherwise say whether they are tight."""
    if truth is not None and not bounds.lower <= truth <= bounds.upper:
        raise VerificationError(f"The true return, {truth:.8g}, is outside {bounds!r}.")
    report = verify(bounds)
    if bounds.converged and not report.tight:
        raise VerificationError(f"{bounds!r} is called converged, but the optimum is {report.optimum}.")
    return bool(report.tight)
