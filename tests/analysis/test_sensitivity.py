import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scenarios import VARIETY
from support.systems import REWARD_RANGE, STARTS, SYNTHETIC, explored, labelled, sampled_policy, synthetic

import lipopt
from lipopt.analysis.scale_search import scaled


def alone(problem, scale):
    try:
        return lipopt.solve(scaled(problem, scale))
    except lipopt.AssumptionError:
        return None


def assert_matches_separate_solves(problem, scales):
    curve = lipopt.sensitivity(problem, scales=scales)
    for index, scale in enumerate(scales):
        bounds = alone(problem, scale)
        assert curve.refuted[index] == (bounds is None) == (curve.lower[index] is np.ma.masked)
        if bounds is not None:
            ends = [curve.lower[index], curve.upper[index]]
            assert ends == pytest.approx([bounds.lower, bounds.upper], rel=2e-6, abs=2e-6)
    return curve


@pytest.mark.parametrize("name", VARIETY)
def test_curve_matches_separate_solves(name):
    assert_matches_separate_solves(VARIETY[name](), [3.0, 0.01, 1.0, 1.2, 2.0, 1.2, 0.0, 9.0])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(0, 99), st.lists(st.floats(0.3, 30), min_size=1, max_size=6), st.booleans())
def test_any_curve_matches_separate_solves(rows, seed, scales, finite):
    assert_matches_separate_solves((explored if finite else synthetic)(rows, seed), scales)


def test_large_curve_matches_separate_solves_across_the_floor():
    curve = assert_matches_separate_solves(synthetic(1200), np.geomspace(0.4, 3, 8))
    assert 0 < curve.refuted.sum() < 8


def test_curve_by_the_lp_matches_separate_solves():
    assert_matches_separate_solves(synthetic(25, bellman="equality"), [0.1, 1, 2, 3])


def test_infinite_bounds_stay_infinite():
    problem = labelled(policy=lambda states: np.full(len(states), 7))
    assert (assert_matches_separate_solves(problem, [1, 2, 3]).width == math.inf).all()


def test_policy_is_called_for_one_solve_only():
    calls = []

    def policy(states):
        calls.append(1)
        return SYNTHETIC.policy(states)

    lipopt.solve(synthetic(200, policy=policy))
    once = len(calls)
    lipopt.sensitivity(synthetic(200, policy=policy), [1, 2, 3, 4])
    assert len(calls) == 2 * once


def test_a_scale_leaves_the_negative_costs_of_a_users_class_alone():
    class Tilted(lipopt.FunctionClass):
        """A slope near 1 along the state. That Q must rise is a fact, which no scale changes."""

        def costs(self, x, y):
            offsets = x[:, None, 0] - y[None, :, 0]
            return offsets + 0.2 * np.abs(offsets)

    states = np.linspace(0, 1, 9)
    data = lipopt.Transitions(states, 0 * states, states, states)
    problem = lipopt.Discounted(data, lambda s: 0 * s, [[0.3]], gamma=0.0, function_class=Tilted())
    assert lipopt.sensitivity(problem, [0.5, 1, 1.1, 2]).refuted.tolist() == [True, False, False, False]


def test_largest_scale_is_where_the_lower_bound_meets_the_threshold():
    problem = synthetic(200)
    curve = lipopt.sensitivity(problem, [1, 2])
    for scale in (0.8, 1.5, 40):
        threshold = alone(problem, scale).lower
        largest = curve.largest_scale(threshold)
        assert largest == pytest.approx(scale, rel=1e-4)
        assert alone(problem, largest).lower >= threshold - 1e-9


def test_thresholds_that_nothing_or_everything_clears():
    assert lipopt.sensitivity(synthetic(200), [1]).largest_scale(SYNTHETIC.value(STARTS).mean() + 1) is None
    assert lipopt.sensitivity(explored(reward_range=REWARD_RANGE), [1]).largest_scale(-10) == math.inf


def test_floor_of_a_small_log_is_the_least_scale_that_fits():
    problem = synthetic(100)
    floor = lipopt.smallest_consistent_constant(problem) / 2.2
    curve = lipopt.sensitivity(problem, [0.999 * floor, 1.001 * floor, 1])
    assert curve.floor_is_exact
    assert curve.floor == pytest.approx(floor)
    # The envelopes do not cross just below the floor, though no function fits there.
    assert not curve.refuted.any()
    assert curve.to_dataframe().below_floor.tolist() == [True, False, False]
    assert curve.largest_scale(curve.lower[0]) is None


def test_floor_of_a_large_log_is_where_solve_refutes():
    problem = synthetic(1100)
    curve = lipopt.sensitivity(problem, [1])
    assert not curve.floor_is_exact
    assert alone(problem, curve.floor) is None
    assert alone(problem, 1.0101 * curve.floor) is not None
    assert "refute every scale below" in str(curve)


