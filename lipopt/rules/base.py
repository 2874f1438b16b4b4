"""What a function class says about Q, in the terms that solvers read.

A class is a list of conditions. Each says that Q, less an optional baseline, obeys one rule.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.errors import InputError
from lipopt.geometry.metrics import UNDIRECTED, Directions, Lengths, Metric, Norm, diagonal
from lipopt.geometry.points import Displacement, PointFunction, Points


class Rule(ABC):
    """A property of a function, such as a limit on its slope. Solvers ask a rule what it can do, not what it is.

    Attributes
    ----------
    has_envelope
        Whether values at anchors bound f at a query by a formula, so that the fast solver applies.
    is_fact
        Whether it limits f at points of its own, whatever the scale.
    is_custom
        Whether it is a user's own constraints, which may be about no point of a program.
    grows_with_scale
        Whether the functions that obey it at one scale obey it at every larger one.
    nonnegative
        Whether its envelope never lies below the anchors' values.
    needs_gradients
        Whether its program has a gradient at each point.
    """

    has_envelope: ClassVar[bool] = False
    is_fact: ClassVar[bool] = False
    is_custom: ClassVar[bool] = False
    grows_with_scale: ClassVar[bool] = False
    nonnegative: ClassVar[bool] = False
    needs_gradients: ClassVar[bool] = False

    @abstractmethod
    def mirrored(self) -> "Rule":
        """The rule that −f obeys when f obeys this one."""

    def scaled(self, factor: float) -> "Rule":
        """This rule with its constants multiplied by `factor`."""
        raise InputError(f"A class with a {type(self).__name__} must scale itself.")

    def variation(self, points: Points, displacement: Displacement) -> Floats:
        """A bound on |E f(x + e) − f(x)| at each point, (m,) or (1,). It is infinite without a modulus."""
        return np.full(1, np.inf)

    def has_modulus(self, points: Points, displacement: Displacement, q_width: float) -> bool:
        """Whether an infinite `variation` is only overflow, or a gap that a range of width `q_width` covers."""
        return False

    @property
    def modulus_remedy(self) -> str:
        """What would give it a modulus, if anything."""
        return ""

    @property
    def cost(self) -> "Cost | None":
        """The rule as a pairwise cost, if it is one."""
        return None

    @property
    def obeys_triangle(self) -> bool:
        """Whether it is a cost that obeys the triangle inequality, so that no chain of pairs beats one pair."""
        return False

    @property
    def plain_slope(self) -> float | None:
        """L, if it is a cost of L times a weighted norm, so that the cheapest anchors are the nearest."""
        return None

    @property
    def is_local(self) -> bool:
        """Whether it is a cost that belongs to the first point of a pair, and limits a fall from there too."""
        return False

    @property
    def saturates(self) -> bool:
        """Whether it grows more slowly than its scale, as the cost of system constants does when γK ≥ 1."""
        return False

    @property
    def thread_safe(self) -> bool:
        """Whether two threads may use it at once. A user's function, or cvxpy, may not allow that."""
        return False

    @property
    def extent(self) -> float:
        """The radius to which it confines f, or 0 if it has none."""
        return 0.0

    @property
    def monotone_in(self) -> Directions:
        """The coordinates along which it makes f monotone."""
        return UNDIRECTED

    def skipping(self, directions: Directions) -> "Rule":
        """This rule, sharpened by the knowledge that f is monotone in `directions`."""
        return self

    @property
    def is_order(self) -> bool:
        """Whether it is a cost that is only ever 0 or infinite, as for a monotone class."""
        return False

    @property
    def is_span(self) -> bool:
        """Whether it keeps f near the span of some functions."""
        return False

    def labels(self, points: Points) -> Floats:
        """The coordinates in which it never compares two points, (m, k)."""
        return np.zeros((len(points), 0))

    def free_functions(self, points: Points, origin: Floats) -> Floats:
        """Functions whose multiples can be added to f under each label, (m, k). `origin` is a point of the log."""
        return np.ones((len(points), 1))

    def slope_in(self, metric: Metric) -> float:
        """The limit that it puts on f's slope along each coordinate, in the units of `metric`."""
        return math.inf


