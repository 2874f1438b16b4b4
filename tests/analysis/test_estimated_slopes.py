"""Slopes from the log, against systems whose slopes are known and a program over all pairs."""

import pickle

import numpy as np
import pytest
from scipy.optimize import linprog
from support.stepping import Kinked, random_world

import lipopt
from lipopt import AssumptionError, InputError, Noise, SystemSlopes, Transitions

POLICY = lipopt.Deterministic(lambda states: -0.5 * states[:, 0], lipschitz=0.5)
SMALL = lipopt.Reach(nodes=2000)


def sine_log(rows=600, seed=0, noise=0.0, actions=None):
    rng = np.random.default_rng(seed)
    states, random_actions = rng.uniform(-1, 1, (2, rows))
    actions = random_actions if actions is None else actions(states)
    following = 0.7 * np.sin(states) + 0.2 * actions + noise * rng.uniform(-1, 1, rows)
    return Transitions(states, actions, -(states**2), following, discrete_actions=False)


def sine_return(state, gamma=0.9):
    total = 0.0
    for time in range(300):
        total -= gamma**time * state**2
        state = 0.7 * np.sin(state) - 0.1 * state
    return total


def sine_problem(data, slopes, **options):
    return lipopt.Discounted(data, POLICY, [0.8], gamma=0.9, function_class=slopes, **options)


def assert_holds(limits, low, high):
    assert (limits[0] <= low).all()
    assert (limits[1] >= high).all()


def test_the_ranges_hold_the_true_ones_and_little_more():
    slopes = SystemSlopes.estimate(sine_log(3000))
    assert_holds(slopes.dynamics, [[0.7 * np.cos(1), 0.2]], [[0.7, 0.2]])
    assert_holds(slopes.reward, [-2, 0], [2, 0])
    np.testing.assert_allclose(slopes.dynamics, [[[0.7 * np.cos(1), 0.2]], [[0.7, 0.2]]], atol=0.04)


def test_without_a_margin_the_width_is_that_of_the_program_over_all_pairs():
    # The later rows repeat the earlier, so that the test passes and both fits agree.
    data = sine_log(160)[np.arange(220) % 160]
    inputs = np.hstack([data.states, data.actions])
    first, second = np.nonzero(~np.eye(160, dtype=bool))
    offsets = inputs[first] - inputs[second]
    rises = data.rewards[first] - data.rewards[second]
    deviations = inputs.std(axis=0)
    ordered = np.hstack([np.eye(2), -np.eye(2)])
    matrix = np.vstack([np.hstack([(-offsets).clip(min=0), -offsets.clip(min=0)]), ordered])
    least = linprog(np.append(-deviations, deviations), matrix, np.append(-rises, [0, 0]), bounds=(None, None)).fun
    low, high = SystemSlopes.estimate(data, margin=0).reward
    assert least <= (high - low) @ deviations <= 1.015 * least


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    data = sine_log()
    scaled = Transitions(data.states * unit, data.actions, data.rewards / unit, data.next_states * unit)
    expected = np.array(SystemSlopes.estimate(data).reward)
    np.testing.assert_allclose(SystemSlopes.estimate(scaled).reward * np.array([unit**2, unit]), expected, atol=0.03)


def test_a_linear_system_in_single_precision_gets_its_own_slopes():
    rng = np.random.default_rng(0)
    system = Kinked(rng, rng.normal(size=(3, 3)), 0.0)
    inputs = rng.uniform(-1, 1, (500, 3))
    outputs = system(inputs).astype(np.float32)
    slopes = SystemSlopes.estimate(
        Transitions(*np.split(inputs.astype(np.float32), [2], 1), outputs[:, 2], outputs[:, :2])
    )
    assert_holds(slopes.dynamics, system.linear[:2], system.linear[:2])
    assert np.ptp(slopes.dynamics, axis=0).max() < 1e-4


def test_a_solve_never_refutes_them_whatever_the_system_has():
    seen = set()
    for seed in range(45):
        world = random_world(seed)
        problem = world.problem
        stated = problem.function_class
        if len(problem.data) < 2000:
            continue
        known = {name: getattr(stated, name) for name in ("periods", "domain", "stays_within", "terminates_outside")}
        slopes = SystemSlopes.estimate(problem.data, **known, known_reward=stated.known_reward, noise=problem.noise)
        bounds = lipopt.solve(problem.replace(function_class=slopes), lipopt.Reach(nodes=300))
        truths, errors = world.returns(problem.initial_states, np.zeros(4, int), np.random.default_rng(0), 50)
        assert bounds.lower - 4 * errors.max() - 1e-9 <= truths.mean() <= bounds.upper + 4 * errors.max() + 1e-9
        seen |= set(world.features)
    assert seen >= {"labels", "seam", "wall", "ending", "noise", "single", "known"}


