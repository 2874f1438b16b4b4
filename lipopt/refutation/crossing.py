"""The refutation test: no lower bound on Q may exceed an upper one."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import CAP, Certificate
from lipopt.certificates.pricing import price_choice
from lipopt.errors import AssumptionError
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.system.bellman import BellmanSystem, Layer

# Few enough to read in one message.
_NAMED_CONFLICTS = 4


class _Conflicts(NamedTuple):
    """In layer `time`, Q at each of `rows` is at least its low, and at most its high by way of another row."""

    time: int
    rows: Indices
    others: Indices
    lows: Floats
    highs: Floats
    excess: float


def refute_crossing(system: BellmanSystem, lower: Certificate, upper: Certificate, runtime: Runtime) -> None:
    """Raise if the lower bound at some anchor is above the upper envelope there, or outside Q's range."""
    envelope = Envelope(system.anchors, runtime, expected_pairs(system))
    worst: _Conflicts | None = None
    for time, layer in enumerate(system.layers):
        if time and runtime.expired():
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
        highs = price_choice(layer, system.anchors, system.anchors[rows], choice).values(most)
        lows = np.maximum(least[rows], layer.low)
        own = most[rows] < highs
        highs = np.where(own, most[rows], highs)
        others = np.where(own, rows, choice.anchors)
        excess = float((lows - highs).max())
        if excess > (worst.excess if worst else 0.0):
            worst = _Conflicts(time, rows, others, lows, highs, excess)
    if worst:
        raise _refutation(system, worst)


def _clearly_apart(layer: Layer, least: Floats, most: Floats) -> bool:
    """Whether one level within the range parts all the lower bounds from all the upper, and no cost is negative."""
    plain = all(each.rule.nonnegative and not each.baselines for each in layer.conditions)
    return plain and bool(max(least.max(), layer.low) <= min(most.min(), layer.high))


def _refutation(system: BellmanSystem, conflicts: _Conflicts) -> AssumptionError:
    time, rows, others, lows, highs, _ = conflicts
    excess = lows - highs
    count = min(_NAMED_CONFLICTS, int((excess > 0).sum()))
    ranked = np.argsort(-excess, kind="stable")[:count]
    worst = ranked[0]
    row, other = rows[worst], others[worst]
    involved = np.column_stack([rows[ranked], others[ranked]]).ravel()
    named = list(dict.fromkeys(involved[involved != CAP].tolist()))
    source = "the reward range allows" if other == CAP else f"row {other} allows"
    step = "" if system.discounted else f" at step {time}"
    return AssumptionError.with_causes(
        f"The data refute the function class. Q at row {row}{step} must be at least {lows[worst]:.6g}, but "
        f"{source} at most {highs[worst]:.6g} there. The worst conflicts are among rows {named}.",
        named,
        float(excess[worst]),
    )
