"""One partition of the states for all times. Its graph has cycles, so it suits long horizons in few dimensions."""

import math

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt.certificates.reach import NOWHERE, Cuts
from lipopt.solvers.reach.expansion import Expander, Expansion
from lipopt.solvers.reach.graph import Graph, SolvedGraph, renumbered
from lipopt.system.step import Box

# The cells reach this many times the log's extent beyond it. Each doubling costs only a few more of them.
_SPANS = 4.0
_FIRST_CELLS = 256
# The part of the cells that a round splits. Smaller rounds place them a little better, and take longer in all.
_GROWTH = 0.4
# Steps along the worst paths for each cell, to choose which to split.
_EFFORT = 2
# While the graph still grows, its values need be known only to this part of its width.
_ACCURACY = 0.01


class Cells:
    """Refines the partition where the worst paths pass through large cells."""

    def __init__(self, expander: Expander, budget: int) -> None:
        self.expander = expander
        self._budget = budget
        self._frame = expander.frame(_SPANS)
        self._starts = len(expander.reach.starts)

    @staticmethod
    def usual_nodes(state_dims: int) -> int:
        """The default budget, which takes about ten seconds."""
        return 720_000 // max(state_dims, 2)

    def has_room(self, nodes: int) -> bool:
        return nodes < self._budget

    def first(self) -> SolvedGraph:
        """A coarse and even partition."""
        starts, expansion = self.expander.starts()
        boxes = Box(np.vstack([starts.low, self._frame.low]), np.vstack([starts.high, self._frame.high]))
        # The root is a cut that nothing passes, so that no entry is a node, which a split would replace.
        root = Cuts(np.zeros(1, np.int32), np.full(1, np.inf), np.array([[~self._starts, NOWHERE]], np.int32))
        expansion = Expansion.joined([self._entered(expansion), self._expanded(boxes, np.array([self._starts]))])
        graph = Graph(boxes, np.zeros(self._starts + 1, np.int32), expansion, root)
        while 2 * (len(graph) - self._starts) <= min(self._budget, _FIRST_CELLS):
            chosen = self._can_split(graph.nodes)
            if not chosen.any():
                break
            graph = self._split(graph, np.flatnonzero(chosen))[0]
        return SolvedGraph(self.expander, graph, math.inf, np.zeros((2, len(graph))))

    def refined(self, solved: SolvedGraph) -> SolvedGraph | None:
        """A finer graph, or None if no split can help."""
        graph = solved.graph
        visits = solved.visits(_EFFORT * len(graph))
        flow = np.bincount(graph.expansion.branches.owners, visits.sum(axis=0), len(graph))
        visited = np.flatnonzero(flow)
        boxes = graph.nodes.take(visited)
        urgency = flow[visited] * self.expander.sizes(boxes) * self._can_split(boxes)
        count = min(
            int(_GROWTH * len(graph)) + 1, self._budget + self._starts - len(graph), int(np.count_nonzero(urgency))
        )
        if not count:
            return None
        chosen = visited[np.argpartition(-urgency, count - 1)[:count]]
        finer, parents = self._split(graph, np.sort(chosen))
        return SolvedGraph(
            self.expander, finer, self._budget, solved.values.take(parents, axis=1), _ACCURACY * solved.width
        )

    def _planes(self, boxes: Box) -> tuple[Indices, Floats]:
        """The axis and the position at which to halve each box."""
        axes = (boxes.widths * self.expander.weights).argmax(axis=1)
        return axes, boxes.centres[np.arange(len(axes)), axes]

    def _can_split(self, boxes: Box) -> Flags:
        axes, positions = self._planes(boxes)
        each = np.arange(len(axes))
        return (boxes.low[each, axes] < positions) & (positions < boxes.high[each, axes])

    def _split(self, graph: Graph, chosen: Indices) -> tuple[Graph, Indices]:
        """Halve the nodes `chosen`, in ascending order. Returns the new graph and each of its nodes' parent."""
        copies = np.ones(len(graph), np.intp)
        copies[chosen] = 2
        # Halves take their parent's place, so that neighbours stay near each other in memory.
        parents, numbers = np.arange(len(graph)).repeat(copies), copies.cumsum() - copies
        halves = numbers[chosen, None] + np.arange(2)
        axes, positions = self._planes(graph.nodes.take(chosen))
        nodes = graph.nodes.take(parents)
        nodes.high[halves[:, 0], axes] = nodes.low[halves[:, 1], axes] = positions

        old = graph.cuts
        places = ~numbers
        places[chosen] = len(old.axes) + np.arange(len(chosen))
        children = np.vstack([renumbered(old.children, ~places), ~halves], dtype=np.int32)
        cuts = Cuts(np.append(old.axes, axes).astype(np.int32), np.append(old.positions, positions), children)

        owners = graph.expansion.branches.owners
        merged = Expansion.joined([graph.expansion.owned_by(numbers), self._expanded(nodes, halves.ravel())])
        kept = np.append(np.flatnonzero(copies[owners] == 1), np.arange(len(owners), len(merged.limits)))
        expansion = merged.take(kept[np.argsort(merged.branches.owners[kept], kind="stable")])
        return Graph(nodes, graph.times[parents], expansion, cuts), parents

    def _expanded(self, nodes: Box, which: Indices) -> Expansion:
        return self._entered(self.expander.expand(nodes.take(which), 0)).owned_by(which)

    def _entered(self, expansion: Expansion) -> Expansion:
        """Lead the next states to the root, unless some can be outside the cells."""
        outcomes = self.expander.reach.model.outcomes(expansion.limits.T)
        expansion.branches.entries[:] = 0
        expansion.branches.entries[outcomes.sources[~self._frame.holds(outcomes.pieces)]] = NOWHERE
        return expansion
