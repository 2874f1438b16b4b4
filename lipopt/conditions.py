"""What a function class says about Q, in the terms that solvers read.

A class is a list of conditions. Each says that Q, less an optional baseline, obeys one rule.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lipopt.arrays import Floats
from lipopt.errors import InputError
from lipopt.points import Displacement, PointFunction, Points


class Rule(ABC):
    """A property of a function, such as a limit on its slope."""

    @abstractmethod
    def mirrored(self) -> "Rule":
        """The rule that −f obeys when f obeys this one."""

    def scaled(self, factor: float) -> "Rule":
        """The rule that factor · f obeys when f obeys this one."""
        raise InputError(f"A class with a {type(self).__name__} must scale itself.")

    def variation(self, points: Points, displacement: Displacement) -> Floats:
        """A bound on |E f(x + e) − f(x)| at each point, (m,) or (1,). It is infinite without a modulus."""
        return np.full(1, np.inf)


@dataclass(frozen=True)
class Baseline:
    """A known function that is subtracted from Q, with the rules that it obeys itself."""

    function: PointFunction
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True)
class Condition:
    """Q − `offset` obeys `rule`, where the offset is `sign` times the sum of the baselines."""

    rule: Rule
    baselines: tuple[Baseline, ...] = ()
    sign: float = 1.0

    def offset(self, points: Points) -> Floats | float:
        """The offset at each point, (m,), or 0.0 without a baseline."""
        if not self.baselines:
            return 0.0
        return self.sign * sum(points.column(baseline.function) for baseline in self.baselines)

    def mirrored(self) -> "Condition":
        return Condition(self.rule.mirrored(), self.baselines, -self.sign if self.baselines else 1.0)

    def variation(self, points: Points, displacement: Displacement) -> Floats:
        """A bound on |E Q(x + e) − Q(x)| at each point, (m,) or (1,)."""
        bound = self.rule.variation(points, displacement)
        for baseline in self.baselines:
            bound = bound + least([rule.variation(points, displacement) for rule in baseline.rules])
        return bound


def least(bounds: list[Floats]) -> Floats:
    """The pointwise best of several upper bounds, and infinite if there are none."""
    best = np.full(1, np.inf)
    for bound in bounds:
        best = np.minimum(best, bound)
    return best
