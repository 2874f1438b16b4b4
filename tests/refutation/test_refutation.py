"""Wrong assumptions are refuted with the rows to look at, and honest rounded logs are not."""

import re

import numpy as np
import pytest
from support.reference import Reference, certain, lipschitz
from support.systems import SYSTEM, changed, holds, regulator, synthetic

import lipopt
from lipopt.testing import Regulator, Synthetic


def refutation(problem, solver="auto", solve=lipopt.solve):
    with pytest.raises(lipopt.AssumptionError) as caught:
        solve(problem, solver)
    return caught.value


@pytest.mark.parametrize("solver", ["minplus", "value-iteration"])
@pytest.mark.parametrize("constant", [0.3, 1.0, 1.1, 1.2, 1.3, 1.4, 2.0])
def test_a_class_is_refuted_exactly_when_the_envelopes_cross(solve, constant, solver):
    problem = synthetic(function_class=lipopt.Lipschitz(constant))
    conflict = Reference(problem, certain(problem.policy), lipschitz(constant)).conflict()
    if conflict <= 0:
        assert solve(problem, solver).checked
        return
    error = refutation(problem, solver, solve)
    assert error.excess == pytest.approx(conflict, abs=1e-4)
    assert f"row {error.rows[0]}" in str(error)
    assert "larger constant" in str(error)


def test_a_conflict_in_a_late_step_is_found(solve):
    data = lipopt.Transitions([0.0, 0.1, 5.0, 9.0], [0] * 4, [0, 1, 1, 0], [5.0, 9.0, 9.0, 9.0])
    problem = lipopt.FiniteHorizon(data, np.zeros_like, [0.0], horizon=3, function_class=lipopt.Lipschitz(1))
    error = refutation(problem, solve=solve)
    assert set(error.rows) == {0, 1}
    assert "at step 2" in str(error)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_round_numbers_do_not_pass_for_a_rounded_log(unit, offset):
    states = np.array([0, 1]) + offset
    data = lipopt.Transitions(states, [0, 0], [0, unit], states)
    problem = synthetic(data=data, policy=np.zeros_like, function_class=lipopt.Lipschitz(9 * unit))
    assert set(refutation(problem).rows) == {0, 1}


@pytest.mark.parametrize(
    "policy",
    [
        lipopt.TimeVarying(lambda time, states: states / (1 + time)),
        lipopt.Categorical(lambda states: np.full((len(states), 2), 0.5), actions=[-0.5, 0.5]),
        lipopt.Gaussian(np.sign, 0.1, atoms=2),
        lipopt.Sampled(lambda states, rng: rng.random(len(states)), action_bounds=(0, 1)),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_a_rounded_log_refutes_a_wrong_constant_under_any_policy(policy):
    data = stored(Regulator().log(60), np.float32)
    assert refutation(regulator(data=data, policy=policy, function_class=lipopt.Lipschitz(0.1))).rows


def across_a_reset(system):
    """Two episodes run together, so that row 29 leads to the start of the second."""
    first = system.log(30, 0, exploration=0.05, episode_steps=30)
    second = system.log(30, 4, exploration=0.05, episode_steps=30)
    data = first + second
    return changed(data, next_states=np.vstack([data.states[1:], data.next_states[-1:]]))


def test_a_step_across_a_reset_is_named(solve):
    for problem in (synthetic(data=across_a_reset(Synthetic(0.9))), regulator(data=across_a_reset(Regulator()))):
        assert 29 in refutation(problem, solve=solve).rows


@pytest.mark.parametrize("rows", [60, 2000])
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("dynamics constant", {"function_class": lipopt.LipschitzSystem((0.6, 0.3), (1, 0.25))}),
        ("reward constant", {"function_class": lipopt.LipschitzSystem((0.8, 0.3), (1, 0.1))}),
        ("policy's Lipschitz constant", {"policy": lipopt.Deterministic(Regulator().policy, lipschitz=0.4)}),
    ],
)
def test_system_constants_are_tested_on_neighbouring_rows(name, changes, rows):
    error = refutation(regulator(rows, **changes))
    assert name in str(error)
    assert len(error.rows) == 2


def test_a_refutation_offers_no_size_of_noise_and_names_the_markov_assumption():
    rng = np.random.default_rng(0)
    contexts, clicks = rng.random(2000), 1.0 * (rng.random(2000) < 0.1)
    data = lipopt.Transitions(contexts, np.zeros(2000), clicks, contexts, np.ones(2000, bool))
    message = str(refutation(synthetic(data=data, policy=np.zeros_like, function_class=lipopt.Lipschitz(0.5))))
    advice = message.partition("].")[2]
    assert "Markov" in advice
    assert not re.search(r"\d", advice)
    assert "Markov" in str(lipopt.solve(synthetic()))


TWINS = {
    "termination": ([1, 1], [1, 1], [False, True]),
    "rewards": ([0, 1], [2, 2], [False, False]),
    "next states": ([1, 1], [2, 3], [False, False]),
}


