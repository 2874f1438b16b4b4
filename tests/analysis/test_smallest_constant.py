import pickle

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support.systems import SYNTHETIC, regulator, synthetic, with_rewards

import lipopt
from lipopt import Lipschitz, smallest_consistent_constant
from lipopt.analysis.smallest_constant import smallest_consistent_scale


def fits(problem, function_class):
    try:
        return not lipopt.solve(problem.replace(function_class=function_class, bellman="equality")).rounding
    except lipopt.AssumptionError:
        return False


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_without_a_future_it_is_the_steepest_slope_between_rows(unit):
    problem = synthetic(30)
    data = problem.data
    slope = (pdist(data.rewards[:, None]) / pdist(np.hstack([data.states, data.actions]))).max()
    floor = smallest_consistent_constant(with_rewards(problem, unit * data.rewards, gamma=0.0))
    assert floor / unit == pytest.approx(slope, rel=1e-7)


def features(states, actions):
    return np.hstack([states**0, states, actions])


@pytest.mark.parametrize(
    ("problem", "build"),
    [
        (synthetic(20), Lipschitz),
        (synthetic(20, noise=lipopt.Noise(reward=0.01, state=0.02), reward_range=(-3, 3)), Lipschitz),
        (synthetic(8).replace(policy=lipopt.Gaussian(SYNTHETIC.policy, 0.2, atoms=2)), Lipschitz),
        (regulator(12, horizon=3), Lipschitz),
        (synthetic(20), lambda k: lipopt.Holder(k, 0.5)),
        (synthetic(15), lipopt.Smooth),
        (synthetic(20), lambda k: lipopt.LinearInFeatures(features, k)),
        (synthetic(10), lambda k: lipopt.KernelBall(0.7, k)),
        (synthetic(20), lambda k: lipopt.Residual(lambda s, a: s[:, 0], Lipschitz(k))),
        (synthetic(20), lambda k: Lipschitz(k) & lipopt.Monotone(decreasing=[1])),
        (synthetic(15), lambda k: (Lipschitz(1) & lipopt.Smooth(5)).scaled(k)),
        (regulator(12, horizon=3), lambda k: lipopt.LipschitzSystem(0.9, 1.0).scaled(k)),
    ],
)
def test_it_separates_the_constants_that_fit_from_those_that_do_not(problem, build):
    floor = smallest_consistent_constant(problem.replace(function_class=build(1.0)))
    assert floor.converged
    assert fits(problem, build(floor * 1.001))
    assert not fits(problem, build(floor * 0.999))


def test_a_saturating_modulus():
    finite = regulator(12)
    constants = lipopt.LipschitzSystem(1.15, 1.0)
    problem = lipopt.Discounted(
        finite.data, finite.policy, [[0.0]], gamma=0.9, function_class=constants, reward_range=(-1.5, 1)
    )
    floor = smallest_consistent_scale(problem)
    with pytest.raises(lipopt.AssumptionError, match="dynamics constant"):
        smallest_consistent_scale(problem.replace(function_class=lipopt.LipschitzSystem(0.1, 1.0)))
    assert fits(problem, constants.scaled(floor * 1.001))
    assert not fits(problem, constants.scaled(floor * 0.999))


def test_it_is_a_float_that_prints_as_a_floor():
    floor = smallest_consistent_constant(synthetic(20, function_class=Lipschitz(0)))
    assert isinstance(floor, float)
    assert 0 < floor < 2
    assert floor == pytest.approx(2.2 * smallest_consistent_scale(synthetic(20)))
    assert "not an estimate" in str(pickle.loads(pickle.dumps(floor)))
    assert f"{floor:.1f}" == f"{float(floor):.1f}"


def test_noise_that_explains_everything_and_a_time_limit_give_zero():
    assert smallest_consistent_constant(synthetic(20, noise=lipopt.Noise(reward=10))) == 0
    hurried = smallest_consistent_constant(synthetic(20), time_limit=0)
    assert (hurried, hurried.converged) == (0, False)


def test_no_constant_fits_two_rewards_at_one_point():
    data = lipopt.Transitions([[0.0], [0.5], [0.0]], [0.5] * 3, [0.0, 0.3, 1.0], [[0.1]] * 3)
    with pytest.raises(lipopt.AssumptionError, match="No constant fits") as caught:
        smallest_consistent_constant(synthetic(40).replace(data=data))
    assert sorted(caught.value.rows) == [0, 2]


def test_rounding_between_near_twins_does_not_set_the_floor():
    states = np.float32([[0.1], [0.1], [0.7]]) + np.float32([[0], [1e-8], [0]])
    rewards = np.float32([5.1, 5.1, 5.4]) + np.float32([0, 5e-7, 0])
    data = lipopt.Transitions(states, [0.5] * 3, rewards, states)
    assert smallest_consistent_constant(synthetic(40).replace(data=data, gamma=0.0)) == pytest.approx(0.5, rel=1e-3)