def test_floor_of_a_larger_log_comes_from_a_sample():
    problem = synthetic(2100)
    curve = lipopt.sensitivity(problem, [1])
    assert alone(problem, curve.floor) is None
    assert alone(problem, 1.2 * curve.floor) is not None
    assert "one row in 2" in str(curve)


def test_a_log_that_contradicts_itself_has_no_floor():
    data = lipopt.Transitions([1, 1], [1, 1], [0, 1], [1, 1], [True, True], discrete_actions=False)
    problem = synthetic(200, data=data)
    curve = lipopt.sensitivity(problem)
    assert curve.refuted.all()
    assert curve.floor == math.inf
    assert curve.largest_scale(0) is None
    assert "refute every scale" in str(curve)
    with pytest.raises(lipopt.AssumptionError, match="No scale"):
        lipopt.raise_until_uncrossed(problem)


def test_curve_prints_converts_and_pickles():
    curve = pickle.loads(pickle.dumps(lipopt.sensitivity(synthetic(60), [0.1, 1, 2])))
    frame = curve.to_dataframe()
    assert frame.columns.tolist() == ["scale", "lower", "upper", "width", "refuted", "below_floor"]
    assert frame.lower.isna().tolist() == frame.refuted.tolist() == [True, False, False]
    assert "never confirm" in str(curve)
    assert curve._repr_html_().count("<tr>") == 4


def test_sampled_curve_states_its_confidence():
    curve = lipopt.sensitivity(explored(40, policy=sampled_policy()), [1, 1.5, 2])
    assert curve.confidence == pytest.approx(0.99)
    assert "with confidence 0.99" in str(curve)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lipopt.sensitivity(synthetic(200), [1, -1]), "none negative"),
        (lambda: lipopt.sensitivity(synthetic(200), []), "one or more"),
        (lambda: lipopt.sensitivity(synthetic(200), [math.nan]), "NaN"),
        (lambda: lipopt.sensitivity(synthetic(200).data), "problem needs a"),
        (lambda: lipopt.sensitivity(synthetic(200), client=4), "client must be"),
        (lambda: lipopt.sensitivity(synthetic(200, function_class=lipopt.Monotone([0]))), "no constant to scale"),
        (lambda: lipopt.raise_until_uncrossed(synthetic(200), 1.0), "above 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lipopt.InputError, match=message):
        call()


def test_raising_stops_at_the_first_power_that_passes():
    problem = synthetic(200, function_class=lipopt.Lipschitz(0.3))
    raised = lipopt.raise_until_uncrossed(problem, 1.2)
    first = next(1.2**power for power in range(99) if alone(problem, 1.2**power))
    assert raised.scale == pytest.approx(first)
    assert raised.problem.function_class.constant == pytest.approx(0.3 * first)
    assert raised.lower == pytest.approx(alone(problem, first).lower)
    assert not raised.guaranteed
    assert "not guaranteed" in str(raised)
    assert "holds: guaranteed" not in str(raised) + raised._repr_markdown_()
    assert lipopt.raise_until_uncrossed(synthetic(200)).scale == 1


def test_raising_a_large_log_leaves_far_scales_to_a_sample():
    problem, sizes = synthetic(1200, function_class=lipopt.Lipschitz(0.01)), []

    class Counting(lipopt.MinPlus):
        def solve_sides(self, system, earlier=None):
            sizes.append(len(system.anchors))
            return super().solve_sides(system, earlier)

    raised = lipopt.raise_until_uncrossed(problem, 1.5, solver=Counting())
    assert alone(problem, raised.scale / 1.5) is None
    assert raised.lower == pytest.approx(alone(problem, raised.scale).lower)
    assert sizes.count(1200) <= 4 < len(sizes)


def test_a_large_log_that_contradicts_itself_names_its_own_rows():
    rewards = np.arange(1200) == 1100
    data = lipopt.Transitions(np.arange(1200) % 1089, np.ones(1200), rewards, np.ones(1200), discrete_actions=False)
    with pytest.raises(lipopt.AssumptionError, match="No scale") as caught:
        lipopt.raise_until_uncrossed(synthetic(200, data=data, gamma=0.0))
    assert sorted(caught.value.rows) == [11, 1100]


def test_a_threshold_above_a_smaller_class_is_never_cleared():
    curve = lipopt.sensitivity(synthetic(200), [8])
    assert curve.largest_scale(curve.upper[0] - 1e-3) is None


@pytest.mark.parametrize("rows", [60, 1200])
def test_printing_a_curve_solves_nothing(rows):
    calls = []

    def policy(states):
        calls.append("policy")
        return SYNTHETIC.policy(states)

    class Counting(lipopt.MinPlus):
        def solve_sides(self, system, earlier=None):
            calls.append("solver")
            return super().solve_sides(system, earlier)

    curve = lipopt.sensitivity(synthetic(rows, policy=policy), [1, 2], solver=Counting())
    assert set(calls) == {"policy", "solver"}
    calls.clear()
    assert "floor" in str(curve)
    assert not calls
