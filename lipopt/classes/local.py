"""Functions whose slope is limited region by region."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_constant, as_count, as_number, assign
from lipopt.classes.base import MetricClass, Setting
from lipopt.classes.residual import Residual
from lipopt.classes.slopes import Model, ModelColumn, ModelSlopes
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.geometry.metrics import MetricLike, as_metric, default_metric
from lipopt.geometry.points import PointFunction, Points
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import Locality, MetricCost

Field = float | Callable[[Floats, Floats], Any]


@dataclass(frozen=True)
class LocalLipschitz(MetricClass):
    """|Q(x) − Q(z)| ≤ factor · constant(z) · d(z, x) for all x within radius(z) of z.

    Nothing is assumed beyond the radius; write `& Lipschitz(...)` for a global constant there.

    Parameters
    ----------
    constant, radius : float or function
        A function takes states (m, ds) and actions (m, da), and returns (m,). Either can be infinite.
    origin
        Where the constants came from, for the summary.
    """

    constant: Field
    radius: Field = math.inf
    metric: MetricLike | None = None
    _: KW_ONLY
    factor: float = 1.0
    origin: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        assign(self, factor=as_constant("factor", self.factor))
        for name in ("constant", "radius"):
            if not callable(field := getattr(self, name)):
                if (number := as_number(f"the local {name}", field)) < 0:
                    raise InputError(f"The local {name} must not be negative, not {number:g}.")
                assign(self, **{name: number})

    @classmethod
    def from_models(
        cls,
        data: Transitions,
        models: Model | Iterable[Model],
        *,
        baseline: Model | None = None,
        metric: MetricLike | None = None,
        safety: float = 2.0,
        neighbours: int = 32,
    ) -> "LocalLipschitz | Residual":
        """Assume that Q is nowhere more than `safety` times as steep as the steepest of some models of it.

        A point's radius reaches its nearest `neighbours` logged pairs, and its constant is the largest slope
        of any model from the point to one of those. Nothing proves that the true Q keeps to these constants,
        and the summary says that they are assumed.

        Parameters
        ----------
        models : function or list of functions
            Approximate Q functions of the policy, from states (m, ds) and actions (m, da) to (m,), such as
            simulators at both ends of each uncertain parameter. For a finite horizon, include Q_N for short
            and long N.
        baseline
            The best guess of Q. The slopes are then those of each model less the baseline, and the result
            is the whole class `Residual(baseline, LocalLipschitz(...))`.
        safety
            At least 1. It becomes the class's `factor`.
        """
        if not isinstance(data, Transitions):
            raise InputError(f"data must be the problem's Transitions, not {type(data).__name__}.")
        if baseline is not None and not callable(baseline):
            raise InputError(f"baseline must be a function of (states, actions), not {baseline!r}.")
        if (safety := as_constant("safety", safety)) < 1:
            raise InputError(f"safety must be at least 1, not {safety:g}: the models themselves would not fit.")
        metric = default_metric(data) if metric is None else as_metric(metric)
        neighbours = as_count("neighbours", neighbours, least=2)
        offset = None if baseline is None else PointFunction("the baseline", baseline)
        slopes = ModelSlopes(data, models, offset, metric, neighbours)
        source = f"{len(slopes.models)} approximate Q function{'s' * (len(slopes.models) > 1)}"
        origin = f"assumed, not proven: the slopes of {source} to the {neighbours} nearest logged pairs"
        local = cls(ModelColumn(slopes, 0), ModelColumn(slopes, 1), metric, factor=safety, origin=origin)
        return local if baseline is None else Residual(baseline, local)

    @cached_property
    def _locality(self) -> Locality:
        return Locality(_Column("the local constant", self.constant), _Column("the local radius", self.radius))

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        cost = MetricCost(self.metric_for(setting), (self.factor, self.factor), locality=self._locality)
        return (Condition(cost),)

    def describe(self, setting: Setting) -> str:
        constant = "the given constants" if callable(self.constant) else f"constant {self.constant:.6g}"
        scaled = "" if self.factor == 1 else f" times {self.factor:g}"
        radius = "the given radii" if callable(self.radius) else f"radius {self.radius:.6g}"
        origin = f" ({self.origin})" if self.origin else ""
        metric = self.metric_for(setting)
        return f"Q is locally Lipschitz with {constant}{scaled} within {radius} in the metric {metric!r}{origin}"

    def _scaled(self, factor: float) -> "LocalLipschitz":
        scaled = replace(self, factor=self.factor * factor)
        # The same locality, so that points keep the constants already computed for them.
        assign(scaled, _locality=self._locality)
        return scaled


@dataclass(frozen=True, eq=False)
class _Column:
    name: str
    field: Field

    def __call__(self, points: Points) -> Floats:
        if not callable(self.field):
            return np.full(len(points), self.field)
        if isinstance(self.field, ModelColumn):
            return self.field.at(points)
        values = PointFunction(self.name, self.field, finite=False)(points)
        if (values < 0).any():
            raise InputError(f"{self.name} must not be negative, but it is {values.min():g} at some point.")
        return values