@pytest.mark.parametrize("outcome", TWINS)
@pytest.mark.parametrize("solver", ["auto", "lp"])
def test_two_outcomes_of_one_pair_refute_determinism_at_any_constant(outcome, solver):
    rewards, next_states, terminated = TWINS[outcome]
    data = lipopt.Transitions([5, -0.0, 0.0], [0] * 3, [0, *rewards], [5, *next_states], [False, *terminated])
    problem = synthetic(data=data, policy=np.zeros_like, function_class=lipopt.Lipschitz(1e6))
    error = refutation(problem, solver)
    assert error.rows == (1, 2)
    assert re.search(f"deterministic.*{outcome}.*Markov", str(error))
    with pytest.raises(lipopt.AssumptionError, match="deterministic"):
        lipopt.smallest_consistent_constant(problem)


def test_outcomes_that_cannot_matter_or_that_noise_covers_refute_nothing():
    options = {"policy": np.zeros_like, "function_class": lipopt.Lipschitz(1)}
    ended = lipopt.Transitions([0, 0], [0, 0], [1, 1], [2, 3], [True, True])
    going_on = lipopt.Transitions([0, 0], [0, 0], [1, 1], [2, 3])
    assert lipopt.solve(synthetic(data=ended, **options)).checked
    assert lipopt.solve(synthetic(data=going_on, gamma=0.0, **options)).checked
    policy = {"policy": lipopt.Deterministic(np.zeros_like, lipschitz=0)}
    noisy = synthetic(data=going_on, noise=lipopt.Noise(next_state=0.5), **options | policy)
    assert lipopt.solve(noisy).checked
    assert "declared noise" in str(refutation(noisy.replace(noise=lipopt.Noise(next_state=0.4))))


def test_a_floor_that_stopped_early_says_so_however_it_is_shown():
    floor = lipopt.smallest_consistent_constant(synthetic(200), time_limit=0)
    assert not floor.converged
    assert "converged=False" in repr(floor)
    assert all("stopped early" in text for text in (str(floor), f"{floor}", f"{floor:.3g}"))


def printed(form):
    return np.vectorize(lambda value: float(format(value, form)))


STORAGE = {
    "float64": np.float64,
    "float32": np.float32,
    "6 digits": printed(".6g"),
    "6 decimals": printed("f"),
    "float32 as text": lambda column: np.float32(column).astype(str).astype(float),
    "float32 to 10 decimals": lambda column: printed(".10f")(np.float32(column).astype(float)),
    "6 digits as float32": lambda column: np.float32(printed(".6g")(column)),
}


def stored(data, store, offset=0.0, length=1.0, reward=1.0):
    columns = (data.states + offset) * length, data.actions * length, data.rewards * reward
    return lipopt.Transitions(*map(store, columns), store((data.next_states + offset) * length), None, False)


@pytest.mark.parametrize("gamma", [0.9, 0.9999])
@pytest.mark.parametrize("units", [(0, 1, 1), (100, 1e3, 1e8), (0, 1e-2, 1e-2)], ids=str)
@pytest.mark.parametrize("storage", STORAGE)
def test_an_honest_log_that_settles_is_not_refuted_but_a_wrong_constant_is(storage, units, gamma):
    offset, length, reward = units
    for system, function_class in ((Synthetic(gamma), lipopt.Lipschitz(2.2)), (Regulator(), SYSTEM)):

        def policy(states, system=system):
            return system.policy(states / length - offset) * length

        data = stored(system.log(120, exploration=0.0, episode_steps=60), STORAGE[storage], *units)
        problem = lipopt.Discounted(
            data,
            lipopt.Deterministic(policy, 0.5 if function_class is SYSTEM else None),
            [(0.3 + offset) * length],
            gamma=gamma,
            function_class=function_class.scaled(reward / length),
        )
        bounds = lipopt.solve(problem)
        assert bounds.lower <= bounds.upper
        assert bool(bounds.rounding) == ("rounding" in str(bounds))
        if not offset:
            refutation(problem.replace(function_class=problem.function_class.scaled(0.1)))


@pytest.mark.parametrize("storage", ["float32", "6 digits"])
@pytest.mark.parametrize(
    "function_class",
    [
        lipopt.Lipschitz(2.2, lipopt.FeatureMetric(lambda states, actions: np.hstack([states, actions]))),
        lipopt.LocalLipschitz(2.2, 0.5),
        lipopt.Holder(9, 0.9),
        lipopt.Residual(Synthetic().q, lipopt.Lipschitz(0)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_rounding_is_allowed_for_without_a_declared_modulus(function_class, storage):
    system = Synthetic(0.999)
    data = stored(system.log(120, exploration=0.0, episode_steps=40), STORAGE[storage])
    bounds = lipopt.solve(synthetic(gamma=0.999, data=data, function_class=function_class))
    assert bounds.lower - 0.05 < system.value(bounds.problem.initial_states).mean() < bounds.upper + 0.05


def test_the_slack_for_rounding_keeps_the_truth_inside():
    system = Synthetic(0.9)
    data = stored(system.log(120, exploration=0.0, episode_steps=60), STORAGE["float32"])
    starts = data.states[[0, 60]]
    bounds = lipopt.solve(synthetic(data=data, initial_states=starts, function_class=lipopt.Lipschitz(1.6)))
    assert bounds.rounding
    assert holds(bounds, system.value(starts).mean())
    assert bounds.width < 1e-3
