"""A plane under each node of the tree, for searches in which q's slope matters.

A node's smallest q is too weak a bound where q is steep across it. So each node gets a plane that lies under
its anchors' q. Any slope gives a valid plane, and the least squares slope gives a close one.
"""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import inlined, kernel
from lipopt.search.kdtree.groups import Groups, by_member
from lipopt.search.kdtree.nodes import Tree, heights_of
from lipopt.search.kdtree.simd import WIDTH, Lanes, load, maximum, minimum, smallest, spread

# A fit costs d² numbers a node and d³ operations, and prunes little past so many dimensions.
_MOST_FITTED_DIMS = 32

_at = np.uintp


class Spread(NamedTuple):
    """Each node's parent, count of lanes, centre (nodes, d), and inverse scatter matrix (nodes, f, f).

    Planes tilt along the first f coordinates: all of them, or in high dimension none.
    """

    parent: Indices
    lanes: Floats
    centre: Floats
    precision: Floats


class Planes(NamedTuple):
    """q in the tree's lanes, and the plane level + slope · (x − centre) under each node, or each group's members."""

    q: Floats
    centre: Floats
    level: Floats
    slope: Floats


def spread_of(tree: Tree) -> Spread:
    """The part of the fit that does not depend on q."""
    nodes, dims = len(tree.child), len(tree.scales)
    fitted = dims if dims <= _MOST_FITTED_DIMS else 0
    count, centre, scatter = np.empty(nodes), np.empty((nodes, dims)), np.empty((nodes, fitted, fitted))
    parent, leaves = np.full(nodes, -1), np.flatnonzero(tree.child < 0)
    leaves = leaves[np.argsort(-tree.child[leaves])]
    count[leaves], centre[leaves] = WIDTH, tree.points.mean(axis=2)
    offsets = tree.points[:, :fitted] - centre[leaves, :fitted, None]
    scatter[leaves] = offsets @ offsets.transpose(0, 2, 1)
    for level in reversed(_levels(tree.child)):
        inner = level[tree.child[level] > 0]
        left, right = tree.child[inner], tree.child[inner] + 1
        parent[left] = parent[right] = inner
        count[inner] = count[left] + count[right]
        gap, share = centre[right] - centre[left], (count[right] / count[inner])[:, None]
        centre[inner] = centre[left] + share * gap
        between = (count[left, None] * share * gap)[:, :fitted, None] * gap[:, None, :fitted]
        scatter[inner] = scatter[left] + scatter[right] + between
    ridge = 1e-6 * np.trace(scatter, axis1=1, axis2=2) + 1e-200
    return Spread(parent, count, centre, np.linalg.inv(scatter + ridge[:, None, None] * np.eye(fitted)))


def _levels(child: Indices) -> list[Indices]:
    """The nodes at each depth, from the root down."""
    levels = [np.zeros(1, np.intp)]
    while (left := child[levels[-1]][child[levels[-1]] > 0]).size:
        levels.append(np.append(left, left + 1))
    return levels


def planes_under(tree: Tree, groups: Groups, shape: Spread, q: Floats) -> Planes:
    """The planes under q (n,), laid out like `groups`."""
    heights = heights_of(tree, q)
    nodes = len(tree.child)
    # The last level stands for no node.
    planes = Planes(heights.q, shape.centre, np.full(nodes + 1, np.inf), np.zeros_like(shape.centre))
    _fit_planes(tree, shape, heights.least, planes, np.empty(nodes), np.zeros_like(shape.centre))
    level = planes.level.take(groups.members)
    return Planes(planes.q, by_member(groups, planes.centre), level, by_member(groups, planes.slope))


@inlined
def lowest_in_members(groups: Groups, planes: Planes, group: int, curvature: float, z: Floats, slope: Floats) -> Lanes:
    """Lower bounds on q_j + curvature/2 · ‖x_j − z‖² − slope · (x_j − z) over the anchors of each member."""
    flatness = -1.0 / max(curvature, 1e-300)
    lowest = load(planes.level, group)
    for c in range(_at(len(z))):
        row = _at(group * len(z)) + c
        own = load(planes.slope, row)
        tilt = own - slope[c]
        offset = minimum(maximum(tilt * flatness, load(groups.lows, row) - z[c]), load(groups.highs, row) - z[c])
        lowest += own * (z[c] - load(planes.centre, row)) + offset * (tilt + offset * (curvature / 2))
    return lowest


@inlined
def lifted(points: Floats, q: Floats, leaf: int, curvature: float, z: Floats, slope: Floats) -> Lanes:
    """q_j + curvature/2 · ‖x_j − z‖² − slope · (x_j − z) for the anchors of a leaf."""
    total = spread(0.0)
    for c in range(len(z)):
        offset = load(points, leaf * len(z) + c) - z[_at(c)]
        total += offset * (offset * (curvature / 2) - slope[_at(c)])
    return total + load(q, leaf)


@kernel
def _fit_planes(tree: Tree, shape: Spread, least: Floats, planes: Planes, mean: Floats, moment: Floats) -> None:
    dims = shape.precision.shape[1]
    for node in range(len(tree.child) - 1, -1, -1):
        left = tree.child[node]
        if left < 0:
            floor, mean[node] = least[node] if least[node] < np.inf else 0.0, 0.0
            for lane in range(WIDTH):
                q = planes.q[-1 - left, lane]
                rise = q - floor if q < np.inf else 0.0
                mean[node] += (floor + rise) / WIDTH
                for c in range(dims):
                    moment[node, c] += rise * (tree.points[-1 - left, c, lane] - shape.centre[node, c])
        else:
            share, rise = shape.lanes[left + 1] / shape.lanes[node], mean[left + 1] - mean[left]
            mean[node] = mean[left] + share * rise
            for c in range(dims):
                between = shape.lanes[left] * share * rise * (shape.centre[left + 1, c] - shape.centre[left, c])
                moment[node, c] = moment[left, c] + moment[left + 1, c] + between
        for c in range(dims):
            total = 0.0
            for other in range(dims):
                total += shape.precision[node, c, other] * moment[node, other]
            planes.slope[node, c] = total if abs(total) < 1e100 else 0.0
    for node in range(len(tree.child)):
        leaf, above = -1 - tree.child[node], node
        while leaf >= 0 and above >= 0:
            levels = lifted(tree.points, planes.q, leaf, 0.0, shape.centre[above], planes.slope[above])
            planes.level[above], above = min(planes.level[above], smallest(levels)), shape.parent[above]
