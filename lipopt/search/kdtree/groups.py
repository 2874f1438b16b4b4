"""Several levels of the tree at a time, so that a search can test `WIDTH` nodes in one step.

A *group* is up to `WIDTH` nodes, its members, that together hold the anchors of one node, its head.
"""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import inlined, kernel
from lipopt.geometry.metrics import Norm
from lipopt.geometry.points import Points
from lipopt.search.kdtree.nodes import Tree, anchor_tree
from lipopt.search.kdtree.simd import WIDTH, Lanes, aligned, first_lane, store, which_less

# An unsigned index spares numba the test for a negative one.
_at = np.uintp


class Groups(NamedTuple):
    """The groups of a tree.

    Attributes
    ----------
    headed : (nodes,)
        The group that a node heads, if any. The root heads group 0.
    members : (groups, WIDTH)
        Each group's nodes, and then −1.
    lows, highs : (groups, d, WIDTH)
        Their boxes.
    """

    headed: Indices
    members: Indices
    lows: Floats
    highs: Floats


class Pending(NamedTuple):
    """One thread's stack of `nodes` to visit, with a lower bound on what each can offer, and a `spare` row of lanes."""

    nodes: Indices
    bounds: Floats
    spare: Floats

    @staticmethod
    def in_tree(tree: Tree) -> "Pending":
        most = WIDTH * tree.depth
        return Pending(np.empty(most, np.intp), np.empty(most), aligned(1))


@inlined
def stack_members(groups: Groups, group: int, bounds: Lanes, limit: float, pending: Pending, bottom: int) -> int:
    """Stack the members whose bound is under `limit` from `bottom` up, the lowest on top, and return the new top."""
    top = bottom
    store(pending.spare, 0, bounds)
    members = which_less(bounds, limit)
    while members:
        lane = _at(first_lane(members))
        place = top
        bound = pending.spare[0, lane]
        members &= members - 1
        top += 1
        while place > bottom and pending.bounds[_at(place - 1)] < bound:
            pending.nodes[_at(place)] = pending.nodes[_at(place - 1)]
            pending.bounds[_at(place)] = pending.bounds[_at(place - 1)]
            place -= 1
        pending.nodes[_at(place)] = groups.members[_at(group), lane]
        pending.bounds[_at(place)] = bound
    return top


def by_member(groups: Groups, vectors: Floats) -> Floats:
    """A vector for each node, (nodes, d), laid out like the groups' boxes."""
    lanes = aligned(len(groups.members), vectors.shape[1])
    lanes[:] = vectors.take(groups.members, axis=0).transpose(0, 2, 1)
    return lanes


def anchor_groups(metric: Norm, anchors: Points) -> Groups:
    """The groups of the anchors' tree, built once for each metric."""
    tree = anchor_tree(metric, anchors)
    return anchors.remember(("groups", metric), lambda: _groups_of(tree))


def _groups_of(tree: Tree) -> Groups:
    """Groups close from the leaves up, so that the lowest, of which there are most, are the fullest."""
    # Each time that one or two close, more than `WIDTH` members become two.
    members = np.full((2 * len(tree.rows) // (WIDTH - 1) + 1, WIDTH), -1, np.intp)
    headed, slots, open_members = np.zeros((3, len(tree.child)), np.intp)
    members = members[: _gather(tree.child, headed, members.ravel(), slots, open_members)]
    corners = aligned(2, len(members), len(tree.scales))
    corners[:] = tree.boxes[members].transpose(3, 0, 2, 1)
    return Groups(headed.copy(), members, *corners)


@kernel
def _gather(child: Indices, headed: Indices, members: Indices, slots: Indices, open_members: Indices) -> int:
    """Fill `headed` and the flat `members`, and count the groups."""
    groups = 1
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        if left > 0 and open_members[left] + open_members[left + 1] > WIDTH:
            for side in range(left, left + 2):
                if open_members[side] > 1:
                    headed[side] = groups
                    open_members[side] = 1
                    groups += 1
        open_members[node] = open_members[left] + open_members[left + 1] if left > 0 else 1
    for node in range(len(child)):
        left = child[node]
        if left < 0 or headed[node]:
            members[slots[node]] = node
        if left > 0:
            slots[left] = headed[node] * WIDTH if headed[node] else slots[node]
            slots[left + 1] = slots[left] + open_members[left]
    return groups
