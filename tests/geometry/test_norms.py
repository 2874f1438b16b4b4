"""Orders, periods and zero weights, against plain formulas and against returns from simulation."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

import lipopt
from lipopt.geometry.neighbors import nearest
from lipopt.geometry.points import Displacement, Points

TURN = 2 * np.pi
NORMS = {1: lipopt.Manhattan, 2: lipopt.Euclidean, math.inf: lipopt.Chebyshev}
GAMMA = 0.8
START = [3.0, 0.5]


def formula(z, x, order, weights, periods):
    offsets = np.abs(z[:, None] - x)
    for c, period in enumerate(periods or ()):
        if period:
            offsets[..., c] = np.minimum(offsets[..., c] % period, -offsets[..., c] % period)
    return np.linalg.norm(offsets * (weights or 1), order, axis=2)


@pytest.mark.parametrize("periods", [None, [1.5, 2, None]])
@pytest.mark.parametrize("weights", [None, [2, 0, 0.5]])
@pytest.mark.parametrize("order", NORMS)
def test_distances_and_neighbours_follow_the_formula(order, weights, periods):
    rng = np.random.default_rng(0)
    z, x = 3 * rng.normal(size=(20, 3)), 3 * rng.normal(size=(2500, 3))
    metric = pickle.loads(pickle.dumps(NORMS[order](weights, periods)))
    expected = formula(z, x, order, weights, periods)
    assert metric.order == order
    np.testing.assert_allclose(metric.distances(Points(z, 2), Points(x, 2)), expected, atol=1e-12)
    np.testing.assert_allclose(metric.paired_distances(Points(z, 2), Points(x[:20], 2)), expected.diagonal())
    np.testing.assert_allclose(nearest(metric, Points(z, 2), Points(x, 2), 3)[1], np.sort(expected)[:, :3], atol=1e-12)


def test_a_short_way_across_the_seam_keeps_its_digits():
    z, x = np.pi - 1e-13, 2001 * np.pi + 1e-11
    exact = (Fraction(x) - Fraction(z)) % Fraction(TURN)
    found = lipopt.Manhattan(periods=[TURN, None]).distances(*(Points(np.array([[each, 0]]), 1) for each in (z, x)))
    assert found.item() == pytest.approx(float(exact), rel=1e-15, abs=0)


@pytest.mark.parametrize("order", NORMS)
def test_the_length_of_a_displacement_is_that_of_its_worst_offset(order):
    metric = NORMS[order]([1, 3, 2, 1], periods=[0.4, None, None, None])
    angles = np.linspace(0, TURN, 4001)
    offsets = np.column_stack([0 * angles + 0.2, 0 * angles + 0.1, 0.25 * np.cos(angles), 0.25 * np.sin(angles)])
    origin = Points(np.zeros((1, 4)), 2)
    (bound,) = metric.displaced_lengths(origin, Displacement.within(np.array([0.3, 0.1, 0, 0]), turn=0.25))
    assert bound.item() == pytest.approx(metric.distances(origin, Points(offsets, 2)).max(), rel=1e-6)


def step(states, actions):
    """An angle that turns steadily and is never wrapped, beside a coordinate that nothing depends on."""
    return np.cos(states[:, 0]) + 0.5 * actions[:, 0], np.column_stack([states[:, 0] + 0.9, -states[:, 1]])


def turning(function_class, policy=lambda states: 0.3 * np.sin(states[:, :1]), rows=250, error=0.0, **options):
    rng = np.random.default_rng(1)
    states = rng.uniform(-np.pi, np.pi, (rows, 2))
    actions = rng.uniform(-0.6, 0.6, (rows, 1))
    rewards, ahead = step(states, actions)
    data = lipopt.Transitions(states, actions, rewards, ahead + error)
    return lipopt.Discounted(data, policy, START, gamma=GAMMA, function_class=function_class, **options)


def simulated_return():
    states, total = np.array([START]), 0.0
    for time in range(200):
        rewards, states = step(states, 0.3 * np.sin(states[:, :1]))
        total += GAMMA**time * rewards.item()
    return total


def circular(order, periods=(TURN, None, None)):
    # Q is a sinusoid of the angle, of amplitude under 1.5, plus half the action.
    return lipopt.Lipschitz(2.0, NORMS[order]([1, 0, 1], periods))


@pytest.mark.parametrize("order", NORMS)
def test_every_solver_agrees_and_holds_the_return(order):
    problem = turning(circular(order))
    bounds = lipopt.solve(problem)
    assert bounds.lower < simulated_return() < bounds.upper
    assert bounds.width < lipopt.solve(turning(circular(order, None))).width
    assert lipopt.verify(bounds)
    for solver in ("lp", lipopt.MinPlus(search="kdtree")):
        other = lipopt.solve(problem, solver=solver)
        assert (other.lower, other.upper) == pytest.approx((bounds.lower, bounds.upper), abs=1e-5)


@pytest.mark.parametrize("order", NORMS)
def test_atoms_and_noise_are_paid_for(order):
    # The reward is linear in the action, so noise on it leaves the return as it is.
    policy = lipopt.Gaussian(lambda states: 0.3 * np.sin(states[:, :1]), 0.1, lipschitz=0.3)
    bounds = lipopt.solve(turning(circular(order), policy, error=0.1, noise=lipopt.Noise(next_state=0.1)))
    assert bounds.lower < simulated_return() < bounds.upper


@pytest.mark.parametrize("solver", ["auto", "lp"])
@pytest.mark.parametrize("order", NORMS)
def test_partners_narrow_the_interval(order, solver):
    alone = lipopt.solve(turning(circular(order), rows=80))
    smooth = lipopt.Smooth(1.5, lipopt.Euclidean([1, 0, 1], periods=[TURN, None, None]))
    for partner in (smooth, lipopt.Monotone([2])):
        bounds = lipopt.solve(turning(circular(order) & partner, rows=80), solver=solver)
        assert bounds.lower < simulated_return() < bounds.upper
        assert bounds.width < alone.width


def test_a_standardized_angle_deviates_from_its_mean_direction():
    angles = np.array([[np.pi - 0.1], [0.1 - np.pi]])
    data = lipopt.Transitions(angles, [0, 1], [0, 0], angles)
    metric = lipopt.PerAction.standardized(data, periods=[TURN], order=1)
    assert repr(metric) == "PerAction(weights=[10], periods=[6.283], order=1)"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lipopt.Euclidean(periods=TURN), "one entry for each coordinate"),
        (lambda: lipopt.Euclidean(periods=[0, None]), "must be positive"),
        (lambda: lipopt.Euclidean(periods=[np.nan]), "a period"),
        (lambda: lipopt.PerAction(order=3), "order must be"),
        (lambda: lipopt.Smooth(1, lipopt.Manhattan()), "not Manhattan"),
        (lambda: lipopt.Smooth(1, lipopt.PerAction(order=1)), "order 2"),
        (lambda: lipopt.solve(turning(circular(1, [TURN]))), "each of the 3 coordinates"),
        (lambda: lipopt.solve(turning(circular(1) & lipopt.Monotone([0]))), "coordinate 0, which is periodic"),
    ],
)
def test_what_has_no_meaning_is_refused(make, message):
    with pytest.raises(lipopt.InputError, match=message):
        make()
