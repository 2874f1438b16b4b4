"""Every guarantee, on random mixtures of noise, termination, ranges, labels, policies, horizons and classes."""

import itertools

import numpy as np
import pytest
from support.scenarios import CLASSES, random_case

import lipopt

SEEDS = range(8 * len(CLASSES))


def holds(lower, truth, upper):
    return np.all((lower - 1e-12 <= truth) & (truth <= upper + 1e-12))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_interval_holds_the_policys_return(seed):
    world, problem = random_case(seed)
    truth = world.value(problem.initial_states, problem.steps) @ problem.start_weights
    bounds = lipopt.solve(problem)
    concise, curve = lipopt.influence(bounds).concise(), lipopt.sensitivity(bounds, [1, 1.3, 4])
    assert not curve.refuted.any()
    assert all(holds(each.lower, truth, each.upper) for each in (bounds, concise, curve))
    assert bounds.width <= lipopt.width_limit(problem) + 1e-5

    states, time = np.linspace(-1.5, 1.5, 5)[:, None], (problem.steps or 1) // 2
    lower, upper = bounds.value_bounds(states, time)
    assert holds(lower, world.value(states, problem.steps and problem.steps - time), upper)


@pytest.mark.parametrize("kind", ["lipschitz", "system", "holder", "local", "residual"])
@pytest.mark.parametrize("sampled", [False, True])
def test_every_solver_takes_a_continuous_stochastic_policy(kind, sampled):
    cases = map(random_case, itertools.count(CLASSES.index(kind), len(CLASSES)))
    world, problem = next(case for case in cases if case[0].std and case[0].gamma and len(case[1].data) <= 30)
    if sampled:
        # The box is so wide that the clip changes nothing that a float can show.
        sampler = lipopt.Gaussian(world.mean, world.std, clip=(-9, 9)).sample
        policy = lipopt.Sampled(
            lambda states, rng: sampler(states, 1, rng), action_bounds=(-9, 9), draws=4, lipschitz=abs(world.gain)
        )
        problem = problem.replace(policy=policy)
    truth = world.value(problem.initial_states, problem.steps) @ problem.start_weights
    fast, published, explicit = (lipopt.solve(problem, name) for name in ("minplus", "value-iteration", "lp"))
    assert all(holds(each.lower, truth, each.upper) for each in (fast, published, explicit))
    assert published.width == pytest.approx(fast.width, rel=1e-4)
    assert explicit.width <= fast.width * (1 + 1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_optimum_lies_in_its_interval_and_a_plan_earns_its_bound(seed):
    world, problem = random_case(seed)
    actions, steps = [0.0, 1.0] if world.stops else [-0.4, 0.7], problem.steps or 14
    plans = np.array(list(itertools.product(actions, repeat=steps)))
    best = [world.play(start, plans).max() for start in problem.initial_states] @ problem.start_weights
    tail = 0.0 if problem.steps else world.gamma**steps / (1 - world.gamma)

    constants = lipopt.LipschitzSystem((abs(world.drift), abs(world.push)), tuple(np.abs(world.wave)))
    by_state = abs(world.wave[0]) / (1 - world.gamma * abs(world.drift))
    slope = np.hypot(by_state, abs(world.wave[1]) + world.gamma * abs(world.push) * by_state)
    classes = [lipopt.Lipschitz(slope), lipopt.LocalLipschitz(slope, 0.5) & lipopt.Lipschitz(2 * slope)]
    for function_class in classes + [constants] * (not world.stops):
        optimal = lipopt.optimal_value_bounds(problem, actions=actions, function_class=function_class)
        assert holds(optimal.lower - tail, best, optimal.upper + tail)

    if not world.stops:
        plan = lipopt.cautious_plan(problem, function_class=constants, horizon=problem.steps or 4)
        pairs = zip(problem.initial_states, plan.actions, strict=True)
        earned = np.concatenate([world.play(start, played.T) for start, played in pairs])
        assert holds(plan.lowers, earned, np.inf)
        assert holds(plan.lower, earned @ problem.start_weights, np.inf)
