"""What it costs to let a row stand in for a query, as far as the choice of weights goes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lipopt.geometry.metrics import UNDIRECTED, Euclidean, Metric, PerAction
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost
from lipopt.rules.smooth import smooth_conditions
from lipopt.system.bellman import BellmanSystem, Layer

# Under a smooth class, noise in the first moments leaves about this part of the first-order cost.
_FIRST_ORDER_LEFT = 0.1
# Rows lie denser on one side of a query, which adds a second-order cost of a few times the curvature's own.
_BEND = 4.0
# Features extrapolate exactly, so distance costs next to nothing, and the weights are nearly even.
_SPANNED = 1e-3


@dataclass(frozen=True)
class Nearness:
    """A `layer` of undirected costs, of which a part is really paid.

    That part is `first_order`, plus `bend` times the mean cost, and at most `most`.
    """

    layer: Layer
    first_order: float = 1.0
    bend: float = 0.0
    most: float = 1.0

    @staticmethod
    def of(system: BellmanSystem, labels: bool, pilot: int, spread: float) -> "Nearness":
        """The class's own costs, or else a stand-in by which Q changes by `spread` across the first `pilot` rows."""
        layer = system.layers[0]
        costs = [cost.skipping(UNDIRECTED) for _, cost in layer.costs if not cost.is_order]
        own = replace(layer, conditions=tuple(map(Condition, costs)))
        smooth = next(iter(smooth_conditions(layer.conditions)), None)
        if smooth is not None and 0 < smooth.gradient_limit < math.inf:
            return Nearness(own, _FIRST_ORDER_LEFT, _BEND * smooth.rule.constant / smooth.gradient_limit**2)
        if costs:
            return Nearness(own)
        if smooth is not None:
            return Nearness(
                _lipschitz(layer, smooth.rule.metric, 1.0), _SPANNED * spread, smooth.rule.constant, math.inf
            )
        metric = _standardized(system.anchors[:pilot], labels)
        spanned = any(each.rule.is_span for each in layer.conditions)
        return Nearness(_lipschitz(layer, metric, spread * (_SPANNED if spanned else 1.0)))

    def paid(self, mean_cost: float) -> float:
        """The part of the costs that is paid, if rows stand in for queries at `mean_cost`."""
        return min(self.first_order + self.bend * mean_cost, self.most)


def _lipschitz(layer: Layer, metric: Metric, slope: float) -> Layer:
    return replace(layer, conditions=(Condition(MetricCost(metric, (slope, slope))),))


def _standardized(points: Points, labels: bool) -> Metric:
    deviations = (points.states if labels else points.joined).std(axis=0)
    weights = np.divide(1.0, deviations, out=np.zeros_like(deviations), where=deviations > 0)
    return PerAction(weights) if labels else Euclidean(weights)
