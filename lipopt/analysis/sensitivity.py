"""How much an interval leans on the constant that had to be assumed."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Flags, Floats, frozen
from lipopt._utils.tasks import Tasks, spread
from lipopt._utils.validation import as_constants, as_number
from lipopt.analysis.arguments import as_problem
from lipopt.analysis.scale_search import FLOOR_STEP, Ends, Scaling, first_power, is_nested, largest_scale, require_scale
from lipopt.analysis.smallest_constant import smallest_consistent_scale
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.methods.reach.method import uses_reach
from lipopt.problems import Problem
from lipopt.results.bounds import Bounds
from lipopt.results.report import Report, Table
from lipopt.results.summary import at_least, guarantee, standing_assumptions
from lipopt.solvers.base import SolverLike
from lipopt.solvers.reach.solver import Reach

# Four to each doubling, from a quarter to nearly 7.
_DEFAULT_SCALES = 2.0 ** (np.arange(-8, 12) / 4)
# The floor should add seconds at most to a curve, which limits the size and the time of the search for it.
_EXACT_FLOOR_QUERIES = 1000
_EXACT_FLOOR_SECONDS = 10.0
_FLOOR_ROWS = 2000

Masked = np.ma.MaskedArray[Any, np.dtype[np.float64]]


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Report):
    """The interval at each scale of a problem's function class.

    Attributes
    ----------
    scales : (k,)
        The factors on the class's constants, in the order given.
    lower, upper : (k,)
        Masked arrays: a refuted scale has no interval.
    refuted : (k,)
        Where `solve` would raise `AssumptionError`.
    converged
        Whether every interval is optimal. If not, they are valid all the same.
    confidence
        None unless something was sampled.
    floor
        The data refute every scale below this, and it is inf if no scale fits. They never confirm a scale, so it is
        no estimate of the truth.
    floor_is_exact
        True for a small log, whose floor is the least scale at which some function fits. Otherwise the floor can be
        lower than that. It is within 1% of where the envelopes of at most 2,000 of the rows cross, or it is the
        curve's largest refuted scale, if that is higher.
    """

    problem: Problem
    solver: SolverLike
    scales: Floats
    lower: Masked
    upper: Masked
    refuted: Flags
    converged: bool
    confidence: float | None
    floor: float
    floor_is_exact: bool
    _solved: Mapping[float, Bounds]

    @property
    def width(self) -> Masked:
        width: Masked = self.upper - self.lower
        return width

    def largest_scale(self, threshold: float) -> float | None:
        """The largest scale at which the lower bound is at least `threshold`, on or off the curve's own scales.

        It is None if only refuted scales clear the threshold, and inf if the reward range alone does.
        """
        threshold = as_number("threshold", threshold)
        if self.problem.return_range()[0] >= threshold:
            return math.inf
        # A smaller class has its interval inside every larger one's.
        nested = is_nested(self.problem)
        if nested and (self.upper < threshold).filled(False).any():
            return None
        scaling = Scaling(self.problem, self.solver, self._solved)
        if nested:
            scaling.refuted = self.scales.max(where=self.refuted, initial=-math.inf)

        def margin(scale: float) -> float | None:
            point = scaling.point(scale)
            if nested and point and point.upper < threshold:
                # No smaller scale clears it either, so none is worth a solve.
                scaling.refuted = scale
            return None if point is None else point.lower - threshold

        known = dict(zip(self.scales.tolist(), (self.lower - threshold).tolist(), strict=True))
        largest = largest_scale(margin, known, scaling.tolerance)
        return None if largest is None or (self.floor_is_exact and largest < self.floor) else largest

    def _headline(self) -> str:
        scales = f"{len(self.scales)} scale{'s' * (len(self.scales) != 1)}"
        return f"The interval at {scales} of the function class, {self.refuted.sum()} refuted."

    def _notes(self) -> list[str]:
        assumption = self.problem.function_class.describe(self.problem.setting())
        if self.floor == math.inf:
            floor = "the data refute every scale"
        elif self.floor_is_exact:
            floor = f"no function of the class fits the log below scale {at_least(self.floor, 4)}"
        elif self.floor == 0:
            floor = "the search refuted no scale"
        else:
            stride = _floor_stride(self.problem)
            searched = f"one row in {stride:,}" if stride > 1 else "every row"
            floor = (
                f"the data refute every scale below {at_least(self.floor, 3)}, by a search on {searched}; "
                "the exact floor can be higher"
            )
        return [
            f"scale 1: {assumption}",
            f"holds: {guarantee(self.confidence, self.problem.estimated)}, at each scale whose class holds Q",
            f"also assumed: {'; '.join(standing_assumptions(self.problem))}",
            f"floor: {floor}. Data can refute a scale, but never confirm one",
            *["note: some solves did not converge, so they are valid but wider"] * (not self.converged),
        ]

    def _columns(self) -> Table:
        names = ("lower", "upper", "width", "refuted")
        ends = {name: getattr(self, name) for name in names}
        return {"scale": self.scales, **ends, "below_floor": self.refuted | (self.scales < self.floor)}


def sensitivity(
    problem: Problem | Bounds, scales: ArrayLike | None = None, *, solver: SolverLike = "auto", client: Any = None
) -> Sensitivity:
    """Solve `problem` with its function class scaled by each of `scales`.

    Parameters
    ----------
    scales : (k,), optional
        Factors on the class's constants. By default 20, from a quarter to nearly 7.
    solver
        As for `solve`.
    client : dask.distributed.Client, optional
        Spreads the scales over a cluster.
    """
    problem = as_problem("problem", problem)
    require_scale(problem)
    factors = as_constants("scales", _DEFAULT_SCALES if scales is None else scales)
    distinct, which = np.unique(factors, return_inverse=True)

    def job(tasks: Tasks, shared: Any) -> tuple[list[Ends | None], _Floor, Mapping[float, Bounds]]:
        ends = tasks.submit(_solve_ends, shared, solver, distinct.tolist())
        between = [tasks.submit(_solve_between, ends, scale) for scale in distinct.tolist()]
        floor, *points = tasks.gather([tasks.submit(_find_floor, ends), *between])
        # A cluster's solves stay there.
        return points, floor, ends.solved if isinstance(ends, Scaling) else {}

    points, floor, solved = spread(client, problem, job)
    points = [points[index] for index in which]
    passing = [point for point in points if point is not None]
    refuted = frozen(np.array([point is None for point in points]))
    lower = frozen(np.array([point.lower if point else -math.inf for point in points]))
    upper = frozen(np.array([point.upper if point else math.inf for point in points]))
    return Sensitivity(
        problem,
        solver,
        scales=factors,
        lower=np.ma.masked_array(lower, refuted),
        upper=np.ma.masked_array(upper, refuted),
        refuted=refuted,
        converged=all(point.converged for point in passing),
        confidence=passing[0].confidence if passing else None,
        floor=floor.scale,
        floor_is_exact=floor.exact,
        _solved=solved,
    )


def _solve_ends(problem: Problem, solver: SolverLike, scales: list[float]) -> Scaling:
    """Solve the last of the ascending `scales`, and the first that passes if that settles which are refuted."""
    scaling = Scaling(problem, solver)
    scaling.solve(scales[-1])
    if is_nested(problem) and not uses_reach(problem, solver):
        # A sample is quick to solve, and the least scale that it passes is usually within one of the log's.
        guess = 0 if scaling.sample_passes(scales[0]) else bisect_left(scales, True, key=scaling.sample_passes)
        if not any(map(scaling.passes, scales[guess : guess + 2])):
            bisect_left(scales, True, key=scaling.passes)
    return scaling


def _solve_between(ends: Scaling, scale: float) -> Ends | None:
    """Each scale starts from the ends alone, and so shares the policy's draws and owes nothing to the other tasks."""
    return replace(ends).point(scale)


