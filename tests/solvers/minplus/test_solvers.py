"""The fast solvers against the dense reference and exhaustive search."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.reference import (
    Reference,
    among_labels,
    best_over_all_choices,
    certain,
    euclidean,
    joined,
    lipschitz,
    per_action,
    sum_of_norms,
    system_slopes,
    table_one,
)
from support.systems import STARTS, World, changed, close, ends, holds, regulator, synthetic

import lipopt
from lipopt.testing import Regulator, Synthetic

KINDS = pytest.mark.parametrize("horizon", [None, 4], ids=["discounted", "horizon"])
SOLVERS = pytest.mark.parametrize("solver", ["minplus", "value-iteration"])


def pose(data, policy, starts, horizon, **options):
    if horizon is None:
        return lipopt.Discounted(data, policy, starts, gamma=0.85, **options)
    return lipopt.FiniteHorizon(data, policy, starts, horizon=horizon, gamma=0.85, **options)


def features(points):
    return np.hstack([points, np.sin(3 * points[:, :2])])


def metric_and_distance(name, world):
    """A metric at least as long as the Euclidean one, and the reference's version of it."""
    weights, split = world.rng.uniform(1, 3, world.state_dims + world.action_dims), world.state_dims
    return {
        "euclidean": (None, euclidean),
        "weighted": (lipopt.Euclidean(weights), lambda z, x: euclidean(z, x, weights)),
        "sum": (lipopt.SumOfNorms(), sum_of_norms(split)),
        "weighted sum": (lipopt.SumOfNorms(weights), lambda z, x: sum_of_norms(split)(z * weights, x * weights)),
        "features": (
            lipopt.FeatureMetric(lambda states, actions: features(np.hstack([states, actions]))),
            lambda z, x: euclidean(features(z), features(x)),
        ),
        "callable": (lambda z, x: cdist(z, x, "cityblock"), lambda z, x: np.abs(z[:, None] - x).sum(axis=2)),
    }[name]


@KINDS
@pytest.mark.parametrize("dims", [(1, 1), (3, 1), (5, 3), (24, 6)], ids=str)
@pytest.mark.parametrize("name", ["euclidean", "weighted", "sum", "weighted sum", "features", "callable"])
def test_every_metric_matches_the_reference(solve, name, dims, horizon):
    world = World(*dims)
    metric, distance = metric_and_distance(name, world)
    starts = world.states(4)
    problem = pose(world.log(110), world.policy, starts, horizon, function_class=lipopt.Lipschitz(2.2, metric))
    bounds = solve(problem)
    assert bounds.converged
    assert ends(bounds) == close(Reference(problem, certain(world.policy), lipschitz(2.2, distance)).bounds())
    assert holds(bounds, world.value(starts, 0.85, horizon).mean())


@KINDS
@SOLVERS
@pytest.mark.parametrize(
    "options",
    [
        {"reward_range": (-1, 1)},
        {"reward_range": (-1, np.inf), "initial_weights": [0.7, 0.0, 0.3]},
        {"reward_range": (2, 4)},
        {"reward_range": (2, 4), "can_terminate": False},
        {"reward_range": (-4, -2)},
    ],
    ids=str,
)
def test_ranges_termination_and_weights(solve, options, solver, horizon):
    world = World(2)
    data = world.log(70)
    terminated = world.rng.random(70) < (0.2 if options.get("can_terminate", True) else 0.0)
    data = changed(data, rewards=data.rewards + options["reward_range"][0] + 1, terminated=terminated)
    problem = pose(data, world.policy, world.states(3), horizon, function_class=lipopt.Lipschitz(150), **options)
    for constant in (150, 5) if not terminated.any() else (150,):
        bounds = solve(problem.replace(function_class=lipopt.Lipschitz(constant)), solver)
        assert ends(bounds) == close(Reference(problem, certain(world.policy), lipschitz(constant)).bounds())


