"""Functions whose gradient changes slowly."""

from dataclasses import dataclass, replace

from lipopt._utils.validation import as_constant, assign
from lipopt.classes.base import MetricClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.metrics import Euclidean, MetricLike, PerAction
from lipopt.rules.base import Condition
from lipopt.rules.smooth import Curvature


@dataclass(frozen=True)
class Smooth(MetricClass):
    """Q's gradient is Lipschitz with constant `curvature`, on a convex set that holds the anchors and
    every action that the policy can take at the logged next states and the initial ones.

    The metric is `Euclidean` or `PerAction` of order 2, with any weights, and defaults to the data's own. A periodic
    coordinate is read as it is logged, so nothing is interpolated across its seam. Alone, the
    class says little outside the anchors' hull, so it is mostly used as `Lipschitz(...) & Smooth(...)`.
    """

    curvature: float
    metric: MetricLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        euclidean = isinstance(self.metric, Euclidean | PerAction) and self.metric.order == 2
        if self.metric is not None and not euclidean:
            raise InputError(f"Smooth needs a Euclidean or PerAction metric of order 2, not {self.metric!r}.")
        assign(self, curvature=as_constant("the curvature", self.curvature))

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        metric = self.metric_for(setting)
        assert isinstance(metric, Euclidean | PerAction)
        return (Condition(Curvature(self.curvature, metric.unrolled())),)

    def describe(self, setting: Setting) -> str:
        return f"Q is smooth with curvature {self.curvature:.6g} in the metric {self.metric_for(setting)!r}"

    def _scaled(self, factor: float) -> "Smooth":
        return replace(self, curvature=self.curvature * factor)
