"""The Bellman optimality equation, with the best of a finite set of actions in place of the policy's.

The upper side takes the largest of the actions' envelopes, and the mirrored side the smallest. With the actions
fixed, either is an ordinary system. So a horizon is solved by backward induction, and a discounted system by policy
iteration, each with a search over every action. A last pass over every action proves the result.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt._utils.memory import require_memory
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import Certificate, Choice
from lipopt.certificates.check import price_successors, start_bound, widen
from lipopt.certificates.pricing import price_choice
from lipopt.errors import InputError, SolverError
from lipopt.geometry.points import Points
from lipopt.policies.base import Queries
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers import MinPlus, SideResult, Solver
from lipopt.solvers.base import Sides
from lipopt.solvers.minplus.backward_induction import backward_induction
from lipopt.solvers.minplus.finite_start import avoid_stranding, exact_retry
from lipopt.solvers.minplus.policy_evaluation import Backup, proven_values
from lipopt.solvers.minplus.policy_iteration import PolicyIteration
from lipopt.system.bellman import BellmanSystem, Layer
from lipopt.system.build import with_more_slack

# Well inside the default of 1e-6, which leaves room for the last widening.
_TOLERANCE = 4e-7
# An option's point is held three times, and its lists, values and choice take the rest.
_BYTES_PER_COORDINATE = 24
_BYTES_PER_OPTION = 200


@dataclass(frozen=True, eq=False)
class BestAction(Solver):
    """Bounds the optimal value of a system with one query at each state, whose own actions are ignored.

    Each side's certificate is that of the system in which every query takes its best action.
    `slack` (layers, n) is added to the system's, to cover the other actions' share of the noise.
    """

    actions: Floats
    slack: tuple[Floats | float, ...]

    def solve(self, system: BellmanSystem) -> SideResult:
        with Runtime() as runtime:
            return self._side(system, runtime, maximize=True)

    def solve_sides(self, system: BellmanSystem, earlier: Sides | None = None) -> Sides:
        with Runtime() as runtime:
            lower = self._side(system.mirrored(), runtime, maximize=False)
            upper = self._side(system, runtime, maximize=True)
        return lower, upper

    def _side(self, system: BellmanSystem, runtime: Runtime, maximize: bool) -> SideResult:
        self._require_solvable(system)
        system = with_more_slack(system, list(self.slack))
        first = system.layers[0]
        successors = _Options(system, first.successors, self.actions, maximize, runtime)
        starts = _Options(system, system.starts, self.actions, maximize, runtime)
        if system.discounted:
            q, choices = _StrategyIteration(successors, starts).solve()
        else:
            q, choices = backward_induction(system, partial(_best_step, successors), runtime)
        _, best, choice = starts.proven_best(first, q[0])
        bound = start_bound(replace(system, starts=starts.fixed(best)), q[0], choice)
        return SideResult(bound, certificate=Certificate(q, choices, choice), history=(bound,))

    def _require_solvable(self, system: BellmanSystem) -> None:
        if not MinPlus().accepts(system):
            raise InputError("The optimal value needs a class with an envelope, such as Lipschitz or LipschitzSystem.")
        states = len(system.anchors) + len(system.starts)
        require_memory(
            states * len(self.actions) * (_BYTES_PER_COORDINATE * system.anchors.dims + _BYTES_PER_OPTION),
            f"Trying {len(self.actions):,} actions at {states:,} states",
            "Use fewer rows or actions.",
        )


class _Options:
    """Every action at the states of m queries, and one side's search for the best. An option is one such pair.

    Attributes
    ----------
    every
        The options, state by state, as the queries of the policy that draws an action uniformly.
    """

    def __init__(
        self, system: BellmanSystem, queries: Queries, actions: Floats, maximize: bool, runtime: Runtime
    ) -> None:
        self.system = system
        self.maximize = maximize
        self.runtime = runtime
        self.every = runtime.shared(("options", queries), partial(_with_every_action, queries, actions))
        self._queries = queries
        self._count = len(actions)
        pairs = expected_pairs(system) * len(actions)
        self._envelope = Envelope(system.anchors, runtime, pairs, repeated=system.discounted)

    def search(self, layer: Layer, q: Floats, exact: bool = True) -> tuple[Floats, Choice]:
        """The envelope at every option, and its choice."""
        return self._envelope(layer, self.every.points, q, exact=exact)

    def priced(self, layer: Layer, q: Floats, choice: Choice) -> Floats:
        """The bound that `choice` proves at every option."""
        return price_choice(layer, self.system.anchors, self.every.points, choice).values(q)

    def best(self, values: Floats) -> Indices:
        """Each state's best option, from the values of all its options."""
        by_state = values.reshape(-1, self._count)
        actions: Indices = by_state.argmax(axis=1) if self.maximize else by_state.argmin(axis=1)
        return np.arange(len(actions)) * self._count + actions

    def proven_best(self, layer: Layer, q: Floats) -> tuple[Floats, Indices, Choice]:
        """For each state, the proven bound on its best option (m,), that option (m,), and its choice."""
        _, choice = self.search(layer, q)
        values = self.priced(layer, q, choice)
        best = self.best(values)
        return values[best], best, choice.take(best)

    def fixed(self, options: Indices) -> Queries:
        """The queries of the policy that takes these options (m,)."""
        points = self.every.points
        return replace(self._queries, points=Points(points.joined[options], points.state_dims))

    def stranded_rows(self) -> Flags:
        """The rows (n,) whose bound is infinite."""
        rows = len(self.system.anchors)
        values, choice = self.search(self.system.layers[0], np.zeros(rows), exact=False)
        if (values < np.inf).all():
            return np.zeros(rows, bool)
        retry = exact_retry(self.system, self.every, self.runtime)
        if self.maximize:
            # A maximum is infinite if any action's value is, just as their mean is.
            return avoid_stranding(self.every, choice, values == np.inf, retry, self.runtime)

        def retry_best(states: Indices, q: Floats) -> tuple[Floats, Choice]:
            options = (states[:, None] * self._count + np.arange(self._count)).ravel()
            return self.at_best(*retry(options, q))

        values, choice = self.at_best(values, choice)
        return avoid_stranding(self._queries, choice, values == np.inf, retry_best, self.runtime)

    def at_best(self, values: Floats, choice: Choice) -> tuple[Floats, Choice]:
        """A search's answer, cut down to each state's best option."""
        best = self.best(values)
        return values[best], choice.take(best)


