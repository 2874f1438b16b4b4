"""The envelope classes: against the reference, around the truth, and refuted by a Q outside them."""

import math

import numpy as np
import pytest
from support.reference import Reference, certain, euclidean, joined, lipschitz, offsets, sum_of_norms
from support.scenarios import MEMBERS, SCENARIOS, bowl_slope, chaotic, member, ridge
from support.systems import STARTS, close, ends, holds, made_for, regulator, synthetic

import lipopt
from lipopt.testing import Regulator, Synthetic


def rise_only(z, x, increasing, decreasing):
    """The length of the part of z − x that can raise a monotone Q."""
    moves = offsets(z, x)
    moves[..., increasing] = np.maximum(moves[..., increasing], 0)
    moves[..., decreasing] = np.minimum(moves[..., decreasing], 0)
    return np.linalg.norm(moves, axis=2)


def local(z, x):
    distances = euclidean(z, x)
    return np.where(distances <= 0.6, bowl_slope(z[:, :2], z[:, 2:])[:, None] * distances, np.inf)


COSTS = {
    "Lipschitz": euclidean,
    "Holder": lambda z, x: np.sqrt(euclidean(z, x)),
    "Modulus": lambda z, x: np.log1p(euclidean(z, x)),
    "Monotone": lambda z, x: np.where(rise_only(z, x, [0, 1], [2]) > 0, np.inf, 0.0),
    "Monotone & Lipschitz": lambda z, x: 1.2 * rise_only(z, x, [0], [2]),
    "LocalLipschitz": local,
    "LocalLipschitz & Lipschitz": lambda z, x: np.minimum(local(z, x), 3 * euclidean(z, x)),
    "Lipschitz & Holder": lambda z, x: 2 * np.minimum(euclidean(z, x), np.sqrt(euclidean(z, x))),
    "Residual": lambda z, x: ridge(z, None)[:, None] - ridge(x, None) + euclidean(z, x),
}


@pytest.mark.parametrize("solver", ["minplus", "value-iteration"])
@pytest.mark.parametrize("name", MEMBERS)
def test_bounds_match_the_reference(solve, name, solver):
    for seed in range(2):
        problem, _ = member(name, seed)
        fall = COSTS[name] if "Local" in name else None
        reference = Reference(problem, certain(problem.policy), COSTS[name], fall=fall)
        bounds, points = solve(problem, solver), joined(problem.data)[:20] * 0.9
        assert bounds.converged
        assert ends(bounds) == close(reference.bounds())
        assert np.array(bounds.q_bounds(points[:, :2], points[:, 2:])) == close(reference.q_bounds(points))


@pytest.mark.parametrize("name", MEMBERS)
def test_finite_horizon_bounds_match_the_reference(solve, name):
    given, _ = member(name, 2)
    wide = given.function_class.scaled(300)
    options = {"horizon": 3, "function_class": wide, "reward_range": given.reward_range}
    problem = lipopt.FiniteHorizon(given.data, given.policy, given.initial_states, **options)

    def cost(z, x):
        baseline = COSTS[name](z, x) - euclidean(z, x) if name == "Residual" else 0.0
        return baseline + 300 * (COSTS[name](z, x) - baseline)

    reference = Reference(problem, certain(problem.policy), cost, fall=cost if "Local" in name else None)
    assert ends(solve(problem, check=False)) == close(reference.bounds())


@pytest.mark.parametrize("name", [*MEMBERS, "LipschitzSystem with γK ≥ 1"])
def test_the_truth_is_inside(name):
    for seed in range(25):
        problem, truth = SCENARIOS[name](seed)
        assert holds(lipopt.solve(problem), truth)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_q_well_outside_is_refuted(solve, name):
    function_class, q, factor = MEMBERS[name]
    for seed in range(3):
        problem, _ = made_for(lambda points: factor * q(points), function_class, seed, terminating=0.5)
        with pytest.raises(lipopt.AssumptionError):
            solve(problem)


@pytest.mark.parametrize("name", MEMBERS)
def test_scaling_a_class_with_its_q_scales_the_interval(name):
    function_class, q, _ = MEMBERS[name]
    if name == "Residual":
        function_class, q = function_class.inner, MEMBERS["Lipschitz"][1]
    plain, scaled = (lipopt.solve(made_for(lambda x, k=k: k * q(x), function_class.scaled(k))[0]) for k in (1, 7))
    assert ends(scaled) == close(7 * np.array(ends(plain)))


