"""Envelopes, sequences and influence over the space of states and actions.

Coordinates count from 0 through the state and then the action.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_count, as_matrix, as_vector
from lipopt.analysis.influence import Influence
from lipopt.analysis.influence import influence as influence_of
from lipopt.errors import InputError
from lipopt.geometry.points import Points
from lipopt.methods.bellman.bounds import require_bellman
from lipopt.plot.style import BLUE, GREEN, GREY, RED, TRUTH, axes, band, expect, finish
from lipopt.results.bounds import Bounds, Interval, Side

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More dots only overlap, and slow the drawing.
_MOST_DOTS = 5000
_FAINT: dict[str, Any] = {"color": "0.78", "linewidths": 0, "label": "logged rows"}


def coordinate_names(bounds: Bounds, coordinates: Sequence[int], count: int) -> list[str]:
    """The names of `count` coordinates, once they are checked."""
    data = bounds.problem.data
    names = [
        kind if block.shape[1] == 1 else f"{kind} {index}"
        for kind, block in (("state", data.states), ("action", data.actions))
        for index in range(block.shape[1])
    ]
    listed = [as_count("a coordinate", each, least=0) for each in np.ravel(coordinates)]
    if len(listed) != count or len(set(listed)) != count or max(listed) >= len(names):
        raise InputError(f"This picture needs {count} distinct of the coordinates 0 to {len(names) - 1}, not {listed}.")
    return [names[index] for index in listed]


def _anchors(bounds: Bounds) -> Points:
    return Points.of(bounds.problem.data.states, bounds.problem.data.actions)


def _logged(bounds: Bounds, coordinates: Sequence[int]) -> Floats:
    """Those coordinates of an even sample of the rows, (rows, count)."""
    joined = _anchors(bounds).joined
    return joined[:: len(joined) // _MOST_DOTS + 1, list(coordinates)]


class _Slice:
    """A grid along some coordinates, with the others held still. It is of pairs for Q, or of states for V."""

    def __init__(
        self,
        bounds: Bounds,
        coordinates: Sequence[int],
        through: ArrayLike | None,
        limits: ArrayLike | None,
        resolution: int,
    ) -> None:
        anchors = _anchors(bounds)
        self._bounds = bounds
        self._state_dims = anchors.state_dims
        if through is None:
            # An observed value, so that an action label stays a label.
            centre = np.quantile(anchors.joined, 0.5, axis=0, method="lower")
            centre = centre if max(coordinates) >= self._state_dims else centre[: self._state_dims]
        else:
            centre = as_vector("through", through)
        if len(centre) not in (self._state_dims, anchors.dims) or max(coordinates) >= len(centre):
            raise InputError(
                f"through must be a state ({self._state_dims} numbers) or, if a coordinate is an action's, "
                f"a state and an action ({anchors.dims}), not {len(centre)} numbers."
            )
        columns = anchors.joined[:, list(coordinates)]
        # A coordinate that the log never varies still needs an extent.
        padding = 0.5 * (np.ptp(columns, axis=0) == 0)
        logged = np.column_stack([columns.min(axis=0) - padding, columns.max(axis=0) + padding])
        ranges = as_matrix("limits", logged if limits is None else limits, 2)
        if len(ranges) != len(coordinates):
            raise InputError(f"limits needs one pair (low, high) for each of {len(coordinates)} coordinates.")
        resolution = as_count("resolution", resolution, least=2)
        self.ticks = [np.linspace(low, high, resolution) for low, high in ranges]
        self._points = np.tile(centre, (resolution ** len(coordinates), 1))
        self._points[:, list(coordinates)] = np.stack([grid.ravel() for grid in np.meshgrid(*self.ticks)], axis=1)
        self.of = "V" if len(centre) == self._state_dims else "Q"

    def apply(self, function: Callable[..., Any], **options: Any) -> Any:
        states = self._points[:, : self._state_dims]
        actions = self._points[:, self._state_dims :]
        return function(states, **options) if self.of == "V" else function(states, actions, **options)

    def interval(self, time: int) -> Interval:
        interval: Interval = self.apply(
            self._bounds.value_bounds if self.of == "V" else self._bounds.q_bounds, time=time
        )
        return interval


def envelope(
    bounds: Bounds,
    coordinate: int = 0,
    *,
    through: ArrayLike | None = None,
    limits: tuple[float, float] | None = None,
    time: int = 0,
    resolution: int = 400,
    truth: Callable[..., ArrayLike] | None = None,
    label: str | None = "envelopes",
    ax: "Axes | None" = None,
) -> "Axes":
    """The lower and upper envelopes along one coordinate, with the logged rows as ticks.

    Parameters
    ----------
    through
        Where the other coordinates stay: a state, to draw V, or a state and an action, to draw Q. By default
        the data's medians, for V along a state's coordinate and Q along an action's.
    limits
        The range to draw. By default the data's.
    time
        The step of a finite horizon.
    truth
        The true V as a function of states, or Q as one of states and actions.
    """
    (name,) = coordinate_names(expect(bounds, Bounds, "solve"), [coordinate], 1)
    line = _Slice(bounds, [coordinate], through, limits, resolution)
    (x,) = line.ticks
    lower, upper = line.interval(time)
    ax = axes(ax)
    band(ax, x, lower, upper, label)
    if truth is not None:
        ax.plot(x, line.apply(truth), label=f"true {line.of}", **TRUTH)
    logged = _logged(bounds, [coordinate])[:, 0]
    logged = logged[(logged >= x.min()) & (logged <= x.max())]
    rug = np.full(len(logged), 0.015)
    ax.plot(logged, rug, "|", color=GREY, alpha=0.6, transform=ax.get_xaxis_transform(), label="logged rows")
    return finish(ax, name, line.of)


def landscape(
    bounds: Bounds,
    coordinates: tuple[int, int] = (0, 1),
    *,
    show: Literal["width", "lower", "upper"] = "width",
    through: ArrayLike | None = None,
    limits: ArrayLike | None = None,
    time: int = 0,
    resolution: int = 120,
    colorbar: bool = True,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Axes":
    """One envelope, or the width between the two, over two coordinates, with the logged rows as dots.

    `limits` holds a pair (low, high) for each coordinate, and `style` goes to `pcolormesh`: `vmin` and `vmax`
    give several pictures one colour scale. The other parameters are those of `envelope`.
    """
    names = coordinate_names(expect(bounds, Bounds, "solve"), coordinates, 2)
    if show not in ("width", "lower", "upper"):
        raise InputError(f'show must be "width", "lower" or "upper", not {show!r}.')
    plane = _Slice(bounds, coordinates, through, limits, resolution)
    x, y = plane.ticks
    lower, upper = plane.interval(time)
    ax = axes(ax)
    values = {"width": upper - lower, "lower": lower, "upper": upper}[show].reshape(len(y), len(x))
    mesh = ax.pcolormesh(x, y, np.ma.masked_invalid(values), shading="nearest", rasterized=True, **style)
    backdrop(ax, bounds, coordinates, color="white", edgecolors="black", linewidths=0.2)
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    if colorbar:
        meaning = "width of the interval" if show == "width" else f"{show} bound"
        ax.figure.colorbar(mesh, ax=ax, label=f"{meaning} on {plane.of}")
    return finish(ax, *names)


def _dots(ax: "Axes", places: Floats, **style: Any) -> None:
    ax.scatter(places[:, 0], places[:, 1], **style)


def backdrop(ax: "Axes", bounds: Bounds, coordinates: Sequence[int], **style: Any) -> None:
    logged = _logged(bounds, coordinates)
    # The more dots, the smaller each, so that they do not hide the picture.
    area = np.clip(3000 / len(logged), 2, 12)
    _dots(ax, logged, s=area, **style or _FAINT)


def best_sequence(
    bounds: Bounds,
    side: Side = "lower",
    start: int = 0,
    *,
    coordinates: tuple[int, int] = (0, 1),
    ax: "Axes | None" = None,
) -> "Axes":
    """A finite horizon's best sequence over the data: each logged step, and the paid jump to the next row."""
    names = coordinate_names(expect(bounds, Bounds, "solve"), coordinates, 2)
    rows = bounds.best_sequence(side, start)
    system = require_bellman("This picture", bounds).system
    ax = axes(ax)
    shown = list(coordinates)
    query = system.starts.points.joined[start, shown]
    ax.plot(*query, "*", color="black", markersize=13, linestyle="", label="start", zorder=4)
    first_steps: dict[int, int] = {}
    for time, row in enumerate(rows.tolist()):
        anchor = system.anchors.joined[row, shown]
        successors = system.layers[time].successors
        ax.plot(*np.transpose([query, anchor]), color=RED, linewidth=2, label="jump to a row, at a cost")
        first_steps.setdefault(row, time)
        for query in successors.points.joined[successors.owners == row][:, shown]:
            ax.plot(*np.transpose([anchor, query]), color=BLUE, linewidth=1, label="logged step")
            head = {"arrowstyle": "-|>", "color": BLUE, "lw": 0, "shrinkB": 0}
            ax.annotate("", tuple(query), tuple(anchor), arrowprops=head)
    _dots(ax, system.anchors.joined[rows][:, shown], s=22, color=BLUE, zorder=3, label="rows of the sequence")
    for row, time in first_steps.items():
        place = tuple(system.anchors.joined[row, shown])
        ax.annotate(str(time), place, xytext=(4, 4), textcoords="offset points", fontsize="small")
    # The view is fitted to the sequence, which is often small beside the whole log.
    ax.margins(0.3)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    backdrop(ax, bounds, shown)
    return finish(ax, *names)