def _with_every_action(queries: Queries, actions: Floats) -> Queries:
    states = np.repeat(queries.points.states, len(actions), axis=0)
    points = Points.of(states, np.tile(actions, (len(queries), 1)))
    weights = np.broadcast_to(1 / len(actions), len(points))
    return Queries(points, np.repeat(queries.owners, len(actions)), weights, queries.count)


def _best_step(options: _Options, time: int, q: Floats) -> tuple[Floats, Choice]:
    """One step of backward induction. Every step but the last has the same next states."""
    if not len(options.system.layers[time].successors):
        return np.zeros(0), Choice(np.zeros(0, np.intp))
    values, _, choice = options.proven_best(options.system.layers[time + 1], q)
    return values, choice


class _StrategyIteration(PolicyIteration):
    """Policy iteration over the anchors and the actions.

    On the upper side the two pull against each other, so there the actions change only once the anchors have
    settled, as in Hoffman and Karp's iteration.
    """

    # A better action can spread by one row in each round, across a whole maze.
    most_rounds = 5000

    def __init__(self, successors: _Options, starts: _Options) -> None:
        super().__init__(successors.system, _TOLERANCE, successors.runtime)
        self._options = successors
        self._starts = starts
        self._taken: Indices | None = None

    def solve(self) -> tuple[tuple[Floats, ...], tuple[Choice, ...]]:
        """The one layer's proven q and choice."""
        q = np.where(self._options.stranded_rows(), np.inf, 0.0)
        last, converged = self.run(self.greedy_backup(q, exact=True))
        if not converged:
            raise SolverError(f"The best actions did not settle in {self.most_rounds:,} rounds.")
        q, choice = self._proven(last)
        return (q,), (choice,)

    def greedy_backup(self, q: Floats, exact: bool) -> Backup:
        values, choice = self._options.search(self.layer, q, exact)

        def taking(options: Indices) -> Backup:
            return Backup(q, choice.take(options), self.system.backup(0, values[options]))

        if self._options.maximize and self._taken is not None:
            held = taking(self._taken)
            if self.unsettled_rows(held):
                return held
        self._taken = self._options.best(values)
        return taking(self._taken)

    def search_starts(self, q: Floats, exact: bool = True) -> tuple[Floats, Choice]:
        return self._starts.at_best(*self._starts.search(self.layer, q, exact))

    def rounding(self, q: Floats) -> float:
        """A fixed allowance for a long path's sum. A round that lowers nothing is no sign of rounding here."""
        return 256 * EPSILON * float(np.abs(q).max(where=q < np.inf, initial=0.0))

    def _proven(self, last: Backup) -> tuple[Floats, Choice]:
        """q at the checker's own costs, widened until it holds for every action, and the best actions' choice."""
        assert self._taken is not None
        q = proven_values(self._taking(self._taken), last.choice, last.q)
        while True:
            # The best action violates the certificate's inequality most, so a widening for it serves them all.
            _, best, choice = self._options.proven_best(self.layer, q)
            system = self._taking(best)
            widened = widen(system, price_successors(system, 0, choice), q)
            # But a row that has just overflowed can make another action the best.
            if (np.isinf(widened) == np.isinf(q)).all():
                return widened, choice
            q = widened

    def _taking(self, options: Indices) -> BellmanSystem:
        return replace(self.system, layers=(replace(self.layer, successors=self._options.fixed(options)),))
