"""Episodes that lead to no finite bound are set aside quickly."""

import numpy as np
import pytest

import lipopt


@pytest.mark.parametrize("loops_back", [False, True])
def test_a_long_episode_that_leaves_the_data_takes_few_searches(loops_back):
    # Each next state is just short of the following row, so only a step back to its own row escapes the end.
    states = np.arange(2000.0)
    steps = np.where(loops_back & (states == 1500), 0.6, 0.9)
    log = lipopt.Transitions(states, np.zeros(2000), np.ones(2000), states + steps)
    pairs = []

    def distance(queries, anchors):
        pairs.append(len(queries) * len(anchors))
        return np.abs(queries[:, :1] - anchors[:, 0])

    local = lipopt.LocalLipschitz(1.0, radius=0.7, metric=distance)
    bounds = lipopt.solve(lipopt.Discounted(log, np.zeros_like, [0.0], gamma=0.5, function_class=local))
    assert (bounds.lower, bounds.upper) == pytest.approx((1.9, 2.1) if loops_back else (-np.inf, np.inf))
    assert sum(pairs) < 30 * len(log) ** 2
