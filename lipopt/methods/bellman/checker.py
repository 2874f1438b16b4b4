"""Derives a Bellman bound again: by pricing its choices or adding up its dual rows, and by the LP from scratch."""

from dataclasses import replace

import numpy as np

from lipopt.certificates.certificate import Certificate
from lipopt.certificates.check import certify
from lipopt.certificates.duality.certificate import DualCertificate
from lipopt.errors import AssumptionError, SolverError, VerificationError
from lipopt.methods.bellman.bounds import BellmanBounds
from lipopt.policies.base import Queries
from lipopt.results.verification import CERTIFICATE_TOLERANCE, LP_TOLERANCE, Checker
from lipopt.rules.smooth import SECOND_ORDER
from lipopt.solvers.base import ENVELOPE, SideResult
from lipopt.solvers.lp.solver import LP, Form, envelope_part, program_size
from lipopt.system.bellman import BellmanSystem
from lipopt.system.rebuild import rebuilt_system

# Beyond these sizes, method="auto" leaves out the LP, which grows much faster than the solve that it checks.
_AFFORDABLE_VARIABLES = 25_000
_AFFORDABLE_PAIRS = 2e8
# A program with gradients is much harder for its size.
_AFFORDABLE_GRADIENT_VARIABLES = 4_000


class BellmanChecker(Checker):
    def __init__(self, bounds: BellmanBounds, backend: str | None) -> None:
        self._bounds = bounds
        self._system, self.notes = rebuilt_system(bounds.problem, bounds.system)
        self.certified = None not in bounds.certificate
        self._program, form = _counterpart(bounds, self._system, self.certified)
        self._solver = LP(form, backend=backend, tol=LP_TOLERANCE / 4)
        by_duals = any(side.dual_certificate for side in bounds.sides)
        # The LP cannot judge a dual solution, since it would only repeat the solver. Nor can it judge the fast smooth
        # solver, which extrapolates to the initial states in a way that no one LP expresses.
        self.lp_decides = not (self.certified and (by_duals or bounds.relaxation == SECOND_ORDER))
        self.lp_affordable = by_duals or _affordable(self._program)

    def proven(self) -> tuple[float, float]:
        lower, upper = self._bounds.certificate
        mirrored = _proof("lower", self._system.mirrored(), lower, self.notes)
        return mirrored, _proof("upper", self._system, upper, self.notes)

    def optimal(self) -> tuple[float, float]:
        try:
            mirrored, upper = map(_optimal, self._solver.solve_sides(self._program))
        except AssumptionError as error:
            raise VerificationError(f"The linear program is infeasible, so it supports no interval. {error}") from error
        return mirrored, upper

    def tight_throughout(self) -> bool:
        if self.lp_decides or self._bounds.relaxation != SECOND_ORDER:
            return True
        sides = zip((self._program.mirrored(), self._program), self._bounds.sides, strict=True)
        # Each side is tested, since a test can also find a certificate invalid.
        agreements = [_rows_agree(self._solver, system, side.certificate) for system, side in sides if side.certificate]
        return all(agreements)


def _proof(side: str, system: BellmanSystem, certificate: Certificate | DualCertificate, notes: list[str]) -> float:
    """The bound that a certificate proves. Anything else that it rests on is added to `notes`."""
    if isinstance(certificate, Certificate):
        return _proof_by_choices(side, system, certificate)
    from lipopt.solvers.lp.dual_proofs import certify_dual

    proof = certify_dual(system, certificate)
    if proof.residual:
        notes.append(f"the {side} bound has a dual residual of {proof.residual:.1g} on variables without limits")
    return proof.bound


def _proof_by_choices(side: str, system: BellmanSystem, certificate: Certificate) -> float:
    """The bound that a choice of anchors proves. Its values must hold too, since `q_bounds` reads them."""
    bound, sound = certify(system, certificate)
    unit = system.tolerance_scale(0.0)
    for time, (stored, proven) in enumerate(zip(certificate.q, sound.q, strict=True)):
        rows = np.flatnonzero(stored < proven)
        short = proven[rows] - stored[rows] > CERTIFICATE_TOLERANCE * (np.abs(stored[rows]) + unit)
        if short.any():
            row = rows[short.argmax()]
            sign = 1 if side == "upper" else -1
            raise VerificationError(
                f"The {side} certificate does not hold: it claims {sign * stored[row]:.10g} for Q at row {row}"
                f"{'' if system.discounted else f' at step {time}'}, and proves only {sign * proven[row]:.10g}."
            )
    return bound


def _counterpart(bounds: BellmanBounds, system: BellmanSystem, certified: bool) -> tuple[BellmanSystem, Form]:
    """The program of the relaxation that the result names, or the narrowest program if it names no known one."""
    if bounds.relaxation == SECOND_ORDER:
        return replace(system, equality=False), "reduced"
    if bounds.relaxation == ENVELOPE and (certified or not system.equality):
        return envelope_part(system), "reduced"
    return system, "points"


def _affordable(system: BellmanSystem) -> bool:
    variables = program_size(system)
    layer = system.layers[0]
    if len(layer.envelopes) < len(layer.conditions):
        return variables <= _AFFORDABLE_GRADIENT_VARIABLES
    return variables <= _AFFORDABLE_VARIABLES and variables * len(system.anchors) <= _AFFORDABLE_PAIRS


def _optimal(side: SideResult) -> float:
    if not side.converged:
        raise SolverError("The linear program did not converge, so it decides nothing.")
    return side.bound


def _rows_agree(solver: LP, system: BellmanSystem, certificate: Certificate) -> bool:
    """Whether the certificate's q is the LP's own. No q can lie below the LP's, so it is enough to compare means."""
    layer = system.layers[0]
    q = certificate.q[0]
    own = np.flatnonzero(q[layer.successors.owners] < np.inf)
    if not own.size:
        return True
    rows, owners = np.unique(layer.successors.owners[own], return_inverse=True)
    starts = Queries(layer.successors.points[own], owners, layer.successors.weights[own], len(rows))
    layers = system.layers[system.following(0) :]
    weights = np.full(len(rows), 1 / len(rows))
    onward = replace(system, layers=layers, starts=starts, start_weights=weights, start_slack=0.0)
    ahead = _optimal(solver.solve(onward))
    stored = q[rows].mean()
    optimal = (system.rewards + layer.slack)[rows].mean() + system.gamma * ahead
    allowed = LP_TOLERANCE * system.tolerance_scale(np.abs(q[rows]).mean())
    if stored < optimal - 10 * allowed:
        raise VerificationError(
            f"A certificate's values average {stored:.10g}, but the LP supports only {optimal:.10g}."
        )
    return bool(stored <= optimal + allowed)
