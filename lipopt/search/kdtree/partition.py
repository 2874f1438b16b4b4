"""A k-d partition of points into small, compact groups."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import inlined, kernel

# This many points tell the widest coordinate well enough, and a wrong guess costs only speed.
_SAMPLE = 48


class Partition(NamedTuple):
    """A binary tree whose leaf number l holds the points `order[edges[l]:edges[l + 1]]`.

    Node 0 is the root. A node's children are `child[i]` and the next.
    A leaf has `child[i]` = −1 − l. No path from the root has more than `depth` nodes.
    """

    order: Indices
    edges: Indices
    child: Indices
    depth: int


class _Nodes(NamedTuple):
    """A partition while it grows: its arrays, each node's end in the order and its level, and the nodes to split."""

    edges: Indices
    child: Indices
    stops: Indices
    level: Indices
    stack: Indices


def partition(coordinates: Floats, scales: Floats, leaf_size: int) -> Partition:
    """Split points (n, d) along their widest scaled coordinate until groups have at most `leaf_size`."""
    count = len(coordinates)
    order = np.arange(count)
    # Leaves are at least half full on average, and a tree has twice as many nodes as leaves.
    most_nodes = 4 * (count // leaf_size) + 3
    nodes = _Nodes(*np.zeros((len(_Nodes._fields), most_nodes), np.intp))
    leaves = _split_all(coordinates, scales, leaf_size, order, np.empty(count), nodes)
    used = 2 * leaves - 1
    return Partition(
        order,
        edges=nodes.edges[: leaves + 1].copy(),
        child=nodes.child[:used].copy(),
        depth=int(nodes.level.max()) + 1,
    )


@inlined
def _widest(coordinates: Floats, scales: Floats, order: Indices, first: int, stop: int) -> int:
    """The coordinate in which a sample of the points varies most."""
    step = (stop - first) // _SAMPLE + 1
    widest = 0
    most = -1.0
    for c in range(len(scales)):
        origin = coordinates[order[first], c]
        total = squares = samples = 0.0
        for i in range(first, stop, step):
            offset = coordinates[order[i], c] - origin
            total += offset
            squares += offset * offset
            samples += 1
        width = np.sqrt(squares - total * total / samples) * scales[c]
        if width > most:
            widest = c
            most = width
    return widest


@inlined
def _gather_below(keys: Floats, order: Indices, first: int, stop: int, pivot: float, ties: np.bool_) -> int:
    """Move the keys below `pivot` to the front, without a branch to mispredict, and return their end."""
    end = np.uintp(first)
    for i in range(np.uintp(first), np.uintp(stop)):
        key = keys[i]
        point = order[i]
        keys[i] = keys[end]
        order[i] = order[end]
        keys[end] = key
        order[end] = point
        end += np.uintp((key < pivot) | (ties & (key == pivot)))
    return int(np.intp(end))


@inlined
def _cut(keys: Floats, order: Indices, first: int, stop: int, leaf_size: int) -> int:
    """Arrange the keys about a cut near their median, and return it.

    The cut leaves whole leaves on its left, unless it moves to keep equal keys, such as labels, together.
    """
    cut = first + ((stop - first - 1) // leaf_size + 1) // 2 * leaf_size
    low = first
    high = stop
    random = first + stop
    while True:
        # Quickselect, whose pivot is the median of three keys. The C standard's example generator picks the first.
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        a, b, c = keys[low + random % (high - low)], keys[(low + high) // 2], keys[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        below = _gather_below(keys, order, low, high, pivot, np.False_)
        if below == cut:
            return cut
        if below > cut:
            high = below
        elif below > low:
            low = below
        else:
            above = _gather_below(keys, order, low, high, pivot, np.True_)
            if above > cut:
                left_fits = low - first >= leaf_size
                right_fits = stop - above >= leaf_size
                if above - low < leaf_size or not (left_fits or right_fits):
                    return cut
                return low if left_fits and (not right_fits or cut - low < above - cut) else above
            low = above


@kernel
def _split_all(coordinates: Floats, scales: Floats, leaf_size: int, order: Indices, keys: Floats, nodes: _Nodes) -> int:
    """Split from left to right, so that each node starts where the last leaf ended, and count the leaves."""
    edges, child, stops, level, stack = nodes
    stops[0] = len(order)
    leaves = 0
    used = pending = 1
    while pending:
        pending -= 1
        node = stack[pending]
        first = edges[leaves]
        stop = stops[node]
        if stop - first <= leaf_size:
            leaves += 1
            child[node] = -leaves
            edges[leaves] = stop
            continue
        c = _widest(coordinates, scales, order, first, stop)
        for i in range(first, stop):
            keys[i] = coordinates[order[i], c]
        child[node] = used
        level[used] = level[used + 1] = level[node] + 1
        stops[used] = _cut(keys, order, first, stop, leaf_size)
        stops[used + 1] = stop
        stack[pending] = used + 1
        stack[pending + 1] = used
        used += 2
        pending += 2
    return leaves
