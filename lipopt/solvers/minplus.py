"""The default solver.

The fixed point  v_k = min(high, min_j q_j + c(z_k, x_j)),  q = r + slack + γ P v  is the Bellman equation of
a decision process whose action is the choice of anchor. Policy iteration solves it in a few rounds, and the
value of every choice is a valid bound, so stopping early or searching roughly costs only width.
"""

from dataclasses import dataclass

import numpy as np

from lipopt.arrays import EPSILON, Floats
from lipopt.bellman import BellmanSystem
from lipopt.certificates import Certificate, backup_margin, link_successors, start_bound, widen
from lipopt.choices import Choice
from lipopt.costs import Cost
from lipopt.curvature import Curvature
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers.base import SideResult
from lipopt.solvers.evaluation import evaluate
from lipopt.solvers.iterative import EnvelopeSolver, falling_to
from lipopt.solvers.settling import settle
from lipopt.solvers.stranding import finite_choice
from lipopt.work import Work

# Policy iteration takes tens of rounds. Many more mean that rounding keeps it from settling.
_MOST_ROUNDS = 500
_LEAST_NOISE, _MOST_NOISE = 64 * EPSILON, 1e-10
# With several queries or anchors to a row, evaluation is iterative, and later rounds refine it anyway.
_ROUND_ACCURACY, _FINAL_ACCURACY = 1e-6, 1e-9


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
        return all(isinstance(condition.rule, Cost | Curvature) for condition in system.layers[0].conditions)

    def _iterate(self, system: BellmanSystem, earlier: Certificate | None, work: Work) -> SideResult:
        layer, pairs = system.layers[0], expected_pairs(system)
        envelope, at_starts = (Envelope(system.anchors, work, pairs, repeated=True) for _ in range(2))
        q, target, choice = _first_backup(system, envelope, earlier, work)
        history: list[float] = []
        progress, searches, unsettled, allowed = _Progress(system), 0, 1, self._allowed(system, 0.0)
        while unsettled and len(history) < _MOST_ROUNDS and not (history and work.expired()):
            q, settled = _next_values(system, envelope, choice, q, target, work)
            progress.note(q)
            # Only an exact search proves convergence, but quick ones make most of the progress. None blends quickly.
            for exact in (True,) if settled or choice.blend else (False, True):
                (target, choice), searches = _backup(system, envelope, q, exact), searches + exact
                unsettled, rise = progress.compare(q, target, allowed)
                # A shortlist can hold only stranded rows, and an infinite value would never come down again.
                if unsettled and rise < np.inf:
                    break
            start_values, starts = at_starts(layer, system.starts.points, q, exact=not unsettled)
            bound = system.objective(start_values)
            allowed = self._allowed(system, bound)
            unsettled = unsettled or progress.compare(q, target, allowed)[0]
            history.append(bound + rise / (1 - system.gamma))
            work.advance(note=f"{unsettled:,} rows unsettled")

        converged = not unsettled and not work.expired()
        q = proven_values(system, choice, q)
        if not converged:
            starts = at_starts(layer, system.starts.points, q)[1]
        bound = start_bound(system, q, starts)
        certificate, statistics = Certificate((q,), (choice,), starts), {"rounds": len(history), "searches": searches}
        return SideResult(bound, converged, certificate, falling_to(bound, history[:-1]), statistics=statistics)

    def _allowed(self, system: BellmanSystem, bound: float) -> float:
        """A backup that moves no q by more than δ leaves each within δ/(1 − γ) of the optimum."""
        return self.tol / 2 * system.tolerance_scale(bound) * (1 - system.gamma)


