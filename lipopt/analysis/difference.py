"""Bounds on how much more one policy earns than another.

With one step, both policies share one Q, and the difference is ⟨μ_a − μ_b, Q⟩. Wherever they agree it cancels exactly.
With more steps each has a Q of its own, and the intervals are subtracted.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lipopt._utils.arrays import EPSILON
from lipopt.data import Transitions
from lipopt.methods.bellman.bounds import BellmanBounds
from lipopt.methods.weighting.bounds import RandomBounds
from lipopt.methods.weighting.certificate import WeightCertificate, proven_terms
from lipopt.methods.weighting.imbalance.measure import Measure
from lipopt.methods.weighting.imbalance.plans import Limits, plan_bound
from lipopt.methods.weighting.imbalance.transport import EFFORT, cheap_plan
from lipopt.methods.weighting.solver import WeightSolver
from lipopt.policies.base import Queries
from lipopt.problems import Problem
from lipopt.results.bounds import Bounds
from lipopt.results.report import Notice
from lipopt.results.summary import guarantee, outward
from lipopt.solvers import LP
from lipopt.system.bellman import BellmanSystem


@dataclass(frozen=True, eq=False, repr=False)
class Difference(Notice):
    """An interval that holds one policy's return less another's.

    Attributes
    ----------
    confidence
        The chance that it holds, or None if it is sure to.
    shared
        Whether it uses the Q that both policies share. If not, it is the difference of their intervals.
    estimated
        Whether it rests on slopes, or on a size of noise, that were estimated from the log.
    """

    lower: float
    upper: float
    confidence: float | None
    shared: bool
    estimated: bool = False
    _proof: WeightCertificate | None = None

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def negated(self) -> "Difference":
        """The interval for the other policy's return less the first's."""
        proof = self._proof and replace(self._proof, weights=-self._proof.weights)
        return replace(self, lower=-self.upper + 0.0, upper=-self.lower + 0.0, _proof=proof)

    def _headline(self) -> str:
        return f"The difference in return lies in {outward(self.lower, self.upper)}, of width {self.width:.4g}."

    def _notes(self) -> list[str]:
        way = "the one Q that both policies share" if self.shared else "subtracting their intervals"
        surely = guarantee(self.confidence, self.estimated)
        return [f"holds: {surely}, under the assumptions of both problems", f"found by: {way}"]


def share_q(first: Problem, second: Problem) -> bool:
    """Whether two comparable problems are about one Q function, and one log of it."""
    alike = (first.random_noise is None) == (second.random_noise is None)
    return first.one_step and alike and _same_log(first.data, second.data)


def _same_log(first: Transitions, second: Transitions) -> bool:
    columns = ("states", "actions", "rewards")
    return first is second or all(np.array_equal(getattr(first, name), getattr(second, name)) for name in columns)


def difference(first: Bounds, second: Bounds, earlier: Difference | None = None) -> Difference:
    """The return of `first` less that of `second`. An `earlier` one, at another scale, lends its weights."""
    return replace(_difference(first, second, earlier), estimated=first.problem.estimated or second.problem.estimated)


def _difference(first: Bounds, second: Bounds, earlier: Difference | None) -> Difference:
    lower = math.nextafter(first.lower - second.upper, -math.inf)
    upper = math.nextafter(first.upper - second.lower, math.inf)
    risk = first.problem.risk + second.problem.risk
    subtracted = Difference(lower, upper, max(1 - risk, 0.0) if risk else None, shared=False)
    if not share_q(first.problem, second.problem):
        return subtracted
    if isinstance(first, RandomBounds) and isinstance(second, RandomBounds):
        return _by_weights(first, second, earlier._proof if earlier else None)
    if isinstance(first, BellmanBounds) and isinstance(second, BellmanBounds):
        mirrored, most = _by_class(first, _signed(first.system.stated, second.system.stated))
        return replace(subtracted, lower=max(lower, -mirrored) + 0.0, upper=min(upper, most), shared=True)
    return subtracted


def _signed(first: BellmanSystem, second: BellmanSystem) -> BellmanSystem:
    """The system of `first` whose return is the difference. It has no starts if the policies agree at all of them."""
    points, masses, _ = Measure.of((first.starts.points, first.mu), (second.starts.points, -second.mu))
    rounding = 8 * EPSILON * first.tolerance_scale(0.0) if len(masses) else 0.0
    return replace(
        first,
        starts=Queries.at(points),
        start_weights=masses,
        start_slack=first.start_slack + second.start_slack + rounding,
        equality=True,
        signed=True,
    )


def _by_class(bounds: BellmanBounds, system: BellmanSystem) -> tuple[float, float]:
    """Upper bounds on minus the signed return and on the signed return, from a log without random noise."""
    points = system.starts.points
    if not len(points):
        return system.start_slack, system.start_slack
    if any(side.certificate is None for side in bounds.sides):
        mirrored, upper = (bounds.solver if isinstance(bounds.solver, LP) else LP()).solve_sides(system)
        return mirrored.bound, upper.bound
    # Each point is bounded by the rows, or else set against a point of the other sign: a transport problem.
    measure = Measure(points, system.mu, float(np.abs(system.mu).sum()))
    limits = Limits(*bounds.q_bounds(points.states, points.actions), system.tolerance_scale(0.0))
    layer = replace(system.layers[0], conditions=system.layers[0].envelopes)
    sides = []
    with bounds.solver.runtime() as runtime:
        for each, ends in ((layer.mirrored(), limits.mirrored()), (layer, limits)):
            plan = cheap_plan(each, measure, ends, runtime, EFFORT)
            sides.append(plan_bound(each, measure, plan, ends) + system.start_slack)
    return sides[0], sides[1]


def _by_weights(first: RandomBounds, second: RandomBounds, earlier: WeightCertificate | None) -> Difference:
    system = _signed(first.system, second.system)
    risk = first.problem.risk + second.problem.policy.risk
    if not len(system.starts):
        return Difference(-system.start_slack + 0.0, system.start_slack, 1 - risk, shared=True)
    with first.solver.runtime() as runtime:
        search = WeightSolver.of(first.problem, system, first.solver, runtime)
        proof = search.certificate(search.noise.risk, earlier)[0]
    mirrored, upper = proven_terms(system, search.scales, search.noise.risk, proof).sides
    by_range = system.mirrored().highest_return, system.highest_return
    return Difference(-min(mirrored, by_range[0]) + 0.0, min(upper, by_range[1]), 1 - risk, True, _proof=proof)
