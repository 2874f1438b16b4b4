"""From a problem to its Bellman system."""

from dataclasses import replace

import numpy as np

from lipopt.arrays import Floats, times
from lipopt.bellman import BellmanSystem, Layer
from lipopt.curvature import Curvature
from lipopt.data import Transitions
from lipopt.limits import require_memory
from lipopt.noise import Noise
from lipopt.points import Points
from lipopt.policies.base import Policy, Queries, Usage
from lipopt.problems import Problem
from lipopt.slack import Variation


def build_system(problem: Problem, like: BellmanSystem | None = None) -> BellmanSystem:
    """The upper side's system of `problem`.

    `like` is the system of a problem with the same data, policy, starts and horizon. Its points are
    reused, and with them the policy's answers, the features and the search trees.
    """
    data = problem.data
    if like is None:
        usage = Usage(data, problem.metric, len(problem.initial_states) + len(data) * _backups(problem))
        policy = problem.policy.prepared(usage)
        _refuse_oversize(problem, policy, policy.atoms_per_state)
        starts = policy.at(0).queries(problem.initial_states, data.actions.shape[1])
        if len(starts) > policy.atoms_per_state * starts.count:
            _refuse_oversize(problem, policy, len(starts) / starts.count)
        anchors, successors = Points.of(data.states, data.actions), _successors(problem, policy)
    else:
        policy, starts, anchors = like.policy, like.starts, like.anchors
        successors = [layer.successors for layer in like.layers]

    layers = []
    for time, queries in enumerate(successors):
        conditions = problem.function_class.conditions(problem.setting(time))
        layers.append(Layer(conditions, *problem.return_range(time), queries, np.broadcast_to(0.0, len(data))))
    start_weights, start_slack = problem.start_weights, 0.0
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
    )
    if problem.noise is None and all(queries.displacement is None for queries in successors):
        return system
    noise = problem.noise or Noise()
    return with_more_slack(system, [_slack(system, time, noise) for time in range(len(layers))])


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
        return policy.queries(data.next_states, data.actions.shape[1])
    continuing = np.flatnonzero(~data.terminated)
    if not continuing.size:
        return _no_queries(data)
    queries = policy.queries(data.next_states[continuing], data.actions.shape[1])
    return replace(queries, owners=continuing[queries.owners], count=len(data))


def _no_queries(data: Transitions) -> Queries:
    return Queries(Points.of(data.states[:0], data.actions[:0]), np.zeros(0, np.intp), np.zeros(0), len(data))


def _refuse_oversize(problem: Problem, policy: Policy, atoms: float) -> None:
    data, steps = problem.data, problem.steps or 1
    rows, dims = len(data), data.states.shape[1] + data.actions.shape[1]
    queries = (rows + len(problem.initial_states)) * atoms
    point_sets = 1 if policy.at(0) is policy else steps
    point_bytes = 8 * dims * (1 if policy.deterministic else 6) + 16
    blended = any(isinstance(each.rule, Curvature) for each in problem.function_class.conditions(problem.setting()))
    choice_bytes = 16 + blended * 32 * (dims + 2)
    search_bytes = 100 + 8 * dims + 36 * min(max(dims, 4), 12) + 5 * choice_bytes
    working = rows * (24 * dims + 150) + queries * (point_sets * point_bytes + search_bytes)
    certificates = steps * (16 * rows + choice_bytes * queries + 4000)
    require_memory(
        working + certificates,
        f"A problem of {rows:,} rows, {atoms:,.0f} queries a row and {steps:,} layers",
        "Use fewer rows, atoms or steps: any subset of the rows still gives a valid interval.",
    )