class GradientRule(Rule):
    """A rule on how f departs from its tangent planes, among the points that `metric` gives the same label."""

    metric: Norm

    grows_with_scale = True
    needs_gradients = True

    @property
    def thread_safe(self) -> bool:
        return self.metric.built_in

    def labels(self, points: Points) -> Floats:
        return self.metric.labels(points)

    def free_functions(self, points: Points, origin: Floats) -> Floats:
        """A constant and each coordinate, (m, 1 + d)."""
        return np.column_stack([np.ones(len(points)), points.joined - origin])


class Cost(Rule):
    """A pairwise limit c(z, x) on f(z) − f(x). It can be asymmetric, and infinite."""

    has_envelope = True

    @abstractmethod
    def matrix(self, queries: Points, anchors: Points) -> Floats:
        """c from each query to each anchor, (m, n)."""

    def paired(self, queries: Points, anchors: Points) -> Floats:
        """c from query k to anchor k, (m,)."""
        return diagonal(self.matrix, queries, anchors)

    @abstractmethod
    def mirrored(self) -> "Cost": ...

    def dims(self, points: Points) -> int:
        """The number of coordinates that one cost is computed from, which sets its rounding."""
        return points.dims

    @property
    def cost(self) -> "Cost":
        return self

    @property
    def measured_in(self) -> Metric | None:
        """The metric whose lengths give the cost, if there is one."""
        return None

    @property
    def is_curved(self) -> bool:
        """Whether it is a nonlinear function of its lengths, which a search may read from a table."""
        return False

    def lengths(self, queries: Points, anchors: Points) -> Lengths:
        """What `of_lengths` turns into `matrix`. Costs with equal `geometry` have equal lengths."""
        return (self.matrix(queries, anchors),)

    def of_lengths(self, lengths: Lengths, queries: Points) -> Floats:
        return lengths[0]

    @property
    def geometry(self) -> object:
        return self


@dataclass(frozen=True)
class Baseline:
    """A known function that is subtracted from Q, with the rules that it obeys itself."""

    function: PointFunction
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True)
class Condition:
    """Q − `offset` obeys `rule`, where the offset is `sign` times the sum of the baselines."""

    rule: Rule
    baselines: tuple[Baseline, ...] = ()
    sign: float = 1.0

    def offset(self, points: Points) -> Floats | float:
        """The offset at each point, (m,), or 0.0 without a baseline."""
        if not self.baselines:
            return 0.0
        return self.sign * sum(points.column(baseline.function) for baseline in self.baselines)

    def mirrored(self) -> "Condition":
        return Condition(self.rule.mirrored(), self.baselines, -self.sign if self.baselines else 1.0)

    def variation(self, points: Points, displacement: Displacement) -> Floats:
        """A bound on |E Q(x + e) − Q(x)| at each point, (m,) or (1,)."""
        bound = self.rule.variation(points, displacement)
        for baseline in self.baselines:
            bound = bound + least([rule.variation(points, displacement) for rule in baseline.rules])
        return bound

    def has_modulus(self, points: Points, displacement: Displacement, q_width: float) -> bool:
        """Whether its rule has one, and each baseline too."""
        each = [(self.rule,), *(baseline.rules for baseline in self.baselines)]
        return all(any(rule.has_modulus(points, displacement, q_width) for rule in rules) for rules in each)


def least(bounds: list[Floats]) -> Floats:
    """The pointwise best of several upper bounds, and infinite if there are none."""
    best = np.full(1, np.inf)
    for bound in bounds:
        best = np.minimum(best, bound)
    return best


def tightest(conditions: tuple[Condition, ...], sample: Points) -> Rule:
    """The rule that leaves the least free. An intersection leaves no more than any of its members."""

    def freedom(rule: Rule) -> tuple[int, int]:
        return rule.labels(sample).shape[1], rule.free_functions(sample, sample.joined[0]).shape[1]

    return min((condition.rule for condition in conditions), key=freedom)
