"""Cautious plans and the optimal value, against simulation, enumeration and plain value iteration."""

import itertools
import pickle

import numpy as np
import pytest
from support.systems import (
    REGULATOR,
    REWARD_RANGE,
    STARTS,
    SYSTEM,
    affine,
    explored,
    labelled,
    regulator_log,
    sampled_policy,
    simulated,
    synthetic,
)

import lipopt

ACTIONS = np.array([-1.0, 0.0, 1.0])


def best_return(start, gamma, horizon):
    plans = np.array(list(itertools.product(ACTIONS, repeat=horizon)))
    return REGULATOR.simulate(np.full(len(plans), start), gamma, horizon, lambda t, _: plans[:, [t]]).max()


def corrupted(data, rng, size):
    """The log with every number off by exactly `size`."""
    arrays = (data.states, data.actions, data.rewards, data.next_states)
    return lipopt.Transitions(*(array + size * rng.choice([-1, 1], array.shape) for array in arrays))


def random_problem(seed):
    rng = np.random.default_rng(seed)
    problem = explored(int(rng.integers(3, 300)), seed, horizon=int(rng.integers(1, 6)), gamma=rng.choice([0, 0.8, 1]))
    if seed % 2:
        problem = problem.replace(data=corrupted(problem.data, rng, 0.02), noise=lipopt.Noise(0.02, 0.02, 0.02, 0.02))
    return problem.replace(reward_range=REWARD_RANGE) if seed % 3 == 0 else problem


@pytest.mark.parametrize("seed", range(24))
def test_plan_earns_its_bound_and_optimum_lies_in_its_interval(seed):
    problem = random_problem(seed)
    plan = lipopt.cautious_plan(problem)
    earned = REGULATOR.simulate(STARTS, problem.gamma, problem.horizon, lambda t, _: plan.actions[:, t])
    assert (earned >= plan.lowers).all()
    assert plan.lower == pytest.approx(plan.lowers.mean())

    optimal = lipopt.optimal_value_bounds(problem, actions=ACTIONS)
    best = np.array([best_return(start, problem.gamma, problem.horizon) for start in STARTS[:, 0]])
    lower, upper = optimal.value_bounds(STARTS)
    assert optimal.lower <= best.mean() <= optimal.upper
    assert ((lower <= best) & (best <= upper)).all()
    assert best.mean() - simulated(problem) <= optimal.regret(problem).upper


def test_plan_is_the_best_of_all_sequences():
    data = regulator_log(7)
    plan = lipopt.cautious_plan(data, [0.4], horizon=3, gamma=0.9, function_class=SYSTEM)
    slopes = [sum((0.9 * 0.8) ** t for t in range(left)) for left in (3, 2, 1)]

    def score(rows):
        before = np.append(0.4, data.next_states[rows[:-1], 0])
        return 0.9 ** np.arange(3) @ (data.rewards[rows] - slopes * np.abs(data.states[rows, 0] - before))

    best = max(score(list(rows)) for rows in itertools.product(range(7), repeat=3))
    assert plan.lower == pytest.approx(best)
    assert score(plan.rows[0]) == pytest.approx(best)
    policy = pickle.loads(pickle.dumps(plan)).policy()
    assert lipopt.solve(plan.problem.replace(policy=policy)).lower == pytest.approx(best)
    assert plan.to_dataframe().row.tolist() == plan.rows[0].tolist()


def test_plan_is_complete_where_it_falls_back_on_the_range():
    data = regulator_log(20)
    loose = lipopt.LipschitzSystem(dynamics=30.0, reward=1000.0)
    plan = lipopt.cautious_plan(data, [0.4], horizon=4, function_class=loose, reward_range=REWARD_RANGE)
    assert plan.lower == pytest.approx(-6)
    assert ((plan.rows >= 0) & (plan.rows < 20)).all()


def game_value(problem, actions, constant, cap, sign):
    """One side by dense value iteration, from the definition."""
    data = problem.data

    def values(states, q):
        gaps = np.abs(states - data.states.T)[None]
        turns = np.abs(np.asarray(actions, float)[:, None, None] - data.actions.T)
        costs = constant * (np.where(turns > 0, np.inf, gaps) if data.discrete_actions else np.hypot(gaps, turns))
        return (sign * np.minimum((sign * q + costs).min(axis=2), cap)).max(axis=0)

    q = np.zeros(len(data))
    for _ in range(120):
        q = data.rewards + problem.gamma * np.where(data.terminated, 0, values(data.next_states, q))
    return values(problem.initial_states, q).mean()


