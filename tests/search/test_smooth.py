"""The second-order envelope, against linear programs written out here and against known values."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

import lipopt
from lipopt.certificates import Choice
from lipopt.system.build import build_system
from lipopt.testing import Synthetic

SYSTEM = Synthetic()
STARTS = np.linspace(-1, 1, 9)
BOTH = lipopt.Lipschitz(2.0) & lipopt.Smooth(2.05)


def synthetic(rows, seed=0, function_class=BOTH, exploration=0.5, **options):
    log = SYSTEM.log(rows, seed, exploration)
    return lipopt.Discounted(log, SYSTEM.policy, STARTS, gamma=0.95, function_class=function_class, **options)


def best_blend(z, anchors, q, curvature, slope):
    offsets, dims = anchors - z, len(z)
    costs = np.append(q + curvature / 2 * (offsets**2).sum(axis=1), np.full(2 * dims, slope))
    rows = np.block([[offsets.T, np.eye(dims), -np.eye(dims)], [np.ones(len(q)), np.zeros(2 * dims)]])
    blend = linprog(costs, A_eq=rows, b_eq=np.append(np.zeros(dims), 1)).fun
    return min(blend, (q + slope * np.linalg.norm(offsets, axis=1)).min())


def quadratic(dims, shape, seed, labels=False):
    """A problem whose Q has curvature exactly 1 and slope under 8, and its true return."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(dims, dims)))[0]
    hessian = basis * rng.choice([-1, 1], dims) @ basis.T

    def q(states, actions):
        x = np.hstack([states, actions])
        return np.einsum("ki,ij,kj->k", x, hessian, x) / 2 + x[:, 0]

    def policy(states):
        return 1.0 * (states[:, :1] > 0) if labels else 0.5 * states[:, :1]

    states = rng.uniform(-1, 1, (80, dims - 1))
    states = {"uniform": states, "grid": np.round(2 * states) / 2, "flat": states[:, :1] * np.ones(dims - 1)}[shape]
    actions = (
        rng.integers(2, size=(80, 1)) if labels else policy(states) + (shape != "flat") * rng.normal(0, 0.3, (80, 1))
    )
    following, starts = 0.6 * np.roll(states, 1, axis=1) + 0.1 * actions, 0.9 * states[:3]
    log = lipopt.Transitions(states, actions, q(states, actions) - 0.9 * q(following, policy(following)), following)
    problem = lipopt.Discounted(log, policy, starts, gamma=0.9, function_class=lipopt.Lipschitz(8) & lipopt.Smooth(1))
    return problem, q(starts, policy(starts)).mean()


