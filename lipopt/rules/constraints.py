"""Rules that give no envelope, and reach a solver only as constraints on Q's values at the points."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Flags, Floats
from lipopt._utils.validation import as_floats
from lipopt.errors import InputError
from lipopt.geometry.metrics import Norm
from lipopt.geometry.points import Points
from lipopt.rules.base import GradientRule, Rule

LEVEL_ROUNDING = 1e-9
"""A row on differences of Q has entries that add up to less than this share of their sizes."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Linear constraints `lower` ≤ `matrix` @ x ≤ `upper` on a function's values at N points.

    Parameters
    ----------
    matrix : (k, N + extra), dense or sparse
        x holds the N values, and then any number of free variables of the class's own.
    lower, upper : float or (k,)
    """

    matrix: Any
    lower: ArrayLike = -np.inf
    upper: ArrayLike = np.inf


@dataclass(frozen=True, eq=False)
class Constraints:
    """Checked `Rows`, and perhaps nonlinear constraints as well.

    Attributes
    ----------
    facts : (k,)
        The rows that scaling leaves alone. It multiplies the limits of the others.
    nonlinear, nonlinear_facts
        From the values, to the cvxpy constraints that scale and to those that do not.
    void
        The names of the user's constraints that are about none of these points.
    """

    matrix: Any
    lower: Floats
    upper: Floats
    facts: Flags
    void: frozenset[str] = frozenset()
    nonlinear: Callable[[Any], list[Any]] | None = None
    nonlinear_facts: Callable[[Any], list[Any]] | None = None

    @staticmethod
    def of(name: str, rows: Rows, values: int) -> "Constraints":
        """Check the `rows` that a class called `name` gave for so many `values`.

        A row is a fact if 0 does not meet it, or if it is on the values alone and limits their level.
        """
        from scipy import sparse

        if not isinstance(rows, Rows):
            raise InputError(f"{name} must give Rows(matrix, lower, upper), not {type(rows).__name__}.")
        given: Any = rows.matrix if sparse.issparse(rows.matrix) else as_floats(f"the matrix of {name}", rows.matrix)
        if given.ndim != 2 or given.shape[1] < values:
            raise InputError(
                f"The matrix of {name} has shape {given.shape}. It needs a column for each of the {values} points."
            )
        matrix = sparse.csr_array(given, dtype=np.float64)
        limits = [as_floats(f"the limits of {name}", limit) for limit in (rows.lower, rows.upper)]
        if any(limit.shape not in ((), matrix.shape[:1]) for limit in limits):
            raise InputError(f"Each limit of {name} must be one number, or one for each of {matrix.shape[0]} rows.")
        lower, upper = (np.broadcast_to(limit, matrix.shape[0]) for limit in limits)
        if not np.isfinite(matrix.data).all():
            raise InputError(f"The matrix of {name} holds NaN or infinity.")
        if (odd := np.flatnonzero(~((lower <= upper) & (lower < np.inf) & (upper > -np.inf)))).size:
            raise InputError(
                f"Row {odd[0]} of {name} has the limits ({lower[odd[0]]:g}, {upper[odd[0]]:g}), which nothing meets."
            )
        sizes = abs(matrix)
        on_level = np.abs(matrix.sum(axis=1)) > LEVEL_ROUNDING * sizes.sum(axis=1)
        facts = (lower > 0) | (upper < 0) | (on_level & (sizes[:, values:].sum(axis=1) == 0))
        says_something = matrix.count_nonzero() or facts.any()
        return Constraints(matrix, lower, upper, facts, frozenset(() if says_something else (name,)))


@dataclass(frozen=True)
class Constrained(Rule):
    """`sign` · f meets `constraints(points)` at any points, with their constants multiplied by `factor`."""

    name: str
    constraints: Callable[[Points], Constraints]
    factor: float = 1.0
    sign: float = 1.0

    is_custom = True

    @property
    def extent(self) -> float:
        return self.factor

    def mirrored(self) -> "Constrained":
        return replace(self, sign=-self.sign)

    def scaled(self, factor: float) -> "Constrained":
        return replace(self, factor=self.factor * factor)


@dataclass(frozen=True, eq=False)
class Pinned(Rule):
    """`lower` ≤ f ≤ `upper`, each (k,), at k points of its own."""

    points: Points
    lower: Floats
    upper: Floats

    is_fact = True
    grows_with_scale = True

    @property
    def thread_safe(self) -> bool:
        return True

    def mirrored(self) -> "Pinned":
        return Pinned(self.points, -self.upper, -self.lower)

    def scaled(self, factor: float) -> "Pinned":
        return self


class Basis(NamedTuple):
    """k functions at N points.

    Attributes
    ----------
    values : (N, k)
    tolerance : (N,)
        How far a member of the class can be from their span, at a factor of 1.
    rounding : (k,)
        How far each function's values can be off, if that is much more than their last digit.
    """

    values: Floats
    tolerance: Floats
    rounding: Floats | None = None


@dataclass(frozen=True)
class Spanned(Rule):
    """|f − basis · w| ≤ factor · tolerance for some weights w, and ‖w‖ ≤ factor as well if they lie `in_ball`."""

    name: str
    basis: Callable[[Points], Basis]
    factor: float
    in_ball: bool = False
    features: Callable[[Points], Floats] | None = None
    """The functions of the span as the user gave them, if their weights are free. A basis depends on its points."""

    @property
    def is_span(self) -> bool:
        return True

    def free_functions(self, points: Points, origin: Floats) -> Floats:
        return np.zeros((len(points), 0)) if self.features is None else self.features(points)

    @property
    def extent(self) -> float:
        return abs(self.factor)

    def mirrored(self) -> "Spanned":
        return self

    def scaled(self, factor: float) -> "Spanned":
        return replace(self, factor=self.factor * factor)


@dataclass(frozen=True)
class Convexity(GradientRule):
    """f is convex, or else concave, among the points that `metric` gives the same label."""

    convex: bool
    metric: Norm

    def mirrored(self) -> "Convexity":
        return replace(self, convex=not self.convex)

    def scaled(self, factor: float) -> "Convexity":
        return self
