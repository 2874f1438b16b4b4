"""A Q function that attains a bound."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats, Indices
from lipopt.results.report import Report, Table, coordinate_columns


@dataclass(frozen=True, eq=False, repr=False)
class Extremal(Report):
    """A Q that attains one side's bound. Call it as `q(states, actions, time=0)`.

    It meets the Bellman rows as the program holds them: from both sides under equality, and otherwise from the one
    that limits this bound.

    Attributes
    ----------
    value
        The return that it gives, with the slack of the initial states. It is the bound, to the solver's tolerance.
    states : (N, ds)
    actions : (N, da)
    steps, values : (N,)
        The distinct anchors, queries and known points of each step, and Q there. It is infinite where it is free.
    in_class
        Whether it meets every constraint that the class puts on those points, and not just those of a relaxation.
    """

    side: str
    value: float
    states: Floats
    actions: Floats
    steps: Indices
    values: Floats
    in_class: bool
    _evaluate: Callable[[ArrayLike, ArrayLike, int], Floats]

    def __call__(self, states: ArrayLike, actions: ArrayLike, time: int = 0) -> Floats:
        """Q at states (m, ds) and actions (m, da), (m,). `time` is the step of a finite horizon."""
        return self._evaluate(states, actions, time)

    def _headline(self) -> str:
        return f"This Q attains the {self.side} bound, with a return of {self.value:.6g}."

    def _notes(self) -> list[str]:
        relaxed = 'note: it is extremal for the envelope. LP("points") gives one that meets every row of the class'
        return [] if self.in_class else [relaxed]

    def _columns(self) -> Table:
        steps = {"step": self.steps} if np.any(self.steps) else {}
        pairs = coordinate_columns("state", self.states) | coordinate_columns("action", self.actions)
        return steps | pairs | {"q": self.values}
