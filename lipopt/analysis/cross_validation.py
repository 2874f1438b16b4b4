"""One problem on several solvers and forms, side by side."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

import numpy as np

from lipopt.api import solve
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.problems import Problem, refuse_random, require_problem
from lipopt.results.bounds import Bounds
from lipopt.results.report import Report, Table
from lipopt.results.verification import LP_TOLERANCE
from lipopt.solvers.lp.backends.names import installed_backends
from lipopt.solvers.lp.solver import LP, Form

# First-order solvers can stall for hours. One that nobody asked for gets this many times the first run's seconds.
_PATIENCE = 30
_LEAST_SECONDS = 5.0


@dataclass(frozen=True)
class Run:
    """One solver on one form.

    Attributes
    ----------
    bounds
        The result, or None if there is a `failure`.
    failure
        The solver's error, or its refutation of the class.
    """

    backend: str
    form: str
    bounds: Bounds | None
    failure: SolverError | AssumptionError | None = None


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Report):
    """The `runs` of one problem. Each interval is valid by itself, so a gap shows only which solver got further."""

    runs: tuple[Run, ...]

    @property
    def gaps(self) -> tuple[float, ...]:
        """How far each run's worse side is from the best of its relaxation, or inf for a failure.

        It is relative to the larger of the bounds' sizes and the largest reward.
        """
        return tuple(math.inf if run.bounds is None else self._gap(run.bounds) for run in self.runs)

    @property
    def agree(self) -> bool:
        """Whether every run gave an interval, with a gap of at most 1e-6."""
        return max(self.gaps) <= LP_TOLERANCE

    def _gap(self, bounds: Bounds) -> float:
        peers = [run.bounds for run in self.runs if run.bounds and run.bounds.relaxation == bounds.relaxation]
        best = max(each.lower for each in peers), min(each.upper for each in peers)
        scale = max([float(np.abs(bounds.problem.data.rewards).max()), *filter(math.isfinite, map(abs, best))])
        pairs = zip((bounds.lower, bounds.upper), best, strict=True)
        return max(0.0 if own == end else abs(own - end) for own, end in pairs) / (scale or 1.0)

    def _headline(self) -> str:
        if self.agree:
            return f"All {len(self.runs)} runs agree, to within {max(self.gaps):.1e}."
        return f"{sum(gap > LP_TOLERANCE for gap in self.gaps)} of {len(self.runs)} runs fall short or fail."

    def _notes(self) -> list[str]:
        failures = [f"{run.backend} on {run.form}: {run.failure}" for run in self.runs if run.failure]
        return ["gap: the relative distance from the narrowest interval of the same relaxation", *failures]

    def _columns(self) -> Table:
        failed = [run.bounds is None for run in self.runs]
        filler = next(run.bounds for run in self.runs if run.bounds)

        def column(name: str) -> Any:
            return np.ma.array([getattr(run.bounds or filler, name) for run in self.runs], mask=failed)

        names = {"backend": [run.backend for run in self.runs], "form": [run.form for run in self.runs]}
        results = {name: column(name) for name in ("relaxation", "lower", "upper")}
        return names | results | {"gap": list(self.gaps)} | {name: column(name) for name in ("seconds", "converged")}


def cross_validate(
    problem: Problem,
    backends: Iterable[str] | None = None,
    forms: Iterable[str] | None = None,
    *,
    time_limit: float | None = None,
) -> CrossValidation:
    """Solve `problem` on each solver in each form, and tabulate the bounds, the gaps between them, and the times.

    Parameters
    ----------
    backends
        Names as for `LP`. By default, every installed solver that takes the program.
    forms
        By default, each of "points", "reduced" and "path" that applies.
    time_limit
        Seconds for each run. With neither this nor `backends`, a run gets 30 times as long as the first that
        converged, and at least 5.

    Raises
    ------
    AssumptionError
        No run gave an interval, and one refuted the function class.
    """
    from lipopt.formulations.building.formulation import UnsupportedBackendError, UnsupportedFormError

    require_problem("cross_validate", problem)
    refuse_random("cross_validate", problem, "verify(bounds, backend=...) solves its program on another solver.")
    names = _listed("backends", installed_backends() if backends is None else backends)
    solvers = [
        LP(cast(Form, form), backend=backend, time_limit=time_limit)
        for form in _listed("forms", get_args(Form) if forms is None else forms)
        for backend in names
    ]
    runs: list[Run] = []
    for solver in solvers:
        if backends is None and time_limit is None:
            solver = replace(solver, time_limit=_patience(runs))
        try:
            runs.append(Run(str(solver.backend), solver.form, solve(problem, solver)))
        except (SolverError, AssumptionError) as failure:
            unasked = backends is None if isinstance(failure, UnsupportedBackendError) else forms is None
            if not (unasked and isinstance(failure, UnsupportedFormError)):
                runs.append(Run(str(solver.backend), solver.form, None, failure.with_traceback(None)))
    if not any(run.bounds for run in runs):
        failures = [run.failure for run in runs if run.failure]
        refutations = [each for each in failures if isinstance(each, AssumptionError)]
        raise next(iter(refutations + failures), SolverError("None of these solvers and forms takes this problem."))
    return CrossValidation(tuple(runs))


def _patience(runs: list[Run]) -> float | None:
    """The seconds to allow the next run."""
    first = next((run.bounds for run in runs if run.bounds and run.bounds.converged), None)
    return None if first is None else max(_LEAST_SECONDS, _PATIENCE * first.seconds)


def _listed(name: str, given: Iterable[str]) -> list[str]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not listed:
        raise InputError(f"{name} is empty. Name at least one, or leave it out.")
    return listed
