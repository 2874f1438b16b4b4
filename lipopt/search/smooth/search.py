"""The search for the best blend of anchors under a smooth condition."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt._utils.jit import kernel
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import OWN_CENTRE, Blend
from lipopt.geometry.metrics import Euclidean, Norm
from lipopt.geometry.points import Points
from lipopt.rules.smooth import STEEPEST, Curvature, extent
from lipopt.search.kdtree.groups import Pending, anchor_groups
from lipopt.search.kdtree.nodes import anchor_tree, partition_of
from lipopt.search.kdtree.simd import WIDTH, aligned
from lipopt.search.smooth.node_bounds import planes_under, spread_of
from lipopt.search.smooth.simplex import NO_BASIS, BlendProgram, Blends, Tableau, blend_queries

# Fixed, because a chunk's queries help each other, and the answer must not depend on the number of workers.
_CHUNK_QUERIES = 2048
# The nearest anchors that are tried as the centre of an extrapolation.
_CENTRES = 4
# The pool of recent anchors has a leaf for each column of a basis, up to so many.
_MOST_POOL_LEAVES = 32


class BlendSearch:
    """Searches for one set of queries, each starting from the bases of the one before."""

    def __init__(self, rule: Curvature, anchors: Points, queries: Points, runtime: Runtime, repeated: bool) -> None:
        self.queries = queries
        self._anchors = anchors
        self._runtime = runtime
        scales = rule.metric.scales(anchors)
        self.width = int(np.isfinite(scales).sum()) + 1
        if np.isfinite(scales).all():
            self._groups = [
                _Group(
                    rule.metric, anchors, np.arange(len(anchors)), queries, np.arange(len(queries)), runtime, repeated
                )
            ]
        else:
            # Each action label has a function of its own, on the states.
            metric, theirs = Euclidean(scales[: anchors.state_dims]), _by_label(anchors)
            self._groups = [
                _Group(metric, *theirs[label], *ours, runtime, repeated)
                for label, ours in _by_label(queries).items()
                if label in theirs
            ]

    def lower(
        self, rule: Curvature, limit: float, q: Floats, opposite: Floats | None, values: Floats, blend: Blend
    ) -> None:
        """Lower `values` (m,) where a blend is less, and write it into `blend`.

        `limit` is the gradient's, and can be infinite. `opposite` (n,) bounds −Q, and allows negative weights.
        """
        box, width = extent(rule.metric, self._anchors), self.width - 1
        ranges = box.ranges[:width]
        size = float(np.abs(q).max(where=q < np.inf, initial=0.0))
        assumed = STEEPEST * (size + rule.constant * box.diameter * box.diameter) / ranges
        steepest = np.maximum(assumed if limit == np.inf else np.full(width, limit), 1e-300)
        with _alarm(self._runtime) as late:
            terms = _Terms(
                curvature=rule.constant,
                steepest=steepest,
                units=np.ldexp(1.0, np.frexp(ranges)[1]),
                negligible=EPSILON * (256 * size + 16 * min(float((steepest * ranges).max()), STEEPEST * size)),
                # The checker computes the miss in another way, and must not find it too large.
                rounding=box.rounding[:width] / 2,
                limited=limit < np.inf,
                late=late,
            )
            for group in self._groups:
                group.lower(terms, q, opposite, values, blend)


class _Terms(NamedTuple):
    """The fields of `BlendProgram` that every action label shares."""

    curvature: float
    steepest: Floats
    units: Floats
    negligible: float
    rounding: Floats
    limited: bool
    late: Flags


@contextmanager
def _alarm(runtime: Runtime) -> Iterator[Flags]:
    """A flag that is set at the time limit. In high dimension one query can outlast it, and kernels have no clock."""
    late = np.array([runtime.expired()])
    if late[0] or (remaining := runtime.remaining) == np.inf:
        yield late
        return
    timer = threading.Timer(min(remaining, threading.TIMEOUT_MAX), late.fill, [True])
    timer.start()
    try:
        yield late
    finally:
        timer.cancel()
        timer.join()


def _by_label(points: Points) -> dict[tuple[float, ...], tuple[Points, Indices]]:
    """The states and the positions of the points that have each action."""

    def split() -> dict[tuple[float, ...], tuple[Points, Indices]]:
        labels, codes = np.unique(points.actions, axis=0, return_inverse=True)
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return {
            tuple(label): (Points(points.states[rows], points.state_dims), rows)
            for label, rows in zip(labels, groups, strict=True)
        }

    return points.remember("by label", split)


class _Outcome(NamedTuple):
    found: Blends
    q: Floats
    ceiling: Floats


@kernel
def _keep_incumbents(found: Blends, q: Floats, last: _Outcome) -> None:
    """Put the last search's blend back wherever it is better at `q`."""
    anchors, weights = last.found.anchors, last.found.weights
    for k in range(len(found.values)):
        value = last.found.values[k]
        if not value < last.ceiling[k]:
            continue
        for slot in range(weights.shape[1]):
            if weights[k, slot] != 0:
                value += weights[k, slot] * (q[anchors[k, slot]] - last.q[anchors[k, slot]])
        if value < found.values[k]:
            found.values[k] = value
            for slot in range(weights.shape[1]):
                found.anchors[k, slot], found.weights[k, slot] = anchors[k, slot], weights[k, slot]


