"""The search in NumPy, over all pairs: for small problems, and for costs that only Python can compute."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from lipopt.arrays import Floats
from lipopt.costs import Cost, MetricCost
from lipopt.metrics import Lengths
from lipopt.points import Points
from lipopt.search.shortlist import Shortlist
from lipopt.work import Work

_Value = TypeVar("_Value")

_CACHED_PAIRS = 1 << 16
_STREAMED_PAIRS = 1 << 19
_KEPT_PAIRS = 1 << 23
_FEW_ANCHORS = 64


class DenseSearch:
    """A `Search` that keeps the costs of its latest queries while they fit, and otherwise streams them."""

    def __init__(self, anchors: Points, work: Work) -> None:
        self._anchors, self._work = anchors, work
        self._costs: dict[int, tuple[object, Floats]] = {}
        self._lengths: dict[int, tuple[object, Lengths]] = {}

    def _kept_costs(self, cost: Cost, queries: Points, part: slice) -> Floats:
        """A block of costs. Its lengths are kept too, because a horizon's costs change while those do not."""

        def compute() -> Floats:
            z = queries[part]
            if not isinstance(cost, MetricCost):
                return cost.matrix(z, self._anchors)
            measure = partial(cost.metric.lengths, z, self._anchors, cost.directions)
            return cost.of_lengths(
                _latest(self._lengths, part.start, (cost.metric, cost.directions, queries), measure), z
            )

        return _latest(self._costs, part.start, (cost, queries), compute)

    def _keeps(self, queries: Points) -> bool:
        return len(queries) * len(self._anchors) <= _KEPT_PAIRS

    def shortlist_length(self, queries: Points) -> int:
        return 0 if self._keeps(queries) else 24

    def find(self, cost: Cost, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        keep, count = self._keeps(queries), len(queries)
        usable = np.arange(len(q)) if keep else np.flatnonzero(q < np.inf)
        found = Shortlist(np.zeros((count, length), np.intp), np.full((count, length), np.inf))
        anchors = self._anchors if keep else self._anchors[usable]
        step = (_CACHED_PAIRS if keep else _STREAMED_PAIRS) // len(q) + 1
        for first in range(0, count if len(usable) else 0, step):
            if self._work.expired() and not keep and len(usable) > 2 * _FEW_ANCHORS:
                usable = usable[:: len(usable) // _FEW_ANCHORS]
                anchors = self._anchors[usable]
            part = slice(first, first + step)
            costs = self._kept_costs(cost, queries, part) if keep else cost.matrix(queries[part], anchors)
            leading, leading_costs = _leaders(costs, q if keep else q[usable], ceiling[part], length)
            places = part, slice(leading.shape[1])
            found.anchors[places], found.costs[places] = usable.take(leading), leading_costs
        return found


def _latest(kept: dict[int, tuple[object, _Value]], block: int, key: object, compute: Callable[[], _Value]) -> _Value:
    """The block's value if it was computed for `key`, and otherwise a new one in its place."""
    if block not in kept or kept[block][0] != key:
        kept[block] = key, compute()
    return kept[block][1]


@np.errstate(over="ignore")
def _leaders(costs: Floats, q: Floats, ceiling: Floats, length: int) -> Shortlist:
    """The columns of each row's `length` least q + costs, in order, as far as they are below its ceiling."""
    totals = costs + q
    leading, offsets = totals.argmin(axis=1, keepdims=True), np.arange(0, totals.size, len(q))[:, None]
    if (length := min(length, len(q))) > 1:
        rows = np.flatnonzero(totals.take(leading + offsets)[:, 0] < ceiling)
        some = np.argpartition(totals[rows], length - 1, axis=1)[:, :length]
        leading = leading.repeat(length, axis=1)
        leading[rows] = np.take_along_axis(some, totals.take(some + offsets[rows]).argsort(axis=1), axis=1)
    flat = leading + offsets
    return Shortlist(leading, np.where(totals.take(flat) < ceiling[:, None], costs.take(flat), np.inf))
