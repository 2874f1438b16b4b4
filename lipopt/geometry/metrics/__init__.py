"""Distances between (state, action) pairs."""

from lipopt.geometry.metrics.base import UNDIRECTED, Directions, Lengths, Metric, total
from lipopt.geometry.metrics.custom import FeatureMetric, MetricLike, Pairwise, as_metric, call_pairwise, diagonal
from lipopt.geometry.metrics.norms import Euclidean, Norm, PerAction, SumOfNorms, default_metric

__all__ = [
    "UNDIRECTED",
    "Directions",
    "Euclidean",
    "FeatureMetric",
    "Lengths",
    "Metric",
    "MetricLike",
    "Norm",
    "Pairwise",
    "PerAction",
    "SumOfNorms",
    "as_metric",
    "call_pairwise",
    "default_metric",
    "diagonal",
    "total",
]
