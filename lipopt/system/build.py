"""From a problem to its Bellman system."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from lipopt._utils.arrays import Floats, times
from lipopt._utils.memory import require_memory
from lipopt.data import Transitions
from lipopt.data.noise import Noise
from lipopt.errors import AssumptionError, InputError
from lipopt.geometry.points import BATCH_ROWS, Points, require_row_wise
from lipopt.policies.base import Policy, Queries, Usage
from lipopt.problems import Problem
from lipopt.rules.base import Condition
from lipopt.rules.smooth import smooth_conditions
from lipopt.system.atoms import graded_by_flow
from lipopt.system.bellman import BellmanSystem, Layer
from lipopt.system.policy_turns import turning_slack
from lipopt.system.rounding_slack import rounding_slack
from lipopt.system.slack import Variation

_Result = TypeVar("_Result")
_CHOICE_BYTES = 16


def build_system(
    problem: Problem, like: BellmanSystem | None = None, *, generous: bool = False, graded: bool = False
) -> BellmanSystem:
    """The upper side's system of `problem`, with slack for atoms, declared noise and the log's rounding.

    `like` is the system of a problem with the same data, policy, starts and horizon. Its points are
    reused, and with them the policy's answers, the features and the search trees. `generous` takes no
    logged number as exact, not even one in double precision. `graded` lets a Gaussian policy's
    default atoms follow the flow from the initial states.
    """
    data = problem.data
    like = like and like.stated
    if not problem.function_class.conditions(problem.setting()):
        raise InputError(
            f"This needs a class for Q, and {problem.function_class!r} says nothing of Q. SystemSlopes works with "
            "solve, verify, formulate, compare, sensitivity and influence."
        )
    if like is None:
        anchors = Points.of(data.states, data.actions)
        usage = Usage(data, anchors, problem.metric, len(problem.initial_states) + len(data) * _backups(problem))
        policy = problem.policy.prepared(usage)
        _refuse_oversize(problem, policy, policy.atoms_per_state)
        starts = policy.at(0).queries(problem.initial_states, data.actions.shape[1])
        if len(starts) > policy.atoms_per_state * starts.count:
            _refuse_oversize(problem, policy, len(starts) / starts.count)
        if graded:
            policy = graded_by_flow(problem, policy, usage)
        successors = _successors(problem, policy)
    else:
        policy, starts, anchors = like.policy, like.starts, like.anchors
        successors = [layer.successors for layer in like.layers]

    layers = []
    for time, queries in enumerate(successors):
        conditions = problem.function_class.conditions(problem.setting(time))
        layers.append(Layer(conditions, *problem.return_range(time), queries, np.broadcast_to(0.0, len(data))))
    if like is None:
        _refuse_batch_dependence(layers[0].conditions, anchors, starts.points)
    start_weights = problem.start_weights
    start_slack = 0.0
    if starts.displacement is not None:
        start_slack = float(times(start_weights, variation(layers[0]).of_policy(starts)).sum())
    system = BellmanSystem(
        anchors=anchors,
        rewards=data.rewards,
        gamma=problem.gamma,
        discounted=problem.steps is None,
        layers=tuple(layers),
        starts=starts,
        start_weights=start_weights,
        start_slack=start_slack,
        equality=problem.bellman == "equality" or len(layers[0].envelopes) < len(layers[0].conditions),
        policy=policy,
        generous=generous,
    )
    noise = problem.bounded_noise
    if noise or any(queries.displacement is not None for queries in successors):
        system = with_more_slack(system, [_slack(system, time, noise) for time in range(len(layers))])
    if rounding := data.generous_rounding if generous else data.rounding.not_covered_by(noise):
        slack = rounding_slack(system, rounding, data.discrete_actions)
        system = replace(with_more_slack(system, list(slack)), rounding=slack if any(slack) else ())
        system = with_more_slack(system, turning_slack(system, rounding, data.discrete_actions))
    return system


def sparing_last_places(
    attempt: Callable[[BellmanSystem], _Result], problem: Problem, system: BellmanSystem
) -> _Result:
    """`attempt(system)`, made again with generous slack if it meets a conflict that is small enough for that to mend.

    Doubles count as exact. But a log that settles at a fixed point contradicts itself in their last places, and must
    not be refused for that.
    """
    try:
        return attempt(system)
    except AssumptionError as refutation:
        if system.generous:
            raise
        generous = build_system(problem, system, generous=True)
        explained = 2 * max(generous.rounding, default=0.0) * system.effective_horizon
        if not explained or explained < refutation.excess < math.inf:
            raise
    return attempt(generous)


def with_more_slack(system: BellmanSystem, extra: list[Floats | float]) -> BellmanSystem:
    """`system` with `extra[t]`, one number or (n,), added to the slack of each layer t."""
    pairs = zip(system.layers, extra, strict=True)
    layers = tuple(replace(layer, slack=layer.slack + more) if np.any(more) else layer for layer, more in pairs)
    return replace(system, layers=layers)


def variation(layer: Layer) -> Variation:
    return Variation(layer.conditions, layer.high - layer.low)


def _slack(system: BellmanSystem, time: int, noise: Noise) -> Floats | float:
    layer, ahead = system.layers[time], variation(system.layers[system.following(time)])
    now = noise.reward + variation(layer).of_logged_pairs(system.anchors, noise)
    later = ahead.of_policy(layer.successors) + ahead.of_next_states(layer.successors, noise, system.policy)
    return now + system.gamma * later


def _refuse_batch_dependence(conditions: tuple[Condition, ...], anchors: Points, starts: Points) -> None:
    joined = [points.sample(BATCH_ROWS).joined for points in (anchors, starts)]
    sample = Points(np.concatenate(joined), anchors.state_dims)
    for condition in conditions:
        require_row_wise("The baseline", condition.offset, sample)
        if cost := condition.rule.cost:
            costs = partial(cost.matrix, anchors=sample)
            require_row_wise("The class's metric, features or costs", costs, sample)


def _backups(problem: Problem) -> int:
    """The number of layers that have successors."""
    if problem.gamma == 0:
        return 0
    return 1 if problem.steps is None else problem.steps - 1


def _successors(problem: Problem, policy: Policy) -> list[Queries]:
    """Each layer's successors. A stationary policy is called once, and the layers share its queries."""
    data, backups = problem.data, _backups(problem)
    if policy.at(0) is policy:
        queries = [_queries_after(data, policy)] * backups if backups else []
    else:
        queries = [_queries_after(data, policy.at(time + 1)) for time in range(backups)]
    return queries + [_no_queries(data)] * ((problem.steps or 1) - backups)


