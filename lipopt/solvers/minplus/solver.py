"""The default solver."""

from dataclasses import dataclass

from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import Certificate
from lipopt.certificates.check import start_bound
from lipopt.solvers.base import SideResult
from lipopt.solvers.minplus.base import EnvelopeSolver, falling_to
from lipopt.solvers.minplus.policy_evaluation import proven_values
from lipopt.solvers.minplus.policy_iteration import PolicyIteration
from lipopt.system.bellman import BellmanSystem


@dataclass(frozen=True, kw_only=True)
class MinPlus(EnvelopeSolver):
    """Policy iteration for discounted problems, and the Viterbi recursion for finite horizons.

    Parameters
    ----------
    tol
        Each bound is within this of the optimum, relative to the larger of its size and the largest reward.
    time_limit
        Seconds after which to finish with the best valid answer so far.
    workers
        Threads to use. By default, one for each core. The answer does not depend on it.
    progress
        Whether a long solve shows a bar, on a terminal or in a notebook.
    client
        A `dask.distributed.Client`, over whose workers the exact searches spread their queries.
    search
        "numpy" prices all pairs, and "kdtree" walks a compiled tree wherever the metric is a norm. "auto" chooses
        by the problem's size. Their bounds agree, but among equally good rows each has its own favourite.
    """

    def accepts(self, system: BellmanSystem) -> bool:
        return all(condition.rule.has_envelope for condition in system.layers[0].conditions)

    def _iterate(self, system: BellmanSystem, earlier: Certificate | None, runtime: Runtime) -> SideResult:
        iteration = PolicyIteration(system, self.tol, runtime)
        earlier_choice = earlier.successors[0] if earlier else None
        last, converged = iteration.run(iteration.first_backup(earlier_choice))

        q = proven_values(system, last.choice, last.q)
        _, starts = iteration.search_starts(q)
        bound = start_bound(system, q, starts)
        return SideResult(
            bound,
            converged,
            Certificate((q,), (last.choice,), starts),
            history=falling_to(bound, iteration.estimates[:-1]),
            statistics={"rounds": len(iteration.estimates), "searches": iteration.exact_searches},
        )
