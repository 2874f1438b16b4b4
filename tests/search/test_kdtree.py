"""Each search against a minimum over all pairs, on trees of several groups and on several tiles."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import lipopt
from lipopt._utils.runtime import Runtime
from lipopt.search.envelope import Envelope
from lipopt.system.build import build_system

ROWS = 4500


def radius(states, actions):
    return 0.3 + np.abs(states[:, 0])


def slope(states, actions):
    return 1 + states[:, 1] ** 2


def one_sided(z, x):
    offsets = z[:, None] - x
    return np.linalg.norm(np.dstack([np.maximum(offsets[..., 0], 0), offsets[..., 1:]]), axis=2)


def wrapped(z, x, periods):
    offsets = z[:, None] - x
    return np.abs(offsets - np.round(offsets / periods) * periods)


def within_radius(z, x):
    distances = cdist(z, x)
    return np.where(distances <= radius(z, None)[:, None], slope(z, None)[:, None] * distances, np.inf)


COSTS = {
    "Lipschitz": (lipopt.Lipschitz(1.1), lambda z, x: 1.1 * cdist(z, x)),
    "sum of norms": (
        lipopt.Lipschitz(1.1, lipopt.SumOfNorms()),
        lambda z, x: 1.1 * (cdist(z[:, :2], x[:, :2]) + cdist(z[:, 2:], x[:, 2:])),
    ),
    "labels": (
        lipopt.Lipschitz(1.1, lipopt.PerAction()),
        lambda z, x: np.where(z[:, 2:] == x[:, 2], 1.1 * cdist(z[:, :2], x[:, :2]), np.inf),
    ),
    "Manhattan": (
        lipopt.Lipschitz(1.1, lipopt.Manhattan([0, 1, 2])),
        lambda z, x: 1.1 * (np.abs(z[:, None] - x) @ [0, 1, 2]),
    ),
    "periodic Chebyshev with labels": (
        lipopt.Lipschitz(1.1, lipopt.PerAction(periods=[2.5, None], order=np.inf)),
        lambda z, x: np.where(z[:, 2:] == x[:, 2], 1.1 * wrapped(z, x, [2.5, 1e3, 1e3]).max(axis=2), np.inf),
    ),
    "periodic sum of norms": (
        lipopt.Lipschitz(1.1, lipopt.SumOfNorms([2, 1, 1], periods=[3, None, 2.2])),
        lambda z, x: 1.1 * (np.hypot(*(wrapped(z, x, [3, 1e3, 1]) * [2, 1, 0]).T[:2]).T + wrapped(z, x, 2.2)[..., 2]),
    ),
    "monotone and periodic Manhattan": (
        lipopt.Monotone([0]) & lipopt.Lipschitz(1.0, lipopt.Manhattan(periods=[None, 3, None])),
        lambda z, x: np.maximum(z[:, :1] - x[:, 0], 0) + wrapped(z, x, [1, 3, 1e3]) @ [0, 1, 1],
    ),
    "monotone": (lipopt.Monotone([0]) & lipopt.Lipschitz(1.0), one_sided),
    "local": (lipopt.LocalLipschitz(slope, radius), within_radius),
    "callable": (
        lipopt.Lipschitz(1.1, lambda z, x: cdist(z, x, "cityblock")),
        lambda z, x: 1.1 * cdist(z, x, "cityblock"),
    ),
}


def scattered(shape, rng):
    points = rng.normal(size=(ROWS, 3))
    if shape == "repeats":
        # Runs of equal points make the tree lopsided.
        points = points[rng.zipf(1.3, ROWS) % ROWS]
    return np.column_stack([points[:, :2], np.round(2 * points[:, 2]) / 2])


@pytest.mark.parametrize("repeated", [False, True], ids=["afresh", "repeated"])
@pytest.mark.parametrize("shape", ["cloud", "repeats"])
@pytest.mark.parametrize("name", COSTS)
def test_the_envelope_is_the_minimum_over_all_pairs(name, shape, repeated):
    rng, (function_class, cost) = np.random.default_rng(3), COSTS[name]
    anchors = scattered(shape, rng)
    log = lipopt.Transitions(anchors[:, :2], anchors[:, 2], np.zeros(ROWS), rng.normal(size=(ROWS, 2)))
    problem = lipopt.Discounted(log, lambda s: np.round(s[:, 0]), [0, 0], gamma=0.9, function_class=function_class)
    (layer,) = (system := build_system(problem)).layers
    queries, sample = layer.successors.points, np.arange(0, ROWS, 15)
    costs = cost(queries.joined[sample], anchors)
    # A slope close to the constant lets far anchors compete.
    q = anchors[:, 1] + 0.1 * rng.random(ROWS)
    q[::7] = np.inf
    with Runtime() as runtime:
        envelope = Envelope(system.anchors, runtime, np.inf, repeated)
        for falling in (0, ROWS, 20):
            q[rng.choice(ROWS, falling)] -= rng.random(falling)
            values, choice = envelope(layer, queries, q)
            best = (costs + q).min(axis=1)
            np.testing.assert_allclose(values[sample], best, atol=1e-12)
            found = np.flatnonzero(best < np.inf)
            chosen = choice.anchors[sample[found]]
            np.testing.assert_allclose(q[chosen] + costs[found, chosen], best[found], atol=1e-12)


def in_many_dimensions(shape, rng):
    points = rng.normal(size=(3000, 14))
    if shape == "tight clusters far out":
        return 1e3 + points[rng.integers(12, size=len(points))] + 1e-6 * points
    if shape == "an outlier":
        points[0] = 1e20
    return points * {"tiny units": 1e-25, "huge units": 1e25}.get(shape, 1.0)


@pytest.mark.parametrize("labels", [False, True], ids=["numbers", "labels"])
@pytest.mark.parametrize("shape", ["cloud", "tight clusters far out", "an outlier", "tiny units", "huge units"])
def test_single_precision_and_bands_of_anchors_hide_no_minimum(shape, labels):
    rng = np.random.default_rng(4)
    states, following = np.split(in_many_dimensions(shape, rng), 2)
    actions = rng.integers(3, size=len(states)) * labels
    log = lipopt.Transitions(states, actions, np.zeros(len(states)), following, discrete_actions=labels)
    problem = lipopt.Discounted(log, lambda s: 0 * s[:, 0], states[1], gamma=0.9, function_class=lipopt.Lipschitz(3.0))
    (layer,) = (system := build_system(problem)).layers
    costs = np.where(actions == 0, 3 * cdist(following, states), np.inf)
    unit = np.median(costs.min(axis=1))
    # Heights that bring many anchors within single precision of a tie for the first query.
    q = np.where(actions == 0, -costs[0], 0.0) + 1e-9 * unit * rng.random(len(states))
    q[0] = 0.0
    with Runtime() as runtime:
        envelope = Envelope(system.anchors, runtime, np.inf, repeated=True)
        for heights in (q, unit * rng.random(len(q)), unit * rng.random(len(q)) ** 0.1, np.zeros(len(q))):
            values, _ = envelope(layer, layer.successors.points, heights)
            np.testing.assert_allclose(values, (costs + heights).min(axis=1), rtol=1e-13, atol=1e-14 * -q.min())
