"""Bounds that rest on duals: in any units, on nearly singular programs, and under `verify`."""

import pickle
from dataclasses import replace
from functools import cache

import clarabel
import cvxpy
import highspy
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.systems import SYNTHETIC, ends, regulator, synthetic, with_rewards

import lipopt
from lipopt import VerificationError, verify
from lipopt.certificates.duality.certificate import DualCertificate


def quadratic(s, a):
    return (0.5 * s**2 + 0.4 * a**2 + 0.1 * s * a)[:, 0]


def monomials(s, a):
    return np.hstack([np.ones_like(s), s, a, s * s, s * a, a * a])


def interpolation(points, values, units, reward, least=0.5, most=1.5):
    """Taylor, Hendrickx and Glineur's conditions for a smooth, strongly convex function."""
    gradients = cvxpy.Variable(points.shape)
    i, j = np.nonzero(~np.eye(len(points), dtype=bool))
    step = (points[i] - points[j]) / units
    turn = (gradients[i] - gradients[j]) @ np.diag(units)
    gap = cvxpy.sum(cvxpy.square(turn), axis=1) / (most * reward) + least * reward * (step**2).sum(axis=1)
    gap -= 2 * least / most * cvxpy.sum(cvxpy.multiply(turn, step), axis=1)
    rise = values[i] - values[j] - cvxpy.sum(cvxpy.multiply(gradients[j], points[i] - points[j]), axis=1)
    return [rise >= gap / (2 * (1 - least / most))]


def convex(points, values):
    gradients = cvxpy.Variable(points.shape)
    i, j = np.nonzero(~np.eye(len(points), dtype=bool))
    return gradients, values[i] - values[j] >= cvxpy.sum(cvxpy.multiply(gradients[j], points[i] - points[j]), axis=1)


def linear(points, values, units, reward):
    gradients, tangents = convex(points, values)
    return [tangents, cvxpy.abs(gradients) @ units <= 3 * reward]


def exponential(points, values, units, reward):
    return [convex(points, values)[1], cvxpy.log_sum_exp(values / reward) <= np.log(len(points)) + 0.4]


def power(points, values, units, reward):
    heights = cvxpy.Variable(len(points))
    cones = cvxpy.PowCone3D(heights, np.full(len(points), reward), values, 0.4)
    return [convex(points, values)[1], cones, cvxpy.mean(heights) <= 0.2 * reward]


def semidefinite(points, values, units, reward):
    hessian = cvxpy.Variable((2, 2), PSD=True)
    z = points - points[0]
    model = cvxpy.sum(cvxpy.multiply(z @ hessian, z), axis=1) + z @ cvxpy.Variable(2) + cvxpy.Variable()
    return [
        cvxpy.abs(values - model) <= 0.05 * reward,
        np.diag(units) @ hessian @ np.diag(units) << 0.6 * reward * np.eye(2),
    ]


CUSTOM = {each.__name__: each for each in (interpolation, linear, exponential, power, semidefinite)}
KINDS = [*CUSTOM, "convex", "smooth", "features", "kernel"]


def restated(kind, units=(1, 1), origin=(0, 0), reward=1):
    """One problem in other units, with its class restated to match."""
    units, origin = np.array(units, float), np.array(origin, float)
    s, a = np.random.default_rng(2).uniform(-1, 1, (2, 15, 1))
    following = 0.8 * s + 0.3 * a
    rewards = reward * (quadratic(s, a) - 0.9 * quadratic(following, -0.5 * following))
    function_class = {
        "convex": lipopt.Convex() & lipopt.Lipschitz(2 * reward, lipopt.Euclidean(1 / units)),
        "smooth": lipopt.Smooth(1.1 * reward, lipopt.Euclidean(1 / units)),
        "features": lipopt.LinearInFeatures(monomials, 0.01 * reward),
        "kernel": lipopt.KernelBall(lambda x, y: np.exp(-cdist(x / units, y / units, "sqeuclidean") / 8), 20 * reward),
    }.get(kind) or lipopt.CustomClass(lambda points, values: CUSTOM[kind](points, values, units, reward))
    data = lipopt.Transitions(
        s * units[0] + origin[0], a * units[1] + origin[1], rewards, following * units[0] + origin[0], None, False
    )
    return lipopt.Discounted(
        data,
        lambda s: -0.5 * (s - origin[0]) / units[0] * units[1] + origin[1],
        [[0.7 * units[0] + origin[0]]],
        gamma=0.9,
        function_class=function_class,
    )


