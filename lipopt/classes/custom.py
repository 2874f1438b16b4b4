"""Classes written as cvxpy constraints on Q's values."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags, Floats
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
    facts
        Whether scaling leaves the constraints alone. By default it leaves those that Q = 0 does not meet, such as
        Q ≥ 1, and linear limits on Q's level, such as |Q| ≤ 5. It multiplies the constants of the others.
    """

    constraints: Callable[[Floats, Any], Any]
    _: KW_ONLY
    facts: bool | None = None

    def __post_init__(self) -> None:
        if not callable(self.constraints):
            raise InputError(f"CustomClass needs a function of (points, values), not {self.constraints!r}.")
        if self.facts not in (None, True, False):
            raise InputError(f"facts must be True, False or None, not {self.facts!r}.")

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(Constrained("custom", self._translated)),)

    def describe(self, setting: Setting) -> str:
        return "Q meets the given constraints"

    def _scaled(self, factor: float) -> FunctionClass:
        return self if self.facts else super()._scaled(factor)

    def _translated(self, points: Points) -> Constraints:
        import cvxpy

        from lipopt.classes.custom_reading import are_facts, is_void

        values = cvxpy.Variable(len(points), name="Q")
        given = self._call(points, values)
        void = np.array([is_void(each, values) for each in given], bool)
        facts = are_facts(given, values) if self.facts is None else np.full(len(given), self.facts)
        groups = (~void & ~facts, ~void & facts)
        linear = [_linear_rows(_chosen(given, group), values) for group in groups]
        if (constants := linear[0]) is not None and (fixed := linear[1]) is not None:
            constraints = _stacked(constants, fixed, len(points))
        else:
            scaling, standing = (partial(self._some, points, group) if group.any() else None for group in groups)
            none = Constraints.of("CustomClass", Rows(np.zeros((0, len(points)))), len(points))
            constraints = replace(none, nonlinear=scaling, nonlinear_facts=standing)
        names = [f"Constraint {index} of CustomClass" for index in np.flatnonzero(void)]
        return replace(constraints, void=frozenset(names if given else ["CustomClass"]))

    def _some(self, points: Points, chosen: Flags, values: Any) -> list[Any]:
        return _chosen(self._call(points, values), chosen)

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


def _chosen(constraints: list[Any], chosen: Flags) -> list[Any]:
    if len(constraints) != len(chosen):
        raise InputError("CustomClass's function gave different constraints in two calls at the same points.")
    return [each for each, kept in zip(constraints, chosen, strict=True) if kept]


def _linear_rows(constraints: list[Any], values: Any) -> Rows | None:
    """`constraints` as rows on `values` and then on their own variables, or None if they need a cone."""
    import cvxpy
    from scipy import sparse

    if not constraints:
        return Rows(sparse.csc_array((0, values.size)), np.zeros(0), np.zeros(0))
    # The objective only keeps every value in the problem.
    data = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum(values)), constraints).get_problem_data(cvxpy.CLARABEL)[0]
    equalities = data["dims"].zero
    inequalities = data["dims"].nonneg
    if equalities + inequalities < data["A"].shape[0]:
        return None
    # The columns that the objective touches are the values, in order.
    matrix = sparse.csc_array(data["A"])[:, np.argsort(data["c"] == 0, kind="stable")]
    return Rows(matrix, np.append(data["b"][:equalities], np.full(inequalities, -np.inf)), data["b"])


def _stacked(constants: Rows, facts: Rows, count: int) -> Constraints:
    """Both sets of rows, which share only the first `count` columns."""
    from scipy import sparse

    on_values = sparse.vstack([each.matrix[:, :count] for each in (constants, facts)])
    own = sparse.block_diag([each.matrix[:, count:] for each in (constants, facts)])
    matrix = sparse.hstack([on_values, own])
    rows = Rows(matrix, np.append(constants.lower, facts.lower), np.append(constants.upper, facts.upper))
    is_fact = np.arange(matrix.shape[0]) >= constants.matrix.shape[0]
    return replace(Constraints.of("CustomClass", rows, count), facts=is_fact)