@pytest.mark.parametrize(
    ("problem", "actions", "constant", "cap"),
    [
        (synthetic(200, data=regulator_log(80), gamma=0.8), ACTIONS, 4.0, np.inf),
        (labelled(90), [0, 1, 2], 200.0, np.inf),
        (labelled(90, reward_range=(-1, 1)), [0, 1, 2, 3], 200.0, 2.0),
        (labelled(90), [0, 1, 2, 3], 200.0, np.inf),
    ],
)
def test_discounted_optimum_matches_value_iteration(problem, actions, constant, cap):
    optimal = lipopt.optimal_value_bounds(problem, actions=actions, function_class=lipopt.Lipschitz(constant))
    expected = [game_value(problem, actions, constant, cap, sign) for sign in (-1, 1)]
    assert [optimal.lower, optimal.upper] == pytest.approx(expected, rel=1e-6)
    assert ("never logged" in " ".join(str(optimal).split())) == (optimal.upper == np.inf)


@pytest.mark.parametrize("seed", range(6))
def test_discounted_optimum_lies_in_its_interval(seed):
    data = regulator_log(20 + 60 * seed, seed)
    optimal = lipopt.optimal_value_bounds(data, [0.9], actions=ACTIONS, gamma=0.4, function_class=SYSTEM)
    # Eight steps by enumeration, and the rest by the reward's range.
    head, tail = best_return(0.9, 0.4, 8), 0.4**8 / 0.6
    assert optimal.lower <= head
    assert head + tail <= optimal.upper
    assert optimal.width < 4 / (1 + seed) ** 0.5


def test_noise_is_charged_at_the_steepest_action():
    # Label 0 pays nothing and label 1 pays the state. The second row's next state is truly 1, but logged as 0.9.
    data = lipopt.Transitions(
        [0, 0, 0.9, 0.9, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0.9, 0], [0, 0.9, 0, 0, 0], [1, 0, 1, 1, 1]
    )
    local = lipopt.LocalLipschitz(lambda states, actions: 2 * actions[:, 0])
    problem = lipopt.Discounted(
        data, affine(0), [0], gamma=0.5, function_class=local, noise=lipopt.Noise(next_state=0.1)
    )
    assert lipopt.optimal_value_bounds(problem, actions=2, function_class=local).upper >= 0.5


def test_regret_carries_the_policys_confidence():
    optimal, bounds = (
        lipopt.optimal_value_bounds(explored(), actions=ACTIONS),
        lipopt.solve(explored(policy=sampled_policy())),
    )
    regret = optimal.regret(bounds)
    assert float(regret) == pytest.approx(optimal.upper - bounds.lower)
    assert "with confidence 0.99" in str(regret)


def test_refuted_assumptions_raise():
    with pytest.raises(lipopt.AssumptionError, match="reward constant"):
        lipopt.cautious_plan(explored(function_class=SYSTEM.scaled(0.1)))
    with pytest.raises(lipopt.AssumptionError):
        lipopt.optimal_value_bounds(synthetic(200), actions=ACTIONS, function_class=lipopt.Lipschitz(0.01))


def test_a_class_for_one_policy_is_set_aside():
    mixed = explored(function_class=SYSTEM & lipopt.Lipschitz(0.01))
    assert lipopt.cautious_plan(mixed).lower == lipopt.cautious_plan(explored()).lower
    uppers = {lipopt.optimal_value_bounds(each, actions=ACTIONS).upper for each in (mixed, explored())}
    assert len(uppers) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lipopt.cautious_plan(explored(function_class=lipopt.Lipschitz(9))), "constants of the system"),
        (lambda: lipopt.cautious_plan(regulator_log(9), [0], gamma=0.5, function_class=SYSTEM), "FiniteHorizon"),
        (lambda: lipopt.cautious_plan(regulator_log(9), horizon=3), "needs initial_states"),
        (lambda: lipopt.cautious_plan(explored()).policy(3), "one of the 3"),
        (lambda: lipopt.optimal_value_bounds(synthetic(200), actions=ACTIONS), "one policy's Q"),
        (lambda: lipopt.optimal_value_bounds(explored()), "every action"),
        (lambda: lipopt.optimal_value_bounds(synthetic(200), actions=2, function_class=lipopt.Convex()), "an envelope"),
        (lambda: lipopt.optimal_value_bounds(explored(), actions=[[0, 1]]), "shape"),
        (lambda: lipopt.optimal_value_bounds(explored(), actions=2).regret(explored(horizon=2)), "horizons"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lipopt.InputError, match=message):
        call()


def test_a_discounted_problem_gives_a_plan_of_a_stated_length():
    finite = explored(60, gamma=0.9)
    endless = lipopt.Discounted(finite.data, finite.policy, finite.initial_states, gamma=0.9, function_class=SYSTEM)
    assert lipopt.cautious_plan(endless, horizon=6).lower == lipopt.cautious_plan(finite).lower
    with pytest.raises(lipopt.InputError, match="no argument 'gama'"):
        lipopt.cautious_plan(regulator_log(9), [0], horizon=2, function_class=SYSTEM, gama=0.5)


@pytest.mark.parametrize("actions", [2, np.array(2), {0, 1}, range(2), [[1], [0]]], ids=repr)
def test_ways_to_list_actions(actions):
    assert lipopt.optimal_value_bounds(explored(20), actions=actions).actions.tolist() == [[0], [1]]
