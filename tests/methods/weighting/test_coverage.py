"""Intervals for random systems hold the true return, and shrink with the log. The benchmarks run more seeds."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.random_systems import (
    HARD_CASES,
    frozen_lake,
    lucky_steps,
    noisy_synthetic,
    reward_is_the_noise,
    treatment,
    whole_log_interval,
)
from support.systems import holds

import lipopt


@pytest.mark.parametrize("estimated", [False, True])
@pytest.mark.parametrize("case", HARD_CASES)
def test_hard_cases_are_covered(case, estimated):
    cases = [HARD_CASES[case](seed, estimated=estimated) for seed in range(4)]
    results = [(lipopt.solve(problem), truth) for problem, truth in cases]
    assert sum(holds(*result) for result in results) >= 4 - estimated
    assert all(bounds.confidence == 0.95 and bounds.width < np.inf for bounds, _ in results)


@pytest.mark.parametrize(
    ("case", "most"),
    [
        (lambda: frozen_lake(30_000, 0), 0.13),
        (lambda: frozen_lake(30_000, 0, estimated=True), 0.05),
        (lambda: noisy_synthetic(10_000, 1), 3.0),
        (
            lambda: noisy_synthetic(
                20_000, 0, function_class=lipopt.Lipschitz(2) & lipopt.Smooth(2.05), estimated=True
            ),
            1,
        ),
        (lambda: treatment(20_000, 0, starts=300, independent=True), 0.21),
    ],
)
def test_intervals_are_narrow(case, most):
    problem, truth = case()
    bounds = lipopt.solve(problem)
    assert holds(bounds, truth)
    assert bounds.width < most
    assert lipopt.solve(problem.replace(data=problem.data[: len(problem.data) // 10])).width > 1.5 * bounds.width


@settings(max_examples=6, derandomize=True, deadline=None, phases=[Phase.generate])
@given(seed=st.integers(0, 99), row=st.integers(250, 990), horizon=st.sampled_from([None, 3]), estimated=st.booleans())
def test_no_weight_sees_its_own_outcome_or_a_later_row(seed, row, horizon, estimated):
    problem = reward_is_the_noise(1000, seed, estimated, horizon)[0]
    data, other = problem.data, reward_is_the_noise(1000, seed + 1)[0].data
    pairs = (
        np.vstack([getattr(data, name)[: row + 1], getattr(other, name)[row + 1 :]]) for name in ("states", "actions")
    )
    outcomes = (
        np.concatenate([getattr(data, name)[:row], getattr(other, name)[row:]]) for name in ("rewards", "next_states")
    )
    changed = problem.replace(data=lipopt.Transitions(*pairs, *outcomes))
    # Starts that are taken from the log give nothing away either.
    results = [lipopt.solve(each.replace(initial_states=each.data.states), check=False) for each in (problem, changed)]
    first, second = (bounds.proof for bounds in results)
    assert first.weights[:, : row + 1].any()
    np.testing.assert_allclose(first.weights[:, : row + 1], second.weights[:, : row + 1], rtol=1e-9, atol=1e-15)
    assert first.rates == pytest.approx(second.rates)


def test_weights_fitted_to_the_whole_log_miss_where_predictable_ones_do_not():
    results = [(whole_log_interval(problem), lipopt.solve(problem)) for problem, _ in map(lucky_steps, range(4))]
    assert sum(low <= 0 <= high for (low, high), _ in results) == 0
    assert all(holds(bounds, 0.0) for _, bounds in results)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("mode", [{}, {"estimated": True}])
def test_the_unit_of_reward_changes_nothing(unit, mode):
    problem = noisy_synthetic(1000, 0, **mode)[0]
    data = problem.data
    scaled = problem.replace(
        data=lipopt.Transitions(data.states, data.actions, data.rewards * unit, data.next_states),
        function_class=lipopt.Lipschitz(2 * unit),
        noise=problem.noise if mode else lipopt.RandomNoise(0.5 * unit, 0.1),
    )
    plain, other = lipopt.solve(problem), lipopt.solve(scaled)
    assert (other.lower / unit, other.upper / unit) == pytest.approx((plain.lower, plain.upper), rel=1e-3)


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 20])
@pytest.mark.parametrize("mode", [{}, {"estimated": True}, {"independent": True}])
def test_the_smallest_logs_give_valid_intervals(rows, mode):
    for problem, truth in (treatment(rows, 0, starts=5, **mode), frozen_lake(rows, 0, **mode | {"independent": False})):
        bounds = lipopt.solve(problem)
        assert holds(bounds, truth)
        assert lipopt.verify(bounds).valid
