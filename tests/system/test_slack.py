"""Stochastic policies, noise and sampled starts keep the guarantee."""

import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from support.reference import Reference, certain, lipschitz
from support.scenarios import GAUSSIANS, NOISES, SCENARIOS, coin, gaussian, noisy, plain_draws, population, sampled
from support.systems import STARTS, World, changed, close, ends, holds, regulator, synthetic

import lipopt
from lipopt.policies.quantizer import normal_cells
from lipopt.testing import Regulator, Synthetic

POLICY = Synthetic().policy


def misses(scenario, seeds, solve=lipopt.solve):
    return sum(not holds(solve(problem), truth) for problem, truth in map(scenario, range(seeds)))


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name.startswith(("Gaussian", "noise"))])
def test_no_interval_misses_the_truth(name):
    assert misses(SCENARIOS[name], 12) == 0


@pytest.mark.parametrize("count", [1, 2, 3, 16, 4096])
def test_the_cells_moments_are_tight_upper_bounds(count):
    cells = normal_cells(count)
    assert cells.chance.sum() == pytest.approx(1)
    for k in {0, count // 3, count // 2, count - 1}:
        low, atom, high = cells.low[k], cells.atom[k], cells.high[k]

        def moment(function, low=low, atom=atom, high=high):
            def integrand(x):
                return function(x - atom) * math.exp(-x * x / 2) / math.sqrt(2 * math.pi)

            return sum(quad(integrand, *side, epsabs=0, epsrel=1e-11)[0] for side in ((low, atom), (atom, high)))

        chance = moment(lambda error: 1)
        assert cells.chance[k] == pytest.approx(chance, rel=1e-9)
        assert abs(moment(lambda error: error)) < 1e-10 * chance
        assert 1 <= cells.mean[k] / (moment(abs) / chance) < 1.001
        assert 1 <= cells.rms[k] / math.sqrt(moment(np.square) / chance) < 1.001


@pytest.mark.parametrize("name", GAUSSIANS)
@pytest.mark.parametrize("atoms", [1, 2, 7])
def test_atoms_are_within_their_stated_distance_of_the_action(name, atoms):
    options, action = GAUSSIANS[name]
    normal = norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    for state in (-2.0, 0.3):
        queries = lipopt.Gaussian(lambda s: s, atoms=atoms, **options).queries(np.array([[state]]), 1)
        cell = np.searchsorted(normal_cells(atoms).high, normal)
        errors = np.abs(action(state, normal) - queries.points.actions[cell, 0])
        assert queries.weights == pytest.approx(np.bincount(cell) / len(cell), abs=1e-4)
        assert errors.mean() <= queries.weights @ queries.displacement.mean[:, 1] * (1 + 1e-4)
        assert (errors <= queries.displacement.reach[cell, 1] + 1e-12).all()


def test_one_atom_adds_exactly_the_mean_distance(solve):
    problem = synthetic(policy=lipopt.Gaussian(POLICY, 0.1, atoms=1))
    slack = 2.2 * 0.1 * math.sqrt(2 / math.pi)
    lower, upper = Reference(problem, certain(POLICY), lipschitz(2.2), later_slack=slack).bounds()
    bounds = solve(problem)
    assert ends(bounds) == pytest.approx([lower - slack, upper + slack], rel=1e-5)
    assert np.mean(bounds.value_bounds(STARTS), axis=1) == close(ends(bounds))
    assert bounds.confidence is None


def test_atoms_without_their_slack_would_miss():
    problem, truth = gaussian("plain", 0)
    assert not holds(lipopt.solve(problem.replace(policy=problem.policy.mean)), truth)


def test_a_gaussian_in_several_coordinates_on_a_finite_horizon(solve):
    world, std, weights = World(2, 3), np.array([0.3, 0.0, 0.05]), [1, 2, 1, 3, 1]
    start, rng = world.states(1), np.random.default_rng(0)
    states, returns = np.repeat(start, 20_000, axis=0), 0.0
    for _ in range(3):
        actions = np.clip(rng.normal(world.policy(states), std), -0.4, 0.4)
        returns, states = returns + world.reward(states, actions).mean(), world.step(states, actions)
    policy = lipopt.Gaussian(world.policy, std, clip=(-0.4, 0.4), atoms=12)
    function_class = lipopt.Lipschitz(2.2, lipopt.Euclidean(weights))
    bounds = solve(lipopt.FiniteHorizon(world.log(200), policy, start, horizon=3, function_class=function_class))
    assert holds(bounds, returns)
    assert bounds.system.policy.atoms == (6, 1, 2)


@pytest.mark.parametrize("std", [0.01, 0.1, 0.5])
def test_default_atoms_keep_slack_a_small_part_of_the_width(std):
    data = Synthetic(0.9, std).log(100)
    problem = synthetic(data=data, policy=lipopt.Gaussian(POLICY, std))
    bounds = lipopt.solve(problem)
    assert 2 * bounds.system.start_slack / (1 - 0.9) < 0.1 * bounds.width
    assert ends(lipopt.solve(problem.replace(data=data[::-1]))) == close(ends(bounds))


def test_no_spread_is_the_deterministic_policy():
    assert ends(lipopt.solve(synthetic(policy=lipopt.Gaussian(POLICY, 0)))) == close(ends(lipopt.solve(synthetic())))


def test_sampled_meets_its_confidence_where_plain_draws_miss():
    assert misses(sampled, 40) <= 2
    assert misses(lambda seed: sampled(seed, gamma=0.0, confidence=0.8), 100) <= 20
    assert misses(plain_draws, 40) > 20


def test_sampled_slack_is_hoeffdings_over_every_state_and_step():
    policy = lipopt.Sampled(lambda states: -0.5 * states, action_bounds=(-1, 1), draws=400, confidence=0.9)
    problem = regulator(rows=10, horizon=3, policy=policy, function_class=lipopt.Lipschitz(4))
    slack = 4 * 2 * math.sqrt(math.log(2 * (3 + 2 * 10) / 0.1) / (2 * 400))
    lower, upper = Reference(problem, certain(Regulator().policy), lipschitz(4), later_slack=slack).bounds()
    bounds = lipopt.solve(problem)
    assert ends(bounds) == close([lower - slack, upper + slack])
    assert bounds.confidence == pytest.approx(0.9)
    assert "with confidence 0.9" in str(bounds)


@pytest.mark.parametrize(
    ("policy", "means", "spreads"),
    [
        (lipopt.Deterministic(np.negative), [-0.2, -1], [0, 0]),
        (lipopt.TimeVarying(lambda time, states: time * states), [0.4, 2], [0, 0]),
        (lipopt.Categorical(lambda s: np.hstack([1 - s, 0 * s, s]), actions=[0, 9, 1]), [0.2, 1], [0.4, 0]),
        (lipopt.Gaussian(np.negative, lambda states: states), [-0.2, -1], [0.2, 1]),
        (lipopt.Gaussian(np.zeros_like, 1e3, squash=(0, 2)), [1, 1], [1, 1]),
        (lipopt.Sampled(lambda s, rng: s * coin(s, rng)[:, None], action_bounds=(-1, 1)), [0, 0], [0.2, 1]),
    ],
)
def test_draws_have_the_policys_distribution(policy, means, spreads):
    states = np.tile([0.2, 1.0], 10_000)[:, None]
    actions = policy.at(2).sample(states, 1, np.random.default_rng(0))
    assert actions.shape == states.shape
    assert actions.reshape(-1, 2).mean(axis=0) == pytest.approx(means, abs=0.03)
    assert actions.reshape(-1, 2).std(axis=0) == pytest.approx(spreads, abs=0.03)


def test_sampled_is_seeded():
    assert ends(lipopt.solve(sampled(1)[0])) == ends(lipopt.solve(sampled(1)[0])) != ends(lipopt.solve(sampled(2)[0]))


@pytest.mark.parametrize("name", ["reward", "state", "action", "next state"])
def test_the_slack_for_noise_is_all_needed(name):
    for seed in (0, 1):
        problem, truth = noisy(name, seed)
        bounds = lipopt.solve(problem)
        assert min(truth - bounds.lower, bounds.upper - truth) < 1e-9
        less = lipopt.Noise(**{kind: 0.99 * size for kind, size in NOISES[name][0].items()})
        assert not holds(lipopt.solve(problem.replace(noise=less)), truth)


def test_a_random_disturbance_bounds_the_expected_return():
    """s' = s/2 + u pays s. The log shows only u = 0.1, though u = −0.1 is almost certain."""
    states = 0.2 + 0.8 * 0.5 ** np.arange(50)
    data = lipopt.Transitions(states, 0 * states, states, states / 2 + 0.1)
    policy, constants = lipopt.Deterministic(np.zeros_like, lipschitz=0), lipopt.LipschitzSystem((0.5, 0), (1, 0))
    options = {"gamma": 0.9, "function_class": constants, "noise": lipopt.Noise(next_state=0.2)}
    bounds = lipopt.solve(lipopt.Discounted(data, policy, [1.0], **options))
    assert bounds.lower == close((1 - 0.1 * 0.9 / (1 - 0.9)) / (1 - 0.9 / 2))


@pytest.mark.parametrize(
    ("function_class", "slack"),
    [
        (lipopt.Holder(3, 0.5), 3 * 0.2),
        (lipopt.LocalLipschitz(3, 0.5) & lipopt.Lipschitz(9), 3 * 0.04),
        (lipopt.LocalLipschitz(3, 0.01) & lipopt.Lipschitz(9), 9 * 0.04),
        (lipopt.Lipschitz(3, lipopt.Euclidean([5, 1])), 3 * 5 * 0.04),
        (lipopt.Residual(Synthetic().q, lipopt.Lipschitz(1), lipschitz=2.2), 3.2 * 0.04),
    ],
)
def test_noise_passes_through_the_modulus_of_the_class(function_class, slack):
    on_states, on_rewards = (
        lipopt.solve(synthetic(function_class=function_class, noise=noise))
        for noise in (lipopt.Noise(state=0.04), lipopt.Noise(reward=slack))
    )
    assert ends(on_states) == close(ends(on_rewards))


def test_noise_reaches_terminated_rows_but_their_next_states_do_not(solve):
    data = changed(synthetic().data, terminated=np.arange(60) % 3 == 0)
    options = {"policy": lipopt.Deterministic(POLICY, lipschitz=1.5), "function_class": lipopt.Lipschitz(90)}
    problem = synthetic(data=data, noise=lipopt.Noise(0.1, state=0.03, action=0.04, next_state=0.02), **options)
    slacks = {"slack": 0.1 + 90 * 0.05, "later_slack": 90 * 0.02 * math.hypot(1, 1.5)}
    assert ends(solve(problem)) == close(Reference(problem, certain(POLICY), lipschitz(90), **slacks).bounds())


@pytest.mark.parametrize(
    ("function_class", "remedy"),
    [
        (lipopt.Lipschitz(3, lipopt.PerAction()), "discrete_actions=False"),
        (lipopt.Lipschitz(3, lipopt.FeatureMetric(lambda s, a: np.hstack([s, a]))), r"FeatureMetric\(function, lip"),
        (lipopt.Lipschitz(3, lambda x, y: np.abs(x[:, None] - y).sum(axis=2)), r"Pairwise\(function, lipschitz"),
        (lipopt.Monotone([0]), "& Lipschitz"),
        (lipopt.LocalLipschitz(3, 0.05), "within its radius"),
        (lipopt.Residual(Synthetic().q, lipopt.Lipschitz(1)), "baseline's own constant"),
    ],
)
def test_slack_needs_a_modulus(function_class, remedy):
    for changes in ({"policy": lipopt.Gaussian(POLICY, 0.1)}, {"noise": lipopt.Noise(action=0.1)}):
        with pytest.raises(lipopt.InputError, match=f"needs a modulus.*{remedy}"):
            lipopt.solve(synthetic(function_class=function_class, **changes))


def test_declared_constants_give_a_modulus():
    doubled = lipopt.FeatureMetric(lambda states, actions: 2 * np.hstack([states, actions]), lipschitz=2)
    flat = lipopt.Residual(lambda states, actions: np.ones(len(states)), lipopt.Lipschitz(2.2), lipschitz=0)
    problem = synthetic(policy=lipopt.Gaussian(POLICY, 0.1, atoms=3), noise=lipopt.Noise(state=0.01))
    for function_class in (lipopt.Lipschitz(1.1, doubled), flat):
        assert ends(lipopt.solve(problem.replace(function_class=function_class))) == close(ends(lipopt.solve(problem)))


def test_noise_on_next_states_needs_the_policys_constant():
    with pytest.raises(lipopt.InputError, match="policy's Lipschitz constant"):
        lipopt.solve(synthetic(noise=lipopt.Noise(next_state=0.1)))


def test_for_population_adds_hoeffdings_margin_and_meets_its_confidence():
    bounds = lipopt.solve(population(0)[0])
    wider, margin = bounds.for_population(confidence=0.8), math.sqrt(math.log(2 / 0.2) / 60)
    assert ends(wider) == close([bounds.lower - margin, bounds.upper + margin])
    assert wider.confidence == pytest.approx(0.8)
    assert "population" in str(wider)
    assert misses(population, 100, lambda problem: lipopt.solve(problem).for_population(0.8)) <= 20
    with pytest.raises(lipopt.InputError, match="already"):
        wider.for_population()


def test_the_risks_of_sampled_actions_and_starts_add():
    bounds = lipopt.solve(sampled(0)[0].replace(reward_range=(-1, 1))).for_population(0.9)
    assert bounds.confidence == pytest.approx(0.85)
    assert ends(bounds) == close([-2, 2])
