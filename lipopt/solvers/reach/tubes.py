"""A fresh set of boxes for each time, drawn tightly around the images of the last ones.

Nothing is lost to a grid until boxes must merge, so tubes suit short horizons and more dimensions.
"""

import math

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices
from lipopt.certificates.reach import NOWHERE, Cuts
from lipopt.solvers.reach import kernels
from lipopt.solvers.reach.expansion import Expander, Expansion
from lipopt.solvers.reach.graph import Graph, SolvedGraph, renumbered
from lipopt.system.step import Box

# A box so many times the log's extent away from it is given up, long before its numbers overflow.
_SPANS = 1e12
_FIRST_BOXES = 32
_GROWTH = 4.0
# A round that grows less than this is not worth its time.
_LEAST_GROWTH = 1.5
# A discounted tube ends where all that follows can add about this part to its width, or after so many steps.
_TAIL = 0.005
_MOST_STEPS = 2000
# Boxes smaller than this part of the smallest image add edges, and take next to nothing off the width.
_FINEST = 0.25
# Room for each image to be listed once at each level of the cuts.
_MEMBERS = 32
# In a finer tube, the worst paths last longer before they end.
_STRETCH = 1.25
# Times that no worst path reached, or whose reachable set is tiny, still get some boxes.
_LEAST_SHARE = 0.01


