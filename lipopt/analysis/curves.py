"""How much an interval leans on the constant that had to be assumed."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt.analysis.arguments import as_problem
from lipopt.analysis.floor import smallest_consistent_scale
from lipopt.analysis.report import Columns, Report, at_least, guarantee
from lipopt.analysis.scaling import FLOOR_STEP, Point, Scaling, first_power, is_nested, largest_scale, require_scale
from lipopt.analysis.tasks import Tasks, spread
from lipopt.arrays import Flags, Floats, as_constants, as_number, frozen
from lipopt.assembly import build_system
from lipopt.bounds import Bounds
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.problems import Problem
from lipopt.solvers import Solver
from lipopt.summary import standing_assumptions

# Four to each doubling, from a quarter to nearly 7.
_DEFAULT_SCALES = 2.0 ** (np.arange(-8, 12) / 4)
# Printing a curve should take seconds at most, which limits the size and the time of the search for its floor.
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
    """

    problem: Problem
    solver: str | Solver
    scales: Floats
    lower: Masked
    upper: Masked
    refuted: Flags
    converged: bool
    confidence: float | None
    _solved: Mapping[float, Bounds]

    @property
    def width(self) -> Masked:
        width: Masked = self.upper - self.lower
        return width

    @cached_property
    def floor(self) -> float:
        """The data refute every scale below this. They never confirm one, so it is no estimate of the truth.

        It is found on first use, and is inf if no scale fits. `floor_is_exact` says which floor it is.
        """
        if self._exact_floor is not None:
            return self._exact_floor
        scaling = self._scaling()
        if self._floor_stride > 1:
            sample = self.problem.replace(data=self.problem.data[:: self._floor_stride])
            scaling = Scaling(sample, self.solver, refuted=scaling.refuted)
        return max(first_power(scaling.passes, FLOOR_STEP, downward=True) / FLOOR_STEP, scaling.refuted)

    @property
    def _floor_stride(self) -> int:
        """Solves near the floor are the slowest, and what refutes a sample of the rows refutes the log."""
        return math.ceil(len(self.problem.data) / _FLOOR_ROWS)

    @property
    def floor_is_exact(self) -> bool:
        """True for a small log, whose floor is the least scale at which some function fits, by a linear program.

        Otherwise the floor can be lower than that. It is within 1% of where the envelopes of at most 2,000 of the
        rows cross, or it is the curve's largest refuted scale, if that is higher.
        """
        return self._exact_floor is not None

    @cached_property
    def _exact_floor(self) -> float | None:
        problem = self.problem
        if len(problem.data) * (problem.steps or 1) > _EXACT_FLOOR_QUERIES:
            return None
        system = next((bounds.system for bounds in self._solved.values()), None) or build_system(problem)
        if sum(len(layer.successors) for layer in system.layers) + len(system.starts) > 2 * _EXACT_FLOOR_QUERIES:
            return None
        try:
            floor = smallest_consistent_scale(problem, time_limit=_EXACT_FLOOR_SECONDS)
        except AssumptionError:
            return math.inf
        except (InputError, SolverError):
            # The program cannot take every class, and the other floor is a floor all the same.
            return None
        return float(floor) if floor.converged else None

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
        scaling = self._scaling()

        def margin(scale: float) -> float | None:
            point = scaling.point(scale)
            if nested and point and point.upper < threshold:
                # No smaller scale clears it either, so none is worth a solve.
                scaling.refuted = scale
            return None if point is None else point.lower - threshold

        known = dict(zip(self.scales.tolist(), (self.lower - threshold).tolist(), strict=True))
        largest = largest_scale(margin, known)
        return None if largest is None or largest < (self._exact_floor or 0.0) else largest

    def _scaling(self) -> Scaling:
        scaling = Scaling(self.problem, self.solver, self._solved)
        if is_nested(self.problem):
            scaling.refuted = self.scales.max(where=self.refuted, initial=-math.inf)
        return scaling

    def _headline(self) -> str:
        scales = f"{len(self.scales)} scale{'s' * (len(self.scales) != 1)}"
        return f"The interval at {scales} of the function class, {self.refuted.sum()} refuted."

    def _notes(self) -> list[str]:
        assumption = self.problem.function_class.describe(self.problem.setting())
        if self.floor == math.inf:
            floor = "the data refute every scale"
        elif self.floor_is_exact:
            floor = f"no function of the class fits the log below scale {at_least(self.floor, 4)}"
        else:
            searched = f"one row in {self._floor_stride:,}" if self._floor_stride > 1 else "every row"
            floor = (
                f"the data refute every scale below {at_least(self.floor, 3)}, by a search on {searched}; "
                "the exact floor can be higher"
            )
        return [
            f"scale 1: {assumption}",
            f"holds: {guarantee(self.confidence)}, at each scale whose class holds Q",
            f"also assumed: {'; '.join(standing_assumptions(self.problem))}",
            f"floor: {floor}. Data can refute a scale, but never confirm one",
            *["note: some solves did not converge, so they are valid but wider"] * (not self.converged),
        ]

    def _columns(self) -> Columns:
        names = ("lower", "upper", "width", "refuted")
        ends = {name: getattr(self, name) for name in names}
        return {"scale": self.scales, **ends, "below_floor": self.refuted | (self.scales < self.floor)}


def sensitivity(
    problem: Problem | Bounds, scales: ArrayLike | None = None, *, solver: str | Solver = "auto", client: Any = None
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

    def job(tasks: Tasks, shared: Any) -> tuple[list[Point | None], Mapping[float, Bounds]]:
        ends = tasks.submit(_solve_ends, shared, solver, distinct.tolist())
        points = tasks.gather([tasks.submit(_solve_between, ends, scale) for scale in distinct.tolist()])
        return points, ends.solved if isinstance(ends, Scaling) else {}

    points, start = spread(client, problem, job)
    solved = [point for point in points if point is not None]
    refuted = frozen(np.array([point is None for point in points])[which])
    ends = frozen(np.array([(-math.inf, math.inf) if point is None else point[:2] for point in points])[which])
    lower, upper = (np.ma.masked_array(end, refuted) for end in ends.T)
    converged, confidence = all(point.converged for point in solved), solved[0].confidence if solved else None
    return Sensitivity(problem, solver, factors, lower, upper, refuted, converged, confidence, start)


def _solve_ends(problem: Problem, solver: str | Solver, scales: list[float]) -> Scaling:
    """Solve the last of the ascending `scales`, and the first that passes if that settles which are refuted."""
    scaling = Scaling(problem, solver)
    scaling.solve(scales[-1])
    if is_nested(problem):
        # A sample is quick to solve, and the least scale that it passes is usually within one of the log's.
        guess = 0 if scaling.sample_passes(scales[0]) else bisect_left(scales, True, key=scaling.sample_passes)
        if not any(map(scaling.passes, scales[guess : guess + 2])):
            bisect_left(scales, True, key=scaling.passes)
    return scaling


def _solve_between(ends: Scaling, scale: float) -> Point | None:
    """Each scale starts from the ends alone, and so shares the policy's draws and owes nothing to the other tasks."""
    return replace(ends).point(scale)