@KINDS
@SOLVERS
@pytest.mark.parametrize("state_dims", [1, 12])
def test_a_categorical_policy_over_labels(solve, state_dims, solver, horizon):
    def probabilities(states):
        odds = np.exp(states[:, :1] * [1.0, 0.0, -1.0]) * (states[:, :1] > [-2.0, -2.0, 0.0])
        return odds / odds.sum(axis=1, keepdims=True)

    world = World(state_dims)
    states, labels = world.states(90), world.rng.integers(3, size=(90, 1))
    data = lipopt.Transitions(states, labels, world.reward(states, labels), world.step(states, labels), labels == 2)
    problem = pose(data, lipopt.Categorical(probabilities), states[:3] / 2, horizon, function_class=lipopt.Lipschitz(9))
    assert problem.metric == lipopt.PerAction()
    expected = Reference(problem, among_labels(probabilities), lipschitz(9, per_action)).bounds()
    assert ends(solve(problem, solver)) == close(expected)


@SOLVERS
@pytest.mark.parametrize("seed", range(12))
def test_labels_that_strand_rows(solve, seed, solver):
    """Label 3 is never logged, so only some rows can be used, and the bound may be infinite."""
    rng = np.random.default_rng(seed)
    states, labels, next_states = rng.random((8, 1)), rng.integers(3, size=8), rng.random((8, 1))
    data = lipopt.Transitions(states, labels, np.ones(8), next_states)

    def policy(states):
        return np.floor(4 * states)

    problem = pose(data, policy, [[0.1]], None, function_class=lipopt.Lipschitz(1))
    assert ends(solve(problem, solver)) == close(Reference(problem, certain(policy), per_action).bounds())


@KINDS
@pytest.mark.parametrize("constants", [((0.8, 0.3), (1.0, 0.25)), ((0.8, 0.5), (1.0, 1.0))])
def test_system_constants_follow_the_recursion(solve, constants, horizon):
    def costs_at(steps):
        return sum_of_norms(1, *system_slopes(*constants, 0.5, 0.9, steps or 2000))

    problem = regulator(horizon=horizon, gamma=0.9, function_class=lipopt.LipschitzSystem(*constants))
    bounds = solve(problem)
    assert ends(bounds) == close(Reference(problem, certain(Regulator().policy), costs_at=costs_at).bounds())
    assert holds(bounds, Regulator().simulate(STARTS, 0.9, horizon).mean())


@SOLVERS
@pytest.mark.parametrize("seed", range(4))
def test_no_choice_of_rows_is_better(solve, seed, solver):
    world = World(2, seed=seed)
    data, start = changed(world.log(4), terminated=[seed % 2, 0, 0, 0]), world.states(1)
    bounds = solve(pose(data, world.policy, start, None, function_class=lipopt.Lipschitz(20)), solver)
    assert ends(bounds) == close(best_over_all_choices(data, world.policy, start, 0.85, lipschitz(20)))


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_is_better(solve, seed):
    def policy(time, states):
        return -0.5 * states + 0.2 * np.cos(time)

    data, timed = Regulator().log(5, seed), lipopt.TimeVarying(policy, lipschitz=0.5)
    problem = lipopt.FiniteHorizon(data, timed, STARTS[1:], horizon=3, function_class=lipopt.LipschitzSystem(0.8, 1))
    bounds, sequences = solve(problem), list(itertools.product(range(5), repeat=3))
    scores = np.array([[table_one(data, policy, s, rows, 0.8, 1, 0.5) for rows in sequences] for s in STARTS[1:]])
    best = np.stack([scores[..., 0].max(axis=1), scores[..., 1].min(axis=1)])
    assert ends(bounds) == close(best.mean(axis=1))
    assert holds(bounds, Regulator().simulate(STARTS[1:], 1.0, 3, policy).mean())
    for start, (index, side) in itertools.product(range(2), enumerate(["lower", "upper"])):
        found = sequences.index(tuple(bounds.best_sequence(side, start)))
        assert scores[start, found, index] == close(best[index, start])
        for number in (found, 17, 99):
            assert lipopt.score_sequence(problem, sequences[number], side, start) == close(scores[start, number, index])


def test_a_sequence_stops_at_termination_or_at_the_range():
    data = lipopt.Transitions([0.0, 1.0], [0.0, 0.0], [0.5, 0.25], [1.0, 9.0], [False, True])
    problem = lipopt.FiniteHorizon(data, np.zeros_like, [0.0], horizon=5, function_class=lipopt.Lipschitz(9))
    assert list(lipopt.solve(problem).best_sequence("upper")) == [0, 1]
    assert lipopt.score_sequence(problem, [0, 1], "upper") == close(0.75)
    assert lipopt.score_sequence(problem, [0], "upper") == np.inf
    capped = problem.replace(data=changed(data, terminated=None), reward_range=(0, 1))
    bounds = lipopt.solve(capped)
    assert list(bounds.best_sequence("upper")) == [0, 1]
    assert [bounds.upper, lipopt.score_sequence(capped, [0, 1], "upper")] == close([3.75, 3.75])


