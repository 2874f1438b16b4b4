"""Policies that draw from a finite set of actions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, frozen
from lipopt._utils.validation import as_matrix, assign
from lipopt.errors import InputError
from lipopt.geometry.points import Points
from lipopt.policies.base import Policy, Queries, call_repeatably, column_actions
from lipopt.policies.possible import OnBoxes, PossibleActions, centres_of, largest_change, widened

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
    on_boxes
        As in `Deterministic`.
    """

    probabilities: Callable[[Floats], Any]
    actions: ArrayLike | None = None
    lipschitz: float | None = None
    on_boxes: OnBoxes | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        self._check(probabilities=self.probabilities)
        if self.actions is not None:
            assign(self, actions=frozen(as_matrix("actions", self.actions)))

    def queries(self, states: Floats, action_dims: int) -> Queries:
        chances, actions = self._distribution(states, action_dims)
        owners, labels = np.nonzero(chances)
        return Queries(Points.of(states[owners], actions[labels]), owners, chances[owners, labels], len(states))

    def turn_from(self, states: Floats, action_dims: int) -> Callable[[Floats], Floats]:
        chances, actions = self._distribution(states, action_dims)

        def turn_to(moved: Floats) -> Floats:
            switched = np.abs(self._distribution(moved, action_dims)[0] - chances).sum(axis=1) / 2
            return np.outer(switched, np.ptp(actions, axis=0))

        return turn_to

    def possible_actions(self, low: Floats, high: Floats, action_dims: int) -> PossibleActions:
        if self.on_boxes is not None and (possible := self.on_boxes(low, high)) is not None:
            return possible.checked(action_dims)
        if self.lipschitz is None:
            self._refuse_boxes("Give its Wasserstein constant, as in Categorical(probabilities, lipschitz=0.5).")
        chances, actions = self._distribution(centres_of(low, high), action_dims)
        # Probability that an action gains or loses must travel at least as far as the next action.
        distances = np.hypot.reduce(np.abs(actions[:, None] - actions), axis=2)
        np.fill_diagonal(distances, np.inf)
        nearest = distances.min(axis=1)
        moved = largest_change(self.lipschitz, low, high, 1)
        least, most = widened(chances, np.divide(moved, nearest, out=np.ones(chances.shape), where=nearest > 0))
        return PossibleActions.among(actions, least.clip(min=0.0), most.clip(max=1.0))

    def _distribution(self, states: Floats, action_dims: int) -> tuple[Floats, Floats]:
        """The probabilities (m, labels), scaled to sum to 1, and the action of each column."""
        columns = None if self.actions is None else len(np.asarray(self.actions))
        chances = call_repeatably("the policy's probabilities", self.probabilities, states, columns)
        actions = column_actions(self, self.actions, chances.shape[1], action_dims)
        sums = chances.sum(axis=1)
        if (odd := np.flatnonzero((np.abs(sums - 1) > _SUM_ROUNDING) | (chances < 0).any(axis=1))).size:
            raise InputError(
                f"The policy's probabilities must sum to 1, with none negative, but in row {odd[0]} they are "
                f"{chances[odd[0]]}, which sum to {sums[odd[0]]:.8g}."
            )
        return chances / sums[:, None], actions
