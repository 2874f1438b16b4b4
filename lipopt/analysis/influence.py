"""Which rows an interval rests on."""

import math
import time
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices, frozen
from lipopt._utils.validation import as_count
from lipopt.analysis.coverage import covering_radius, width_limit
from lipopt.analysis.occupancy import Flow, trace
from lipopt.analysis.suggestions import Suggestions, suggest
from lipopt.api import solve
from lipopt.errors import InputError, SolverError
from lipopt.methods.bellman.bounds import BellmanBounds, require_bellman
from lipopt.methods.bellman.facts import as_solved
from lipopt.methods.reach.bounds import ReachBounds
from lipopt.problems import Problem
from lipopt.results.bounds import Bounds
from lipopt.results.report import Report, Table
from lipopt.results.summary import at_most
from lipopt.system.build import build_system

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
        bounds = require_bellman("concise", self.bounds)
        if bounds.system.policy.risk:
            raise InputError(
                "A Sampled policy would be drawn anew on a subset of the rows, and give another interval. "
                "Use the rows themselves, or state the policy as Gaussian or Categorical."
            )
        # A log cannot be empty, and the system's policy keeps the atoms that the whole log settled.
        data = bounds.problem.data[np.sort(self.rows) if len(self.rows) else [0]]
        subset = _solve_like(bounds, bounds.problem.replace(data=data, policy=bounds.system.policy))
        scale = max(map(bounds.system.tolerance_scale, (bounds.lower, bounds.upper)))
        if subset.width > bounds.width + _SAME_INTERVAL * scale:
            raise SolverError(
                f"These {len(data):,} rows alone give a width of {subset.width:.6g}, not {bounds.width:.6g}. "
                f"With the {bounds.relaxation} relaxation, rows can matter by their positions as well as by "
                "their rewards. A converged min-plus solve always has a concise subset."
            )
        return subset

    @property
    def has_suggestions(self) -> bool:
        """Whether the bounds rest on choices of anchors, which `suggestions` needs."""
        return self._flows is not None

    def suggestions(self, count: int = 10) -> Suggestions:
        """At most `count` pairs of a state and an action at which a new row would narrow the interval most."""
        if self._flows is None:
            raise InputError(
                "Suggestions need a choice of anchors, and this result has none. Those come from "
                'solver="minplus", with a class for Q and without RandomNoise.'
            )
        return suggest(require_bellman("suggestions", self.bounds), self._flows, as_count("count", count))

    def _headline(self) -> str:
        return f"The interval rests on {len(self.rows):,} of {len(self.lower):,} rows."

    def _notes(self) -> list[str]:
        notes = ["influence: the change in a bound for each unit added to a row's reward"]
        if isinstance(self.bounds, BellmanBounds):
            notes.append(
                f"coverage: every query is within {at_most(self.covering_radius, 4)} of a row, which alone limits the "
                f"width to {at_most(self.width_limit, 4)}. The width is {self.bounds.width:.4g}"
            )
        return notes

    def _columns(self) -> Table:
        rows = self.rows
        rewards = self.bounds.problem.data.rewards
        return {"row": rows, "on_lower": self.lower[rows], "on_upper": self.upper[rows], "reward": rewards[rows]}


def _solve_like(bounds: BellmanBounds, problem: Problem) -> BellmanBounds:
    """Solve a part of the log as the whole was solved.

    The kind of result carries over, since it says whether the constant was fitted.
    """
    started = time.monotonic()
    system = as_solved(problem, build_system(problem, generous=bounds.system.generous), bounds.solver)
    sides = bounds.solver.solve_sides(system)
    part = BellmanBounds.of(problem, system, sides, solver=bounds.solver, seconds=time.monotonic() - started)
    return replace(bounds, **{each.name: getattr(part, each.name) for each in fields(part) if each.name != "checked"})


def influence(bounds: Bounds | Problem) -> Influence:
    """Trace each bound back to the rows of the log. A problem is solved first."""
    bounds = solve(bounds) if isinstance(bounds, Problem) else bounds
    if not isinstance(bounds, Bounds):
        raise InputError(f"influence needs the result of solve, or a problem, not {type(bounds).__name__}.")
    if bounds.population_margin is not None:
        raise InputError("influence needs the bounds from before for_population, whose margin no row affects.")
    if bounds.lower == -math.inf and bounds.upper == math.inf:
        raise InputError("Both bounds are infinite, so they rest on no row. Give the problem a finite reward_range.")
    flows = _flows(bounds)
    traced = [(flow.rows, flow.reached) for flow in flows] if flows else _from_duals(bounds)
    # Facts can follow the log's rows.
    traced = [(flow[: len(bounds.problem.data)], reached[: len(bounds.problem.data)]) for flow, reached in traced]
    # A bound at the end of the reward range, or at infinity, does not move with any reward.
    binding = np.not_equal((bounds.lower, bounds.upper), bounds.problem.return_range())
    lower, upper = (frozen(flow * binds) for (flow, _), binds in zip(traced, binding, strict=True))
    rows = np.flatnonzero((traced[0][1] & binding[0]) | (traced[1][1] & binding[1]))
    ranked = rows[np.argsort(-(np.abs(lower) + np.abs(upper))[rows], kind="stable")]
    return Influence(bounds, lower, upper, frozen(ranked), flows)


def _flows(bounds: Bounds) -> tuple[Flow, Flow] | None:
    """The occupancy of each side's choices, if it has them."""
    if not isinstance(bounds, BellmanBounds):
        return None
    below, above = (side.certificate for side in bounds.sides)
    if below is None or above is None:
        return None
    return trace(bounds.system.mirrored(), below), trace(bounds.system, above)


def _from_duals(bounds: Bounds) -> list[tuple[Floats, Flags]]:
    """Each side's derivative by each row's reward, and which rows it reaches."""
    if isinstance(bounds, ReachBounds):
        return bounds.traced_rows()
    if not isinstance(bounds, BellmanBounds):
        return [(duals, duals != 0) for duals in bounds.duals]
    if any(side.duals is None and side.bound < math.inf for side in bounds.sides):
        raise InputError(
            f"{type(bounds.solver).__name__} gave neither a certificate nor duals, so there is nothing to trace. "
            'Use solver="minplus" or solver="lp".'
        )
    by_layer = (np.zeros((1, len(bounds.problem.data))) if side.duals is None else side.duals for side in bounds.sides)
    return [(duals.sum(axis=0), np.count_nonzero(duals, axis=0) > 0) for duals in by_layer]
