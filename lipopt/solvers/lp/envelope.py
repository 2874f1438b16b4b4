"""The envelope relaxation as a linear program, with a certificate read from its solution.

The feasible set has a greatest element, which is the fixed point. Maximising the sum of all the queries' values
therefore finds the optimum of every objective at once, and sends flow through one row of every query.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Flags, Floats
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import CAP, Certificate, Choice
from lipopt.certificates.check import certify
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.export.forms import FORMS
from lipopt.formulations.reduced import reduced
from lipopt.formulations.separation.families import CostRows
from lipopt.solvers.base import SideResult
from lipopt.solvers.lp.backends.base import Solution, Status
from lipopt.solvers.lp.dual_proofs import in_order
from lipopt.solvers.lp.row_generation import Generation
from lipopt.system.bellman import BellmanSystem


class _Greedy:
    """The best row of each variable of a reduced formulation, at given values.

    Attributes
    ----------
    values, families, anchors : (columns,)
        What the row allows, the number of its family, and its anchor, which is `CAP` where the range is best.
    """

    def __init__(self, formulation: Formulation) -> None:
        self.formulation = formulation
        count = len(formulation.columns)
        self.values = np.zeros(count)
        self.families = np.zeros(count, np.intp)
        self.anchors = np.full(count, CAP)

    def envelopes(self) -> Iterator[tuple[int, str, CostRows]]:
        for number, (name, family) in enumerate(self.formulation.families.items()):
            if isinstance(family, CostRows):
                yield number, name, family

    def choose(self, x: Floats, runtime: Runtime | None) -> None:
        """Choose the best rows at `x`, or without a `runtime` just those of the nearest anchors."""
        system = self.formulation.system
        times = [time for time, _ in system.query_sets()]
        for time, queries in zip(times, self.formulation.queries, strict=True):
            self.values[queries.columns] = system.layers[time].high
        self.anchors[:] = CAP
        for number, _, family in self.envelopes():
            allowed, chosen = family.lowest(x, runtime.expired) if runtime else family.nearest(x)
            allowed = allowed - family.heads.constant
            better = allowed < self.values[family.heads.columns]
            columns = family.heads.columns[better]
            self.values[columns] = allowed[better]
            self.families[columns] = number
            self.anchors[columns] = chosen[better]

    def find_unlimited(self, runtime: Runtime) -> Flags:
        """The variables that are infinite at the fixed point. Afterwards every other has a row that avoids them."""
        x = np.zeros(len(self.values))
        self.choose(x, None)
        if (self.values == np.inf).any():
            self.choose(x, runtime)
        while ((self.values == np.inf) & (x < np.inf)).any():
            x[self.values == np.inf] = np.inf
            self.choose(x, runtime)
        return np.isinf(x)

    def generation(self, backend: str | None, flow: bool) -> Generation:
        seed = {}
        for number, name, family in self.envelopes():
            anchors = self.anchors[family.heads.columns]
            k = np.flatnonzero((self.families[family.heads.columns] == number) & (anchors != CAP))
            seed[name] = family.rows(k, anchors[k])
        if "range" in self.formulation.families:
            seed["range"] = self.formulation.families["range"].everything()
        return Generation(self.formulation, seed, backend, flow=flow)

    def follow_flow(self, generation: Generation, solution: Solution) -> None:
        """Choose for each variable the row that its flow leaves by. Flow that takes no such row goes to the cap."""
        self.anchors[:] = CAP
        held = len(solution.duals)
        carrying = solution.duals * generation.model.sizes[:held] > 0.5
        for number, _, family in self.envelopes():
            k, j = np.divmod(
                generation.keys[:held][carrying & (generation.families[:held] == number)], len(family.tails)
            )
            self.anchors[family.heads.columns[k]] = j

    def certificate(self, values: list[Floats]) -> Certificate:
        """The current choice, with the q that follows from `values` at each layer's successors."""
        system = self.formulation.system
        starts, *successors = (Choice(self.anchors[queries.columns]) for queries in self.formulation.queries)
        q = tuple(system.backup(time, ahead) for time, ahead in enumerate(values))
        return Certificate(q, tuple(successors), starts)


def solve_envelope(system: BellmanSystem, form: str, tol: float, runtime: Runtime, backend: str | None) -> SideResult:
    """Solve an inequality system whose conditions are all costs, in the given form."""
    formulation = FORMS[form](system)
    greedy = _Greedy(reduced(system) if form == "points" else formulation)
    unlimited = greedy.find_unlimited(runtime)
    # Both formulations list their queries in the same order.
    finite = formulation.query_columns[~unlimited[greedy.formulation.query_columns]]
    everywhere = np.bincount(finite, minlength=len(formulation.columns)).astype(np.float64)

    history: list[float] = []
    values = [np.where(unlimited[queries.columns], np.inf, 0.0) for queries in greedy.formulation.queries]
    if runtime.expired() or not finite.size:
        return _result(system, greedy.certificate(values[1:]), history, not runtime.expired())
    if form == "points":
        generation = Generation(formulation, formulation.seed(), backend)
        solutions = generation.solutions(everywhere, tol / 100, runtime)
    else:
        generation = greedy.generation(backend, flow=form == "path")
        solutions = generation.solutions(everywhere, tol / 100, runtime, unlimited=np.flatnonzero(unlimited))
    last = None
    for last in solutions:
        values = [
            np.where(old < np.inf, new.at(last.x), np.inf) for old, new in zip(values, formulation.queries, strict=True)
        ]
        history.append(system.objective(values[0]))
    converged = generation.status is Status.OPTIMAL
    if last is not None and form != "points" and generation.model.keeps_basis:
        greedy.follow_flow(generation, last)
    elif last is not None and form != "points":
        # Away from a vertex, ties split the flow.
        greedy.choose(np.where(unlimited, np.inf, last.x), runtime.limited_to(np.inf))
    elif last is not None and converged:
        greedy.choose(np.concatenate(values), runtime.limited_to(np.inf))
    result = _result(system, greedy.certificate(values[1:]), history, converged, tol)
    if converged and result.bound < np.inf:
        result = _with_duals(result, generation, form, runtime)
    return replace(result, statistics=generation.statistics)


def _with_duals(result: SideResult, generation: Generation, form: str, runtime: Runtime) -> SideResult:
    """Add the flow from the initial states alone. The rows that are held are already optimal for it."""
    solution = generation.model.maximize(generation.formulation.objective, runtime.remaining, runtime.expired)
    if solution.status is not Status.OPTIMAL:
        return result
    multipliers = in_order(generation.formulation, generation.draft(form, solution))
    return replace(result, duals=generation.by_source(solution.duals), multipliers=multipliers)


def _result(
    system: BellmanSystem, certificate: Certificate, history: list[float], converged: bool, tol: float = 0.0
) -> SideResult:
    bound, certificate = certify(system, certificate)
    if history and converged:
        converged = bound <= history[-1] + tol * system.tolerance_scale(bound)
    bounds = np.maximum(np.minimum.accumulate([*history[:-1], bound]), bound)
    return SideResult(bound, converged, certificate, tuple(bounds))
