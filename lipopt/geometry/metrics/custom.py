"""Metrics given by a user's function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, times
from lipopt._utils.validation import as_constant, as_floats, as_matrix, assign
from lipopt.errors import InputError
from lipopt.geometry.metrics.base import UNDIRECTED, Directions, Lengths, Metric
from lipopt.geometry.metrics.norms import Norm
from lipopt.geometry.metrics.weighted import Euclidean
from lipopt.geometry.points import Displacement, Points


@dataclass(frozen=True, eq=False, repr=False)
class _UserMetric(Metric):
    function: Callable[[Floats, Floats], Any]
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"{type(self).__name__} needs a function, not {self.function!r}.")
        if self.lipschitz is not None:
            assign(self, lipschitz=as_constant("lipschitz", self.lipschitz))

    def displaced_lengths(self, points: Points, displacement: Displacement) -> Lengths:
        (length,) = Euclidean().displaced_lengths(points, displacement)
        return (times(length, np.inf if self.lipschitz is None else self.lipschitz),)

    @property
    def modulus_remedy(self) -> str:
        remedy = f"Give the metric's constant, as in {type(self).__name__}(function, lipschitz=1.0)."
        return remedy if self.lipschitz is None else ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self.function, '__name__', type(self.function).__name__)})"


class FeatureMetric(_UserMetric, Norm):
    """‖phi(s, a) − phi(s', a')‖.

    Parameters
    ----------
    function
        phi, from states (m, ds) and actions (m, da) to features (m, k).
    lipschitz
        phi's Lipschitz constant in the Euclidean norm. Noise and continuous stochastic policies need it.
    """

    @property
    def unweighted(self) -> bool:
        return True

    def coordinates(self, points: Points) -> Floats:
        return points.column(self._features)

    def _features(self, points: Points) -> Floats:
        if not len(points):
            return np.zeros((0, 1))
        name = "the output of the feature map"
        features = as_matrix(name, self.function(points.states.copy(), points.actions.copy()))
        if len(features) != len(points):
            raise InputError(f"{name} has {len(features)} rows for {len(points)} points.")
        return features

    def scales(self, points: Points) -> Floats:
        return np.ones(self.coordinates(points).shape[1])


class Pairwise(_UserMetric):
    """A metric given by a function. A plain callable passed as `metric` is wrapped in this.

    Parameters
    ----------
    function
        From joined points (m, ds + da) and (n, ds + da) to distances (m, n), like SciPy's `cdist`.
    lipschitz
        A constant L with distance ≤ L × Euclidean distance. Noise and continuous stochastic policies need it.
    """

    def lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        distances = call_pairwise("the metric", self.function, queries, anchors)
        if (distances < 0).any():
            raise InputError(f"the metric returned {distances.min():g}. A distance cannot be negative.")
        return (distances,)

    def paired_lengths(self, queries: Points, anchors: Points, directions: Directions = UNDIRECTED) -> Lengths:
        return (diagonal(self.distances, queries, anchors),)


def call_pairwise(name: str, function: Callable[[Floats, Floats], Any], queries: Points, anchors: Points) -> Floats:
    """Call a user's function of two sets of joined points, and check its (m, n) answer."""
    shape = (len(queries), len(anchors))
    if 0 in shape:
        return np.zeros(shape)
    matrix = as_floats(f"the output of {name}", function(queries.joined, anchors.joined))
    if matrix.shape != shape:
        raise InputError(
            f"{name} must map points {queries.joined.shape} and {anchors.joined.shape} to one number for "
            f"each pair, shape {shape}, but it returned shape {matrix.shape}."
        )
    if not (matrix > -np.inf).all():
        raise InputError(f"{name} returned NaN or -inf.")
    return matrix


def diagonal(matrix: Callable[[Points, Points], Floats], queries: Points, anchors: Points) -> Floats:
    """The diagonal of `matrix(queries, anchors)`, from small blocks along it."""
    blocks = (slice(first, first + 64) for first in range(0, len(queries), 64))
    return np.concatenate([np.zeros(0), *(matrix(queries[rows], anchors[rows]).diagonal() for rows in blocks)])


MetricLike = Metric | Callable[[Floats, Floats], Any]


def as_metric(metric: MetricLike) -> Metric:
    """Return `metric`, wrapping a plain callable."""
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, type) or not callable(metric):
        raise InputError(f"metric must be an object such as Euclidean(), or a pairwise function, not {metric!r}.")
    return Pairwise(metric)
