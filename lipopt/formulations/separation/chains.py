"""Whether values within given intervals can meet the Bellman rows, and if not, which rows stand in the way.

A query of one row is often the anchor of the next, which links the rows into chains. While each point is the
query of at most one row, they form trees, and one pass from the leaves finds the values that each anchor can take.
Any other point is *pinned*: its value has to be given.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import breadth_first_order

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt._utils.jit import kernel
from lipopt.formulations.building.formulation import Formulation


class Chains:
    """The Bellman rows of every layer of a point-value formulation, numbered as their sources are.

    Attributes
    ----------
    pinned : (columns,)
        The start queries, the queries of several rows, and those on a cycle.
    """

    def __init__(self, formulation: Formulation) -> None:
        system = formulation.system
        width = len(formulation.columns)
        anchors = np.concatenate(formulation.anchors)
        shape = (len(system.anchors), width)
        blocks = [
            csr_array((system.gamma * layer.successors.weights, (layer.successors.owners, queries.columns)), shape)
            for layer, queries in zip(system.layers, formulation.queries[1:], strict=True)
        ]
        ahead = csr_array(vstack(blocks, format="csr"))
        uses = np.bincount(ahead.indices, minlength=width)
        self.pinned: Flags = uses > 1
        self.pinned[formulation.queries[0].columns] = True
        # Each point hangs from the anchor of the row that uses it, or else from one common root.
        parents = np.full(width, width)
        parents[ahead.indices] = np.repeat(anchors, np.diff(ahead.indptr))
        parents[self.pinned] = width
        tree = csr_array((np.ones(width), (parents, np.arange(width))), (width + 1, width + 1))
        reached = breadth_first_order(tree, width, return_predecessors=False)
        ranks = np.zeros(width + 1, np.intp)
        ranks[reached] = np.arange(len(reached))
        self.pinned |= ranks[:width] == 0
        self._anchors = anchors
        self._graph = (np.argsort(ranks[anchors]), anchors, ahead.indptr.astype(np.intp), ahead.indices.astype(np.intp))
        self._weights = ahead.data

    def conflicts(self, ends: Floats, limits: Floats, choose: Callable[[Floats], Flags]) -> Flags:
        """Rows that cannot all be met, or none if every row can.

        Parameters
        ----------
        ends : (2, columns)
            The top of each value's interval, and minus the bottom. It is overwritten.
        limits : (2, rows)
            The same for each row.
        choose
            From how far each row misses its anchor's interval, to the misses that are to be explained.
        """
        causes = np.full(ends.shape, -1)
        misses = np.zeros(limits.shape)
        _narrow(*self._graph, self._weights, limits, ends, causes, misses)
        needed = choose(misses.max(axis=0)) & (misses > 0)
        wanted = np.zeros(ends.shape, bool)
        sides, rows = np.nonzero(needed)
        wanted[1 - sides, self._anchors[rows]] = True
        _trace(*self._graph, causes, wanted, needed)
        return np.asarray(needed.any(axis=0))


@kernel
def _narrow(
    order: Indices,
    anchors: Indices,
    firsts: Indices,
    queries: Indices,
    weights: Floats,
    limits: Floats,
    ends: Floats,
    causes: Indices,
    misses: Floats,
) -> None:
    """From the leaves, narrow each anchor's `ends` to what its rows allow. Note the row, or else how far it misses."""
    for place in range(len(order) - 1, -1, -1):
        row = order[place]
        anchor = anchors[row]
        for side in range(2):
            end = limits[side, row]
            for entry in range(firsts[row], firsts[row + 1]):
                end += weights[entry] * ends[side, queries[entry]]
            if end < -ends[1 - side, anchor]:
                misses[side, row] = -ends[1 - side, anchor] - end
            elif end < ends[side, anchor]:
                ends[side, anchor] = end
                causes[side, anchor] = row


@kernel
def _trace(
    order: Indices, anchors: Indices, firsts: Indices, queries: Indices, causes: Indices, wanted: Flags, needed: Flags
) -> None:
    """From the roots, mark as `needed` the rows that set the `wanted` ends, and want the ends that those rows use."""
    for row in order:
        for side in range(2):
            if needed[side, row] or (wanted[side, anchors[row]] and causes[side, anchors[row]] == row):
                needed[side, row] = True
                for entry in range(firsts[row], firsts[row + 1]):
                    wanted[side, queries[entry]] = True