def test_results_say_that_the_slopes_were_estimated():
    data = sine_log()
    slopes = pickle.loads(pickle.dumps(SystemSlopes.estimate(data)))
    problem = sine_problem(data, slopes, reward_range=(-2, 0))
    bounds = lipopt.solve(problem, SMALL)
    assert bounds.lower <= sine_return(0.8) <= bounds.upper < bounds.lower + 0.5
    scaled = lipopt.solve(problem.replace(function_class=slopes.scaled(2)), SMALL)
    rival = problem.replace(policy=lipopt.Deterministic(lambda states: 0 * states, lipschitz=0))
    comparison = lipopt.compare({"damped": problem, "idle": rival}, solver=SMALL, find_scale=False)
    for result in (bounds, scaled, comparison, lipopt.sensitivity(problem, [1, 2], solver=SMALL)):
        text = " ".join(str(result).split())
        assert "guaranteed" not in text
        assert "estimated from 600 rows" in text
        assert f"{len(slopes.evidence.broken)} of 150 held-out rows broke" in text
    assert "as an estimate" in str(comparison.difference("idle", "damped"))


def test_a_held_out_row_that_breaks_the_slopes_is_counted_and_then_covered():
    data = sine_log()
    for sign in (1, -1):
        rewards = data.rewards + sign * (np.arange(600) == 590)
        odd = Transitions(data.states, data.actions, rewards, data.next_states)
        slopes = SystemSlopes.estimate(odd, margin=0.5)
        assert slopes.evidence.broken == (590,)
        lipopt.solve(sine_problem(odd, slopes, reward_range=(-3, 2)), SMALL)


def test_nothing_is_claimed_far_from_the_log():
    data = sine_log()
    problem = sine_problem(data, SystemSlopes.estimate(data), reward_range=(-9, 0)).replace(initial_states=[3.0])
    assert lipopt.solve(problem, SMALL).lower <= sine_return(3.0)
    assert SystemSlopes.estimate(data, extrapolate=True).domain is None
    np.testing.assert_allclose(SystemSlopes.estimate(data, domain=([-0.9], [5])).domain, [[-0.9], [1.1]], atol=0.01)
    assert np.isinf(SystemSlopes.estimate(data, stays_within=([-1], [1])).domain).all()


def test_actions_far_from_the_logged_ones_are_refused():
    data = sine_log()
    problem = sine_problem(data, SystemSlopes.estimate(data), reward_range=(-9, 0))
    with pytest.raises(InputError, match="extrapolate=True"):
        lipopt.solve(problem, SMALL).q_bounds([[0.0]], [[3.0]])
    pushing = problem.replace(policy=lipopt.Deterministic(lambda states: 0 * states + 1.5, lipschitz=0))
    with pytest.raises(InputError, match=r"needs an action in \(1.5\)"):
        lipopt.solve(pushing, SMALL)
    assert lipopt.solve(pushing.replace(function_class=SystemSlopes.estimate(data, extrapolate=True)), SMALL).upper < -1


def test_noise_must_be_declared_to_both():
    data = sine_log(3000, noise=0.05)
    assert "jump or noise in coordinate 0 of the next state" in str(SystemSlopes.estimate(data).evidence)
    slopes = SystemSlopes.estimate(data, noise=Noise(next_state=0.05))
    assert not slopes.evidence.jumps
    assert np.ptp(slopes.dynamics, axis=0).max() < 0.6
    with pytest.raises(InputError, match="estimated with noise"):
        sine_problem(data, slopes)
    bounds = lipopt.solve(sine_problem(data, slopes, noise=Noise(next_state=0.1), reward_range=(-2, 0)), SMALL)
    assert bounds.lower <= sine_return(0.8) <= bounds.upper


def test_an_angle_can_be_logged_in_any_period():
    rng = np.random.default_rng(0)
    angles, actions = rng.uniform(-1, 1, (2, 1000)) * [[20], [1]]
    data = Transitions(angles, actions, np.cos(angles), (angles + 0.3 * np.sin(angles) + actions) % (2 * np.pi))
    slopes = SystemSlopes.estimate(data, periods=[2 * np.pi])
    np.testing.assert_allclose(slopes.dynamics, [[[0.7, 1]], [[1.3, 1]]], atol=0.08)


def test_logs_that_cannot_show_the_slopes_are_refused():
    data = sine_log()
    states, actions, rewards, following = data.states, data.actions, data.rewards, data.next_states
    rare = np.arange(600) < 3
    changed = rewards + (np.arange(600) >= 450)
    for log, message in [
        (data[:150], "150 rows show .* at least 200"),
        (Transitions(states, rare * 1, rewards, following), r"3 rows show .* label \[1\.\]"),
        (sine_log(actions=lambda s: 0 * s + 0.5), "coordinate 0 of the action"),
        (sine_log(actions=lambda s: np.tanh(3 * s)), "coordinate 0 of the action"),
        (Transitions(states * [1, 2], actions, rewards, following * [1, 2]), "coordinate 1 of the state"),
        (Transitions(states, actions, changed, following), "rows of its later episodes"),
        (Transitions(states, actions, rewards, following, rare), "terminates_outside"),
        (states, "Transitions"),
    ]:
        with pytest.raises(InputError, match=message):
            SystemSlopes.estimate(log)
    with pytest.raises(InputError, match="margin"):
        SystemSlopes.estimate(data, margin=-1)
    with pytest.raises(AssumptionError, match="refute stays_within"):
        SystemSlopes.estimate(data, stays_within=([0], [1]))
    with pytest.raises(AssumptionError, match="rows 0 and 1 have the same state and action"):
        SystemSlopes.estimate(Transitions(states[:1], actions[:1], [5.0], following[:1]) + data)
