"""Facts about Q at given points."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, frozen
from lipopt._utils.validation import as_column, as_floats, as_matrix, assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition
from lipopt.rules.constraints import Pinned


@dataclass(frozen=True, eq=False, repr=False)
class Known(FunctionClass):
    """`lower` ≤ Q ≤ `upper` at the given points, which need not be in the log. Scaling leaves it alone.

    Join it with a class that carries these values to other points, as in `Lipschitz(2.0) & Known(...)`.

    Parameters
    ----------
    states : (k, ds)
    actions : (k, da) or (k,)
    lower, upper : float or (k,)
        Either can be infinite. For a finite horizon they hold at every step; `PerStep` can tie them to one.
    """

    states: Any
    actions: Any
    lower: ArrayLike = -np.inf
    upper: ArrayLike = np.inf

    def __post_init__(self) -> None:
        for name in ("states", "actions", "lower", "upper"):
            given = getattr(self, name)
            numbers = frozen(as_floats(f"Known's {name}", given))
            # A table keeps its names, by which the log puts its columns in order.
            assign(self, **{name: copy.deepcopy(given) if name == "states" and hasattr(given, "iloc") else numbers})
        if not np.size(self.states):
            raise InputError("Known has no points. Give it at least one state and action.")

    @cached_property
    def _rules(self) -> dict[tuple[int, bytes], Pinned]:
        """One object for every step and scale, so that its points keep what is computed from them."""
        return {}

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        data = setting.data
        states = as_matrix("Known's states", data.layout.in_order(self.states), data.states.shape[1])
        actions = as_matrix("Known's actions", self.actions, data.actions.shape[1])
        if len(states) != len(actions):
            raise InputError(f"Known has {len(states)} states, but {len(actions)} actions.")
        lower = _limits("lower", self.lower, len(states))
        upper = _limits("upper", self.upper, len(states))
        if (odd := np.flatnonzero(~((lower <= upper) & (lower < np.inf) & (upper > -np.inf)))).size:
            raise InputError(
                f"Point {odd[0]} of Known has the limits ({lower[odd[0]]:g}, {upper[odd[0]]:g}), which nothing meets."
            )
        rule = Pinned(Points.of(states, actions), lower, upper)
        return (Condition(self._rules.setdefault((states.shape[1], states.tobytes()), rule)),)

    def describe(self, setting: Setting) -> str:
        count = np.size(self.actions) // setting.data.actions.shape[1]
        return f"Q lies within the given limits at {count:,} known point{'s' * (count != 1)}"

    def _scaled(self, factor: float) -> Self:
        return self

    def __repr__(self) -> str:
        parts = (self.states, self.actions, self.lower, self.upper)
        shown = (np.array2string(np.asarray(each), threshold=6, separator=", ") for each in parts)
        return f"Known({' '.join(', '.join(shown).split())})"


def _limits(name: str, given: ArrayLike, count: int) -> Floats:
    return frozen(as_column(f"Known's {name}", np.full(count, given) if np.ndim(given) == 0 else given, count))
