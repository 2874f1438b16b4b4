"""Independent checks of a result.

Both start again from the problem, and neither uses the fast solver's search. The certificate check prices each
stored choice, or adds up the rows of a stored dual solution, and shows that the interval is valid. The LP check
solves the program from scratch, and shows whether the interval is also the narrowest that its relaxation allows.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

import numpy as np

from lipopt.assembly import build_system
from lipopt.bellman import BellmanSystem
from lipopt.bounds import Bounds
from lipopt.certificates import Certificate, certify
from lipopt.curvature import SECOND_ORDER
from lipopt.duality.certificate import DualCertificate
from lipopt.errors import AssumptionError, InputError, SolverError, VerificationError
from lipopt.points import Points
from lipopt.policies.base import Queries
from lipopt.solvers.base import ENVELOPE, SideResult
from lipopt.solvers.lp import LP, Form, envelope_part, program_size

Method = Literal["auto", "certificate", "lp"]

# Both are relative to the larger of the bounds' sizes and the largest reward.
_CERTIFICATE_TOLERANCE = 1e-10
_LP_TOLERANCE = 1e-6
# A confidence is derived again from the margin that it gave.
_CONFIDENCE_TOLERANCE = 1e-12

_AFFORDABLE_VARIABLES = 25_000
_AFFORDABLE_PAIRS = 2e8
_AFFORDABLE_GRADIENT_VARIABLES = 4_000


@dataclass(frozen=True)
class Verification:
    """What `verify` found. A result that fails raises instead, so `valid` is always True.

    Attributes
    ----------
    tight
        Whether both bounds are the optimum of their relaxation, or None if the LP did not run.
    methods
        The checks that ran: "certificate", "lp", or both.
    proven, optimum
        The (lower, upper) that the certificates prove and that the LP gives, or None where that check did not run.
    """

    valid: bool
    tight: bool | None
    methods: tuple[str, ...]
    relaxation: str
    proven: tuple[float, float] | None
    optimum: tuple[float, float] | None
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        verdict = {True: "valid and tight", False: "valid, but not tight", None: "valid; tightness was not checked"}
        checks = (
            ("certificate check", "it proves", self.proven),
            ("LP check", f"the optimum of the {self.relaxation} relaxation is", self.optimum),
        )
        lines = [
            f"{name}: " + ("not run" if ends is None else f"{finding} [{ends[0]:.9g}, {ends[1]:.9g}]")
            for name, finding, ends in checks
        ]
        return "\n  ".join([f"The interval is {verdict[self.tight]}.", *lines, *(f"note: {n}" for n in self.notes)])


def verify(bounds: Bounds, method: Method = "auto") -> Verification:
    """Derive `bounds` again, independently of the solver that gave them.

    This checks the computation. Nothing can check that Q really belongs to the function class.

    Parameters
    ----------
    method
        "certificate" takes one pass at any size, and shows that the interval is valid. "lp" shows that too, and
        whether it is tight. "auto" checks the certificates, and runs the LP as well if it is affordable or if
        there are no certificates.

    Raises
    ------
    VerificationError
        A bound is narrower than what the check supports, a certificate does not hold, or the confidence is
        not that of the problem.
    """
    if not isinstance(bounds, Bounds):
        raise InputError(f"verify needs the Bounds that solve returned, not {type(bounds).__name__}.")
    if method not in get_args(Method):
        raise InputError(f"method must be one of {get_args(Method)}, not {method!r}.")
    lower, upper = bounds.certificate
    certified = lower is not None and upper is not None
    if method == "certificate" and not certified:
        raise VerificationError('This result has no certificate to check. Use method="lp".')
    system, notes = _rebuilt(bounds)
    _require_confidence(bounds, system)
    proven = optimum = tight = None
    # The LP cannot judge a dual solution, since it would only repeat the solver. Nor can it judge the fast smooth
    # solver, which extrapolates to the initial states in a way that no one LP expresses.
    by_duals = any(side.dual_certificate for side in bounds.sides)
    beyond_lp = certified and (by_duals or bounds.relaxation == SECOND_ORDER)
    if (method != "lp" or beyond_lp) and lower is not None and upper is not None:
        mirrored = _proof("lower", system.mirrored(), lower, notes)
        proven = _as_reported(bounds, mirrored, _proof("upper", system, upper, notes))
        _require_support(bounds, proven, _CERTIFICATE_TOLERANCE, "its certificate proves")
    program, form = _counterpart(bounds, system, certified)
    if method == "lp" or (method == "auto" and (not certified or by_duals or _affordable(program))):
        try:
            tight, optimum = _against_lp(bounds, program, form, beyond_lp)
        except SolverError as failure:
            if proven is None:
                raise
            notes.append(f"the LP gave no answer: {failure}")
    elif method == "auto":
        notes.append('the LP would be slow at this size; method="lp" runs it all the same')
    return Verification(
        valid=True,
        tight=tight,
        methods=tuple(name for name, ends in (("certificate", proven), ("lp", optimum)) if ends),
        relaxation=bounds.relaxation,
        proven=proven,
        optimum=optimum,
        notes=tuple(notes),
    )


def _rebuilt(bounds: Bounds) -> tuple[BellmanSystem, list[str]]:
    """The Bellman system, from the problem and not from the result, with any notes on it."""
    build = partial(build_system, bounds.problem, generous=bounds.system.generous)
    system = build()
    notes = []
    if system.policy.risk:
        # A sampler with its own randomness never repeats its draws, and the result is about the first ones.
        pairs = list(zip(_all_queries(system), _all_queries(bounds.system), strict=False))
        if not all(np.array_equal(new.points.joined, old.points.joined) for new, old in pairs):
            starts, *successors = (_with_draws(new, old) for new, old in pairs)
            layers = (replace(layer, successors=each) for layer, each in zip(system.layers, successors, strict=False))
            system = build(like=replace(system, starts=starts, layers=tuple(layers)))
            notes.append("the sampler does not repeat its draws, so the result's own were used")
    return system, notes


def _all_queries(system: BellmanSystem) -> list[Queries]:
    return [system.starts, *(layer.successors for layer in system.layers)]


def _with_draws(fresh: Queries, stored: Queries) -> Queries:
    if not np.array_equal(fresh.points.states, stored.points.states):
        raise VerificationError("The result's draws were not taken at the problem's states.")
    return replace(fresh, points=Points.of(fresh.points.states, stored.points.actions))


def _require_confidence(bounds: Bounds, system: BellmanSystem) -> None:
    """The confidence must be what the sampled policy and the population's margin leave."""
    risk = system.policy.risk
    supported = 1 - risk if risk else None
    if bounds.population_margin is not None:
        low, high = bounds.problem.return_range()
        if low == high:
            # Every return is the same, so the margin is 0 at any confidence.
            return
        # Hoeffding's inequality, solved for the risk.
        spread = float(np.sum(bounds.problem.start_weights**2))
        supported = max(0.0, 1 - risk - 2 * math.exp(-2 * (bounds.population_margin / (high - low)) ** 2 / spread))
    claimed = bounds.confidence
    if claimed is None or supported is None:
        agrees = claimed is supported
    else:
        agrees = abs(claimed - supported) <= _CONFIDENCE_TOLERANCE
    if not agrees:
        raise VerificationError(f"The result's confidence is {claimed}, but that of its problem is {supported}.")