def influence(
    result: Influence | Bounds, *, coordinates: tuple[int, int] = (0, 1), suggestions: int = 5, ax: "Axes | None" = None
) -> "Axes":
    """The rows that each bound rests on, with areas that grow with their influence, and where to log next."""
    result = influence_of(result) if isinstance(result, Bounds) else result
    bounds = expect(result, Influence, "influence").bounds
    names = coordinate_names(bounds, coordinates, 2)
    shown = list(coordinates)
    ax = axes(ax)
    backdrop(ax, bounds, shown)
    largest = max(np.abs(result.lower).max(), np.abs(result.upper).max())
    for flow, colour, marker, side in ((result.lower, BLUE, "v", "lower"), (result.upper, RED, "^", "upper")):
        rows = result.rows[flow[result.rows] != 0][:_MOST_DOTS]
        areas = 14 + 500 * np.sqrt(np.abs(flow[rows]) / (largest or 1.0))
        places = _anchors(bounds).joined[rows][:, shown]
        _dots(ax, places, s=areas, color=colour, marker=marker, alpha=0.55, linewidths=0, label=f"{side} bound's rows")
    if as_count("suggestions", suggestions, least=0) and result.has_suggestions:
        advice = result.suggestions(suggestions)
        places = np.hstack([advice.states, advice.actions])[:, shown]
        _dots(ax, places, s=55, color=GREEN, marker="P", edgecolors="white", linewidths=0.6, label="log next")
    return finish(ax, *names)
