"""The result of a solve."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lipopt.arrays import Floats, Indices, as_confidence, as_count, as_matrix
from lipopt.assembly import require_room_for_queries, sparing_last_places, variation
from lipopt.bellman import BellmanSystem
from lipopt.certificates import Certificate, average_rounding, opposite_values
from lipopt.choices import link
from lipopt.consistency.crossing import REMEDIES
from lipopt.duality.certificate import DualCertificate
from lipopt.errors import AssumptionError, InputError
from lipopt.points import Points
from lipopt.policies.base import Queries
from lipopt.problems import Problem
from lipopt.search.envelope import Envelope
from lipopt.sequences import Side, follow_certificate, side_index
from lipopt.solvers.base import SideResult, Sides, Solver
from lipopt.summary import summarize
from lipopt.work import Work


class Interval(NamedTuple):
    """Lower and upper bounds, as two arrays of one shape."""

    lower: Floats
    upper: Floats


class Certificates(NamedTuple):
    """The proof of each side, or None where the solver gave none."""

    lower: Certificate | DualCertificate | None
    upper: Certificate | DualCertificate | None


@dataclass(frozen=True, eq=False, repr=False)
class Bounds:
    """An interval that holds the policy's return, if the problem's assumptions hold. `print` explains it.

    Attributes
    ----------
    converged
        Whether both sides are optimal. If not, the interval is valid all the same, but wider.
    confidence
        None unless something was sampled.
    system
        The upper side's Bellman system, as it was solved.
    sides
        The solver's results. The first is for the mirrored system, so its bound is minus `lower`.
    population_margin
        What `for_population` added to each side.
    checked
        Whether the refutation test ran to its end.
    seconds
        The time that the solve took.
    """

    lower: float
    upper: float
    converged: bool
    confidence: float | None
    problem: Problem
    solver: Solver
    system: BellmanSystem
    sides: Sides
    population_margin: float | None = None
    checked: bool = True
    seconds: float = 0.0

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def rounding(self) -> tuple[float, ...]:
        """The slack that each layer's rows have for the log's rounding. It is empty if the log counts as exact."""
        return self.system.rounding

    @property
    def certificate(self) -> Certificates:
        return Certificates(*(side.certificate or side.dual_certificate for side in self.sides))

    @property
    def relaxation(self) -> str:
        """The name of the program that was solved."""
        return self.sides[1].relaxation

    @property
    def statistics(self) -> Mapping[str, float]:
        """The solver's counts, summed over both sides, and the time taken."""
        names = dict.fromkeys(name for side in self.sides for name in side.statistics)
        counts = {name: sum(side.statistics.get(name, 0) for side in self.sides) for name in names}
        return counts | {"seconds": self.seconds}

    @property
    def history(self) -> Interval:
        """The bounds after each iteration. A side that finished first repeats its last."""
        runs = [np.array(side.history or (side.bound,)) for side in self.sides]
        lower, upper = (np.pad(run, (0, max(map(len, runs)) - len(run)), mode="edge") for run in runs)
        return Interval(-lower, upper)

    @property
    def duals(self) -> Interval:
        """The derivative of each bound by each row's reward, (n,) each, from a solver that has them."""
        lower, upper = (side.duals for side in self.sides)
        if lower is None or upper is None:
            raise InputError('This solver gave no duals. Use solver="lp", or influence(bounds).')
        return Interval(lower.sum(axis=0), upper.sum(axis=0))

    def best_sequence(self, side: Side = "lower", start: int = 0) -> Indices:
        """Fonteneau's best sequence of rows for one side, from initial state number `start`.

        It is shorter than the horizon if it reaches a terminated row, or falls back on the reward range.
        """
        return follow_certificate(self.system, self.sides[side_index(side)].certificate, start)

    def q_bounds(self, states: ArrayLike, actions: ArrayLike, time: int = 0) -> Interval:
        """Bounds on Q at states (m, ds) and actions (m, da). `time` is the step of a finite horizon."""
        data = self.problem.data
        at = as_matrix("states", data.layout.in_order(states), data.states.shape[1])
        taken = as_matrix("actions", actions, data.actions.shape[1])
        if len(at) != len(taken):
            raise InputError(f"states has {len(at)} rows, but actions has {len(taken)}.")
        return self._bounds_at(Queries.evenly(at, taken[:, None], np.ones(1)), self._step(time))

    def value_bounds(self, states: ArrayLike, time: int = 0) -> Interval:
        """Bounds on the policy's value at states (m, ds). `time` is the step of a finite horizon."""
        data, time = self.problem.data, self._step(time)
        at = as_matrix("states", data.layout.in_order(states), data.states.shape[1])
        if not len(at):
            return Interval(np.zeros(0), np.zeros(0))
        policy = self.system.policy.at(time)
        require_room_for_queries(len(at) * policy.atoms_per_state, self.system.anchors.dims)
        return self._bounds_at(policy.queries(at, data.actions.shape[1]), time)

    def for_population(self, confidence: float = 0.95) -> "Bounds":
        """Bounds on the mean return over the distribution that the initial states were drawn from.

        They must be independent draws, and the problem needs a finite `reward_range`. The risk of a
        sampled policy adds to the one taken here, and the result's `confidence` counts both.
        """
        risk = 1 - as_confidence(confidence)
        low, high = self.problem.return_range()
        if self.population_margin is not None:
            raise InputError("These bounds are already about the population.")
        if high - low == math.inf:
            raise InputError("for_population needs a finite reward_range, known beforehand. Give the problem one.")
        margin = (high - low) * math.sqrt(math.log(2 / risk) * np.sum(self.problem.start_weights**2) / 2)
        return replace(
            self,
            lower=max(self.lower - margin, low),
            upper=min(self.upper + margin, high),
            confidence=max(0.0, confidence - self.system.policy.risk),
            population_margin=margin,
        )

    def _step(self, time: int) -> int:
        time = as_count("time", time, least=0)
        if not self.system.discounted and time >= len(self.system.layers):
            raise InputError(f"time must be below the horizon, {len(self.system.layers)}, not {time}.")
        return 0 if self.system.discounted else time

    def _bounds_at(self, queries: Queries, time: int) -> Interval:
        def attempt(system: BellmanSystem) -> Interval:
            sides = self.sides if system is self.system else self.solver.solve_sides(system, self.sides)
            slack = variation(system.layers[time]).of_policy(queries)
            mirrored, upper = (
                np.minimum(self._upper_bounds(each, side, queries, time) + slack, each.layers[time].high)
                for each, side in zip((system.mirrored(), system), sides, strict=True)
            )
            if (crossed := np.flatnonzero(-mirrored > upper)).size:
                raise AssumptionError(
                    f"The data refute the function class: at point {crossed[0]} the lower bound, "
                    f"{-mirrored[crossed[0]]:.6g}, is above the upper, {upper[crossed[0]]:.6g}. {REMEDIES}"
                )
            return Interval(-mirrored, upper)

        # Extrapolation can magnify the last places of a log into a conflict that the solve did not meet.
        return sparing_last_places(attempt, self.problem, self.system)

    def _upper_bounds(self, system: BellmanSystem, side: SideResult, queries: Queries, time: int) -> Floats:
        """An upper bound on the mean of Q over each owner's queries."""
        if side.certificate is None:
            return np.array([self._solve_from(system, queries, owner, time) for owner in range(queries.count)])
        layer, q, points = system.layers[time], side.certificate.q[time], queries.points
        opposite = opposite_values(system, side.certificate.opposite, time)
        with Work(self.solver.workers, search=self.solver.search) as work:
            choice = Envelope(system.anchors, work, 5 * len(q) * len(points))(layer, points, q, opposite=opposite)[1]
        values = link(layer, system.anchors, points, choice).values(q, opposite)
        return queries.average(values) + average_rounding(queries) * queries.average(np.abs(values))

    def _solve_from(self, system: BellmanSystem, queries: Queries, owner: int, time: int) -> float:
        """Without a certificate there is no envelope, and each point takes a program of its own."""
        own = np.flatnonzero(queries.owners == owner)
        points = Points(queries.points.joined[own], queries.points.state_dims)
        starts = Queries(points, np.zeros(len(own), np.intp), queries.weights[own], 1)
        alone = replace(system, layers=system.layers[time:], starts=starts, start_weights=np.ones(1), start_slack=0.0)
        return self.solver.solve(alone).bound

    def __str__(self) -> str:
        return summarize(self)

    def __repr__(self) -> str:
        return f"Bounds(lower={self.lower!r}, upper={self.upper!r}, converged={self.converged})"

    def _repr_markdown_(self) -> str:
        return f"```text\n{self}\n```"