@cache
def solved(kind):
    return lipopt.solve(restated(kind), "lp")


@pytest.mark.parametrize("kind", KINDS)
def test_the_proven_bound_is_the_optimum_of_the_exported_program(kind):
    bounds = solved(kind)
    programs = (lipopt.formulate(bounds.problem, side).to_cvxpy() for side in ("lower", "upper"))
    assert bounds.converged
    assert bounds.lower < quadratic(np.array([[0.7]]), -0.35)[0] < bounds.upper
    # Left to itself, Clarabel stalls on the exponential cones.
    solver, tolerance = ("SCS", 2e-3) if kind == "exponential" else ("CLARABEL", 1e-5)
    assert ends(bounds) == pytest.approx([each.solve(solver) for each in programs], abs=tolerance)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change",
    [{"reward": 1e4}, {"reward": 1e-6}, {"units": (1e9, 1)}, {"units": (1, 1e-9), "origin": (300, 0)}],
    ids=str,
)
def test_units_and_origins_change_nothing(kind, change):
    bounds = lipopt.solve(restated(kind, **change), "lp")
    assert bounds.converged
    assert np.array(ends(bounds)) / change.get("reward", 1) == pytest.approx(ends(solved(kind)), abs=2e-6)


@pytest.mark.parametrize("reward", [1e-6, 1, 1e4])
def test_a_cone_class_that_does_not_fit_is_refuted_in_any_unit(reward):
    too_flat = lipopt.CustomClass(lambda points, values: interpolation(points, values, np.ones(2), reward, 0.1, 0.3))
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(restated("interpolation", reward=reward).replace(function_class=too_flat))


@pytest.mark.parametrize("seed", range(24))
def test_polynomials_along_a_trajectory_that_settles(seed):
    """The points nearly coincide and lie nearly on a line, so that the features and the rows are nearly dependent."""
    rng = np.random.default_rng(seed)
    origin, degree = [(0, 6), (300, 2), (0, 9), (3e4, 2)][seed % 4]
    gamma, exploration = rng.choice([0.9, 0.9999]), rng.choice([0, 1e-7, 0.5])
    powers = [(i, j) for i in range(degree + 1) for j in range(min(3, degree + 1 - i))]
    weights = rng.normal(size=len(powers))

    def features(s, a):
        return np.hstack([s**i * a**j for i, j in powers])

    states, actions = [rng.uniform(-1, 1, 1)], []
    for _ in range(25):
        actions.append(-0.5 * states[-1] + exploration * rng.normal())
        states.append(0.6 * states[-1] + 0.4 * actions[-1])
    s, a, following = np.array(states[:-1]), np.array(actions), np.array(states[1:])
    rewards = (features(s, a) - gamma * features(following, -0.5 * following)) @ weights
    problem = lipopt.Discounted(
        lipopt.Transitions(s + origin, a, rewards, following + origin),
        lambda s: -0.5 * (s - origin),
        s[:1] + origin,
        gamma=gamma,
        function_class=lipopt.LinearInFeatures(features),
    )
    bounds = lipopt.solve(problem)
    assert bounds.lower <= (features(s, -0.5 * s) @ weights)[0] <= bounds.upper
    assert verify(bounds).valid