@pytest.mark.parametrize("dims", [2, 4, 9])
@pytest.mark.parametrize("shape", ["uniform", "grid", "flat"])
def test_q_is_the_fixed_point_of_the_best_blends(dims, shape):
    problem, truth = quadratic(dims, shape, seed=dims)
    bounds, data = lipopt.solve(problem), problem.data
    assert bounds.converged
    assert bounds.relaxation == "second-order envelope"
    assert bounds.lower <= truth <= bounds.upper
    q, anchors = bounds.certificate.upper.q[0], np.hstack([data.states, data.actions])
    queries = np.hstack([data.next_states, problem.policy(data.next_states)])[::4]
    envelope = np.array([best_blend(z, anchors, q, 1, 8) for z in queries])
    np.testing.assert_allclose(q[::4], data.rewards[::4] + 0.9 * envelope, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("labels", [False, True])
def test_the_truth_is_inside_with_a_slope_a_range_or_neither(seed, labels):
    problem, truth = quadratic(2 + seed % 3, ("uniform", "grid", "flat")[seed % 3], seed, labels)
    alone = problem.replace(function_class=lipopt.Smooth(1))
    widths = []
    for each in (problem, alone.replace(reward_range=(-9, 9)), alone):
        bounds = lipopt.solve(each)
        assert bounds.converged
        assert bounds.lower <= truth <= bounds.upper
        assert lipopt.verify(bounds, "certificate").valid
        widths.append(bounds.width)
    assert max(widths[:2]) <= widths[2] + 1e-5


def test_it_is_far_narrower_than_lipschitz_alone():
    problem = synthetic(1000)
    smooth, plain = lipopt.solve(problem), lipopt.solve(problem.replace(function_class=lipopt.Lipschitz(2.0)))
    assert plain.lower < smooth.lower <= SYSTEM.value(STARTS).mean() <= smooth.upper < plain.upper
    assert smooth.width < plain.width / 10


def test_points_beyond_the_data_are_extrapolated_to():
    bounds, far = lipopt.solve(synthetic(600, function_class=lipopt.Smooth(2.05))), np.array([-1.5, 1.3, 2.0])
    lower, upper = bounds.value_bounds(far)
    assert np.isfinite([lower, upper]).all()
    assert ((lower <= SYSTEM.value(far)) & (SYSTEM.value(far) <= upper)).all()


def test_extrapolation_does_not_magnify_single_precision():
    log = SYSTEM.log(400, exploration=0.0, episode_steps=20)
    single = lipopt.Transitions(*(np.float32(each) for each in (log.states, log.actions, log.rewards, log.next_states)))
    states = np.linspace(-1, 1, 21)[:, None]
    actions = SYSTEM.policy(states) + 0.05
    lower, upper = lipopt.solve(synthetic(10).replace(data=single)).q_bounds(states, actions)
    assert ((lower <= SYSTEM.q(states, actions)) & (SYSTEM.q(states, actions) <= upper)).all()


def test_a_finite_horizon_and_a_residual_take_blends():
    def baseline(states, actions):
        return SYSTEM.q(states, actions) + 0.1 * np.sin(states[:, 0])

    residual = lipopt.Residual(baseline, lipopt.Lipschitz(0.1) & lipopt.Smooth(0.1))
    near, plain = lipopt.solve(synthetic(300, function_class=residual)), lipopt.solve(synthetic(300))
    assert near.lower <= SYSTEM.value(STARTS).mean() <= near.upper
    assert near.width < plain.width / 5

    loose = lipopt.Lipschitz(4.0)
    finite = lipopt.FiniteHorizon(
        plain.problem.data, SYSTEM.policy, STARTS, horizon=5, gamma=0.95, function_class=loose
    )
    bounds = lipopt.solve(finite.replace(function_class=loose & lipopt.Smooth(5.0)))
    assert bounds.lower <= SYSTEM.simulate(STARTS, 0.95, horizon=5).mean() <= bounds.upper
    assert bounds.width < lipopt.solve(finite).width / 3


def test_gaussian_atoms_cost_only_their_variance():
    noisy = Synthetic(std=0.2)
    problem = synthetic(10).replace(data=noisy.log(800), policy=lipopt.Gaussian(noisy.policy, 0.2, atoms=5))
    bounds = lipopt.solve(problem)
    assert bounds.lower <= noisy.value(STARTS).mean() <= bounds.upper
    assert bounds.width < lipopt.solve(problem.replace(function_class=lipopt.Lipschitz(2.0))).width / 10


def test_too_small_a_curvature_is_refuted():
    with pytest.raises(lipopt.AssumptionError, match="refute"):
        lipopt.solve(synthetic(500, function_class=lipopt.Lipschitz(2.0) & lipopt.Smooth(0.3)))


def test_workers_change_nothing_and_a_time_limit_only_widens():
    problem = synthetic(5000)
    one, three = (lipopt.solve(problem, lipopt.MinPlus(workers=workers)) for workers in (1, 3))
    assert (one.lower, one.upper) == (three.lower, three.upper)
    hurried = lipopt.solve(problem, lipopt.MinPlus(time_limit=0))
    assert not hurried.converged
    assert hurried.lower <= one.lower <= one.upper <= hurried.upper


@pytest.mark.parametrize("damage", ["moved", "light", "negative"])
def test_a_damaged_blend_fails_verification(damage):
    bounds = lipopt.solve(synthetic(200))
    lower, upper = bounds.sides
    choice = upper.certificate.successors[0]
    weights = {
        "moved": np.roll(choice.blend.weights, 1, axis=1),
        "light": 0.99 * choice.blend.weights,
        "negative": choice.blend.weights + np.array([2.0, -2.0, 0.0]),
    }[damage]
    certificate = replace(
        upper.certificate, successors=(Choice(choice.anchors, choice.blend._replace(weights=weights)),)
    )
    with pytest.raises(lipopt.VerificationError):
        lipopt.verify(replace(bounds, sides=(lower, replace(upper, certificate=certificate))), "certificate")


def test_one_side_alone_does_not_extrapolate():
    problem = synthetic(300)
    side = lipopt.MinPlus().solve(build_system(problem))
    assert side.certificate.opposite is None
    assert side.bound > lipopt.solve(problem).upper


def test_a_blend_in_high_dimension_stops_at_the_time_limit():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(600, 500)), rng.normal(size=600)
    data = lipopt.Transitions(states, actions, states[:, 0], states.mean(axis=0) + 0 * states)
    options = {"gamma": 0.5, "function_class": lipopt.Smooth(0.0), "reward_range": (-9, 9)}
    problem = lipopt.Discounted(data, lambda s: np.zeros(len(s)), states[:1], **options)
    bounds = lipopt.solve(problem, lipopt.MinPlus(time_limit=0.05))
    assert not bounds.converged
    assert bounds.lower <= states[0, 0] + states[:, 0].mean() <= bounds.upper
