"""Intervals against iterations, rows, scales and policies."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.analysis.comparison import Comparison
from lipopt.analysis.sensitivity import Sensitivity
from lipopt.errors import InputError
from lipopt.plot.style import BLUE, GREEN, GREY, RED, axes, band, expect, finish, mark_truth, plain_log_scale
from lipopt.results.bounds import Bounds
from lipopt.results.saved import SavedBounds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More markers than this run together into a thick line.
_MOST_MARKERS = 40
# An interval this many times wider than the median would squash the rest of a comparison.
_OUTLYING_WIDTH = 10


def convergence(
    bounds: Bounds | SavedBounds,
    *,
    truth: float | None = None,
    label: str | None = "interval",
    ax: "Axes | None" = None,
) -> "Axes":
    """Both bounds after each iteration of the solver. Every one of them is valid."""
    lower, upper = _solved(bounds).history
    ax = axes(ax)
    band(ax, np.arange(len(lower)), lower, upper, label, marker="." if len(lower) <= _MOST_MARKERS else None)
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    mark_truth(ax, truth)
    return finish(ax, "iteration", "return")


def sample_size(
    results: Iterable[Bounds | SavedBounds],
    *,
    truth: float | None = None,
    label: str | None = "interval",
    ax: "Axes | None" = None,
) -> "Axes":
    """Intervals against the rows that each was solved from. Those of one size are averaged, and dots show each."""
    listed = [results] if isinstance(results, Bounds | SavedBounds) else results
    solved = [_solved(bounds) for bounds in listed]
    if not solved:
        raise InputError("sample_size needs a list of one or more results of solve.")
    rows = np.array([each.rows if isinstance(each, SavedBounds) else len(each.problem.data) for each in solved])
    ends = np.array([(bounds.lower, bounds.upper) for bounds in solved])
    sizes = np.unique(rows)
    lower, upper = np.array([ends[rows == size].mean(axis=0) for size in sizes]).T
    ax = axes(ax)
    colour = band(ax, sizes, lower, upper, label, marker="o", markersize=4)
    if len(sizes) < len(rows):
        ax.plot(rows, np.ma.masked_invalid(ends), ".", color=colour, alpha=0.3, markersize=3)
    mark_truth(ax, truth)
    plain_log_scale(ax)
    return finish(ax, "rows in the log", "return")


def sensitivity(
    curve: Sensitivity,
    *,
    threshold: float | None = None,
    truth: float | None = None,
    label: str | None = "interval",
    ax: "Axes | None" = None,
) -> "Axes":
    """The interval against the scale of the class, with the refuted scales and the floor.

    With a `threshold`, the largest scale at which the lower bound clears it is marked too.
    """
    order = np.argsort(expect(curve, Sensitivity, "sensitivity").scales)
    scales = curve.scales[order]
    ax = axes(ax)
    band(ax, scales, curve.lower[order], curve.upper[order], label, marker=".")
    mark_truth(ax, truth)
    if curve.refuted.any():
        refuted = curve.scales[curve.refuted]
        # Along the bottom, since a refuted scale has no return to stand at.
        ax.plot(
            refuted, np.full(len(refuted), 0.03), "x", color=RED, transform=ax.get_xaxis_transform(), label="refuted"
        )
    if 0 < curve.floor < math.inf:
        ax.axvline(curve.floor, color=RED, linewidth=1, label=f"floor, {curve.floor:.3g}")
        ax.axvspan(min(scales[0], curve.floor), curve.floor, color=RED, alpha=0.07, linewidth=0)
    if threshold is not None:
        ax.axhline(threshold, color=GREEN, linewidth=1, linestyle=":", label="threshold")
        if (largest := curve.largest_scale(threshold)) is not None and largest < math.inf:
            ax.plot(largest, threshold, "D", color=GREEN, label=f"cleared up to {largest:.3g}")
    if scales[0] > 0:
        plain_log_scale(ax)
    return finish(ax, "scale of the function class", "return")


def comparison(result: Comparison, *, truth: Mapping[str, float] | None = None, ax: "Axes | None" = None) -> "Axes":
    """One bar for each policy, the safest on top. A bar that ends left of the dotted line is beaten."""
    named = expect(result, Comparison, "compare").bounds
    names = sorted(named, key=lambda name: named[name].lower)
    ax = axes(ax)
    ends = np.array([(named[name].lower, named[name].upper) for name in names])
    low, high = _view(ends, list((truth or {}).values()))
    margin = 0.06 * (high - low) or 1.0
    for row, (name, pair) in enumerate(zip(names, ends, strict=True)):
        role = "winner" if name == result.winner else "could be best" if name in result.contenders else "beaten"
        colour = {"winner": GREEN, "could be best": BLUE, "beaten": GREY}[role]
        shown = np.clip(pair, low - margin, high + margin)
        ax.plot(shown, [row, row], color=colour, linewidth=6, solid_capstyle="butt", label=role)
        for end, place, arrow in zip(pair, shown, "<>", strict=True):
            ax.plot(place, row, marker="|" if end == place else arrow, color=colour, markersize=14)
        if truth and name in truth:
            ax.plot(truth[name], row, "o", color="black", markersize=4, label="true return")
    if math.isfinite(ends[-1, 0]):
        ax.axvline(ends[-1, 0], color="black", linewidth=0.8, linestyle=":", label="best lower bound")
    ax.set_yticks(range(len(names)), list(map(str, names)), parse_math=False)
    ax.set_ylim(-0.6, len(names) - 0.4)
    return finish(ax, "return", "")


def _solved(bounds: Bounds | SavedBounds) -> Bounds | SavedBounds:
    return bounds if isinstance(bounds, SavedBounds) else expect(bounds, Bounds, "solve")


def _view(ends: Floats, truths: list[float]) -> tuple[float, float]:
    """The range that shows the usual intervals of `ends` (k, 2), the last one's lower bound, and the `truths`."""
    widths = ends[:, 1] - ends[:, 0]
    median = np.quantile(widths, 0.5, method="lower")
    usual = ends[widths <= _OUTLYING_WIDTH * median]
    marks = np.append(usual, ends[-1, 0])
    shown = np.append(marks[np.isfinite(marks)], truths)
    return (shown.min(), shown.max()) if shown.size else (0.0, 0.0)
