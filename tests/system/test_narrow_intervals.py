"""Intervals as narrow as their log's rounding."""

import numpy as np
import pytest

import lipopt
from lipopt.testing import Synthetic


@pytest.mark.parametrize("store", [np.float32, lambda values: np.round(values, 6)], ids=["single", "printed"])
@pytest.mark.parametrize("gamma", [0.9, 0.9999])
def test_a_rounded_on_policy_log_still_holds_the_real_return(store, gamma):
    system = Synthetic(gamma)
    for seed in range(10):
        log = system.log(120, seed, exploration=0.0, episode_steps=60)
        data = lipopt.Transitions(*map(store, (log.states, log.actions, log.rewards, log.next_states)))
        starts = data.states[[0, 60]]
        bounds = lipopt.solve(
            lipopt.Discounted(data, system.policy, starts, gamma=gamma, function_class=lipopt.Lipschitz(2.0))
        )
        assert bounds.lower <= system.value(starts).mean() <= bounds.upper


def test_the_solve_with_generous_slack_gets_only_the_time_that_is_left():
    data = lipopt.Transitions([1.0, 1.0 + 2**-52], [0, 0], [1.0, 1.0 + 2**-30], [1.0, 1.0])
    problem = lipopt.Discounted(data, np.zeros_like, [1.0], gamma=0.0, function_class=lipopt.Lipschitz(1e6))
    limits = []

    class Noting(lipopt.MinPlus):
        def solve_sides(self, system, earlier=None):
            limits.append(self.time_limit)
            return super().solve_sides(system, earlier)

    bounds = lipopt.solve(problem, Noting(time_limit=1000))
    assert bounds.rounding
    assert bounds.solver.time_limit == limits[0] == 1000 > limits[1]


def test_round_numbers_count_as_exact():
    states = 0.5 ** np.arange(20)
    log = lipopt.Transitions(states, -states, states, states / 2)
    problem = lipopt.Discounted(log, np.negative, [1.0], gamma=0.5, function_class=lipopt.Lipschitz(2.0))
    assert lipopt.solve(problem).width < 1e-10


@pytest.mark.parametrize("slope", [0.3, 0.7, 1.9])
def test_a_log_that_decays_into_underflow_is_not_refuted(slope):
    states = 1e-318 * 0.6 ** np.arange(30) * (-1) ** np.arange(30)
    log = lipopt.Transitions(states, np.zeros(30), slope * states, -0.6 * states)
    exact = lipopt.Lipschitz(slope / (1 + 0.999 * 0.6))
    bounds = lipopt.solve(lipopt.Discounted(log, np.zeros_like, [1.0], gamma=0.999, function_class=exact))
    assert bounds.lower <= exact.constant <= bounds.upper