def _proof(side: str, system: BellmanSystem, certificate: Certificate | DualCertificate, notes: list[str]) -> float:
    """The bound that a certificate proves. Anything else that it rests on is added to `notes`."""
    if isinstance(certificate, Certificate):
        return _proof_by_choices(side, system, certificate)
    from lipopt.solvers.proofs import certify_dual

    proof = certify_dual(system, certificate)
    if proof.residual:
        notes.append(f"the {side} bound has a dual residual of {proof.residual:.1g} on variables without limits")
    return proof.bound


def _proof_by_choices(side: str, system: BellmanSystem, certificate: Certificate) -> float:
    """The bound that a choice of anchors proves. Its values must hold too, since `q_bounds` reads them."""
    bound, sound = certify(system, certificate)
    floor = system.tolerance_scale(0.0)
    for time, (stored, proven) in enumerate(zip(certificate.q, sound.q, strict=True)):
        rows = np.flatnonzero(stored < proven)
        short = proven[rows] - stored[rows] > _CERTIFICATE_TOLERANCE * (np.abs(stored[rows]) + floor)
        if short.any():
            row = rows[short.argmax()]
            sign = 1 if side == "upper" else -1
            raise VerificationError(
                f"The {side} certificate does not hold: it claims {sign * stored[row]:.10g} for Q at row {row}"
                f"{'' if system.discounted else f' at step {time}'}, and proves only {sign * proven[row]:.10g}."
            )
    return bound


