"""The Bellman system of some of a log's rows, and the few rows that a conflict needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from lipopt._utils.arrays import Indices
from lipopt.policies.base import Queries
from lipopt.system.bellman import BellmanSystem

# The filter solves a small problem for each row, and a longer list is of no use to a reader anyway.
_MOST_FILTERED = 32


def deletion_filter(rows: Indices, in_conflict: Callable[[Indices], bool]) -> Indices:
    """`rows`, less each one without which the rest are still in conflict. The last rows are tried first.

    What is left is an irreducible infeasible subset, unless `rows` are too many to try.
    """
    if len(rows) > _MOST_FILTERED:
        return rows
    for row in rows[::-1]:
        others = rows[rows != row]
        if len(others) and in_conflict(others):
            rows = others
    return rows


def _owned_by(queries: Queries, rows: Indices) -> Indices:
    """The numbers of the queries that `rows` own."""
    first, stop = (np.searchsorted(queries.owners, rows, side) for side in ("left", "right"))
    lengths = stop - first
    return np.repeat(stop - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def subsystem(whole: BellmanSystem, rows: Indices) -> BellmanSystem:
    """The system of the ascending `rows` alone, with the same initial states."""

    @cache
    def restricted(queries: Queries) -> Queries:
        kept = _owned_by(queries, rows)
        owners = np.searchsorted(rows, queries.owners[kept])
        return Queries(queries.points[kept], owners, queries.weights[kept], len(rows))

    layers = (replace(each, successors=restricted(each.successors), slack=each.slack[rows]) for each in whole.layers)
    return replace(whole, anchors=whole.anchors[rows], rewards=whole.rewards[rows], layers=tuple(layers))
