"""The shape of the weights, fitted to the rows seen so far: a level for each cell of sites.

A row's weight is the height of the highest level above the cost of reaching its cell, up to one factor for the cell
that the row lies in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.methods.weighting.arcs import Arcs, cheapest_arcs, cheapest_heads, no_arcs, usual_gap
from lipopt.methods.weighting.weights.flows import CellFlows, Routes
from lipopt.methods.weighting.weights.levels import LevelProblem
from lipopt.methods.weighting.weights.nearness import Nearness
from lipopt.methods.weighting.weights.sites import Sites
from lipopt.system.bellman import Layer

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CELLS_PER_ROW = 4
_ROWS_PER_CELL = 8
# A cell without flow keeps this part of the mean, so that it has rows if some comes later.
_IDLE_FLOW = 0.01
# An arc that carries this part of its row stays for the next round.
_KEPT_SHARE = 0.02
_FAINT_SHARE = 1e-3
_GAPS = 1.5
_SMOOTH_SELF_SERVICE = 3.0


class Schedule(NamedTuple):
    """How well to fit a design.

    Attributes
    ----------
    softness
        The width of the soft maximum in each round, against the spacing of the cells.
    steps
        Newton's steps in a round.
    self_service
        A cell serves itself until its rows have this many times their planned weight.
    """

    softness: tuple[float, ...]
    steps: int
    self_service: float


@dataclass(frozen=True, eq=False)
class Design:
    """Weights as a function of a row's state and action.

    Attributes
    ----------
    levels : (cells,)
    gain
        The planned weight for each unit of height.
    servers : sparse (cells, cells)
        The share of the flow into each cell that the rows of each cell carry.
    mean_cost
        What it costs on average to let the rows stand in for the sites.
    """

    nearness: Layer
    sites: Sites
    levels: Floats
    gain: float
    servers: "csr_array"
    mean_cost: float

    def weights(self, anchors: Points, runtime: Runtime) -> Floats:
        """Each row's planned weight, (m,)."""
        depths = cheapest_heads(self.nearness, anchors, self.sites.points, runtime, -self.levels[self.sites.cells])[1]
        return self.gain * np.maximum(-depths, 0.0)

    def cells(self, anchors: Points, wanted: Flags, runtime: Runtime) -> Indices:
        """The cell that each `wanted` row lies in, and otherwise −1, (m,)."""
        cells = np.full(len(anchors), -1)
        sites = cheapest_heads(self.nearness, anchors[np.flatnonzero(wanted)], self.sites.points, runtime)[0]
        cells[wanted] = np.where(sites < 0, -1, self.sites.cells[sites])
        return cells


class _Placing(NamedTuple):
    """Each row's height, (pool,), and what follows from the heights for the design."""

    heights: Floats
    servers: "csr_array"
    mean_cost: float


