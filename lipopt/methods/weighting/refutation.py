"""Tests of the scales and of the class, for a random log. Together they err with chance below 1e-3."""

import math
from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import Choice
from lipopt.certificates.pricing import price_choice
from lipopt.data.random_noise import RandomNoise
from lipopt.errors import AssumptionError
from lipopt.geometry.neighbors import Embedding, near_order
from lipopt.geometry.points import Points
from lipopt.methods.weighting.arcs import cheapest_heads
from lipopt.methods.weighting.concentration import untuned_bound
from lipopt.methods.weighting.scales import reward_scale
from lipopt.policies.base import Queries
from lipopt.problems import Problem
from lipopt.refutation.crossing import refute_crossing
from lipopt.refutation.determinism import twins_leeway
from lipopt.solvers import MinPlus
from lipopt.system.bellman import BellmanSystem, Layer

# The chance that any one test raises a false alarm. There are at most four kinds.
_FALSE_ALARM = 2e-4
# These tests are for plain contradictions, which so many rows show.
_MOST_ROWS = 100_000
_ROWS_PER_CELL = 100
_MOST_CELLS = 64


def refute_scales(problem: Problem, noise: RandomNoise, system: BellmanSystem, scales: Floats) -> None:
    """Raise if neighbouring rows differ by more than the class and the declared scales allow."""
    data = problem.data
    rounding = data.generous_rounding
    repeated, firsts = system.anchors.repeats()
    twins = _pairs(repeated, np.repeat(firsts, np.diff(firsts, append=len(repeated))))
    leeway = twins_leeway(system.anchors, rounding) if len(repeated) else 0.0
    differences = np.abs(np.subtract(*data.rewards[twins])) - 2 * (rounding.reward + leeway * np.ptp(data.rewards))
    _require_within("the scale of the rewards' noise", twins, differences, reward_scale(problem, noise), len(data))
    if noise.next_state is not None and not problem.one_step:
        going_on = twins[:, ~data.terminated[twins].any(axis=0)]
        ranges = np.ptp(data.next_states, axis=0)
        moves = np.abs(np.subtract(*data.next_states[going_on])) - 2 * (rounding.next_state + leeway * ranges)
        for column, deviation in zip(moves.T, np.ravel(noise.next_state), strict=True):
            _require_within("the deviation of the next state", going_on, column, deviation, len(data), moves.shape[1])
        if noise.deterministic_dynamics:
            endings = np.not_equal(*data.terminated[twins]) - 2 * leeway
            _require_within("that the state and action decide termination", twins, endings, 0.0, len(data))
    if system.layers[-1].costs and system.layers[-1].successors.single:
        neighbours, differences = _unexplained_differences(system)
        _require_within("the class or the scale of the noise", neighbours, differences, scales[-1], len(data))


def _pairs(rows: Indices, groups: Indices) -> Indices:
    """Disjoint pairs of `rows` that follow each other within a group, (2, pairs)."""
    firsts = np.arange(0, len(rows) - 1, 2)
    firsts = firsts[groups[firsts] == groups[firsts + 1]]
    return np.stack([rows[firsts], rows[firsts + 1]])


def _unexplained_differences(system: BellmanSystem) -> tuple[Indices, Floats]:
    """Pairs of neighbours in the last layer, and the least by which their errors can differ."""
    layer = system.layers[-1]
    anchors = system.anchors[:_MOST_ROWS]
    order = near_order(Embedding(layer.costs[0][1].measured_in, anchors)(anchors), 2)
    pairs = _pairs(order, np.zeros_like(order))
    explained = _largest_change(layer, system.anchors, system.anchors[pairs[0]], pairs[1]) + layer.slack[pairs].sum(
        axis=0
    )
    queries = np.full(len(system.anchors), -1)
    queries[layer.successors.owners] = np.arange(len(layer.successors))
    first, second = queries[pairs]
    explained[(first < 0) != (second < 0)] = np.inf
    both = (first >= 0) & (second >= 0)
    ahead = layer.successors.points
    explained[both] += system.gamma * _largest_change(layer, ahead, ahead[first[both]], second[both])
    return pairs, np.abs(np.subtract(*system.rewards[pairs])) * (1 - 1e-9) - explained


def _largest_change(layer: Layer, anchors: Points, points: Points, chosen: Indices) -> Floats:
    """A bound on |Q(point) − Q(its chosen anchor)| for each of `points`, (m,)."""
    if not len(points):
        return np.zeros(0)
    zeros = np.zeros(len(anchors))
    rise, fall = (
        price_choice(each, anchors, points, Choice(chosen)).values(zeros) for each in (layer, layer.mirrored())
    )
    return np.where(chosen < 0, np.inf, np.maximum(rise, fall))


def _require_within(claim: str, pairs: Indices, differences: Floats, scale: float, rows: int, tests: int = 1) -> None:
    """Raise if `differences` between the errors of `pairs` are too large for `rows` errors of this `scale`."""
    excess = np.maximum(differences, 0.0)
    if not excess.any() or scale == math.inf:
        return
    surprise = math.log(2 * tests / _FALSE_ALARM)
    # Squares of sub-Gaussian errors add up to no more than a chi-square's, and Laurent and Massart bound that.
    allowed_sum = rows + 2 * math.sqrt(rows * surprise) + 2 * surprise
    allowed_largest = 2 * math.sqrt(2 * (surprise + math.log(2 * rows)))
    if np.linalg.norm(excess) > scale * math.sqrt(2 * allowed_sum) or excess.max() > scale * allowed_largest:
        first, second = sorted(pairs[:, excess.argmax()])
        raise AssumptionError(
            f"The data refute {claim}. Rows that are alike in state and action differ too much for a scale of "
            f"{scale:.4g}: rows {first} and {second} by {excess.max():.4g}. State what you know of the system, or use "
            "estimated=True. The state may also leave out something that matters, and so not be Markov.",
            (first, second),
        )


