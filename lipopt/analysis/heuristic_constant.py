"""The practice of Tang, Feng, Zhang, Peng and Liu (2020): raise the constant until the envelopes stop crossing."""

import math
from dataclasses import dataclass, fields

from lipopt._utils.validation import as_constant
from lipopt.analysis.arguments import as_problem
from lipopt.analysis.scale_search import LARGEST_SCALE, Scaling, first_power, require_scale
from lipopt.errors import AssumptionError, InputError
from lipopt.methods.bellman.bounds import BellmanBounds, require_bellman
from lipopt.problems import Problem, refuse_random
from lipopt.results.summary import outward, paragraph, standing_assumptions
from lipopt.solvers.base import SolverLike


@dataclass(frozen=True, eq=False, repr=False)
class RaisedBounds(BellmanBounds):
    """Bounds under a constant that was fitted to the log. The true return can lie outside them.

    Attributes
    ----------
    scale
        The factor by which the class was raised. `problem` holds the raised class.
    """

    scale: float = 1.0

    @property
    def guaranteed(self) -> bool:
        return False

    def __str__(self) -> str:
        assumption = self.problem.function_class.describe(self.problem.setting())
        return paragraph(
            f"The return is estimated to lie in {outward(self.lower, self.upper)}. This is not guaranteed.",
            [
                f"constant: the given one times {self.scale:.6g}, the first at which the envelopes do not cross",
                f"holds: only if {assumption}",
                f"also assumed: {'; '.join(standing_assumptions(self.problem))}",
                "note: data can refute a constant but never confirm one, and the true one is often larger",
            ],
        )

    def __repr__(self) -> str:
        return f"RaisedBounds(lower={self.lower!r}, upper={self.upper!r}, scale={self.scale!r}, guaranteed=False)"


def raise_until_uncrossed(problem: Problem, factor: float = 1.1, *, solver: SolverLike = "auto") -> RaisedBounds:
    """Solve at the first of the scales 1, factor, factor², ... that the data do not refute.

    The constant that comes out is a heuristic, and so is the interval.

    Raises
    ------
    AssumptionError
        No scale fits, as when two rows with one state and action disagree.
    """
    problem = as_problem("problem", problem)
    refuse_random("raise_until_uncrossed", problem, "sensitivity(problem) shows every scale.")
    require_scale(problem)
    if (factor := as_constant("factor", factor)) <= 1:
        raise InputError(f"factor must be above 1, not {factor:g}.")
    scaling = Scaling(problem, solver)
    scale = first_power(scaling.passes, factor, downward=False)
    if scale == math.inf:
        assert scaling.refutation is not None
        raise AssumptionError(
            f"No scale up to {LARGEST_SCALE:g} fits. At the largest: {scaling.refutation}", scaling.refutation.rows
        )
    bounds = scaling.solve(scale)
    assert bounds is not None
    require_bellman("raise_until_uncrossed", bounds)
    return RaisedBounds(**{each.name: getattr(bounds, each.name) for each in fields(BellmanBounds)}, scale=scale)
