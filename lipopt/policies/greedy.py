"""Policies that take the action with the top score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, frozen
from lipopt._utils.validation import as_matrix, assign
from lipopt.errors import InputError
from lipopt.policies.base import Policy, Queries, as_slopes, call_repeatably, column_actions
from lipopt.policies.possible import PossibleActions, centres_of, largest_change, widened


@dataclass(frozen=True, eq=False, init=False)
class Greedy(Policy):
    """The first of the actions with the top score. It can jump, so the policy itself has no Lipschitz constant.

    Parameters
    ----------
    scores
        A function from states (m, ds) to scores (m, labels).
    lipschitz : float or (labels, ds), optional
        A Euclidean constant of every score, or the largest size of each score's slope along each coordinate.
        `SystemSlopes` needs it.
    actions : (labels, da) or (labels,), optional
        The action of each column. By default column j is the label j.
    """

    scores: Callable[[Floats], Any]
    score_slopes: float | Floats | None
    actions: Floats | None

    def __init__(
        self, scores: Callable[[Floats], Any], lipschitz: ArrayLike | None = None, actions: ArrayLike | None = None
    ) -> None:
        assign(
            self,
            scores=scores,
            lipschitz=None,
            score_slopes=None if lipschitz is None else as_slopes("the scores' lipschitz constant", lipschitz),
            actions=None if actions is None else frozen(as_matrix("actions", actions)),
        )
        self._check(scores=scores)

    @property
    def deterministic(self) -> bool:
        return True

    def queries(self, states: Floats, action_dims: int) -> Queries:
        scores, actions = self._scored(states, action_dims)
        return Queries.evenly(states, actions[scores.argmax(axis=1), None], np.ones(1))

    def possible_actions(self, low: Floats, high: Floats, action_dims: int) -> PossibleActions:
        if self.score_slopes is None:
            self._refuse_boxes("Give the constant of its scores, as in Greedy(scores, lipschitz=2.0).")
        scores, actions = self._scored(centres_of(low, high), action_dims)
        change = largest_change(self.score_slopes, low, high, len(actions))
        return PossibleActions.top_scoring(actions, *widened(scores, change))

    def _scored(self, states: Floats, action_dims: int) -> tuple[Floats, Floats]:
        columns = None if self.actions is None else len(self.actions)
        scores = call_repeatably("the policy's scores", self.scores, states, columns)
        if columns is None and scores.shape[1] == 1:
            raise InputError(
                "Greedy's scores have one column, so it would always take label 0. Give a score for each label: "
                "for a threshold on x, np.column_stack([-x, x])."
            )
        return scores, column_actions(self, self.actions, scores.shape[1], action_dims)