class _Floor(NamedTuple):
    scale: float
    exact: bool


def _find_floor(ends: Scaling) -> _Floor:
    if (exact := _exact_floor(ends)) is not None:
        return _Floor(exact, exact=True)
    scaling = replace(ends)
    if (stride := _floor_stride(ends.problem)) > 1:
        sample = ends.problem.replace(data=ends.problem.data[::stride])
        scaling = Scaling(sample, ends.solver, refuted=ends.refuted)
    if uses_reach(ends.problem, ends.solver):
        # Only the tests that come before the search matter here.
        scaling = Scaling(scaling.problem, Reach(nodes=1), refuted=ends.refuted)
    least_passing = first_power(scaling.passes, FLOOR_STEP, downward=True)
    return _Floor(max(least_passing / FLOOR_STEP, scaling.refuted), exact=False)


def _floor_stride(problem: Problem) -> int:
    """Solves near the floor are the slowest, and what refutes a sample of the rows refutes the log."""
    # A sample of a random log refutes far less, and its test takes no solve.
    return 1 if problem.random_noise else math.ceil(len(problem.data) / _FLOOR_ROWS)


def _exact_floor(ends: Scaling) -> float | None:
    """The least scale at which some function fits, or None if that is not quick to find."""
    problem = ends.problem
    if problem.random_noise or uses_reach(problem, ends.solver):
        return None
    if len(problem.data) * (problem.steps or 1) > _EXACT_FLOOR_QUERIES:
        return None
    system = ends.system
    if sum(len(layer.successors) for layer in system.layers) + len(system.starts) > 2 * _EXACT_FLOOR_QUERIES:
        return None
    try:
        floor = smallest_consistent_scale(problem, time_limit=_EXACT_FLOOR_SECONDS, like=system, progress=False)
    except AssumptionError:
        return math.inf
    except (InputError, SolverError):
        # The program cannot take every class, and the other floor is a floor all the same.
        return None
    return float(floor) if floor.converged else None
