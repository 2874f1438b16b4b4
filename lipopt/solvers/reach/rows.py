"""The choice of a logged row for each limit of a step. Any row is valid, so nearby boxes share one search."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.metrics import Euclidean, Manhattan, Norm, SumOfNorms
from lipopt.geometry.points import Points
from lipopt.rules.pairwise import MetricCost
from lipopt.search.kdtree.search import TreeSearch
from lipopt.system.step import Box, Numbers, StepModel

# Points share their rows when that moves a limit by about this part of the typical error that the log leaves.
_SHARING = 1.0
_TABLE_BYTES = 1 << 26
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing


class RowFinder:
    """Finds the rows that give the least limits at a point, and remembers them for the grid cell around it."""

    def __init__(self, model: StepModel, runtime: Runtime, nodes: int) -> None:
        self._model, self._runtime = model, runtime
        self._count = model.outputs.shape[1]
        self._labels = np.unique(model.labels, axis=0) if model.labelled else np.zeros((1, 0))
        self._envelopes: dict[tuple[int, int], _Envelope] = {}
        self._grid: Floats | None = None
        size = min(4 * nodes, _TABLE_BYTES // (8 + 4 * self._count))
        self._keys = np.zeros(size, np.uint64)
        self._rows = np.zeros((size, self._count), np.int32)
        self.searches = 0

    def share_near(self, states: Floats, actions: Floats) -> None:
        """From now on, share rows on a grid that is fine beside the log's errors at these typical points."""
        model, half = self._model, self._count // 2
        points = Box(states, states), Box(actions, actions)
        limits = model.limits(*points, self(*points))
        gaps = limits[:half] + limits[half:]
        gaps = gaps[:, np.isfinite(gaps).all(axis=0)]
        importance = model.importance[:half]
        if gaps.size and (typical := np.median(importance @ gaps)) > 0:
            self._grid = importance @ model.doubts[:half] / (_SHARING * typical)

    def __call__(self, states: Box, actions: Box) -> Numbers:
        """The rows (b, k) for b boxes."""
        points = self._model.joined(states, actions).centres
        labels = self._label_numbers(actions.low)
        if self._grid is None:
            return self._search(points, labels)
        keys = labels.astype(np.uint64) + _MIXER
        for column in np.floor(points * self._grid).clip(-(2.0**62), 2.0**62).astype(np.int64).T:
            keys = (keys ^ (keys >> np.uint64(32))) * _MIXER + column.view(np.uint64)
        keys *= _MIXER
        slots = ((keys >> np.uint64(24)) % np.uint64(len(self._keys))).astype(np.intp)
        rows = self._rows.take(slots, axis=0)
        if (missing := np.flatnonzero(self._keys[slots] != keys)).size:
            _, firsts, same = np.unique(keys[missing], return_index=True, return_inverse=True)
            new = missing[firsts]
            found = self._search(points[new], labels[new])
            rows[missing] = found[same]
            self._keys[slots[new]], self._rows[slots[new]] = keys[new], found
        return rows

    def _label_numbers(self, actions: Floats) -> Indices:
        """The place of each action among the logged labels, or −1."""
        if not self._model.labelled:
            return np.zeros(len(actions), np.intp)
        numbers = np.full(len(actions), -1)
        for number, label in enumerate(self._labels):
            numbers[(actions == label).all(axis=1)] = number
        return numbers

    def _search(self, points: Floats, labels: Indices) -> Numbers:
        self.searches += len(points)
        rows = np.zeros((len(points), self._count), np.int32)
        for label in np.unique(labels[labels >= 0]):
            which = np.flatnonzero(labels == label)
            for limit in range(self._count):
                if (label, limit) not in self._envelopes:
                    self._envelopes[label, limit] = _Envelope(self._model, self._labels[label], limit, self._runtime)
                rows[which, limit] = self._envelopes[label, limit].best(points[which])
        return rows


class _Envelope:
    """The search for one limit among the rows with one label.

    With the middle slopes m, the best row has the least y_i − m·x_i plus its distance, weighted by the doubts.
    """

    def __init__(self, model: StepModel, label: Floats, limit: int, runtime: Runtime) -> None:
        self._runtime, self._state_dims = runtime, model.state_dims
        rows = np.flatnonzero((model.labels == label).all(axis=1) & np.isfinite(model.outputs[:, limit]))
        inputs, outputs = model.inputs[rows], model.outputs[rows, limit]
        # Rows near a seam appear again beyond it.
        for axis in np.flatnonzero(model.periods):
            period, half = model.periods[axis], model.state_dims + 1
            own = int(limit == axis) - int(limit == half + axis)
            offsets = (inputs[:, axis] - model.states.centres[axis] + period / 2) % period - period / 2
            near = np.flatnonzero(np.abs(offsets) >= period * (1 - 1 / np.count_nonzero(model.periods)) / 2)
            copies = np.append(np.arange(len(rows)), near)
            placed = model.states.centres[axis] + np.append(offsets, offsets[near] - np.copysign(period, offsets[near]))
            rows, inputs, outputs = rows[copies], inputs[copies], outputs[copies]
            outputs += own * (placed - inputs[:, axis])
            inputs[:, axis] = placed
        self._rows = rows
        self._q = outputs - inputs @ model.slopes[:, limit].mean(axis=0)
        self._anchors = Points(np.ascontiguousarray(inputs), model.state_dims)
        doubts = model.doubts[limit]
        self._metric: Norm = Manhattan(doubts)
        if model.norms.any():
            self._metric = Euclidean(doubts) if model.labelled else SumOfNorms(doubts)
        self._cost = MetricCost(self._metric, (1.0, 1.0)) if doubts.any() else None

    def best(self, points: Floats) -> Indices | int:
        if not len(self._rows):
            return 0
        if self._cost is None:
            return int(self._rows[self._q.argmin()])
        queries = Points(points, self._state_dims)
        search = TreeSearch(self._metric, self._anchors, queries, self._runtime)
        found = search.find(self._cost, queries, self._q, np.full(len(points), np.inf), 1)
        return self._rows[found.anchors[:, 0]]
