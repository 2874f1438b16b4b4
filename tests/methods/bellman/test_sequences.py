"""The sequence of rows behind a finite horizon's bound."""

import numpy as np
import pytest
from support.systems import REGULATOR, SYNTHETIC

import lipopt


def test_a_sequences_score_carries_the_slack_of_its_own_start():
    def spread(states):
        return np.where(states > 0, 1.0, 0.0)

    starts = np.array([[-0.5], [0.5]])
    policy = lipopt.Gaussian(np.zeros_like, spread, atoms=1)
    data = REGULATOR.transitions(starts, 0 * starts)
    problem = lipopt.FiniteHorizon(
        data, policy, starts, horizon=1, function_class=lipopt.Lipschitz(1.0, lipopt.SumOfNorms([1, 0.25]))
    )
    truth = REGULATOR.reward(np.full((100_000, 1), 0.5), np.random.default_rng(0).normal(size=(100_000, 1))).mean()
    assert truth - 0.01 < lipopt.score_sequence(problem, [1], "lower", start=1) <= truth


def test_a_blend_is_not_passed_off_as_a_sequence():
    smooth = lipopt.Lipschitz(9.0) & lipopt.Smooth(9.0)
    problem = lipopt.FiniteHorizon(SYNTHETIC.log(200), SYNTHETIC.policy, [0.1], horizon=2, function_class=smooth)
    with pytest.raises(lipopt.InputError, match="blends several rows"):
        lipopt.solve(problem).best_sequence()
