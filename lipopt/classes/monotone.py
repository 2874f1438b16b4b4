"""Functions that rise or fall along chosen coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lipopt._utils.validation import as_count, assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.errors import InputError
from lipopt.geometry.metrics import Directions, Euclidean
from lipopt.rules.base import Condition
from lipopt.rules.pairwise import MetricCost


@dataclass(frozen=True)
class Monotone(FunctionClass):
    """Q never falls along the `increasing` coordinates, and never rises along the `decreasing` ones.

    Coordinates count from 0 through the state and then the action. The claim covers the whole box
    around the data. Alone, it compares only points that agree in every other coordinate, so it is
    mostly used as `Monotone(...) & Lipschitz(...)`.
    """

    increasing: Sequence[int] = ()
    decreasing: Sequence[int] = ()

    def __post_init__(self) -> None:
        for name in ("increasing", "decreasing"):
            given = getattr(self, name)
            coordinates = given if np.iterable(given) else [given]
            listed = (as_count(f"a coordinate in {name}", each, 0) for each in coordinates)
            assign(self, **{name: tuple(sorted(set(listed)))})
        if not self.increasing and not self.decreasing:
            raise InputError("Monotone needs at least one coordinate, in increasing= or decreasing=.")

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        dims = setting.data.states.shape[1] + setting.data.actions.shape[1]
        if (last := max([*self.increasing, *self.decreasing])) >= dims:
            raise InputError(f"Monotone names coordinate {last}, but states and actions have 0 to {dims - 1}.")
        directions = Directions(frozenset(self.increasing), frozenset(self.decreasing))
        return (Condition(MetricCost(Euclidean(), (math.inf, math.inf), directions=directions)),)

    def describe(self, setting: Setting) -> str:
        sides = {"increasing": self.increasing, "decreasing": self.decreasing}
        return "Q is " + " and ".join(f"{name} in coordinates {list(each)}" for name, each in sides.items() if each)

    def _scaled(self, factor: float) -> "Monotone":
        return self
