"""Classes written as cvxpy constraints on Q's values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.classes.base import FunctionClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition
from lipopt.rules.constraints import Constrained, Constraints, Rows


@dataclass(frozen=True)
class CustomClass(FunctionClass):
    """The functions whose values meet `constraints(points, values)`, at whatever points they are taken.

    Parameters
    ----------
    constraints
        From the distinct joined points (N, ds + da) and a cvxpy expression (N,) for Q there, to a list of convex
        cvxpy constraints. It may make variables of its own. If every constraint is linear the program goes to
        HiGHS and can be written to a file, and otherwise it goes to Clarabel.
    """

    constraints: Callable[[Floats, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.constraints):
            raise InputError(f"CustomClass needs a function of (points, values), not {self.constraints!r}.")

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(Constrained("custom", self._translated)),)

    def describe(self, setting: Setting) -> str:
        return "Q meets the given constraints"

    def _translated(self, points: Points) -> Constraints:
        import cvxpy
        from scipy import sparse

        values = cvxpy.Variable(len(points), name="Q")
        # The objective only keeps every value in the problem.
        problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(values)), self._call(points, values))
        data = problem.get_problem_data(cvxpy.CLARABEL)[0]
        equalities = data["dims"].zero
        inequalities = data["dims"].nonneg
        if equalities + inequalities < data["A"].shape[0]:
            none = Constraints.of("CustomClass", Rows(sparse.csr_array((0, len(points)))), len(points))
            return replace(none, nonlinear=lambda x, scale: self._call(points, _divided(x, scale)))
        # The columns that the objective touches are the values, in order.
        matrix = sparse.csc_array(data["A"])[:, np.argsort(data["c"] == 0, kind="stable")]
        lower = np.append(data["b"][:equalities], np.full(inequalities, -np.inf))
        return Constraints.of("CustomClass", Rows(matrix, lower, data["b"]), len(points))

    def _call(self, points: Points, values: Any) -> list[Any]:
        import cvxpy

        given = self.constraints(points.joined.copy(), values)
        constraints = list(given) if isinstance(given, Iterable) else [given]
        for index, constraint in enumerate(constraints):
            if not isinstance(constraint, cvxpy.Constraint):
                raise InputError(
                    f"CustomClass's function must return a list of cvxpy constraints, but item {index} is "
                    f"a {type(constraint).__name__}."
                )
            whole = any(each.attributes["integer"] or each.attributes["boolean"] for each in constraint.variables())
            if whole or not constraint.is_dcp():
                raise InputError(
                    f"Constraint {index} of CustomClass is not convex by cvxpy's rules"
                    f"{', because it has an integer variable' * whole}. A local optimum would be no bound, so "
                    "rewrite it, or replace it by a convex constraint that it implies."
                )
        return constraints


def _divided(x: Any, scale: Any) -> Any:
    if not isinstance(scale, float):
        raise InputError("A CustomClass with nonlinear constraints has no constant whose smallest value can be found.")
    return x / scale
