"""Local constants and radii, read off approximate Q functions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, frozen
from lipopt._utils.validation import as_matrix
from lipopt.classes.neighbourhoods import balls
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.geometry.metrics import Metric
from lipopt.geometry.points import PointFunction, Points

Model = Callable[[Floats, Floats], Any]


class ModelSlopes:
    """The steepest slope of any model, less the baseline, from a point to the logged pairs nearest to it.

    The neighbours come from the log alone, so a point's answer does not depend on the batch it comes in.
    """

    def __init__(
        self,
        data: Transitions,
        models: Model | Iterable[Model],
        baseline: PointFunction | None,
        metric: Metric,
        neighbours: int,
    ) -> None:
        listed = list(models) if isinstance(models, Iterable) and not callable(models) else [models]
        if not listed or not all(callable(model) for model in listed):
            raise InputError(f"models must be one or more functions of (states, actions), not {models!r}.")
        self.models = tuple(PointFunction(f"model {index}", model) for index, model in enumerate(listed))
        self._baseline = baseline
        self._metric = metric
        self._neighbours = neighbours
        # A repeated pair would use up neighbours and show no slope.
        distinct = np.unique(np.hstack([data.states, data.actions]), axis=0)
        self.anchors = Points(distinct, data.states.shape[1])
        self._heights = frozen(self._evaluate(self.anchors))
        if len(self.anchors) > 1 and not np.ptp(self._heights, axis=1).any():
            what = "is constant" if baseline is None else "equals the baseline, up to a constant,"
            raise InputError(
                f"Every model {what} on the logged pairs, so every local constant would be 0. "
                "Give models that differ from each other as much as the true Q may differ from them."
            )

    def _evaluate(self, points: Points) -> Floats:
        """Each model less the baseline, (models, m)."""
        heights = np.stack([model(points) for model in self.models])
        return heights if self._baseline is None else heights - points.column(self._baseline)

    def __call__(self, points: Points) -> Floats:
        """The slope and the radius at each point, (m, 2)."""
        if (points.state_dims, points.dims) != (self.anchors.state_dims, self.anchors.dims):
            raise InputError(
                "These local constants come from a log with other dimensions of state or action. "
                "Derive them from the problem's own data."
            )
        heights = self._evaluate(points)
        found = np.empty((len(points), 2))
        for ball in balls(self._metric, self.anchors, points, self._neighbours):
            rise = np.zeros_like(ball.distances)
            for here, there in zip(heights, self._heights, strict=True):
                np.maximum(rise, np.abs(there[ball.anchors] - here[ball.queries, None]), out=rise)
            slopes = np.divide(rise, ball.distances, out=np.zeros_like(rise), where=ball.distances > 0)
            found[ball.queries] = np.column_stack([slopes.max(axis=1), ball.radii])
        return found


@dataclass(frozen=True, eq=False, repr=False)
class ModelColumn:
    """One of the two columns of `ModelSlopes`, as a function of (states, actions)."""

    slopes: ModelSlopes
    column: int

    def at(self, points: Points) -> Floats:
        """The column (m,). The points remember the whole answer, so both columns cost one search."""
        return points.column(self.slopes)[:, self.column]

    def __call__(self, states: Floats, actions: Floats) -> Floats:
        anchors = self.slopes.anchors
        at = as_matrix("states", states, anchors.state_dims)
        taken = as_matrix("actions", actions, anchors.dims - anchors.state_dims)
        if len(at) != len(taken):
            raise InputError(f"states has {len(at)} rows, but actions has {len(taken)}.")
        return self.at(Points.of(at, taken))

    def __repr__(self) -> str:
        return ("<slopes of the models>", "<distances to the neighbours>")[self.column]
