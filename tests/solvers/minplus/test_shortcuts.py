"""What only a large log sets off: a start on a core of rows, rough evaluations, and peeled linear systems."""

import numpy as np
import pytest
from scipy.sparse import csr_array, eye_array
from scipy.spatial.distance import cdist

import lipopt
from lipopt.solvers.minplus.policy_evaluation import solve_linear

ROWS = 20_000
GAMMA = 0.9
# Q(s, a) = s_0 / (1 − γ/2), so that this constant is within a hundredth of its slope.
STEEP = lipopt.Lipschitz(1.01 / (1 - GAMMA / 2))


def halving(function_class, policy=lambda states: 0.3 * states[:, 1]):
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (ROWS, 2))
    data = lipopt.Transitions(states, rng.uniform(-1, 1, ROWS), states[:, 0], states / 2)
    return lipopt.Discounted(data, policy, [[0.8, 0.1]], gamma=GAMMA, function_class=function_class)


@pytest.mark.parametrize(
    "problem",
    [halving(STEEP), halving(STEEP, lipopt.Gaussian(lambda states: 0.3 * states[:, 1], 0.1, atoms=12))],
    ids=["steep", "atoms"],
)
def test_every_row_meets_the_bellman_equation_over_all_anchors(problem):
    bounds = lipopt.solve(problem)
    assert bounds.converged
    assert bounds.lower <= 0.8 / (1 - GAMMA / 2) <= bounds.upper
    layer = bounds.system.layers[0]
    sampled = layer.successors.owners % 200 == 0
    costs = STEEP.constant * cdist(layer.successors.points.joined[sampled], bounds.system.anchors.joined)
    for sign, certificate in zip((-1, 1), bounds.certificate, strict=True):
        (q,) = certificate.q
        ahead = (layer.successors.weights[sampled] * (costs + q).min(axis=1)).reshape(ROWS // 200, -1).sum(axis=1)
        np.testing.assert_allclose(
            q[::200], (sign * problem.data.rewards + layer.slack)[::200] + GAMMA * ahead, atol=1e-6
        )


def test_blends_from_a_core_end_where_those_from_a_warm_start_do():
    smooth = STEEP.scaled(2) & lipopt.Smooth(1.0)
    curve = lipopt.sensitivity(halving(smooth), [1.0, 2.0])
    for scale, lower, upper in zip(curve.scales, curve.lower, curve.upper, strict=True):
        bounds = lipopt.solve(halving(smooth.scaled(scale)))
        assert (bounds.lower, bounds.upper) == pytest.approx((lower, upper), abs=1e-5)
        assert bounds.lower <= 0.8 / (1 - GAMMA / 2) <= bounds.upper


@pytest.mark.parametrize("cycles", [0, 5, 3000])
def test_a_peeled_system_has_the_same_solution(cycles):
    rng = np.random.default_rng(1)
    rows = np.arange(3000).repeat(3)
    # Most rows point to themselves or to earlier ones.
    targets = (rng.random(len(rows)) ** 0.01 * (rows + 1)).astype(int)
    targets[: 3 * cycles : 3] = rng.integers(max(cycles, 1), size=cycles)
    matrix = csr_array((np.full(len(rows), 0.33), (rows, targets)), shape=(3000, 3000))
    b = rng.normal(size=3000)
    np.testing.assert_allclose((eye_array(3000) - matrix) @ solve_linear(b, matrix, 1e-10), b, atol=1e-8)
