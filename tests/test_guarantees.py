"""What must hold for every log: validity, monotonicity, invariance, and the papers' width theorems."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reference import euclidean, joined, sum_of_norms, system_slopes
from support.systems import STARTS, World, changed, close, ends, holds, regulator

import lipopt
from lipopt.testing import Regulator

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


@st.composite
def cases(draw):
    """A world, and a problem on it whose class holds."""
    world = World(draw(st.integers(1, 5)), draw(st.integers(1, 2)), draw(st.integers(0, 999)))
    given = world.log(draw(st.integers(2, 60))), world.policy, world.states(draw(st.integers(1, 3)))
    options = {
        "gamma": draw(st.sampled_from([0.0, 0.5, 0.9])),
        "function_class": lipopt.Lipschitz(2.2),
        "reward_range": draw(st.sampled_from([None, (-1, 1)])),
    }
    horizon = draw(st.none() | st.integers(1, 6))
    if horizon is None:
        return world, lipopt.Discounted(*given, **options)
    return world, lipopt.FiniteHorizon(*given, horizon=horizon, **options)


def within(inner, outer):
    tolerance = 1e-6 * max(1, outer.width)
    return outer.lower - tolerance <= inner.lower <= inner.upper <= outer.upper + tolerance


@quick
@given(cases(), st.sampled_from([lipopt.MinPlus(), lipopt.MinPlus(time_limit=0), lipopt.ValueIteration(max_iter=1)]))
def test_the_truth_is_inside_however_early_the_solver_stops(case, solver):
    world, problem = case
    truth = world.value(problem.initial_states, problem.gamma, problem.steps).mean()
    assert holds(lipopt.solve(problem, solver), truth)


@quick
@given(cases())
def test_more_data_and_stronger_assumptions_never_widen(case):
    _, problem = case
    bounds = lipopt.solve(problem)
    for weaker in (
        {"data": problem.data[: len(problem.data) // 2]},
        {"function_class": lipopt.Lipschitz(3)},
        {"reward_range": None},
        {"noise": lipopt.Noise(reward=0.01, state=0.01)},
    ):
        assert within(bounds, lipopt.solve(problem.replace(**weaker)))


@quick
@given(cases())
def test_the_order_and_repeats_of_rows_change_nothing(case):
    world, problem = case
    rows = world.rng.permutation(len(problem.data) + 9) % len(problem.data)
    assert ends(lipopt.solve(problem.replace(data=problem.data[rows]))) == close(ends(lipopt.solve(problem)))


def in_units(problem, policy, reward, length):
    data, span = problem.data, problem.reward_range
    lengths = {name: getattr(data, name) * length for name in ("states", "actions", "next_states")}
    return problem.replace(
        data=changed(data, rewards=data.rewards * reward, **lengths),
        policy=lambda states: policy(states / length) * length,
        initial_states=problem.initial_states * length,
        function_class=problem.function_class.scaled(reward / length),
        reward_range=span and (span[0] * reward, span[1] * reward),
    )


@pytest.mark.parametrize(("reward", "length"), [(1e-9, 1), (1e9, 1), (1, 1e-9), (1, 1e9), (1e-100, 1e50)])
def test_units_change_nothing(solve, reward, length):
    world = World(3)
    options = {"gamma": 0.99, "function_class": lipopt.Lipschitz(2.2), "reward_range": (-1, 1)}
    problem = lipopt.Discounted(world.log(150), world.policy, world.states(3), **options)
    scaled = in_units(problem, world.policy, reward, length)
    assert np.array(ends(solve(scaled))) / reward == close(ends(solve(problem)))
    with pytest.raises(lipopt.AssumptionError):
        solve(scaled.replace(function_class=scaled.function_class.scaled(0.1)))


@quick
@given(cases())
def test_width_is_within_tangs_bound(case):
    world, problem = case
    states = np.vstack([problem.data.next_states, problem.initial_states])
    radius = euclidean(np.hstack([states, world.policy(states)]), joined(problem.data)).min(axis=1).max()
    assert lipopt.solve(problem).width <= 2 * 2.2 * radius / (1 - problem.gamma) * (1 + 1e-9)


def test_width_falls_with_the_covering_radius_as_fonteneau_proves():
    system, widths = Regulator(), []
    constant = sum(max(system_slopes((0.8, 0.3), (1, 0.25), 0.5, 1.0, steps)) for steps in range(1, 6))
    for side in (4, 8, 16):
        grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, side)] * 2), axis=2).reshape(-1, 2)
        problem = regulator(data=system.transitions(grid[:, :1], grid[:, 1:]))
        states = np.vstack([problem.data.next_states, STARTS])
        radius = sum_of_norms(1)(np.hstack([states, system.policy(states)]), grid).min(axis=1).max()
        widths.append(lipopt.solve(problem).width)
        assert widths[-1] <= 2 * constant * radius
    assert widths[2] < widths[0] / 3


def test_a_logged_run_of_the_policy_gives_its_return_exactly(solve):
    data = Regulator().log(5, exploration=0.0, episode_steps=5)
    for dynamics in (0.8, 1e200):
        constants = lipopt.LipschitzSystem(dynamics, 1)
        bounds = solve(regulator(data=data, initial_states=data.states[:1], function_class=constants))
        assert ends(bounds) == close([data.rewards.sum()] * 2)