@KINDS
@SOLVERS
def test_q_and_value_at_new_points(solve, solver, horizon):
    world, time = World(2, 2), 2 if horizon else 0
    problem = pose(world.log(80), world.policy, world.states(2), horizon, function_class=lipopt.Lipschitz(2.2))
    bounds, reference = solve(problem, solver), Reference(problem, certain(world.policy), lipschitz(2.2))
    states, actions = world.pairs(40)
    lower, upper = bounds.q_bounds(states, actions, time)
    assert np.array([lower, upper]) == close(reference.q_bounds(np.hstack([states, actions]), time))
    truth = world.q(states, actions, 0.85, horizon and horizon - time)
    assert ((lower <= truth) & (truth <= upper)).all()
    assert np.array(bounds.value_bounds(states, time)) == close(reference.value_bounds(states, time))
    assert np.mean(bounds.value_bounds(problem.initial_states), axis=1) == close(ends(bounds))


def published_iterates(problem, sign, sweeps):
    """The bound after each sweep from Tang's starting point."""
    data, policy = problem.data, Synthetic().policy
    reference = Reference(problem, certain(policy), lipschitz(2.2))
    own = np.linalg.norm(joined(data) - np.hstack([data.next_states, policy(data.next_states)]), axis=1)
    q = (data.rewards + sign * problem.gamma * 2.2 * own) / (1 - problem.gamma)
    for _ in range(sweeps + 1):
        yield reference.values(sign, 0, STARTS)(q).mean(), q
        q = reference.sweep(sign, 0)(q)


def test_value_iteration_is_the_published_one_at_the_published_rate(solve):
    problem = synthetic(seed=3)
    bounds, optimum = solve(problem, lipopt.ValueIteration(max_iter=12)), solve(problem)
    assert not bounds.converged
    for sign, history, best in zip((-1, 1), bounds.history, ends(optimum), strict=True):
        published, q = zip(*published_iterates(problem, sign, 12), strict=True)
        assert history == close(published)
        assert (sign * np.diff(history) <= 0).all()
        assert (sign * (history - best) <= 0.9 ** np.arange(13) * np.abs(q[1] - q[0]).max() / 0.1).all()


def test_subsampled_value_iteration_is_valid_monotone_and_seeded(solve):
    problem = synthetic()
    optimum = solve(problem)
    first, again, other = (
        solve(problem, lipopt.ValueIteration(subsample=12, seed=seed, max_iter=40)) for seed in (1, 1, 2)
    )
    assert ends(first) == ends(again) != ends(other)
    assert not first.converged
    assert first.lower < optimum.lower < optimum.upper < first.upper
    lower, upper = first.history
    assert (np.diff(lower) >= 0).all()
    assert (np.diff(upper) <= 0).all()
    assert first.width < upper[0] - lower[0]


def test_every_round_of_policy_iteration_is_a_bound(solve):
    bounds = solve(synthetic(rows=300, gamma=0.99))
    lower, upper = bounds.history
    assert len(lower) > 1
    assert (np.diff(lower) >= 0).all()
    assert (np.diff(upper) <= 0).all()
    assert [lower[-1], upper[-1]] == ends(bounds)


def test_a_stalled_subsample_is_not_called_converged():
    assert not lipopt.solve(synthetic(), lipopt.ValueIteration(subsample=1, max_iter=200)).converged


@SOLVERS
def test_the_certificate_proves_the_bound(solve, solver):
    problem, policy = synthetic(), Synthetic().policy
    bounds, data = solve(problem, solver), problem.data

    def through(q, states, chosen):
        return q[chosen] + 2.2 * np.linalg.norm(np.hstack([states, policy(states)]) - joined(data)[chosen], axis=1)

    for sign, certificate, bound in zip((-1, 1), bounds.certificate, ends(bounds), strict=True):
        (q,), (choice,) = certificate.q, certificate.successors
        assert (q >= sign * data.rewards + 0.9 * through(q, data.next_states, choice.anchors)).all()
        assert sign * bound >= through(q, STARTS, certificate.starts.anchors).mean()
