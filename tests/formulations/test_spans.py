"""A span's program on the rows that matter, against the same program on every row."""

import numpy as np
import pytest
from support.systems import ends, synthetic, with_rewards

import lipopt
from lipopt import KernelBall, LinearInFeatures, Residual
from lipopt.formulations import point_value
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.separation.spans import Sifted


@pytest.fixture
def both_ways(monkeypatch):
    """The outcome of a call on a short log with every row held, and then with sifted rows. A refutation gives None."""

    def outcomes(function, problem):
        for kind in (Formulation, Sifted):
            monkeypatch.setattr(point_value, "Formulation", kind)
            try:
                yield function(problem)
            except lipopt.AssumptionError:
                yield None

    return outcomes


def features(s, a):
    return np.hstack([s**0, s, a, s * a])


def wave(s, a):
    return np.sin(3 * s + a)[:, 0]


def linked_problem(seed):
    """A log whose rows form chains, trees, cycles and duplicates, and whose rewards nearly fit the features."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    rows, gamma, unit = 90, pick(0.5, 0.9, 0.99), pick(1.0, 1e-9, 1e9)
    states = np.round(rng.uniform(-1, 1, (rows, 1)), pick(1, 2, 9, 9))
    following = np.where(
        rng.random((rows, 1)) < pick(0, 0.8, 1), np.roll(states, -1, axis=0), rng.uniform(-1, 1, (rows, 1))
    )
    actions = 1.0 * ((states > 0) ^ (rng.random((rows, 1)) < pick(0.05, 0.5)))
    chance, ended = pick(0.0, 0.3), rng.random(rows) < pick(0, 0.1)

    def probabilities(s):
        return np.where(s > 0, [chance, 1 - chance], [1 - chance, chance])

    weights, baseline, error = rng.normal(size=4), pick(0, 1), pick(0, 0.02, 0.2)

    def q(s, a):
        return features(s, a) @ weights + baseline * wave(s, a) + error * np.cos(40 * s + a)[:, 0]

    ahead = sum(probabilities(following)[:, label] * q(following, 0 * following + label) for label in (0, 1))
    rewards = unit * (q(states, actions) - gamma * ~ended * ahead)
    horizon = pick(None, None, 3)
    inner = LinearInFeatures(features, unit * (error * pick(0.7, 1.01, 3) + (horizon is not None) * baseline * 2))
    inner = pick(inner, inner, inner & LinearInFeatures(lambda s, a: s ** np.arange(3), 4 * unit))
    options = {
        "gamma": gamma,
        "function_class": Residual(lambda s, a: unit * wave(s, a), inner) if baseline else inner,
        "reward_range": pick(None, (rewards.min(), rewards.max())),
        "noise": pick(None, lipopt.Noise(reward=0.01 * unit)),
    }
    given = (
        lipopt.Transitions(states, actions, rewards, following, ended),
        lipopt.Categorical(probabilities),
        states[:2],
    )
    return lipopt.FiniteHorizon(*given, horizon=horizon, **options) if horizon else lipopt.Discounted(*given, **options)


@pytest.mark.parametrize("seed", range(40))
def test_sifted_rows_give_the_bounds_of_all_rows(seed, both_ways):
    problem = linked_problem(seed)
    whole, sifted = both_ways(lipopt.solve, problem)
    assert (whole is None) == (sifted is None)
    if whole is not None:
        assert sifted.converged
        assert ends(sifted) == pytest.approx(ends(whole), rel=1e-6, abs=1e-6 * np.abs(problem.data.rewards).max())


@pytest.mark.parametrize("seed", range(40, 50))
def test_sifted_rows_give_the_same_floor(seed, both_ways):
    problem = linked_problem(seed)
    function_class = LinearInFeatures(features, np.abs(problem.data.rewards).max())
    problem = problem.replace(function_class=function_class, reward_range=None)
    whole, sifted = both_ways(lipopt.smallest_consistent_constant, problem)
    assert sifted == pytest.approx(whole, abs=1e-7 * function_class.tolerance)


def test_sifted_rows_give_the_bounds_of_a_kernel_ball(both_ways):
    whole, sifted = both_ways(
        lipopt.solve, synthetic(150, function_class=KernelBall(6.0, 300), noise=lipopt.Noise(reward=0.1))
    )
    assert ends(sifted) == pytest.approx(ends(whole), rel=1e-5)
    assert sifted.statistics["rows"] < whole.statistics["rows"]


def test_a_long_log_is_solved_on_a_few_rows_and_serves_as_any_other():
    problem = synthetic(5000, function_class=LinearInFeatures(features, 1.0))
    bounds = lipopt.solve(problem)
    assert bounds.statistics["rows"] < 1000
    assert lipopt.verify(bounds).tight
    step = 1e-5 * np.random.default_rng(0).uniform(size=5000)
    moved = lipopt.solve(with_rewards(problem, problem.data.rewards + step))
    assert moved.upper - bounds.upper == pytest.approx(bounds.duals.upper @ step, rel=1e-3)
    one = lipopt.solve(problem.replace(initial_states=[[0.3]]))
    assert np.ravel(bounds.q_bounds([[0.3]], [[0.35]])) == pytest.approx(ends(one))


def test_one_bad_row_of_a_long_log_is_found():
    problem = synthetic(5000, function_class=LinearInFeatures(features, 1.0))
    with pytest.raises(lipopt.AssumptionError) as caught:
        lipopt.solve(with_rewards(problem, problem.data.rewards + 9 * (np.arange(5000) == 4321)))
    assert 4321 in caught.value.rows


def test_a_feature_that_few_rows_or_none_pin_down():
    problem = synthetic(5000, function_class=LinearInFeatures(features, 1.0)).replace(initial_states=[[7.0]])
    rare = problem.data.states[1234, 0]

    def with_indicator(*states):
        return LinearInFeatures(lambda s, a: np.hstack([features(s, a), np.isin(s, states)]), 1.0)

    assert lipopt.solve(problem.replace(function_class=with_indicator(7.0, rare))).width < np.inf
    assert ends(lipopt.solve(problem.replace(function_class=with_indicator(7.0)))) == [-np.inf, np.inf]


def test_nearly_dependent_features_give_the_bounds_of_their_span():
    def skewed(s, a):
        return np.hstack([s**0, 1 + 1e-9 * s, a, a + 1e-8 * s * a, 2 * a, 0 * a])

    plain, hard = (
        lipopt.solve(synthetic(60, function_class=LinearInFeatures(each, 1.0))) for each in (features, skewed)
    )
    assert ends(hard) == pytest.approx(ends(plain), rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_sifted_rows_hold_a_known_return(seed):
    def q(states, actions):
        return 2 * states[:, 0] - actions[:, 0] + 0.05 * np.sin(9 * states[:, 0])

    rng = np.random.default_rng(seed)
    states, actions = rng.uniform(-1, 1, (2, 1500, 1))
    following, start = 0.6 * states + 0.3 * actions, rng.uniform(-1, 1, (1, 1))
    log = lipopt.Transitions(states, actions, q(states, actions) - 0.9 * q(following, -following), following)
    planes = lipopt.LinearInFeatures(lambda s, a: np.hstack([s**0, s, a]), tolerance=0.05)
    bounds = lipopt.solve(lipopt.Discounted(log, np.negative, start, gamma=0.9, function_class=planes))
    assert bounds.lower <= q(start, -start)[0] <= bounds.upper
    assert bounds.width < 1
