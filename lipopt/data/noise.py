"""Declared errors in the log."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_constant, as_constants, assign, per_coordinate


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Noise:
    """The largest error in each logged number, in the log's own units.

    Parameters
    ----------
    reward : float
    state, next_state : float or (ds,)
    action : float or (da,)
        One number bounds the error of every coordinate. For a random disturbance, give the largest
        difference between two outcomes of one step; the bounds are then on the expected return.
    """

    reward: float
    state: Floats
    action: Floats
    next_state: Floats

    def __init__(
        self,
        reward: float = 0.0,
        state: ArrayLike = 0.0,
        action: ArrayLike = 0.0,
        next_state: ArrayLike = 0.0,
    ) -> None:
        assign(
            self,
            reward=as_constant("the noise on rewards", reward),
            state=as_constants("the noise on states", state),
            action=as_constants("the noise on actions", action),
            next_state=as_constants("the noise on next states", next_state),
        )

    def fitted_to(self, state_dims: int, action_dims: int) -> "Noise":
        """The same noise, with one bound for each coordinate."""
        return Noise(
            self.reward,
            per_coordinate("the noise on states", self.state, state_dims),
            per_coordinate("the noise on actions", self.action, action_dims),
            per_coordinate("the noise on next states", self.next_state, state_dims),
        )

    def __add__(self, other: "Noise") -> "Noise":
        return self.combined(other, np.add)

    def or_larger(self, other: "Noise") -> "Noise":
        """The larger of the two errors in each column."""
        return self.combined(other, np.maximum)

    def not_covered_by(self, other: "Noise") -> "Noise":
        """These errors, in the columns where `other` allows less."""
        return self.combined(other, lambda own, covering: own * (own > covering))

    def combined(self, other: "Noise", combine: Callable[[Any, Any], Any]) -> "Noise":
        """`combine` of the two errors in each column."""
        return Noise(*(combine(getattr(self, field.name), getattr(other, field.name)) for field in fields(self)))

    def __bool__(self) -> bool:
        return any(np.any(getattr(self, field.name)) for field in fields(self))

    def __repr__(self) -> str:
        parts = []
        for field in fields(self):
            if (bounds := np.atleast_1d(getattr(self, field.name))).any():
                listed = f"[{', '.join(f'{bound:.3g}' for bound in bounds)}]"
                parts.append(f"{field.name}={listed if np.ptp(bounds) else f'{bounds[0]:.3g}'}")
        return f"Noise({', '.join(parts)})"
