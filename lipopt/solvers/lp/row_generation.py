"""Row generation: solve with a few rows, add those that the solution violates, and solve again.

Each restricted program is a relaxation of the whole, so each of its optima is already a valid bound.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.certificates.duality.certificate import DualCertificate, Multipliers
from lipopt.certificates.duality.ray import RAY_TOLERANCE, is_ray
from lipopt.errors import SolverError
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.building.rows import NO_SOURCE, Batch
from lipopt.formulations.separation.families import Trial
from lipopt.solvers.lp.backends.base import Model, Solution, Status
from lipopt.solvers.lp.backends.choice import Approach, approaches, new_model
from lipopt.solvers.lp.backends.names import DIRECT
from lipopt.solvers.lp.dual_proofs import CONFLICT_ROUNDING, with_bound, with_conflict

_BOXES = (1e2, 1e2, 1e4, 1e6, 1e8, 1e10)
# Outside solvers fail in the larger ones.
_MODEST_BOXES = 3
_BOX_TOLERANCE = 1e-9
# So far along a ray, the limits of the rows are lost in the tolerance.
_FAR_ALONG = 1e20
_MOST_REFINEMENTS = 60
_MOST_REMOVALS = 3
_FEW_ROWS = 30
_FEW_SHARE = 0.01
_LEAST_SCALE = 1e-100

# What to try in turn when a solve proves nothing: a solver, and an easing as a share of the largest reward. Rows that
# repeat each other but for rounding have no exact solution, and easing them gives one. Near twins make some bases all
# but singular, which does not trouble an interior-point method.
_FALLBACKS: tuple[tuple[Approach, float], ...] = (
    ("simplex", CONFLICT_ROUNDING / 100),
    ("simplex", 2 * CONFLICT_ROUNDING),
    ("interior", 0.0),
    ("interior", 2 * CONFLICT_ROUNDING),
    ("simplex", 1e-7),
    ("interior", 1e-7),
    ("simplex", 1e-5),
    ("interior", 1e-5),
)


class Generation:
    """A model of `formulation`, and the record of which rows it holds.

    Parameters
    ----------
    backend
        The only solver to use, by cvxpy's name for it. By default HiGHS and Clarabel share the work.
    flow
        Whether to solve the dual, as a flow.
    proves
        Whether each optimum is to come with the bound that its duals prove, with fallbacks if they prove none.
        A claim that the program is infeasible or unbounded is always checked.

    Attributes
    ----------
    status
        How the last call of `solutions` ended.
    families, keys, sources : (rows held,)
        Each row's family by its number, and its key and source there.
    """

    def __init__(
        self,
        formulation: Formulation,
        seed: Mapping[str, Batch],
        backend: str | None = None,
        *,
        flow: bool = False,
        proves: bool = False,
    ) -> None:
        self.formulation = formulation
        self._proves = proves
        self._backend = backend
        self._has_failed = False
        usable = approaches(formulation, backend)
        untried = (each for each in _FALLBACKS if each[0] in usable and each != (usable[0], 0.0))
        self._fallbacks = list(untried) if proves else []
        self.status = Status.OUT_OF_TIME
        self.rounds = 0
        self.families = self.keys = self.sources = self._slack_rounds = np.zeros(0, np.intp)
        self._held: dict[str, set[int]] = {name: set() for name in formulation.families}
        self._removals: dict[str, Counter[int]] = {name: Counter() for name in formulation.families}
        rows = self._record(seed)
        self._unit = _unit(formulation, rows)
        self.model = self._new_model("flow" if flow else usable[0])
        self.model.add(rows)

    def solutions(
        self, objective: Floats, tolerance: float, runtime: Runtime, *, unlimited: Indices | None = None
    ) -> Iterator[Solution]:
        """The optimum of each restricted program in turn, or at last the proof that one is infeasible.

        If `status` ends as optimal, the last violates no row by enough to move the bound by `tolerance`.
        `unlimited` are columns that are known to be infinite, and so stay out of every row.
        """
        boxes = list(_BOXES if self._backend in (None, *DIRECT) else _BOXES[:_MODEST_BOXES])
        refinements = 0
        self.status = Status.OUT_OF_TIME
        while not runtime.expired():
            solution = self._maximize(objective, runtime)
            if solution.status is Status.UNBOUNDED and boxes:
                self._explore(objective, boxes.pop(0), tolerance, runtime)
                continue
            # Once a solver has failed on this program, the next one's word that it is unbounded counts for little.
            if solution.status is Status.UNBOUNDED and self._has_failed and self._fall_back():
                continue
            if solution.status is Status.UNBOUNDED:
                held = len(self.keys)
                if not self._has_ray(objective, runtime):
                    if runtime.expired() or len(self.keys) > held or self._fall_back():
                        continue
                    solution = Solution.without_values(Status.FAILED)
            if solution.status in (Status.OPTIMAL, Status.INFEASIBLE):
                yield solution
            if solution.status is not Status.OPTIMAL:
                self.status = solution.status
                return
            allowance = self._allowance(objective, solution, tolerance, everywhere=unlimited is not None)
            if self._extend(solution.x, allowance, runtime, unlimited) or runtime.expired():
                continue
            if self.model.refine(solution, allowance):
                if (refinements := refinements + 1) > _MOST_REFINEMENTS:
                    return
            elif not self._proves or (solution.accurate and solution.bound < np.inf):
                self.status = Status.OPTIMAL
                return
            elif not self._fall_back():
                self.status = Status.FAILED
                return

    def draft(self, form: str, solution: Solution) -> DualCertificate:
        """The multipliers of the last `solution`, with their rows named as they were generated."""
        used = np.flatnonzero(solution.duals)
        rows = {}
        for number, name in enumerate(self.formulation.families):
            if (own := used[self.families[used] == number]).size:
                rows[name] = Multipliers(self.keys[own], solution.duals[own])
        sized_by_cones = self.formulation.sized_by_cones
        return DualCertificate(form, rows, solution.cone_duals, solution.sizes, self.model.easing, sized_by_cones)

    def _new_model(self, approach: Approach) -> Model:
        return new_model(self.formulation.columns, self.formulation.cone_rows, self._unit, approach, self._backend)

    def _maximize(self, objective: Floats, runtime: Runtime) -> Solution:
        self.rounds += 1
        runtime.advance(note=f"{len(self.keys):,} rows")
        while True:
            try:
                return self._checked(objective, self.model.maximize(objective, runtime.remaining, runtime.expired))
            except SolverError:
                if not self._fall_back():
                    raise

    def _checked(self, objective: Floats, solution: Solution) -> Solution:
        if self.model.confined:
            return solution
        if solution.status is Status.INFEASIBLE:
            solution = with_conflict(self.formulation, self.model, solution)
            if not solution.bound < 0:
                raise SolverError("The solver found the program infeasible, but its proof does not hold.")
        elif solution.status is Status.OPTIMAL and self._proves:
            solution = with_bound(self.formulation, self.model, objective, solution)
        return solution

    def _fall_back(self) -> bool:
        """Hand the rows to the next fallback, and say whether there was one."""
        if not self._fallbacks:
            return False
        approach, share = self._fallbacks.pop(0)
        self._has_failed = True
        failed = self.model
        self.model = self._new_model(approach)
        self.model.take_over(failed, share * (self.formulation.system.tolerance_scale(0.0) or self._unit))
        return True

    def _explore(self, objective: Floats, box: float, tolerance: float, runtime: Runtime) -> None:
        """Generate rows within a box, whose optima are no bounds. The rows that stop a ray may not be held yet."""
        self.model.confine(box)
        while not runtime.expired() and (solution := self._maximize(objective, runtime)).status is Status.OPTIMAL:
            allowance = self._allowance(objective, solution, tolerance, everywhere=False)
            if not self._extend(solution.x, max(allowance, _BOX_TOLERANCE * box * self.model.unit), runtime, None):
                break
        self.model.confine(np.inf)

    def _has_ray(self, objective: Floats, runtime: Runtime) -> bool:
        """Whether the objective rises along some direction that no row of the whole program stops."""
        self.model.confine(1.0, receding=True)
        try:
            while not runtime.expired() and (ray := self._maximize(objective, runtime)).status is Status.OPTIMAL:
                allowance = RAY_TOLERANCE * _FAR_ALONG * self.model.unit
                trial = Trial(_FAR_ALONG * ray.x, allowance, True, runtime.expired, self.model.held)
                if not (rows := self._record(self.formulation.violated(trial))):
                    program = self.formulation.relaxation(objective, self.model.matrix, *self.model.limits())
                    return not runtime.expired() and is_ray(program, np.append(ray.x, ray.auxiliary))
                self.model.add(rows)
            return False
        finally:
            self.model.confine(np.inf)

    def _extend(self, x: Floats, allowance: float, runtime: Runtime, unlimited: Indices | None) -> bool:
        """Add rows that `x` violates, and say whether there were any."""
        if rows := self._violated(x, allowance, runtime, unlimited):
            if unlimited is None and len(rows) > _FEW_ROWS:
                self._thin(x)
            self.model.add(rows)
        return bool(rows)

    def by_source(self, duals: Floats) -> Floats:
        """The duals summed for each transition in each layer, (layers, n)."""
        system = self.formulation.system
        sources = self.sources[: len(duals)]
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
        self._slack_rounds = np.where(slack, self._slack_rounds + 1, 0)
        for number, (name, family) in enumerate(self.formulation.families.items()):
            slack[(self.families == number) & (self._slack_rounds <= family.spare_rounds)] = False
            own = np.flatnonzero(slack & (self.families == number))
            removals = self._removals[name]
            slack[own] = [family.generates and removals[key] < _MOST_REMOVALS for key in self.keys[own].tolist()]
            keys = self.keys[own[slack[own]]].tolist()
            removals.update(keys)
            self._held[name].difference_update(keys)
        if slack.any():
            self.model.remove(slack[: len(self.model.sizes)])
            self.families = self.families[~slack]
            self.keys = self.keys[~slack]
            self.sources = self.sources[~slack]
            self._slack_rounds = self._slack_rounds[~slack]

    def _allowance(self, objective: Floats, solution: Solution, tolerance: float, everywhere: bool) -> float:
        system = self.formulation.system
        level = 0.0 if everywhere or self.formulation.scale is not None else float(objective @ solution.x)
        return tolerance * system.tolerance_scale(level) / system.effective_horizon

    def _violated(self, x: Floats, allowance: float, runtime: Runtime, unlimited: Indices | None) -> Batch:
        column = self.formulation.scale
        scale = 1.0 if column is None else max(float(x[column]), _LEAST_SCALE)
        if unlimited is not None:
            x = x.copy()
            x[unlimited] = np.inf
        trial = Trial(x, allowance + self.model.easing, False, runtime.expired, self.model.held, scale)
        rows = self._record(self.formulation.violated(trial))
        if len(rows) <= max(_FEW_ROWS, 0 if unlimited is None else _FEW_SHARE * len(x)):
            rows = Batch.join([rows, self._record(self.formulation.violated(replace(trial, thorough=True)))])
        return rows

    def _record(self, batches: Mapping[str, Batch]) -> Batch:
        """Those of these rows that are not yet held, noted as held from now on."""
        fresh = []
        families = [self.families]
        for number, (name, held) in enumerate(self._held.items()):
            if batch := batches.get(name):
                keys = batch.keys.tolist()
                batch = batch.where(~np.fromiter(map(held.__contains__, keys), bool, len(keys)))
                held.update(keys)
                fresh.append(batch if self.formulation.scale is None else batch.growing_with(self.formulation.scale))
                families.append(np.full(len(fresh[-1]), number))
        rows = Batch.join(fresh)
        self.families = np.concatenate(families)
        self.keys = np.append(self.keys, rows.keys)
        self.sources = np.append(self.sources, rows.sources)
        self._slack_rounds = np.append(self._slack_rounds, np.zeros(len(rows), np.intp))
        return rows


def _unit(formulation: Formulation, rows: Batch) -> float:
    """The size of the rows' limits, or of the range if that is smaller."""
    if formulation.nonlinear and (formulation.sized_by_cones or not formulation.system.rewards.any()):
        return formulation.cone_rows.size_of_q
    sizes = np.zeros(len(rows))
    np.maximum.at(sizes, rows.terms.row, np.abs(rows.terms.entry) * formulation.columns.units[rows.terms.column])
    limits = np.abs(np.concatenate([limit[sizes > 0] / sizes[sizes > 0] for limit in rows.limits()]))
    layer = formulation.system.layers[0]
    largest = min(limits[limits < np.inf].max(initial=0.0), max(abs(layer.low), abs(layer.high)))
    return float(largest or (abs(layer.high) if layer.high < np.inf else 0.0) or 1.0)
