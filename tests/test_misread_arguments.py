"""Arguments that could be read in a way that the user did not mean are refused."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.systems import synthetic

import lipopt

LIPSCHITZ = lipopt.Lipschitz(5.0)
BATCH_DEPENDENT = {
    "centred features": lipopt.Lipschitz(5, lipopt.FeatureMetric(lambda s, a: s - s.mean(axis=0))),
    "standardized metric": lipopt.Lipschitz(5, lambda x, y: cdist(x, y, "seuclidean")),
    "normalized baseline": lipopt.Residual(lambda s, a: s[:, 0] / np.abs(s).sum(), LIPSCHITZ),
    "local constants": lipopt.LocalLipschitz(lambda s, a: 5 + s[:, 0] - s.mean()),
    "linear features": lipopt.LinearInFeatures(lambda s, a: np.hstack([s - s.mean(), a]), 9.0),
    "median bandwidth": lipopt.KernelBall(lambda x, y: np.exp(-cdist(x, y) / np.median(cdist(x, y))), 99.0),
}


@pytest.mark.parametrize("name", BATCH_DEPENDENT)
def test_a_function_that_depends_on_its_batch_is_refused(name):
    with pytest.raises(lipopt.InputError, match="two batches"):
        lipopt.solve(synthetic(function_class=BATCH_DEPENDENT[name]))


@pytest.mark.parametrize(
    ("logged", "actions", "advice"),
    [([[1, 0], [0, 1]], 2, r"np\.eye\(2\)"), ([[1, 0], [0, 1]], [0, 1], "each row"), ([-1, 1], 2, "action -1")],
)
def test_a_count_of_actions_must_mean_the_logged_labels(logged, actions, advice):
    # The first action pays 1 for ever.
    data = lipopt.Transitions([0, 0], logged, [1, 0], [0, 0])
    options = {"gamma": 0.9, "function_class": lipopt.Lipschitz(1.0)}
    with pytest.raises(lipopt.InputError, match=advice):
        lipopt.optimal_value_bounds(data, [0], actions=actions, **options)
    best = lipopt.optimal_value_bounds(data, [0], actions=logged, **options)
    assert (best.lower, best.upper) == pytest.approx((10, 10))


def test_too_many_actions_or_atoms_are_refused_at_once():
    with pytest.raises(lipopt.TooLargeError):
        lipopt.optimal_value_bounds(synthetic(), actions=10**10, function_class=LIPSCHITZ)
    states = np.zeros((10**6, 1))
    best = lipopt.optimal_value_bounds(synthetic(5), actions=np.arange(10**4), function_class=LIPSCHITZ)
    with pytest.raises(lipopt.TooLargeError):
        best.value_bounds(states)
    with pytest.raises(lipopt.TooLargeError):
        lipopt.solve(synthetic(5, policy=lipopt.Gaussian(np.zeros_like, 0.1, atoms=4096))).value_bounds(states)
