"""The contract between `solve` and a solver."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_constant, as_count, assign
from lipopt.certificates.certificate import Certificate
from lipopt.certificates.duality.certificate import DualCertificate
from lipopt.system.bellman import BellmanSystem

ENVELOPE = "envelope"
"""The relaxation with one anchor for each query and the Bellman rows held from one side."""


@dataclass(frozen=True, eq=False)
class SideResult:
    """A solver's answer for one system.

    Attributes
    ----------
    bound
        An upper bound on the system's return: never NaN, and +inf if nothing can be proved.
    converged
        Whether it is the optimum of the relaxation, to the solver's tolerance.
    certificate
        A proof of `bound` by a choice of anchors, where the solver has one.
    history
        The bound after each iteration.
    relaxation
        The name of the program that was solved.
    duals : (layers, n)
        The derivative of `bound` by each transition's reward in each layer, where the solver has it.
    reason
        Why the bound is infinite, where the solver knows.
    dual_certificate
        A proof of `bound` by multipliers, for a program that has no proof by a choice of anchors.
    notes
        What else the bound rests on, for the summary to print.
    multipliers
        The duals of the generated rows, where the proof is by choices. They are for reading, and are not checked.
    """

    bound: float
    converged: bool = True
    certificate: Certificate | None = None
    history: tuple[float, ...] = ()
    relaxation: str = ENVELOPE
    duals: Floats | None = None
    reason: str = ""
    statistics: Mapping[str, float] = field(default_factory=dict)
    dual_certificate: DualCertificate | None = None
    notes: tuple[str, ...] = ()
    multipliers: DualCertificate | None = None


Sides = tuple[SideResult, SideResult]
"""The results of the mirrored system and of the system itself: the lower side and the upper."""


class SolverOptions:
    """What every solver can be told, whichever kind of proof it seeks."""

    time_limit: float | None = None
    workers: int | None = None
    progress: bool = True
    client: Any = None
    search: str = "auto"

    def runtime(self) -> Runtime:
        """The threads, deadline and progress bar that these options ask for. The time counts from now."""
        return Runtime(self.workers, self.time_limit, self.progress, self.client, self.search)


SolverLike = str | SolverOptions
"""A solver's name, "auto", or a solver object."""


class Solver(SolverOptions, ABC):
    """A way to bound a Bellman system from above. A subclass writes `solve`."""

    @abstractmethod
    def solve(self, system: BellmanSystem) -> SideResult:
        """An upper bound on the return of `system`.

        Raise `SolverError` for a failure or a system that is not supported, and `AssumptionError` for
        one that no function fits.
        """

    def solve_sides(self, system: BellmanSystem, earlier: Sides | None = None) -> Sides:
        """Both sides. `earlier` holds the results of a similar system on the same points, as a start."""
        return self.solve(system.mirrored()), self.solve(system)


def check_limits(solver: SolverOptions) -> None:
    """Check and store the `time_limit` and `workers` of a frozen solver while it is being built."""
    if solver.time_limit == math.inf:
        assign(solver, time_limit=None)
    if solver.time_limit is not None:
        assign(solver, time_limit=as_constant("time_limit", solver.time_limit))
    if solver.workers is not None:
        assign(solver, workers=as_count("workers", solver.workers))
