"""A few leading anchors for each query, over which a search takes almost no time."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost

CompactRows = NDArray[np.int32]
"""Rows of the log in half the usual memory, because lists are the largest part of a solve's."""

LONG_LIST = 12
"""A search that asks for lists this long visits most pairs."""

RANKED_PLACES = 5
"""The places of a long list that hold the very best anchors, in order. More would cost more than they save."""

# Such a search takes the anchors in bands, which end at these parts of all.
_BANDS = (1 / 64, 1 / 8)


class Shortlist(NamedTuple):
    """Anchors (m, length) and their costs (m, length). An unused place has an infinite cost."""

    anchors: CompactRows
    costs: Floats

    @staticmethod
    def empty(count: int, length: int) -> "Shortlist":
        return Shortlist(np.zeros((count, length), np.int32), np.full((count, length), np.inf))

    def first(self, places: int) -> "Shortlist":
        """A copy of the first few places."""
        return Shortlist(self.anchors[:, :places].copy(), self.costs[:, :places].copy())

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

        In a `LONG_LIST`, no anchor that is left out beats one in the `RANKED_PLACES`. A query whose ceiling is −inf
        takes little time. Past the time limit the search is hurried, and may miss the best.
        """

    def shortlist_length(self, queries: Points) -> int:
        """The length of shortlist that pays over repeated searches, or 0 if none does."""


class RepeatedSearch:
    """Searches with one cost and one set of queries, for a q that settles.

    A quick search reads only the shortlists, which start as the nearest anchors. An exact one also looks for
    anchors that beat them, among those whose q has fallen far enough since the last exact search.
    """

    def __init__(self, search: Search, cost: Cost, queries: Points, anchors: Points, runtime: Runtime) -> None:
        self._search = search
        self._cost = cost
        self._queries = queries
        self._length = search.shortlist_length(queries)
        self._seen_q = np.zeros(len(anchors))

        def find_nearest() -> list[Shortlist]:
            nearest = search.find(cost, queries, self._seen_q, np.full(len(queries), np.inf), self._length)
            return [nearest, nearest.first(self._length)]

        # One search serves both sides, which take a list each.
        lists = runtime.shared((cost, anchors, queries), find_nearest)
        try:
            self.shortlist = lists.pop()
        except IndexError:
            self.shortlist = find_nearest()[0]
        self._nearest = self.shortlist.first(RANKED_PLACES) if self._length >= LONG_LIST else None
        # No anchor at `_seen_q` takes any query below `_seen_values`.
        self._seen_values = self.shortlist.costs[:, 0].copy()

    def lower(self, q: Floats, values: Floats, chosen: Indices, exact: bool) -> None:
        """Lower `values` (m,) to the least q_j + c(z, x_j), over all anchors if `exact`, and put j in `chosen`."""
        from lipopt.search import candidate_kernels as listed

        listed.lower_to_listed(*self.shortlist, q, values, chosen)
        if not exact:
            return
        if self._nearest is not None:
            listed.lower_to_listed(*self._nearest, q, values, chosen)
        heights = np.empty_like(q)
        ceiling = np.empty_like(values)
        if listed.find_contenders(q, values, self._seen_q, self._seen_values, heights, ceiling):
            for band, band_ceiling in self._bands(heights, ceiling, values):
                found = self._search.find(self._cost, self._queries, band, band_ceiling, self._length // 2 - 1)
                listed.admit(*self.shortlist, *found, q, values, chosen)
        self._seen_q[:] = q
        self._seen_values[:] = values

    def _bands(self, heights: Floats, ceiling: Floats, values: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The `heights` (n,) and the `ceiling` (m,) of each search in turn, while the searches lower `values`.

        A slow search takes the lowest anchors first. Apart from a query's nearest anchors, which have been tried, none
        costs less than the last of those. So most queries soon have a value that no higher anchor can beat.
        """
        if self._nearest is None:
            yield heights, ceiling
            return
        costs = self._nearest.costs
        least_cost = costs.max(axis=1, where=costs < np.inf, initial=-np.inf)
        order = np.argsort(heights, kind="stable")[: np.count_nonzero(heights < np.inf)]
        edges = np.unique(np.ceil(np.multiply(_BANDS, len(heights))).astype(np.intp))
        for rows in np.split(order, edges[edges < len(order)]):
            settled = values <= heights[rows[0]] + least_cost
            if settled.all():
                return
            band = np.full_like(heights, np.inf)
            band[rows] = heights.take(rows)
            yield band, np.where(settled, -np.inf, np.minimum(ceiling, values))
