import subprocess
import sys

import numpy as np
import pytest
from support.systems import SYNTHETIC, affine, explored, labelled, synthetic

import lipopt
from lipopt import plot

figures = pytest.importorskip("matplotlib.figure")

BOUNDS = lipopt.solve(synthetic(80))


@pytest.fixture
def ax():
    axes = figures.Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def labelled_artist(ax, start):
    return next(artist for artist in ax.get_children() if str(artist.get_label()).startswith(start))


def test_matplotlib_is_loaded_only_for_new_axes():
    code = "import sys, lipopt.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_new_axes():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    ax = plot.convergence(BOUNDS)
    assert ax is pyplot.gca()
    pyplot.close(ax.figure)


def test_convergence_overlays_without_repeating_labels(ax):
    slow = lipopt.solve(synthetic(80), lipopt.ValueIteration(max_iter=9))
    assert plot.convergence(slow, truth=3.5, label="sweeps", ax=ax) is ax
    plot.convergence(BOUNDS, truth=3.5, ax=ax)
    assert np.array_equal(ax.lines[1].get_ydata(), slow.history.upper)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["sweeps", "true return", "interval"]


def test_sample_size_averages_equal_sizes(ax):
    small = [lipopt.solve(synthetic(30, seed)) for seed in range(2)]
    plot.sample_size([BOUNDS, *small], ax=ax)
    expected = [[30, (small[0].lower + small[1].lower) / 2], [80, BOUNDS.lower]]
    assert np.allclose(ax.lines[0].get_xydata(), expected)


def test_sensitivity_marks_refuted_scales_floor_and_threshold(ax):
    curve = lipopt.sensitivity(synthetic(80), [2, 0.1, 1])
    plot.sensitivity(curve, threshold=BOUNDS.lower, ax=ax)
    assert list(labelled_artist(ax, "refuted").get_xdata()) == [0.1]
    assert labelled_artist(ax, "floor").get_xdata()[0] == curve.floor
    assert labelled_artist(ax, "cleared").get_xdata()[0] == pytest.approx(1, rel=1e-4)


def test_comparison_draws_infinite_ends_as_arrows(ax):
    unknown = labelled(policy=lambda states: np.full(len(states), 7))
    plot.comparison(lipopt.compare({"known": labelled(), r"$\unknown$": unknown}), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"$\unknown$", "known"]
    assert {"<", ">"} < {line.get_marker() for line in ax.lines}


@pytest.mark.parametrize(("coordinate", "truth", "name"), [(0, SYNTHETIC.value, "V"), (1, SYNTHETIC.q, "Q")])
def test_envelopes_enclose_the_truth(ax, coordinate, truth, name):
    plot.envelope(BOUNDS, coordinate, truth=truth, resolution=40, ax=ax)
    lower, upper, true = (line.get_ydata() for line in ax.lines[:3])
    assert ((lower <= true) & (true <= upper)).all()
    assert ax.get_ylabel() == name


def test_landscape_puts_each_value_at_its_place(ax):
    plot.landscape(BOUNDS, (1, 0), show="upper", limits=[(0, 2), (-1, 1)], resolution=3, ax=ax)
    assert ax.collections[0].get_array()[0, 2] == pytest.approx(BOUNDS.q_bounds([-1], [2]).upper[0])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("action", "state")


def test_landscape_along_a_coordinate_that_never_varies(ax):
    data = lipopt.Transitions([0, 1], [0, 0], [1, 2], [1, 0])
    problem = lipopt.FiniteHorizon(data, np.zeros_like, [0], horizon=2, function_class=lipopt.Lipschitz(5))
    assert plot.landscape(lipopt.solve(problem), resolution=3, ax=ax).get_ylim() == (-0.5, 0.5)


def test_best_sequence_shows_its_rows(ax):
    bounds = lipopt.solve(explored(policy=affine(0.3)))
    plot.best_sequence(bounds, "upper", start=2, ax=ax)
    expected = bounds.system.anchors.joined[bounds.best_sequence("upper", 2)]
    assert np.array_equal(labelled_artist(ax, "rows of").get_offsets(), expected)


def test_influence_shows_rows_and_suggestions(ax):
    result = lipopt.influence(BOUNDS)
    plot.influence(result, suggestions=3, ax=ax)
    assert len(labelled_artist(ax, "lower").get_offsets()) == np.count_nonzero(result.lower)
    assert len(labelled_artist(ax, "log next").get_offsets()) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.convergence(synthetic(200)), "result of solve"),
        (lambda: plot.sample_size([]), "one or more"),
        (lambda: plot.landscape(BOUNDS, (0, 2)), "coordinates 0 to 1"),
        (lambda: plot.landscape(BOUNDS, show="mean"), "show must be"),
        (lambda: plot.envelope(BOUNDS, 1, through=[0.0]), "through must be"),
        (lambda: plot.best_sequence(BOUNDS), "FiniteHorizon"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lipopt.InputError, match=message):
        call()
