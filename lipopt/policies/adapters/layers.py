"""The layers of a perceptron, applied to boxes of states by affine arithmetic.

Each unit is held as a linear function of the place in the box, and a remainder. Plain intervals would forget that
units move together, and so stay several times too wide however small the box. The remainders also take in the rounding
of the network's own arithmetic, at a relative error of `precision` for each operation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.data.angles import Angles
from lipopt.policies.possible import centres_of

# The roundings that a library's tanh, or a normalisation, is allowed.
_FEW_ROUNDINGS = 8


class Enclosure(NamedTuple):
    """On each of m boxes, k units lie within `remainders` of `centres` + t·`slopes`, where t ∈ [−1, 1]^ds is the place.

    Attributes
    ----------
    centres, remainders : (m, k)
    slopes : (ds, m, k)
    low, high : (m, k)
        Plain limits, which are the tighter ones after a unit saturates.
    """

    centres: Floats
    slopes: Floats
    remainders: Floats
    low: Floats
    high: Floats

    @classmethod
    def of_boxes(cls, low: Floats, high: Floats, precision: float) -> "Enclosure":
        slopes = (high - low) / 2 * np.eye(low.shape[1])[:, None]
        return cls.around(centres_of(low, high), slopes, 2 * precision * np.maximum(-low, high))

    @classmethod
    def around(cls, centres: Floats, slopes: Floats, remainders: Floats) -> "Enclosure":
        radii = np.abs(slopes).sum(axis=0) + remainders
        return cls(centres, slopes, remainders, centres - radii, centres + radii)

    @property
    def sizes(self) -> Floats:
        """At least the size of each unit, and of the terms that stand for it. Rounding errs by a part of this."""
        return np.maximum(np.maximum(-self.low, self.high), np.abs(self.centres) + self.remainders)


class Layer(Protocol):
    def __call__(self, units: Enclosure, precision: float) -> Enclosure: ...


@dataclass(frozen=True, eq=False)
class Dense:
    """x ↦ x·`weights` + `biases`, of shapes (inputs, outputs) and (outputs,)."""

    weights: Floats
    biases: Floats

    def __call__(self, units: Enclosure, precision: float) -> Enclosure:
        remainders = units.remainders @ np.abs(self.weights) + self.rounding(units, precision)
        return Enclosure.around(units.centres @ self.weights + self.biases, units.slopes @ self.weights, remainders)

    def rounding(self, units: Enclosure, precision: float) -> Floats:
        """The most (m, outputs) that the sums can err, in whatever order they are taken."""
        terms = np.count_nonzero(self.weights, axis=0) + 2
        errors: Floats = np.expm1(terms * precision) * (units.sizes @ np.abs(self.weights) + np.abs(self.biases))
        return errors


@dataclass(frozen=True, eq=False)
class Scale:
    """x ↦ x·`factors` + `offsets`, unit by unit."""

    factors: Floats | float = 1.0
    offsets: Floats | float = 0.0

    @classmethod
    def onto(cls, low: Floats, high: Floats) -> "Scale":
        """From [−1, 1] onto a box."""
        return cls((high - low) / 2, (high + low) / 2)

    @classmethod
    def standardising(cls, means: Floats, deviations: Floats) -> "Scale":
        return cls(1 / deviations, -means / deviations)

    def __call__(self, units: Enclosure, precision: float) -> Enclosure:
        rounding = _FEW_ROUNDINGS * precision * (np.abs(self.factors) * units.sizes + np.abs(self.offsets))
        ends = units.low * self.factors + self.offsets, units.high * self.factors + self.offsets
        return Enclosure(
            units.centres * self.factors + self.offsets,
            units.slopes * self.factors,
            units.remainders * np.abs(self.factors) + rounding,
            np.minimum(*ends) - rounding,
            np.maximum(*ends) + rounding,
        )


@dataclass(frozen=True, eq=False)
class Activation:
    """A function of each unit, which is replaced by its chord over the unit's range.

    Attributes
    ----------
    kinks
        Where its slope jumps.
    curvature
        The largest size of its second derivative between them.
    monotone
    """

    function: Callable[[Floats], Floats]
    kinks: tuple[Floats | float, ...] = ()
    curvature: Floats | float = 0.0
    monotone: bool = True

    def __call__(self, units: Enclosure, precision: float) -> Enclosure:
        widths = units.high - units.low
        places = [units.low, units.high, *(np.clip(kink, units.low, units.high) for kink in self.kinks)]
        values = [self.function(place) for place in places]
        chords = np.divide(values[1] - values[0], widths, out=np.zeros(widths.shape), where=widths > 0)
        bend = self.curvature * widths**2 / 8
        low = np.minimum.reduce(values) - bend * (not self.monotone)
        high = np.maximum.reduce(values) + bend * (not self.monotone)
        gaps = [value - chords * place for value, place in zip(values, places, strict=True)]
        least = np.minimum.reduce(gaps) - bend
        most = np.maximum.reduce(gaps) + bend
        # Over a wide range, a constant is closer than the chord.
        flat = most - least > high - low
        chords[flat] = 0.0
        least[flat] = low[flat]
        most[flat] = high[flat]

        # A smooth function may be computed as a difference of numbers near 1.
        rounding = _FEW_ROUNDINGS * precision * (np.maximum(-low, high) + np.asarray(self.curvature))
        remainders = np.abs(chords) * (units.remainders + precision * units.sizes) + (most - least) / 2 + rounding
        centres = chords * units.centres + (least + most) / 2
        return Enclosure(centres, chords * units.slopes, remainders, low - rounding, high + rounding)


def _leaky(slope: float, values: Floats) -> Floats:
    return np.where(values > 0, values, slope * values)


def _elu(alpha: float, values: Floats) -> Floats:
    return np.where(values > 0, values, alpha * np.expm1(values.clip(max=0.0)))


def _sigmoid(values: Floats) -> Floats:
    result: Floats = (1 + np.tanh(values / 2)) / 2
    return result


def _silu(values: Floats) -> Floats:
    return values * _sigmoid(values)


def _clip(low: Floats | float, high: Floats | float, values: Floats) -> Floats:
    return np.minimum(np.maximum(values, low), high)


def _sine_of_some(which: Floats, values: Floats) -> Floats:
    return np.where(which, np.sin(values), values)


# Each curvature is the largest size of the second derivative, rounded up: 4/3^1.5, 1/(6·√3) and 1/2.
TANH = Activation(np.tanh, curvature=0.77)
SIGMOID = Activation(_sigmoid, curvature=0.097)
SILU = Activation(_silu, curvature=0.5, monotone=False)
RELU = Activation(partial(np.maximum, 0.0), kinks=(0.0,))


def leaky_relu(negative_slope: float = 0.01) -> Activation:
    return Activation(partial(_leaky, negative_slope), kinks=(0.0,))


def elu(alpha: float = 1.0) -> Activation:
    return Activation(partial(_elu, alpha), kinks=(0.0,), curvature=abs(alpha))


def clip(low: Floats | float, high: Floats | float) -> Activation:
    return Activation(partial(_clip, low, high), kinks=(low, high))


def cosines_and_sines(angles: Angles) -> list[Layer]:
    """The layers that turn states with angles back into observations."""
    columns = np.arange(angles.columns)
    copies = np.eye(angles.sources.max() + 1)[:, angles.sources]
    circular = np.isin(columns, [angles.cosines, angles.sines]).astype(np.float64)
    # A cosine is the sine of a quarter turn more.
    phases = np.isin(columns, angles.cosines) * np.pi / 2
    return [Dense(copies, phases), Activation(partial(_sine_of_some, circular), curvature=circular, monotone=False)]
