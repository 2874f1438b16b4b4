"""The compiled steps of a transport problem: a greedy start, and pivots of the network simplex method.

A basic plan is a tree. Sources come first among its nodes, then sinks, and last the root, which stands for the range.
Each other node holds the arc to its parent, which leaves it if it is a source and enters it if it is a sink.
"""

from typing import NamedTuple

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import inlined, kernel

NONE = -1


class Tree(NamedTuple):
    """For each node: its arc, its place among its siblings, and a potential that the tree's arcs make tight."""

    sources: int
    parents: Indices
    flows: Floats
    costs: Floats
    potentials: Floats
    depths: Indices
    first_children: Indices
    next_siblings: Indices
    previous_siblings: Indices


@kernel
def fill_greedily(tree: Tree, tails: Indices, heads: Indices, costs: Floats) -> None:
    """Send all that is left along each arc in turn. The end that runs out becomes the other's child.

    Until a node has a parent, its flow is the mass that it has left.
    """
    for arc in range(len(costs)):
        tail = tails[arc]
        head = heads[arc]
        if tree.parents[tail] == NONE and tree.parents[head] == NONE:
            child, parent = (tail, head) if tree.flows[tail] <= tree.flows[head] else (head, tail)
            tree.parents[child] = parent
            tree.costs[child] = costs[arc]
            tree.flows[parent] -= tree.flows[child]


@kernel
def link_children(tree: Tree) -> None:
    """Fill in the siblings, depths and potentials of a tree in which every node has its parent."""
    root = len(tree.parents) - 1
    for node in range(root):
        _attach(tree, node, tree.parents[node])
    child = tree.first_children[root]
    while child != NONE:
        _refresh_below(tree, child)
        child = tree.next_siblings[child]


@kernel
def pivot_on(tree: Tree, tails: Indices, heads: Indices, costs: Floats, tolerance: float, effort: int) -> int:
    """Bring in the arcs that lower the plan's cost, the best of each block first, until none does.

    It stops early after about `effort` steps, and returns what is left of them.
    """
    count = len(costs)
    block = int(count**0.5) + 1
    arc = 0
    idle = 0
    while idle < count and effort > 0:
        best = NONE
        least = -tolerance
        for _ in range(block):
            reduced = costs[arc] - tree.potentials[tails[arc]] + tree.potentials[heads[arc]]
            if reduced < least:
                best = arc
                least = reduced
            arc = arc + 1 if arc + 1 < count else 0
        effort -= block // 4 + 1
        idle += block
        if best != NONE:
            effort -= _pivot(tree, tails[best], heads[best], costs[best])
            idle = 0
    return effort


@inlined
def _pivot(tree: Tree, tail: int, head: int, cost: float) -> int:
    """Push flow along a new arc and back through the tree, until an old arc is empty. Return the steps taken."""
    # Flow comes down to the tail, against the sources' arcs, and goes up from the head, against the sinks'.
    leaving = NONE
    pushed = 1e308
    on_tail_side = True
    down = tail
    up = head
    steps = 0
    while down != up:
        steps += 2
        if tree.depths[down] > tree.depths[up]:
            if down < tree.sources and tree.flows[down] < pushed:
                leaving, pushed, on_tail_side = down, tree.flows[down], True
            down = tree.parents[down]
        else:
            if up >= tree.sources and tree.flows[up] <= pushed:
                leaving, pushed, on_tail_side = up, tree.flows[up], False
            up = tree.parents[up]
    if leaving == NONE:
        return steps
    _push(tree, tail, down, -pushed)
    _push(tree, head, down, pushed)
    inner, outer = (tail, head) if on_tail_side else (head, tail)
    _rehang(tree, inner, leaving, outer, pushed, cost)
    return steps + _refresh_below(tree, inner)


@inlined
def _push(tree: Tree, node: int, ancestor: int, upward: float) -> None:
    while node != ancestor:
        tree.flows[node] += upward if node < tree.sources else -upward
        node = tree.parents[node]


@inlined
def _rehang(tree: Tree, node: int, last: int, parent: int, flow: float, cost: float) -> None:
    """Hang `node` from `parent` by a new arc, and turn over the arcs from it up to `last`, whose own is dropped."""
    while parent != last or node == last:
        above = tree.parents[node]
        _detach(tree, node)
        _attach(tree, node, parent)
        tree.flows[node], flow = flow, tree.flows[node]
        tree.costs[node], cost = cost, tree.costs[node]
        parent = node
        node = above


@inlined
def _attach(tree: Tree, node: int, parent: int) -> None:
    first = tree.first_children[parent]
    tree.parents[node] = parent
    tree.next_siblings[node] = first
    tree.previous_siblings[node] = NONE
    tree.first_children[parent] = node
    if first != NONE:
        tree.previous_siblings[first] = node


@inlined
def _detach(tree: Tree, node: int) -> None:
    before = tree.previous_siblings[node]
    after = tree.next_siblings[node]
    if before == NONE:
        tree.first_children[tree.parents[node]] = after
    else:
        tree.next_siblings[before] = after
    if after != NONE:
        tree.previous_siblings[after] = before


@inlined
def _refresh_below(tree: Tree, top: int) -> int:
    """Work out the depth and potential of `top` and all below it, and return how many nodes that is."""
    node = top
    visited = 0
    while True:
        parent = tree.parents[node]
        tree.depths[node] = tree.depths[parent] + 1
        tree.potentials[node] = tree.potentials[parent] + (
            tree.costs[node] if node < tree.sources else -tree.costs[node]
        )
        visited += 1
        if tree.first_children[node] != NONE:
            node = tree.first_children[node]
            continue
        while node != top and tree.next_siblings[node] == NONE:
            node = tree.parents[node]
        if node == top:
            return visited
        node = tree.next_siblings[node]
