"""The Bellman optimality equation, with the best of a finite set of actions in place of the policy's.

The upper side takes the largest of the actions' envelopes, and the mirrored side the smallest. With the actions
fixed, either is an ordinary system. A discounted solve is policy iteration on the anchors and the actions, with one
repeated search over every action. On the upper side the two pull against each other, so there the actions change
only once the anchors have settled (Hoffman and Karp's iteration). A last pass over every action proves the result.
"""

from dataclasses import dataclass, replace

import numpy as np

from lipopt.arrays import EPSILON, Floats, Indices
from lipopt.assembly import with_more_slack
from lipopt.bellman import BellmanSystem, Layer
from lipopt.certificates import Certificate, link_successors, safe_backup, start_bound, widen
from lipopt.choices import Choice, link
from lipopt.errors import InputError, SolverError
from lipopt.limits import require_memory
from lipopt.points import Points
from lipopt.policies.base import Queries
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers import MinPlus, SideResult, Solver
from lipopt.solvers.base import Sides
from lipopt.solvers.evaluation import evaluate
from lipopt.work import Work

_TOLERANCE = 2e-7
_MOST_ROUNDS = 5000


class _Options:
    """Every action at the states of some queries, one for each owner, and one side's search for the best of them."""

    def __init__(
        self, system: BellmanSystem, queries: Queries, actions: Floats, sign: int, work: Work, repeated: bool = False
    ) -> None:
        def points() -> Points:
            states = np.repeat(queries.points.states, len(actions), axis=0)
            return Points.of(states, np.tile(actions, (len(queries), 1)))

        self._anchors, self._queries, self._count, self.sign = system.anchors, queries, len(actions), sign
        self._points = work.shared(("options", queries), points)
        self._envelope = Envelope(system.anchors, work, expected_pairs(system) * len(actions), repeated)

    def search(self, layer: Layer, q: Floats, exact: bool = True) -> tuple[Floats, Choice]:
        """The envelope at every option, and its choice."""
        return self._envelope(layer, self._points, q, exact=exact)

    def priced(self, layer: Layer, q: Floats, choice: Choice) -> Floats:
        """The bound that `choice` proves at every option."""
        return link(layer, self._anchors, self._points, choice).values(q)

    def best(self, values: Floats) -> Indices:
        """Each state's best option, (m,)."""
        actions: Indices = (self.sign * values).reshape(-1, self._count).argmax(axis=1)
        return np.arange(len(actions)) * self._count + actions

    def fixed(self, options: Indices) -> Queries:
        """The queries of the policy that takes these options."""
        return replace(self._queries, points=Points(self._points.joined[options], self._points.state_dims))


@dataclass(frozen=True, eq=False)
class BestAction(Solver):
    """Bounds the optimal value of a system with one query at each state, whose own actions are ignored.

    `slack` (layers, n) is added to the system's, to cover the other actions' share of the noise.
    """

    actions: Floats
    slack: tuple[Floats | float, ...]

    def solve(self, system: BellmanSystem) -> SideResult:
        with Work() as work:
            return self._side(system, 1, work)

    def solve_sides(self, system: BellmanSystem, earlier: Sides | None = None) -> Sides:
        with Work() as work:
            return self._side(system.mirrored(), -1, work), self._side(system, 1, work)

    def _side(self, system: BellmanSystem, sign: int, work: Work) -> SideResult:
        if not MinPlus().accepts(system):
            raise InputError("The optimal value needs a class with an envelope, such as Lipschitz or LipschitzSystem.")
        rows, count = len(system.anchors) + len(system.starts), len(self.actions)
        require_memory(
            rows * count * (24 * system.anchors.dims + 200),
            f"Trying {count:,} actions at {rows:,} states",
            "Use fewer rows or actions.",
        )
        system = with_more_slack(system, list(self.slack))
        first = system.layers[0]
        successors = _Options(system, first.successors, self.actions, sign, work, repeated=system.discounted)
        q = [_discounted(system, successors, work)] if system.discounted else _finite(system, successors)
        starts = _Options(system, system.starts, self.actions, sign, work)
        choice = starts.search(first, q[0])[1]
        best = starts.best(starts.priced(first, q[0], choice))
        bound = start_bound(replace(system, starts=starts.fixed(best)), q[0], choice.take(best))
        # One choice for each query cannot prove a maximum over actions, so only q is passed on.
        return SideResult(bound, True, Certificate(tuple(q), (), choice.take(best)), (bound,))


