"""The floor by policy iteration, against the linear program."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support.systems import REGULATOR, REWARD_RANGE, affine, explored, labelled, synthetic

import lipopt
from lipopt._utils.runtime import Runtime
from lipopt.solvers.lp.least_scale import least_scale
from lipopt.solvers.minplus import least_scale as fitting
from lipopt.system.build import build_system
from lipopt.testing.random_problems import random_problem


def both_ways(problem):
    """Each method's floor, with half of the slack growing. It is infinite if no scale fits."""
    system = replace(build_system(problem), equality=True)
    half = np.array([layer.slack for layer in system.layers]) / 2

    def answer(method, limit):
        try:
            return method(system, half, half, limit)
        except lipopt.AssumptionError:
            return math.inf, True

    with Runtime() as runtime:
        return answer(fitting.least_fitting_scale, runtime), answer(least_scale, runtime)


def test_random_problems_agree_with_the_program():
    problems = [problem for problem in map(random_problem, range(150)) if fitting.can_fit(build_system(problem))]
    pairs = [(own[0], program[0]) for own, program in map(both_ways, problems) if own]
    assert len(pairs) > 0.8 * len(problems) > 50
    np.testing.assert_allclose(*np.transpose(pairs), rtol=1e-6, atol=1e-12)


def on_policy(gamma):
    """Each next state is the following row, so long walks cost nothing, and a step back divides by γ."""
    policy, states = affine(-0.5), [np.array([[-1.0], [0.3], [0.9]])]
    for _ in range(25):
        states.append(np.sin(3 * states[-1] + 1))
    now = np.vstack(states[:-1])
    data = lipopt.Transitions(now, policy(now), np.cos(2 * now[:, 0]), np.vstack(states[1:]))
    return synthetic(200, data=data, policy=policy, gamma=gamma)


CASES = {
    "discounted": lambda: synthetic(150),
    "far-sighted": lambda: synthetic(80, gamma=0.9999),
    "on-policy, γ = 0.1": lambda: on_policy(0.1),
    "on-policy, γ = 0.9": lambda: on_policy(0.9),
    "labels": lambda: labelled(policy=lambda states: 1.0 * (states > 0), reward_range=(-1, 1)),
    "horizon": lambda: explored(60, function_class=lipopt.Lipschitz(1.0), reward_range=REWARD_RANGE, gamma=0.9),
    "noise": lambda: explored(60, noise=lipopt.Noise(reward=0.01, state=0.002)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_floor_agrees_with_the_program(name):
    own, program = both_ways(CASES[name]())
    assert own[0] == pytest.approx(program[0], rel=1e-7)
    assert own[1]


def test_a_horizon_long_enough_to_start_from_a_sample():
    rng = np.random.default_rng(0)
    data = REGULATOR.transitions(rng.uniform(-1, 1, (2100, 1)), rng.uniform(-2, 2, (2100, 1)))
    slope = (pdist(data.rewards[:, None]) / pdist(np.hstack([data.states, data.actions]))).max()
    problem = explored(data=data, horizon=1, function_class=lipopt.Lipschitz(1.0))
    assert lipopt.smallest_consistent_constant(problem) == pytest.approx(slope, rel=1e-7)


def test_a_log_that_takes_quick_searches():
    rng = np.random.default_rng(0)
    data = REGULATOR.transitions(rng.uniform(-1, 1, (3200, 1)), rng.uniform(-2, 2, (3200, 1)))
    slope = (pdist(data.rewards[:, None]) / pdist(np.hstack([data.states, data.actions]))).max()
    assert lipopt.smallest_consistent_constant(synthetic(200, data=data, gamma=0.0)) == pytest.approx(slope, rel=1e-7)
    # A function fits at the floor, so its envelopes cannot cross, and the true Q is one that fits.
    problem = synthetic(3200)
    floor = lipopt.smallest_consistent_constant(problem)
    assert lipopt.smallest_consistent_constant(problem.replace(data=problem.data[::4])) < floor < 2
    assert not lipopt.solve(problem.replace(function_class=lipopt.Lipschitz(floor * (1 + 1e-6)))).rounding


def test_a_log_that_takes_partial_searches():
    # Copies of rows leave the floor as it is, and the log without them is too short for such searches.
    problem = synthetic(2600)
    copies = problem.replace(data=problem.data[np.tile(np.arange(2600), 4)])
    floor = lipopt.smallest_consistent_constant(copies)
    assert floor.converged
    assert floor == pytest.approx(lipopt.smallest_consistent_constant(problem), rel=1e-7)


def test_infinite_bounds_are_left_to_the_program():
    problem = labelled(40, policy=lambda states: 7.0 * (states > 0))
    own, program = both_ways(problem)
    assert own is None
    assert 400 * program[0] == pytest.approx(lipopt.smallest_consistent_constant(problem))


@pytest.mark.parametrize("scene", [synthetic, explored])
def test_twins_with_two_rewards_are_named(scene):
    problem = scene(50, function_class=lipopt.Lipschitz(1.0))
    twin = problem.data[[17]]
    other = lipopt.Transitions(twin.states, twin.actions, twin.rewards + 0.1, twin.next_states, discrete_actions=False)
    with pytest.raises(lipopt.AssumptionError, match="No constant fits") as caught:
        lipopt.smallest_consistent_constant(problem.replace(data=problem.data + other))
    assert sorted(caught.value.rows) == [17, 50]
