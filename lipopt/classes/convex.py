"""Functions that bend one way."""

from dataclasses import dataclass
from typing import ClassVar, Self

from lipopt.classes.base import FunctionClass, Setting
from lipopt.geometry.metrics import Norm
from lipopt.rules.base import Condition
from lipopt.rules.constraints import Convexity


@dataclass(frozen=True)
class _Bent(FunctionClass):
    _convex: ClassVar[bool]

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        metric = self.metric_for(setting)
        assert isinstance(metric, Norm)
        return (Condition(Convexity(self._convex, metric)),)

    def describe(self, setting: Setting) -> str:
        where = "the state, for each action label" if setting.data.discrete_actions else "the state and action jointly"
        return f"Q is {type(self).__name__.lower()} in {where}"

    def _scaled(self, factor: float) -> Self:
        return self


class Convex(_Bent):
    """Q is convex in the state and action jointly, or in the state for each label where actions are labels.

    Alone, it gives no upper bound outside the anchors' hull, so it is mostly used as `Convex() & Lipschitz(...)`.
    """

    _convex = True


class Concave(_Bent):
    """−Q is `Convex`."""

    _convex = False
