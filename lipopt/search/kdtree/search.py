"""The search over a k-d tree of the anchors, on all cores."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lipopt._utils.arrays import Floats, times
from lipopt._utils.runtime import Runtime
from lipopt.geometry.metrics import Norm
from lipopt.geometry.points import Points
from lipopt.rules.pairwise import RADIUS_ROUNDING, MetricCost
from lipopt.search.candidates import LONG_LIST, RANKED_PLACES, Shortlist
from lipopt.search.kdtree.groups import Pending, anchor_groups
from lipopt.search.kdtree.nodes import Heights, Tree, anchor_tree, heights_of, in_packets, partition_of
from lipopt.search.kdtree.screen import Screen, screen_of, with_heights
from lipopt.search.kdtree.simd import WIDTH, aligned
from lipopt.search.kdtree.traverse import PACKET_ROWS, TABLE_SHIFT, CostForm, Packets, Scratch, search_packets

# Past the time limit, a packet visits only its nearest few leaves.
_HURRIED_LEAVES = 4
# With fewer than this part of the anchors in play, a tree of their own is quicker than a large whole one.
# The search for the smallest consistent constant gains most.
_WORTH_REBUILDING = 0.55
# Packets of scattered queries are less compact, so that a few idle lanes cost less.
_WORTH_REPACKING = 0.7
# From this many dimensions, a leaf's anchors are screened in single precision.
_WORTH_SCREENING = 12
# The coordinates of a tree that no longer fits the processor's cache.
_LARGE_TREE = 30_000
# Laying out this many queries outlasts the waking of a thread, and so does a chunk of this many packets times
# their dimension squared, or of packets times the tree's coordinates.
_WORTH_A_THREAD = 3000
_CHUNK_EFFORT = 2048
_CHUNK_COORDINATES = 300_000
# A curve is tabulated from 2⁻¹⁶⁰ to 2⁶⁴, in under 2 MB. Beyond that its table steers less well, and that is all.
_TABLE_OCTAVES = range(-160, 64)
# A slope within this factor of 1 can divide a bound, and the result be squared, without overflow.
_MODERATE_SLOPE = 1e100
_NONE = np.zeros(0)


class TreeSearch:
    """A `Search` in one metric. Each call starts from the choices of the one before.

    Later queries can differ from the first, as under a time-varying policy, and then keep their packets.
    """

    def __init__(self, metric: Norm, anchors: Points, queries: Points, runtime: Runtime) -> None:
        self._metric = metric
        self._anchors = anchors
        self._runtime = runtime
        if len(queries) >= _WORTH_A_THREAD:
            builders: list[Callable[[], object]] = [
                partial(anchor_tree, metric, anchors),
                partial(in_packets, metric, queries),
            ]
            runtime.map(lambda build: build(), builders)
        self._tree = anchor_tree(metric, anchors)
        self._groups = anchor_groups(metric, anchors)
        self._cost: MetricCost | None = None
        self._heights: Heights | None = None
        self._fixed_q: Floats | None = None
        self.repack(queries)

    def repack(self, queries: Points) -> None:
        """Turn to `queries` that have nothing to do with the earlier ones."""
        packets = partition_of(self._metric, queries)
        self._order = packets.order
        self._edges = packets.edges
        self._hints = np.full(len(queries), -1, np.intp)
        self._queries = queries
        self._coordinates = in_packets(self._metric, queries)

    def shortlist_length(self, queries: Points) -> int:
        # The slower a search is, the more a longer list saves.
        return min(max(len(self._tree.scales), 4), LONG_LIST)

    def find(self, cost: MetricCost, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        tree = self._tree
        runtime = self._runtime
        if tree.points.size >= _LARGE_TREE and queries is self._queries and q is not self._fixed_q:
            live = np.flatnonzero(q < np.inf)
            if 0 < len(live) < _WORTH_REBUILDING * len(q) and len(live) < len(queries):
                smaller = TreeSearch(self._metric, self._anchors[live], queries, runtime)
                found = smaller.find(cost, queries, q[live], ceiling, length)
                return Shortlist(live.astype(np.int32).take(found.anchors), found.costs)
        if cost is not self._cost and cost != self._cost:
            self._cost = cost
            self._form = _form_of(cost, self._metric, self._anchors)
            self._fixed_q = None
        if self._heights is None or q is not self._fixed_q:
            self._heights = heights_of(tree, q, self._heights)
            member_least = self._heights.least.take(self._groups.members)
            self._given = tree, self._groups, self._heights, member_least, self._screen(self._heights), self._form
            # A read-only q that owns its memory cannot have changed by the next call.
            self._fixed_q = q if q.flags.owndata and not q.flags.writeable else None
        packets = self._packets(cost, queries, ceiling)
        found = Shortlist.empty(len(queries), length)

        def search(chunk: range) -> None:
            packet = chunk.start
            scratch = _scratch_for(tree, length)
            while packet < chunk.stop:
                leaves = _HURRIED_LEAVES if runtime.expired() else len(tree.rows)
                packet = search_packets(*self._given, packets, found, scratch, packet, chunk.stop, leaves)

        # A chunk must outlast the waking of a thread. A packet costs more in high dimension, up to the whole tree.
        least = max(_CHUNK_EFFORT // len(tree.scales) ** 2, _CHUNK_COORDINATES // tree.points.size)
        runtime.map(search, runtime.chunks(len(packets.edges) - 1, least))
        return found

    def _screen(self, heights: Heights) -> Screen | None:
        form = self._form
        euclidean = not (form.two_lengths or form.manhattan or form.chebyshev or form.periodic)
        if not euclidean or len(self._tree.scales) < _WORTH_SCREENING:
            return None
        screen = self._anchors.remember(("screen", self._metric), partial(screen_of, self._tree))
        return with_heights(screen, heights.q, form.slopes[0])

    def _packets(self, cost: MetricCost, queries: Points, ceiling: Floats) -> Packets:
        """The queries in packets. If few have a ceiling that anything can be under, only those are packed."""
        if queries is not self._queries:
            self._queries = queries
            self._coordinates = self._metric.coordinates(queries).take(self._order, axis=0)
        packets = Packets(self._coordinates, self._order, self._edges, *_locality(cost, queries), ceiling, self._hints)
        wanted = ceiling > -np.inf
        if np.count_nonzero(wanted) >= _WORTH_REPACKING * len(queries):
            return packets
        places = np.flatnonzero(wanted.take(self._order))
        return packets._replace(
            coordinates=self._coordinates.take(places, axis=0),
            order=self._order.take(places),
            edges=np.append(np.arange(0, len(places), WIDTH), len(places)),
            hints=self._hints.take(places),
        )


def _scratch_for(tree: Tree, length: int) -> Scratch:
    dims = len(tree.scales)
    ranked = length >= LONG_LIST
    length = RANKED_PLACES if ranked else length
    return Scratch(
        decisive=length - 1 if ranked else 0,
        lanes=aligned(PACKET_ROWS + dims),
        box=np.empty((dims + 1, 2)),
        values=np.empty((WIDTH, length)),
        costs=np.empty((WIDTH, length)),
        places=np.empty((WIDTH, length), np.intp),
        pending=Pending.in_tree(tree),
    )


def _form_of(cost: MetricCost, metric: Norm, anchors: Points) -> CostForm:
    blocks = metric.blocks(anchors)
    dims = cost.dims(anchors)
    table, first_knot = (_NONE, 0) if cost.curve is None else _tabulate(cost.curve)
    limits = np.stack(cost.directions.limits(dims), axis=1) if cost.directions else np.zeros((0, 2))
    moderate = all(1 / _MODERATE_SLOPE < slope < _MODERATE_SLOPE for slope in cost.slopes)
    plain = moderate and cost.curve is None and cost.locality is None and not cost.directions and cost.ceiling == np.inf
    return CostForm(
        two_lengths=True if len(blocks) == 2 or not plain else None,
        general=None if plain else True,
        manhattan=metric.order == 1 or None,
        chebyshev=metric.order == np.inf or None,
        periodic=bool(metric.periodic) or None,
        periods=times(metric.cycles(anchors), metric.scales(anchors)),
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
        return _NONE, _NONE
    factor = np.array(queries.column(cost.locality.factor))
    radius = np.nextafter(queries.column(cost.locality.radius) * (1 + RADIUS_ROUNDING / 2), np.inf)
    return factor, np.where(factor < np.inf, radius, 0.0)
