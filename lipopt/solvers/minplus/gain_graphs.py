"""Graphs in which each node has one arc, which says u ≤ terms + gain · u[parent]. The last node is a root worth 0."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices

ROOT = -1


class Arcs(NamedTuple):
    """`terms` (N, c), which are the coefficients of any c unknowns, `gains` (N,) and `parents` (N,)."""

    terms: Floats
    gains: Floats
    parents: Indices

    @staticmethod
    def to_root(terms: Floats) -> "Arcs":
        return Arcs(terms, np.ones(len(terms)), np.full(len(terms), ROOT))

    def copy(self) -> "Arcs":
        return Arcs(self.terms.copy(), self.gains.copy(), self.parents.copy())

    def take(self, nodes: Indices) -> "Arcs":
        return Arcs(self.terms.take(nodes, axis=0), self.gains.take(nodes), self.parents.take(nodes))

    def put(self, nodes: Indices | slice, other: "Arcs") -> None:
        self.terms[nodes], self.gains[nodes], self.parents[nodes] = other

    def then(self, onward: "Arcs") -> "Arcs":
        """Each arc joined to its parent's arc in `onward`."""
        terms, gains, parents = onward.take(self.parents)
        terms *= self.gains[:, None]
        terms += self.terms
        gains *= self.gains
        return Arcs(terms, gains, parents)


def _pointed_to(parents: Indices) -> tuple[Indices, Indices]:
    """The nodes that are parents, in order, and each one's place among them."""
    used = np.zeros(len(parents), bool)
    used[parents] = True
    nodes = np.flatnonzero(used)
    place = np.empty(len(parents), np.intp)
    place[nodes] = np.arange(len(nodes))
    return nodes, place


def ancestors(parents: Indices, steps: int) -> Flags:
    """Whether each node is where some walk stands after this many steps."""
    reached = np.ones(len(parents), bool)
    for _ in range(steps):
        onward = parents[reached]
        reached[:] = False
        reached[onward] = True
    return reached


def walked(arcs: Arcs) -> Arcs:
    """Each node's whole walk to the root, as one arc, in a graph without cycles.

    Each level joins arcs in pairs, for the nodes that are pointed to. Walks merge, so it takes about linear time.
    """
    nodes, place = _pointed_to(arcs.parents)
    if len(nodes) == 1:
        return arcs.copy()
    doubled = arcs.take(nodes).then(arcs)
    inner = walked(doubled._replace(parents=place.take(doubled.parents)))
    return arcs._replace(parents=place.take(arcs.parents)).then(inner)


def _on_cycles(parents: Indices) -> Indices:
    """The nodes on a cycle, in order. The root is the last."""
    nodes, place = _pointed_to(parents)
    if len(nodes) == len(parents):
        return nodes
    grandparents = parents.take(parents.take(nodes))
    return nodes[_on_cycles(place.take(grandparents))]


def cycles(arcs: Arcs) -> tuple[Indices, Indices, Arcs]:
    """The nodes on cycles (m,), the first node of each one's cycle (m,), and one turn from that, as an arc.

    A cycle starts at a node that is reached with a gain other than 1, if it has one.
    """
    nodes = _on_cycles(arcs.parents)
    count = len(nodes)
    own = arcs.take(nodes)
    parents = np.searchsorted(nodes, own.parents % len(arcs.parents))
    rank = np.arange(count)
    rank[parents[own.gains != 1]] -= count
    # Each pass doubles the stretch of its cycle over which a node knows the least rank.
    ahead = parents
    while ((lower := np.minimum(rank, rank[ahead])) < rank).any():
        rank = lower
        ahead = ahead[ahead]
    first = rank % count
    turns = walked(own._replace(parents=np.where(parents == first, ROOT, parents)))
    return nodes[:-1], nodes[first[:-1]], turns.take(first[:-1])


def walk_from(node: int, parents: Indices) -> list[int]:
    """The nodes that one walk passes, until it ends or repeats itself."""
    passed: dict[int, None] = {}
    while node != ROOT and node not in passed:
        passed[node] = None
        node = int(parents[node])
    return list(passed)
