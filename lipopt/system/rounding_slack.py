"""How far the rounding of a log can move each Bellman row.

The slack is proven where the class has a modulus of continuity and the policy states its constant. What is missing
of those two is estimated on a sample of the rows, because a rounded log must not need more from the user.
Where the rounding is coarse, the policy's part is left to `policy_turns`, which looks at every row.
"""

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.data.noise import Noise
from lipopt.geometry.points import Displacement, Points
from lipopt.policies.base import Policy, Queries
from lipopt.system.bellman import BellmanSystem, Layer
from lipopt.system.policy_turns import probed_errors
from lipopt.system.slack import Variation

# Every pair of the sample is measured, so it stays small.
_SAMPLE_ROWS = 256
# A policy may jump. Q cannot follow it there, or it would have no modulus, so the few steepest pairs are left out.
_SLOPE_QUANTILE = 0.97
# Where the class limits no slope, Q is taken to swing from one extreme to the other within a quarter of the data.
_SWING = 8


def rounding_slack(system: BellmanSystem, rounding: Noise, labels: bool) -> tuple[float, ...]:
    """The slack that errors of size `rounding` add to the rows of each layer. `labels` says that actions are."""
    size = system.size_of_q
    here = _Probe(system.anchors, np.append(rounding.state, rounding.action), size)
    probes: dict[Queries, _Probe] = {}
    slack = []
    for time, layer in enumerate(system.layers):
        queries = layer.successors
        total = rounding.reward + here.change(layer)
        if len(queries) and rounding.next_state.any():
            if queries not in probes:
                unprobed = rounding.next_state - probed_errors(system, rounding)
                turn = _action_error(system.policy, queries, unprobed, labels)
                probes[queries] = _Probe(queries.points, np.append(rounding.next_state, turn), size)
            total += system.gamma * probes[queries].change(system.layers[system.following(time)])
        slack.append(total)
    return tuple(slack)


def _action_error(policy: Policy, queries: Queries, state_error: Floats, labels: bool) -> Floats:
    """How far the policy's mean action moves when its state is off by `state_error`, (da,)."""
    action_dims = queries.points.actions.shape[1]
    if policy.lipschitz is not None:
        return np.full(action_dims, policy.lipschitz * np.hypot.reduce(state_error))
    # Labels only jump. Draws say nothing of a slope, and the slack of sampling is far larger anyway.
    if policy.risk or (labels and policy.deterministic) or not state_error.any():
        return np.zeros(action_dims)
    states, actions = queries.points.remember("sampled means", lambda: _sampled_means(queries))
    ranges = np.ptp(states, axis=0)
    varying = ranges > 0
    if not varying.any():
        return np.zeros(action_dims)
    scaled = (states[:, varying] - states[0, varying]) / ranges[varying]
    distances = np.sqrt(sum((column[:, None] - column) ** 2 for column in scaled.T))
    distances[distances == 0] = np.inf
    slopes = np.abs(actions - actions[distances.argmin(axis=1)]) / distances.min(axis=1)[:, None]
    # A neighbour lies in a random direction, which sees about 1/√d of the steepest slope.
    steepest: Floats = np.quantile(slopes, _SLOPE_QUANTILE, axis=0) * np.sqrt(varying.sum())
    return steepest * float(np.hypot.reduce(state_error[varying] / ranges[varying]))


def _sampled_means(queries: Queries) -> tuple[Floats, Floats]:
    """Some of the states at which the policy was asked, (k, ds), and its mean action at each, (k, da)."""
    firsts = queries.firsts
    firsts = firsts[:: len(firsts) // _SAMPLE_ROWS + 1]
    return queries.points.states[firsts], queries.mean_actions()[queries.owners[firsts]]


class _Probe:
    """Finds how much Q can change when `points` are off by `error` (ds + da,).

    Without a modulus it moves a sample along one coordinate at a time, and asks the class for the cost. Where the
    class says nothing of a move, Q is taken to change by a few times `size` across the data.
    """

    def __init__(self, points: Points, error: Floats, size: float) -> None:
        self._points = points
        self._error = error
        self._size = size

    def change(self, layer: Layer) -> float:
        if not self._error.any():
            return 0.0
        q_width = layer.high - layer.low
        variation = Variation(layer.conditions, q_width)
        proven = float(variation.over(self._points, Displacement.within(self._error)).max())
        if proven < np.inf:
            return min(proven, q_width)
        moves = [self._change_along(layer, coordinate) for coordinate, error in enumerate(self._error) if error]
        return min(sum(moves), q_width)

    def _change_along(self, layer: Layer, coordinate: int) -> float:
        step = self._error[coordinate]
        sample = self._moved(coordinate=0, step=0.0)
        moved = self._moved(coordinate, step)
        change = np.full(len(moved), np.inf)
        for condition, cost in layer.costs:
            shift = np.abs(condition.offset(moved) - condition.offset(sample))
            either = np.maximum(cost.paired(sample, moved), cost.mirrored().paired(sample, moved))
            change = np.minimum(change, either + shift)
        if (known := change[change < np.inf]).size:
            return float(known.max())
        across = np.ptp(self._points.joined[:, coordinate])
        return float(self._size * min(_SWING * step / across, 2.0)) if across else 0.0

    def _moved(self, coordinate: int, step: float) -> Points:
        def move() -> Points:
            joined = self._points.sample(_SAMPLE_ROWS).joined.copy()
            joined[:, coordinate] += step
            return Points(joined, self._points.state_dims)

        return self._points.remember(("moved", coordinate, step), move)
