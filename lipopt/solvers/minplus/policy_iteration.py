"""Howard's policy iteration, for a discounted system.

The fixed point  v_k = min(high, min_j q_j + c(z_k, x_j)),  q = r + slack + γ P v  is the Bellman equation of
a decision process whose action is the choice of anchor. The "policy" here is that choice, never the user's policy.
The value of every choice is a valid bound, so stopping early or searching roughly costs only width.
"""

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import Choice
from lipopt.certificates.check import price_successors
from lipopt.rules.smooth import smooth_conditions
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers.minplus.candidate_iteration import settle
from lipopt.solvers.minplus.finite_start import finite_start
from lipopt.solvers.minplus.policy_evaluation import Backup, accuracy_for, choice_values
from lipopt.system.bellman import BellmanSystem
from lipopt.system.subset import subsystem

# With several queries or anchors to a row, evaluation is iterative. It leaves this part of the change that is allowed.
_RESIDUAL_SHARE = 0.01
# With several queries, a rough one will do while the choice still changes at many of them. Rough values could make it
# change for ever, and so they end after a few dozen rounds.
_ROUGH_ACCURACY = 1e-2
_MANY_SWITCHES = 1e-3
_MOST_ROUGH_ROUNDS = 30
# Until then, quick searches end once they switch less than this part of what the last exact one did. It is divided by
# the queries to a row, with which an exact search grows dearer and an evaluation does not.
_WORTH_A_QUICK_ROUND = 0.4
# From this many rows, the iteration can start on a core of at most this part of them.
_LARGE_LOG = 20_000
_SMALL_CORE = 0.35
# q is steep if it uses over half the cost between this part of the pairs in a sample of the rows.
_STEEP_SHARE = 0.05
_SAMPLED_ROWS = 100


