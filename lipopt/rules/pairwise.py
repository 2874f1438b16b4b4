"""Rules that give an envelope: f(z) − f(x) ≤ c(z, x)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, times
from lipopt.errors import InputError
from lipopt.geometry.metrics import UNDIRECTED, Directions, Lengths, Metric, Norm, WeightedNorm, call_pairwise, total
from lipopt.geometry.points import Displacement, Points
from lipopt.rules.base import Cost

# A radius is often the distance to some anchor, which rounding must not push outside it.
RADIUS_ROUNDING = 1e-10


@dataclass(frozen=True)
class Locality:
    """A factor on the cost from each query, and the distance beyond which that cost says nothing."""

    factor: Callable[[Points], Floats]
    radius: Callable[[Points], Floats]


@dataclass(frozen=True)
class MetricCost(Cost):
    """c = min(ceiling, slopes · ℓ) + curve(curve_slopes · ℓ), for the metric's one or two lengths ℓ.

    `curve` is concave and increasing, with curve(0) = 0. A zero length costs nothing even at an infinite
    slope, and an infinite length costs infinity even at a zero slope.
    """

    metric: Metric
    slopes: tuple[float, float] = (0.0, 0.0)
    ceiling: float = math.inf
    curve: Callable[[Floats], Floats] | None = None
    curve_slopes: tuple[float, float] = (1.0, 1.0)
    directions: Directions = UNDIRECTED
    locality: Locality | None = None

    grows_with_scale = True
    nonnegative = True

    def matrix(self, queries: Points, anchors: Points) -> Floats:
        return self.of_lengths(self.lengths(queries, anchors), queries)

    def lengths(self, queries: Points, anchors: Points) -> Lengths:
        return self.metric.lengths(queries, anchors, self.directions)

    @property
    def geometry(self) -> object:
        return self.metric, self.directions

    @property
    def measured_in(self) -> Metric:
        return self.metric

    def paired(self, queries: Points, anchors: Points) -> Floats:
        return self.of_lengths(self.metric.paired_lengths(queries, anchors, self.directions), queries)

    def mirrored(self) -> "MetricCost":
        return replace(self, directions=self.directions.mirrored()) if self.directions else self

    @property
    def obeys_triangle(self) -> bool:
        return self.locality is None

    @property
    def plain_slope(self) -> float | None:
        special = self.is_curved or self.saturates or self.is_local or self.directions
        plain = isinstance(self.metric, WeightedNorm) and self.slopes[0] == self.slopes[1] and not special
        return self.slopes[0] if plain else None

    @property
    def is_local(self) -> bool:
        return self.locality is not None

    @property
    def is_curved(self) -> bool:
        return self.curve is not None

    @property
    def saturates(self) -> bool:
        return self.ceiling < math.inf

    @property
    def thread_safe(self) -> bool:
        return self.metric.built_in and self.locality is None

    @property
    def monotone_in(self) -> Directions:
        return self.directions

    def skipping(self, directions: Directions) -> "MetricCost":
        if wrapped := (directions.increasing | directions.decreasing).intersection(self.metric.periodic):
            raise InputError(
                f"Monotone names coordinate {min(wrapped)}, which is periodic in {self.metric!r}. Only a constant is "
                "monotone around a circle: drop the period or the direction, or give that coordinate the weight 0."
            )
        # Two costs in turn, through the corner between two points, beat the smaller of the two by far.
        return replace(self, directions=directions) if self.metric.built_in else self

    def labels(self, points: Points) -> Floats:
        ordered = sorted(self.directions.increasing | self.directions.decreasing)
        return np.delete(points.joined, ordered, axis=1) if self.is_order else self.metric.labels(points)

    def slope_in(self, metric: Metric) -> float:
        plain = self.metric.agrees_along_axes(metric) and self.curve is None and self.locality is None
        return max(self.slopes) if plain else math.inf

    def has_modulus(self, points: Points, displacement: Displacement, q_width: float) -> bool:
        if self.is_order or (self.is_local and q_width == math.inf):
            return False
        return bool(np.isfinite(MetricCost(self.metric, (1.0, 1.0)).variation(points, displacement)).all())

    @property
    def modulus_remedy(self) -> str:
        if self.is_local and not self.metric.modulus_remedy:
            return "LocalLipschitz has one only within its radius. Add `& Lipschitz(...)`, or a finite reward_range."
        return self.metric.modulus_remedy

    @property
    def is_order(self) -> bool:
        return bool(self.directions) and min(self.slopes) == math.inf

    def dims(self, points: Points) -> int:
        return len(self.metric.scales(points)) if isinstance(self.metric, Norm) else points.dims

    def variation(self, points: Points, displacement: Displacement) -> Floats:
        # The modulus is concave, so its value at the mean lengths bounds its mean.
        bound = self.modulus(self.metric.displaced_lengths(points, displacement))
        if self.locality is None:
            return bound
        farthest = total(self.metric.displaced_lengths(points, displacement.farthest()))
        inside = farthest < points.column(self.locality.radius)
        return np.where(inside, times(bound, points.column(self.locality.factor)), np.inf)

    def modulus(self, lengths: Lengths) -> Floats:
        """The cost of `lengths`, before any local factor."""
        cost = _weigh(lengths, self.slopes)
        if self.ceiling < math.inf:
            np.minimum(cost, self.ceiling, out=cost)
        if self.curve is not None:
            argument = _weigh(lengths, self.curve_slopes)
            finite = argument < np.inf
            with np.errstate(over="ignore"):
                cost += np.where(finite, self.curve(np.where(finite, argument, 0.0)), np.inf)
        if self.curve is not None or self.ceiling < math.inf or 0 in self.slopes:
            cost[total(lengths) == np.inf] = np.inf
        return cost

    def of_lengths(self, lengths: Lengths, queries: Points) -> Floats:
        """The cost of lengths (m,) or (m, n) from `queries`."""
        cost = self.modulus(lengths)
        if self.locality is None:
            return cost
        shape = (-1,) + (1,) * (cost.ndim - 1)
        factor = queries.column(self.locality.factor).reshape(shape)
        radius = queries.column(self.locality.radius).reshape(shape)
        inside = (total(lengths) <= radius * (1 + RADIUS_ROUNDING)) & (cost < np.inf) & (factor < np.inf)
        return np.where(inside, times(cost, factor), np.inf)


@np.errstate(over="ignore")
def _weigh(lengths: Lengths, slopes: tuple[float, float]) -> Floats:
    pairs = zip(lengths, slopes, strict=False)
    return total(tuple(length * slope if 0 < slope < math.inf else times(length, slope) for length, slope in pairs))


@dataclass(frozen=True)
class FunctionCost(Cost):
    """A cost given by a user's function of joined points, (m, d) and (n, d) to (m, n)."""

    function: Callable[[Floats, Floats], Any]
    factor: float = 1.0
    swapped: bool = False

    def matrix(self, queries: Points, anchors: Points) -> Floats:
        pair = (anchors, queries) if self.swapped else (queries, anchors)
        costs = call_pairwise("the class's costs", self.function, *pair)
        # A negative cost says that Q falls, which is a fact and no constant.
        costs = np.where((costs > 0) & (costs < np.inf), times(costs, self.factor), costs)
        return costs.T if self.swapped else costs

    def mirrored(self) -> "FunctionCost":
        return replace(self, swapped=not self.swapped)

    def scaled(self, factor: float) -> "FunctionCost":
        return replace(self, factor=self.factor * factor)
