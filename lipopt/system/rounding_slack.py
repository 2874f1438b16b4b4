"""How far the rounding of a log can move each Bellman row.

The slack is proven where the class has a modulus of continuity and the policy states its constant. What is missing
of those two is estimated on a sample of the rows, because a rounded log must not need more from the user.
Where the rounding is coarse, the policy is also asked around every next state.
"""

import itertools
from functools import partial

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.data.noise import Noise
from lipopt.geometry.points import Displacement, Points
from lipopt.policies.base import Policy, Queries
from lipopt.system.bellman import BellmanSystem, Layer
from lipopt.system.slack import Variation

# Every pair of the sample is measured, so it stays small.
_SAMPLE_ROWS = 256
# A policy may jump. Q cannot follow it there, or it would have no modulus, so the few steepest pairs are left out.
_SLOPE_QUANTILE = 0.97
# An error is coarse from this part of its coordinate's size. Single precision is well below it, and a network that
# computes in it would answer so small a move with its own rounding.
_COARSE = 1e-6


def rounding_slack(system: BellmanSystem, rounding: Noise, labels: bool) -> tuple[float, ...]:
    """The slack that errors of size `rounding` add to the rows of each layer. `labels` says that actions are."""
    size = _size_of_q(system)
    here = _Probe(system.anchors, np.append(rounding.state, rounding.action), size)
    probes: dict[Queries, _Probe] = {}
    slack = []
    for time, layer in enumerate(system.layers):
        queries = layer.successors
        total = rounding.reward + here.change(layer)
        if len(queries) and rounding.next_state.any():
            if queries not in probes:
                turn = _action_error(system.policy, queries, rounding.next_state, labels)
                probes[queries] = _Probe(queries.points, np.append(rounding.next_state, turn), size)
            total += system.gamma * probes[queries].change(system.layers[system.following(time)])
        slack.append(total)
    return tuple(slack)


def steep_policy_slack(system: BellmanSystem, rounding: Noise, labels: bool) -> list[Floats | float]:
    """What each layer's rows need beyond `rounding_slack`, where the policy turns or jumps within their rounding."""
    if system.policy.lipschitz is not None or system.policy.risk:
        return [0.0] * len(system.layers)
    return [_beyond_the_estimate(system, time, rounding.next_state, labels) for time in range(len(system.layers))]


def _beyond_the_estimate(system: BellmanSystem, time: int, state_error: Floats, labels: bool) -> Floats | float:
    queries = system.layers[time].successors
    if not len(queries):
        return 0.0
    policy = system.policy.at(time + 1)
    turns = queries.points.remember(("turns", state_error.tobytes()), partial(_turns, policy, queries, state_error))
    if turns is None:
        return 0.0
    excess = np.maximum(turns - _action_error(system.policy, queries, state_error, labels), 0.0)
    jumps = labels and policy.deterministic
    changes = _change_by_action(system, system.following(time), queries.points, excess[queries.owners], jumps)
    return system.gamma * queries.average(changes)


def _turns(policy: Policy, queries: Queries, state_error: Floats) -> Floats | None:
    """How far each owner's mean action moves within `state_error` of its state, (owners, da), if that is coarse."""
    firsts = np.flatnonzero(np.diff(queries.owners, prepend=-1))
    states = queries.points.states[firsts]
    coarse = np.flatnonzero(state_error > _COARSE * np.abs(states).max(axis=0))
    if not coarse.size:
        return None
    action_dims = queries.points.actions.shape[1]
    logged = policy.mean_actions(states, action_dims)
    most = np.zeros_like(logged)
    # These moves are the corners of a cross-polytope that holds the box of errors.
    for coordinate, sign in itertools.product(coarse, (-1, 1)):
        moved = states.copy()
        moved[:, coordinate] += sign * len(coarse) * state_error[coordinate]
        try:
            np.maximum(most, np.abs(policy.mean_actions(moved, action_dims) - logged), out=most)
        except Exception as error:
            error.add_note(
                "The log's next states count as rounded, so the policy was also asked just beside them. If they are "
                "exact, pass data.as_exact(). Giving the policy its lipschitz= spares those calls too."
            )
            raise
    turns = np.zeros((queries.count, action_dims))
    turns[queries.owners[firsts]] = most
    return turns


def _change_by_action(system: BellmanSystem, time: int, points: Points, errors: Floats, jumps: bool) -> Floats:
    """How much layer `time`'s Q can change at `points` whose actions are off by `errors` (m, da).

    Without a modulus, Q is taken to swing fully across the logged actions, or from one label to another if it `jumps`.
    """
    layer = system.layers[time]
    q_width = layer.high - layer.low
    reach = np.hstack([np.zeros_like(points.states), errors])
    proven = Variation(layer.conditions, q_width).over(points, Displacement.within(reach))
    across = np.ptp(system.anchors.actions, axis=0) * (not jumps)
    shares = np.divide(errors, across, out=np.sign(errors), where=errors < across)
    estimated = 2 * _size_of_q(system) * shares.max(axis=1)
    return np.minimum(np.where((proven < np.inf) & errors.any(axis=1), proven, estimated), q_width)


def _size_of_q(system: BellmanSystem) -> float:
    return float(np.abs(system.rewards).max()) * system.effective_horizon


def _action_error(policy: Policy, queries: Queries, state_error: Floats, labels: bool) -> Floats:
    """How far the policy's mean action moves when its state is off by `state_error`, (da,)."""
    action_dims = queries.points.actions.shape[1]
    if policy.lipschitz is not None:
        return np.full(action_dims, policy.lipschitz * np.hypot.reduce(state_error))
    # Labels only jump. Draws say nothing of a slope, and the slack of sampling is far larger anyway.
    if policy.risk or (labels and policy.deterministic):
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
    firsts = np.flatnonzero(np.diff(queries.owners, prepend=-1))
    firsts = firsts[:: len(firsts) // _SAMPLE_ROWS + 1]
    return queries.points.states[firsts], queries.mean_actions()[queries.owners[firsts]]


class _Probe:
    """Finds how much Q can change when `points` are off by `error` (ds + da,).

    Without a modulus it moves a sample along one coordinate at a time, and asks the class for the cost. Where the
    class says nothing of a move, Q is taken to change by `size` across the data.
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
        across = np.ptp(sample.joined[:, coordinate])
        return float(self._size * min(step / across, 1.0)) if across else 0.0

    def _moved(self, coordinate: int, step: float) -> Points:
        def move() -> Points:
            joined = self._points.sample(_SAMPLE_ROWS).joined.copy()
            joined[:, coordinate] += step
            return Points(joined, self._points.state_dims)

        return self._points.remember(("moved", coordinate, step), move)