def refute_class(system: BellmanSystem, nearness: Layer, scales: Floats, runtime: Runtime) -> None:
    """Raise if no function of the class meets the Bellman equation on average over cells of rows.

    The log's first anchors are the cells' centres, so that each later row's cell is predictable.
    """
    count = min(len(system.anchors), _MOST_ROWS)
    early = system.anchors[: count // 10 + 1]
    centres = early.equal_groups()[0][: min(count // _ROWS_PER_CELL + 2, _MOST_CELLS)]
    rows = np.arange(centres[-1] + 1, count)
    if not len(rows) or not system.layers[0].costs or not np.isfinite(scales).all():
        return
    averaged = _Averaged(system, nearness, centres, rows, runtime)
    if len(averaged.centres) < 2:
        return
    coarse = averaged.system(scales)
    lower, upper = (side.certificate for side in MinPlus(tol=1e-3, progress=False, workers=1).solve_sides(coarse))
    assert lower is not None
    assert upper is not None
    try:
        refute_crossing(coarse, lower, upper, runtime)
    except AssumptionError as crossing:
        named = [int(averaged.centres[cell]) for cell in crossing.rows]
        raise AssumptionError(
            f"The data refute the function class. On average, the rows near rows {named} differ by "
            f"{crossing.excess:.4g} more than the class and the noise allow. You may need a larger constant or scale. "
            "The state may also leave out something that matters, and so not be Markov.",
            named,
        ) from None


class _Averaged:
    """The Bellman rows of each cell, averaged into one at its centre whose slack covers the noise of the mean."""

    def __init__(
        self, system: BellmanSystem, nearness: Layer, centres: Indices, rows: Indices, runtime: Runtime
    ) -> None:
        self._system = system
        self._nearness = nearness
        self._runtime = runtime
        self._tests = len(centres) * len(system.layers)
        cells = cheapest_heads(nearness, system.anchors[rows], system.anchors[centres], runtime)[0]
        used, self._cells = np.unique(cells[cells >= 0], return_inverse=True)
        self._rows = rows[cells >= 0]
        self._sizes = np.bincount(self._cells).astype(np.float64)
        self.centres = centres[used]
        self._points = Points(system.anchors.joined[self.centres], system.anchors.state_dims)

    def system(self, scales: Floats) -> BellmanSystem:
        system = self._system
        count = len(self.centres)
        noise = untuned_bound(self._sizes, np.ones(count), np.full(count, _FALSE_ALARM / self._tests)) / self._sizes
        layers = []
        known: dict[object, tuple[Queries, Floats, Floats]] = {}
        for time, layer in enumerate(system.layers):
            ahead = system.layers[system.following(time)]
            if (key := (layer.successors, layer.conditions, ahead.conditions)) not in known:
                known[key] = self._moved(layer, ahead)
            queries, moving, stranded = known[key]
            unknown = np.where(stranded > 0, max(-ahead.low, ahead.high), 0.0) * stranded
            slack = self._mean(layer.slack[self._rows]) + moving + scales[time] * noise + system.gamma * unknown
            layers.append(replace(layer, conditions=layer.envelopes, successors=queries, slack=slack))
        start = Queries.at(self._points[:1])
        rewards = self._mean(system.rewards[self._rows])
        return replace(
            system,
            anchors=self._points,
            rewards=rewards,
            layers=tuple(layers),
            starts=start,
            start_weights=np.ones(1),
            equality=False,
        )

    def _mean(self, values: Floats) -> Floats:
        return np.bincount(self._cells, values) / self._sizes

    def _moved(self, layer: Layer, ahead: Layer) -> tuple[Queries, Floats, Floats]:
        """Each cell's successors among the centres, what moving to centres costs, and the weight that none can take."""
        system = self._system
        count = len(self.centres)
        moving = self._mean(_largest_change(layer, self._points, system.anchors[self._rows], self._cells))
        cell_of = np.full(len(system.anchors), -1)
        cell_of[self._rows] = self._cells
        own = np.flatnonzero(cell_of[layer.successors.owners] >= 0)
        owners = cell_of[layer.successors.owners[own]]
        weights = layer.successors.weights[own] / self._sizes[owners]
        points = layer.successors.points[own]
        nearest = cheapest_heads(self._nearness, points, self._points, self._runtime)[0]
        changes = _largest_change(ahead, self._points, points, nearest)
        placed = changes < np.inf
        moving += system.gamma * np.bincount(owners[placed], (weights * changes)[placed], count)
        matrix = np.bincount(owners[placed] * count + nearest[placed], weights[placed], count**2)
        # An owner's only query is taken to weigh 1, and terminations leave less here. So each comes in two halves.
        entries = np.repeat(np.flatnonzero(matrix), 2)
        queries = Queries(self._points[entries % count], entries // count, matrix[entries] / 2, count)
        return queries, moving, np.bincount(owners[~placed], weights[~placed], count).astype(np.float64)
