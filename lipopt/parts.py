"""The Bellman system of some of a log's rows."""

from dataclasses import replace

import numpy as np

from lipopt.arrays import Indices
from lipopt.bellman import BellmanSystem
from lipopt.choices import CAP
from lipopt.policies.base import Queries


def owned_by(queries: Queries, rows: Indices) -> Indices:
    """The numbers of the queries that `rows` own."""
    first, stop = (np.searchsorted(queries.owners, rows, side) for side in ("left", "right"))
    lengths = stop - first
    return np.repeat(stop - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


class Part:
    """Ascending `rows` of `whole`, with their points, which serve every system that shares those of `whole`.

    Attributes
    ----------
    place : (n + 1,)
        Each row's place in the part, or one past its end. The last entry keeps the cap as it is.
    """

    def __init__(self, whole: BellmanSystem, rows: Indices) -> None:
        self.rows, self.place = rows, np.full(len(whole.anchors) + 1, len(rows))
        self.place[rows], self.place[CAP] = np.arange(len(rows)), CAP
        self._anchors = whole.anchors[rows]
        self._queries = {each: self._own(each) for each in {layer.successors for layer in whole.layers}}

    def _own(self, queries: Queries) -> Queries:
        kept = owned_by(queries, self.rows)
        return Queries(queries.points[kept], self.place[queries.owners[kept]], queries.weights[kept], len(self.rows))

    def of(self, system: BellmanSystem) -> BellmanSystem:
        layers = tuple(
            replace(layer, successors=self._queries[layer.successors], slack=layer.slack[self.rows])
            for layer in system.layers
        )
        return replace(system, anchors=self._anchors, rewards=system.rewards[self.rows], layers=layers)
