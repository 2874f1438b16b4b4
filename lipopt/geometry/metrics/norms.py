"""Metrics made of weighted Euclidean norms."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, times
from lipopt._utils.validation import as_constants, assign, per_coordinate
from lipopt.data import Transitions
from lipopt.geometry.metrics.base import UNDIRECTED, Directions, Lengths, Metric
from lipopt.geometry.points import Displacement, Points

# Below this, a sum of squares has lost digits to underflow.
_TINY_LENGTH = 1e-140
_WORTH_IMPORTING = 6000


class Norm(Metric):
    """A metric made of weighted Euclidean norms, which the compiled search can use.

    An infinite weight marks a label: points that differ in it are infinitely far apart.
    """

    @property
    def unweighted(self) -> bool:
        """Whether every scale is known to be 1."""
        return False

    def coordinates(self, points: Points) -> Floats:
        """The vectors between which lengths are measured, (m, d)."""
        return points.joined

    @abstractmethod
    def scales(self, points: Points) -> Floats:
        """The weight of each coordinate, (d,)."""

    def blocks(self, points: Points) -> tuple[slice, ...]:
        """The coordinates of each length."""
        return (slice(0, self.coordinates(points).shape[1]),)

    def lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        z, x = self.coordinates(queries), self.coordinates(anchors)
        weights = self.scales(anchors)
        # Importing SciPy takes far longer than a small problem does.
        small = x.size < _WORTH_IMPORTING
        if (
            small
            or directions
            or not np.isfinite(weights).all()
            or anchors.remember(("tiny", self), lambda: _has_tiny(x))
        ):
            # With the anchors innermost in memory, NumPy's loops are long.
            return self._measure(z[:, None], np.asfortranarray(x)[None], anchors, directions)
        from scipy.spatial.distance import cdist

        return tuple(
            cdist(z[:, block], x[:, block], w=None if self.unweighted else weights[block] ** 2)
            for block in self.blocks(anchors)
        )

    def paired_lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        return self._measure(self.coordinates(queries), self.coordinates(anchors), anchors, directions)

    def _measure(self, z: Floats, x: Floats, anchors: Points, directions: Directions) -> Lengths:
        # Weights come after the difference, so that a large offset costs no digits.
        offsets = z - x
        if directions:
            np.clip(offsets, *directions.limits(offsets.shape[-1]), out=offsets)
        if not self.unweighted:
            offsets = times(offsets, self.scales(anchors))
        return tuple(_norms(offsets[..., block]) for block in self.blocks(anchors))

    def displaced_lengths(self, points: Points, displacement: Displacement) -> Lengths:
        return _displaced(displacement, self.scales(points), self.blocks(points), points.state_dims)


def _has_tiny(coordinates: Floats) -> bool:
    return bool(((np.abs(coordinates) < _TINY_LENGTH) & (coordinates != 0)).any())


@np.errstate(over="ignore", under="ignore")
def _norms(offsets: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("...c,...c->...", offsets, offsets))
    if np.count_nonzero(tiny := norms < _TINY_LENGTH):
        norms[tiny] = np.abs(offsets[tiny]).sum(axis=-1)
    return norms


def _displaced(displacement: Displacement, weights: Floats, blocks: tuple[slice, ...], state_dims: int) -> Lengths:
    mean, rms = times(displacement.mean, weights), times(displacement.rms, weights)
    *others, last = (np.minimum(mean[:, block].sum(axis=1), _norms(rms[:, block])) for block in blocks)
    if displacement.turn:
        turn = displacement.turn * weights[state_dims:].max()
        # A turn is at right angles to an offset of the state, but that helps only a sure bound.
        square = np.isfinite(displacement.reach).all() and not displacement.mean[:, state_dims:].any()
        last = np.hypot(last, turn) if square else last + turn
    return (*others, last)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class _Weighted(Norm):
    weights: Floats | None

    built_in = True

    def __init__(self, weights: ArrayLike | None = None) -> None:
        assign(self, weights=None if weights is None else as_constants("weights", weights))

    @classmethod
    def standardized(cls, data: Transitions) -> Self:
        """Weigh each coordinate by one over its standard deviation in `data`, or by 1 if it never varies."""
        points = Points.of(data.states, data.actions)
        columns = points.joined[:, : cls._weighed(points)]
        return cls(1 / np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0))

    @staticmethod
    def _weighed(points: Points) -> int:
        """The number of leading coordinates that take a weight."""
        return points.dims

    @property
    def unweighted(self) -> bool:
        return self.weights is None

    def scales(self, points: Points) -> Floats:
        count = self._weighed(points)
        return np.ones(count) if self.weights is None else per_coordinate("weights", self.weights, count)

    def _identity(self) -> tuple[type, bytes | None]:
        return type(self), None if self.weights is None else self.weights.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Weighted) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        if self.weights is None:
            return f"{type(self).__name__}()"
        shown = [f"{weight:.4g}" for weight in self.weights[:8]] + ["..."] * (len(self.weights) > 8)
        return f"{type(self).__name__}(weights=[{', '.join(shown)}])"


class Euclidean(_Weighted):
    """‖w ∘ (x − x')‖ on the state and action joined. `weights` has shape (ds + da,)."""


class SumOfNorms(_Weighted):
    """‖s − s'‖ + ‖a − a'‖, Fonteneau's distance. `weights`, of shape (ds + da,), multiply coordinates."""

    def blocks(self, points: Points) -> tuple[slice, ...]:
        return slice(0, points.state_dims), slice(points.state_dims, points.dims)


class PerAction(_Weighted):
    """‖s − s'‖ for the same action label, and infinite between labels. `weights` has shape (ds,)."""

    @staticmethod
    def _weighed(points: Points) -> int:
        return points.state_dims

    @property
    def unweighted(self) -> bool:
        return False

    def scales(self, points: Points) -> Floats:
        return np.append(super().scales(points), np.full(points.dims - points.state_dims, np.inf))

    @property
    def modulus_remedy(self) -> str:
        return (
            "PerAction never compares two action labels. If actions are numbers, give the data "
            "discrete_actions=False, or the class another metric. A random choice of labels is a Categorical policy."
        )


def default_metric(data: Transitions) -> Metric:
    """`PerAction` where actions are labels, else `Euclidean`."""
    return PerAction() if data.discrete_actions else Euclidean()
