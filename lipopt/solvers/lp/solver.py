"""The solver of the explicit programs. It takes every function class, and is the check on the fast solver."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, get_args

from lipopt._utils.memory import require_memory
from lipopt._utils.runtime import Runtime
from lipopt._utils.validation import as_constant, assign
from lipopt.errors import AssumptionError, InputError
from lipopt.rules.smooth import SECOND_ORDER
from lipopt.solvers.base import SideResult, Sides, Solver, check_limits
from lipopt.solvers.lp.backends.names import DIRECT, as_backend
from lipopt.system.bellman import BellmanSystem

Form = Literal["points", "reduced", "path"]

POINT_VALUES = "point-value"
"""The relaxation with a variable for Q at every point, every row of the class, and Bellman rows from one side."""

EQUALITY = "point-value equality"
"""The same, with the Bellman rows and the range held from both sides."""

_BYTES_PER_VARIABLE = 6000
_FINEST_TOL = 1e-10
_THREADED_VARIABLES = 1500


@dataclass(frozen=True)
class LP(Solver):
    """The explicit programs on a numerical solver, with rows generated as they are needed.

    Parameters
    ----------
    form
        "points", "reduced" or "path". "auto" is the reduced form for an envelope class, and the point-value
        form for any other and for `bellman="equality"`.
    backend
        The name of any solver that cvxpy has installed, such as "SCIP" or "GLPK". It then solves every program, on
        generated rows, and its answers pass the same checks. By default HiGHS and Clarabel share the work.
    tol
        Each bound is within this of the optimum, relative to the larger of its size and the largest reward.
        Anything below 1e-10 counts as that.
    time_limit
        Seconds, for both sides together, after which to finish with the best valid answer so far.
    workers
        With two or more, as by default on several cores, the sides are solved at once. The answer is the same.
    progress
        Whether a long solve shows a bar, on a terminal or in a notebook.
    """

    form: Form | Literal["auto"] = "auto"
    _: KW_ONLY
    backend: str | None = None
    tol: float = 1e-6
    time_limit: float | None = None
    workers: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.form not in (forms := ("auto", *get_args(Form))):
            raise InputError(f"form must be one of {forms}, not {self.form!r}.")
        if self.backend is not None:
            assign(self, backend=as_backend(self.backend))
        assign(self, tol=max(as_constant("tol", self.tol), _FINEST_TOL))
        check_limits(self)

    def solve(self, system: BellmanSystem) -> SideResult:
        return self._solve_all([system])[0]

    def solve_sides(self, system: BellmanSystem, earlier: Sides | None = None) -> Sides:
        lower, upper = self._solve_all([system.mirrored(), system])
        return lower, upper

    def _solve_all(self, systems: list[BellmanSystem]) -> list[SideResult]:
        require_room(systems[0])
        with Runtime(self.workers, self.time_limit, self.progress) as runtime:
            if runtime.workers == 1 or self.backend not in (None, *DIRECT) or not _worth_threads(systems[0]):
                # Each side gets an equal share of the time that the earlier ones leave.
                return [
                    self._solve(each, runtime.limited_to(runtime.remaining / (len(systems) - done)))
                    for done, each in enumerate(systems)
                ]

            def attempt(system: BellmanSystem) -> SideResult | AssumptionError:
                try:
                    return self._solve(system, runtime)
                except AssumptionError as error:
                    return error

            results = []
            # The error that is raised must not depend on which thread finished first.
            for outcome in runtime.map(attempt, systems):
                if isinstance(outcome, AssumptionError):
                    raise outcome
                results.append(outcome)
            return results

    def _solve(self, system: BellmanSystem, runtime: Runtime) -> SideResult:
        from lipopt.formulations.export.forms import FORMS
        from lipopt.solvers.lp.envelope import solve_envelope
        from lipopt.solvers.lp.general import solve_general

        form: Form = self.form if self.form != "auto" else "points" if system.equality else "reduced"
        relaxation = _relaxation_beyond_envelope(system, form)
        if relaxation is None:
            return solve_envelope(system, form, self.tol, runtime, self.backend)
        formulation = FORMS[form](system)
        # An envelope bounds Q from above only, which says nothing of a start with a negative weight.
        has_envelope = bool(system.layers[0].envelopes) and not system.signed
        known = None
        if has_envelope and self.time_limit is not None:
            # The envelope is far quicker, and the answer at the time limit should be no wider than it.
            known = solve_envelope(
                envelope_part(system), "reduced", self.tol, runtime.limited_to(runtime.remaining / 2), self.backend
            )
        result = solve_general(formulation, form, relaxation, self.tol, runtime, self.backend)
        if has_envelope and known is None and not result.converged:
            known = solve_envelope(envelope_part(system), "reduced", self.tol, runtime, self.backend)
        if known is None or result.converged or result.bound <= known.bound:
            return result
        return SideResult(
            known.bound, False, known.certificate, (known.bound,), relaxation, statistics=result.statistics
        )


def envelope_part(system: BellmanSystem) -> BellmanSystem:
    """The inequality system of the pairwise costs alone."""
    layers = tuple(replace(layer, conditions=layer.envelopes) for layer in system.layers)
    return replace(system, layers=layers, equality=False)


def _worth_threads(system: BellmanSystem) -> bool:
    """Whether to solve both sides at once."""
    safe = all(each.rule.thread_safe and not each.baselines for each in system.layers[0].conditions)
    return safe and program_size(system) >= _THREADED_VARIABLES


def _relaxation_beyond_envelope(system: BellmanSystem, form: Form) -> str | None:
    """The name of the program, or None if its optimum is the envelope's fixed point."""
    if system.equality:
        return EQUALITY
    rules = [condition.rule for condition in system.layers[0].conditions]
    if form != "points":
        return None if all(rule.cost for rule in rules) else SECOND_ORDER
    # Without the triangle inequality, a chain of pairs can beat every single one.
    return None if len(rules) == 1 and rules[0].obeys_triangle else POINT_VALUES


def require_room(system: BellmanSystem) -> None:
    """Refuse a system whose program would not fit in memory, even with only the rows that it needs."""
    variables = program_size(system)
    require_memory(
        _BYTES_PER_VARIABLE * variables,
        f"A program of about {variables:,} variables",
        "Use the min-plus solver if it applies, or fewer rows: what any subset of them proves is still valid.",
    )


def program_size(system: BellmanSystem) -> int:
    """About how many variables the program of `system` has."""
    layer = system.layers[0]
    points = len(system.starts) + sum(
        len(each.successors) + len(system.anchors) * system.equality for each in system.layers
    )
    gradients = sum(each.rule.needs_gradients for each in layer.conditions)
    return points * (1 + system.anchors.dims * gradients)
