"""Every call that returns a bound allows for the rounding that a log's digits show, and for no other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lipopt


def printed(form):
    return np.vectorize(lambda value: float(format(value, form)))


def bfloat16(values):
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.rint(mantissas * 256) / 256, exponents)


STORES = {
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": bfloat16,
    "6 digits": printed(".6g"),
    "4 digits": printed(".4g"),
    "9 digits": printed(".9g"),
    "6 decimals": printed("f"),
    "3 decimals": printed(".3f"),
    "float32 as text": lambda values: np.float32(values).astype(str).astype(float),
    "6 digits as float32": lambda values: np.float32(printed(".6g")(values)),
    "half in float32": lambda values: np.append(values[::2], np.float32(values[1::2]))[
        np.argsort(np.append(np.arange(0, len(values), 2), np.arange(1, len(values), 2)))
    ],
}


@pytest.mark.parametrize("store", STORES)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 10**6), size=st.sampled_from([1.0, 7.0, 300.0]), rows=st.sampled_from([80, 1000]))
def test_the_rounding_that_is_read_covers_the_rounding_that_was_done(store, seed, size, rows):
    exact = np.random.default_rng(seed).uniform(-size, size, (4, rows))
    kept = [np.float64(STORES[store](column)) for column in exact]
    rounding = lipopt.Transitions(*kept).rounding
    found = np.hstack([rounding.state, rounding.action, rounding.reward, rounding.next_state])
    done = np.abs(kept - exact).max(axis=1)
    assert (done <= found).all()
    assert (found <= 300 * done).all()


@pytest.mark.parametrize(
    "column",
    [
        np.random.default_rng(0).normal(size=100),
        np.arange(100) / 64,
        np.round(np.arange(100) % 20 * 0.1, 1),
        np.arange(100) * 12345.0 + 1e7,
        np.arange(100) + 1000.9,
        np.resize([0.3, -1.25, 1e-9, 5e9], 100),
        np.resize([0.0, 0.25, 0.5], 100) + 1e6,
        0.2 + 0.8 * 0.5 ** np.arange(100),
    ],
    ids=["doubles", "binary grid", "decimal grid", "counts", "shifted counts", "round", "far origin", "halving"],
)
def test_other_numbers_count_as_exact(column):
    assert not lipopt.Transitions(column, column, column, column).rounding


def test_a_log_that_fills_its_printed_steps_is_still_rounded():
    states, actions = np.random.default_rng(27).uniform(-1, 1, (2, 400))
    states[0] = 0.5
    actions[0] = 1
    columns = states, actions, actions, 0.004 + 0.5 * (states - 0.5)
    data = lipopt.Transitions(*np.round(columns, 2))
    policy = lipopt.Deterministic(lambda states: np.clip(200 * states, -1, 1), lipschitz=200)
    bounds = lipopt.solve(lipopt.FiniteHorizon(data, policy, [0.5], horizon=2, function_class=lipopt.Lipschitz(101)))
    assert bounds.lower <= 1 + 200 * 0.004 <= bounds.upper


@pytest.mark.parametrize(("store", "origin"), [("6 digits", 2e4), ("float32", 2e6)])
def test_a_wide_interval_far_from_the_origin_still_allows_for_rounding(store, origin):
    store = STORES[store]
    for seed in range(40):
        x = 3 * np.arange(10) + np.random.default_rng(seed).random(10)
        data = lipopt.Transitions(store(x + origin), 0 * x, store(np.sin(x)), store(x + origin), np.ones(10))
        start = data.states[3, 0] + 0.02
        # One row alone no longer shows its rounding, but a selection remembers it.
        for log in (data, data[3], data[3] + data[4]):
            problem = lipopt.Discounted(log, np.zeros_like, [start], gamma=0.9, function_class=lipopt.Lipschitz(1))
            bounds = lipopt.solve(problem)
            assert bounds.lower <= np.sin(start - origin) <= bounds.upper


def resting_log():
    """Every state stays put and pays its sine. The start is the row whose reward was rounded up the most."""
    x = np.random.default_rng(0).random(50)
    data = lipopt.Transitions(x, 0 * x, np.float32(np.sin(x)), x)
    start = x[np.argmax(data.rewards - np.sin(x))]
    policy, constants = lipopt.Deterministic(np.zeros_like, 0), lipopt.LipschitzSystem(1, 1)
    return lipopt.FiniteHorizon(data, policy, [start], horizon=10, function_class=constants), 10 * np.sin(start)


LOWER_BOUNDS = {
    "solve": lambda problem: lipopt.solve(problem).lower,
    "lp": lambda problem: lipopt.solve(problem, "lp").lower,
    "q_bounds": lambda problem: lipopt.solve(problem).q_bounds(problem.initial_states, [0]).lower[0],
    "cautious_plan": lambda problem: lipopt.cautious_plan(problem).lower,
    "optimal_value_bounds": lambda problem: lipopt.optimal_value_bounds(problem, actions=1).lower,
    "score_sequence": lambda problem: lipopt.score_sequence(problem, lipopt.solve(problem).best_sequence()),
    "sensitivity": lambda problem: lipopt.sensitivity(problem, scales=[1, 2, 3]).lower.max(),
}


@pytest.mark.parametrize("call", LOWER_BOUNDS)
def test_every_call_allows_for_rounding(call):
    problem, truth = resting_log()
    assert truth - 1e-4 < LOWER_BOUNDS[call](problem) <= truth
    assert LOWER_BOUNDS[call](problem.replace(data=problem.data.as_exact())) > truth


def test_declared_noise_covers_rounding_only_if_it_is_as_large():
    problem, truth = resting_log()
    assert not lipopt.solve(problem.replace(noise=lipopt.Noise(reward=1e-3))).rounding
    assert lipopt.solve(problem.replace(noise=lipopt.Noise(reward=1e-12))).lower <= truth


def printed_log(actions):
    """Every step pays its action, less a cost below the state 0, and leads to 0.514, which is printed as 0.51."""
    states = np.random.default_rng(0).uniform(-1, 1, len(actions))
    states[:2] = 0.51
    actions[:2] = 1, 0
    rewards = actions + states.clip(max=0) / 2
    return lipopt.Transitions(*(column.round(2) for column in (states, actions, rewards, np.full(len(states), 0.514))))


@pytest.mark.parametrize(
    ("policy", "labels", "truth"),
    [
        (lambda states: np.clip(200 * (states - 0.51), -1, 1), False, 1.8),
        (lipopt.Gaussian(lambda states: np.clip(200 * (states - 0.51), -0.9, 0.9), 0.01), False, 1.7),
        (lambda states: 1.0 * (states > 0.512), False, 2.0),
        (lambda states: 1 * (states > 0.512), True, 2.0),
    ],
)
def test_a_policy_that_turns_within_the_printed_digits(policy, labels, truth, tmp_path):
    rng = np.random.default_rng(1)
    data = printed_log(rng.integers(2, size=1000) if labels else rng.uniform(-1, 1, 1000))
    bounds = lipopt.solve(lipopt.FiniteHorizon(data, policy, [0.9], horizon=2, function_class=lipopt.Lipschitz(1.2)))
    bounds.save(tmp_path / "steep.proof")
    for result in (bounds, lipopt.load_bounds(tmp_path / "steep.proof")):
        assert result.lower <= truth <= result.upper


def positive(states):
    return 1.0 * (states > 0).all(axis=1)


@pytest.mark.parametrize("dims", [2, 6])
@pytest.mark.parametrize(
    ("policy", "mean_reward"),
    [
        (lambda states: positive(states[:, :2]), 1.0),
        (lipopt.Gaussian(lambda states: np.ones(len(states)), lambda states: positive(states[:, :1])), np.exp(-0.5)),
        (lipopt.Categorical(lambda s: np.where(s[:, :1] > 0, [0.5, 0, 0.5], [0, 1, 0])), np.cos(1)),
    ],
)
def test_a_policy_that_changes_where_the_printed_states_read_zero(policy, mean_reward, dims):
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (200, dims)) * np.repeat([0.002, 1], 100)[:, None]
    actions = rng.integers(3, size=200)
    columns = states, actions, np.cos(actions - 1), 0.0003 + states**2 / 2
    labels = isinstance(policy, lipopt.Categorical)
    data = lipopt.Transitions(*(column.round(3) for column in columns), discrete_actions=labels)
    problem = lipopt.Discounted(data, policy, np.full((1, dims), 1e-3), gamma=0.9, function_class=lipopt.Lipschitz(1))
    bounds = lipopt.solve(problem)
    assert bounds.lower <= 10 * mean_reward <= bounds.upper


def test_a_next_state_that_always_reads_zero_is_as_rounded_as_the_state():
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 500)).round(3)
    data = lipopt.Transitions(states, actions, actions, np.full(500, 0.0003).round(3))
    bounds = lipopt.solve(lipopt.FiniteHorizon(data, np.sign, [0.5], horizon=2, function_class=lipopt.Lipschitz(1)))
    assert bounds.lower <= 2 <= bounds.upper


def test_a_policy_that_jumps_just_beyond_the_range_of_a_printed_log():
    states, actions = np.random.default_rng(0).uniform(-1, [[0], [1]], (2, 500)).round(3)
    states[:2], actions[:2] = 0, (0, 1)
    data = lipopt.Transitions(states, actions, actions, np.full(500, 0.0003).round(3))
    problem = lipopt.FiniteHorizon(data, positive, [-0.001], horizon=2, function_class=lipopt.Lipschitz(1))
    bounds = lipopt.solve(problem)
    assert bounds.lower <= 1 <= bounds.upper


def test_a_policy_need_not_be_defined_beyond_the_range_of_a_printed_log():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(0, 1, 300).round(3), rng.integers(2, size=300)
    data = lipopt.Transitions(states, actions, states, np.clip(0.9 * states + 0.4 * actions - 0.2, 0, 1).round(3))
    policy = lipopt.Categorical(lambda states: np.hstack([states, 1 - states]))
    assert lipopt.solve(lipopt.Discounted(data, policy, [0.3], gamma=0.9, function_class=lipopt.Lipschitz(50))).rounding


@pytest.mark.parametrize("reward", [lambda states: 1.234 * states, lambda states: np.maximum(0, 3.21 * states - 2)])
def test_a_printed_log_does_not_refute_a_class_without_a_modulus(reward):
    states = np.random.default_rng(0).uniform(-1, 1, 150)
    data = lipopt.Transitions.from_bandit(states.round(4), np.zeros(150, int), reward(states).round(4))
    problem = lipopt.FiniteHorizon(data, np.zeros_like, [0.8], horizon=1, function_class=lipopt.Convex())
    bounds = lipopt.solve(problem)
    assert bounds.lower <= reward(0.8) <= bounds.upper


def test_only_the_rows_at_a_jump_pay_for_it():
    states, actions, following = np.random.default_rng(0).uniform(-1, 1, (3, 1000)).round(2)
    data = lipopt.Transitions(states, actions, actions, following)
    problem = lipopt.Discounted(data, np.sign, [0.5], gamma=0.5, function_class=lipopt.Lipschitz(100))
    slack = lipopt.solve(problem, check=False).system.layers[0].slack
    assert np.array_equal(slack > 2 * slack.min(), following == 0)


def test_a_table_of_rounded_states_is_told_of_as_exact():
    data = printed_log(np.random.default_rng(1).uniform(-1, 1, 1000))
    table = {0.9: 1.0, 0.51: 0.0}
    stated = {"horizon": 2, "function_class": lipopt.Lipschitz(1.2)}
    problem = lipopt.FiniteHorizon(data, lambda states: [table[state] for state in states[:, 0]], [0.9], **stated)
    with pytest.raises(KeyError, match="as_exact"):
        lipopt.solve(problem)
    assert lipopt.solve(problem.replace(data=data.as_exact()), check=False).lower <= 1


def test_a_steep_policy_magnifies_rounding_and_is_asked_only_at_logged_states():
    # Q(s, a) = a. From the first 200 states the system steps to the others, and from those it ends.
    rng = np.random.default_rng(0)
    first, second = rng.uniform(0, 1, 200), rng.uniform(1000, 1001, 200)
    asked = set()

    def policy(states):
        asked.update(states.ravel())
        return 50 * np.maximum(states - 1000, 0)

    stored = np.float64(np.float32(second))
    actions = np.append(0 * first, 50 * (stored - 1000))
    rewards = np.append(-0.9 * 50 * (second - 1000), actions[200:])
    data = lipopt.Transitions(np.append(first, stored), actions, rewards, np.tile(stored, 2), np.arange(400) >= 200)
    for start in first[:5]:
        bounds = lipopt.solve(lipopt.Discounted(data, policy, [start], gamma=0.9, function_class=lipopt.Lipschitz(1)))
        assert bounds.lower <= 0 <= bounds.upper
    assert asked <= {*first, *stored}
