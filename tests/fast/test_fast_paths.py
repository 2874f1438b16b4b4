"""The evaluation of a choice along its paths, and the compiled rounds that use it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lipopt
from lipopt.choices import CAP
from lipopt.search import local
from lipopt.solvers import minplus, paths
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
    paths.compiled_follow()
    assert paths.path_values(steps, np.array(successors), gamma).tolist() == plain[:-1]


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
def test_compiled_rounds_settle_on_the_answer_of_numpy(changes, monkeypatch):
    system = Synthetic()
    log = system.log(700)
    problem = lipopt.Discounted(log, system.policy, [0.1], gamma=0.95, function_class=lipopt.Lipschitz(2.0))
    results, outcomes, next_values = [], [], minplus._next_values
    monkeypatch.setattr(minplus, "_next_values", lambda *given: outcomes.append(next_values(*given)) or outcomes[-1])
    for compiled in (False, True):
        monkeypatch.setattr(local, "_worth_compiled", lambda pairs, compiled=compiled: compiled)
        outcomes.clear()
        results.append(lipopt.solve(problem.replace(**changes)))
        assert {settled for _, settled in outcomes} == {compiled}
    for dense, listed in zip(*(bounds.certificate for bounds in results), strict=True):
        np.testing.assert_allclose(listed.q[0], dense.q[0], rtol=1e-9)
    assert results[1].statistics["rounds"] < results[0].statistics["rounds"]
