"""One problem at many scales of its function class, and searches over the scale."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from lipopt.api import solve, solve_again
from lipopt.errors import AssumptionError, InputError
from lipopt.methods.bellman.bounds import BellmanBounds
from lipopt.methods.reach.method import uses_reach
from lipopt.methods.weighting.method import is_refuted
from lipopt.problems import Problem
from lipopt.results.bounds import Bounds
from lipopt.solvers.base import SolverLike
from lipopt.solvers.minplus.base import EnvelopeSolver
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import build_system

LARGEST_SCALE = 1e9
"""Searches stay between this and its reciprocal."""

FLOOR_STEP = 1.01
"""The ratio to within which a search places the smallest scale that passes."""

_SCALE_TOLERANCE = 1e-5
# The reach solver's own tolerance leaves the scale about this uncertain, and each of its solves takes seconds.
_REACH_SCALE_TOLERANCE = 0.02
_WORTH_SAMPLING = 1000
_SAMPLE_STRIDE = 11
# A default curve has this many scales, and a search for one scale tries about as many.
_USUAL_SOLVES = 20


def has_scale(problem: Problem) -> bool:
    """Whether scaling changes the class. It does not change a cone, such as the monotone functions."""
    return any(part.scaled(2.0) is not part for part in problem.function_class.parts())


def require_scale(problem: Problem) -> None:
    if not has_scale(problem):
        raise InputError(f"{problem.function_class!r} has no constant to scale. Add one, as in `& Lipschitz(...)`.")


def is_nested(problem: Problem) -> bool:
    """Whether the class is known to grow with its scale. A user's own need not: it may exclude zero."""
    conditions = problem.function_class.conditions(problem.setting())
    return all(condition.rule.grows_with_scale for condition in conditions)


def scaled(problem: Problem, scale: float) -> Problem:
    return problem.replace(function_class=problem.function_class.scaled(scale))


class Ends(NamedTuple):
    """The interval at one scale."""

    lower: float
    upper: float
    converged: bool
    confidence: float | None


@dataclass
class Scaling:
    """Solves a problem at one scale after another, each from the work of the others.

    Attributes
    ----------
    solved
        Results by scale. Only the lowest, the highest and the latest are kept.
    refuted, passed
        For a nested class, the largest scale known to be refuted and the smallest known not to be.
    refutation
        The last refutation.
    """

    problem: Problem
    solver: SolverLike
    solved: Mapping[float, Bounds] = field(default_factory=dict)
    refuted: float = -math.inf
    passed: float = math.inf
    refutation: AssumptionError | None = None

    def solve(self, scale: float) -> Bounds | None:
        """The bounds at `scale`, or None if the data refute it."""
        if scale in self.solved or scale <= self.refuted:
            return self.solved.get(scale)
        problem = scaled(self.problem, scale)
        try:
            bounds = self._resume(problem, scale) if self.solved else self._first(problem)
        except AssumptionError as refutation:
            self.refutation = refutation.with_traceback(None)
            if is_nested(problem):
                self.refuted = scale
            return None
        if not self.solved and isinstance(bounds, BellmanBounds) and isinstance(bounds.solver, EnvelopeSolver):
            self.solver = bounds.solver.for_many_solves(bounds.system, _USUAL_SOLVES)
            bounds = replace(bounds, solver=self.solver)
        if is_nested(problem) and bounds.checked:
            self.passed = min(self.passed, scale)
        solved = {**self.solved, scale: bounds}
        self.solved = {known: solved[known] for known in (min(solved), max(solved), scale)}
        return bounds

    def _first(self, problem: Problem) -> Bounds:
        if problem.random_noise:
            # Every scale takes the weights of the user's own, so that one event makes all their intervals hold.
            return solve_again(solve(self.problem, self.solver, check=False), problem)
        return solve(problem, self.solver)

    def _resume(self, problem: Problem, scale: float) -> Bounds:
        nearest = self.solved[min(self.solved, key=lambda known: abs(known - scale))]
        lowest = self.solved[min(self.solved)]
        if scale < self.passed or (isinstance(lowest, BellmanBounds) and lowest.system.generous):
            return solve_again(nearest, problem)
        # A class that holds a smaller one passes every test that the smaller one passed.
        return replace(solve_again(nearest, problem, check=False), checked=True)

    def passes(self, scale: float) -> bool:
        """Whether the data leave `scale` unrefuted."""
        if self.problem.random_noise and self.refuted < scale < self.passed:
            return not is_refuted(scaled(self.problem, scale), self.solver)
        return scale >= self.passed or (self.sample_passes(scale) and self.solve(scale) is not None)

    def sample_passes(self, scale: float) -> bool:
        """False if a sample of the rows refutes `scale`, as then the log does. Refuted solves are the slowest."""
        # The user's own scale is rarely refuted, so from there on a sample would only add to the work.
        likely = self.solved and self.refuted < 1 <= scale
        # At the largest scale, a refutation is shown to the user, and must name rows of the log itself.
        unknown = self.refuted < scale < min(self.passed, LARGEST_SCALE)
        if unknown and not likely and self._sample and not self._sample.passes(scale):
            self.refuted = scale
        return scale > self.refuted

    @cached_property
    def _sample(self) -> "Scaling | None":
        problem = self.problem
        if len(problem.data) < _WORTH_SAMPLING or problem.risk or not is_nested(problem):
            return None
        if uses_reach(problem, self.solver):
            # Its refutations come before any search, and are quick.
            return None
        # The system's policy keeps the atoms that the whole log settled.
        return Scaling(problem.replace(data=problem.data[::_SAMPLE_STRIDE], policy=self.system.policy), self.solver)

    @property
    def system(self) -> BellmanSystem:
        """The problem's Bellman system at some scale."""
        known = (bounds.system for bounds in self.solved.values() if isinstance(bounds, BellmanBounds))
        return next(known, None) or build_system(self.problem)

    @property
    def tolerance(self) -> float:
        """The relative precision to which a search for a scale is worth taking."""
        return _REACH_SCALE_TOLERANCE if uses_reach(self.problem, self.solver) else _SCALE_TOLERANCE

    def point(self, scale: float) -> Ends | None:
        """The interval at `scale`, or None if the data refute it."""
        bounds = self.solve(scale) if self.sample_passes(scale) else None
        return None if bounds is None else Ends(bounds.lower, bounds.upper, bounds.converged, bounds.confidence)


