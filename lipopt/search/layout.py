"""Anchors and queries, laid out for the compiled searches."""

from typing import NamedTuple

import numpy as np

from lipopt.arrays import Floats, Indices, frozen
from lipopt.compiled import kernel
from lipopt.metrics import Norm
from lipopt.points import Points
from lipopt.search.lanes import WIDTH, aligned, load, smallest
from lipopt.search.partition import Partition, partition

LABEL_SCALE = 1e200
"""Stands for an infinite weight: the square of any difference in a label overflows."""


class Tree(NamedTuple):
    """A k-d tree of the anchors, in coordinates (x − origin) · scales, with `WIDTH` anchors to a leaf.

    Several levels at a time form a *group*: up to `WIDTH` nodes that together hold the anchors of one node, their head.

    Attributes
    ----------
    child : (nodes,)
        The first of a node's two children, or −1 − l for leaf number l. Children follow their parent.
    axis : (nodes,)
        The coordinate that separates them.
    boxes : (nodes, d, 2)
    points : (leaves, d, WIDTH)
    rows : (leaves, WIDTH)
        The row in each lane. A short leaf repeats its last, at an infinite height.
    headed : (nodes,)
        The group that a node heads, if any. The root heads group 0.
    members : (groups, WIDTH)
        Each group's nodes, and then −1.
    lows, highs : (groups, d, WIDTH)
        Their boxes.
    depth
        The most nodes on a path from the root.
    """

    child: Indices
    axis: Indices
    boxes: Floats
    points: Floats
    rows: Indices
    headed: Indices
    members: Indices
    lows: Floats
    highs: Floats
    origin: Floats
    scales: Floats
    depth: int


class Heights(NamedTuple):
    """q in the tree's lanes (leaves, WIDTH), and its smallest value in each node and in each member (groups, WIDTH)."""

    q: Floats
    least: Floats
    members: Floats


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
    nodes, scales = partition_of(metric, anchors), _scales(metric, anchors)
    coordinates = _kernel_coordinates(metric, anchors)
    count, leaves, dims = len(nodes.child), len(nodes.edges) - 1, len(scales)
    headed, members = np.zeros(count, np.intp), np.full((leaves // (WIDTH // 2 - 1) + 1, WIDTH), -1, np.intp)
    groups, depth = _form_groups(nodes.child, headed, members.ravel(), *np.zeros((3, count), np.intp))
    # Scaling about an origin near the data keeps the digits of a large offset.
    sample = coordinates[:: len(coordinates) // 64 + 1]
    origin = np.minimum(np.maximum(0.0, sample.min(axis=0)), sample.max(axis=0))
    lanes, members = aligned(leaves + 2 * groups, dims), members[:groups]
    points, lows, highs = lanes[:leaves], lanes[leaves:-groups], lanes[-groups:]
    boxes, rows = np.empty((count, dims, 2)), np.empty((leaves, WIDTH), np.intp)
    tree = Tree(nodes.child, nodes.axis, boxes, points, rows, headed, members, lows, highs, origin, scales, depth)
    _fit_boxes(tree, coordinates, nodes.order, nodes.edges)
    lanes[leaves:].reshape(2, groups, dims, WIDTH)[:] = boxes[members].transpose(3, 0, 2, 1)
    return tree


def heights_of(tree: Tree, q: Floats, out: Heights | None = None) -> Heights:
    """q (n,), laid out on the tree."""
    if out is None:
        leaves = len(tree.rows)
        lanes = aligned(leaves + len(tree.members))
        out = Heights(lanes[:leaves], np.empty(len(tree.child)), lanes[leaves:])
    q.take(tree.rows, out=out.q, mode="clip")
    _fit_least(tree.child, tree.rows, tree.members, *out)
    return out


@kernel
def _form_groups(
    child: Indices, headed: Indices, members: Indices, slot: Indices, open_members: Indices, levels: Indices
) -> tuple[int, int]:
    """Fill `headed` and the flat `members`, and count the groups and the levels.

    Groups close from the leaves up, so that the lowest, of which there are most, are the fullest. Every two that
    close take more than `WIDTH` members and leave two, which limits their number.
    """
    groups = 1
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        if left < 0:
            open_members[node] = levels[node] = 1
            continue
        if open_members[left] + open_members[left + 1] > WIDTH:
            for side in range(left, left + 2):
                if open_members[side] > 1:
                    headed[side], open_members[side] = groups, 1
                    groups += 1
        open_members[node] = open_members[left] + open_members[left + 1]
        levels[node] = 1 + max(levels[left], levels[left + 1])
    for node in range(len(child)):
        left = child[node]
        if left < 0 or headed[node]:
            members[slot[node]] = node
        if left > 0:
            slot[left] = headed[node] * WIDTH if headed[node] else slot[node]
            slot[left + 1] = slot[left] + open_members[left]
    return groups, int(levels[0])


@kernel
def _fit_boxes(tree: Tree, coordinates: Floats, order: Indices, edges: Indices) -> None:
    boxes = tree.boxes
    for node in range(len(tree.child) - 1, -1, -1):
        left, leaf = tree.child[node], -1 - tree.child[node]
        for lane in range(WIDTH if left < 0 else 0):
            tree.rows[leaf, lane] = order[min(edges[leaf] + lane, edges[leaf + 1] - 1)]
        for c in range(len(tree.scales)):
            if left > 0:
                lower = min(boxes[left, c, 0], boxes[left + 1, c, 0])
                upper = max(boxes[left, c, 1], boxes[left + 1, c, 1])
            else:
                lower, upper = np.inf, -np.inf
                for lane in range(WIDTH):
                    x = (coordinates[tree.rows[leaf, lane], c] - tree.origin[c]) * tree.scales[c]
                    tree.points[leaf, c, lane] = x
                    lower, upper = min(lower, x), max(upper, x)
            boxes[node, c, 0], boxes[node, c, 1] = lower, upper


@kernel
def _fit_least(child: Indices, rows: Indices, members: Indices, q: Floats, least: Floats, of_members: Floats) -> None:
    for node in range(len(child) - 1, -1, -1):
        left, leaf = child[node], -1 - child[node]
        if left > 0:
            least[node] = min(least[left], least[left + 1])
            continue
        lane = WIDTH - 1
        while lane and rows[leaf, lane] == rows[leaf, lane - 1]:
            q[leaf, lane] = np.inf
            lane -= 1
        least[node] = smallest(load(q, leaf))
    for group in range(len(members)):
        for lane in range(WIDTH):
            of_members[group, lane] = least[members[group, lane]] if members[group, lane] >= 0 else np.inf