class _Progress:
    """The rounding of the search, below which no change can be asked for. It shows when a round lowers nothing."""

    def __init__(self, system: BellmanSystem) -> None:
        self._system, self._lowest, self._noise = system, np.inf, 0.0

    @np.errstate(over="ignore", invalid="ignore")
    def note(self, q: Floats) -> None:
        total = q.sum(where=q < np.inf)
        if not total < self._lowest:
            self._noise = min(max(4 * self._noise, _LEAST_NOISE), _MOST_NOISE)
        self._lowest = min(self._lowest, total)

    def compare(self, q: Floats, target: Floats, allowed: float) -> tuple[int, float]:
        """The number of rows that `target` moves by more than `allowed` and rounding, and its largest rise."""
        change = _change(q, target)
        rounding: Floats | float = 0.0
        if self._noise:
            anchors, conditions = self._system.anchors, self._system.layers[0].conditions
            offsets = max(np.abs(each.offset(anchors)).max() for each in conditions)
            sizes = np.where(q < np.inf, np.abs(q), 0.0)
            rounding = self._noise * ((sizes if self._noise < 1000 * EPSILON else sizes.max()) + offsets)
        return int(np.count_nonzero(np.abs(change) > allowed + rounding)), max(float(change.max()), 0.0)


def _first_backup(
    system: BellmanSystem, envelope: Envelope, earlier: Certificate | None, work: Work
) -> tuple[Floats, Floats, Choice]:
    """A q, its backup and their choice, which is the `earlier` one if that is finite wherever any is."""
    q, values, choice = finite_choice(system, envelope, work)
    if earlier is not None:
        resumed = link_successors(system, 0, earlier.successors[0]).values(q)
        if ((resumed < np.inf) | (values == np.inf)).all():
            values, choice = resumed, earlier.successors[0]
    return q, system.backup(0, values), choice


def _backup(system: BellmanSystem, envelope: Envelope, q: Floats, exact: bool) -> tuple[Floats, Choice]:
    layer = system.layers[0]
    values, choice = envelope(layer, layer.successors.points, q, exact=exact)
    return system.backup(0, values), choice


def _next_values(
    system: BellmanSystem, envelope: Envelope, choice: Choice, q: Floats, target: Floats, work: Work
) -> tuple[Floats, bool]:
    """The value of `choice` or of a better one, and whether no quick search could lower it."""
    layer = system.layers[0]
    if layer.successors.single and (lists := envelope.shortlists(layer, layer.successors.points)):
        settled = settle(system, lists, choice, q, target, work)
        if (np.isfinite(settled) | (settled == target)).all():
            return settled, True
    return _corrected(system, choice, q, target, _ROUND_ACCURACY), False


@np.errstate(over="ignore", invalid="ignore")
def _change(q: Floats, target: Floats) -> Floats:
    """target − q, and 0 where both are infinite."""
    change = target - q
    change[target == q] = 0.0
    return change


@np.errstate(over="ignore", invalid="ignore")
def _corrected(system: BellmanSystem, choice: Choice, q: Floats, target: Floats, accuracy: float) -> Floats:
    """The value of `choice`, given one backup `target` of q under it.

    Solving for the correction to q, and not for q, makes each round mend the rounding of the last.
    """
    change = target - q
    infinite = ~np.isfinite(change)
    change[infinite] = 0.0
    corrected = q + evaluate(change, system.gamma, system.layers[0].successors, choice, accuracy)
    np.putmask(corrected, infinite, target)
    corrected[~(corrected > -np.inf)] = np.inf
    return corrected


@np.errstate(over="ignore")
def proven_values(system: BellmanSystem, choice: Choice, guess: Floats | None = None) -> Floats:
    """The value of `choice` at the checker's own costs, raised row by row to clear the checker's rounding.

    It starts afresh, so that the answer depends on the choice and not on the way to it. Only blends, whose weights
    depend on the way in any case, start from `guess`.
    """
    links, queries = link_successors(system, 0, choice), system.layers[0].successors
    exact, q = queries.single and choice.blend is None, np.zeros(len(system.anchors))
    if exact:
        q = evaluate(system.backup(0, links.cost), system.gamma, queries, choice)
        q[~(q > -np.inf)] = np.inf
    elif choice.blend and guess is not None:
        q = guess
    for _ in range(1 if exact else 5):
        values = links.values(q)
        margin = backup_margin(system, 0, values)
        target = system.backup(0, values) + 4 * margin
        if not exact and (np.abs(_change(q, target)) <= 2 * margin).all() and np.isinf(q[np.isinf(target)]).all():
            break
        q = _corrected(system, choice, q, target, _FINAL_ACCURACY)
    return widen(system, links, q)
