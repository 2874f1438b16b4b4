"""Convexity as blends of values, against convexity as tangent rows."""

import numpy as np
import pytest
from support.systems import ends, holds

import lipopt
from lipopt.formulations import point_value
from lipopt.formulations.separation.convex import HullRows

SHAPES = {
    "uniform": lambda x, rng: x,
    "grid": lambda x, rng: np.round(2 * x) / 2,
    "flat": lambda x, rng: x[:, :1] + 0 * x,
    "twins": lambda x, rng: np.round(x) + 1e-7 * x,
    "decay": lambda x, rng: x * 0.6 ** rng.integers(0, 100, (len(x), 1)),
}


def bent_problem(seed, shape):
    """A problem whose Q is convex or concave, and its true return."""
    rng = np.random.default_rng(seed)
    dims, rows, sign, labels = rng.integers(1, 4), 30, rng.choice([-1, 1]), bool(rng.random() < 0.3)
    slope, unit = rng.normal(size=dims + 1), rng.choice([1e-9, 1, 1e9])

    def q(s, a):
        x = np.hstack([s, a])
        return unit * (sign * np.sqrt(0.1 + (x**2).sum(axis=1)) + x @ slope)

    def policy(s):
        return 1.0 * (s[:, :1] > 0) if labels else 0.5 * s[:, :1]

    states, following = (SHAPES[shape](rng.uniform(-size, size, (rows, dims)), rng) for size in (1, 0.6))
    actions = rng.integers(2, size=(rows, 1)) if labels else policy(states) + rng.uniform(-0.5, 0.5, (rows, 1))
    _, firsts, twins = np.unique(np.hstack([states, actions]), axis=0, return_index=True, return_inverse=True)
    following = following[firsts[twins]]
    rewards = q(states, actions) - 0.8 * q(following, policy(following))
    function_class = lipopt.Convex() if sign > 0 else lipopt.Concave()
    if rng.random() < 0.6:
        function_class &= lipopt.Lipschitz(unit * (1 + np.linalg.norm(slope)))
    data, starts = lipopt.Transitions(states, actions, rewards, following, None, labels), following[:2] / 2
    problem = lipopt.Discounted(data, policy, starts, gamma=0.8, function_class=function_class)
    return problem, q(starts, policy(starts)).mean()


def use_blends(monkeypatch):
    """Give a small program the family of rows that a large one gets."""
    monkeypatch.setattr(point_value, "TangentRows", HullRows)


def assert_blends_match_tangents(problem, truth, monkeypatch):
    tangents = lipopt.solve(problem)
    use_blends(monkeypatch)
    blends, size = lipopt.solve(problem), np.abs(problem.data.rewards).max()
    assert blends.converged
    assert blends.lower <= truth <= blends.upper
    assert ends(blends) == pytest.approx(ends(tangents), rel=2e-6, abs=2e-6 * size)


@pytest.mark.parametrize("shape", ["uniform", "grid", "flat"])
@pytest.mark.parametrize("seed", range(4))
def test_blends_give_the_bounds_of_tangent_rows(seed, shape, monkeypatch):
    assert_blends_match_tangents(*bent_problem(seed, shape), monkeypatch)


@pytest.mark.parametrize("shape", ["twins", "decay"])
@pytest.mark.parametrize("seed", range(4))
def test_blends_cover_the_truth_where_points_nearly_coincide(seed, shape, monkeypatch):
    use_blends(monkeypatch)
    problem, truth = bent_problem(seed, shape)
    bounds = lipopt.solve(problem)
    assert bounds.lower <= truth <= bounds.upper


def test_a_point_whose_blend_is_not_found_gets_tangent_rows(monkeypatch):
    tangents = []

    class Noting(HullRows):
        def violated(self, trial):
            rows = super().violated(trial)
            tangents.extend(rows.keys[rows.keys >= 0])
            return rows

    monkeypatch.setattr(point_value, "TangentRows", Noting)
    for seed in range(4):
        problem, truth = bent_problem(seed, "decay")
        assert holds(lipopt.solve(problem), truth)
    assert tangents


def test_blends_refute_the_wrong_shape(monkeypatch):
    use_blends(monkeypatch)
    states = np.linspace(-1, 1, 9)[:, None]
    data = lipopt.Transitions(states, 0 * states + 0.5, -(states[:, 0] ** 2), states, np.ones(9, bool))
    problem = lipopt.Discounted(data, lambda s: 0 * s + 0.5, [[0.1]], gamma=0.5, function_class=lipopt.Convex())
    with pytest.raises(lipopt.AssumptionError) as caught:
        lipopt.solve(problem)
    assert len(caught.value.rows) == 3


def test_a_flat_smooth_class_keeps_its_gradient_limit_in_the_metrics_own_axes():
    # With no curvature the rows look like convexity's, for which a thin cloud would be stretched.
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, 12)
    actions = 0.5 * states + 1e-5 * rng.normal(size=12)
    data = lipopt.Transitions(states, actions, actions - 0.5 * states, states)
    flat = lipopt.Lipschitz(1.2) & lipopt.Smooth(0.0)
    problem = lipopt.Discounted(data, lambda s: 0.5 * s, [0.0], gamma=0.0, function_class=flat)
    program = lipopt.formulate(problem, form="reduced")
    gradient = program.columns["start_gradient"]
    offsets = program.matrix[program.rows["start_smooth"]][:, gradient].toarray()
    assert program.upper[gradient].tolist() == [1.2, 1.2]
    np.testing.assert_allclose(np.abs(offsets), np.abs(np.column_stack([states, actions])))