@pytest.mark.parametrize("kind", [*KINDS, "blends", "horizon"])
def test_a_dual_certificate_is_checked_without_a_solver(kind, monkeypatch):
    if kind == "blends":
        bounds = lipopt.solve(
            synthetic(110, function_class=lipopt.Convex() & lipopt.Lipschitz(9)).replace(data=convex_log(110))
        )
    elif kind == "horizon":
        bounds = pickle.loads(pickle.dumps(lipopt.solve(regulator(10, bellman="equality"))))
    else:
        bounds = solved(kind)
    monkeypatch.delattr(highspy, "Highs")
    monkeypatch.delattr(clarabel, "DefaultSolver")
    assert all(isinstance(each, DualCertificate) for each in bounds.certificate)
    assert verify(bounds, "certificate").proven == pytest.approx(ends(bounds), rel=1e-7, abs=1e-7)
    with pytest.raises(VerificationError, match="upper"):
        verify(replace(bounds, upper=bounds.upper - 1e-5), "certificate")


def convex_log(rows):
    log = SYNTHETIC.log(rows)
    rewards = quadratic(log.states, log.actions) - SYNTHETIC.gamma * quadratic(
        log.next_states, SYNTHETIC.policy(log.next_states)
    )
    return lipopt.Transitions(log.states, log.actions, rewards, log.next_states)


@pytest.mark.parametrize("kind", ["smooth", "kernel"])
def test_a_corrupted_dual_certificate_is_rejected(kind):
    bounds = solved(kind)
    certificate = bounds.certificate.upper
    rows, bellman = certificate.rows, certificate.rows["bellman"]
    for changes in (
        {"rows": {}},
        {"rows": rows | {"bellman": bellman._replace(values=0.99 * bellman.values)}},
        {"rows": rows | {"bellman": bellman._replace(values=np.nan * bellman.values)}},
        {"rows": rows | {"bellman": bellman._replace(keys=bellman.keys + 15)}},
        {"rows": rows | {"bellman": bellman._replace(keys=bellman.keys[::-1])}},
        {"rows": rows | {"invented": bellman}},
        {"cones": np.append(certificate.cones, 1.0)},
        {"sizes": -certificate.sizes},
        {"easing": -1.0},
        {"form": "other"},
    ):
        upper = replace(bounds.sides[1], dual_certificate=replace(certificate, **changes))
        for method in ("auto", "certificate", "lp"):
            with pytest.raises(VerificationError):
                verify(replace(bounds, sides=(bounds.sides[0], upper)), method)
    with pytest.raises(VerificationError):
        verify(replace(bounds, problem=bounds.problem.replace(function_class=bounds.problem.function_class.scaled(2))))


def test_a_residual_is_mentioned_only_where_it_stands():
    assert "dual residual" in " ".join(str(lipopt.solve(synthetic(10, bellman="equality"))).split())
    assert "residual" not in str(lipopt.solve(synthetic(10, bellman="equality", reward_range=(-3, 3))))


@pytest.mark.parametrize("radius", [0, 1e-9, 1, 1e9])
def test_without_rewards_a_cone_sets_the_unit(radius):
    ball = lipopt.CustomClass(lambda points, values: [cvxpy.sum_squares(values) <= radius**2])
    bounds = lipopt.solve(with_rewards(synthetic(12), np.zeros(12), function_class=ball))
    # Only the three initial states are free of the Bellman rows.
    assert bounds.upper == pytest.approx(radius / 3**0.5, rel=1e-6, abs=0 if radius else 1e-4)


@pytest.mark.parametrize("radius", [1e5, 1e9])
def test_a_cone_far_wider_than_the_rewards_is_not_taken_for_unbounded(radius):
    ball = lipopt.CustomClass(lambda points, values: [cvxpy.sum_squares(values) <= radius**2])
    bounds = lipopt.solve(synthetic(12, function_class=ball))
    assert bounds.upper == pytest.approx(radius / 3**0.5, rel=1e-6)
    assert verify(bounds).tight
