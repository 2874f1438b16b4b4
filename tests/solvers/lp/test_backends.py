import math
import pickle
from dataclasses import replace

import cvxpy
import numpy as np
import pytest
from cvxpy.reductions.solvers.conic_solvers.scipy_conif import SCIPY
from support.outside import backend
from support.systems import SYNTHETIC, close, ends, regulator, synthetic

import lipopt
from lipopt.certificates.duality.check import ConeProgram
from lipopt.certificates.duality.cones import Exponential, SecondOrder
from lipopt.certificates.duality.ray import is_ray
from lipopt.system.build import build_system
from lipopt.testing import random_problem

LINEAR = ["HIGHS", "CLARABEL", "SCIPY", "SCIP", "GLPK", "CBC"]


def quadratic_features(points):
    s, a = points.T
    return np.column_stack([s**0, s, a, s**2, a**2, s * a])


def near_quadratic(points, values):
    return [cvxpy.norm(values - quadratic_features(points) @ cvxpy.Variable(6)) <= 1.0]


def near_convex_quadratic(points, values):
    curvature = cvxpy.Variable((2, 2), PSD=True)
    bowl = cvxpy.sum(cvxpy.multiply(points @ curvature, points), axis=1)
    fitted = bowl + points @ cvxpy.Variable(2) + cvxpy.Variable()
    return [cvxpy.abs(values - fitted) <= 1.0, cvxpy.trace(curvature) <= 3]


def soft_maximum(points, values):
    return [cvxpy.log_sum_exp(cvxpy.hstack([values, -values])) <= 9.0]


@pytest.mark.parametrize("name", LINEAR)
def test_every_form_agrees_with_min_plus(name):
    for seed in range(5):
        system = build_system(random_problem(seed))
        fast = [side.bound for side in lipopt.MinPlus().solve_sides(system)]
        is_graph = not system.discounted and all(queries.single for _, queries in system.query_sets())
        for form in ["reduced"] + ["path"] * is_graph:
            sides = lipopt.LP(form, backend=backend(name)).solve_sides(system)
            assert [side.bound for side in sides] == close(fast)
            assert all(side.converged for side in sides)


@pytest.mark.parametrize("name", LINEAR)
def test_duals_are_checked_on_generated_rows(name):
    problem = synthetic(20, function_class=lipopt.Lipschitz(2.2) & lipopt.Smooth(2.05))
    bounds = lipopt.solve(problem, lipopt.LP(backend=backend(name).lower()))
    assert bounds.converged
    assert ends(bounds) == close(ends(lipopt.solve(problem, "lp")))
    assert bounds.sides[1].statistics["rows"] < lipopt.formulate(problem).matrix.shape[0] / 3
    assert lipopt.verify(pickle.loads(pickle.dumps(bounds)), "certificate").valid


@pytest.mark.parametrize("name", LINEAR)
def test_refutations_and_infinite_bounds_are_proved(name):
    solver = lipopt.LP(backend=backend(name))
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(synthetic(15, function_class=lipopt.Lipschitz(0.3), bellman="equality"), solver)
    free = lipopt.solve(synthetic(6, function_class=lipopt.Convex()).replace(initial_states=[[9.0]]), solver)
    assert free.upper == math.inf
    assert free.converged


@pytest.mark.parametrize("constraints", [near_quadratic, near_convex_quadratic, soft_maximum])
def test_cones_go_to_another_solver(constraints):
    problem = synthetic(8, function_class=lipopt.CustomClass(constraints))
    bounds = lipopt.solve(problem, lipopt.LP(backend="SCS", tol=1e-4))
    assert ends(bounds) == pytest.approx(ends(lipopt.solve(problem)), rel=1e-4)
    assert lipopt.verify(bounds, "certificate").valid


@pytest.mark.parametrize("name", ["HIGHS", "SCIPY"])
def test_a_solver_without_cones_says_so(name):
    with pytest.raises(lipopt.InputError, match=f"{name} cannot take"):
        lipopt.solve(synthetic(8, function_class=lipopt.KernelBall(1.5, 30.0)), lipopt.LP(backend=name))


