"""What a policy can do anywhere in a box of states."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices
from lipopt.errors import InputError


class PossibleActions(NamedTuple):
    """Boxes of actions, each belonging to one box of states, with limits on their probabilities.

    At every state of a box, the policy is a mixture of distributions on that box's action boxes, with weights
    within the limits.

    Attributes
    ----------
    owners : (b,)
        The box of states that each entry belongs to, in ascending order. Every box has at least one.
    low, high : (b, da)
        They are equal for a single action, such as a label.
    least, most : (b,)
    """

    owners: Indices
    low: Floats
    high: Floats
    least: Floats
    most: Floats

    def checked(self, action_dims: int) -> "PossibleActions":
        if self.low.shape[1] != action_dims:
            raise InputError(
                f"Logged actions have {action_dims} coordinates, but the policy's have {self.low.shape[1]}."
            )
        return self

    @staticmethod
    def within(low: Floats, high: Floats) -> "PossibleActions":
        """One box of actions for each box of states, from corners (m, da)."""
        return PossibleActions(np.arange(len(low)), low, high, np.zeros(len(low)), np.ones(len(low)))

    @staticmethod
    def among(actions: Floats, least: Floats, most: Floats) -> "PossibleActions":
        """A list of `actions` (labels, da), whose probabilities on each box lie between two arrays (m, labels)."""
        owners, labels = np.nonzero(most > 0)
        return PossibleActions(owners, actions[labels], actions[labels], least[owners, labels], most[owners, labels])

    @staticmethod
    def top_scoring(actions: Floats, low: Floats, high: Floats) -> "PossibleActions":
        """Those of `actions` (labels, da) that can be the first with the top score, given its limits (m, labels)."""
        nothing = np.full((len(low), 1), -np.inf)
        earlier = np.maximum.accumulate(np.hstack([nothing, low[:, :-1]]), axis=1)
        possible = (high > earlier) & (high >= low.max(axis=1, keepdims=True))
        return PossibleActions.among(actions, np.zeros(low.shape), possible.astype(np.float64))


OnBoxes = Callable[[Floats, Floats], PossibleActions | None]
"""What a policy can do on boxes with corners (m, ds), or None where its Lipschitz constant has to say."""


def centres_of(low: Floats, high: Floats) -> Floats:
    """The centres of boxes with corners (m, d)."""
    return low + (high - low) / 2


def largest_change(slopes: float | Floats, low: Floats, high: Floats, outputs: int) -> Floats:
    """How far a function can be from its value at the centre of each box with corners (m, ds).

    `slopes` is a Euclidean constant, which gives shape (m, 1), or the largest size of each partial slope,
    (outputs, ds), which gives (m, outputs).
    """
    centres = centres_of(low, high)
    reach = np.maximum(high - centres, centres - low)
    if isinstance(slopes, np.ndarray):
        if slopes.shape != (outputs, low.shape[1]):
            raise InputError(
                f"The policy's lipschitz must be one number, or an array of shape {(outputs, low.shape[1])} with a "
                f"slope for each output and state coordinate, not of shape {slopes.shape}."
            )
        change = np.einsum("mj,oj->mo", reach, slopes)
    else:
        change = slopes * np.hypot.reduce(reach, axis=1, keepdims=True)
    rounded_up: Floats = change * (1 + (low.shape[1] + 4) * EPSILON)
    return rounded_up


def widened(values: Floats, change: Floats) -> tuple[Floats, Floats]:
    """`values` ∓ `change`, rounded outward. A value that cannot change stays exact."""
    margin = change + 2 * EPSILON * (np.abs(values) + change) * (change > 0)
    return values - margin, values + margin
