"""What `SystemSlopes` states: walls, endings, seams and rounding, and how a log refutes each."""

import numpy as np
import pytest
from support.stepping import spring, spring_slopes, spring_values

import lipopt
from lipopt import AssumptionError, Deterministic, InputError, Noise, Reach, SystemSlopes, Transitions, solve

SMALL = Reach(nodes=500)
STILL = Deterministic(lambda states: np.zeros(len(states)), 0.0)
GRID = np.linspace(0, 0.69, 24)


def drift(following, starts, ended=None, horizon=3, states=GRID, policy=STILL, **stated):
    """s' = s + 0.25, with exact slopes and one label. The reward is s, within ±1."""
    data = Transitions(states, np.zeros(len(states)), states.astype(float), following, ended)
    slopes = SystemSlopes(([[1]], [[1]]), ([1], [1]), **stated)
    return lipopt.FiniteHorizon(data, policy, starts, horizon=horizon, function_class=slopes, reward_range=(-1, 1))


def ends(problem):
    bounds = solve(problem, SMALL)
    return pytest.approx((bounds.lower, bounds.upper), abs=1e-4)


def test_slopes_that_the_log_contradicts_are_refuted_with_the_rows():
    problem = spring(function_class=spring_slopes(dynamics=([[0.7, 0.3]], [[0.9, 0.3]])))
    with pytest.raises(AssumptionError, match="coordinate 0 of the next state") as refutation:
        solve(problem)
    data, rows = problem.data, list(refutation.value.rows)
    slope = np.diff(data.next_states[rows, 0] - 0.3 * data.actions[rows, 0]) / np.diff(data.states[rows, 0])
    assert not 0.7 <= slope[0] <= 0.9
    with pytest.raises(AssumptionError, match="slopes of the reward"):
        solve(spring(function_class=spring_slopes(reward=([-0.5, -0.1], [1, 0.1]))))


@pytest.mark.parametrize("stored", [lambda x: x.astype(np.float32), lambda x: x.round(6)])
def test_a_rounded_log_passes_exact_slopes(stored):
    states = np.random.default_rng(0).uniform(0, 0.7, 300)
    assert ends(drift(stored(states + 0.25), [0.1], states=stored(states))) == (1.05, 1.05)


@pytest.mark.parametrize("decimals", [2, 3, 4])
def test_a_log_too_short_to_show_its_rounding_passes_exact_slopes(decimals):
    states = np.random.default_rng(0).uniform(0, 0.7, 6)
    step = 0.25 + 0.1**decimals / 2
    problem = drift((states + step).round(decimals), [0.1], states=states.round(decimals))
    bounds = solve(problem, SMALL)
    assert bounds.lower <= 0.3 + 3 * step <= bounds.upper < bounds.lower + 20 * 0.1**decimals
    assert "exact but for its rounding" in str(bounds)
    assert lipopt.verify(bounds).valid
    with pytest.raises(AssumptionError):
        solve(problem.replace(data=problem.data.as_exact()[:]), SMALL)
    with pytest.raises(AssumptionError):
        solve(drift((1.2 * states).round(decimals), [0.1], states=states.round(decimals)), SMALL)


def test_a_wall_in_single_precision_is_not_taken_for_the_dynamics():
    # float32(0.7) is below 0.7.
    walled = np.minimum(GRID + 0.25, 0.7).astype(np.float32)
    with pytest.raises(AssumptionError, match="domain="):
        solve(drift(walled, [0.1]))
    assert ends(drift(walled, [0.1], domain=([-1], [0.7]))) == (1.05, 1.05)
    # From 0.6 the step touches the wall, and then only the range is known. A start outside has just the range.
    assert ends(drift(walled, [0.35], domain=([-1], [0.7]))) == (-0.05, 1.95)
    assert ends(drift(walled, [0.8], domain=([-1], [0.7]))) == (-3, 3)


def test_rows_that_start_outside_the_domain_are_used_for_nothing():
    assert ends(drift(np.where(GRID < 0.05, 0.6, GRID + 0.25), [0.1], domain=([0.05], [9]))) == (1.05, 1.05)


def test_an_edge_overrides_an_ending_unless_every_edge_ends():
    following = np.minimum(GRID + 0.25, 0.7)
    stated = {"ended": following > 0.65, "terminates_outside": ([-0.5], [0.65])}
    assert ends(drift(following, [0.6], domain=([-1], [0.7]), **stated)) == (0.6, 0.6)
    # The far wall does not end an episode, and any edge can throw the state there.
    assert ends(drift(following, [0.6], domain=([-0.4], [0.7]), **stated)) == (-1.4, 2.6)


def test_a_stand_in_for_the_next_state_is_not_used_but_is_tested():
    ended = GRID + 0.25 > 0.65
    following = np.where(ended, GRID, GRID + 0.25)
    assert ends(drift(following, [0.2], ended, terminates_outside=([-9], [0.65]))) == (0.65, 0.65)
    with pytest.raises(AssumptionError, match="terminated, but by row"):
        solve(drift(following, [0.2], ended, terminates_outside=([-9], [0.8])))


