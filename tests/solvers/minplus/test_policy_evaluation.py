"""The evaluation of a choice along its paths, and the compiled rounds that use it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lipopt
from lipopt.certificates import CAP
from lipopt.solvers.minplus import single_successor as paths
from lipopt.testing import Synthetic


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data(), st.integers(1, 30), st.sampled_from([0.3, 0.99, 0.9999]))
def test_paths_solve_the_linear_system_and_compiling_changes_no_digit(data, count, gamma):
    successors = [*data.draw(st.lists(st.integers(CAP, count - 1), min_size=count, max_size=count)), CAP]
    steps = np.random.default_rng(count).normal(size=count)
    moves = np.eye(count + 1)[successors][:count, :count]
    plain = [0.0] * (count + 1)
    paths.follow(range(count), steps.tolist(), successors, gamma, plain, [0] * (count + 1), [0] * count)
    np.testing.assert_allclose(plain[:-1], np.linalg.solve(np.eye(count) - gamma * moves, steps), atol=1e-7)
    compiled, scratch = np.zeros(count + 1), (np.zeros(count + 1, np.int8), np.empty(count, np.intp))
    paths.compiled_follow()(np.arange(count), steps, np.array(successors), gamma, compiled, *scratch)
    assert compiled.tolist() == plain


def ridge(states, actions):
    return np.sin(3 * states[:, 0])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"reward_range": (-3, 3), "function_class": lipopt.Lipschitz(300)},
        {"function_class": lipopt.Residual(ridge, lipopt.Lipschitz(6)) & lipopt.Lipschitz(5)},
        {"function_class": lipopt.LocalLipschitz(3, radius=0.08)},
    ],
    ids=["plain", "capped", "two conditions", "stranded rows"],
)
def test_compiled_rounds_settle_on_the_answer_of_numpy(changes):
    system = Synthetic()
    log = system.log(700)
    problem = lipopt.Discounted(log, system.policy, [0.1], gamma=0.95, function_class=lipopt.Lipschitz(2.0))
    results = [lipopt.solve(problem.replace(**changes), lipopt.MinPlus(search=name)) for name in ("numpy", "kdtree")]
    for dense, listed in zip(*(bounds.certificate for bounds in results), strict=True):
        np.testing.assert_allclose(listed.q[0], dense.q[0], rtol=1e-9)
    assert results[1].statistics["rounds"] < results[0].statistics["rounds"]
