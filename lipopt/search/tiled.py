"""The search over all pairs, tile by tile: for large problems with costs that only Python can compute."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost
from lipopt.search.candidate_kernels import rank_tile
from lipopt.search.candidates import Shortlist

# A tile stays in the cache, and is square enough that a user's work on each point is shared by many pairs.
_TILE_QUERIES = 256
_TILE_ANCHORS = 512
# Past the time limit, only this many evenly spaced anchors are tried.
_HURRIED_ANCHORS = 64
# An exact search visits all pairs, so even a long list costs nothing beside it.
_LIST_LENGTH = 24


class StreamedSearch:
    """A `Search` that keeps no costs."""

    def __init__(self, anchors: Points, runtime: Runtime) -> None:
        self._anchors = anchors
        self._runtime = runtime

    def shortlist_length(self, queries: Points) -> int:
        return _LIST_LENGTH

    def find(self, cost: Cost, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        usable = np.flatnonzero(q < (ceiling.max() if cost.nonnegative else np.inf))

        def tile(rows: Indices) -> tuple[Indices, Points, Floats]:
            return rows, self._anchors[rows], q[rows]

        thorough = [tile(usable[first : first + _TILE_ANCHORS]) for first in range(0, len(usable), _TILE_ANCHORS)]
        quick = [tile(usable[:: len(usable) // _HURRIED_ANCHORS + 1].copy())] if len(usable) else []
        found = Shortlist.empty(len(queries), length)
        wanted = np.flatnonzero(ceiling > -np.inf)
        for first in range(0, len(wanted), _TILE_QUERIES):
            part = wanted[first : first + _TILE_QUERIES]
            z = queries[part]
            totals = ceiling[part, None].repeat(length, axis=1)
            leaders = Shortlist.empty(len(part), length)
            for rows, anchors, heights in quick if self._runtime.expired() else thorough:
                rank_tile(np.ascontiguousarray(cost.matrix(z, anchors)), rows, heights, totals, *leaders)
            found.anchors[part] = leaders.anchors
            found.costs[part] = leaders.costs
        return found
