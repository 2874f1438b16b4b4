"""Array types, and arithmetic that stays right at infinity."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)

_Array = TypeVar("_Array", bound=NDArray[Any])


def frozen(array: _Array) -> _Array:
    """Make `array` read-only and return it."""
    array.setflags(write=False)
    return array


@np.errstate(invalid="ignore", over="ignore")
def times(a: Floats | float, b: Floats | float) -> Floats:
    """Multiply, with 0 · ∞ = 0 and overflow to ∞."""
    product = np.asarray(np.multiply(a, b))
    product[np.isnan(product)] = 0.0
    return product


def geometric_sum(ratio: float, terms: Floats | float) -> Floats:
    """Σ ratio^t over t < terms, rounded up, and infinite on overflow."""
    terms = np.asarray(terms, dtype=np.float64)
    if ratio == 1:
        return terms
    if ratio in (0, math.inf):
        return np.where(terms > 1, max(ratio, 1.0), terms)
    exponent = terms * math.log(ratio)
    with np.errstate(over="ignore"):
        rounded = np.expm1(exponent) / (ratio - 1) * (1 + EPSILON * (4 + 2 * np.maximum(exponent, 0)))
    return np.where(terms > 1, rounded, terms)
