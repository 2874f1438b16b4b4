"""Anchors and queries, laid out for the compiled searches."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.jit import kernel
from lipopt.geometry.metrics import Norm
from lipopt.geometry.points import Points
from lipopt.search.kdtree.partition import Partition, partition
from lipopt.search.kdtree.simd import WIDTH, aligned, load, smallest

LABEL_SCALE = 1e200
"""Stands for an infinite weight: the square of any difference in a label overflows."""


class Tree(NamedTuple):
    """A k-d tree of the anchors, in coordinates (x − origin) · scales, with `WIDTH` anchors to a leaf.

    Attributes
    ----------
    child : (nodes,)
        The first of a node's two children, or −1 − l for leaf number l. Children follow their parent.
    boxes : (nodes, d, 2)
    points : (leaves, d, WIDTH)
    rows : (leaves, WIDTH)
        The row in each lane. A short leaf repeats its last, at an infinite height.
    depth
        The most nodes on a path from the root.
    """

    child: Indices
    boxes: Floats
    points: Floats
    rows: Indices
    origin: Floats
    scales: Floats
    depth: int


class Heights(NamedTuple):
    """q in the tree's lanes (leaves, WIDTH), and its smallest value in each node, followed by inf for no node."""

    q: Floats
    least: Floats


def _kernel_coordinates(metric: Norm, points: Points) -> Floats:
    """The points' coordinates in one layout and with one set of flags, so that kernels compile once."""
    return frozen(np.ascontiguousarray(metric.coordinates(points)))


def _scales(metric: Norm, points: Points) -> Floats:
    return np.minimum(metric.scales(points), LABEL_SCALE)


def partition_of(metric: Norm, points: Points) -> Partition:
    """The points in sets of up to `WIDTH` neighbours, which are leaves for anchors and packets for queries."""
    return points.remember(
        ("partition", metric), lambda: partition(_kernel_coordinates(metric, points), _scales(metric, points), WIDTH)
    )


def in_packets(metric: Norm, queries: Points) -> Floats:
    """The queries' coordinates in the order of their partition, which a search then reads straight through."""
    order = partition_of(metric, queries).order
    return queries.remember(("in packets", metric), lambda: metric.coordinates(queries).take(order, axis=0))


def anchor_tree(metric: Norm, anchors: Points) -> Tree:
    """The anchors' tree, built once for each metric."""
    return anchors.remember(("tree", metric), lambda: _grow(metric, anchors))


def _grow(metric: Norm, anchors: Points) -> Tree:
    nodes = partition_of(metric, anchors)
    scales = _scales(metric, anchors)
    coordinates = _kernel_coordinates(metric, anchors)
    count = len(nodes.child)
    leaves = len(nodes.edges) - 1
    dims = len(scales)
    # Scaling about an origin near the data keeps the digits of a large offset.
    sample = coordinates[:: len(coordinates) // 64 + 1]
    origin = np.minimum(np.maximum(0.0, sample.min(axis=0)), sample.max(axis=0))
    places = np.minimum(nodes.edges[:-1, None] + np.arange(WIDTH), nodes.edges[1:, None] - 1)
    boxes = np.empty((count, dims, 2))
    points = aligned(leaves, dims)
    rows = nodes.order.take(places)
    _fit_boxes(nodes.child, rows, coordinates, origin, scales, points, boxes)
    return Tree(nodes.child, boxes, points, rows, origin, scales, nodes.depth)


def heights_of(tree: Tree, q: Floats, out: Heights | None = None) -> Heights:
    """q (n,), laid out on the tree."""
    heights = out or Heights(aligned(len(tree.rows)), np.full(len(tree.child) + 1, np.inf))
    q.take(tree.rows, out=heights.q, mode="clip")
    _fit_least(tree.child, tree.rows, *heights)
    return heights


@kernel
def _fit_boxes(
    child: Indices, rows: Indices, coordinates: Floats, origin: Floats, scales: Floats, points: Floats, boxes: Floats
) -> None:
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        leaf = -1 - child[node]
        for c in range(len(scales)):
            if left > 0:
                lower = min(boxes[left, c, 0], boxes[left + 1, c, 0])
                upper = max(boxes[left, c, 1], boxes[left + 1, c, 1])
            else:
                lower, upper = np.inf, -np.inf
                for lane in range(WIDTH):
                    points[leaf, c, lane] = x = (coordinates[rows[leaf, lane], c] - origin[c]) * scales[c]
                    lower, upper = min(lower, x), max(upper, x)
            boxes[node, c, 0] = lower
            boxes[node, c, 1] = upper


@kernel
def _fit_least(child: Indices, rows: Indices, q: Floats, least: Floats) -> None:
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        leaf = -1 - child[node]
        if left > 0:
            least[node] = min(least[left], least[left + 1])
            continue
        lane = WIDTH - 1
        while lane and rows[leaf, lane] == rows[leaf, lane - 1]:
            q[leaf, lane] = np.inf
            lane -= 1
        least[node] = smallest(load(q, leaf))
