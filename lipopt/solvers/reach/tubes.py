"""A fresh set of boxes for each time, drawn tightly around the images of the last ones.

Nothing is lost to a grid until boxes must merge, so tubes suit short horizons and more dimensions.
"""

import math

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.certificates.reach import NOWHERE, Cuts
from lipopt.solvers.reach import kernels
from lipopt.solvers.reach.expansion import Expander, Expansion
from lipopt.solvers.reach.graph import Graph, SolvedGraph, renumbered
from lipopt.system.step import Box

# A box so many times the log's extent away from it is given up, long before its numbers overflow.
_SPANS = 1e12
_GROWTH = 4.0
_LEAST_GROWTH = 1.3
_FINEST = 0.25
_MEMBERS = 32
_DECAY = 0.5


class Tubes:
    """Builds the whole tube again in each round, with more boxes at each time."""

    def __init__(self, expander: Expander, budget: int) -> None:
        self.expander, self._budget = expander, budget
        self._frame = expander.frame(_SPANS)
        self._allowance = max(1.0, min(budget / expander.reach.horizon.length / 2, 64))
        self._saturated = False

    @staticmethod
    def usual_nodes(state_dims: int) -> int:
        return 8_000_000 // max(state_dims, 4)

    def has_room(self, nodes: int) -> bool:
        return self._saturated or (_LEAST_GROWTH * nodes <= self._budget and self._allowance < self._budget)

    def first(self) -> SolvedGraph:
        return self._built(0.01, math.inf)

    def refined(self, solved: SolvedGraph, visits: Floats) -> SolvedGraph | None:
        if self._saturated:
            return None
        self._allowance *= min(_GROWTH, self._budget / max(len(solved.graph) - len(self.expander.reach.starts), 1))
        span = self.expander.reach.horizon.caps[:, 0].sum()
        return self._built(min(max(0.005 * solved.width / span, 1e-6), 0.01) if span else 0.01, self._budget)

    def _built(self, tail: float, edge_budget: float) -> SolvedGraph:
        expander = self.expander
        model, horizon = expander.reach.model, expander.reach.horizon
        steps = horizon.steps or min(math.ceil(math.log(tail) / math.log(horizon.gamma)), 2000)
        nodes, expansion = expander.starts()
        layers, expansions, all_cuts = [nodes], [expansion], [_no_cuts(0)]
        node_count, cut_count = len(nodes.low), 0
        self._saturated = True
        for time in range(1, steps):
            outcomes = model.outcomes(expansion.limits.T)
            lost = np.zeros(len(expansion.limits), bool)
            lost[outcomes.sources[~self._frame.holds(outcomes.pieces)]] = True
            pieces = outcomes.pieces.take(np.flatnonzero(~lost[outcomes.sources]))
            room = self._budget + len(layers[0].low) - node_count
            if not len(pieces.low):
                break
            if room < 1 or expander.runtime.expired():
                self._saturated = False
                break
            allowance = min(
                math.ceil(self._allowance * horizon.gamma ** (_DECAY * time)) or 1, max(room - (steps - time), 1)
            )
            nodes, cuts = self._partition(pieces, allowance)
            self._saturated &= len(nodes.low) < allowance
            numbers = node_count + np.arange(len(nodes.low))
            expansion.branches.entries[~lost] = cut_count if len(cuts.axes) else ~node_count
            children = np.where(cuts.children < 0, renumbered(cuts.children, numbers), cuts.children + cut_count)
            expansion = expander.expand(nodes, time if horizon.steps else 0).owned_by(numbers)
            layers.append(nodes)
            expansions.append(expansion)
            all_cuts.append(cuts._replace(children=children))
            node_count += len(numbers)
            cut_count += len(cuts.axes)

        sizes = [len(layer.low) for layer in layers]
        times = np.arange(len(layers), dtype=np.int32).repeat(sizes) * (horizon.steps is not None)
        nodes = Box(*map(np.concatenate, zip(*layers, strict=True)))
        cuts = Cuts(*map(np.concatenate, zip(*all_cuts, strict=True)))
        return SolvedGraph(expander, Graph(nodes, times, Expansion.joined(expansions), cuts), edge_budget)

    def _partition(self, pieces: Box, allowance: int) -> tuple[Box, Cuts]:
        """At most `allowance` boxes that hold all of `pieces`, and the cuts between them."""
        count, dims = pieces.low.shape
        hulls = Box(np.empty((allowance, dims)), np.empty((allowance, dims)))
        hulls.low[0], hulls.high[0] = pieces.low.min(axis=0), pieces.high.max(axis=0)
        members = np.empty(_MEMBERS * (count + allowance), np.int32)
        members[:count] = np.arange(count)
        groups = kernels.Groups(
            hulls, np.empty(allowance), np.empty((allowance, 2), np.intp), members, np.empty(allowance, np.intp)
        )
        groups.sizes[0], groups.spans[0] = self.expander.sizes(hulls.take(np.arange(1)))[0], (0, count)
        cuts = _no_cuts(allowance)
        finest = _FINEST * self.expander.sizes(pieces).min()
        made = kernels.partition(
            Box(*map(np.ascontiguousarray, pieces)), np.ones(count), self.expander.weights, finest, groups, cuts
        )
        used = Cuts(cuts.axes[: made - 1].copy(), cuts.positions[: made - 1].copy(), cuts.children[: made - 1])
        return hulls.take(np.arange(made)), used


def _no_cuts(room: int) -> Cuts:
    return Cuts(np.zeros(room, np.int32), np.zeros(room), np.full((room, 2), NOWHERE, np.int32))
