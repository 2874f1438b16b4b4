"""The picture of the reachable set."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import lipopt
from lipopt import InputError, plot

STEP = np.array([[0.5, 0.0, 0.0], [0.0, 0.5, 0.0]])


def halving(**options):
    states = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    data = lipopt.Transitions(states, np.full(200, 0.5), states[:, 0], states / 2)
    slopes = lipopt.SystemSlopes((STEP - 0.05, STEP + 0.05), ([1, 0, 0], [1, 0, 0]))
    policy = lipopt.Deterministic(lambda states: np.full(len(states), 0.5), lipschitz=0)
    return lipopt.FiniteHorizon(data, policy, [[0.8, -0.4]], **{"horizon": 3, "function_class": slopes} | options)


def shaded(ax, x, y):
    image = ax.images[0]
    left, right, bottom, top = image.get_extent()
    pixels = image.get_array()
    return (
        pixels[int((y - bottom) / (top - bottom) * len(pixels)), int((x - left) / (right - left) * len(pixels)), 3] > 0
    )


def test_the_path_is_shaded_and_the_rest_is_not():
    bounds = lipopt.solve(halving(), lipopt.Reach(nodes=200))
    points = [(0.4, -0.2), (0.2, -0.1), (-0.2, 0.4), (0.4, 0.2)]
    ax = plot.reachable(bounds, ax=Figure().subplots())
    assert [shaded(ax, *point) for point in points] == [True, True, False, False]
    assert "may be reached" in [text.get_text() for text in ax.get_legend().texts]
    ax = plot.reachable(bounds, time=2, ax=Figure().subplots())
    assert [shaded(ax, *point) for point in points] == [False, True, False, False]
    assert shaded(plot.reachable(bounds, (1, 0), ax=Figure().subplots()), -0.2, 0.4)
    assert shaded(plot.reachable(bounds, (0, 2), ax=Figure().subplots()), 0.4, 0.55)
    with pytest.raises(InputError, match="no step 3"):
        plot.reachable(bounds, time=3)


def test_other_bounds_have_no_reachable_set():
    with pytest.raises(InputError, match="SystemSlopes"):
        plot.reachable(lipopt.solve(halving(function_class=lipopt.Lipschitz(5.0))))
