"""The cones that a block of rows can lie in, each described by what a proof needs: its dual cone. NumPy only."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Cone(ABC):
    """A closed convex cone of `size` rows."""

    size: int

    @abstractmethod
    def into_dual(self, y: Floats) -> Floats:
        """A point near `y` that is in the dual cone, by more than the rounding of this test."""

    def from_dual(self) -> Floats | None:
        """A matrix (size, size) that maps the dual cone onto this one, or None if they are the same."""
        return None


@dataclass(frozen=True)
class SecondOrder(Cone):
    """‖s[1:]‖ ≤ s[0]. It is its own dual."""

    def into_dual(self, y: Floats) -> Floats:
        length = math.hypot(*y[1:]) * (1 + 4 * EPSILON)
        return np.append(max(y[0], length), y[1:])


@dataclass(frozen=True)
class Semidefinite(Cone):
    """A matrix's upper triangle, column by column, with √2 on the entries off the diagonal. It is its own dual."""

    @property
    def order(self) -> int:
        return math.isqrt(2 * self.size)

    def matrix(self, y: Floats) -> Floats:
        column, row = np.tril_indices(self.order)
        matrix = np.zeros((self.order, self.order))
        matrix[row, column] = matrix[column, row] = np.where(row == column, y, y / math.sqrt(2))
        return matrix

    def into_dual(self, y: Floats) -> Floats:
        eigenvalues = np.linalg.eigvalsh(self.matrix(y))
        rounding = 8 * self.order * EPSILON * np.abs(eigenvalues).max()
        column, row = np.tril_indices(self.order)
        return np.where(row == column, y + max(rounding - eigenvalues[0], 0.0), y)


@dataclass(frozen=True)
class Exponential(Cone):
    """s[1] · exp(s[0] / s[1]) ≤ s[2]. The dual is −u · exp(v / u − 1) ≤ w with u < 0, and its closure."""

    def into_dual(self, y: Floats) -> Floats:
        u, v, w = map(float, y)
        if u >= 0 or v / u > math.log(np.finfo(np.float64).max):
            return np.array([0.0, max(v, 0.0), max(w, 0.0)])
        exponent = max(v / u - 1, math.log(np.finfo(np.float64).tiny))
        least = -u * math.exp(exponent) * (1 + (4 + 2 * abs(exponent)) * EPSILON)
        return np.array([u, v, max(w, least)])

    def from_dual(self) -> Floats:
        return np.array([[1.0, -1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])


@dataclass(frozen=True)
class Power(Cone):
    """|s[-1]| ≤ Π s[i]^exponents[i]. The dual is the same with s[i] / exponents[i] in place of s[i]."""

    exponents: tuple[float, ...]

    def mean(self, y: Floats) -> float:
        """The most that the dual cone allows the last entry."""
        return float(np.prod((y[:-1] / self.exponents) ** np.array(self.exponents)))

    def into_dual(self, y: Floats) -> Floats:
        inside = np.maximum(y, 0.0)
        most = self.mean(inside) * (1 - 64 * self.size * EPSILON)
        inside[-1] = np.clip(y[-1], -most, most)
        return inside

    def from_dual(self) -> Floats:
        return np.diag(1 / np.append(self.exponents, 1.0))
