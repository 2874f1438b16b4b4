"""Rules for the weights: one that never sees a row's own noise, and one that may see every anchor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.methods.weighting.estimation import effective_count
from lipopt.methods.weighting.weights.design import Design, DesignFit, Schedule
from lipopt.methods.weighting.weights.flows import CellFlows, Routes
from lipopt.methods.weighting.weights.nearness import Nearness
from lipopt.methods.weighting.weights.sites import choose_sites
from lipopt.system.bellman import BellmanSystem

# The design is fitted anew at these parts of the log. The rows before the first are the pilot, and have no weight.
_STAGES = (0.02, 0.06, 0.17, 0.45)
# A small log needs a larger part as its pilot: this many times the square root of its size, up to a quarter.
_PILOT_ROOTS = 5
# Sites go where the flow is planned to, but this part of it is spread over all rows, so that new ground is found.
_EXPLORED = 0.02
# A batch is at most this part of the rows that remain, so that later ones can repair what its noise upsets.
_BATCH = 0.1
_LAST_BATCH = 20
# The chain on the cells is counted again when the log has grown by this factor.
_RECOUNT = 1.3
# No cell's weights are raised by more than this over their plan. Beyond it, the imbalance is cheaper than the noise.
_MOST_REPAIR = 1.7
# Cells number the square root of the rows with weight, within these limits. Fewer leave more imbalance within each,
# and more make its share of the rows a noisier guess.
_CELLS = (4, 1000)
# In a large log, a cell needs no more rows than this.
_ROWS_PER_CELL = 80
# The imbalance that batches cannot repair shrinks as the noise does, and so raises its price by this factor.
_UNREPAIRED = 1.25
# So does fitting a design to few rows with weight: at this many, by the noise's own price again.
_FEW_ROWS = 110
# More rows than this tell a design little more.
_POOL = 60_000
_QUICK = Schedule((0.1, 0.04), 10, 3.0)
_FIRST = Schedule((0.1,) * 3, 8, 1.5)
# With every anchor in view there is no guessing, so the cells are as many as can be solved for.
_INDEPENDENT_CELLS = 2500
_THOROUGH = Schedule((1.0, 0.5, 0.25, 0.1, 0.05, 0.02), 12, 0.0)

Price = Callable[[Floats, float], float]
"""The noise term of planned weights on the first rows, (rows,), if each stands for so many copies."""


@dataclass(frozen=True, eq=False)
class Weighting:
    """What a rule for the weights may use.

    Attributes
    ----------
    seen_at : (initial states,)
        The number of rows after which each start is known. It is 0 for one that was not taken from the log.
    planned_rows
        How many rows the rule expects. Any after them get no weight.
    """

    system: BellmanSystem
    nearness: Nearness
    price: Price
    seen_at: Indices
    planned_rows: int
    runtime: Runtime

    def known_starts(self, rows: int) -> Floats:
        """The weights of the initial states, as far as the first `rows` rows reveal them."""
        weights = self.system.start_weights
        known = weights * (self.seen_at <= rows)
        return known * (np.abs(weights).sum() / np.abs(known).sum()) if known.any() else known


@dataclass(frozen=True, eq=False)
class Pilot:
    """What the first rows foretell: their `weights` (layers, rows) if each stood for `copies`, and the mean cost."""

    weights: Floats
    copies: float
    mean_cost: float


def pilot_rows(planned_rows: int) -> int:
    wanted = max(_STAGES[0] * planned_rows, _PILOT_ROOTS * math.sqrt(planned_rows))
    return math.ceil(min(wanted, planned_rows / 4))


def predictable_weights(task: Weighting) -> tuple[Floats, Pilot]:
    """Weights (layers, n) of which each depends only on its row's state and action, and on earlier rows."""
    system = task.system
    total = task.planned_rows
    pilot = pilot_rows(total)
    edges = sorted({pilot, total, *(max(round(share * total), pilot) for share in _STAGES[1:])})
    weights = np.zeros((len(system.layers), len(system.anchors)))
    stage = _Stage(task, pilot, pilot, total - pilot, _even_weights(system, pilot), None, _FIRST)
    foretold = None
    for first, stop in pairwise(edges):
        stage = _Stage(task, first, stop, total - pilot, stage.guide(), stage.design, _QUICK)
        foretold = foretold or stage.foretold()
        stage.fill(weights)
    return weights, foretold or stage.foretold()


