"""A few leading anchors for each query, over which a search takes almost no time."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost

CompactRows = NDArray[np.int32]
"""Rows of the log in half the usual memory, because lists are the largest part of a solve's."""


class Shortlist(NamedTuple):
    """Anchors (m, length) and their costs (m, length). An unused place has an infinite cost."""

    anchors: CompactRows
    costs: Floats

    @staticmethod
    def empty(count: int, length: int) -> "Shortlist":
        return Shortlist(np.zeros((count, length), np.int32), np.full((count, length), np.inf))

    @np.errstate(over="ignore")
    def take_leaders(self, q: Floats, values: Floats, chosen: Indices) -> None:
        """Put what a search found below `values` (m,) in their place, and its anchors in `chosen` (m,)."""
        leaders = self.anchors[:, 0]
        costs = self.costs[:, 0]
        found = costs < np.inf
        np.putmask(chosen, found, leaders)
        np.putmask(values, found, q.take(leaders) + costs)


class Search(Protocol):
    """A way to find the least q_j + c(z, x_j) over fixed anchors."""

    def find(self, cost: Any, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        """Each query's best anchor, if it is below `ceiling` (m,), then up to `length` − 1 other good ones.

        Past the time limit the search is hurried, and may miss the best.
        """

    def shortlist_length(self, queries: Points) -> int:
        """The length of shortlist that pays over repeated searches, or 0 if none does."""


class RepeatedSearch:
    """Searches with one cost and one set of queries, for a q that settles.

    A quick search reads only the shortlists, which start as the nearest anchors. An exact one also looks for
    anchors that beat them, among those whose q has fallen far enough since the last exact search.
    """

    def __init__(self, search: Search, cost: Cost, queries: Points, anchors: int, runtime: Runtime) -> None:
        self._search = search
        self._cost = cost
        self._queries = queries
        self._length = search.shortlist_length(queries)
        self._seen_q = np.zeros(anchors)

        def find_nearest() -> list[Shortlist]:
            nearest = search.find(cost, queries, self._seen_q, np.full(len(queries), np.inf), self._length)
            return [nearest, Shortlist(nearest.anchors.copy(), nearest.costs.copy())]

        # One search serves both sides, which take a list each.
        lists = runtime.shared((cost, queries), find_nearest)
        try:
            self.shortlist = lists.pop()
        except IndexError:
            self.shortlist = find_nearest()[0]
        # No anchor at `_seen_q` takes any query below `_seen_values`.
        self._seen_values = self.shortlist.costs[:, 0].copy()

    def lower(self, q: Floats, values: Floats, chosen: Indices, exact: bool) -> None:
        """Lower `values` (m,) to the least q_j + c(z, x_j), over all anchors if `exact`, and put j in `chosen`."""
        from lipopt.search import candidate_kernels as listed

        listed.lower_to_listed(*self.shortlist, q, values, chosen)
        if not exact:
            return
        heights = np.empty_like(q)
        ceiling = np.empty_like(values)
        if listed.find_contenders(q, values, self._seen_q, self._seen_values, heights, ceiling):
            found = self._search.find(self._cost, self._queries, heights, ceiling, self._length // 2 - 1)
            listed.admit(*self.shortlist, *found, q, values, chosen)
        self._seen_q[:] = q
        self._seen_values[:] = values
