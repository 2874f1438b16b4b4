"""The three calls that take a problem to an interval, to its explicit program, and to a second opinion."""

from typing import TYPE_CHECKING, get_args

from lipopt.data import Transitions
from lipopt.errors import AssumptionError, InputError
from lipopt.methods.base import Method
from lipopt.methods.bellman.method import BellmanMethod, program_of
from lipopt.methods.reach.bounds import ReachBounds
from lipopt.methods.reach.method import ReachMethod, graph_program
from lipopt.methods.weighting.method import WeightingMethod
from lipopt.problems import Problem, require_problem
from lipopt.results.bounds import Bounds, Side, side_index
from lipopt.results.verification import Checks, Verification, run_checks
from lipopt.solvers.base import SolverLike
from lipopt.solvers.lp.backends.names import as_backend
from lipopt.system.bellman import BellmanSystem

if TYPE_CHECKING:
    from lipopt.formulations.export.program import Program

# The first that handles a problem takes it, and the last handles every one.
_METHODS: tuple[Method, ...] = (
    ReachMethod(),
    WeightingMethod(),
    BellmanMethod(),
)
_PLACED_ROWS = 4


def solve(problem: Problem, solver: SolverLike = "auto", *, check: bool = True) -> Bounds:
    """Bound the policy's return from both sides.

    Parameters
    ----------
    solver
        "minplus", "value-iteration", "lp", "reach", or a solver object. "auto" is the reach solver for
        `SystemSlopes`, the min-plus solver wherever it applies, and otherwise the LP.
    check
        Whether to test the function class against the data.

    Raises
    ------
    AssumptionError
        The data refute the function class.
    """
    return _solve(require_problem("solve", problem), solver, check, None)


def solve_again(earlier: Bounds, problem: Problem, *, check: bool = True) -> Bounds:
    """Solve a problem that differs from `earlier`'s only in its class, range or noise, reusing its work."""
    return _solve(problem, earlier.solver, check, earlier)


def formulate(problem: Problem | BellmanSystem | Bounds, side: Side = "upper", form: str = "points") -> "Program":
    """The program, with all its rows, whose optimum is one side's bound.

    Parameters
    ----------
    problem
        For `SystemSlopes` the program is that of a graph of 5,000 nodes, in its one form. A result of the reach
        solver gives the program of its own graph, and any other that of its problem. A `Solver` of your own can
        pass the system that it was given.
    form
        "points" has a variable for Q at every distinct point, and takes every problem. "reduced" has one for each
        query, and takes envelope classes, and `Smooth` as the fast solver relaxes it. "path" is a minimum-cost
        flow, for an envelope class, a finite horizon and a deterministic policy.

    Raises
    ------
    TooLargeError
        The rows would not fit in memory. `solve(problem, solver="lp")` holds only those that it needs.
    """
    if isinstance(problem, ReachBounds):
        return graph_program(problem, side)
    if isinstance(problem, BellmanSystem):
        return program_of(problem, side, form)
    problem = problem.problem if isinstance(problem, Bounds) else require_problem("formulate", problem)
    side_index(side)
    return _method(problem, "auto").formulate(problem, side, form)


def verify(bounds: Bounds, method: Checks = "auto", *, backend: str | None = None) -> Verification:
    """Derive `bounds` again, independently of the solver that gave them.

    This checks the computation. Nothing can check that Q really belongs to the function class.

    Parameters
    ----------
    method
        "certificate" takes one pass at any size, and shows that the interval is valid. "lp" shows that too, and
        whether it is tight. "auto" checks the certificates, and runs the LP as well if it is affordable or if
        there are no certificates.
    backend
        The solver of the LP check, as for `LP`. Naming one makes "auto" run that check at any size.

    Raises
    ------
    VerificationError
        A bound is narrower than what the check supports, a certificate does not hold, or the confidence is
        not that of the problem.
    """
    if not isinstance(bounds, Bounds):
        raise InputError(f"verify needs the Bounds that solve returned, not {type(bounds).__name__}.")
    if method not in get_args(Checks):
        raise InputError(f"method must be one of {get_args(Checks)}, not {method!r}.")
    if backend is not None and method == "certificate":
        raise InputError('The certificate check runs no solver, so it takes no backend. Use method="auto" or "lp".')
    backend = None if backend is None else as_backend(backend)
    checker = _method(bounds.problem, bounds.solver).checker(bounds, backend)
    return run_checks(bounds, checker, method, backend)


def _method(problem: Problem, solver: SolverLike) -> Method:
    return next(method for method in _METHODS if method.handles(problem, solver))


def _solve(problem: Problem, solver: SolverLike, check: bool, earlier: Bounds | None) -> Bounds:
    try:
        return _method(problem, solver).solve(problem, solver, check, earlier)
    except AssumptionError as refutation:
        raise _with_places(refutation, problem.data) from None


def _with_places(refutation: AssumptionError, data: Transitions) -> AssumptionError:
    """Add where the named rows are in their source, unless that is just their number."""
    origins = {row: data.origin(row) for row in refutation.rows[:_PLACED_ROWS]}
    places = [f"row {row} is {origin}" for row, origin in origins.items() if origin.place != f"row {row}"]
    if not places:
        return refutation
    return AssumptionError(f"{refutation} In the source, {'; '.join(places)}.", refutation.rows, refutation.excess)
