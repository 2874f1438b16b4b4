"""The choice of a logged row for each limit of a step. Any row is valid, so nearby boxes share one search."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.runtime import Runtime
from lipopt.geometry.metrics import Euclidean, Manhattan, Norm, SumOfNorms
from lipopt.geometry.points import Points
from lipopt.rules.pairwise import MetricCost
from lipopt.search.kdtree.search import TreeSearch
from lipopt.solvers.reach import kernels
from lipopt.system.step import Box, Numbers, StepModel

# One search lists this many rows, and each point near it takes the best of them.
_LISTED = 6
# Points are near when a row's limits differ between them by about this part of the typical error that the log leaves.
_SHARING = 0.7
_TABLE_BYTES = 1 << 27
# A rough fit to timings in 2 to 14 dimensions: a search visits 50 · 3^d rows, at 3 · 10⁹ coordinates a second.
_VISITED_ROWS = 50
_VISITS_PER_DIMENSION = 3.0
_EFFORT = 3e10
# 2⁶⁴ over the golden ratio, as in Fibonacci hashing.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def affordable_searches(model: StepModel) -> int:
    """About how many points can be searched in ten seconds, if none shares. In many dimensions that is few."""
    in_doubt = np.count_nonzero(model.doubts, axis=1)
    visited = np.minimum(len(model.inputs), _VISITED_ROWS * _VISITS_PER_DIMENSION ** in_doubt.clip(max=32))
    effort = visited[in_doubt > 0].sum() * model.inputs.shape[1]
    return int(_EFFORT / max(effort, 1))


class RowFinder:
    """Finds the rows that give the least limits at the centres of boxes.

    Attributes
    ----------
    searches
        The points at which it has searched the log.
    """

    def __init__(self, model: StepModel, runtime: Runtime, nodes: int) -> None:
        self._model = model
        self._runtime = runtime
        self._count = model.outputs.shape[1]
        self._envelopes: dict[bytes, list[_Envelope]] = {}
        self._grid: Floats | None = None
        # A table of lists by grid cell, in which a newer one replaces an older.
        size = min(4 * nodes, _TABLE_BYTES // (8 + 4 * _LISTED * self._count))
        self._keys = np.zeros(size, np.uint64)
        self._lists = np.zeros((size, self._count, _LISTED), np.int32)
        self.searches = 0

    def share_near(self, states: Floats, actions: Floats) -> None:
        """From now on, share searches on a grid that is fine beside the log's errors at these typical points."""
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
        labels = actions.low[:, : self._model.labels.shape[1]]
        rows = np.empty((len(points), self._count), np.int32)
        waiting = np.arange(len(points))
        while len(waiting):
            same = (labels[waiting] == labels[waiting[0]]).all(axis=1)
            which, waiting = waiting[same], waiting[~same]
            rows[which] = self._with_label(points.take(which, axis=0), labels[which[0]])
        return rows

    def _with_label(self, points: Floats, label: Floats) -> Numbers:
        if label.tobytes() not in self._envelopes:
            rows = np.flatnonzero((self._model.labels == label).all(axis=1))
            self._envelopes[label.tobytes()] = [
                _Envelope(self._model, rows, limit, self._runtime) for limit in range(self._count)
            ]
        envelopes = self._envelopes[label.tobytes()]
        lists = self._listed(points, label, envelopes)
        return np.column_stack([each.best(points, lists, limit) for limit, each in enumerate(envelopes)])

    def _listed(self, points: Floats, label: Floats, envelopes: list["_Envelope"]) -> Numbers:
        """Good anchors (m, k, listed) for each point and limit, from the table or from a search."""
        if self._grid is None:
            return self._search(points, envelopes)
        keys = np.full(len(points), _MIXER)
        for column in (*np.floor(points * self._grid).T, *label[:, None]):
            keys = (keys ^ column.view(np.uint64)) * _MIXER
            keys ^= keys >> np.uint64(32)
        keys *= _MIXER
        # The last bits name the label, so that no clash can hand one envelope the anchors of another.
        keys = keys - keys % np.uint64(1 << 20) + np.uint64(1 + list(self._envelopes).index(label.tobytes()))
        slots = ((keys >> np.uint64(32)) % np.uint64(len(self._keys))).astype(np.intp)
        lists = self._lists.take(slots, axis=0)
        if (missing := np.flatnonzero(self._keys[slots] != keys)).size:
            _, firsts, same = np.unique(keys[missing], return_index=True, return_inverse=True)
            new = missing[firsts]
            found = self._search(points[new], envelopes)
            lists[missing] = found.take(same, axis=0)
            self._keys[slots[new]] = keys[new]
            self._lists[slots[new]] = found
        return lists

    def _search(self, points: Floats, envelopes: list["_Envelope"]) -> Numbers:
        self.searches += len(points)
        queries = Points(points, self._model.state_dims)
        return np.stack([each.leading(queries) for each in envelopes], axis=1)