@kernel
def _adopt(found: Blends, centres: Indices, rows: Indices, positions: Indices, values: Floats, blend: Blend) -> None:
    """Write a group's blends into the whole, wherever they lower `values`."""
    width = found.weights.shape[1]
    for k, position in enumerate(positions):
        if found.values[k] < values[position]:
            values[position], blend.centres[position] = found.values[k], centres[k]
            for slot in range(width):
                blend.anchors[position, slot] = rows[found.anchors[k, slot]]
            for slot in range(blend.weights.shape[1]):
                blend.weights[position, slot] = found.weights[k, slot] if slot < width else 0.0


class _Group:
    """The anchors and the queries of one smooth function, with their positions in the whole."""

    def __init__(
        self,
        metric: Norm,
        anchors: Points,
        rows: Indices,
        queries: Points,
        positions: Indices,
        runtime: Runtime,
        repeated: bool,
    ) -> None:
        self._anchors, self._rows, self._runtime = anchors, rows, runtime
        self._metric, self._repeated = metric, repeated
        self._last: _Outcome | None = None
        self._tree = tree = anchor_tree(metric, anchors)
        self._groups = anchor_groups(metric, anchors)
        self._spread = anchors.remember(("spread", metric), lambda: spread_of(tree))
        order = partition_of(metric, queries).order
        self._positions = positions[order]
        self._queries = self._scaled(queries.joined.take(order, axis=0))
        self._bases = np.full((len(order), queries.dims + 1), NO_BASIS)

    def lower(self, terms: _Terms, q: Floats, opposite: Floats | None, values: Floats, blend: Blend) -> None:
        tree, q = self._tree, q.take(self._rows)
        own = planes_under(tree, self._groups, self._spread, q)
        other = own if opposite is None else planes_under(tree, self._groups, self._spread, opposite.take(self._rows))
        program = BlendProgram(tree, self._groups, own, other, opposite is not None, *terms)
        for rows in [None] if opposite is None else [None, *self._nearest_anchors()]:
            ceiling = values.take(self._positions)
            if self._repeated and opposite is None:
                found = self._search_again(program, q, ceiling)
            else:
                centres = self._queries if rows is None else self._scaled(self._anchors.joined[rows])
                found = self._search(program, centres, ceiling)
            centred = np.full(len(ceiling), OWN_CENTRE) if rows is None else self._rows.take(rows)
            _adopt(found, centred, self._rows, self._positions, values, blend)

    def _search_again(self, program: BlendProgram, q: Floats, ceiling: Floats) -> Blends:
        """A search whose blends are no worse than the last one's.

        On flat or repeated points rounding can stop the simplex method short, and policy iteration would cycle.
        """
        found = self._search(program, self._queries, ceiling)
        if self._last is not None:
            _keep_incumbents(found, q, self._last)
        self._last = _Outcome(found, q, ceiling)
        return found

    def _nearest_anchors(self) -> Indices:
        """The anchors (few, m) nearest to each query, about one of which extrapolation is usually cheapest.

        They depend on the points alone, so that a smaller class never gets a wider bound for want of a good centre.
        """
        from scipy.spatial import cKDTree

        index = self._anchors.remember(
            ("nearest", self._metric), lambda: cKDTree(self._scaled(self._anchors.joined), balanced_tree=False)
        )
        ranks = np.arange(1, min(_CENTRES, len(self._rows)) + 1)
        return np.asarray(index.query(self._queries, ranks)[1], dtype=np.intp).T

    def _scaled(self, points: Floats) -> Floats:
        return (points - self._tree.origin) * self._tree.scales

    def _search(self, program: BlendProgram, centres: Floats, ceiling: Floats) -> Blends:
        bases = self._bases
        blends = Blends(self._queries, centres, bases, ceiling.copy(), np.zeros_like(bases), np.zeros(bases.shape))

        def search(k: int) -> None:
            stop, table = min(k + _CHUNK_QUERIES, len(bases)), self._tableau()
            while k < stop:
                program.late[0] |= self._runtime.expired()
                k = blend_queries(program, blends, table, k, stop)

        self._runtime.map(search, range(0, len(bases), _CHUNK_QUERIES))
        return blends

    def _tableau(self) -> Tableau:
        size = self._bases.shape[1]
        pool = min(size, _MOST_POOL_LEAVES)
        points, q = aligned(pool, size - 1), aligned(pool)
        points[:], q[:] = 0.0, np.inf
        return Tableau(
            basis=np.empty(size, np.intp),
            columns=np.empty((size, size)),
            costs=np.empty(size),
            inverse=np.empty((size, size)),
            centre=np.empty(size - 1),
            slope=np.zeros(size - 1),
            column=np.empty(size),
            direction=np.empty(size),
            pool_points=points,
            pool_q=q,
            pool_places=np.empty(pool * WIDTH, np.intp),
            counters=np.zeros(2, np.intp),
            pending=Pending.in_tree(self._tree),
        )