def test_verify_runs_the_backend_that_it_is_given(monkeypatch):
    calls = []
    solve = SCIPY.solve_via_data
    monkeypatch.setattr(SCIPY, "solve_via_data", lambda *given, **more: calls.append(1) or solve(*given, **more))
    bounds = lipopt.solve(regulator(15))
    assert lipopt.verify(bounds, backend="SCIPY").tight
    assert calls
    with pytest.raises(lipopt.VerificationError):
        lipopt.verify(replace(bounds, upper=bounds.upper - 1e-3), "lp", backend="SCIPY")


def corrupt(monkeypatch, change):
    solve = SCIPY.solve_via_data

    def lying(*given, **more):
        found = solve(*given, **more)
        change(found)
        return found

    monkeypatch.setattr(SCIPY, "solve_via_data", lying)


@pytest.mark.parametrize("bellman", ["auto", "equality"])
def test_wrong_values_cost_only_width(bellman, monkeypatch):
    honest = lipopt.solve(synthetic(8, bellman=bellman))
    corrupt(monkeypatch, lambda found: found.update(x=0.9 * found.x) if found.success else None)
    assert lipopt.LP(backend="SCIPY").solve(honest.system).bound >= honest.upper - 1e-6


@pytest.mark.parametrize("status", [2, 3], ids=["infeasible", "unbounded"])
def test_a_false_status_is_not_believed(status, monkeypatch):
    corrupt(monkeypatch, lambda found: found.update(status=status))
    problem = synthetic(8, function_class=lipopt.Residual(SYNTHETIC.q, lipopt.Smooth(1.0)))
    bounds = lipopt.solve(problem, lipopt.LP(backend="SCIPY"))
    assert ends(bounds) == [-math.inf, math.inf]
    assert not bounds.converged


def test_a_ray_must_rise_and_meet_no_limit():
    def program(matrix, upper, cones=()):
        free = np.full(2, np.inf)
        lower = np.full(len(upper), -np.inf)
        return ConeProgram(np.array([1.0, 0]), np.array(matrix), lower, np.array(upper), -free, free, np.ones(2), cones)

    wedge = program([[1.0, -1.0]], [5.0])
    assert is_ray(wedge, np.array([1.0, 1.0]))
    for direction in ([1.0, 0.999], [0.0, 1.0], [-1.0, 0.0], [0.0, 0.0], [1e-9, 0.0], [math.nan, 1.0]):
        assert not is_ray(wedge, np.array(direction))
    cone = program([[0.0, -1.0], [-1.0, 0.0]], [0.0, 0.0], (SecondOrder(2),))
    assert is_ray(cone, np.array([1.0, 1.0]))
    assert not is_ray(cone, np.array([1.0, 0.9]))
    growth = program([[-1.0, 0.0], [-1.0, 0.0], [0.0, -1.0]], [0.0] * 3, (Exponential(3),))
    assert is_ray(growth, np.array([1.0, 2.72]))
    assert not is_ray(growth, np.array([1.0, 2.71]))


def test_a_time_limit_gives_a_valid_interval():
    problem = synthetic(60, bellman="equality", reward_range=(-3, 3))
    early = lipopt.solve(problem, lipopt.LP(backend="SCS", time_limit=0.02))
    best = lipopt.solve(problem)
    assert early.lower <= best.lower + 1e-6
    assert early.upper >= best.upper - 1e-6


def test_bad_backends():
    for name in ("nonesuch", 3):
        with pytest.raises(lipopt.InputError, match=r"installed.*CLARABEL"):
            lipopt.LP(backend=name)
    with pytest.raises(lipopt.InputError, match="backend"):
        lipopt.verify(lipopt.solve(synthetic(5)), "certificate", backend="SCS")


def test_verify_takes_a_backend_to_the_reach_solver(monkeypatch):
    bounds = lipopt.solve(regulator(20, horizon=2), lipopt.Reach(nodes=200))
    assert lipopt.verify(bounds, backend="scipy").optimum == close(lipopt.verify(bounds, "lp").optimum)
    corrupt(monkeypatch, lambda found: found.update(status=4))
    with pytest.raises(lipopt.SolverError, match="SCIPY"):
        lipopt.verify(bounds, backend="SCIPY")
