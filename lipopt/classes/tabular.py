"""Functions of which nothing is assumed."""

from dataclasses import dataclass

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.classes.base import FunctionClass, Setting
from lipopt.geometry.metrics import Metric, Norm
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost


@dataclass(frozen=True)
class Tabular(FunctionClass):
    """Q can be anything: a row says something only about its own state and action.

    It suits systems with few states and actions. A pair that the policy reaches and the log lacks counts at the ends
    of the range of returns.
    """

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(MetricCost(_Labels(), (1.0, 1.0))),)

    def metric_for(self, setting: Setting) -> Metric:
        return _Labels()

    def describe(self, setting: Setting) -> str:
        return "Q is any function of the state and action"

    def _scaled(self, factor: float) -> "Tabular":
        return self


@dataclass(frozen=True, repr=False)
class _Labels(Norm):
    """Every coordinate is a label, so distinct points are infinitely far apart."""

    built_in = True

    def scales(self, points: Points) -> Floats:
        return np.full(points.dims, np.inf)

    def __repr__(self) -> str:
        return "of equal points"
