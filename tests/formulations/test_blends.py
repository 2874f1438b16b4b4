"""Convexity and smoothness as blends of values, against the same as tangent rows."""

import numpy as np
import pytest
from support.systems import ends, holds

import lipopt
from lipopt.errors import SolverError
from lipopt.formulations import point_value
from lipopt.formulations.separation.blends import BlendRows
from lipopt.system.build import build_system
from lipopt.testing import Synthetic

SHAPES = {
    "uniform": lambda x, rng: x,
    "grid": lambda x, rng: np.round(2 * x) / 2,
    "flat": lambda x, rng: x[:, :1] + 0 * x,
    "twins": lambda x, rng: np.round(x) + 1e-7 * x,
    "decay": lambda x, rng: x * 0.6 ** rng.integers(0, 100, (len(x), 1)),
}


def bent_problem(seed, shape, smooth=False, unit=None):
    """A problem whose Q is smooth, and convex or concave, and its true return."""
    rng = np.random.default_rng(seed)
    dims, rows, sign, labels = rng.integers(1, 4), 30, rng.choice([-1, 1]), bool(rng.random() < 0.3)
    slope = rng.normal(size=dims + 1)
    unit = unit or rng.choice([1e-9, 1, 1e9])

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
    if smooth:
        function_class = lipopt.Smooth(unit * 0.1**-0.5)
    if rng.random() < 0.6:
        function_class &= lipopt.Lipschitz(unit * (1 + np.linalg.norm(slope)))
    data, starts = lipopt.Transitions(states, actions, rewards, following, None, labels), following[:2] / 2
    problem = lipopt.Discounted(data, policy, starts, gamma=0.8, function_class=function_class)
    return problem, q(starts, policy(starts)).mean()


def use_blends(monkeypatch):
    """Give a small program the family of rows that a large one gets."""
    monkeypatch.setattr(point_value, "TangentRows", BlendRows)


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


@pytest.mark.parametrize("shape", ["uniform", "grid", "flat"])
@pytest.mark.parametrize("seed", range(4))
def test_smooth_blends_give_the_optimum_of_the_whole_program(seed, shape, monkeypatch):
    plain, truth = bent_problem(seed, shape, smooth=True, unit=1.0)
    programs = (lipopt.formulate(plain, side=side, form="points") for side in ("lower", "upper"))
    whole = [program.to_cvxpy().solve("HIGHS") for program in programs]
    use_blends(monkeypatch)
    for unit in (1e-9, 1e9):
        bounds = lipopt.solve(bent_problem(seed, shape, smooth=True, unit=unit)[0], "lp")
        assert bounds.converged
        assert bounds.lower <= unit * truth <= bounds.upper
        assert np.divide(ends(bounds), unit) == pytest.approx(whole, rel=2e-6, abs=2e-6)


@pytest.fixture(scope="module")
def large():
    """A smooth problem of about the least size that gets blends, and its bounds."""
    system = Synthetic()
    smooth = lipopt.Lipschitz(4.0) & lipopt.Smooth(4.1)
    problem = lipopt.FiniteHorizon(system.log(60), system.policy, [0.1], horizon=9, gamma=0.95, function_class=smooth)
    assert is_blended(problem)
    return problem, lipopt.solve(problem, "lp")


def is_blended(problem):
    return isinstance(point_value.point_values(build_system(problem)).families["smooth_t1"], BlendRows)


def test_a_proof_from_smooth_blends_is_made_of_tangent_rows(large, tmp_path):
    _, bounds = large
    assert lipopt.verify(bounds, "certificate").proven == pytest.approx(ends(bounds), rel=1e-7)
    assert "smooth_t1" in bounds.dual_table()["block"]
    bounds.save(tmp_path / "proof.npz")
    assert ends(lipopt.load_bounds(tmp_path / "proof.npz")) == pytest.approx(ends(bounds), rel=1e-7)


def test_where_smooth_blends_fail_the_tangent_rows_take_over(large, monkeypatch):
    def fail(self, trial):
        raise SolverError("Lost in rounding.")

    problem, bounds = large
    monkeypatch.setattr(BlendRows, "violated", fail)
    retried = lipopt.solve(problem, "lp")
    assert retried.converged
    assert ends(retried) == pytest.approx(ends(bounds), rel=2e-6)


def test_a_log_that_settles_keeps_the_gradients_of_a_smooth_class(large):
    problem, _ = large
    data = problem.data
    shrink = 0.5 ** np.maximum(np.arange(len(data)) - 30, 0)[:, None]
    settling = lipopt.Transitions(shrink * data.states, shrink * data.actions, data.rewards, data.next_states)
    assert not is_blended(problem.replace(data=settling))


@pytest.mark.parametrize("shape", ["twins", "decay"])
@pytest.mark.parametrize("seed", range(4))
def test_blends_cover_the_truth_where_points_nearly_coincide(seed, shape, monkeypatch):
    use_blends(monkeypatch)
    problem, truth = bent_problem(seed, shape)
    bounds = lipopt.solve(problem)
    assert bounds.lower <= truth <= bounds.upper


def test_a_point_whose_blend_is_not_found_gets_tangent_rows(monkeypatch):
    tangents = []

    class Noting(BlendRows):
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
