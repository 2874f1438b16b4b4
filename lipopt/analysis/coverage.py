"""How far the policy's queries are from the data, and the limits on width that follow from that alone."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import EPSILON, Floats, geometric_sum, times
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_constant, as_matrix
from lipopt.analysis.arguments import as_problem, system_part
from lipopt.certificates.certificate import Choice
from lipopt.certificates.pricing import price_choice
from lipopt.errors import InputError
from lipopt.geometry.metrics import Metric
from lipopt.geometry.points import Points
from lipopt.methods.bellman.bounds import require_bellman
from lipopt.problems import Problem, refuse_random
from lipopt.results.bounds import Bounds
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost
from lipopt.search.envelope import Envelope
from lipopt.system.bellman import BellmanSystem, Layer
from lipopt.system.build import build_system

# Covers the rounding of the few sums and products in a limit.
_ROUND_UP = 1 + 1024 * EPSILON


def nearest_anchors(system: BellmanSystem, metric: Metric, points: Points) -> tuple[Floats, Choice]:
    """Each point's distance from the data (m,), and its nearest anchor: the envelope of q = 0 at slope 1."""
    layer = replace(system.layers[0], conditions=(Condition(MetricCost(metric, (1.0, 1.0))),), high=math.inf)
    count = len(system.anchors)
    with Runtime(progress=False) as runtime:
        envelope = Envelope(system.anchors, runtime, count * len(points))
        _, choice = envelope(layer, points, np.zeros(count))
    return price_choice(layer, system.anchors, points, choice).values(np.zeros(count)), choice


def _problem_and_system(source: Problem | Bounds) -> tuple[Problem, BellmanSystem]:
    if isinstance(source, Bounds):
        return source.problem, require_bellman("Coverage", source).system.stated
    refuse_random("Coverage", as_problem("problem", source), "The summary gives the width due to missing data.")
    return source, build_system(source)


def _query_sets(system: BellmanSystem) -> list[tuple[int, Points]]:
    return [(time, queries.points) for time, queries in system.query_sets() if len(queries)]


def _radius(problem: Problem, system: BellmanSystem, sets: set[Points]) -> float:
    return max(float(nearest_anchors(system, problem.metric, points)[0].max()) for points in sets)


def covering_radius(
    problem: Problem | Bounds, states: ArrayLike | None = None, actions: ArrayLike | None = None
) -> float:
    """The largest distance from a query to its nearest anchor, in the problem's metric.

    The papers take that over the whole space of states and actions. To approach their figure from below,
    give a fine grid of it as `states` (m, ds) and `actions` (m, da), in place of the policy's queries.
    """
    problem, system = _problem_and_system(problem)
    if states is None and actions is None:
        return _radius(problem, system, {points for _, points in _query_sets(system)})
    at = as_matrix("states", problem.data.layout.in_order(states), problem.data.states.shape[1])
    taken = as_matrix("actions", actions, problem.data.actions.shape[1])
    if len(at) != len(taken) or not len(at):
        raise InputError(f"states and actions need the same number of rows, above 0, not {len(at)} and {len(taken)}.")
    return _radius(problem, system, {Points.of(at, taken)})


def width_limit(problem: Problem | Bounds) -> float:
    """A limit on the width of the converged interval, known without solving.

    For `Lipschitz(η)` and exact data it is 2ηε/(1 − γ), Theorem 3.4 of Tang, Feng, Zhang, Peng and Liu (2020),
    with the `covering_radius` ε. In general each step adds its slack and its costliest jump to a nearest
    anchor, on both sides.
    """
    problem, system = _problem_and_system(problem)
    sets = _query_sets(system)
    distinct = {points for _, points in sets}
    nearest = {points: nearest_anchors(system, problem.metric, points)[1] for points in distinct}
    widths = np.zeros(len(system.layers))
    for time, points in sets:
        jump = _widest_jump(system.layers[time], system.anchors, points, nearest[points])
        widths[time] = max(widths[time], jump)
    widths += [2 * layer.slack.max() for layer in system.layers]
    weights = system.effective_horizon if system.discounted else _discounts(system.gamma, len(widths))
    total = float(times(weights, widths).sum()) + 2 * system.start_slack
    low, high = problem.return_range()
    return min(total * _ROUND_UP, high - low)


def _discounts(gamma: float, steps: int) -> Floats:
    return np.power(gamma, np.arange(steps), dtype=np.float64)


def _widest_jump(layer: Layer, anchors: Points, points: Points, choice: Choice) -> float:
    """The most that the interval at a point can be wider than the interval at its chosen anchor."""
    up, down = (
        price_choice(side, anchors, points, choice).values(np.zeros(len(anchors))) for side in (layer, layer.mirrored())
    )
    return min(float((up + down).max()), layer.high - layer.low)


def fonteneau_limit(problem: Problem | Bounds, radius: float | None = None) -> float:
    """A limit on the distance from either bound to the true return: C · α in Theorem 6.1 of Fonteneau,
    Murphy, Wehenkel and Ernst (2009).

    Parameters
    ----------
    problem
        A finite horizon under system constants, with a deterministic policy and no noise. The theorem has
        one constant for state and action, so the larger of a pair is used.
    radius
        α, the covering radius of the whole space. By default that of the queries, which is smaller, and enough.
    """
    problem = problem.problem if isinstance(problem, Bounds) else as_problem("problem", problem)
    if problem.steps is None or not problem.system_constants or not problem.policy.deterministic or problem.noise:
        raise InputError(
            "Fonteneau's limit needs a FiniteHorizon problem with a LipschitzSystem, a deterministic policy "
            "and no noise. width_limit takes any problem."
        )
    constants = problem.system_constants[0]
    radius = covering_radius(system_part(problem)) if radius is None else as_constant("radius", radius)
    reward = max(constants.reward_pair)
    growth = max(constants.dynamics_pair) * (1 + (problem.policy.lipschitz or 0.0))
    slopes = times(reward, geometric_sum(problem.gamma * growth, np.arange(problem.steps, 0, -1.0)))
    constant = times(_discounts(problem.gamma, problem.steps), reward + slopes * (1 + growth)).sum()
    return float(times(constant, radius)) * _ROUND_UP