def _counterpart(bounds: Bounds, system: BellmanSystem, certified: bool) -> tuple[BellmanSystem, Form]:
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


def _against_lp(
    bounds: Bounds, program: BellmanSystem, form: Form, beyond_lp: bool
) -> tuple[bool, tuple[float, float]]:
    """Whether `bounds` are as narrow as the optimum of `program`, and that optimum."""
    solver = LP(form, tol=_LP_TOLERANCE / 4)
    try:
        optimum = _as_reported(bounds, *map(_optimal, solver.solve_sides(program)))
    except AssumptionError as error:
        raise VerificationError(f"The linear program is infeasible, so it supports no interval. {error}") from error
    tight = bool(max(_margins(bounds, optimum)) <= _LP_TOLERANCE * _scale(bounds, optimum))
    if not beyond_lp:
        _require_support(bounds, optimum, _LP_TOLERANCE, "the linear program supports")
        return tight, optimum
    if bounds.relaxation != SECOND_ORDER:
        return tight, optimum
    sides = zip((program.mirrored(), program), bounds.sides, strict=True)
    agreements = [_rows_agree(solver, system, side.certificate) for system, side in sides if side.certificate]
    return tight and all(agreements), optimum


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
    ahead = _optimal(
        solver.solve(replace(system, layers=layers, starts=starts, start_weights=weights, start_slack=0.0))
    )
    stored = q[rows].mean()
    optimal = (system.rewards + layer.slack)[rows].mean() + system.gamma * ahead
    allowed = _LP_TOLERANCE * system.tolerance_scale(np.abs(q[rows]).mean())
    if stored < optimal - 10 * allowed:
        raise VerificationError(
            f"A certificate's values average {stored:.10g}, but the LP supports only {optimal:.10g}."
        )
    return bool(stored <= optimal + allowed)


def _as_reported(bounds: Bounds, mirrored: float, upper: float) -> tuple[float, float]:
    """The interval that `solve`, and then `for_population`, would make of two sides' bounds."""
    margin = bounds.population_margin or 0.0
    low, high = bounds.problem.return_range()
    if not margin >= 0:
        raise VerificationError(f"The population margin must not be negative, not {margin:g}.")
    return max(-mirrored - margin, low), min(upper + margin, high)


def _margins(bounds: Bounds, supported: tuple[float, float]) -> tuple[float, float]:
    """How far each bound lies outside the `supported` one."""
    lower, upper = (0.0 if a == b else a - b for a, b in ((supported[0], bounds.lower), (bounds.upper, supported[1])))
    return lower, upper


def _scale(bounds: Bounds, supported: tuple[float, float]) -> float:
    return max(
        [float(np.abs(bounds.problem.data.rewards).max()), *(abs(end) for end in supported if math.isfinite(end))]
    )


def _require_support(bounds: Bounds, supported: tuple[float, float], tolerance: float, source: str) -> None:
    claims = zip(("lower", "upper"), (bounds.lower, bounds.upper), supported, _margins(bounds, supported), strict=True)
    for side, claimed, end, margin in claims:
        if not margin >= -tolerance * _scale(bounds, supported):
            raise VerificationError(f"The {side} bound is {claimed:.10g}, but {source} only {end:.10g}.")