def test_the_termination_box_must_agree_with_every_flag():
    ended = GRID + 0.25 > 0.65
    with pytest.raises(InputError, match="terminates_outside="):
        drift(GRID + 0.25, [0.2], ended)
    for top, message in ((0.5, "is not terminated, but ends outside"), (0.8, "is terminated, but ends inside")):
        with pytest.raises(AssumptionError, match=message):
            solve(drift(GRID + 0.25, [0.2], ended, terminates_outside=([-9], [top])))


@pytest.mark.parametrize("first", [-0.5, 0.0])
def test_a_policy_sees_a_periodic_state_as_it_was_logged(first):
    def wrapped(states):
        return (states - first) % 1 + first

    # Every row lies on one side of the seam, so the other side needs them shifted by a period.
    states = np.linspace(first + 0.55, first + 0.95, 30)
    actions = np.cos(np.arange(30))
    data = Transitions(states, actions, actions, wrapped(states + 0.3))
    slopes = SystemSlopes(([[1, 0]], [[1, 0]]), ([0, 1], [0, 1]), periods=[1])
    problem = lipopt.FiniteHorizon(
        data, Deterministic(lambda s: s, 1), [first + 0.85], horizon=5, function_class=slopes
    )
    assert ends(problem) == 2 * (wrapped(first + 0.85 + 0.3 * np.arange(5)).sum(),)


def test_a_log_that_does_not_show_the_seam_must_be_told_where_it_is():
    states = np.linspace(0, 0.2, 9)
    data = Transitions(states, np.cos(9 * states), np.cos(9 * states), states + 0.25)

    def problem(**stated):
        slopes = SystemSlopes(([[1, 0]], [[1, 0]]), ([0, 1], [0, 1]), periods=[1], **stated)
        return lipopt.FiniteHorizon(data, Deterministic(lambda s: s, 1), [0.1], horizon=3, function_class=slopes)

    with pytest.raises(InputError, match="where coordinate 0 wraps"):
        solve(problem())
    assert ends(problem(stays_within=([0], [1]))) == (1.05, 1.05)
    assert ends(problem(stays_within=([-0.5], [0.5]))) == (0.05, 0.05)


def test_declared_noise_admits_a_noisy_log_and_the_interval_holds():
    exact = spring().data
    errors = 0.01 * np.random.default_rng(1).choice([-1, 1], (4, len(exact), 1))
    columns = exact.states, exact.actions, exact.rewards[:, None], exact.next_states
    problem = spring(data=Transitions(*(errors + columns)))
    with pytest.raises(AssumptionError, match="noise="):
        solve(problem)
    bounds = solve(problem.replace(noise=Noise(0.01, 0.01, 0.01, 0.01)), SMALL)
    assert bounds.lower <= spring_values(problem, problem.initial_states).mean() <= bounds.upper < bounds.lower + 1


def test_an_unlogged_label_leaves_the_range():
    other = Deterministic(lambda states: np.ones(len(states)), 0.0)
    assert ends(drift(GRID + 0.25, [0.1], policy=other)) == (-3, 3)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"stays_within": ([-1.6], [1.6])}, AssumptionError, "refute stays_within"),
        ({"stays_within": ([-1], [1])}, InputError, "Row 0 of initial_states"),
        ({"known_reward": lambda states, actions: np.cos(states)}, AssumptionError, "refute known_reward"),
        ({"known_reward": 3}, InputError, "known_reward must be a function"),
        ({"dynamics": ([[1, 0]], [[0, 0]])}, InputError, r"low ≤ high, but at \[0, 0\]"),
        ({"dynamics": ([[0, 0]], [[np.inf, 0]])}, InputError, "finite slopes"),
        ({"dynamics": 1.0}, InputError, "pair"),
        ({"dynamics": ([[0]], [[1]])}, InputError, "reward of shape"),
        ({"dynamics": ([[0]], [[1]]), "reward": ([0], [1])}, InputError, r"shape \(1, 2\)"),
        ({"periods": [1, None]}, InputError, "1 in all"),
        ({"periods": [0]}, InputError, "positive"),
        ({"periods": [9], "domain": ([-3], [3])}, InputError, "no edge"),
        ({"periods": [9], "stays_within": ([-3], [3])}, InputError, "never wraps"),
        ({"domain": ([0, 0], [1, 1])}, InputError, r"shape \(1,\)"),
    ],
)
def test_bad_statements_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        solve(spring(function_class=spring_slopes(**changes)))


def test_slopes_stand_alone_and_decide_termination():
    with pytest.raises(InputError, match="cannot be joined"):
        spring(function_class=spring_slopes() & lipopt.Lipschitz(3))
    with pytest.raises(InputError, match="has no terminates_outside"):
        spring(can_terminate=True)


def test_a_start_on_a_wall_counts_at_the_range():
    # The wall at 0 is sticky, so the return from it is 0.
    states = np.append(np.random.default_rng(0).random(300), np.zeros(20))
    data = lipopt.Transitions(states, 0 * states, states, np.where(states > 0, 0.5 * states + 0.25, 0))
    slopes = lipopt.SystemSlopes(([[0.4]], [[0.6]]), ([0.9], [1.1]), domain=([0], [1]))
    policy = lipopt.Deterministic(np.zeros_like, lipschitz=0)
    problem = lipopt.Discounted(data, policy, [0.0], gamma=0.9, function_class=slopes, reward_range=(0, 1))
    assert lipopt.solve(problem, lipopt.Reach(nodes=500)).lower <= 0
