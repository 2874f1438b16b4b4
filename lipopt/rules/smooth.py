"""The rule of smooth functions, and the second-order envelope that follows from it.

If f's gradient g is M-Lipschitz on a convex domain, then for weights λ ≥ 0 that sum to 1,

    f(z) ≤ Σ λ_j (f(x_j) + M/2 ‖x_j − z‖²) + ‖g(z)‖_∞ · ‖z − Σ λ_j x_j‖₁.

The last term vanishes inside the anchors' hull. Outside it, a Lipschitz constant limits g. With lower bounds
on f as well, a weight can be negative: it then multiplies the lower bound, and for any centre u the
squares add up to M/2 (‖z − u‖² + Σ |λ_j| ‖x_j − u‖²).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, times
from lipopt.geometry.metrics import Norm
from lipopt.geometry.points import Displacement, Points
from lipopt.rules.base import Condition, GradientRule

SECOND_ORDER = "second-order envelope"
"""The relaxation in which a query takes the best such blend of anchors, or the best single one."""

STEEPEST = 1e4
"""Without a Lipschitz constant: how many times its own size Q is assumed to change, at most, over a coordinate's range.

No float weights hit a query exactly, and this slope pays for the rounding by which they miss it.
"""

ASSUMED_SLOPE = (
    f"along each coordinate, Q's slope is at most {STEEPEST:,.0f} times its own size over the logged range "
    "(this pays only for rounding; `& Lipschitz(...)` replaces it)"
)

# The last places of a coordinate that a user's arithmetic disturbs, and those that the simplex method's does.
_OWN_ULPS = 4
_SIMPLEX_ULPS = 32


@dataclass(frozen=True)
class Curvature(GradientRule):
    """|f(x) − f(z) − g(z)·(x − z)| ≤ constant/2 · d(x, z)², for a metric of one length on the joined points."""

    constant: float
    metric: Norm

    has_envelope = True
    nonnegative = True

    def mirrored(self) -> "Curvature":
        return self

    def scaled(self, factor: float) -> "Curvature":
        return replace(self, constant=self.constant * factor)

    def variation(self, points: Points, displacement: Displacement) -> Floats:
        if not displacement.centred or displacement.turn:
            return np.full(1, np.inf)
        squares: Floats = (times(displacement.rms, self.metric.scales(points)) ** 2).sum(axis=1)
        return np.where(squares < np.inf, times(self.constant / 2, squares), np.inf)


class SmoothCondition(NamedTuple):
    """A condition whose rule is a curvature, with the limit that its partners put on the gradient, in its metric."""

    condition: Condition
    rule: Curvature
    gradient_limit: float


def smooth_conditions(conditions: tuple[Condition, ...]) -> list[SmoothCondition]:
    """Those of `conditions` that give a second-order envelope."""
    return [
        SmoothCondition(each, each.rule, gradient_limit(each, each.rule, conditions))
        for each in conditions
        if isinstance(each.rule, Curvature)
    ]


def gradient_limit(smooth: Condition, rule: Curvature, conditions: tuple[Condition, ...]) -> float:
    """The limit that `conditions` put on the gradient of `smooth`, whose rule is `rule`."""
    return min(each.rule.slope_in(rule.metric) for each in conditions if each.baselines == smooth.baselines)


def assumes_slope(conditions: tuple[Condition, ...]) -> bool:
    """Whether some smooth condition has nothing but `STEEPEST` to limit its gradient."""
    return any(smooth.gradient_limit == math.inf for smooth in smooth_conditions(conditions))


class Extent(NamedTuple):
    """The anchors' box, in the metric's units. A label has range 1 and allows no miss.

    Attributes
    ----------
    ranges : (d,)
        The range of each coordinate, or its size if it is constant but for rounding.
    rounding : (d,)
        How far from its query rounding can leave a blend, along each coordinate.
    diameter
    """

    ranges: Floats
    rounding: Floats
    diameter: float


def extent(metric: Norm, anchors: Points) -> Extent:
    """Each coordinate has an allowance of its own, so that a large one cannot excuse a miss in a small one."""

    def measure() -> Extent:
        scales = np.nan_to_num(metric.scales(anchors), posinf=0.0)
        low, high = (np.array([end(column) for column in anchors.joined.T]) for end in (np.min, np.max))
        widths = (high - low) * scales
        sizes = np.maximum(np.abs(low), np.abs(high)) * scales
        ranges = np.where(widths > 4 * _OWN_ULPS * EPSILON * sizes, widths, sizes)
        rounding = EPSILON * (_OWN_ULPS * sizes + _SIMPLEX_ULPS * len(scales) * ranges)
        return Extent(np.where(ranges > 0, ranges, 1.0), rounding, float(np.hypot.reduce(widths)))

    return anchors.remember(("extent", metric), measure)


@np.errstate(over="ignore", invalid="ignore")
def hull_rounding(rule: Curvature, anchors: Points, miss: Floats, error: Floats) -> tuple[Floats, Floats]:
    """What blends that miss their queries by `miss` ± `error`, (m, d) each, cost when nothing limits the gradient.

    A miss within rounding is charged at the `STEEPEST` slope, and any larger miss is infinite. The result is the
    charge as a part of |f|, and the rest of it, (m,) each.
    """
    box = extent(rule.metric, anchors)
    hits = (miss <= box.rounding).all(axis=1)
    drift = np.where(hits, (miss + error) @ (STEEPEST / box.ranges), 0.0)
    return drift, np.where(hits, times(drift, rule.constant * box.diameter * box.diameter), np.inf)