def _queries_after(data: Transitions, policy: Policy) -> Queries:
    if not data.terminated.any():
        return policy.successors(data.next_states, data.actions.shape[1])
    continuing = np.flatnonzero(~data.terminated)
    if not continuing.size:
        return _no_queries(data)
    queries = policy.successors(data.next_states[continuing], data.actions.shape[1])
    return replace(queries, owners=continuing[queries.owners], count=len(data))


def _no_queries(data: Transitions) -> Queries:
    return Queries(Points.of(data.states[:0], data.actions[:0]), np.zeros(0, np.intp), np.zeros(0), len(data))


def require_room_for_queries(count: int, dims: int, remedy: str = "Ask about fewer states at a time.") -> None:
    """Refuse to bound Q at `count` points of `dims` coordinates, if a search among so many would not fit."""
    needed = count * (_point_bytes(dims, deterministic=False) + _search_bytes(dims, _CHOICE_BYTES))
    require_memory(needed, f"Bounds on Q at {count:,} pairs of a state and an action", remedy)


def _refuse_oversize(problem: Problem, policy: Policy, atoms: float) -> None:
    rows = len(problem.data)
    steps = problem.steps or 1
    dims = problem.data.states.shape[1] + problem.data.actions.shape[1]
    queries = (rows + len(problem.initial_states)) * atoms
    point_sets = 1 if policy.at(0) is policy else steps
    blended = bool(smooth_conditions(problem.function_class.conditions(problem.setting())))
    choice_bytes = _CHOICE_BYTES + blended * 32 * (dims + 2)
    query_bytes = point_sets * _point_bytes(dims, policy.deterministic) + _search_bytes(dims, choice_bytes)
    working = rows * (24 * dims + 150) + queries * query_bytes
    certificates = steps * (16 * rows + choice_bytes * queries + 4000)
    require_memory(
        working + certificates,
        f"A problem of {rows:,} rows, {atoms:,.0f} queries a row and {steps:,} layers",
        "Use fewer rows, atoms or steps: any subset of the rows still gives a valid interval.",
    )


def _point_bytes(dims: int, deterministic: bool) -> int:
    """A query's coordinates, owner and weight. An atom also has a displacement, and the arrays that it came from."""
    return 8 * dims * (1 if deterministic else 6) + 16


def _search_bytes(dims: int, choice_bytes: int) -> int:
    """A query's share of a search: its place in the tree, its candidates, and the choices of a few rounds."""
    return 100 + 8 * dims + 36 * min(max(dims, 4), 12) + 5 * choice_bytes
