"""Metrics made of weighted norms: how they measure offsets and displacements."""

import math
from abc import abstractmethod
from typing import Literal

import numpy as np

from lipopt._utils.arrays import Floats, times
from lipopt.geometry.metrics.base import UNDIRECTED, Directions, Lengths, Metric
from lipopt.geometry.points import Displacement, Points

# Below this, a sum of squares has lost digits to underflow.
_TINY_LENGTH = 1e-140
_WORTH_IMPORTING = 6000
_SCIPY_NAMES: dict[float, Literal["cityblock", "euclidean", "chebyshev"]] = {
    1.0: "cityblock",
    2.0: "euclidean",
    math.inf: "chebyshev",
}


class Norm(Metric):
    """A metric made of weighted norms, which the compiled search can use.

    An infinite weight marks a label: points that differ in it are infinitely far apart.
    """

    order: float = 2.0
    """1, 2 or inf: each length is the sum, the root sum of squares, or the largest of its weighted offsets."""

    @property
    def unweighted(self) -> bool:
        """Whether every scale is known to be 1."""
        return False

    def coordinates(self, points: Points) -> Floats:
        """The vectors between which lengths are measured, (m, d). A periodic one lies within half a period of 0."""
        return points.joined

    @abstractmethod
    def scales(self, points: Points) -> Floats:
        """The weight of each coordinate, (d,)."""

    def cycles(self, points: Points) -> Floats:
        """The period of each coordinate before it is weighted, (d,), and inf where it has none."""
        return np.full(len(self.scales(points)), np.inf)

    def labels(self, points: Points) -> Floats:
        return self.coordinates(points)[:, self.scales(points) == np.inf]

    def blocks(self, points: Points) -> tuple[slice, ...]:
        """The coordinates of each length."""
        return (slice(0, self.coordinates(points).shape[1]),)

    def lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        z = self.coordinates(queries)
        x = self.coordinates(anchors)
        weights = self.scales(anchors)
        # Importing SciPy takes far longer than a small problem does.
        small = x.size < _WORTH_IMPORTING
        scipy_weighs = self.unweighted or (self.order < math.inf and np.isfinite(weights).all())
        suits_scipy = scipy_weighs and not (small or directions or self.periodic)
        if not suits_scipy or anchors.remember(("tiny", self), lambda: _has_tiny(x)):
            # With the anchors innermost in memory, NumPy's loops are long.
            return self._measure(z[:, None], np.asfortranarray(x)[None], anchors, directions)
        from scipy.spatial.distance import cdist

        name = _SCIPY_NAMES[self.order]
        return tuple(
            cdist(z[:, block], x[:, block], name, w=None if self.unweighted else weights[block] ** self.order)
            for block in self.blocks(anchors)
        )

    def paired_lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        return self._measure(self.coordinates(queries), self.coordinates(anchors), anchors, directions)

    def _measure(self, z: Floats, x: Floats, anchors: Points, directions: Directions) -> Lengths:
        # Weights come after the difference, so that a large offset costs no digits.
        offsets = z - x
        for c in self.periodic:
            half = self.cycles(anchors)[c] / 2
            # The way across the seam as two distances to it, whose sum cancels no digits.
            around = (half - np.abs(z[..., c])) + (half - np.abs(x[..., c]))
            offsets[..., c] = np.minimum(np.abs(offsets[..., c]), around)
        if directions:
            np.clip(offsets, *directions.limits(offsets.shape[-1]), out=offsets)
        if not self.unweighted:
            offsets = times(offsets, self.scales(anchors))
        return tuple(_norms(offsets[..., block], self.order) for block in self.blocks(anchors))

    def displaced_lengths(self, points: Points, displacement: Displacement) -> Lengths:
        weights = self.scales(points)
        farthest = self.cycles(points) / 2

        def weighted(offsets: Floats) -> Floats:
            return times(np.minimum(offsets, farthest) if self.periodic else offsets, weights)

        # A Manhattan length's mean is known, and no norm here exceeds it.
        mean = weighted(displacement.mean)
        lengths = [_norms(mean[:, block], 1) for block in self.blocks(points)]
        sharper = {2.0: displacement.rms, math.inf: displacement.reach}
        for order, offsets in sharper.items():
            if order <= self.order:
                bounds = weighted(offsets)
                for length, block in zip(lengths, self.blocks(points), strict=True):
                    np.minimum(length, _norms(bounds[:, block], order), out=length)
        if displacement.turn:
            lengths[-1] = self._turned(lengths[-1], displacement, weights, points.state_dims)
        return tuple(lengths)

    def _turned(self, length: Floats, displacement: Displacement, weights: Floats, state_dims: int) -> Floats:
        """`length`, after the displacement's further offset of the action."""
        stretch = np.hypot.reduce(weights[state_dims:]) if self.order == 1 else weights[state_dims:].max()
        turn = displacement.turn * float(stretch)
        # A turn is at right angles to an offset of the state, but that helps only a sure bound.
        square = np.isfinite(displacement.reach).all() and not displacement.mean[:, state_dims:].any()
        if self.order == 1 or not square:
            return length + turn
        turned: Floats = np.hypot(length, turn) if self.order == 2 else np.maximum(length, turn)
        return turned


def centred(values: Floats, period: float) -> Floats:
    """`values`, moved by whole periods to within half a period of 0. No step of this rounds."""
    rest = np.fmod(values, period)
    return np.where(np.abs(rest) > period / 2, rest - np.copysign(period, rest), rest)


def _has_tiny(coordinates: Floats) -> bool:
    return bool(((np.abs(coordinates) < _TINY_LENGTH) & (coordinates != 0)).any())


@np.errstate(over="ignore", under="ignore")
def _norms(offsets: Floats, order: float) -> Floats:
    if order == 1:
        return np.asarray(np.einsum("...c->...", np.abs(offsets)))
    if order == math.inf:
        return np.asarray(np.abs(offsets).max(axis=-1, initial=0.0))
    norms: Floats = np.sqrt(np.einsum("...c,...c->...", offsets, offsets))
    if np.count_nonzero(tiny := norms < _TINY_LENGTH):
        norms[tiny] = np.abs(offsets[tiny]).sum(axis=-1)
    return norms