def first_power(passes: Callable[[float], bool], ratio: float, downward: bool) -> float:
    """The least power of `ratio` that passes, or inf. Powers below 1 count only if `downward`, and end in 0."""
    last = math.ceil(math.log(LARGEST_SCALE) / math.log(ratio))
    at_one = passes(1.0)
    if at_one and not downward:
        return 1.0
    sign, near, far = -1 if at_one else 1, 0, max(1, round(math.log(2) / math.log(ratio)))
    while passes(ratio ** (sign * far)) == at_one:
        if far >= last:
            return 0.0 if at_one else math.inf
        near, far = far, min(2 * far, last)
    failing, passing = sorted((sign * near, sign * far))
    while passing - failing > 1:
        middle = (failing + passing) // 2
        failing, passing = (failing, middle) if passes(ratio**middle) else (middle, passing)
    return ratio**passing


def largest_scale(
    margin: Callable[[float], float | None], known: dict[float, float | None], tolerance: float
) -> float | None:
    """The largest scale at which a falling `margin` is seen not to be negative, or None if there is none.

    `margin` is None at a refuted scale, and `known` holds some of its values. The answer is always a scale
    at which the margin was computed, so it errs only on the safe side.
    """
    from scipy.optimize import brentq

    seen = dict(known)

    def signed(scale: float) -> float:
        """Positive below the answer, and negative above it."""
        if scale not in seen:
            seen[scale] = margin(scale)
        value = seen[scale]
        return 1.0 if value is None else max(min(value, 1e100), -1e100) or 1e-300

    high = min((scale for scale in seen if signed(scale) < 0), default=math.inf)
    low = max((scale for scale in seen if 0 < scale < high and signed(scale) > 0), default=0.0)
    step = 2.0
    while (low == 0 and high > 1 / LARGEST_SCALE) or (high == math.inf and low < LARGEST_SCALE):
        trial = min(low * step, LARGEST_SCALE) if low else high / step if high < math.inf else 1.0
        low, high = (trial, high) if signed(trial) > 0 else (low, trial)
        step *= step
    # The answer, if there is one, lies above the floor. It is not worth looking within a hair of that.
    while low > 0 and seen[low] is None and low * FLOOR_STEP < high < math.inf:
        trial = math.sqrt(low * high)
        low, high = (trial, high) if signed(trial) > 0 else (low, trial)
    if low > 0 and high < math.inf and seen[low] is not None:
        brentq(signed, low, high, xtol=low * tolerance, rtol=tolerance, disp=False)
    clearing = (scale for scale, value in seen.items() if value is not None and value >= 0 and scale < high)
    return max(clearing, default=None)
