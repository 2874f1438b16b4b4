"""A result in place of a problem."""

import pytest
from support.systems import explored, synthetic

import lipopt


def test_a_result_stands_for_its_problem():
    problem = explored(60)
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