class Tubes:
    """Builds the whole tube again in each round, with more boxes at the times when the last one's worst paths ran.

    Within one time the boxes are even. Making them finer along those paths widens the interval, because the paths
    then move to the coarser ones.
    """

    def __init__(self, expander: Expander, budget: int) -> None:
        self.expander = expander
        self._budget = budget
        self._frame = expander.frame(_SPANS)
        self._wanted = min(budget, _FIRST_BOXES * expander.reach.horizon.length)
        self._saturated = False
        self._counts: list[int] = []

    @staticmethod
    def usual_nodes(state_dims: int) -> int:
        """The default budget, which takes about ten seconds."""
        return 15_000_000 // (max(state_dims, 2) + 3)

    def has_room(self, nodes: int) -> bool:
        return self._saturated or _LEAST_GROWTH * self._wanted <= self._budget

    def first(self) -> SolvedGraph:
        return self._built(np.sqrt(self._discounts(_TAIL)), math.inf)

    def refined(self, solved: SolvedGraph) -> SolvedGraph | None:
        """A finer graph, or None if no box of the last one was worth splitting."""
        if self._saturated:
            return None
        # The rounds are spaced so that the last one uses the whole budget.
        rounds = math.ceil(math.log(self._budget / self._wanted, _GROWTH) - 0.25)
        self._wanted *= (self._budget / self._wanted) ** (1 / max(rounds, 1))

        return self._built(self._portions(solved), self._budget)

    def _portions(self, solved: SolvedGraph) -> Floats:
        """Each time's part of the next tube's boxes, up to a factor.

        A time's loss is its flow times the size of its boxes, which falls as a root of their number. So the best
        numbers follow a root of the flow and of the reachable set's extent.
        """
        horizon = self.expander.reach.horizon
        counts = np.array(self._counts)
        node_times = np.arange(len(counts)).repeat(counts)
        stuck = solved.at_caps
        lopsided = stuck[0] != stuck[1]
        counted = solved.visits()[~stuck if lopsided else slice(None)].mean(axis=0)
        flows = np.bincount(node_times[solved.graph.expansion.branches.owners], counted, len(counts))
        going = flows / (horizon.gamma ** np.arange(len(counts))).clip(min=np.finfo(float).tiny)

        span = horizon.caps[:, 0].sum()
        tail = _TAIL * float(np.clip(solved.width / span, _TAIL**2, 1.0)) if 0 < span < math.inf else _TAIL
        discounts = self._discounts(tail)
        times = np.arange(len(discounts))
        expected = discounts * going.take((times / _STRETCH).astype(np.intp), mode="clip").clip(min=_LEAST_SHARE)
        if lopsided and horizon.steps is None and not solved.infinite.any():
            # One bound is stuck at its cap. What follows the other one's last paths can move neither.
            times = times[: max(int(np.count_nonzero(expected >= tail)), 2)]

        extents = np.bincount(node_times, self.expander.sizes(solved.graph.nodes)) / np.sqrt(counts)
        extents = np.maximum.accumulate(extents / (extents.max() or 1.0)).clip(min=_LEAST_SHARE)
        portions: Floats = np.sqrt(expected[times] * extents.take(times, mode="clip"))
        return portions

    def _discounts(self, tail: float) -> Floats:
        """The discount at each time of a tube that ends once that is below `tail`."""
        horizon = self.expander.reach.horizon
        steps = horizon.steps or min(math.ceil(math.log(tail) / math.log(horizon.gamma)) + 1, _MOST_STEPS)
        return horizon.gamma ** np.arange(steps, dtype=np.float64)

    def _built(self, portions: Floats, edge_budget: float) -> SolvedGraph:
        """A tube with a time for each of `portions`, and boxes in proportion to them."""
        expander, horizon = self.expander, self.expander.reach.horizon
        portions = portions.clip(min=EPSILON)
        still_to_come = portions[::-1].cumsum()[::-1]
        nodes, expansion = expander.starts()
        layers, expansions, all_cuts = [nodes], [expansion], [_no_cuts(0)]
        starts = node_count = len(nodes.low)
        cut_count = 0
        self._saturated = True
        for time in range(1, len(portions)):
            pieces, followed = self._next_states(expansion)
            room = self._budget + starts - node_count
            if not len(pieces.low):
                break
            if room < 1 or expander.runtime.expired():
                self._saturated = False
                break
            allowance = max(int((self._wanted + starts - node_count) * portions[time] / still_to_come[time]), 1)
            nodes, cuts = self._partition(pieces, allowance)
            self._saturated &= len(nodes.low) < allowance

            expansion.branches.entries[followed] = cut_count if len(cuts.axes) else ~node_count
            numbers = node_count + np.arange(len(nodes.low))
            children = np.where(cuts.children < 0, renumbered(cuts.children, numbers), cuts.children + cut_count)
            expansion = expander.expand(nodes, time if horizon.steps else 0).owned_by(numbers)
            layers.append(nodes)
            expansions.append(expansion)
            all_cuts.append(cuts._replace(children=children))
            node_count += len(numbers)
            cut_count += len(cuts.axes)

        self._counts = [len(layer.low) for layer in layers]
        times = np.arange(len(layers), dtype=np.int32).repeat(self._counts) * (horizon.steps is not None)
        nodes = Box(*map(np.concatenate, zip(*layers, strict=True)))
        cuts = Cuts(*map(np.concatenate, zip(*all_cuts, strict=True)))
        graph = Graph(nodes, times, Expansion.joined(expansions), cuts)
        del layers, expansions, all_cuts
        return SolvedGraph(expander, graph, edge_budget)

    def _next_states(self, expansion: Expansion) -> tuple[Box, Indices]:
        """The images that stay within the frame, and their branches."""
        outcomes = self.expander.reach.model.outcomes(expansion.limits.T)
        lost = np.zeros(len(expansion.limits), bool)
        lost[outcomes.sources[~self._frame.holds(outcomes.pieces)]] = True
        kept = np.flatnonzero(~lost[outcomes.sources])
        return outcomes.pieces.take(kept), outcomes.sources[kept]

    def _partition(self, pieces: Box, allowance: int) -> tuple[Box, Cuts]:
        """At most `allowance` boxes that hold all of `pieces`, and the cuts between them."""
        count, dims = pieces.low.shape
        groups = kernels.Groups(
            hulls=Box(np.empty((allowance, dims)), np.empty((allowance, dims))),
            sizes=np.empty(allowance),
            spans=np.empty((allowance, 2), np.intp),
            members=np.empty(_MEMBERS * (count + allowance), np.int32),
            slots=np.empty(allowance, np.intp),
        )
        groups.hulls.low[0] = [column.min() for column in pieces.low.T]
        groups.hulls.high[0] = [column.max() for column in pieces.high.T]
        groups.sizes[0] = 1.0
        groups.spans[0] = 0, count
        groups.members[:count] = np.arange(count)
        cuts = _no_cuts(allowance)
        finest = _FINEST * self.expander.sizes(pieces).min()
        made = kernels.partition(pieces, self.expander.weights, finest, groups, cuts)
        used = Cuts(cuts.axes[: made - 1].copy(), cuts.positions[: made - 1].copy(), cuts.children[: made - 1])
        return groups.hulls.take(np.arange(made)), used


def _no_cuts(room: int) -> Cuts:
    return Cuts(np.zeros(room, np.int32), np.zeros(room), np.full((room, 2), NOWHERE, np.int32))
