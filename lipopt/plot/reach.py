"""The states that a policy can reach, over the log."""

from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.optional import require
from lipopt._utils.validation import as_count
from lipopt.errors import InputError
from lipopt.methods.reach.bounds import ReachBounds
from lipopt.plot.spaces import backdrop, coordinate_names
from lipopt.plot.style import BLUE, RED, axes, expect, finish
from lipopt.results.bounds import Bounds
from lipopt.system.step import Box

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The picture goes this part of the log's extent beyond it.
_BORDER = 0.15
_OPACITY = 0.45


def reachable(
    bounds: Bounds,
    coordinates: tuple[int, int] = (0, 1),
    *,
    time: int | None = None,
    resolution: int = 500,
    ax: "Axes | None" = None,
) -> "Axes":
    """The boxes that hold all that the policy can reach, with the logged states and the starts.

    Parameters
    ----------
    bounds
        From the `Reach` solver. Boxes that it left to the reward range are red: what follows them is not drawn.
    coordinates
        They count through the state and then the action. Along an action, a box is drawn as a whole stripe.
    time
        One step of a finite horizon. By default, all.
    resolution
        The pixels along each side.
    """
    if not isinstance(expect(bounds, Bounds, "solve"), ReachBounds):
        raise InputError('This picture needs bounds from SystemSlopes, or from solver="reach".')
    assert isinstance(bounds, ReachBounds)
    problem = bounds.problem
    graph = bounds.graph
    shown = np.ravel(coordinates).tolist()
    names = coordinate_names(bounds, shown, 2)
    resolution = as_count("resolution", resolution, least=2)
    chosen = np.ones(len(graph.times), bool)
    if time is not None:
        if as_count("time", time, least=0) >= (problem.steps or 0):
            raise InputError(f"time must be a step of a finite horizon, and this problem has no step {time}.")
        chosen = graph.times == time

    logged = np.hstack([problem.data.states, problem.data.actions])
    state_dims = problem.data.states.shape[1]
    # A node has no extent along an action, and so is drawn across all of it.
    boxes = Box(
        *(_projected(end, shown, state_dims, far) for end, far in zip(graph.nodes, (-np.inf, np.inf), strict=True))
    )
    starts = _projected(problem.initial_states, shown, state_dims, logged[:, shown].mean(axis=0))
    view = _around(np.vstack([logged[:, shown], starts]))
    expanded = np.bincount(graph.branches.owners, minlength=len(chosen)) > 0

    ax = axes(ax)
    backdrop(ax, bounds, shown, color="0.45", linewidths=0, label="logged rows", zorder=0)
    for nodes, colour, label in ((expanded, BLUE, "may be reached"), (~expanded, RED, "not followed further")):
        covered = _covered(boxes.take(np.flatnonzero(nodes & chosen)), view, resolution)
        if covered.any():
            tint = require("matplotlib.colors", "plot").to_rgba(colour, _OPACITY)
            extent = (view.low[0], view.high[0], view.low[1], view.high[1])
            ax.imshow(covered.T[..., None] * np.array(tint), origin="lower", extent=extent, aspect="auto", zorder=1)
            ax.fill([], [], color=tint, linewidth=0, label=label)
    ax.plot(*starts.T, ".", color="black", markersize=4, linestyle="", label="starts")
    ax.set(xlim=(view.low[0], view.high[0]), ylim=(view.low[1], view.high[1]))
    return finish(ax, *names)


def _projected(states: Floats, shown: list[int], state_dims: int, otherwise: Floats | float) -> Floats:
    """Two coordinates of `states`, with `otherwise` for one that is an action's."""
    return np.where(np.less(shown, state_dims), states.take(shown, axis=1, mode="clip"), otherwise)


def _around(points: Floats) -> Box:
    extents = np.ptp(points, axis=0)
    border = _BORDER * np.where(extents > 0, extents, 1.0)
    return Box(points.min(axis=0) - border, points.max(axis=0) + border)


def _covered(boxes: Box, view: Box, resolution: int) -> Indices:
    """1 for each pixel that a box meets, (resolution, resolution). Corner counts are summed, so sizes cost nothing."""
    inside = view.clip(boxes.take(np.flatnonzero(view.meets(boxes))))
    first, last = (
        ((end - view.low) / view.widths * resolution).astype(np.intp).clip(max=resolution - 1) for end in inside
    )
    corners = np.zeros((resolution + 1, resolution + 1), np.intp)
    for x, x_sign in ((first[:, 0], 1), (last[:, 0] + 1, -1)):
        for y, y_sign in ((first[:, 1], 1), (last[:, 1] + 1, -1)):
            np.add.at(corners, (x, y), x_sign * y_sign)
    counts: Indices = corners.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]
    return counts.clip(max=1)
