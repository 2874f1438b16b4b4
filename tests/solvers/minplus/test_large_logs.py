"""Logs large enough for shortlists and rebuilt trees, checked by one dense Bellman backup."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import lipopt


@pytest.mark.parametrize(("rows", "dims"), [(8000, 4), (2500, 14)])
@pytest.mark.parametrize("constant", [2.5, 12.0])
@pytest.mark.parametrize("exponent", [1.0, 0.8])
def test_q_is_the_dense_fixed_point(rows, dims, constant, exponent):
    rng = np.random.default_rng(dims)
    anchors = rng.normal(size=(rows, dims))
    following = 0.6 * np.roll(anchors[:, :-1], 1, axis=1) + 0.2 * anchors[:, -1:]
    rewards = np.sin(anchors[:, 0]) / 2
    log = lipopt.Transitions(anchors[:, :-1], anchors[:, -1], rewards, following)
    function_class = lipopt.Lipschitz(constant) if exponent == 1 else lipopt.Holder(constant, exponent)
    problem = lipopt.Discounted(log, lambda s: -0.5 * s[:, 0], following[:5], gamma=0.9, function_class=function_class)
    bounds = lipopt.solve(problem)
    queries = np.column_stack([following, -0.5 * following[:, 0]])
    q = np.stack([certificate.q[0] for certificate in bounds.certificate])
    for part in np.array_split(np.arange(rows), 40):
        costs = constant * cdist(queries[part], anchors) ** exponent
        backups = [
            sign * rewards[part] + 0.9 * (side + costs).min(axis=1) for sign, side in zip((-1, 1), q, strict=True)
        ]
        np.testing.assert_allclose(q[:, part], backups, atol=1e-6)


def test_a_usable_row_is_found_behind_many_stranded_ones():
    # Every row near the origin leaves the data. Only the one at 0.9 leads back there.
    states = np.append(np.linspace(-0.1, 0.1, 3000), 0.9)
    log = lipopt.Transitions(states, np.zeros(3001), np.ones(3001), np.append(np.full(3000, 50.0), 0.0))
    local = lipopt.LocalLipschitz(1.0, radius=1.0)
    bounds = lipopt.solve(lipopt.Discounted(log, np.zeros_like, [0.0], gamma=0.5, function_class=local))
    assert (bounds.lower, bounds.upper) == pytest.approx((0.2, 3.8))


def test_the_threads_of_blas_change_no_digit():
    code = """
import lipopt
from lipopt.testing import Synthetic
system = Synthetic()
for rows in (118, 12_000):
    given = system.log(rows), lipopt.Gaussian(system.policy, 0.1, atoms=4), [0.3]
    bounds = lipopt.solve(lipopt.Discounted(*given, gamma=0.95, function_class=lipopt.Lipschitz(2.2)))
    print(bounds.lower, bounds.upper, bounds.certificate[1].q[0].tolist())
"""
    environments = (os.environ | {"OPENBLAS_NUM_THREADS": threads} for threads in "12")
    one, two = (subprocess.check_output([sys.executable, "-c", code], env=each) for each in environments)
    assert len(one.splitlines()) == 2
    assert one == two
