"""Bad input gets an error that names its cause, and awkward input just works."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support.reference import Reference, certain, lipschitz
from support.systems import STARTS, SYSTEM, changed, close, ends, holds, regulator, synthetic

import lipopt
from lipopt import Categorical, Gaussian, Lipschitz, Sampled, solve
from lipopt.testing import Regulator, Synthetic

DATA, POLICY = synthetic().data, Synthetic().policy
RNG = np.random.default_rng(0)
MANY_STARTS = np.linspace(-1, 1, 100) ** 3


def spoiled(name, value):
    column = getattr(DATA, name).astype(float)
    column[7] = value
    return changed(DATA, **{name: column})


def with_policy(policy, **changes):
    return solve(synthetic(policy=policy, **changes))


def with_class(function_class, **changes):
    return solve(synthetic(function_class=function_class, **changes))


def chances(*row):
    return Categorical(lambda states: np.tile(row, (len(states), 1)))


BAD = {
    "states has NaN in row 7": lambda: spoiled("states", np.nan),
    "actions has inf in row 7": lambda: spoiled("actions", np.inf),
    "rewards has -inf in row 7": lambda: spoiled("rewards", -np.inf),
    "next_states has NaN in row 7": lambda: spoiled("next_states", np.nan),
    "actions has 59 rows": lambda: changed(DATA, actions=DATA.actions[1:]),
    "states has no rows": lambda: lipopt.Transitions([], [], [], []),
    "data must be an object such as Transitions": lambda: synthetic(data=(DATA.states, DATA.actions)),
    "initial_states has no rows": lambda: synthetic(initial_states=[]),
    "initial_states has NaN in row 1": lambda: synthetic(initial_states=[0, np.nan]),
    r"initial_states must have shape \(rows, 1\)": lambda: synthetic(initial_states=[[0, 1]]),
    "initial_states must be a rectangular": lambda: synthetic(initial_states=[[0, 1], [2]]),
    "initial_weights must sum to 1": lambda: synthetic(initial_weights=[1, 1, 1]),
    "the least is -1": lambda: synthetic(initial_weights=[1, 1, -1]),
    r"initial_weights must have shape \(3,\)": lambda: synthetic(initial_weights=[1]),
    "For γ = 1, use FiniteHorizon": lambda: synthetic().replace(gamma=1),
    r"gamma must lie in \[0, 1\), not -0.1": lambda: synthetic().replace(gamma=-0.1),
    "gamma must be one number, not NaN": lambda: synthetic().replace(gamma=math.nan),
    r"gamma must lie in \[0, 1\], not 1.1": lambda: regulator(gamma=1.1),
    "horizon must be a whole number of at least 1, not 0": lambda: regulator(horizon=0),
    "GiB of memory": lambda: solve(regulator(horizon=10**10)),
    "has no argument 'horizon'": lambda: synthetic(horizon=3),
    "row 0 is .*outside reward_range": lambda: synthetic(reward_range=(5, 6)),
    "reward_range must have low ≤ high": lambda: synthetic(reward_range=(9, -9)),
    "reward_range must be a pair": lambda: synthetic(reward_range=(None, 9)),
    "can_terminate must be True, False or None": lambda: synthetic(can_terminate="no"),
    "Row 7 is terminated, but can_terminate": lambda: synthetic(data=spoiled("terminated", 1), can_terminate=False),
    "Row 7 is terminated, but LipschitzSystem": lambda: regulator(data=spoiled("terminated", 1)),
    "noise must be an object": lambda: synthetic(noise=0.1),
    "noise on rewards must be finite and not negative": lambda: lipopt.Noise(reward=-1),
    "noise on states has 2 values for 1": lambda: synthetic(noise=lipopt.Noise(state=[1, 2])),
    "function_class must be an object": lambda: synthetic(function_class=2.0),
    "Lipschitz constant must be finite and not negative, not -1": lambda: Lipschitz(-1),
    "Lipschitz constant must be finite and not negative, not inf": lambda: Lipschitz(math.inf),
    "dynamics constant must be .* none negative": lambda: lipopt.LipschitzSystem((1, -1), 1),
    r"reward must be one number or a \(state, action\) pair": lambda: lipopt.LipschitzSystem(1, (1, 2, 3)),
    "needs the policy's Lipschitz constant": lambda: regulator(policy=POLICY),
    r"exponent must lie in \(0, 1\]": lambda: lipopt.Holder(1, 2),
    "must be concave": lambda: lipopt.Modulus(np.square),
    "must be increasing": lambda: lipopt.Modulus(lambda d: d * np.exp(-d)),
    "must be 0 at distance 0": lambda: lipopt.Modulus(lambda d: 1 + d),
    "must take an array": lambda: lipopt.Modulus(math.sqrt),
    "A concave modulus is finite": lambda: lipopt.Modulus(np.expm1),
    "at least one coordinate": lipopt.Monotone,
    "Monotone names coordinate 2": lambda: with_class(lipopt.Monotone({2})),
    "local constant must not be negative": lambda: with_class(lipopt.LocalLipschitz(lambda s, a: s)),
    "baseline has NaN": lambda: with_class(lipopt.Residual(lambda s, a: s * np.nan, Lipschitz(1))),
    "cannot be the inner class": lambda: lipopt.Residual(Synthetic().q, SYSTEM),
    "weights has 3 values for 2": lambda: with_class(Lipschitz(1, lipopt.Euclidean([1, 2, 3]))),
    "metric must be an object": lambda: Lipschitz(1, "euclidean"),
    "one number for each pair": lambda: with_class(Lipschitz(1, lambda x, y: 1.0)),
    "policy must be a function": lambda: synthetic(policy=Gaussian),
    "TimeVarying policy needs a FiniteHorizon": lambda: synthetic(policy=lipopt.TimeVarying(lambda t, s: s)),
    r"policy has shape \(3, 2\)": lambda: with_policy(lambda s: np.hstack([s, s])),
    r"policy has shape \(\)": lambda: with_policy(lambda s: 0.0),
    "policy has NaN in row 0": lambda: with_policy(lambda s: s * np.nan),
    "Categorical, Gaussian or Sampled": lambda: with_policy(lambda s: s + 1e-7 * RNG.random(s.shape)),
    "two different answers": lambda: with_policy(lambda s: np.random.default_rng(0).normal(s)),
    "each row of a batch": lambda: with_policy(lambda s: s / np.linalg.norm(s), rows=100, initial_states=MANY_STARTS),
    "which sum to 0.9": lambda: with_policy(chances(0.5, 0.4)),
    "must sum to 1, with none negative": lambda: with_policy(chances(1.5, -0.5)),
    "std must be .* none negative": lambda: Gaussian(POLICY, -1),
    "policy's std must have shape": lambda: with_policy(Gaussian(POLICY, lambda s: s)),
    "clip must be a pair": lambda: Gaussian(POLICY, 1, clip=(1, -1)),
    "squash must be a finite box": lambda: Gaussian(POLICY, 1, squash=(0, math.inf)),
    "atoms has 2 values for 1": lambda: with_policy(Gaussian(POLICY, 1, atoms=(2, 2))),
    "outside action_bounds": lambda: with_policy(Sampled(lambda s, rng: rng.normal(s), action_bounds=(-1, 1))),
    "one random draw for a whole batch": lambda: with_policy(
        Sampled(lambda s, rng: s + rng.random(), action_bounds=(-9, 9))
    ),
    "confidence must lie strictly": lambda: Sampled(np.tanh, action_bounds=(-1, 1), confidence=95),
    "solver must be one of": lambda: solve(synthetic(), "fast"),
    "workers must be a whole number": lambda: lipopt.MinPlus(workers=0),
    "solve needs a Discounted or FiniteHorizon": lambda: solve(DATA),
    "states has 2 rows, but actions has 1": lambda: solve(synthetic()).q_bounds([0, 1], [0]),
    "time must be below the horizon": lambda: solve(regulator()).value_bounds([0], time=5),
    "sequence of rows needs a FiniteHorizon": lambda: solve(synthetic()).best_sequence(),
    "side must be": lambda: solve(regulator()).best_sequence("low"),
    "row numbers below 60": lambda: lipopt.score_sequence(regulator(), [0, 60]),
    "needs a finite reward_range": lambda: solve(synthetic()).for_population(),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(lipopt.InputError, match=message):
        BAD[message]()


def test_a_policy_for_one_state_is_told_about_batches():
    with pytest.raises(ValueError, match=r"with a batch of states, an array of shape \(3, 1\)"):
        with_policy(lambda state: 1.0 if state > 0 else -1.0)


@pytest.mark.parametrize("solver", ["minplus", "value-iteration"])
@pytest.mark.parametrize(
    "changes",
    [
        {"data": DATA[:1]},
        {"data": DATA[[3, 3, 3, 8, 8]]},
        {"data": changed(DATA, next_states=DATA.states, actions=POLICY(DATA.states), rewards=DATA.states)},
        {"data": changed(DATA, terminated=np.ones(60))},
        {"data": changed(DATA, rewards=np.zeros(60))},
        {"gamma": 0},
        {"initial_states": DATA.states},
    ],
    ids=["one row", "duplicates", "self-loops", "all terminated", "no reward", "γ = 0", "starts on the log"],
)
def test_awkward_logs_match_the_reference(solve, changes, solver):
    problem = synthetic(function_class=Lipschitz(1e4)).replace(**changes)
    assert ends(solve(problem, solver)) == close(Reference(problem, certain(POLICY), lipschitz(1e4)).bounds())


def test_horizon_one_bounds_the_reward(solve):
    problem = regulator(horizon=1, function_class=Lipschitz(1.1))
    assert ends(solve(problem)) == close(Reference(problem, certain(Regulator().policy), lipschitz(1.1)).bounds())


def test_a_discount_near_one(solve):
    bounds = solve(synthetic(gamma=0.9999, rows=200))
    assert bounds.converged
    assert holds(bounds, Synthetic().value(STARTS).mean())
    # One more sweep moves nothing, so this is the fixed point.
    reference = Reference(bounds.problem, certain(POLICY), lipschitz(2.2))
    for sign, certificate in zip((-1, 1), bounds.certificate, strict=True):
        q = sign * certificate.q[0]
        assert np.abs(reference.sweep(sign, 0)(q) - q).max() / 1e-4 < 1e-6 * bounds.width


@pytest.mark.parametrize("gamma", [0.1, 0.9, 0.9999])
@pytest.mark.parametrize("reward", [0.1, -1 / 3, 1e9 + 0.1])
def test_a_constant_of_zero_is_rounded_outward(solve, reward, gamma):
    data = changed(DATA, rewards=np.full(60, reward))
    bounds, exact = solve(synthetic(gamma=gamma, data=data, function_class=Lipschitz(0))), Fraction(reward)
    assert holds(bounds, exact / (1 - Fraction(gamma)))
    assert bounds.width < 1e-9 * abs(bounds.upper)


def test_constants_that_overflow(solve):
    problem = regulator(horizon=200, rows=10, function_class=lipopt.LipschitzSystem(100, 1))
    bounds = solve(problem)
    assert ends(bounds) == [-math.inf, math.inf]
    assert "overflow" in str(bounds)
    assert ends(solve(problem.replace(reward_range=(-1.5, 1), noise=lipopt.Noise(state=0.1)))) == close([-300, 200])
    for function_class in (Lipschitz(1e308), lipopt.Holder(1e308, 0.1)):
        assert ends(with_class(function_class, reward_range=(-5, 5))) == close([-50, 50])


def test_lists_and_single_precision():
    single = {name: getattr(DATA, name).astype(np.float32) for name in ("states", "actions", "rewards", "next_states")}
    bounds = solve(synthetic(data=lipopt.Transitions(**single), initial_states=STARTS.astype(np.float32)))
    lists = lipopt.Transitions(**{name: column.ravel().tolist() for name, column in single.items()})
    starts = STARTS.astype(np.float32).ravel().tolist()
    assert ends(with_policy(lambda s: POLICY(s).ravel().tolist(), data=lists, initial_states=starts)) == ends(bounds)
    assert ends(bounds) == pytest.approx(ends(solve(synthetic())), rel=1e-5)


def test_states_offset_by_a_million(solve):
    data = changed(DATA, states=DATA.states + 1e6, next_states=DATA.next_states + 1e6)
    bounds = solve(synthetic(policy=lambda states: POLICY(states - 1e6), data=data, initial_states=STARTS + 1e6))
    assert ends(bounds) == close(ends(solve(synthetic())))


def test_a_policy_may_squeeze_its_output_and_overwrite_its_input():
    def policy(states):
        states[:] = POLICY(states)
        return states.squeeze()

    assert ends(with_policy(policy, initial_states=[0.3])) == ends(with_policy(POLICY, initial_states=[0.3]))


def test_the_policy_is_not_asked_after_termination():
    data = changed(spoiled("terminated", 1), next_states=spoiled("next_states", 99).next_states)
    bounds = with_policy(lambda s: np.where(s < 50, POLICY(s), np.nan), data=data, function_class=Lipschitz(50))
    assert bounds.width < math.inf


def test_the_summary_states_the_guarantee_and_rounds_outward():
    bounds = solve(regulator(reward_range=(-1.5, 1)))
    text = " ".join(str(bounds).split())
    for phrase in ("5-step return", "guaranteed", "SumOfNorms", "no episode can terminate", "rewards lie in [-1.5, 1]"):
        assert phrase in text
    lower, upper = map(float, text.split("[")[1].split("]")[0].split(","))
    assert 0 <= bounds.lower - lower < 1e-4
    assert 0 <= upper - bounds.upper < 1e-4


def test_the_summary_explains_a_label_that_was_never_logged():
    data = lipopt.Transitions([0.1, 0.2], [0, 1], [0, 1], [0.2, 0.1])
    bounds = with_policy(lambda states: np.full(len(states), 2), data=data)
    assert ends(bounds) == [-math.inf, math.inf]
    assert "action [2.], which was never logged" in " ".join(str(bounds).split())
