"""The approximate noise term, from the residuals of a fitted Q."""

import math

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt.errors import InputError
from lipopt.methods.weighting.arcs import cheapest_heads
from lipopt.methods.weighting.corrections import linear_solver
from lipopt.methods.weighting.weights.flows import Routes
from lipopt.methods.weighting.weights.sites import Sites
from lipopt.system.bellman import BellmanSystem, Layer

# Larger cells leave more of Q's own variation in the residuals, which errs on the safe side.
_ROWS_PER_CELL = 20
_MOST_CELLS = 1000
# The residual of a row that makes up nearly all of its cell shows nothing.
_LEAST_FREEDOM = 0.1
# With fewer residuals than this behind the variance, an event may be too rare to have shown itself.
_FEW_EVENTS = 10
# Residuals below this part of the returns' size are the fit's own error, and no sign of noise.
_RESIDUAL_ROUNDING = 1e-6


def residuals(system: BellmanSystem, nearness: Layer, sizes: Floats, runtime: Runtime) -> Floats:
    """Estimates of the errors of the first rows, (layers, rows), from a Q that is constant on cells.

    `sizes` (rows,) weigh the rows in the fit, and those of size 0 get no estimate.
    """
    from scipy.sparse import csr_array, eye_array

    used = np.flatnonzero(sizes)
    anchors = system.anchors[used]
    distinct = anchors.equal_groups()[0]
    count = min(len(used) // _ROWS_PER_CELL + 1, _MOST_CELLS)
    tabular = len(distinct) <= len(used) / 3
    centres = anchors[distinct if tabular else distinct[:: len(distinct) // count + 1]]
    # Rows that no centre can stand for share one more cell.
    cells = cheapest_heads(nearness, anchors, centres, runtime)[0] % (len(centres) + 1)
    shares = sizes[used] / np.bincount(cells, sizes[used])[cells]
    means = csr_array((shares, (cells, np.arange(len(used)))), (len(centres) + 1, len(used)))
    freedom = 1 - 2 * shares + np.bincount(cells, shares**2)[cells]
    routes = Routes(system, nearness, Sites.each_a_cell(centres), len(sizes), runtime).successors
    rewards = system.rewards[used]
    errors = np.zeros((len(system.layers), len(sizes)))
    q = np.zeros(len(centres) + 1)
    for time in system.backwards():
        ahead = system.gamma * routes[system.layers[time].successors][used]
        if system.discounted:
            q[:-1] = linear_solver(eye_array(len(centres), format="csr") - means[:-1] @ ahead)(
                np.asarray(means[:-1] @ rewards)
            )
        targets = rewards + ahead @ q[:-1]
        q = means @ targets
        own = (targets - q[cells]) / np.sqrt(np.maximum(freedom, _LEAST_FREEDOM))
        errors[time, used] = np.where(freedom > _LEAST_FREEDOM, own, targets - targets.mean())
    return errors


def estimated_noise(system: BellmanSystem, weights: Floats, errors: Floats, scales: Floats, risk: float) -> float:
    """An approximate bound on |Σ w ε|, from estimated `errors` (layers, n) and the `scales` that are known, if any.

    Like Wilson's interval for a proportion, it counts a few more errors of the size of the large ones than it saw.
    """
    from scipy.special import ndtri, stdtrit

    sizes = np.abs(weights).sum(axis=0)
    if not sizes.any():
        return 0.0
    rounding = _RESIDUAL_ROUNDING * system.tolerance_scale(0.0) * system.effective_horizon
    terms = (weights * errors * (np.abs(errors) > rounding)).sum(axis=0)
    events = effective_count(terms**2)
    large = math.hypot(*terms[terms != 0]) / math.sqrt(events) if events else 0.0
    if events < _FEW_EVENTS:
        large = max(large, _largest_error(system, scales, seen=events > 0) * float(sizes @ sizes / sizes.sum()))
    unseen = float(ndtri(1 - risk / 2)) * large
    freedom = max(effective_count(sizes**2) - 1, 1.0)
    return float(stdtrit(freedom, 1 - risk / 2) * math.hypot(np.linalg.norm(terms), unseen))


def effective_count(sizes: Floats) -> float:
    """Kish's count: how many equal terms would be as evenly spread as these."""
    largest = sizes.max(initial=0.0)
    return float((sizes / largest).sum() ** 2 / ((sizes / largest) ** 2).sum()) if largest else 0.0


def _largest_error(system: BellmanSystem, scales: Floats, seen: bool) -> float:
    """The size of an error that the weighted rows may have missed."""
    if np.isfinite(scales).all():
        return 2 * float(scales.max())
    spread = float(np.ptp(system.rewards))
    if not spread and not seen:
        raise InputError(
            "Every logged reward is the same, so the log shows no noise to estimate, and a rare event could be of any "
            "size. Give the problem a finite reward_range or value_range."
        )
    return spread
