"""What a printed result says."""

import numpy as np
from support.systems import synthetic

import lipopt


def test_the_summary_counts_the_rows_that_were_dropped():
    steps = lipopt.Transitions.from_steps([0, 1, 9, 10], [0.5] * 4, [1] * 4, truncated=[0, 1, 0, 1])
    problem = lipopt.Discounted(steps, np.zeros_like, [0], gamma=0.5, function_class=lipopt.Lipschitz(1.0))
    assert "(no next state: 2)" in " ".join(str(lipopt.solve(problem)).split())
    assert "left out" not in str(lipopt.solve(synthetic(20)))


def test_the_summary_says_how_the_log_was_read():
    steps = lipopt.Transitions.from_steps([0, 1, 9, 10], [0.5] * 4, [1] * 4, terminated=[0, 1, 0, 1])
    problem = lipopt.Discounted(steps, np.zeros_like, [0], gamma=0.5, function_class=lipopt.Lipschitz(1.0))
    assert "log: no time limits are marked" in str(lipopt.solve(problem))
    assert "log:" not in str(lipopt.solve(synthetic(20)))
