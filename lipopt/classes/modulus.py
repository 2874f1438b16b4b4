"""Functions with any concave modulus of continuity."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, times
from lipopt._utils.validation import as_constant, as_floats, assign
from lipopt.classes.base import MetricClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.metrics import MetricLike
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost

# The units of distance are the user's, so the probes cover eighteen orders of magnitude.
_PROBES = np.append(0.0, np.geomspace(1e-9, 1e9, 1000))
# A user's formula may lose several digits.
_RELATIVE_ROUNDING = 1e-9
# A formula such as 1 − exp(−d) cancels near 0, where its error is relative to its value at 1.
_ROUNDING_NEAR_ZERO = 1e-14


@dataclass(frozen=True)
class Modulus(MetricClass):
    """|Q(x) − Q(x')| ≤ factor · function(d(x, x')).

    `function` maps an array of distances to an array of the same shape. It must be concave and
    increasing with function(0) = 0, which is tested at a thousand distances.
    """

    function: Callable[[Floats], Any]
    metric: MetricLike | None = None
    factor: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        assign(self, factor=as_constant("factor", self.factor))
        if not callable(self.function):
            raise InputError(f"Modulus needs a function of distances, not {self.function!r}.")
        try:
            with np.errstate(all="ignore"):
                values = self._unscaled(_PROBES)
        except TypeError as error:
            raise InputError(f"A modulus must take an array of distances, as np.sqrt does: {error}") from error
        _require_modulus(values)

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return (Condition(MetricCost(self.metric_for(setting), curve=self._curve)),)

    def _curve(self, distances: Floats) -> Floats:
        return times(self.factor, self._unscaled(distances))

    def _unscaled(self, distances: Floats) -> Floats:
        values = as_floats("the output of the modulus", self.function(distances.copy()))
        if values.shape != distances.shape or not (values >= 0).all():
            raise InputError("A modulus must return one number for each distance, none negative or NaN.")
        return values

    def describe(self, setting: Setting) -> str:
        scaled = "" if self.factor == 1 else f", times {self.factor:g},"
        return f"Q has the given modulus of continuity{scaled} in the metric {self.metric_for(setting)!r}"

    def _scaled(self, factor: float) -> "Modulus":
        return replace(self, factor=self.factor * factor)


def _require_modulus(values: Floats) -> None:
    """Refuse a function whose `values` at the probes are not those of a modulus."""
    if values.max() == np.inf:
        raise InputError(f"A concave modulus is finite, but this one is inf at {_PROBES[values.argmax()]:.3g}.")
    if values[0] != 0:
        raise InputError(f"A modulus must be 0 at distance 0, not {values[0]:g}.")
    rounding = _RELATIVE_ROUNDING * values[1:] + _ROUNDING_NEAR_ZERO * values[_PROBES <= 1][-1]
    if (falls := np.flatnonzero(np.diff(values) < -rounding)).size:
        raise InputError(f"A modulus must be increasing, but this one falls near {_PROBES[falls[0]]:.3g}.")
    along = np.diff(_PROBES)[:-1] / (_PROBES[2:] - _PROBES[:-2])
    chords = values[:-2] + along * (values[2:] - values[:-2])
    if (bends := np.flatnonzero(values[1:-1] < chords - rounding[1:])).size:
        raise InputError(f"A modulus must be concave, but this one bends up near {_PROBES[bends[0] + 1]:.3g}.")
