"""The search in NumPy, over a stored matrix of all pairs: for small problems."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.geometry.metrics import Lengths
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost
from lipopt.search.candidates import Shortlist

_Value = TypeVar("_Value")

MOST_PAIRS = 1 << 23
"""The largest matrix of costs to keep: 64 MB."""

# A block of half a megabyte stays in the processor's cache.
_CACHED_PAIRS = 1 << 16


class DenseSearch:
    """A `Search` that keeps the costs of its latest queries, and finds only the best anchor for each."""

    def __init__(self, anchors: Points) -> None:
        self._anchors = anchors
        self._costs: dict[int, tuple[object, Floats]] = {}
        self._lengths: dict[int, tuple[object, Lengths]] = {}

    def _kept_costs(self, cost: Cost, queries: Points, part: slice) -> Floats:
        """A block of costs. Its lengths are kept too, because a horizon's costs change while those do not."""

        def compute() -> Floats:
            z = queries[part]
            measure = partial(cost.lengths, z, self._anchors)
            return cost.of_lengths(_latest(self._lengths, part.start, (cost.geometry, queries), measure), z)

        return _latest(self._costs, part.start, (cost, queries), compute)

    def shortlist_length(self, queries: Points) -> int:
        return 0

    @np.errstate(over="ignore")
    def find(self, cost: Cost, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        count = len(queries)
        step = _CACHED_PAIRS // len(q) + 1
        found = Shortlist.empty(count, length)
        totals = np.empty((min(step, count), len(q)))
        for first in range(0, count, step):
            part = slice(first, first + step)
            costs = self._kept_costs(cost, queries, part)
            found.anchors[part, 0] = leaders = np.add(costs, q, out=totals[: len(costs)]).argmin(axis=1)
            found.costs[part, 0] = costs[np.arange(len(costs)), leaders]
        found.costs[q.take(found.anchors[:, 0]) + found.costs[:, 0] >= ceiling] = np.inf
        return found


def _latest(kept: dict[int, tuple[object, _Value]], block: int, key: object, compute: Callable[[], _Value]) -> _Value:
    """The block's value if it was computed for `key`, and otherwise a new one in its place."""
    if block not in kept or kept[block][0] != key:
        kept[block] = key, compute()
    return kept[block][1]
