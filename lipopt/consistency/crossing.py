"""The refutation test: no lower bound on Q may exceed an upper one."""

import bisect
from typing import NamedTuple

import numpy as np

from lipopt.arrays import Floats, Indices
from lipopt.assembly import variation
from lipopt.bellman import BellmanSystem, Layer
from lipopt.certificates import Certificate
from lipopt.choices import CAP, Choice, link
from lipopt.costs import MetricCost
from lipopt.curvature import Curvature
from lipopt.errors import AssumptionError
from lipopt.points import Displacement
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers.evaluation import evaluate
from lipopt.work import Work

_NAMED_CONFLICTS = 4

REMEDIES = (
    "Try a larger constant (smallest_consistent_constant gives the least that could fit), declare the log's "
    "errors with noise=Noise(...), or check that these rows are real transitions and not steps across a reset."
)


class _Conflicts(NamedTuple):
    """In layer `time`, Q at each of `rows` is at least its floor, and at most its top by way of another row."""

    time: int
    rows: Indices
    others: Indices
    floors: Floats
    tops: Floats
    excess: float


def refute_crossing(system: BellmanSystem, lower: Certificate, upper: Certificate, work: Work) -> None:
    """Raise if the lower bound at some anchor is above the upper envelope there, or outside Q's range."""
    envelope = Envelope(system.anchors, work, expected_pairs(system))
    worst: _Conflicts | None = None
    for time, layer in enumerate(system.layers):
        if time and work.expired():
            break
        least, most = -lower.q[time], upper.q[time]
        if _clearly_apart(layer, least, most):
            continue
        values, choice = envelope(layer, system.anchors, most, ceiling=np.minimum(least, layer.high))
        rows = np.flatnonzero((values < least) | (most < layer.low))
        if not rows.size:
            continue
        # The search's costs are for choosing. Only the checker's are exact.
        choice = choice.take(rows)
        tops = link(layer, system.anchors, system.anchors[rows], choice).values(most)
        floors = np.maximum(least[rows], layer.low)
        own = most[rows] < tops
        tops, others = np.where(own, most[rows], tops), np.where(own, rows, choice.anchors)
        excess = float((floors - tops).max())
        if excess > (worst.excess if worst else 0.0):
            worst = _Conflicts(time, rows, others, floors, tops, excess)
    if worst:
        raise _refutation(system, worst, lower, upper)


def _clearly_apart(layer: Layer, least: Floats, most: Floats) -> bool:
    """Whether one level within the range parts all the lower bounds from all the upper, and no cost is negative."""
    plain = all(isinstance(each.rule, MetricCost | Curvature) and not each.baselines for each in layer.conditions)
    return plain and bool(max(least.max(), layer.low) <= min(most.min(), layer.high))


def _refutation(
    system: BellmanSystem, conflicts: _Conflicts, lower: Certificate, upper: Certificate
) -> AssumptionError:
    time, rows, others, floors, tops, _ = conflicts
    excess = floors - tops
    ranked = np.argsort(-excess, kind="stable")[: min(_NAMED_CONFLICTS, int((excess > 0).sum()))]
    worst = ranked[0]
    row, other = rows[worst], others[worst]
    named = list(dict.fromkeys(int(each) for k in ranked for each in (rows[k], others[k]) if each != CAP))
    # A reward error moves each bound by the discounted length of the path that it rests on.
    lengths = _path_lengths(system, lower, time)[rows] + Choice(others).average(_path_lengths(system, upper, time))
    source = "the reward range allows" if other == CAP else f"row {other} allows"
    step = "" if system.discounted else f" at step {time}"
    return AssumptionError(
        f"The data refute the function class. Q at row {row}{step} must be at least {floors[worst]:.6g}, but "
        f"{source} at most {tops[worst]:.6g} there. The worst conflicts are among rows {named}. "
        f"{explaining_noise(system, time, float((excess / lengths).max()))} {REMEDIES}",
        named,
        float(excess[worst]),
    )


def _path_lengths(system: BellmanSystem, certificate: Certificate, time: int) -> Floats:
    lengths = ones = np.ones(len(system.anchors))
    if system.discounted:
        return evaluate(ones, system.gamma, system.layers[0].successors, certificate.successors[0])
    for layer, choice in reversed(list(zip(system.layers, certificate.successors, strict=True))[time:]):
        lengths = ones + system.gamma * layer.successors.average(choice.average(lengths))
    return lengths


def explaining_noise(system: BellmanSystem, time: int, reward: float) -> str:
    """A sentence on errors of size `reward` in the rewards, and on errors in the states that would do as much."""
    anchor, sizes = system.anchors[:1], reward * np.geomspace(1e-12, 1e12, 241)

    def slack(size: float) -> float:
        reach = np.where(np.arange(anchor.dims) < anchor.state_dims, size, 0.0)
        return float(variation(system.layers[time]).over(anchor, Displacement.within(reach))[0])

    enough = bisect.bisect_left(list(sizes), reward, key=slack)
    states = f", or {sizes[enough]:.2g} in the states," if enough < len(sizes) and slack(sizes[enough]) < np.inf else ""
    return f"Errors of roughly {reward:.2g} in the rewards{states} would explain this."
