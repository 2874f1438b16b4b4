"""Functions of limited slope."""

from dataclasses import dataclass, replace

from lipopt._utils.validation import as_constant, assign
from lipopt.classes.base import MetricClass, Setting
from lipopt.geometry.metrics import MetricLike
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost


@dataclass(frozen=True)
class Lipschitz(MetricClass):
    """|Q(x) − Q(x')| ≤ constant · d(x, x'). The metric defaults to the data's own."""

    constant: float
    metric: MetricLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        assign(self, constant=as_constant("the Lipschitz constant", self.constant))

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(MetricCost(self.metric_for(setting), (self.constant, self.constant))),)

    def describe(self, setting: Setting) -> str:
        return f"Q is Lipschitz with constant {self.constant:.6g} in the metric {self.metric_for(setting)!r}"

    def _scaled(self, factor: float) -> "Lipschitz":
        return replace(self, constant=self.constant * factor)