def _finite(system: BellmanSystem, options: _Options) -> list[Floats]:
    q: list[Floats] = []
    for time in system.backwards():
        values = np.zeros(0)
        if len(system.layers[time].successors):
            following = system.layers[time + 1]
            values = options.priced(following, q[-1], options.search(following, q[-1])[1])
            values = values[options.best(values)]
        q.append(safe_backup(system, time, values))
    return q[::-1]


def _discounted(system: BellmanSystem, options: _Options, work: Work) -> Floats:
    layer = system.layers[0]
    if not len(layer.successors):
        return safe_backup(system, 0, np.zeros(0))
    q, values, choice = _finite_start(system, options)
    taken = options.best(values)
    for _ in range(_MOST_ROUNDS):
        q = _evaluated(system, q, values[taken], choice.take(taken))
        allowed = _TOLERANCE * system.tolerance_scale(0.0) * (1 - system.gamma)
        allowed += 256 * EPSILON * np.abs(q).max(where=q < np.inf, initial=0.0)
        # Only an exact search proves convergence, but quick ones make most of the progress.
        for exact in (False, True):
            values, choice = options.search(layer, q, exact)
            best = options.best(values)
            if unsettled := np.count_nonzero(np.abs(_change(system, q, values[best])) > allowed):
                break
        if not unsettled:
            return _proven(system, options, q, choice, best)
        if options.sign < 0 or (np.abs(_change(system, q, values[taken])) <= allowed).all():
            taken = best
        work.advance(note=f"{unsettled:,} rows unsettled")
    raise SolverError(f"The best actions did not settle in {_MOST_ROUNDS:,} rounds.")


def _change(system: BellmanSystem, q: Floats, values: Floats) -> Floats:
    """What a backup from `values` (m,) adds to q, where that is finite."""
    return np.subtract(system.backup(0, values), q, out=np.zeros(len(q)), where=q < np.inf)


def _evaluated(system: BellmanSystem, q: Floats, values: Floats, choice: Choice) -> Floats:
    """The value of `choice`, which gives `values` at q. It is infinite where it overflows."""
    with np.errstate(over="ignore", invalid="ignore"):
        q = q + evaluate(_change(system, q, values), system.gamma, system.layers[0].successors, choice)
    return np.where(np.isfinite(q), q, np.inf)


def _proven(system: BellmanSystem, options: _Options, q: Floats, choice: Choice, best: Indices) -> Floats:
    """q at the checker's own costs, widened until it holds for every action."""
    layer = system.layers[0]
    q = _evaluated(system, q, options.priced(layer, q, choice)[best], choice.take(best))
    # The best action violates the certificate's inequality most, so a widening for it serves them all.
    best = options.best(options.priced(layer, q, choice))
    settled = replace(system, layers=(replace(layer, successors=options.fixed(best)),))
    return widen(settled, link_successors(settled, 0, choice.take(best)), q)


def _finite_start(system: BellmanSystem, options: _Options) -> tuple[Floats, Floats, Choice]:
    """A q that is 0 on every row that can be finite, found by deleting those that cannot, and its search."""
    q, layer = np.zeros(len(system.anchors)), system.layers[0]
    while True:
        values, choice = options.search(layer, q)
        stranded = layer.successors.owners[values[options.best(values)] == np.inf]
        if (q[stranded] == np.inf).all():
            return q, values, choice
        q[stranded] = np.inf
