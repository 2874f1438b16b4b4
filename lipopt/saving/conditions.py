"""A class's conditions as data: constants where the checker can do the rest, and else a user's function's values."""

import math

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.check import Record
from lipopt.classes import Holder
from lipopt.geometry.metrics import UNDIRECTED, FeatureMetric, Norm
from lipopt.geometry.points import Points
from lipopt.problems import Problem
from lipopt.rules.base import Condition, Cost, Rule
from lipopt.rules.constraints import Convexity
from lipopt.rules.pairwise import RADIUS_ROUNDING, MetricCost
from lipopt.rules.smooth import Curvature, gradient_limit

Pairs = list[tuple[Indices, Indices, int]]
"""The heads, tails and sign of each bound on sign · (Q(head) − Q(tail)) that a proof uses."""


def is_recorded(rule: Rule) -> bool:
    """Whether the file states the rule itself. The rows of any other are taken on trust."""
    if isinstance(rule, Curvature | Convexity):
        return rule.metric.built_in and not rule.metric.periodic
    return rule.cost is not None


def condition_records(
    problem: Problem, time: int, conditions: tuple[Condition, ...], points: Points, pairs: Pairs
) -> list[Record]:
    records = []
    for condition in (each for each in conditions if is_recorded(each.rule)):
        rule = condition.rule
        if isinstance(rule, Curvature):
            steepest = gradient_limit(condition, rule, conditions)
            record = _tangent(rule.metric, points, (-rule.constant / 2, rule.constant / 2), steepest)
        elif isinstance(rule, Convexity):
            record = _tangent(rule.metric, points, (-math.inf, 0.0) if rule.convex else (0.0, math.inf), math.inf)
        else:
            assert rule.cost
            record = _by_formula(rule, points, _system(problem, time, rule)) or _by_values(rule.cost, points, pairs)
        records.append(record | _baseline(condition, points))
    return records


def _tangent(metric: Norm, points: Points, bends: tuple[float, float], steepest: float) -> Record:
    return {"rule": "tangent", "weights": metric.scales(points), "bends": bends, "gradient_limit": steepest}


def _baseline(condition: Condition, points: Points) -> Record:
    if not condition.baselines:
        return {}
    slopes = [_by_formula(each.rules[0], points) if each.rules else None for each in condition.baselines]
    return {"baseline": condition.offset(points), "baseline_slopes": slopes if all(slopes) else []}


def _system(problem: Problem, time: int, rule: Rule) -> Record | None:
    """The system constants that `rule` comes from, if any."""
    for part in problem.system_constants:
        if part.conditions(problem.setting(time))[0].rule == rule.skipping(UNDIRECTED):
            return {"rule": "system", "dynamics": part.dynamics_pair, "reward": part.reward_pair}
    return None


def _by_formula(rule: Rule, points: Points, constants: Record | None = None) -> Record | None:
    if not isinstance(rule, MetricCost) or not isinstance(metric := rule.metric, Norm):
        return None
    owner = getattr(rule.curve, "__self__", None)
    if type(owner) is Holder:
        constants = {"rule": "metric", "slopes": (owner.constant, owner.constant), "exponent": owner.exponent}
    elif constants is None and rule.curve is None and not rule.saturates:
        constants = {"rule": "metric", "slopes": rule.slopes}
    if constants is None or not (metric.built_in or isinstance(metric, FeatureMetric)):
        return None
    weights = metric.scales(points)
    record = constants | {"order": metric.order, "weights": weights}
    if (split := metric.blocks(points)[0].stop) < len(weights):
        record["split"] = split
    if metric.periodic:
        record["periods"] = metric.cycles(points)
    for name, axes in (("rising", rule.directions.increasing), ("falling", rule.directions.decreasing)):
        if axes:
            record[name] = [int(axis in axes) for axis in range(len(weights))]
    if not metric.built_in:
        record["features"] = metric.coordinates(points)
    if rule.locality is not None:
        record["factors"] = points.column(rule.locality.factor)
        # The solvers allow a radius its rounding once, and the checker rounds the distance up.
        record["radii"] = points.column(rule.locality.radius) * (1 + 2 * RADIUS_ROUNDING)
    return record


def _by_values(cost: Cost, points: Points, pairs: Pairs) -> Record:
    keys: list[Indices] = [np.zeros(0, np.intp)]
    costs: list[Floats] = [np.zeros(0)]
    for heads, tails, sign in (each for each in pairs if len(each[0])):
        above, below = (heads, tails)[::sign]
        keys.append(above * len(points) + below)
        costs.append((cost if sign > 0 else cost.mirrored()).paired(points[heads], points[tails]))
    distinct, places = np.unique(np.concatenate(keys), return_inverse=True)
    least = np.full(len(distinct), np.inf)
    np.minimum.at(least, places, np.concatenate(costs))
    return {"rule": "recorded", "pairs": distinct, "costs": least}