def independent_weights(task: Weighting) -> tuple[Floats, Pilot]:
    """Weights (layers, n) from all the anchors and successors at once."""
    count = len(task.system.anchors)
    guide = _even_weights(task.system, count)
    earlier = None
    if len(task.system.layers[0].successors):
        # The sites must follow the policy's flow, which a rough design shows.
        rough = _Stage(task, count, count, count, guide, None, _FIRST)
        guide = rough.guide()
        earlier = rough.design
    foretold = _Stage(task, count, count, count, guide, earlier, _THOROUGH, _INDEPENDENT_CELLS).foretold()
    return foretold.weights, foretold


def _even_weights(system: BellmanSystem, rows: int) -> Floats:
    steps = system.effective_horizon / len(system.layers)
    return np.full((len(system.layers), rows), steps / rows)


class _Stage:
    """One design, fitted to the rows before `first`, and its weights for the rows from there to `stop`.

    The design is for `weighted` rows in all. `guide` (layers, some rows) shows where the policy's flow runs. A
    number of `cells` is given only where every anchor is in view, so that nothing is guessed and nothing repaired.
    """

    def __init__(
        self,
        task: Weighting,
        first: int,
        stop: int,
        weighted: int,
        guide: Floats,
        earlier: Design | None,
        schedule: Schedule,
        cells: int | None = None,
    ) -> None:
        self._task = task
        self._first = first
        self._stop = stop
        self._copies = max(weighted, 1) / first
        system = replace(task.system, start_weights=task.known_starts(first))
        pool = first if cells else min(first, _POOL)
        useful_share = effective_count(np.abs(guide).sum(axis=0)) / guide.shape[1]
        useful = useful_share * pool
        count = cells or int(np.clip(max(math.sqrt(useful), useful / _ROWS_PER_CELL), *_CELLS))
        sites = choose_sites(system, task.nearness.layer, guide, count, useful_share * first, task.runtime)
        self._routes = Routes(system, task.nearness.layer, sites, stop, task.runtime)

        copies = max(weighted, 1) / pool
        markup = 1.0 if cells else _UNREPAIRED + _FEW_ROWS / useful
        fit = DesignFit(self._routes, task.nearness, pool, copies, lambda planned: markup * task.price(planned, copies))
        self.design = fit(self._starts(first), schedule, earlier)

        self._planned = self.design.weights(system.anchors[:stop], task.runtime)
        self._cells = self.design.cells(system.anchors[:stop], self._planned > 0, task.runtime)
        self._flows = CellFlows(self._routes, self.design.servers)
        self._flows.count(0, self._cells[:first], self._planned[:first])
        required = self._flows.required(self._flows.at_start(self._starts(first)))
        self._foretold = self._spread(required, self._flows.masses * self._copies, slice(0, stop), math.inf)

    def foretold(self) -> Pilot:
        return Pilot(self._foretold[:, : self._first], self._copies, self.design.mean_cost)

    def guide(self) -> Floats:
        """Weights on the rows up to this stage's last that show where the policy's flow runs."""
        planned = self._foretold * (self._copies * self._first / self._stop)
        return np.abs(planned) + _EXPLORED * _even_weights(self._task.system, self._stop)

    def fill(self, weights: Floats) -> None:
        """Give this stage's rows their weights, batch by batch. Each aims to cancel the imbalance so far."""
        flows = self._flows
        done = counted = self._first
        weighted = np.count_nonzero(weights[:, :done], axis=0) > 0
        earlier = self.design.cells(self._task.system.anchors[:done], weighted, self._task.runtime)
        left_over = flows.change(0, earlier, weights[:, :done])
        while done < self._stop:
            if done >= _RECOUNT * counted:
                flows.count(counted, self._cells[counted:done], self._planned[counted:done])
                counted = done
            remaining = self._task.planned_rows - done
            size = min(max(math.ceil(_BATCH * remaining), min(_LAST_BATCH, done)), done, self._stop - done)
            batch = slice(done, done + size)
            required = flows.required(flows.at_start(self._starts(done)) + left_over)
            weights[:, batch] = self._spread(required, flows.masses * remaining / counted, batch, _MOST_REPAIR)
            left_over += flows.change(done, self._cells[batch], weights[:, batch])
            done += size

    def _starts(self, rows: int) -> Floats:
        starts: Floats = self._task.known_starts(rows) @ self._routes.starts
        return starts

    def _spread(self, required: Floats, expected: Floats, rows: slice, most: float) -> Floats:
        """Weights for `rows`, by which cells that expect so much planned weight would carry what is `required`."""
        if not self._task.system.signed:
            # Weights of one sign let the noise term use the total variance.
            required = np.maximum(required, 0.0)
        capacity = np.maximum(expected, np.abs(required).sum(axis=0) / most)
        factors = np.divide(required, capacity, out=np.zeros_like(required), where=expected > 0)
        weights: Floats = factors[:, self._cells[rows]] * self._planned[rows]
        return weights
