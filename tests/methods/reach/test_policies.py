"""What policies say that they can do on a box."""

import numpy as np
import pytest
from support.stepping import brake, spring

import lipopt
from lipopt import AssumptionError, Categorical, Deterministic, Gaussian, Greedy, InputError, Reach, Sampled, solve

SCORES = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 0.0], [0.0, 2.0]])
LOW, HIGH = np.array([[-1.0, -3.0], [0.5, -3.0], [0.0, 0.0]]), np.array([[1.0, -1.0], [1.5, -1.0], [0.0, 0.0]])


def scores(states):
    return states @ SCORES.T


def labels(possible):
    return [possible.low[possible.owners == box, 0].tolist() for box in range(len(LOW))]


def test_greedy_lists_each_label_that_can_win_and_the_first_of_a_tie():
    assert labels(Greedy(scores, SCORES).possible_actions(LOW, HIGH, 1)) == [[0, 1, 2], [1, 2], [0]]
    assert labels(Greedy(scores, 2.0).possible_actions(LOW, HIGH, 1)) == [[0, 1, 2, 3], [0, 1, 2], [0]]


def test_greedy_refuses_a_single_score():
    with pytest.raises(InputError, match="always take label 0"):
        Greedy(lambda states: states[:, 0]).queries(LOW, 1)


def test_a_matrix_of_slopes_is_tighter_than_its_norm():
    policy = Deterministic(lambda states: states @ [3.0, 4.0], [[3, 4]])
    assert policy.lipschitz == pytest.approx(5)
    by_matrix = policy.possible_actions(LOW, HIGH, 1)
    by_norm = Deterministic(policy.function, 5).possible_actions(LOW, HIGH, 1)
    assert (by_matrix.high - by_matrix.low)[:, 0] == pytest.approx([14, 11, 0])
    assert (by_norm.high - by_norm.low)[:, 0] == pytest.approx([10 * 2**0.5, 5 * 5**0.5, 0])


def test_greedy_is_an_ordinary_policy_for_a_class_on_q():
    greedy = Greedy(lambda states: np.hstack([states, -states]), lipschitz=1, actions=[-1, 1])
    plain = Deterministic(lambda states: np.where(states >= 0, -1, 1))
    first, second = (solve(spring(policy=each, function_class=lipopt.Lipschitz(50))) for each in (greedy, plain))
    assert (first.lower, first.upper) == (second.lower, second.upper)
    # The scores' constant is not the policy's.
    with pytest.raises(InputError, match="policy's Lipschitz constant"):
        spring(policy=greedy, function_class=lipopt.LipschitzSystem(1.1, 1))


def test_a_policy_with_bounded_support_is_followed_everywhere():
    sampled = Sampled(lambda states, rng: rng.uniform(-0.2, 0.2, states.shape), action_bounds=(-0.2, 0.2))
    policies = sampled, Gaussian(brake, 0.1, clip=(-0.2, 0.2)), Gaussian(brake, 1.0, squash=(-0.2, 0.2))
    results = [solve(spring(policy=policy), Reach(nodes=200)) for policy in policies]
    inside = solve(spring(policy=Deterministic(lambda states: 0 * states + 0.1, 0)), Reach(nodes=200))
    for result in results:
        assert result.confidence is None
        assert (result.lower, result.upper) == pytest.approx((results[0].lower, results[0].upper))
        assert result.lower < inside.lower < inside.upper <= result.upper


def two_way(states):
    return np.hstack([states > 0, states <= 0])


@pytest.mark.parametrize(
    ("policy", "error", "message"),
    [
        (brake, InputError, "Deterministic.*lipschitz="),
        (Greedy(two_way), InputError, "Greedy.*lipschitz="),
        (Categorical(two_way), InputError, "Categorical.*lipschitz="),
        (Gaussian(brake, 0.1, lipschitz=0.5), InputError, "clip="),
        (Deterministic(brake, [[1, 1]]), InputError, r"shape \(1, 1\)"),
        (Deterministic(brake, 0.45), AssumptionError, "constant is too small"),
        (Deterministic(np.sign, 1.0), AssumptionError, "constant is too small"),
        (Greedy(lambda states: np.hstack([states, -states]), 0.5), AssumptionError, "constant is too small"),
        (Categorical(two_way, lipschitz=0.2), AssumptionError, "constant is too small"),
    ],
)
def test_a_policy_that_cannot_be_bounded_is_refused(policy, error, message):
    with pytest.raises(error, match=message):
        solve(spring(policy=policy))
