"""Functions that differ from a known one by a member of another class."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any

from lipopt._utils.validation import as_constant, assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.classes.system import LipschitzSystem
from lipopt.errors import InputError
from lipopt.geometry.metrics import Metric
from lipopt.geometry.points import PointFunction
from lipopt.rules.base import Baseline, Condition
from lipopt.rules.pairwise import MetricCost


@dataclass(frozen=True)
class Residual(FunctionClass):
    """Q − baseline belongs to `inner`. The closer the baseline is to Q, the smaller `inner` can be.

    Parameters
    ----------
    baseline
        A fitted Q or a simulator's, from states (m, ds) and actions (m, da) to (m,).
    lipschitz
        The baseline's own constant, in `inner`'s metric. Noise and continuous stochastic policies need it.
    time_varying
        For a finite horizon: the baseline is called as `baseline(t, states, actions)`, for Q at step t.
    """

    baseline: Callable[..., Any]
    inner: FunctionClass
    _: KW_ONLY
    lipschitz: float | None = None
    time_varying: bool = False

    def __post_init__(self) -> None:
        if not callable(self.baseline):
            raise InputError(f"baseline must be a function of (states, actions), not {self.baseline!r}.")
        if not isinstance(self.inner, FunctionClass):
            raise InputError(f"inner must be a function class, such as Lipschitz(2.0), not {self.inner!r}.")
        if any(isinstance(part, LipschitzSystem) for part in self.inner.parts()):
            raise InputError("System constants describe Q itself, so they cannot be the inner class of a Residual.")
        if self.lipschitz is not None:
            assign(self, lipschitz=as_constant("the baseline's lipschitz constant", self.lipschitz))

    @cached_property
    def _functions(self) -> dict[int, PointFunction]:
        """One object for each step, so that points keep the baseline's values."""
        return {}

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        if self.time_varying and setting.steps_left is None:
            raise InputError("A time-varying baseline needs a FiniteHorizon problem.")
        time = setting.time if self.time_varying else 0
        call = partial(self.baseline, time) if self.time_varying else self.baseline
        function = self._functions.setdefault(time, PointFunction("the baseline", call))
        slope = self.lipschitz
        baseline = Baseline(function, () if slope is None else (MetricCost(self.metric_for(setting), (slope, slope)),))
        return tuple(replace(each, baselines=(*each.baselines, baseline)) for each in self.inner.conditions(setting))

    def metric_for(self, setting: Setting) -> Metric:
        return self.inner.metric_for(setting)

    def describe(self, setting: Setting) -> str:
        return f"after the baseline is subtracted, {self.inner.describe(setting)}"

    def _scaled(self, factor: float) -> "Residual":
        scaled = replace(self, inner=self.inner.scaled(factor))
        assign(scaled, _functions=self._functions)
        return scaled
