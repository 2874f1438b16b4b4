"""Functions that change at most as a power of the distance."""

from dataclasses import dataclass, replace

from lipopt._utils.arrays import Floats, times
from lipopt._utils.validation import as_constant, as_number, assign
from lipopt.classes.base import MetricClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.metrics import MetricLike
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost


@dataclass(frozen=True)
class Holder(MetricClass):
    """|Q(x) − Q(x')| ≤ constant · d(x, x')^exponent, with 0 < exponent ≤ 1."""

    constant: float
    exponent: float
    metric: MetricLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        exponent = as_number("the Hölder exponent", self.exponent)
        if not 0 < exponent <= 1:
            raise InputError(f"The Hölder exponent must lie in (0, 1], not {exponent:g}.")
        assign(self, constant=as_constant("the Hölder constant", self.constant), exponent=exponent)

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(MetricCost(self.metric_for(setting), curve=self._curve)),)

    def _curve(self, distances: Floats) -> Floats:
        return times(self.constant, distances**self.exponent)

    def describe(self, setting: Setting) -> str:
        return (
            f"Q is Hölder with constant {self.constant:.6g} and exponent {self.exponent:.6g} "
            f"in the metric {self.metric_for(setting)!r}"
        )

    def _scaled(self, factor: float) -> "Holder":
        return replace(self, constant=self.constant * factor)
