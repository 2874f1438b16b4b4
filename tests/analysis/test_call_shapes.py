"""Results in place of problems, and what must carry over from them."""

import numpy as np
import pytest
from support.scenes import CONSTANTS, REGULATOR, SYNTHETIC, regulator, regulator_log, synthetic

import lipopt


def test_a_result_stands_for_its_problem():
    problem = regulator(60)
    bounds = lipopt.solve(problem)
    assert lipopt.sensitivity(bounds, [1]).upper[0] == bounds.upper
    assert lipopt.compare({"a": bounds, "b": problem})["a"].lower == bounds.lower
    assert lipopt.cautious_plan(bounds).lower == lipopt.cautious_plan(problem).lower
    assert lipopt.optimal_value_bounds(bounds, actions=2).upper == lipopt.optimal_value_bounds(problem, actions=2).upper


def test_a_fitted_constant_or_a_population_does_not_pass_for_a_problem():
    raised = lipopt.raise_until_uncrossed(synthetic(60, function_class=lipopt.Lipschitz(0.1)))
    population = lipopt.solve(synthetic(60, reward_range=(-9, 9))).for_population()
    for bounds in (raised, population):
        with pytest.raises(lipopt.InputError, match="must come from solve"):
            lipopt.compare({"a": bounds, "b": synthetic(60)})


def test_a_discounted_problem_gives_a_plan_of_a_stated_length():
    finite = regulator(60, gamma=0.9)
    endless = lipopt.Discounted(finite.data, finite.policy, finite.initial_states, gamma=0.9, function_class=CONSTANTS)
    assert lipopt.cautious_plan(endless, horizon=6).lower == lipopt.cautious_plan(finite).lower
    with pytest.raises(lipopt.InputError, match="no argument 'gama'"):
        lipopt.cautious_plan(regulator_log(9), [0], horizon=2, function_class=CONSTANTS, gama=0.5)


@pytest.mark.parametrize("actions", [2, np.array(2), {0, 1}, range(2), [[1], [0]]], ids=repr)
def test_ways_to_list_actions(actions):
    assert lipopt.optimal_value_bounds(regulator(20), actions=actions).actions.tolist() == [[0], [1]]


def test_a_concise_subset_keeps_the_word_that_its_constant_was_fitted():
    raised = lipopt.raise_until_uncrossed(synthetic(60, function_class=lipopt.Lipschitz(0.1)))
    assert "not guaranteed" in str(lipopt.influence(raised).concise())


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_concise_subset_keeps_the_slack_for_a_rounded_log(horizon):
    # The start is logged at the policy's fixed point, so one row decides, and one row does not look rounded.
    states = np.append(0.25, np.random.default_rng(0).uniform(-1, 1, 40))[:, None]
    rewards = np.cos(states[:, 0])
    data = lipopt.Transitions(states, 0 * states, rewards.astype(np.float32), 0.5 * states + 0.125)
    options = {"gamma": 0.5, "function_class": lipopt.Lipschitz(2.0)}
    if horizon is None:
        problem, truth = lipopt.Discounted(data, np.zeros_like, [0.25], **options), 2 * rewards[0]
    else:
        problem = lipopt.FiniteHorizon(data, np.zeros_like, [0.25], horizon=horizon, **options)
        truth = 1.75 * rewards[0]
    bounds = lipopt.solve(problem)
    concise = lipopt.influence(bounds).concise()
    assert len(concise.problem.data) == 1
    assert concise.lower <= truth <= concise.upper
    assert concise.width == pytest.approx(bounds.width, rel=1e-3)
    assert lipopt.verify(concise).valid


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


def test_the_summary_counts_the_rows_that_were_dropped():
    steps = lipopt.Transitions.from_steps([0, 1, 9, 10], [0.5] * 4, [1] * 4, truncated=[0, 1, 0, 1])
    problem = lipopt.Discounted(steps, np.zeros_like, [0], gamma=0.5, function_class=lipopt.Lipschitz(1.0))
    assert "(no next state: 2)" in " ".join(str(lipopt.solve(problem)).split())
    assert "left out" not in str(lipopt.solve(synthetic(20)))
