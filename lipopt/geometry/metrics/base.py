"""What every metric provides.

A metric measures one or two *lengths* between two points, and the distance is their sum. Keeping the
state's and the action's lengths apart lets a cost give each its own constant.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lipopt._utils.arrays import (
    Floats,
)
from lipopt.geometry.points import Displacement, Points

Lengths = tuple[Floats, ...]


@dataclass(frozen=True)
class Directions:
    """The coordinates in which Q is monotone. A move that cannot raise Q has no length."""

    increasing: frozenset[int] = frozenset()
    decreasing: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.increasing or self.decreasing)

    def __or__(self, other: "Directions") -> "Directions":
        return Directions(self.increasing | other.increasing, self.decreasing | other.decreasing)

    def mirrored(self) -> "Directions":
        return Directions(self.decreasing, self.increasing)

    def limits(self, dims: int) -> tuple[Floats, Floats]:
        """The interval to which each coordinate of query − anchor is clipped."""
        least, most = np.full(dims, -np.inf), np.full(dims, np.inf)
        least[list(self.increasing)] = 0.0
        most[list(self.decreasing)] = 0.0
        return least, most


UNDIRECTED = Directions()


class Metric(ABC):
    """A distance between (state, action) pairs."""

    built_in: ClassVar[bool] = False
    """Whether it measures the points' own coordinates, and calls no function of the user's."""

    @property
    def modulus_remedy(self) -> str:
        """What to do if it cannot measure a displacement."""
        return ""

    @property
    def periodic(self) -> tuple[int, ...]:
        """The coordinates that are known to wrap around."""
        return ()

    def agrees_along_axes(self, other: "Metric") -> bool:
        """Whether a short move in any one coordinate is known to be as long in `other`."""
        return self == other

    @abstractmethod
    def lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        """The lengths from each query to each anchor, each (m, n)."""

    @abstractmethod
    def paired_lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        """The lengths from query k to anchor k, each (m,)."""

    @abstractmethod
    def displaced_lengths(self, points: Points, displacement: Displacement) -> Lengths:
        """Bounds on the mean lengths of a displacement, each (m,) or (1,), and infinite if unknown."""

    def labels(self, points: Points) -> Floats:
        """The coordinates in which two points must agree to be at a finite distance, (m, k)."""
        return np.zeros((len(points), 0))

    def distances(self, queries: Points, anchors: Points) -> Floats:
        """The distance from each query to each anchor, (m, n)."""
        return total(self.lengths(queries, anchors))

    def paired_distances(self, queries: Points, anchors: Points) -> Floats:
        """The distance from query k to anchor k, (m,)."""
        return total(self.paired_lengths(queries, anchors))


def total(lengths: Lengths) -> Floats:
    """The distance that `lengths` add up to."""
    return lengths[0] if len(lengths) == 1 else lengths[0] + lengths[1]
