"""The programs' own search for violated rows. It shares nothing with the fast solver's, which it checks."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.interrupts import Expired
from lipopt.geometry.metrics import Metric, Norm
from lipopt.geometry.neighbors import Embedding, near_groups, nearest
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost

_CHUNK_PAIRS = 1 << 17
_PRUNED_PAIRS = 1 << 19
_GROUP = 64
_SCOUTS = 32


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices of `rows` rows, of `width` numbers each, that fit in the cache."""
    step = max(1, _CHUNK_PAIRS // max(width, 1))
    return (slice(first, first + step) for first in range(0, rows, step))


def neighbours(metric: Metric | None, queries: Points, anchors: Points, count: int) -> Indices:
    """The nearest anchors of each query, nearest first, (m, min(count, n))."""
    return nearest(metric, queries, anchors, min(count, len(anchors)))[0]


class LowestSum:
    """min_j q_j + c(z_k, x_j) for each query k, for a q that changes from call to call.

    Costs are kept if there are at most `kept_pairs`. A larger search skips anchors by the triangle inequality.
    """

    def __init__(self, cost: Cost, queries: Points, anchors: Points, kept_pairs: float) -> None:
        self._cost = cost
        self._queries = queries
        self._anchors = anchors
        pairs = len(queries) * len(anchors)
        self._metric = cost.measured_in
        self._prunes = cost.obeys_triangle and isinstance(self._metric, Norm) and pairs > _PRUNED_PAIRS
        self._keeps = pairs <= kept_pairs and not self._prunes
        self._last: tuple[Floats, Floats, Indices] | None = None

    def __call__(self, q: Floats, expired: Expired) -> tuple[Floats, Indices]:
        """The least sums (m,) and their anchors (m,). Queries that time ran out for get infinity."""
        values = np.full(len(self._queries), np.inf)
        chosen = np.zeros(len(self._queries), np.intp)
        if not self._keeps and expired():
            return values, chosen
        with np.errstate(over="ignore"):
            if self._last is not None and (q >= self._last[0]).all():
                # Nothing has fallen, so a choice stands unless its own anchor has risen.
                before = self._last[0]
                values = self._last[1].copy()
                chosen = self._last[2].copy()
                stale = np.flatnonzero((q[chosen] != before[chosen]) & (values < np.inf))
                values[stale] = np.inf
                if not self._prunes or 8 * len(stale) < len(values):
                    self._scan(stale, q, values, chosen, expired)
                else:
                    self._prune(q, values, chosen, expired)
            elif self._prunes:
                self._prune(q, values, chosen, expired)
            else:
                self._scan(np.arange(len(values)), q, values, chosen, expired)
        self._last = None if expired() else (q, values, chosen)
        return values, chosen

    @cached_property
    def _costs(self) -> Floats:
        parts = chunks(len(self._queries), len(self._anchors))
        return np.concatenate([self._cost.matrix(self._queries[rows], self._anchors) for rows in parts])

    def _scan(self, queries: Indices, q: Floats, values: Floats, chosen: Indices, expired: Expired) -> None:
        for part in chunks(len(queries), len(q)):
            if not self._keeps and expired():
                return
            rows = queries[part]
            sums = (self._costs[rows] if self._keeps else self._cost.matrix(self._queries[rows], self._anchors)) + q
            chosen[rows] = best = sums.argmin(axis=1)
            values[rows] = sums[np.arange(len(rows)), best]

    @cached_property
    def _groups(self) -> list[tuple[Indices, Points, int, Floats]]:
        """Groups of near queries: their numbers, their points, a pivot, and the pivot's cost to each."""
        placed = Embedding(self._metric, self._queries)(self._queries)
        groups = []
        for rows in near_groups(placed, _GROUP):
            offsets = placed[rows] - placed[rows[0]]
            pivot = rows[((offsets - offsets.mean(axis=0)) ** 2).sum(axis=1).argmin()]
            points = self._queries[rows]
            groups.append((rows, points, pivot, self._cost.matrix(self._queries[pivot : pivot + 1], points)[0]))
        return groups

    def _prune(self, q: Floats, values: Floats, chosen: Indices, expired: Expired) -> None:
        """From a pivot p, q_j + c(z, x_j) ≥ q_j + c(p, x_j) − c(p, z), which rules out most anchors for a group."""
        for part in chunks(len(self._groups), len(q)):
            if expired():
                return
            groups = self._groups[part]
            pivots = self._queries[np.array([pivot for _, _, pivot, _ in groups])]
            from_pivots = self._cost.matrix(pivots, self._anchors) + q
            for (rows, points, _, reach), from_pivot in zip(groups, from_pivots, strict=True):
                scouts = np.argpartition(from_pivot, min(_SCOUTS, len(q) - 1))[:_SCOUTS]
                found = (self._cost.matrix(points, self._anchors[scouts]) + q[scouts]).min(axis=1)
                open_ = from_pivot <= (found + reach).max()
                open_[scouts] = True
                left = np.flatnonzero(open_)
                sums = self._cost.matrix(points, self._anchors[left]) + q[left]
                best = sums.argmin(axis=1)
                values[rows] = sums[np.arange(len(rows)), best]
                chosen[rows] = left[best]
