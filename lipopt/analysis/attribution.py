"""Which rows an interval rests on."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lipopt.analysis.coverage import covering_radius, width_limit
from lipopt.analysis.flows import Flow, trace
from lipopt.analysis.report import Columns, Report, at_most
from lipopt.analysis.suggestions import Suggestions, suggest
from lipopt.api import solve
from lipopt.arrays import Flags, Floats, Indices, as_count, frozen
from lipopt.assembly import build_system
from lipopt.bounds import Bounds
from lipopt.errors import AssumptionError, InputError, SolverError
from lipopt.problems import Problem

# Each of two solves is within 1e-6 of its optimum, by default.
_SAME_INTERVAL = 4e-6


@dataclass(frozen=True, eq=False, repr=False)
class Influence(Report):
    """The rows that an interval rests on.

    Attributes
    ----------
    lower, upper : (n,)
        The derivative of each bound by each row's reward: the discounted flow through that row. At a tie
        between rows it is one of several.
    rows
        The rows that either bound reaches, the most influential first.
    """

    bounds: Bounds
    lower: Floats
    upper: Floats
    rows: Indices
    _flows: tuple[Flow, Flow] | None = field(default=None)

    _shown_rows = 10

    @cached_property
    def covering_radius(self) -> float:
        """The largest distance from a query to its nearest anchor."""
        return covering_radius(self.bounds)

    @cached_property
    def width_limit(self) -> float:
        """The limit on the width that follows from such distances alone."""
        return width_limit(self.bounds)

    def concise(self) -> Bounds:
        """The same interval from `rows` alone. Its `problem.data` holds those rows, in the log's order."""
        bounds = self.bounds
        if bounds.system.policy.risk:
            raise InputError(
                "A Sampled policy would be drawn anew on a subset of the rows, and give another interval. "
                "Use the rows themselves, or state the policy as Gaussian or Categorical."
            )
        # A log cannot be empty, and the system's policy keeps the atoms that the whole log settled.
        data = bounds.problem.data[np.sort(self.rows) if len(self.rows) else [0]]
        subset = _solve_like(bounds, bounds.problem.replace(data=data, policy=bounds.system.policy))
        scale = max(map(bounds.system.tolerance_scale, (bounds.lower, bounds.upper)))
        if subset.lower > subset.upper:
            raise AssumptionError("These rows refute the function class. Solve the problem again with check=True.")
        if subset.width > bounds.width + _SAME_INTERVAL * scale:
            raise SolverError(
                f"These {len(data):,} rows alone give a width of {subset.width:.6g}, not {bounds.width:.6g}. "
                f"With the {bounds.relaxation} relaxation, rows can matter by their positions as well as by "
                "their rewards. A converged min-plus solve always has a concise subset."
            )
        return subset

    def suggestions(self, count: int = 10) -> Suggestions:
        """At most `count` pairs of a state and an action at which a new row would narrow the interval most."""
        if self._flows is None:
            raise InputError('Suggestions need a choice of anchors, and this result has none. Use solver="minplus".')
        return suggest(self.bounds, self._flows, as_count("count", count))

    def _headline(self) -> str:
        return f"The interval rests on {len(self.rows):,} of {len(self.lower):,} rows."

    def _notes(self) -> list[str]:
        return [
            "influence: the change in a bound for each unit added to a row's reward",
            f"coverage: every query is within {at_most(self.covering_radius, 4)} of a row, which alone limits the "
            f"width to {at_most(self.width_limit, 4)}. The width is {self.bounds.width:.4g}",
        ]

    def _columns(self) -> Columns:
        rows = self.rows
        rewards = self.bounds.problem.data.rewards
        return {"row": rows, "on_lower": self.lower[rows], "on_upper": self.upper[rows], "reward": rewards[rows]}


def _solve_like(bounds: Bounds, problem: Problem) -> Bounds:
    """Solve a part of the log as the whole was solved.

    The kind of result carries over, since it says whether the constant was fitted.
    """
    started = time.monotonic()
    system = build_system(problem, generous=bounds.system.generous)
    below, above = sides = bounds.solver.solve_sides(system)
    for side in sides:
        if side.certificate is not None:
            side.certificate.freeze()
    low, high = problem.return_range()
    return replace(
        bounds,
        lower=max(-float(below.bound), low) + 0.0,
        upper=min(float(above.bound), high),
        converged=below.converged and above.converged,
        problem=problem,
        system=system,
        sides=sides,
        seconds=time.monotonic() - started,
    )


def influence(bounds: Bounds | Problem) -> Influence:
    """Trace each bound back to the rows of the log. A problem is solved first."""
    bounds = solve(bounds) if isinstance(bounds, Problem) else bounds
    if not isinstance(bounds, Bounds):
        raise InputError(f"influence needs the result of solve, or a problem, not {type(bounds).__name__}.")
    if bounds.population_margin is not None:
        raise InputError("influence needs the bounds from before for_population, whose margin no row affects.")
    if bounds.lower == -math.inf and bounds.upper == math.inf:
        raise InputError("Both bounds are infinite, so they rest on no row. Give the problem a finite reward_range.")
    system = bounds.system
    below, above = (side.certificate for side in bounds.sides)
    flows = None
    if below is not None and above is not None:
        flows = trace(system.mirrored(), below), trace(system, above)
        traced = [(flow.rows, flow.reached) for flow in flows]
    else:
        traced = [_from_duals(bounds, index) for index in (0, 1)]
    # A bound at the end of the reward range, or at infinity, does not move with any reward.
    binding = np.not_equal((bounds.lower, bounds.upper), bounds.problem.return_range())
    lower, upper = (frozen(flow * binds) for (flow, _), binds in zip(traced, binding, strict=True))
    rows = np.flatnonzero((traced[0][1] & binding[0]) | (traced[1][1] & binding[1]))
    ranked = rows[np.argsort(-(np.abs(lower) + np.abs(upper))[rows], kind="stable")]
    return Influence(bounds, lower, upper, frozen(ranked), flows)


def _from_duals(bounds: Bounds, index: int) -> tuple[Floats, Flags]:
    side = bounds.sides[index]
    if side.duals is None and side.bound < math.inf:
        raise InputError(
            f"{type(bounds.solver).__name__} gave neither a certificate nor duals, so there is nothing to trace. "
            'Use solver="minplus" or solver="lp".'
        )
    duals = np.zeros((1, len(bounds.system.anchors))) if side.duals is None else side.duals
    reached: Flags = np.abs(duals).sum(axis=0) > 0
    return duals.sum(axis=0), reached