class _Envelope:
    """The search for one limit among some `rows`.

    With the middle slopes m, the best row has the least y_i − m·x_i plus its distance, weighted by the doubts.
    """

    def __init__(self, model: StepModel, rows: Indices, limit: int, runtime: Runtime) -> None:
        self._runtime = runtime
        self._doubts = model.doubts[limit]
        rows, inputs, outputs = _anchors(model, rows[np.isfinite(model.outputs[rows, limit])], limit)
        q = outputs - inputs @ model.slopes[:, limit].mean(axis=0)
        # With exact slopes the best row is the same everywhere. Without rows, any will do to prove nothing.
        self._varies = len(rows) > 0 and bool(self._doubts.any())
        if not self._varies:
            self._rows = np.array([rows[q.argmin()] if len(rows) else 0], np.int32)
            return
        self._rows = rows.astype(np.int32)
        self._q = frozen(q)
        self._anchors = Points(np.ascontiguousarray(inputs), model.state_dims)
        self._search: TreeSearch | None = None
        self._metric: Norm = Manhattan(self._doubts)
        # The last coordinate of each of the metric's Euclidean lengths.
        self._closes = np.ones(len(self._doubts), bool)
        if model.norms.any():
            self._metric = Euclidean(self._doubts) if model.labelled else SumOfNorms(self._doubts)
            self._closes[: model.state_dims - 1] = self._closes[model.state_dims : -1] = False
        self._cost = MetricCost(self._metric, (1.0, 1.0))

    def leading(self, queries: Points) -> Numbers:
        """The best few anchors at each query, (m, listed)."""
        if not self._varies:
            return np.zeros((len(queries), _LISTED), np.int32)
        if self._search is None:
            self._search = TreeSearch(self._metric, self._anchors, queries, self._runtime)
        else:
            self._search.repack(queries)
        return self._search.find(self._cost, queries, self._q, np.full(len(queries), np.inf), _LISTED).anchors

    def best(self, points: Floats, lists: Numbers, limit: int) -> Numbers:
        """The row (m,) of the best of each point's listed anchors."""
        chosen = np.zeros(len(points), np.intp)
        if self._varies:
            given = self._anchors.joined, self._q, self._doubts, self._closes
            kernels.choose_listed(*given, frozen(points), lists, limit, chosen)
        return self._rows[chosen]


def _anchors(model: StepModel, rows: Indices, limit: int) -> tuple[Indices, Floats, Floats]:
    """`rows` with their inputs and their outputs for one limit. Those near a seam appear again beyond it."""
    inputs, outputs = model.inputs[rows], model.outputs[rows, limit]
    periodic = np.flatnonzero(model.periods)
    for axis in periodic:
        period = model.periods[axis]
        middle = model.states.low[axis] + period / 2
        offsets = (inputs[:, axis] - middle + period / 2) % period - period / 2
        # However many coordinates are periodic, this leaves fewer than three copies of a row on average.
        near = np.flatnonzero(np.abs(offsets) >= period * (1 - 1 / len(periodic)) / 2)
        placed = middle + np.append(offsets, offsets[near] - np.copysign(period, offsets[near]))
        copies = np.append(np.arange(len(rows)), near)
        rows, inputs, outputs = rows[copies], inputs[copies], outputs[copies]
        turns_with_input = int(limit == axis) - int(limit == model.state_dims + 1 + axis)
        outputs += turns_with_input * (placed - inputs[:, axis])
        inputs[:, axis] = placed
    return rows, inputs, outputs
