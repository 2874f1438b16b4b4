"""Policies that draw from a finite set of actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, frozen
from lipopt._utils.validation import as_matrix, assign
from lipopt.errors import InputError
from lipopt.geometry.points import Points
from lipopt.policies.base import Policy, Queries, call_repeatably

# A single-precision softmax sums to 1 about this well.
_SUM_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Categorical(Policy):
    """A distribution over finitely many actions. Its expectation is taken exactly.

    Parameters
    ----------
    probabilities
        A function from states (m, ds) to probabilities (m, labels).
    actions : (labels, da) or (labels,), optional
        The action of each column. By default column j is the label j.
    lipschitz
        The policy's constant in the Wasserstein-1 distance.
    """

    probabilities: Callable[[Floats], Any]
    actions: ArrayLike | None = None
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        self._check(probabilities=self.probabilities)
        if self.actions is not None:
            assign(self, actions=frozen(as_matrix("actions", self.actions)))

    def queries(self, states: Floats, action_dims: int) -> Queries:
        listed = None if self.actions is None else np.asarray(self.actions, dtype=np.float64)
        chances = call_repeatably(
            "the policy's probabilities", self.probabilities, states, None if listed is None else len(listed)
        )
        actions = np.arange(chances.shape[1], dtype=np.float64)[:, None] if listed is None else listed
        if actions.shape[1] != action_dims:
            raise InputError(
                f"Logged actions have {action_dims} coordinates, but the policy's have {actions.shape[1]}. "
                "Give Categorical the action of each column, with actions=."
            )
        sums = chances.sum(axis=1)
        if (odd := np.flatnonzero((np.abs(sums - 1) > _SUM_ROUNDING) | (chances < 0).any(axis=1))).size:
            raise InputError(
                f"The policy's probabilities must sum to 1, with none negative, but in row {odd[0]} they are "
                f"{chances[odd[0]]}, which sum to {sums[odd[0]]:.8g}."
            )
        owners, labels = np.nonzero(chances)
        weights = chances[owners, labels] / sums[owners]
        return Queries(Points.of(states[owners], actions[labels]), owners, weights, len(states))
