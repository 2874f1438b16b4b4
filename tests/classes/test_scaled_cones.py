import cvxpy
import numpy as np
import pytest
from support.systems import affine, synthetic

import lipopt


def near_quadratic(points, values):
    s, a = points.T
    features = np.column_stack([s**0, s, a, s**2, a**2, s * a])
    return [cvxpy.sum_squares(values - features @ cvxpy.Variable(6)) <= 1.0]


def near_concave_quadratic(points, values):
    curvature = cvxpy.Variable((2, 2), PSD=True)
    bowl = cvxpy.sum(cvxpy.multiply(points @ curvature, points), axis=1)
    fitted = points @ cvxpy.Variable(2) + cvxpy.Variable() - bowl
    return [cvxpy.abs(values - fitted) <= 0.005, cvxpy.trace(curvature) <= 5]


def soft_maximum(points, values):
    return [cvxpy.log_sum_exp(cvxpy.hstack([values, -values])) <= 9.0]


def ball_with_a_fact(points, values):
    return [cvxpy.norm(values) <= 40, cvxpy.norm(values[:2] - 6) <= 1]


@pytest.mark.parametrize("constraints", [near_quadratic, near_concave_quadratic, soft_maximum, ball_with_a_fact])
def test_the_floor_of_a_cone_class_parts_refuted_scales_from_the_rest(constraints):
    problem = synthetic(12, function_class=lipopt.CustomClass(constraints))
    floor = lipopt.smallest_consistent_constant(problem)
    assert floor.converged
    lipopt.solve(problem.replace(function_class=problem.function_class.scaled(1.01 * floor)))
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(problem.replace(function_class=problem.function_class.scaled(0.99 * floor)))


def quadratic_problems(constraints):
    """Two linear policies on a linear system with a quadratic reward, whose Q are concave quadratics."""
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 12, 1))
    data = lipopt.Transitions(states, actions, -(states**2 + 0.1 * actions**2)[:, 0], 0.8 * states + 0.5 * actions)
    function_class = lipopt.CustomClass(constraints)
    return {
        name: lipopt.Discounted(data, affine(gain), [[1.0]], gamma=0.6, function_class=function_class)
        for name, gain in (("firm", -1.0), ("idle", 0.0))
    }


def exactly_concave_quadratic(points, values):
    curvature = cvxpy.Variable((2, 2), symmetric=True)
    return [
        values == -cvxpy.sum(cvxpy.multiply(points @ curvature, points), axis=1),
        curvature >> 0,
        cvxpy.trace(curvature) <= 5,
    ]


def test_compare_searches_the_scales_of_a_semidefinite_class():
    problems = quadratic_problems(near_concave_quadratic)
    comparison = lipopt.compare(problems)
    assert comparison.winner == "firm"
    for factor, winner in ((0.99, "firm"), (1.01, None)):
        wider = problems["firm"].function_class.scaled(factor * comparison.winner_scale)
        scaled = {name: problem.replace(function_class=wider) for name, problem in problems.items()}
        assert lipopt.compare(scaled, find_scale=False).winner == winner


def test_compare_searches_on_where_the_constant_does_not_bind():
    assert lipopt.compare(quadratic_problems(exactly_concave_quadratic)).winner_scale > 1e3
