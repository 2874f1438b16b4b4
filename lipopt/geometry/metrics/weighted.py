"""The norms that users name: weights and periods on the points' own coordinates."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_constant, as_constants, assign, per_coordinate
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.geometry.metrics.base import Metric
from lipopt.geometry.metrics.norms import Norm, centred
from lipopt.geometry.points import Points

Periods = Sequence[float | None]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class WeightedNorm(Norm):
    """A norm of the offset between two points.

    Parameters
    ----------
    weights
        What each coordinate's offset is multiplied by. A zero says that Q does not depend on that coordinate.
    periods
        One entry for each coordinate: its period in its own units, or None. An offset goes the shorter way round.
    """

    weights: Floats | None
    periods: tuple[float | None, ...] | None

    built_in = True

    def __init__(self, weights: ArrayLike | None = None, periods: Periods | None = None) -> None:
        assign(self, weights=None if weights is None else as_constants("weights", weights))
        assign(self, periods=None if periods is None else _as_periods(periods))

    @classmethod
    def standardized(cls, data: Transitions, **options: Any) -> Self:
        """Weigh each coordinate by one over its standard deviation in `data`, or by 1 if it never varies.

        `options`, such as `periods`, go to the metric. A periodic coordinate deviates from its mean direction.
        """
        points = Points.of(data.states, data.actions)
        plain = cls(**options)
        columns = plain.coordinates(points)[:, : cls._weighed(points)].copy()
        periods = plain.cycles(points)
        for c in plain.periodic:
            turns = np.exp(2j * np.pi * columns[:, c] / periods[c])
            middle = np.angle(turns.mean()) / (2 * np.pi) * periods[c]
            columns[:, c] = centred(columns[:, c] - middle, periods[c])
        return cls(1 / np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0), **options)

    @staticmethod
    def _weighed(points: Points) -> int:
        """The number of leading coordinates that take a weight."""
        return points.dims

    @property
    def unweighted(self) -> bool:
        return self.weights is None

    def scales(self, points: Points) -> Floats:
        count = self._weighed(points)
        return np.ones(count) if self.weights is None else per_coordinate("weights", self.weights, count)

    @property
    def periodic(self) -> tuple[int, ...]:
        return tuple(c for c, period in enumerate(self.periods or ()) if period is not None)

    def cycles(self, points: Points) -> Floats:
        cycles = np.full(points.dims, np.inf)
        if self.periods is not None:
            count = self._weighed(points)
            if len(self.periods) not in (count, points.dims) or max(self.periodic, default=0) >= count:
                whose = "the state and the action" if count == points.dims else "the state (labels have no period)"
                raise InputError(
                    f"periods needs one entry for each of the {count} coordinates of {whose}, with None where there "
                    f"is no period, not {list(self.periods)}."
                )
            cycles[: len(self.periods)] = [period or np.inf for period in self.periods]
        return cycles

    def coordinates(self, points: Points) -> Floats:
        return points.joined if self.periods is None else points.column(self._within_one_period)

    def _within_one_period(self, points: Points) -> Floats:
        periods = self.cycles(points)
        coordinates = points.joined.copy()
        for c in self.periodic:
            coordinates[:, c] = centred(coordinates[:, c], periods[c])
        return coordinates

    def unrolled(self) -> Self:
        """The same norm without its periods, in which no two points are nearer."""
        straight = copy.copy(self)
        assign(straight, periods=None)
        return straight

    def agrees_along_axes(self, other: Metric) -> bool:
        return isinstance(other, WeightedNorm) and self._axes() == other._axes()

    def _axes(self) -> tuple[bool, bytes | None]:
        return isinstance(self, PerAction), None if self.weights is None else self.weights.tobytes()

    def _identity(self) -> tuple[object, ...]:
        return type(self), self.order, self._axes(), self.periods

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WeightedNorm) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _arguments(self) -> list[str]:
        given = {"weights": self.weights, "periods": self.periods}
        return [f"{name}=[{_abridged(list(values))}]" for name, values in given.items() if values is not None]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"


def _abridged(values: list[Any]) -> str:
    shown = ["None" if value is None else f"{value:.4g}" for value in values[:8]]
    return ", ".join(shown + ["..."] * (len(values) > 8))


def _as_periods(periods: Periods) -> tuple[float | None, ...]:
    if not np.iterable(periods):
        raise InputError(f"periods needs one entry for each coordinate, as in [6.28, None, None], not {periods!r}.")
    checked = tuple(None if period in (None, math.inf) else as_constant("a period", period) for period in periods)
    if 0 in checked:
        raise InputError("A period must be positive. Give None for a coordinate that has none.")
    return checked


class Euclidean(WeightedNorm):
    """‖w ∘ (x − x')‖₂ on the state and action joined. `weights` and `periods` have ds + da entries."""


class Manhattan(WeightedNorm):
    """Σ w |x − x'| on the state and action joined. `weights` and `periods` have ds + da entries."""

    order = 1.0


class Chebyshev(WeightedNorm):
    """max w |x − x'| on the state and action joined. `weights` and `periods` have ds + da entries."""

    order = math.inf


class SumOfNorms(WeightedNorm):
    """‖s − s'‖₂ + ‖a − a'‖₂, Fonteneau's distance. `weights` and `periods` have ds + da entries."""

    def blocks(self, points: Points) -> tuple[slice, ...]:
        return slice(0, points.state_dims), slice(points.state_dims, points.dims)


class PerAction(WeightedNorm):
    """‖s − s'‖ for the same action label, and infinite between labels. `weights` and `periods` have ds entries.

    `order` is that of the norm on states: 2, 1 as in `Manhattan`, or `math.inf` as in `Chebyshev`.
    """

    def __init__(self, weights: ArrayLike | None = None, periods: Periods | None = None, order: float = 2) -> None:
        super().__init__(weights, periods)
        if order not in (1, 2, math.inf):
            raise InputError(f"order must be 1, 2 or math.inf, not {order!r}.")
        assign(self, order=float(order))

    def _arguments(self) -> list[str]:
        return super()._arguments() + [f"order={self.order:g}"] * (self.order != 2)

    @staticmethod
    def _weighed(points: Points) -> int:
        return points.state_dims

    @property
    def unweighted(self) -> bool:
        return False

    def scales(self, points: Points) -> Floats:
        return np.append(super().scales(points), np.full(points.dims - points.state_dims, np.inf))

    @property
    def modulus_remedy(self) -> str:
        return (
            "PerAction never compares two action labels. If actions are numbers, give the data "
            "discrete_actions=False, or the class another metric. A random choice of labels is a Categorical policy."
        )


def default_metric(data: Transitions) -> Metric:
    """`PerAction` where actions are labels, else `Euclidean`."""
    return PerAction() if data.discrete_actions else Euclidean()
