"""The search over a k-d tree of the anchors, on all cores."""

from collections.abc import Callable

import numpy as np

from lipopt.arrays import Floats
from lipopt.costs import RADIUS_ROUNDING, MetricCost
from lipopt.metrics import Norm
from lipopt.points import Points
from lipopt.search.kernels import PACKET_ROWS, TABLE_SHIFT, Form, Packets, Scratch, search_packets
from lipopt.search.lanes import WIDTH, aligned
from lipopt.search.layout import anchor_tree, heights_of, kernel_coordinates, query_packets
from lipopt.search.shortlist import Shortlist
from lipopt.work import Work

_HURRIED_LEAVES = 4
# With fewer than this part of the anchors in play, a tree of their own is quicker than a large whole one.
_WORTH_REBUILDING, _LARGE_TREE = 0.55, 30_000
_TABLE_OCTAVES = range(-160, 64)


class TreeSearch:
    """A `Search` in one metric. Each call starts from the choices of the one before.

    Later queries can differ from the first, as under a time-varying policy, and then keep their packets.
    """

    def __init__(self, metric: Norm, anchors: Points, queries: Points, work: Work) -> None:
        self._metric, self._anchors, self._work = metric, anchors, work
        builders: list[Callable[[], object]] = [
            lambda: anchor_tree(metric, anchors),
            lambda: query_packets(metric, queries),
        ]
        work.map(lambda build: build(), builders)
        self._tree = anchor_tree(metric, anchors)
        self._order, self._edges = query_packets(metric, queries)
        self._hints = np.full(len(queries), -1, np.intp)
        self._cost: MetricCost | None = None

    def shortlist_length(self, queries: Points) -> int:
        # The slower a search is, the more a longer list saves.
        return min(max(len(self._tree.scales), 4), 12)

    def find(self, cost: MetricCost, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        live = np.flatnonzero(q < np.inf) if length > 1 and self._tree.points.size >= _LARGE_TREE else None
        if live is not None and 0 < len(live) < _WORTH_REBUILDING * len(q) and len(live) < len(queries):
            found = TreeSearch(self._metric, self._anchors[live], queries, self._work).find(
                cost, queries, q[live], ceiling, length
            )
            return Shortlist(live.take(found.anchors), found.costs)
        tree, work = self._tree, self._work
        if cost != self._cost:
            self._cost, self._form = cost, _form_of(cost, self._metric, self._anchors)
        heights, found = heights_of(tree, q), Shortlist.empty(len(queries), length)
        coordinates = kernel_coordinates(self._metric, queries)
        packets = Packets(coordinates, self._order, self._edges, *_locality(cost, queries), ceiling, self._hints)

        def search(chunk: range) -> None:
            shape = (WIDTH, length)
            stack = np.empty(tree.depth + 1, np.intp)
            lanes = aligned(PACKET_ROWS + len(tree.scales))
            scratch = Scratch(lanes, np.empty(shape), np.empty(shape), np.empty(shape, np.intp), stack)
            packet = chunk.start
            while packet < chunk.stop:
                leaves = _HURRIED_LEAVES if work.expired() else len(tree.rows)
                packet = search_packets(tree, heights, self._form, packets, found, scratch, packet, chunk.stop, leaves)

        work.map(search, work.chunks(len(self._edges) - 1, least=2048 // len(tree.scales) ** 2))
        return found


def _form_of(cost: MetricCost, metric: Norm, anchors: Points) -> Form:
    blocks, dims = metric.blocks(anchors), cost.dims(anchors)
    table, first_knot = (np.zeros(0), 0) if cost.curve is None else _tabulate(cost.curve)
    limits = np.stack(cost.directions.limits(dims), axis=1) if cost.directions else np.zeros((0, 2))
    moderate = all(1e-100 < slope < 1e100 for slope in cost.slopes)
    plain = moderate and cost.curve is None and cost.locality is None and not cost.directions and cost.ceiling == np.inf
    return Form(
        two_lengths=True if len(blocks) == 2 or not plain else None,
        general=None if plain else True,
        split=blocks[0].stop,
        slopes=cost.slopes,
        ceiling=cost.ceiling,
        curve_slopes=cost.curve_slopes,
        table=table,
        first_knot=first_knot,
        limits=limits,
    )


def _tabulate(curve: Callable[[Floats], Floats]) -> tuple[Floats, int]:
    """A curve at the kernel's knots. The table only steers the choice: the checker prices it exactly."""
    first, stop = (
        int(np.float64(2.0**end).view(np.int64)) >> TABLE_SHIFT for end in (_TABLE_OCTAVES.start, _TABLE_OCTAVES.stop)
    )
    with np.errstate(over="ignore"):
        return np.array(curve((np.arange(first, stop) << TABLE_SHIFT).view(np.float64))), first


def _locality(cost: MetricCost, queries: Points) -> tuple[Floats, Floats]:
    """Each query's factor, and a radius that the checker will agree with, as a strict limit."""
    if cost.locality is None:
        return np.zeros(0), np.zeros(0)
    factor = np.array(queries.column(cost.locality.factor))
    radius = np.nextafter(queries.column(cost.locality.radius) * (1 + RADIUS_ROUNDING / 2), np.inf)
    return factor, np.where(factor < np.inf, radius, 0.0)
