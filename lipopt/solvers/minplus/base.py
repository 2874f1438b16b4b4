"""What the solvers built on the envelope search share."""

import itertools
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

from lipopt._utils.dask import require_client
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_constant, assign
from lipopt.certificates.certificate import Certificate
from lipopt.certificates.check import opposite_values, start_bound
from lipopt.errors import InputError, SolverError
from lipopt.rules.smooth import SECOND_ORDER, smooth_conditions
from lipopt.search.backend import SEARCHES, WORTH_LOADING, compiled_metric
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers.base import SideResult, Sides, Solver, check_limits
from lipopt.solvers.minplus.backward_induction import viterbi
from lipopt.system.bellman import BellmanSystem

# Below this many anchors and queries, a side's time goes to Python, which two threads cannot share.
_THREADED_POINTS = 6000


@dataclass(frozen=True, kw_only=True)
class EnvelopeSolver(Solver):
    """A solver that runs the Viterbi recursion on a finite horizon, and its own iteration when discounted."""

    tol: float = 1e-6
    time_limit: float | None = None
    workers: int | None = None
    progress: bool = True
    client: Any = None
    search: str = "auto"

    def __post_init__(self) -> None:
        assign(self, tol=as_constant("tol", self.tol))
        check_limits(self)
        if self.client is not None:
            require_client(self.client)
        if not isinstance(self.search, str) or self.search not in SEARCHES:
            raise InputError(f"search must be one of {list(SEARCHES)}, not {self.search!r}.")

    def __getstate__(self) -> dict[str, Any]:
        # A result holds its solver, and must stay picklable, which a client is not.
        return vars(self) | {"client": None}

    def accepts(self, system: BellmanSystem) -> bool:
        """Whether this solver can use every condition of `system`."""
        return all(condition.rule.cost for condition in system.layers[0].conditions)

    def for_many_solves(self, system: BellmanSystem, count: int) -> Self:
        """This solver, with the search that suits `count` systems like `system`, and not just the one."""
        if self.search == "auto" and count * expected_pairs(system) > WORTH_LOADING:
            return replace(self, search="kdtree")
        return self

    def solve(self, system: BellmanSystem) -> SideResult:
        return self._solve_all([(system, None)])[0]

    def solve_sides(self, system: BellmanSystem, earlier: Sides | None = None) -> Sides:
        starts = [side.certificate for side in earlier] if earlier else [None, None]
        lower, upper = self._solve_all(list(zip((system.mirrored(), system), starts, strict=True)))
        return lower, upper

    def _solve_all(self, jobs: list[tuple[BellmanSystem, Certificate | None]]) -> list[SideResult]:
        system = jobs[0][0]
        if not self.accepts(system):
            raise SolverError(
                f'{type(self).__name__} has no envelope for this function class. Use solver="auto" or solver="lp".'
            )
        with self.runtime() as runtime:
            runtime.total = None if system.discounted else len(jobs) * len(system.layers)

            def run(job: tuple[BellmanSystem, Certificate | None]) -> SideResult:
                return self._iterate(*job, runtime) if system.discounted else viterbi(job[0], runtime)

            results = runtime.map(run, jobs) if _worth_threads(system) else [run(job) for job in jobs]
            if not smooth_conditions(system.layers[0].conditions):
                return results
            pairs = zip(jobs, results, reversed(results), strict=True)
            return [_extrapolated(job[0], own, other, runtime) for job, own, other in pairs]

    @abstractmethod
    def _iterate(self, system: BellmanSystem, earlier: Certificate | None, runtime: Runtime) -> SideResult:
        """Solve a discounted system."""


def falling_to(bound: float, earlier: list[float]) -> tuple[float, ...]:
    """The best bound after each iteration, from the estimates of the `earlier` ones and the proven last."""
    return tuple(max(best, bound) for best in itertools.accumulate([*earlier, bound], min))


def _extrapolated(system: BellmanSystem, own: SideResult, other: SideResult, runtime: Runtime) -> SideResult:
    """A smooth class's result, with the initial states bounded again by the help of the other side, if solved.

    They often lie at the edge of the data, where a blend of positive weights cannot reach.
    """
    result = replace(own, relaxation=SECOND_ORDER)
    if other is own or own.certificate is None:
        return result
    q = own.certificate.q[0]
    opposite = opposite_values(system, other.certificate)
    envelope = Envelope(system.anchors, runtime, expected_pairs(system))
    _, starts = envelope(system.layers[0], system.starts.points, q, opposite=opposite)
    bound = start_bound(system, q, starts, other.certificate)
    if not bound < own.bound:
        bound = own.bound
        starts = own.certificate.starts
    certificate = replace(own.certificate, starts=starts, opposite=other.certificate)
    return replace(result, bound=bound, certificate=certificate, history=(*own.history, bound))


def _worth_threads(system: BellmanSystem) -> bool:
    """Whether to solve both sides at once. A user's pairwise function may not be safe to call that way."""
    compiled = all(compiled_metric(condition.rule.cost) for condition in system.layers[0].envelopes)
    return compiled and len(system.anchors) + len(system.layers[0].successors) >= _THREADED_POINTS