class PolicyIteration:
    """One side's iteration, to within `tol` of the optimum. `pairs` is as for `Envelope`.

    Attributes
    ----------
    estimates
        The bound on the return after each round, before any proof.
    exact_searches
        How many searches looked at every anchor.
    """

    # It takes tens of rounds. Many more mean that rounding keeps it from settling.
    most_rounds = 500

    def __init__(self, system: BellmanSystem, tol: float, runtime: Runtime, pairs: float | None = None) -> None:
        self.system = system
        self.layer = system.layers[0]
        self.runtime = runtime
        self.estimates: list[float] = []
        self.exact_searches = 0
        self._tol = tol
        self._pairs = pairs or expected_pairs(system)
        self._blends = bool(smooth_conditions(self.layer.conditions))
        self._allowed = self._allowed_change(0.0)
        self._rounding = _Rounding(system)
        # The part of the queries whose anchor was switched by the last search, and by the last exact one.
        self._switched = self._switched_exactly = 1.0
        self._envelope = Envelope(system.anchors, runtime, self._pairs, repeated=True)
        self._start_envelope = Envelope(system.anchors, runtime, self._pairs, repeated=True)

    def run(self, backup: Backup) -> tuple[Backup, bool]:
        """The last backup, and whether its choice is optimal."""
        for _ in range(self.most_rounds):
            q = self._evaluate(backup)
            chosen = backup.choice.anchors
            del backup  # The search is the peak of a solve's memory.
            backup = self._improve(q, chosen)
            unchanged = self._is_unchanged(backup)
            if self.runtime.expired():
                break
            if unchanged:
                return backup, True
        return backup, False

    def first_backup(self, earlier: Choice | None = None) -> Backup:
        """A choice that is finite wherever any is. It is the `earlier` one, if that will do."""
        large = earlier is None and len(self.system.anchors) >= _LARGE_LOG
        if large and self._blends and (backup := self._backup_of_core()):
            return backup
        start = finite_start(self.system, self._envelope, self.runtime)
        if large and self._settles_on_shortlists:
            q = self._evaluate(start)
            return (self._is_steep(q) and self._backup_of_core()) or self._improve(q, start.choice.anchors)
        if earlier is None:
            return start
        values = price_successors(self.system, 0, earlier).values(start.q)
        resumed = Backup(start.q, earlier, self.system.backup(0, values))
        return resumed if ((resumed.target < np.inf) | (start.target == np.inf)).all() else start

    def _backup_of_core(self) -> Backup | None:
        """A backup of the optimum for the rows that lie nearest to some query, if they are few and it is finite.

        Those are most of the rows that are ever chosen, so the costly first rounds need no others.
        """
        rows = self._envelope.listed_anchors(self.layer, self.layer.successors.points)
        if not 0 < len(rows) <= _SMALL_CORE * len(self.system.anchors):
            return None
        core = PolicyIteration(subsystem(self.system, rows), self._tol, self.runtime, self._pairs)
        last, _ = core.run(core.first_backup())
        if not np.isfinite(last.q).all():
            return None
        q = np.full(len(self.system.anchors), np.inf)
        q[rows] = last.q
        self.exact_searches += 1
        return self.greedy_backup(q, exact=True)

    @np.errstate(over="ignore", invalid="ignore")
    def _is_steep(self, q: Floats) -> bool:
        """Whether q's slope is so near the class's limit that far anchors compete, which makes searches slow."""
        rows = np.arange(0, len(q), len(q) // _SAMPLED_ROWS)
        points = self.system.anchors[rows]
        shares = []
        for condition, cost in self.layer.costs:
            heights = q.take(rows) - condition.offset(points)
            shares.append(np.mean(heights[:, None] - heights > cost.matrix(points, points) / 2))
        return bool(max(shares) > _STEEP_SHARE)

    def _evaluate(self, backup: Backup) -> Floats:
        """The value of the backup's choice, or of a better one from the shortlists."""
        q = None
        if self._settles_on_shortlists:
            lists = self._envelope.shortlists(self.layer, self.layer.successors.points)
            q = settle(self.system, lists, backup, self.runtime)
        if q is None:
            iterative = not self.layer.successors.single and not self._blends
            if iterative and self._is_early(self._switched):
                return choice_values(self.system, backup, _ROUGH_ACCURACY)
            q = choice_values(self.system, backup, accuracy_for(backup, _RESIDUAL_SHARE * self._allowed))
        self._rounding.watch(q)
        return q

    def _improve(self, q: Floats, chosen: Indices) -> Backup:
        """A better choice at q than `chosen`. Quick searches make most of the progress, and exact ones end the loop."""
        if self._quick_search_pays:
            backup = self.greedy_backup(q, exact=False)
            self._switched = _share_that_differs(backup.choice.anchors, chosen)
            slight = self._switched * self.layer.successors.most < _WORTH_A_QUICK_ROUND * self._switched_exactly
            spent = (slight and self._is_early(self._switched)) or not self.unsettled_rows(backup)
            # A shortlist can hold only stranded rows, and an infinite value would never come down again.
            if not spent and backup.rise < np.inf:
                return backup
        self.exact_searches += 1
        backup = self.greedy_backup(q, exact=True)
        self._switched = self._switched_exactly = _share_that_differs(backup.choice.anchors, chosen)
        return backup

    def _is_early(self, switched: float) -> bool:
        return switched > _MANY_SWITCHES and len(self.estimates) < _MOST_ROUGH_ROUNDS

    def _is_unchanged(self, backup: Backup) -> bool:
        """Whether the backup leaves q as it is, to a tolerance that follows the size of the latest bound."""
        unsettled = self.unsettled_rows(backup)
        bound = self.system.objective(self.search_starts(backup.q, exact=not unsettled)[0])
        self.estimates.append(bound + backup.rise / (1 - self.system.gamma))
        self._allowed = self._allowed_change(bound)
        unsettled = unsettled or self.unsettled_rows(backup)
        self.runtime.advance(note=f"{unsettled:,} rows unsettled")
        return not unsettled

    def greedy_backup(self, q: Floats, exact: bool) -> Backup:
        """The backup of q under the best choice that a search finds."""
        values, choice = self._envelope(self.layer, self.layer.successors.points, q, exact=exact)
        return Backup(q, choice, self.system.backup(0, values))

    def search_starts(self, q: Floats, exact: bool = True) -> tuple[Floats, Choice]:
        """The envelope of q at the initial states' queries, and its choice."""
        return self._start_envelope(self.layer, self.system.starts.points, q, exact=exact)

    def unsettled_rows(self, backup: Backup) -> int:
        """How many rows the backup moves by more than the tolerance and rounding."""
        return int(np.count_nonzero(np.abs(backup.change) > self._allowed + self.rounding(backup.q)))

    def rounding(self, q: Floats) -> Floats | float:
        """The change in q below which nothing can be asked for."""
        return self._rounding.of(q)

    def _allowed_change(self, bound: float) -> float:
        """A backup that moves no q by more than δ leaves each within δ/(1 − γ) of the optimum."""
        return self._tol / 2 * self.system.tolerance_scale(bound) * (1 - self.system.gamma)

    @property
    def _settles_on_shortlists(self) -> bool:
        return self.layer.successors.single and self._envelope.has_shortlists(self.layer)

    @property
    def _quick_search_pays(self) -> bool:
        """It finds nothing once q has settled on the shortlists, and no search for blends or over a matrix is quick."""
        return not (self._blends or self._envelope.is_dense or self._settles_on_shortlists)


def _share_that_differs(chosen: Indices, before: Indices) -> float:
    return np.count_nonzero(chosen != before) / max(len(chosen), 1)


class _Rounding:
    """The relative rounding of the search. It counts as 0 until a round lowers nothing, and grows with each such."""

    # From the rounding of one short sum, to a level that is still far below the default tolerance.
    _LEAST = 64 * EPSILON
    _MOST = 1e-10
    _GROWTH = 4
    # More than this is not a row's own rounding, but that of larger values further down its path.
    _MOST_OWN = 1000 * EPSILON

    def __init__(self, system: BellmanSystem) -> None:
        self._system = system
        self._lowest_total = np.inf
        self._level = 0.0

    @np.errstate(over="ignore", invalid="ignore")
    def watch(self, q: Floats) -> None:
        total = q.sum(where=q < np.inf)
        if not total < self._lowest_total:
            self._level = min(max(self._GROWTH * self._level, self._LEAST), self._MOST)
        self._lowest_total = min(self._lowest_total, total)

    def of(self, q: Floats) -> Floats | float:
        if not self._level:
            return 0.0
        conditions = self._system.layers[0].conditions
        baseline = max(np.abs(each.offset(self._system.anchors)).max() for each in conditions)
        sizes = np.where(q < np.inf, np.abs(q), 0.0)
        rounding: Floats | float = self._level * ((sizes if self._level < self._MOST_OWN else sizes.max()) + baseline)
        return rounding
