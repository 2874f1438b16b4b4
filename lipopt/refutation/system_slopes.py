"""The tests that a log can fail when it is read as single steps: slopes, boxes, flags, and the policy's constant."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.certificates.reach import ReachCertificate
from lipopt.errors import AssumptionError
from lipopt.geometry.neighbors import nearest
from lipopt.geometry.points import Points
from lipopt.problems import Problem
from lipopt.refutation.system_constants import neighbouring_pairs
from lipopt.system.build_step import log_errors
from lipopt.system.reachability import ReachProblem
from lipopt.system.step import BATCH, Box, StepModel

_PROBE_BOXES = 2048
_PROBE_TIMES = 8
# Policies and reward functions often compute in single precision.
_SINGLE_ROUNDING = 1e-5


def refute_step(problem: Problem, reach: ReachProblem) -> None:
    """Raise if the log contradicts what is stated about one step, or the policy what is stated about it."""
    model = reach.model
    refute_boxes(problem, model)
    placed = _placed(model)
    first, second = neighbouring_pairs(placed)
    _refute_slopes(problem, model, first, second)
    _refute_stand_ins(problem, model, placed)
    if reach.known_reward is not None:
        _refute_known_reward(problem, reach)

    # Near pairs test the policy's steepest parts, and far ones find its jumps.
    states = model.states.clip(_points(np.vstack([problem.data.states, reach.starts]))).low
    near = slice(None, None, len(first) // _PROBE_BOXES + 1)
    far = np.random.default_rng(0).integers(len(states), size=(2, _PROBE_BOXES // 4))
    ends = states[np.append(first[near], far[0])], states[np.append(second[near], far[1])]
    for time in np.unique(np.linspace(0, (reach.horizon.steps or 1) - 1, _PROBE_TIMES, dtype=int)).tolist():
        if time == 0 or reach.policy.at(time) is not reach.policy:
            _refute_policy(reach, *ends, time)


def require_logged_actions(problem: Problem, graph: ReachCertificate) -> None:
    """Raise if `graph` takes estimated slopes to actions far from the log."""
    if problem.system_slopes and (evidence := problem.system_slopes.evidence):
        evidence.require_near_log(graph.branches.low, graph.branches.high)


def _points(points: Floats, error: Floats | float = 0.0) -> Box:
    return Box(points - error, points + error)


def refute_boxes(problem: Problem, model: StepModel) -> None:
    data, noise = problem.data, log_errors(problem)
    # A periodic coordinate can be logged in any period.
    free = np.where(model.periods > 0, np.inf, 0.0)
    logged = ~data.stand_ins
    for name, states, error in (
        ("state", data.states, noise.state),
        ("next state", data.next_states, noise.next_state),
    ):
        if (outside := np.flatnonzero(~model.states.meets(_points(states, error + free)))).size:
            raise AssumptionError(
                f"The data refute stays_within: the {name} of row {outside[0]} is {states[outside[0]]}. "
                "Widen the box, or declare the log's errors with noise=.",
                outside[:1],
            )
    ends = _points(data.next_states, noise.next_state)
    disagrees = np.where(data.terminated, model.alive.holds_strictly(ends), ~model.alive.meets(ends))
    if (rows := np.flatnonzero(disagrees & logged)).size:
        finding = (
            "is terminated, but ends inside" if data.terminated[rows[0]] else "is not terminated, but ends outside"
        )
        raise AssumptionError(
            f"The data refute terminates_outside: row {rows[0]} {finding} it, at {data.next_states[rows[0]]}. The box "
            "must be the whole rule for termination. An episode that a time limit stopped is truncated.",
            rows[:1],
        )


def _placed(model: StepModel) -> Points:
    """The rows as points that are near if they share a label, and differ little where the slopes are in doubt."""
    scaled = model.inputs * (model.importance @ model.doubts)
    apart = 2 * np.ptp(scaled, axis=0).max() + 1
    return Points(np.hstack([scaled, apart * model.labels]), model.state_dims)


def _refute_slopes(problem: Problem, model: StepModel, first: Indices, second: Indices) -> None:
    """Bound the step from each first row by that row and by its neighbour. The two must overlap."""
    data, half = problem.data, model.state_dims + 1
    own_limits = model.outputs + model.errors
    for start in range(0, len(first), BATCH):
        own, other = (np.repeat(rows[start : start + BATCH, None], 2 * half, axis=1) for rows in (first, second))
        limits = model.limits(_points(data.states[own[:, 0]]), _points(data.actions[own[:, 0]]), other).T
        closer = limits < own_limits[own[:, 0]]
        model.require_uncrossed(np.where(closer, limits, own_limits[own[:, 0]]), np.where(closer, other, own))


def _refute_stand_ins(problem: Problem, model: StepModel, placed: Points) -> None:
    """A terminated row without a next state must at least be able to have ended, by its nearest row that has one."""
    data = problem.data
    ended, usable = np.flatnonzero(data.stand_ins), np.flatnonzero(model.outputs[:, 0] < np.inf)
    if not len(ended) or not len(usable):
        return
    witnesses = usable[nearest(None, placed[ended], placed[usable], 1)[0]]
    states, actions = _points(data.states[ended]), _points(data.actions[ended])
    # The limits allow for the errors of one row, and this step's own start has them too.
    limits = model.limits(states, actions, witnesses.repeat(len(model.errors), axis=1)) + model.errors[:, None]
    outcomes = model.outcomes(limits)
    if (alive := np.flatnonzero(~outcomes.may_end & ~outcomes.may_leave & model.domain.holds(states))).size:
        row, witness = ended[alive[0]], witnesses[alive[0], 0]
        raise AssumptionError(
            f"The data refute terminates_outside or the slopes: row {row} is terminated, but by row {witness} "
            "its next state is inside the box. An episode that a time limit stopped is truncated.",
            (row, witness),
        )


def _refute_known_reward(problem: Problem, reach: ReachProblem) -> None:
    data, model = problem.data, reach.model
    known = reach.centre_rewards(_points(data.states), _points(data.actions))[:, 0]
    allowed = model.errors[-1] + _SINGLE_ROUNDING * np.abs(known).max()
    if (rows := np.flatnonzero((np.abs(known - data.rewards) > allowed) & np.isfinite(model.outputs[:, -1]))).size:
        raise AssumptionError(
            f"The data refute known_reward: it gives {known[rows[0]]:.8g} for row {rows[0]}, whose logged reward is "
            f"{data.rewards[rows[0]]:.8g}. Correct the function, or declare the log's errors with noise=.",
            rows[:1],
        )


def _refute_policy(reach: ReachProblem, corners: Floats, opposite: Floats, time: int) -> None:
    """At the `corners` (m, ds) of boxes, the policy must do what it says that it can do on them."""
    boxes = Box(np.minimum(corners, opposite), np.maximum(corners, opposite))
    possible = reach.possible_actions(boxes, time)
    queries = reach.policy.at(time).queries(corners, reach.model.action_dims)
    # Every entry meets every query of its box.
    firsts, stops = (np.searchsorted(queries.owners, possible.owners, side) for side in ("left", "right"))
    entries = np.arange(len(firsts)).repeat(stops - firsts)
    asked = firsts[entries] + np.arange(len(entries)) - np.searchsorted(entries, entries)

    actions = queries.points.actions
    allowed = Box(possible.low, possible.high).take(entries)
    inside = allowed.meets(_points(actions[asked], _SINGLE_ROUNDING * np.abs(actions).max(axis=0)))
    chances = np.bincount(entries, queries.weights[asked] * inside, len(firsts))
    explained = np.bincount(possible.owners, np.minimum(chances, possible.most))
    broken = explained < 1 - 10 * _SINGLE_ROUNDING
    broken[possible.owners[chances < possible.least - _SINGLE_ROUNDING]] = True
    if broken.any():
        box = broken.argmax()
        raise AssumptionError(
            f"The policy's Lipschitz constant is too small: it does not cover the change between the states "
            f"{boxes.centres[box]} and {corners[box]}. Try a larger one. A policy that jumps has none, but can be "
            "given as Greedy(scores, lipschitz=)."
        )
