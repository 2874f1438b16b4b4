"""The unit and the origin of a coordinate change nothing, once the class is restated to match."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from support.systems import ends, holds, made_for

import lipopt


def bowl(points):
    """Convex and increasing on the data, with slope below 1.1 and curvature 0.2."""
    return 0.1 * ((points + 2) ** 2).sum(axis=1)


def classes(weights, original):
    """Classes that hold `bowl`, for coordinates of these weights that `original` maps back."""
    metric = lipopt.Euclidean(weights)
    lipschitz = lipopt.Lipschitz(1.1, metric)

    def joined(states, actions):
        return original(np.hstack([states, actions]))

    def powers(states, actions):
        points = np.hstack([states, actions])
        return np.column_stack([np.ones(len(points)), points, original(points) ** 2])

    def kernel(x, y):
        return (1 + original(x) @ original(y).T) ** 2

    def ceiling(points, q):
        return [q <= bowl(original(points)) + 0.1]

    return {
        "Lipschitz": lipschitz,
        "SumOfNorms": lipopt.Lipschitz(1.1, lipopt.SumOfNorms(weights)),
        "FeatureMetric": lipopt.Lipschitz(1.1, lipopt.FeatureMetric(joined)),
        "Pairwise": lipopt.Lipschitz(1.1, lambda x, y: cdist(original(x), original(y))),
        "Holder": lipopt.Holder(2.2, 0.5, metric),
        "Modulus": lipopt.Modulus(np.log1p, metric, 3.0),
        "LocalLipschitz": lipopt.LocalLipschitz(1.1, 1.0, metric),
        "Residual": lipopt.Residual(lambda s, a: 0.5 * bowl(joined(s, a)), lipschitz.scaled(0.5)),
        "Monotone": lipopt.Monotone([0, 1, 2]) & lipschitz,
        "Smooth": lipopt.Smooth(0.21, metric),
        "Lipschitz & Smooth": lipschitz & lipopt.Smooth(0.21, metric),
        "Convex": lipopt.Convex() & lipschitz,
        "LinearInFeatures": lipopt.LinearInFeatures(powers, 0.01),
        "KernelBall": lipopt.KernelBall(kernel, 3.0),
        "CustomClass": lipopt.CustomClass(ceiling) & lipschitz,
    }


@pytest.mark.parametrize("name", classes(np.ones(3), None))
@settings(max_examples=6, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    coordinate=st.integers(0, 2),
    unit=st.sampled_from([1e-12, 1e-5, 1e6, 3e10]),
    origin=st.sampled_from([0.0, 57.0, -1e4]),
)
def test_the_unit_and_origin_of_one_coordinate_change_nothing(name, seed, coordinate, unit, origin):
    plain = classes(np.ones(3), lambda points: points)[name]
    problem, truth = made_for(bowl, plain, seed, rows=30, reward_range=(-2, 3))
    units = np.where(np.arange(3) == coordinate, unit, 1.0)
    origins = np.where(np.arange(3) == coordinate, origin, 0.0)

    def state(values):
        return (values + origins[:2]) * units[:2]

    def action(values):
        return (values + origins[2]) * units[2]

    data = problem.data
    columns = state(data.states), action(data.actions), data.rewards, state(data.next_states), data.terminated
    restated = problem.replace(
        data=lipopt.Transitions(*columns, discrete_actions=False),
        policy=lambda states: action(problem.policy(states / units[:2] - origins[:2])),
        initial_states=state(problem.initial_states),
        function_class=classes(1 / units, lambda points: points / units - origins)[name],
    )
    bounds = lipopt.solve(restated)
    assert holds(bounds, truth)
    assert ends(bounds) == pytest.approx(ends(lipopt.solve(problem)), abs=1e-4)


@pytest.mark.parametrize("curvature", [0.0, 1e-9])
def test_a_large_coordinate_excuses_no_miss_in_a_small_one(curvature):
    # The state is a timestamp that stays put, and the reward is 100 times an action that the log never varies.
    times = np.random.default_rng(0).uniform(1.70e12, 1.73e12, 100)
    data = lipopt.Transitions(times, np.full(100, 0.005), np.full(100, 0.5), times)
    smooth = lipopt.Smooth(curvature)
    problem = lipopt.Discounted(data, lambda s: 0 * s + 0.01, [times.mean()], gamma=0.9, function_class=smooth)
    bounds = lipopt.solve(problem)
    assert holds(bounds, 10)
    assert "slope is at most" in " ".join(str(bounds).split())


@pytest.mark.parametrize(("length", "reward"), [(1e-170, 1.0), (1.0, 1e160)])
def test_system_constants_hold_in_extreme_units(length, reward):
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 50))
    data = lipopt.Transitions(states * length, actions * length, states * reward, states * length / 2, None, False)
    constants = lipopt.LipschitzSystem((0.5, 0), (reward / length, 0))
    policy = lipopt.Deterministic(np.zeros_like, 0.0)
    bounds = lipopt.solve(lipopt.Discounted(data, policy, [length / 2], gamma=0.9, function_class=constants))
    assert ends(bounds) == pytest.approx([reward / 1.1] * 2)
