"""Transport plans, and what they prove about ⟨m, Q⟩. Pricing a plan takes one pass and no search.

A plan moves mass from points where m is positive to points where it is negative, at the class's cost. What it leaves
over counts at the ends of Q's range. Under a smooth class it may first gather each cell of points at its centroid u,
which costs slope · ‖Σ m (x − u)‖ + curvature/2 · Σ |m| ‖x − u‖².
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices, times
from lipopt.certificates.certificate import Choice
from lipopt.certificates.pricing import price_choice
from lipopt.errors import VerificationError
from lipopt.geometry.points import Points
from lipopt.methods.weighting.imbalance.measure import Measure
from lipopt.rules.smooth import SmoothCondition, smooth_conditions
from lipopt.system.bellman import Layer

# Floats cannot balance exactly. Where Q has no range, this part of the gross mass may be left over.
_BALANCE_ROUNDING = 1e-11
# A bound on the relative rounding of the sums here, which NumPy takes pairwise.
_SUM_ROUNDING = 64 * EPSILON


@dataclass(frozen=True, eq=False)
class Plan:
    """The `flows` (arcs,) from `sources` to `sinks`, which number the measure's points or else its cells.

    Attributes
    ----------
    cells : (points,), optional
        The cell in which each point is gathered first.
    """

    sources: Indices
    sinks: Indices
    flows: Floats
    cells: Indices | None = None

    def reversed(self) -> "Plan":
        """The same moves, for the negated measure."""
        return Plan(self.sinks, self.sources, self.flows, self.cells)


class Limits(NamedTuple):
    """What is known of Q at a measure's points apart from the class, as numbers or arrays (k,).

    `size` stands for |Q| where there is no limit, and pays only for the rounding of the masses.
    """

    low: Floats | float
    high: Floats | float
    size: float

    def mirrored(self) -> "Limits":
        return Limits(-self.high, -self.low, self.size)


def plan_bound(layer: Layer, measure: Measure, plan: Plan, limits: Limits) -> float:
    """The upper bound on ⟨`measure`, Q⟩ that `plan` proves."""
    gathering = 0.0
    if plan.cells is not None:
        measure, gathering = gathered(layer, measure, plan.cells)
    left = leftovers(measure, plan)
    costs = arc_costs(layer, measure.points, plan.sources, plan.sinks)
    ends = np.where(left > 0, limits.high, limits.low)
    unlimited = ~np.isfinite(ends)
    if np.abs(left[unlimited]).sum() > _BALANCE_ROUNDING * measure.gross:
        return np.inf
    size = limits.size + np.abs(costs[costs < np.inf]).max(initial=0.0)
    terms = np.append(times(plan.flows, costs), np.where(unlimited, np.abs(left) * size, times(left, ends)))
    largest = max(size, np.abs(ends[~unlimited]).max(initial=0.0))
    return float(terms.sum() + gathering + _SUM_ROUNDING * (np.abs(terms).sum() + measure.gross * largest))


def leftovers(measure: Measure, plan: Plan) -> Floats:
    """The mass that `plan` leaves at each point."""
    count = len(measure.masses)
    ends = np.concatenate([plan.sources, plan.sinks])
    shaped = plan.sources.shape == plan.sinks.shape == plan.flows.shape
    if not (shaped and ((ends >= 0) & (ends < count)).all() and ((plan.flows >= 0) & (plan.flows < np.inf)).all()):
        raise VerificationError(f"A plan must move finite masses, none negative, among the {count:,} points of m.")
    return measure.masses - np.bincount(plan.sources, plan.flows, count) + np.bincount(plan.sinks, plan.flows, count)


def arc_costs(layer: Layer, points: Points, sources: Indices, sinks: Indices) -> Floats:
    """Bounds on Q(source) − Q(sink), rounded up."""
    if not len(sources):
        return np.zeros(0)
    zeros = np.zeros(len(points))
    costs = price_choice(layer, points, points[sources], Choice(sinks)).values(zeros)
    if any(cost.is_local for _, cost in layer.costs):
        return np.minimum(costs, price_choice(layer.mirrored(), points, points[sinks], Choice(sources)).values(zeros))
    return costs


def gathering_condition(layer: Layer) -> SmoothCondition | None:
    """The smooth condition that lets points be gathered. It needs a limit on the gradient."""
    return next((each for each in smooth_conditions(layer.conditions) if each.gradient_limit < np.inf), None)


def gathered(layer: Layer, measure: Measure, cells: Indices) -> tuple[Measure, float]:
    """The measure with each cell's mass at its centroid, and the most by which that can lower ⟨m, Q⟩."""
    smooth = gathering_condition(layer)
    numbered = cells.shape == measure.masses.shape and cells.min(initial=0) >= 0 and cells.max(initial=0) < len(cells)
    if smooth is None or not numbered or not np.bincount(cells).all():
        raise VerificationError("Cells need a class with a slope and a curvature, and must number the points of m.")
    joined = measure.points.joined
    sizes = np.abs(measure.masses)

    def by_cell(weights: Floats, offsets: Floats) -> Floats:
        return np.stack([np.bincount(cells, weights * column) for column in offsets.T], axis=1)

    # Measured from a point of the cell, a label's offset is exactly 0, and a far origin costs no digits.
    members = np.empty(cells.max() + 1, np.intp)
    members[cells] = np.arange(len(cells))
    centres = joined[members] + by_cell(sizes, joined - joined[members][cells]) / np.bincount(cells, sizes)[:, None]
    offsets = times(joined - centres[cells], smooth.rule.metric.scales(measure.points))
    coarse = Measure(
        Points(centres, measure.points.state_dims), np.bincount(cells, measure.masses).astype(np.float64), measure.gross
    )
    if not np.isfinite(offsets).all():
        return coarse, np.inf
    first_order = _along_gradients(layer, smooth, by_cell(measure.masses, offsets))
    second_order = smooth.rule.constant / 2 * (sizes * np.einsum("kc,kc->k", offsets, offsets)).sum()
    before, after = (each.masses * smooth.condition.offset(each.points) for each in (measure, coarse))
    rounding = _SUM_ROUNDING * (np.abs(before).sum() + np.abs(after).sum())
    return coarse, float((first_order + second_order) * (1 + 1e-9) + before.sum() - after.sum() + rounding)


def _along_gradients(layer: Layer, smooth: SmoothCondition, moments: Floats) -> float:
    """The most that gradients can make of `moments` (cells, d). Only a partner in the same norm limits their length."""
    metric = smooth.rule.metric
    partners = (cost for each, cost in layer.costs if each.baselines == smooth.condition.baselines)
    length = min((cost.slope_in(metric) for cost in partners if cost.measured_in == metric), default=np.inf)
    by_length = float(times(length, np.linalg.norm(moments, axis=1).sum()))
    return min(by_length, smooth.gradient_limit * float(np.abs(moments).sum()))
