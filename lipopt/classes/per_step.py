"""One class for each step of a finite horizon."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lipopt._utils.validation import assign
from lipopt.classes.base import FunctionClass, Setting
from lipopt.classes.system import LipschitzSystem
from lipopt.classes.system_slopes import SystemSlopes
from lipopt.errors import InputError
from lipopt.geometry.metrics import Metric
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition, Rule
from lipopt.rules.constraints import Pinned
from lipopt.rules.smooth import Curvature


@dataclass(frozen=True)
class PerStep(FunctionClass):
    """Q at step t belongs to `classes[t]`. A list in place of a `function_class` stands for this.

    The first class is for the whole return, and the last for the last reward alone. They can differ in their
    constants, their `Known` facts and, but for `Smooth`, their metrics. They must be of one kind, so that one
    solver takes them all.
    """

    classes: Sequence[FunctionClass]

    def __post_init__(self) -> None:
        classes = tuple(self.classes) if isinstance(self.classes, Sequence) else ()
        if not classes or not all(isinstance(each, FunctionClass) for each in classes):
            raise InputError(f"PerStep needs a list with a function class for each step, not {self.classes!r}.")
        if any(isinstance(part, LipschitzSystem | SystemSlopes) for each in classes for part in each.parts()):
            raise InputError("Constants of the system hold at every step, so they cannot be the class of one.")
        assign(self, classes=classes)

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        if setting.steps_left is None:
            raise InputError("A class for each step needs a FiniteHorizon problem.")
        if (horizon := setting.time + setting.steps_left) != len(self.classes):
            raise InputError(
                f"There are {len(self.classes)} classes for a horizon of {horizon}. Give one for each step."
            )
        own = self.classes[setting.time].conditions(setting)
        if setting.time:
            return own
        # Solvers are chosen by the first step, so it must show everything that a later one has.
        steps = [each.conditions(setting.at(time)) for time, each in enumerate(self.classes)]
        for time, conditions in enumerate(steps):
            if _kind(conditions) != _kind(own):
                raise InputError(
                    f"The classes of steps 0 and {time} are of different kinds: {self.classes[0]!r} and "
                    f"{self.classes[time]!r}. Give every step the same parts, with constants of its own."
                )
        if _has_facts(own) or not any(map(_has_facts, steps)):
            return own
        nowhere = Points.of(setting.data.states[:0], setting.data.actions[:0])
        return (*own, Condition(Pinned(nowhere, np.zeros(0), np.zeros(0))))

    def metric_for(self, setting: Setting) -> Metric:
        return self.classes[setting.time].metric_for(setting)

    def describe(self, setting: Setting) -> str:
        first, last = (self.classes[time].describe(setting.at(time)) for time in (0, len(self.classes) - 1))
        return f"each step's Q has its own class: at the first {first}, and at the last {last}"

    def _scaled(self, factor: float) -> "PerStep":
        scaled = [each.scaled(factor) for each in self.classes]
        return self if all(new is old for new, old in zip(scaled, self.classes, strict=True)) else PerStep(scaled)


def _has_facts(conditions: tuple[Condition, ...]) -> bool:
    return any(each.rule.is_fact for each in conditions)


def _kind(conditions: tuple[Condition, ...]) -> list[tuple[object, ...]]:
    """All that the choice of a solver, and of a way to run it, depends on."""
    rules = [(each.rule, bool(each.baselines)) for each in conditions if not each.rule.is_fact]
    return [
        (type(rule), rule.obeys_triangle, rule.is_local, rule.thread_safe, shifted, _smooth_metric(rule))
        for rule, shifted in rules
    ]


def _smooth_metric(rule: Rule) -> Metric | None:
    return rule.metric if isinstance(rule, Curvature) else None
