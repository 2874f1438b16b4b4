"""Distances between (state, action) pairs."""

from lipopt.geometry.metrics.base import UNDIRECTED, Directions, Lengths, Metric, total
from lipopt.geometry.metrics.custom import FeatureMetric, MetricLike, Pairwise, as_metric, call_pairwise, diagonal
from lipopt.geometry.metrics.norms import Norm
from lipopt.geometry.metrics.weighted import (
    Chebyshev,
    Euclidean,
    Manhattan,
    PerAction,
    SumOfNorms,
    WeightedNorm,
    default_metric,
)

__all__ = [
    "UNDIRECTED",
    "Chebyshev",
    "Directions",
    "Euclidean",
    "FeatureMetric",
    "Lengths",
    "Manhattan",
    "Metric",
    "MetricLike",
    "Norm",
    "Pairwise",
    "PerAction",
    "SumOfNorms",
    "WeightedNorm",
    "as_metric",
    "call_pairwise",
    "default_metric",
    "diagonal",
    "total",
]
