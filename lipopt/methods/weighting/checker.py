"""Derives a confidence interval again, from its weights and its problem."""

from lipopt.errors import SolverError, VerificationError
from lipopt.methods.weighting.bounds import RandomBounds
from lipopt.methods.weighting.certificate import Pair, proven_terms
from lipopt.methods.weighting.corrections import corrected
from lipopt.methods.weighting.imbalance.measure import imbalance
from lipopt.methods.weighting.imbalance.programs import imbalance_system
from lipopt.methods.weighting.scales import error_scales
from lipopt.results.verification import LP_TOLERANCE, Checker
from lipopt.solvers.lp.solver import LP, program_size
from lipopt.system.rebuild import rebuilt_system

_AFFORDABLE_VARIABLES = 3000


class WeightChecker(Checker):
    def __init__(self, bounds: RandomBounds, backend: str | None) -> None:
        noise = bounds.problem.random_noise
        assert noise is not None
        self._proof = bounds.proof
        self._lp = LP("points", backend=backend, tol=LP_TOLERANCE / 4)
        self._system, self.notes = rebuilt_system(bounds.problem, bounds.system)
        self._risk = noise.risk
        self._scales = error_scales(bounds.problem, noise, self._system)
        if (self._proof.estimated_noise is not None) != noise.estimated:
            raise VerificationError("The noise term must be estimated exactly if the problem says so.")
        self.notes.append("that no weight saw its own row's noise is a property of the solver, which no check can show")
        if noise.estimated:
            self.notes.append("the estimated size of the noise is taken from the result")
        # The proof must hold whatever the LP says, since the noise term rests on it.
        self.lp_decides = False
        proven_terms(self._system, self._scales, self._risk, self._proof)
        weights = corrected(self._system, self._proof.weights, self._proof.coefficients)
        self._programs = [
            imbalance_system(self._system, layer, imbalance(self._system, weights, time))
            for time, layer in enumerate(self._system.layers)
        ]
        self.lp_affordable = sum(map(program_size, self._programs)) <= _AFFORDABLE_VARIABLES

    def proven(self) -> Pair:
        return proven_terms(self._system, self._scales, self._risk, self._proof).sides

    def optimal(self) -> Pair:
        sides = [self._lp.solve_sides(program) for program in self._programs]
        if not all(side.converged for pair in sides for side in pair):
            raise SolverError("The linear program did not converge, so it decides nothing.")
        lower, upper = (sum(side.bound for side in each) for each in zip(*sides, strict=True))
        return proven_terms(self._system, self._scales, self._risk, self._proof, (lower, upper)).sides
