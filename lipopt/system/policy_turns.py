"""Slack for the rows where a policy with no stated constant turns or jumps within the rounding of the next state."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.data.noise import Noise
from lipopt.geometry.points import Displacement, Points
from lipopt.policies.base import Policy, Queries
from lipopt.system.bellman import BellmanSystem
from lipopt.system.slack import Variation

# An error is coarse from this part of its coordinate's size. Single precision is well below it, and a network that
# computes in it would answer so small a move with its own rounding.
_COARSE = 1e-6
# Every corner of the box of errors is tried in up to this many coordinates.
_FEW_COORDINATES = 5


def probed_errors(system: BellmanSystem, rounding: Noise) -> Floats:
    """The errors of the next states within which the policy is called, (ds,), and 0 for the other coordinates."""
    if system.policy.lipschitz is not None or system.policy.risk:
        return np.zeros_like(rounding.next_state)
    sizes = system.anchors.remember("state sizes", lambda: np.abs(system.anchors.states).max(axis=0))
    return np.where(rounding.next_state > _COARSE * sizes, rounding.next_state, 0.0)


def turning_slack(system: BellmanSystem, rounding: Noise, labels: bool) -> list[Floats | float]:
    """What the policy's turns add to the rows of each layer. `labels` says that actions are."""
    errors = probed_errors(system, rounding)
    slack: list[Floats | float] = [0.0] * len(system.layers)
    for time, layer in enumerate(system.layers):
        queries = layer.successors
        if len(queries) and errors.any():
            policy = system.policy.at(time + 1)
            measure = partial(_turns, policy, queries, errors, system.anchors)
            turns = queries.points.remember(("turns", errors.tobytes()), measure)
            jumps = labels and policy.deterministic
            changes = _change_of_q(system, system.following(time), queries.points, turns, jumps)
            slack[time] = system.gamma * queries.average(changes)
    return slack


def _turns(policy: Policy, queries: Queries, errors: Floats, anchors: Points) -> Floats:
    """How far the policy's action moves within `errors` (ds,) of each query's state, (m, da)."""
    states = queries.points.states[queries.firsts]
    low = np.minimum(states.min(axis=0), anchors.states.min(axis=0))
    high = np.maximum(states.max(axis=0), anchors.states.max(axis=0))
    turn_to = policy.turn_from(states, anchors.actions.shape[1])
    most = np.zeros((len(states), anchors.actions.shape[1]))
    try:
        for move in _moves(errors):
            np.maximum(most, _turn(turn_to, states + move, low, high), out=most)
    except Exception as error:
        error.add_note(
            "The log's next states count as rounded, so the policy was also asked just beside them. If they are "
            "exact, pass data.as_exact(). Giving the policy its lipschitz= spares those calls too."
        )
        raise
    return most.repeat(np.diff(queries.firsts, append=len(queries)), axis=0)


def _turn(turn_to: Callable[[Floats], Floats], moved: Floats, low: Floats, high: Floats) -> Floats:
    """The turn to `moved`. If the policy has no answer beyond the log's range, no true state is there either."""
    inside = np.clip(moved, low, high)
    if (inside != moved).any():
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            return turn_to(moved)
    return turn_to(inside)


def _moves(errors: Floats) -> Floats:
    """The corners of the box of `errors`, (k, ds), or else some of them and those of a cross-polytope around it."""
    coordinates = np.flatnonzero(errors)
    count = len(coordinates)
    if count <= _FEW_COORDINATES:
        steps = np.array(list(itertools.product((-1.0, 1.0), repeat=count)))
    else:
        corners = np.random.default_rng(0).choice((-1.0, 1.0), (2**_FEW_COORDINATES, count))
        steps = np.vstack([corners, count * np.eye(count), -count * np.eye(count)])
    moves = np.zeros((len(steps), len(errors)))
    moves[:, coordinates] = steps * errors[coordinates]
    return moves


def _change_of_q(system: BellmanSystem, time: int, points: Points, turns: Floats, jumps: bool) -> Floats:
    """How much layer `time`'s Q can change at `points` whose actions are off by `turns` (m, da).

    Without a modulus, Q is taken to swing fully across the logged actions, or from one label to another if it `jumps`.
    """
    layer = system.layers[time]
    q_width = layer.high - layer.low
    reach = np.hstack([np.zeros_like(points.states), turns])
    proven = Variation(layer.conditions, q_width).over(points, Displacement.within(reach))
    across = np.ptp(system.anchors.actions, axis=0) * (not jumps)
    shares = np.divide(turns, across, out=np.sign(turns), where=turns < across)
    estimated = 2 * system.size_of_q * shares.max(axis=1)
    return np.minimum(np.where((proven < np.inf) & turns.any(axis=1), proven, estimated), q_width)
