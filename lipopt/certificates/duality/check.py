"""The upper bound that a vector of multipliers proves. NumPy only.

For any y of the right signs, and the residual r = objective − Aᵀy, every feasible x has

    objective · x  =  y · Ax + r · x  ≤  Σ y_i · (row i's limit)  +  Σ r_j · (variable j's limit).

So y need not be optimal, or even feasible: its errors only widen the bound, as does the rounding of these sums.
With a zero objective, a negative bound proves that no x is feasible (Farkas).

A variable without a limit needs r_j = 0, which floating point cannot give. There a residual at rounding level is
charged as if the variable were limited to a given size, and the proof says so. A larger one proves nothing.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lipopt.certificates.duality.cones import EPSILON, Cone, Floats

ROUNDING_LEVEL = 1e-11
"""The largest residual that may stand, as a share of the largest sum that any residual is the remainder of."""

# Huge multipliers that cancel would make any residual look like rounding, so it is held against the objective too.
_SHARE_OF_OBJECTIVE = 1e-6
# The entries and limits of a row took a few operations to compute.
_ROW_OPERATIONS = 8
# At a limit this many times a variable's size, rounding alone would cost more than a solver's tolerance.
_FAR = 1e3


@dataclass(frozen=True, eq=False)
class ConeProgram:
    """Maximise `objective` @ x, with `row_lower` ≤ `matrix` @ x ≤ `row_upper` and `lower` ≤ x ≤ `upper`.

    Attributes
    ----------
    matrix : (rows, columns), a dense or sparse array
    units : (columns,)
        The variables' natural sizes relative to each other, in which their residuals are compared.
    cones
        These take the last rows, in order. There `row_upper` − `matrix` @ x lies in the cone instead.
    """

    objective: Floats
    matrix: Any
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    units: Floats
    cones: tuple[Cone, ...] = ()

    @cached_property
    def linear_rows(self) -> int:
        return len(self.row_upper) - sum(cone.size for cone in self.cones)

    @cached_property
    def magnitudes(self) -> Any:
        return abs(self.matrix)

    def blocks(self) -> Iterator[tuple[Cone, slice]]:
        """Each cone with its rows."""
        first = self.linear_rows
        for cone in self.cones:
            yield cone, slice(first, first + cone.size)
            first += cone.size


class Proof(NamedTuple):
    """An upper bound, which is infinite where nothing is proved.

    `residual` is the largest that was charged at a variable's size and not at a limit, as a share like
    `ROUNDING_LEVEL`. If it is 0, the bound holds without condition.
    """

    bound: float
    residual: float = 0.0


def admissible(program: ConeProgram, multipliers: Floats) -> Floats:
    """`multipliers`, with 0 for those that point to a missing limit, and those of each cone moved into its dual."""
    y = np.where(np.isfinite(multipliers), multipliers, 0.0)
    linear = slice(program.linear_rows)
    y[linear] = np.where(np.isfinite(_row_limits(program, y)), y, 0.0)[linear]
    for cone, rows in program.blocks():
        y[rows] = cone.into_dual(y[rows])
    return y


def near_limits(program: ConeProgram, sizes: Floats) -> tuple[Floats, Floats]:
    """The variables' limits, less those that are too far out to be of use."""
    lower = np.where(program.lower < -_FAR * sizes, -np.inf, program.lower)
    upper = np.where(program.upper > _FAR * sizes, np.inf, program.upper)
    return lower, upper


@np.errstate(over="ignore", invalid="ignore")
def dual_bound(program: ConeProgram, multipliers: Floats, sizes: Floats) -> Proof:
    """The bound that `multipliers` (rows,) prove. A variable without a limit is taken to be within `sizes`."""
    y = admissible(program, multipliers)
    residual = program.objective - program.matrix.T @ y
    weight = np.abs(program.objective) + program.magnitudes.T @ np.abs(y)
    operations = (program.magnitudes > 0).T @ (y != 0).astype(np.float64) + _ROW_OPERATIONS
    error = operations * EPSILON / 2 * weight

    largest = (weight * program.units).max()
    largest_cost = np.abs(program.objective * program.units).max() or np.inf
    stands = np.abs(residual) * program.units <= min(ROUNDING_LEVEL * largest, _SHARE_OF_OBJECTIVE * largest_cost)
    near_lower, near_upper = near_limits(program, sizes)
    assumed_lower = stands & (near_lower == -np.inf)
    assumed_upper = stands & (near_upper == np.inf)
    lower = np.where(assumed_lower, np.minimum(program.upper, 0) - sizes, program.lower)
    upper = np.where(assumed_upper, np.maximum(program.lower, 0) + sizes, program.upper)

    charges = np.maximum(_priced(residual - error, lower, upper), _priced(residual + error, lower, upper))
    terms = np.append(np.where(y == 0, 0.0, y * _row_limits(program, y)), charges)
    size = np.abs(terms).sum()
    if not (size < np.inf and largest < np.inf):
        return Proof(math.inf)
    bound = math.fsum(terms[terms != 0]) + _ROW_OPERATIONS * EPSILON * size
    assumed = (assumed_lower & (residual < error)) | (assumed_upper & (residual > -error))
    standing = ((np.abs(residual) + error) * program.units)[assumed].max(initial=0.0)
    return Proof(float(bound), float(standing and standing / largest))


def _row_limits(program: ConeProgram, y: Floats) -> Floats:
    """The limit that each multiplier points to."""
    in_cone = np.arange(len(y)) >= program.linear_rows
    return np.where((y > 0) | in_cone, program.row_upper, program.row_lower)


def _priced(prices: Floats, lower: Floats, upper: Floats) -> Floats:
    """The most that each price · x can be within the limits."""
    return np.where(prices == 0, 0.0, prices * np.where(prices > 0, upper, lower))
