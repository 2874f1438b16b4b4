"""Row generation: solve with a few rows, add those that the solution violates, and solve again.

Each restricted program is a relaxation of the whole, so each of its optima is already a valid bound.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lipopt.arrays import Floats, Indices
from lipopt.errors import SolverError
from lipopt.formulations.families import TangentRows, Trial
from lipopt.formulations.formulation import Formulation
from lipopt.formulations.rows import NO_SOURCE, Batch
from lipopt.solvers.models import Model, Solution, Status
from lipopt.solvers.simplex import FlowModel, RowModel
from lipopt.work import Work

_BOXES = (1e2, 1e2, 1e4, 1e6)
_BOX_TOLERANCE = 1e-9
_MOST_REFINEMENTS = 60
_MOST_REMOVALS = 3
_FEW_ROWS = 30
_FEW_SHARE = 0.01
_LEAST_SCALE = 1e-100


@dataclass(frozen=True)
class Clock:
    """A deadline on the monotonic clock, within the work of one solve."""

    work: Work
    deadline: float

    @property
    def seconds(self) -> float:
        return self.deadline - time.monotonic()

    def expired(self) -> bool:
        return self.work.expired() or self.seconds <= 0

    def share(self, part: float) -> "Clock":
        """A clock for this part of the time that is left."""
        return replace(self, deadline=time.monotonic() + part * self.seconds)


class Generation:
    """A model of `formulation`, and the record of which rows it holds.

    Attributes
    ----------
    status
        How the last call of `solutions` ended.
    families, keys, sources : (rows held,)
        Each row's family by its number, and its key and source there.
    """

    def __init__(self, formulation: Formulation, seed: Mapping[str, Batch], flow: bool = False) -> None:
        self.formulation = formulation
        self.status = Status.OUT_OF_TIME
        self.rounds = 0
        self.families = self.keys = self.sources = np.zeros(0, np.intp)
        self._held: dict[str, set[int]] = {name: set() for name in formulation.families}
        self._removals: dict[str, Counter[int]] = {name: Counter() for name in formulation.families}
        rows = self._record(seed)
        self._unit = _unit(formulation, rows)
        self.model = _model(formulation, self._unit, flow)
        self.model.add(rows)

    def solutions(
        self, objective: Floats, tolerance: float, clock: Clock, *, unlimited: Indices | None = None
    ) -> Iterator[Solution]:
        """The optimum of each restricted program in turn, or at last the proof that one is infeasible.

        If `status` ends as optimal, the last violates no row by enough to move the bound by `tolerance`.
        `unlimited` are columns that are known to be infinite, and so stay out of every row.
        """
        boxes, refinements = list(_BOXES), 0
        self.status = Status.OUT_OF_TIME
        while not clock.expired():
            solution = self._maximize(objective, clock)
            if solution.status is Status.UNBOUNDED and boxes:
                self._explore(objective, boxes.pop(0), tolerance, clock)
                continue
            if solution.status in (Status.OPTIMAL, Status.INFEASIBLE):
                yield solution
            if solution.status is not Status.OPTIMAL:
                self.status = solution.status
                return
            allowance = self._allowance(objective, solution, tolerance, everywhere=unlimited is not None)
            if self._extend(solution.x, allowance, clock, unlimited) or clock.expired():
                continue
            if not self.model.refine(solution, allowance):
                self.status = Status.OPTIMAL
                return
            if (refinements := refinements + 1) > _MOST_REFINEMENTS:
                return

    def _maximize(self, objective: Floats, clock: Clock) -> Solution:
        self.rounds += 1
        clock.work.advance(note=f"{len(self.keys):,} rows")
        try:
            return self.model.maximize(objective, clock.seconds)
        except SolverError:
            if not (self._has_gradients and isinstance(self.model, RowModel)):
                raise
        # Near twins make some bases all but singular, which does not trouble an interior-point method.
        from lipopt.solvers.conic import ConicModel

        failed, self.model = self.model, ConicModel(self.formulation.columns, self._unit, ())
        self.model.take_over(failed)
        return self.model.maximize(objective, clock.seconds)

    @property
    def _has_gradients(self) -> bool:
        return any(isinstance(family, TangentRows) for family in self.formulation.families.values())

    def _explore(self, objective: Floats, box: float, tolerance: float, clock: Clock) -> None:
        """Generate rows within a box, whose optima are no bounds. The rows that stop a ray may not be held yet."""
        self.model.confine(box)
        while not clock.expired() and (solution := self._maximize(objective, clock)).status is Status.OPTIMAL:
            allowance = self._allowance(objective, solution, tolerance, everywhere=False)
            if not self._extend(solution.x, max(allowance, _BOX_TOLERANCE * box * self.model.unit), clock, None):
                break
        self.model.confine(np.inf)

    def _extend(self, x: Floats, allowance: float, clock: Clock, unlimited: Indices | None) -> bool:
        """Add rows that `x` violates, and say whether there were any."""
        if rows := self._violated(x, allowance, clock, unlimited):
            if unlimited is None and len(rows) > _FEW_ROWS:
                self._thin(x)
            self.model.add(rows)
        return bool(rows)

    def by_source(self, duals: Floats) -> Floats:
        """The duals summed for each row of the log in each layer, (layers, n)."""
        system, sources = self.formulation.system, self.sources[: len(duals)]
        shape = (len(system.layers), len(system.anchors))
        rewarded = sources != NO_SOURCE
        return np.bincount(sources[rewarded], duals[rewarded], shape[0] * shape[1]).reshape(shape).astype(np.float64)

    @property
    def statistics(self) -> dict[str, float]:
        return {"rounds": self.rounds, "rows": len(self.keys), "iterations": self.model.iterations}

    def _thin(self, x: Floats) -> None:
        """Take out slack rows, which slow every pivot. One that keeps coming back stays, so the rounds must end."""
        slack = np.zeros(len(self.keys), bool)
        slack[: len(self.model.sizes)] = self.model.slack_rows(x)
        for number, (name, family) in enumerate(self.formulation.families.items()):
            own, removals = np.flatnonzero(slack & (self.families == number)), self._removals[name]
            slack[own] = [family.generates and removals[key] < _MOST_REMOVALS for key in self.keys[own].tolist()]
            keys = self.keys[own[slack[own]]].tolist()
            removals.update(keys)
            self._held[name].difference_update(keys)
        if slack.any():
            self.model.remove(slack[: len(self.model.sizes)])
            self.families, self.keys, self.sources = self.families[~slack], self.keys[~slack], self.sources[~slack]

    def _allowance(self, objective: Floats, solution: Solution, tolerance: float, everywhere: bool) -> float:
        system = self.formulation.system
        level = 0.0 if everywhere or self.formulation.scale is not None else float(objective @ solution.x)
        return tolerance * system.tolerance_scale(level) / system.effective_horizon

    def _violated(self, x: Floats, allowance: float, clock: Clock, unlimited: Indices | None) -> Batch:
        column = self.formulation.scale
        scale = 1.0 if column is None else max(float(x[column]), _LEAST_SCALE)
        if unlimited is not None:
            x = x.copy()
            x[unlimited] = np.inf
        trial = Trial(x, allowance, False, clock.expired, self.model.held, scale)
        rows = self._record(self.formulation.violated(trial))
        if len(rows) <= max(_FEW_ROWS, 0 if unlimited is None else _FEW_SHARE * len(x)):
            rows = Batch.join([rows, self._record(self.formulation.violated(replace(trial, thorough=True)))])
        return rows

    def _record(self, batches: Mapping[str, Batch]) -> Batch:
        """Those of these rows that are not yet held, noted as held from now on."""
        fresh, families = [], [self.families]
        for number, (name, held) in enumerate(self._held.items()):
            if batch := batches.get(name):
                keys = batch.keys.tolist()
                batch = batch.where(~np.fromiter(map(held.__contains__, keys), bool, len(keys)))
                held.update(keys)
                fresh.append(batch if self.formulation.scale is None else batch.growing_with(self.formulation.scale))
                families.append(np.full(len(fresh[-1]), number))
        rows = Batch.join(fresh)
        self.families = np.concatenate(families)
        self.keys, self.sources = np.append(self.keys, rows.keys), np.append(self.sources, rows.sources)
        return rows


def _model(formulation: Formulation, unit: float, flow: bool) -> Model:
    if formulation.nonlinear:
        from lipopt.solvers.conic import ConicModel

        return ConicModel(formulation.columns, unit, formulation.nonlinear)
    return (FlowModel if flow else RowModel)(formulation.columns, unit)


def _unit(formulation: Formulation, rows: Batch) -> float:
    """The size of the rows' limits, or of the range if that is smaller."""
    sizes = np.zeros(len(rows))
    np.maximum.at(sizes, rows.terms.row, np.abs(rows.terms.entry) * formulation.columns.units[rows.terms.column])
    limits = np.abs(np.concatenate([limit[sizes > 0] / sizes[sizes > 0] for limit in rows.limits()]))
    layer = formulation.system.layers[0]
    largest = min(limits[limits < np.inf].max(initial=0.0), max(abs(layer.low), abs(layer.high)))
    return float(largest or (abs(layer.high) if layer.high < np.inf else 0.0) or 1.0)