@pytest.mark.parametrize("name", ["Monotone & Lipschitz", "LocalLipschitz & Lipschitz", "Lipschitz & Holder"])
def test_an_intersection_is_no_wider_than_its_parts(name):
    problem, _ = member(name, 0)
    both, parts = lipopt.solve(problem), problem.function_class.parts()
    assert ends(lipopt.solve(problem.replace(function_class=parts[1] & parts[0]))) == close(ends(both))
    for part in parts:
        alone = lipopt.solve(problem.replace(function_class=part))
        assert alone.lower - 1e-9 <= both.lower <= both.upper <= alone.upper + 1e-9


def test_an_expanding_system_has_the_modulus_of_the_series(solve):
    def cost(z, x):
        gap = 1.125 * sum_of_norms(1, 3, 1)(z, x)
        later = sum(0.5**t * np.minimum(2.5, 3.5 ** (t - 1) * gap) for t in range(1, 50))
        return np.minimum(2.5, sum_of_norms(1, 1, 0.25)(z, x)) + later

    problem, _ = chaotic(0)
    assert ends(solve(problem)) == close(Reference(problem, certain(problem.policy), cost).bounds())
    with pytest.raises(lipopt.InputError, match="reward_range"):
        problem.replace(reward_range=None)


def test_a_larger_dynamics_constant_never_narrows_even_when_it_overflows():
    problem = regulator(horizon=None, initial_states=[5.0], reward_range=(-1.5, 1))
    for dynamics in (1e30, 1e308):
        bounds = lipopt.solve(problem.replace(function_class=lipopt.LipschitzSystem(dynamics, 1)), check=False)
        assert ends(bounds) == close([-15, 10])


def test_an_exact_baseline_leaves_no_width(solve):
    system = Synthetic(0.9)
    bounds = solve(synthetic(function_class=lipopt.Residual(system.q, lipopt.Lipschitz(0))))
    assert holds(bounds, system.value(STARTS).mean())
    assert bounds.width < 1e-9


@pytest.mark.parametrize("terminates", [False, True])
def test_one_long_episode_within_a_tiny_radius_needs_its_end(solve, terminates):
    states = np.arange(500.0)
    data = lipopt.Transitions(states, 0 * states, np.ones(500), states + 1, terminates & (states == 499))
    tiny = lipopt.LocalLipschitz(1, 0.1)
    bounds = solve(lipopt.Discounted(data, np.zeros_like, [0], gamma=0.99, function_class=tiny))
    assert ends(bounds) == close([(1 - 0.99**500) / 0.01] * 2 if terminates else [-math.inf, math.inf])


def test_a_baseline_for_each_step():
    system = Regulator()

    def q(time, states, actions):
        later = system.simulate(system.step(states, actions), 1.0, 4 - time) if time < 4 else 0.0
        return system.reward(states, actions) + later

    bounds = lipopt.solve(regulator(function_class=lipopt.Residual(q, lipopt.Lipschitz(0), time_varying=True)))
    assert ends(bounds) == close([system.simulate(STARTS, 1.0, 5).mean()] * 2)


def test_the_range_limits_q_and_not_the_residual():
    baseline = lipopt.Residual(lambda states, actions: 1000 + states[:, 0], lipopt.Lipschitz(1e4))
    assert ends(lipopt.solve(synthetic(function_class=baseline, reward_range=(-5, 5)))) == close([-50, 50])


@pytest.mark.parametrize(
    "function_class",
    [lipopt.Holder(2.2, 1), lipopt.Modulus(lambda d: 2.2 * d), lipopt.LocalLipschitz(2.2, math.inf)],
    ids=lambda each: type(each).__name__,
)
def test_special_cases_are_lipschitz(solve, function_class):
    assert ends(solve(synthetic(function_class=function_class))) == close(ends(solve(synthetic())))


def test_a_users_asymmetric_costs_are_mirrored():
    class Tilted(lipopt.FunctionClass):
        def costs(self, x, y):
            return lipschitz(3)(x, y) + 0.5 * (x[:, :1] - y[:, 0])

    problem = synthetic(function_class=Tilted())
    assert ends(lipopt.solve(problem)) == close(Reference(problem, certain(problem.policy), Tilted().costs).bounds())
