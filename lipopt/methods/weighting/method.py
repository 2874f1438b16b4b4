"""From a problem with `RandomNoise` to its confidence interval, its program and its checker."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from lipopt.errors import AssumptionError, InputError
from lipopt.methods.base import Method
from lipopt.methods.weighting.bounds import RandomBounds
from lipopt.methods.weighting.certificate import proven_terms
from lipopt.methods.weighting.checker import WeightChecker
from lipopt.methods.weighting.corrections import corrected
from lipopt.methods.weighting.imbalance.measure import imbalance
from lipopt.methods.weighting.imbalance.programs import imbalance_system
from lipopt.methods.weighting.refutation import refute_class, refute_scales
from lipopt.methods.weighting.solver import WeightSolver, choose_solver
from lipopt.problems import Problem
from lipopt.results.bounds import Bounds, Side, side_index
from lipopt.solvers.base import SolverLike
from lipopt.system.build import build_system

if TYPE_CHECKING:
    from lipopt.formulations.export.program import Program


class WeightingMethod(Method):
    def handles(self, problem: Problem, solver: SolverLike) -> bool:
        return problem.random_noise is not None

    def solve(self, problem: Problem, solver: SolverLike, check: bool, earlier: Bounds | None) -> RandomBounds:
        started = time.monotonic()
        known = earlier if isinstance(earlier, RandomBounds) else None
        system = build_system(problem, known.system if known else None)
        chosen = choose_solver(solver, system)
        with chosen.runtime() as runtime:
            search = WeightSolver.of(problem, system, chosen, runtime)
            if check:
                _test(search)
            proof, converged = search.certificate(search.noise.risk, known.proof if known else None)
        terms = proven_terms(system, search.scales, search.noise.risk, proof)
        return RandomBounds.from_sides(
            problem,
            *terms.sides,
            converged=converged,
            solver=chosen,
            checked=check,
            seconds=time.monotonic() - started,
            system=system,
            proof=proof,
            terms=terms,
        )

    def formulate(self, problem: Problem, side: Side, form: str) -> "Program":
        """The imbalance of each layer under the solver's weights, with the estimate and the noise term as an offset."""
        from lipopt.formulations.export.forms import full_program
        from lipopt.formulations.export.program import side_by_side

        if form != "points":
            raise InputError(f'A random system has only the form "points", not {form!r}: its objective is signed.')
        bounds = self.solve(problem, "auto", False, None)
        upper = side_index(side)
        system = bounds.system if upper else bounds.system.mirrored()
        weights = corrected(system, bounds.proof.weights, bounds.proof.coefficients)
        programs = [
            full_program(imbalance_system(system, layer, imbalance(system, weights, time)), form)
            for time, layer in enumerate(system.layers)
        ]
        terms = bounds.terms
        program = replace(side_by_side(programs), offset=terms._replace(biases=(0.0, 0.0)).sides[upper])
        return program if upper else program.negated().reflected()

    def checker(self, bounds: Bounds, backend: str | None) -> WeightChecker:
        assert isinstance(bounds, RandomBounds)
        return WeightChecker(bounds, backend)


def is_refuted(problem: Problem, solver: SolverLike) -> bool:
    """Whether the log refutes `problem`. That takes no weights."""
    system = build_system(problem)
    chosen = choose_solver(solver, system)
    with chosen.runtime() as runtime:
        try:
            _test(WeightSolver.of(problem, system, chosen, runtime))
        except AssumptionError:
            return True
    return False


def _test(search: WeightSolver) -> None:
    refute_scales(search.problem, search.noise, search.system, search.scales)
    refute_class(search.system, search.nearness.layer, search.testing_scales(), search.runtime)
