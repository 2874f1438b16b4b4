"""`LocalLipschitz.from_models`, against brute force and against known returns."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import lipopt
from lipopt import LocalLipschitz
from lipopt.geometry.points import BATCH_ROWS
from lipopt.testing.systems import Synthetic

SYSTEM = Synthetic()
STARTS = np.linspace(-1, 1, 7)[:, None]
WEIGHTS = np.array([2.0, 0.5, 1.5])


def wavy(states, actions):
    return np.sin(3 * states[:, 0]) * states[:, 1] + actions[:, 0] ** 2


def tilted(states, actions):
    return 2 * states[:, 1] - actions[:, 0]


def features(states, actions):
    return np.hstack([states, actions, np.abs(states)])


def city_block(x, y):
    return cdist(x, y, "cityblock")


METRICS = {
    "weighted": (lipopt.Euclidean(WEIGHTS), lambda x, y: cdist(x * WEIGHTS, y * WEIGHTS)),
    "sum": (lipopt.SumOfNorms(), lambda x, y: cdist(x[:, :2], y[:, :2]) + cdist(x[:, 2:], y[:, 2:])),
    "labels": (lipopt.PerAction(), lambda x, y: np.where(x[:, 2:] == y[:, 2], cdist(x[:, :2], y[:, :2]), np.inf)),
    "features": (
        lipopt.FeatureMetric(features),
        lambda x, y: cdist(features(x[:, :2], x[:, 2:]), features(y[:, :2], y[:, 2:])),
    ),
    "callable": (city_block, city_block),
}


def scatter(rows, seed, grid=False):
    """Points whose actions are labels. A grid has many ties and repeats."""
    rng = np.random.default_rng(seed)
    states = rng.integers(-4, 5, (rows, 2)) / 4 if grid else rng.normal(size=(rows, 2))
    return np.column_stack([states, rng.choice(3, rows, p=[0.6, 0.39, 0.01])])


def log_of(points):
    return lipopt.Transitions(points[:, :2], points[:, 2:], np.zeros(len(points)), points[:, :2])


def columns(local, points):
    return np.stack([field(points[:, :2], points[:, 2:]) for field in (local.constant, local.radius)])


@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize("name", METRICS)
def test_constants_and_radii_match_brute_force(name, grid):
    metric, distance = METRICS[name]
    logged, queries = scatter(300, 0, grid), scatter(200, 1, grid)
    queries[0, 2] = 7
    local = LocalLipschitz.from_models(log_of(logged), [wavy, tilted], metric=metric, neighbours=6)

    anchors, expected = np.unique(logged, axis=0), []
    for query, gaps in zip(queries[:, None], distance(queries, anchors), strict=True):
        radius = np.sort(gaps[np.isfinite(gaps)])[:6].max(initial=0)
        near = (gaps > 0) & (gaps <= radius * (1 + 1e-10))
        rises = [f(anchors[near, :2], anchors[near, 2:]) - f(query[:, :2], query[:, 2:]) for f in (wavy, tilted)]
        expected.append((np.max(np.abs(rises) / gaps[near], initial=0), radius))
    np.testing.assert_allclose(columns(local, queries), np.transpose(expected), rtol=1e-12)


@pytest.mark.parametrize("grid", [False, True])
def test_batches_row_order_and_pickling_change_nothing(grid):
    logged, queries = scatter(400, 0, grid), scatter(40, 1, grid)
    local = LocalLipschitz.from_models(log_of(logged), wavy)
    together = columns(local, queries)
    np.testing.assert_array_equal(np.hstack([columns(local, query[None]) for query in queries]), together)
    np.testing.assert_array_equal(columns(pickle.loads(pickle.dumps(local)), queries), together)
    np.testing.assert_array_equal(columns(LocalLipschitz.from_models(log_of(logged[::-1]), wavy), queries), together)


def test_an_offset_changes_no_radius():
    logged, queries, offset = scatter(300, 0, grid=True), scatter(50, 1, grid=True), [1e6, -1e6, 0]
    near, far = (LocalLipschitz.from_models(log_of(logged + shift), tilted) for shift in (0, offset))
    np.testing.assert_allclose(columns(far, queries + offset), columns(near, queries), rtol=1e-9)


def problem_of(data, function_class):
    return lipopt.Discounted(data, SYSTEM.policy, STARTS, gamma=SYSTEM.gamma, function_class=function_class)


def guess(states, actions):
    return SYSTEM.q(states, actions) + 0.05 * np.sin(2 * states[:, 0] + actions[:, 0])


@pytest.mark.parametrize("seed", range(10))
def test_the_true_q_as_model_holds_the_truth_with_no_margin(seed):
    data, truth = SYSTEM.log(300, seed), SYSTEM.value(STARTS).mean()
    classes = (
        LocalLipschitz.from_models(data, SYSTEM.q, baseline=guess, safety=1),
        LocalLipschitz.from_models(data, SYSTEM.q, safety=1),
        lipopt.Lipschitz(2.0),
    )
    residual, local, plain = (lipopt.solve(problem_of(data, each)) for each in classes)
    assert residual.lower <= truth <= residual.upper
    assert local.lower <= truth <= local.upper
    assert residual.width < local.width < plain.width


def test_safety_scales_the_class_and_the_summary_says_assumed():
    data = SYSTEM.log(200)
    tight, wide = (LocalLipschitz.from_models(data, guess, safety=safety) for safety in (1.5, 3))
    bounds = lipopt.solve(problem_of(data, wide))
    assert bounds.width == pytest.approx(lipopt.solve(problem_of(data, tight.scaled(2))).width)
    assert bounds.width > lipopt.solve(problem_of(data, tight)).width
    assert "assumed, not proven" in " ".join(str(bounds).split())
    assert pickle.loads(pickle.dumps(bounds)).value_bounds(STARTS).upper.mean() == pytest.approx(bounds.upper)


def test_a_model_that_is_too_flat_is_refuted():
    data = SYSTEM.log(300)
    flat = LocalLipschitz.from_models(data, lambda states, actions: 0.05 * SYSTEM.q(states, actions))
    with pytest.raises(lipopt.AssumptionError):
        lipopt.solve(problem_of(data, flat))


def test_a_solve_calls_each_model_once_for_each_set_of_points():
    sizes = []

    def counted(states, actions):
        sizes.append(len(states))
        return SYSTEM.q(states, actions)

    data = SYSTEM.log(200)
    lipopt.solve(problem_of(data, LocalLipschitz.from_models(data, counted)))
    # The log's pairs are asked twice and its queries once. Two small samples test that the batch does not matter.
    assert sizes.count(len(data)) <= 3
    assert sum(size for size in sizes if size != len(data)) <= len(STARTS) + 2 * BATCH_ROWS


def test_one_row():
    local = LocalLipschitz.from_models(log_of(np.array([[0.0, 0.0, 0.5]])), tilted)
    assert columns(local, np.array([[0.0, 2.0, 0.5]])).tolist() == [[2], [2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": np.zeros((3, 2))}, "data must be"),
        ({"models": []}, "one or more functions"),
        ({"models": [wavy, 3]}, "one or more functions"),
        ({"models": lambda states, actions: states}, "model 0 must have shape"),
        ({"models": [wavy, lambda states, actions: actions * np.nan]}, "model 1 has NaN"),
        ({"models": lambda states, actions: np.ones(len(states))}, "is constant"),
        ({"baseline": wavy}, "equals the baseline"),
        ({"baseline": 1.0}, "baseline must be a function"),
        ({"safety": 0.5}, "at least 1"),
        ({"neighbours": 1}, "at least 2"),
        ({"metric": lipopt.Euclidean([1, 2])}, "2 values for 3 coordinates"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(lipopt.InputError, match=message):
        LocalLipschitz.from_models(**{"data": log_of(scatter(50, 0)), "models": wavy} | change).radius([0, 0], [0])


def test_constants_from_a_log_of_another_shape_are_refused():
    with pytest.raises(lipopt.InputError, match="other dimensions"):
        lipopt.solve(problem_of(SYSTEM.log(50), LocalLipschitz.from_models(log_of(scatter(50, 0)), wavy)))
