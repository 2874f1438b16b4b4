"""Independent checks of a result.

Both start again from the problem, and neither uses the fast solver's search. The certificate check takes one pass
over the stored proof, and shows that the interval is valid. The LP check solves the program from scratch, and shows
whether the interval is also the narrowest that its relaxation allows.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lipopt.errors import SolverError, VerificationError
from lipopt.results.bounds import Bounds, interval_of_sides

Checks = Literal["auto", "certificate", "lp"]

# Both are relative to the larger of the bounds' sizes and the largest reward.
CERTIFICATE_TOLERANCE = 1e-10
LP_TOLERANCE = 1e-6
# A confidence is derived again from the margin that it gave.
_CONFIDENCE_TOLERANCE = 1e-12


class Checker(ABC):
    """Derives one result's sides again from its problem. Sides are upper bounds on minus the return and on the return.

    Attributes
    ----------
    certified
        Whether the result has a proof of both sides.
    lp_decides
        Whether a bound that is narrower than the LP's optimum is thereby wrong.
    lp_affordable
        Whether the LP is quick enough to run unasked.
    notes
        What else the checks rest on. They add to it as they go.
    """

    certified: bool = True
    lp_decides: bool = True
    lp_affordable: bool
    notes: list[str]

    @abstractmethod
    def proven(self) -> tuple[float, float]:
        """The sides that the certificates prove, in one pass with no search."""

    @abstractmethod
    def optimal(self) -> tuple[float, float]:
        """The sides that the explicit program gives, solved from scratch."""

    def tight_throughout(self) -> bool:
        """Whether the certificates are optimal in whatever the two bounds alone do not show."""
        return True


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


def run_checks(bounds: Bounds, checker: Checker, checks: Checks, backend: str | None) -> Verification:
    """Hold `bounds` against what `checker` derives. A `backend` that the user named has to run and to answer."""
    if checks == "certificate" and not checker.certified:
        raise VerificationError('This result has no certificate to check. Use method="lp".')
    _require_confidence(bounds)
    proven = optimum = tight = None
    if checker.certified and (checks != "lp" or not checker.lp_decides):
        proven = _as_reported(bounds, checker.proven())
        _require_support(bounds, proven, CERTIFICATE_TOLERANCE, "its certificate proves")
    asked = checks == "lp" or backend is not None
    if asked or (checks == "auto" and (checker.lp_affordable or not checker.certified)):
        try:
            optimum, tight = _against_lp(bounds, checker)
        except SolverError as failure:
            if proven is None or backend is not None:
                raise
            checker.notes.append(f"the LP gave no answer: {failure}")
    elif checks == "auto":
        checker.notes.append('the LP would be slow at this size; method="lp" runs it all the same')
    return Verification(
        valid=True,
        tight=tight,
        methods=tuple(name for name, ends in (("certificate", proven), ("lp", optimum)) if ends),
        relaxation=bounds.relaxation,
        proven=proven,
        optimum=optimum,
        notes=tuple(checker.notes),
    )


def _against_lp(bounds: Bounds, checker: Checker) -> tuple[tuple[float, float], bool]:
    """The LP's interval, and whether `bounds` are as narrow."""
    optimum = _as_reported(bounds, checker.optimal())
    if checker.lp_decides:
        _require_support(bounds, optimum, LP_TOLERANCE, "the linear program supports")
    as_narrow = max(_margins(bounds, optimum)) <= LP_TOLERANCE * _scale(bounds, optimum)
    return optimum, checker.tight_throughout() and bool(as_narrow)


def _require_confidence(bounds: Bounds) -> None:
    """The confidence must be what the problem's risk and the population's margin leave."""
    risk = bounds.problem.risk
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


def _as_reported(bounds: Bounds, sides: tuple[float, float]) -> tuple[float, float]:
    """The interval that `solve`, and then `for_population`, would make of two sides."""
    margin = bounds.population_margin or 0.0
    if not margin >= 0:
        raise VerificationError(f"The population margin must not be negative, not {margin:g}.")
    return interval_of_sides(bounds.problem, *sides, margin)


def _margins(bounds: Bounds, supported: tuple[float, float]) -> tuple[float, float]:
    """How far each bound lies outside the `supported` one."""
    lower, upper = (0.0 if a == b else a - b for a, b in ((supported[0], bounds.lower), (bounds.upper, supported[1])))
    return lower, upper


def _scale(bounds: Bounds, supported: tuple[float, float]) -> float:
    largest_reward = float(np.abs(bounds.problem.data.rewards).max())
    return max([largest_reward, *(abs(end) for end in supported if math.isfinite(end))])


def _require_support(bounds: Bounds, supported: tuple[float, float], tolerance: float, source: str) -> None:
    claims = zip(("lower", "upper"), (bounds.lower, bounds.upper), supported, _margins(bounds, supported), strict=True)
    for side, claimed, end, margin in claims:
        if not margin >= -tolerance * _scale(bounds, supported):
            raise VerificationError(f"The {side} bound is {claimed:.10g}, but {source} only {end:.10g}.")