class DesignFit:
    """Fits a design to the first `pool` rows of a system, each of which stands for `copies` rows to come.

    `price` gives the noise term of planned weights (pool,), and so how much it pays to spread them.
    """

    def __init__(
        self, routes: Routes, nearness: Nearness, pool: int, copies: float, price: Callable[[Floats], float]
    ) -> None:
        self._routes = routes
        self._nearness = nearness
        self._layer = nearness.layer
        self._anchors = routes.system.anchors[:pool]
        self._copies = copies
        self._price = price
        self._sites = routes.sites
        self._centres = routes.sites.points[routes.sites.centres]
        self._runtime = routes.runtime
        nearest, self._least_costs = cheapest_heads(self._layer, self._anchors, self._sites.points, self._runtime)
        self._cells = np.where(nearest < 0, -1, self._sites.cells[nearest])
        self._radii = np.zeros(len(self._centres))
        to_centres = cheapest_heads(self._layer, self._sites.points, self._centres, self._runtime)[1]
        np.maximum.at(self._radii, self._sites.cells, to_centres)
        # The height at which even weights would have their noise and their cost in balance.
        self._unit = price(np.full(pool, 1 / pool / copies))

    def __call__(self, starts: Floats, schedule: Schedule, earlier: Design | None) -> Design:
        """The design for the mass `starts` (cells,) at time 0, from the levels of an `earlier` one."""
        spacing = usual_gap(self._layer, self._centres, self._runtime) or math.inf
        nearest = cheapest_heads(self._layer, self._centres, self._anchors, self._runtime)[1]
        nearest[nearest == np.inf] = 0.0
        levels = self._first_levels(nearest + (spacing if spacing < math.inf else self._unit), earlier)
        arcs = no_arcs()
        # Under a smooth class, a move along the flow costs far more than one across it, whatever the levels say.
        self_service = max(schedule.self_service, _SMOOTH_SELF_SERVICE * bool(self._nearness.bend))
        for softness in (*schedule.softness, None):
            arcs = self._candidates(levels, arcs)
            if not len(arcs.costs):
                break
            heights = np.maximum(levels[arcs.heads] - arcs.costs, 0.0)
            typical = float(heights @ heights / heights.sum()) if heights.any() else self._unit
            problem = LevelProblem(arcs, len(levels), (softness or schedule.softness[-1]) * min(spacing, typical))
            placing = self._placing(levels, problem, self_service)
            flows, planned = self._planned(placing, starts)
            if not planned.any():
                break
            if softness is None:
                gain = float(planned.sum() / placing.heights.sum())
                return Design(self._layer, self._sites, levels, gain, placing.servers, placing.mean_cost)
            paid = self._nearness.paid(placing.mean_cost)
            # At the optimum, a further unit of weight adds as much noise as it saves in cost.
            # The heights come to price over weight, and must span the gaps between the sites.
            price = self._price(planned) + _GAPS * paid * self._sites.gap * self._copies * float(planned.sum())
            gain = paid * self._copies * float(planned @ planned) / price
            demands = np.maximum(flows, _IDLE_FLOW * flows.mean()) / (gain * self._copies)
            ceiling = (self._layer.high - self._layer.low) / 2 / paid
            levels = self._smoothed(problem.solve(levels, demands, ceiling, schedule.steps))
            arcs = arcs.take(np.flatnonzero(problem.service(levels).shares > _KEPT_SHARE))
        return self._idle(levels)

    def _idle(self, levels: Floats) -> Design:
        """The design for a pool in which no row can stand for a start."""
        from scipy.sparse import csr_array

        return Design(self._layer, self._sites, levels, 0.0, csr_array((len(levels), len(levels))), 0.0)

    def _first_levels(self, fresh: Floats, earlier: Design | None) -> Floats:
        if earlier is None or not earlier.gain:
            return fresh
        sites = cheapest_heads(self._layer, self._centres, earlier.sites.points, self._runtime)[0]
        inherited = earlier.levels[earlier.sites.cells[sites]]
        return np.where((sites >= 0) & (inherited > 0), inherited, fresh)

    def _smoothed(self, levels: Floats) -> Floats:
        """The optimal levels obey the class. A cell that saw too few of its rows can overshoot that by far."""
        return np.minimum(levels, cheapest_heads(self._layer, self._centres, self._centres, self._runtime, levels)[1])

    def _candidates(self, levels: Floats, kept: Arcs) -> Arcs:
        """Arcs from rows to cells, sorted by row: each row's best, each cell's best, and `kept`."""
        # Rows that lie this far below every level will not get any weight.
        rows = np.flatnonzero(self._least_costs < levels.max() + np.median(levels))
        anchors = self._anchors[rows]
        near = cheapest_arcs(self._layer, anchors, self._centres, _CELLS_PER_ROW, self._runtime, -levels - self._radii)
        own = Arcs(rows, self._cells[rows], self._least_costs[rows])
        by_row = self._to_cells(near._replace(tails=rows[near.tails])).joined(own)
        heights = np.zeros(len(self._anchors))
        np.maximum.at(heights, by_row.tails, levels[by_row.heads] - by_row.costs)
        by_cell = cheapest_arcs(self._layer, self._centres, self._anchors, _ROWS_PER_CELL, self._runtime, heights)
        arcs = by_row.joined(kept, self._to_cells(by_cell.reversed()))
        tops = np.full(len(self._anchors), -np.inf)
        np.maximum.at(tops, arcs.tails, levels[arcs.heads] - arcs.costs)
        wanted = tops > -np.median(levels)
        wanted[by_cell.heads] = True
        arcs = arcs.take(np.flatnonzero(wanted[arcs.tails]))
        keys = arcs.tails * len(levels) + arcs.heads
        order = np.argsort(keys)
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        if not len(firsts):
            return arcs
        return arcs.take(order[firsts])._replace(costs=np.minimum.reduceat(arcs.costs[order], firsts))

    def _to_cells(self, arcs: Arcs) -> Arcs:
        """Arcs to centres, with a guess at the cost to the cell's nearest site."""
        beyond = np.maximum(arcs.costs - self._least_costs[arcs.tails], 0.0)
        radii = self._radii[arcs.heads]
        # A neighbouring cell's edge is about halfway to its centre.
        return arcs._replace(costs=self._least_costs[arcs.tails] + np.maximum(beyond - radii, beyond / 2))

    def _placing(self, levels: Floats, problem: LevelProblem, self_service: float) -> _Placing:
        from scipy.sparse import csr_array

        arcs = problem.arcs
        count = len(levels)
        margins = levels[arcs.heads] - arcs.costs
        heights = np.zeros(len(self._anchors))
        np.maximum.at(heights, arcs.tails, margins)
        # A cell that wins no row is still served by those that it comes nearest to winning.
        carried = (problem.service(levels).shares + 1e-9) * heights[arcs.tails]
        used = np.flatnonzero(carried)
        taken = np.bincount(arcs.heads, carried, count)
        held = np.bincount(self._cells + 1, heights, count + 1)[1:]
        # A soft maximum blurs the flow, so a cell serves itself as far as its own rows can.
        own = np.minimum(taken, self_service * held)
        lent = carried[used] * (1 - own[arcs.heads[used]] / taken[arcs.heads[used]])
        ends = np.append(arcs.heads[used], np.arange(count)), np.append(self._cells[arcs.tails[used]], np.arange(count))
        between = csr_array((np.append(lent, own), ends), (count, count))
        between.eliminate_zeros()
        served = np.repeat(np.arange(count), np.diff(between.indptr))
        between.data *= between.data > _FAINT_SHARE * np.bincount(served, between.data)[served]
        between.data /= np.bincount(served, between.data)[served]
        between.eliminate_zeros()
        return _Placing(heights, between, float(carried @ arcs.costs / carried.sum()) if used.size else 0.0)

    def _planned(self, placing: _Placing, starts: Floats) -> tuple[Floats, Floats]:
        """The flow into each cell over all the steps, (cells,), and the weights that would carry it, (pool,)."""
        flows = CellFlows(self._routes, placing.servers)
        flows.count(0, self._cells, placing.heights)
        carried = flows.required(flows.at_start(starts))
        inflow = np.abs(starts) + np.abs(flows.onward(carried)).sum(axis=0)
        factors = np.divide(
            np.abs(carried).sum(axis=0), flows.masses, out=np.zeros(len(starts)), where=flows.masses > 0
        )
        return inflow, placing.heights * factors[self._cells] / self._copies
