"""The base of every function class, and intersections of classes."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import is_, or_

from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_constant, assign
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.geometry.metrics import UNDIRECTED, Metric, MetricLike, as_metric, default_metric
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition, Rule
from lipopt.rules.constraints import Constrained, Constraints, Rows
from lipopt.rules.pairwise import FunctionCost


@dataclass(frozen=True)
class Setting:
    """What a class may need to know about the problem, for one Q function.

    `steps_left` is N for Q_N, and None when discounted. `time` is the step at which Q_N applies.
    """

    data: Transitions
    gamma: float
    policy_lipschitz: float | None
    reward_range: tuple[float, float]
    steps_left: int | None = None
    time: int = 0

    def at(self, time: int) -> "Setting":
        """The same for another step of the horizon."""
        return replace(self, time=time, steps_left=self.steps_left and self.steps_left + self.time - time)


class FunctionClass:
    """A set of functions that is assumed to hold the policy's Q, or every Q_N of a finite horizon.

    A subclass writes one method: `costs`, for a class that limits differences between two points and so gets the
    fast solver, or `rows`, for any linear constraints on Q's values. Either describes Q itself, and serves both
    sides and both kinds of problem.
    """

    def costs(self, x: Floats, y: Floats) -> ArrayLike:
        """The largest possible Q(x_k) − Q(y_j), shape (m, n), for joined points x (m, d) and y (n, d).

        It can be asymmetric, and +inf where nothing is known.
        """
        raise NotImplementedError

    def rows(self, points: Floats) -> Rows:
        """Linear constraints that every function of the class meets at the distinct joined `points`, (N, d)."""
        raise NotImplementedError

    def _checked_rows(self, points: Points) -> Constraints:
        return Constraints.of(f"{type(self).__name__}.rows", self.rows(points.joined), len(points))

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        """What the class says about one Q function."""
        rules: list[Rule] = []
        if type(self).costs is not FunctionClass.costs:
            rules.append(FunctionCost(self.costs))
        if type(self).rows is not FunctionClass.rows:
            rules.append(Constrained("rows", self._checked_rows))
        if not rules:
            raise InputError(f"{type(self).__name__} must define a method costs(x, y) or rows(points).")
        return tuple(map(Condition, rules))

    def metric_for(self, setting: Setting) -> Metric:
        """The metric in which the class measures distances."""
        return default_metric(setting.data)

    def describe(self, setting: Setting) -> str:
        """The assumption, as a phrase for the summary."""
        return f"Q belongs to {type(self).__name__}"

    @property
    def estimated(self) -> bool:
        """Whether the class was fitted to a log, so that no result that rests on it is guaranteed."""
        return False

    def parts(self) -> tuple["FunctionClass", ...]:
        """The classes that Q itself is assumed to belong to."""
        return (self,)

    def scaled(self, factor: float) -> "FunctionClass":
        """This class with its constants multiplied by `factor`. Facts, such as `Known` or Q ≥ 1, stay as they are."""
        return self._scaled(as_constant("the scale", factor))

    def _scaled(self, factor: float) -> "FunctionClass":
        return _Scaled(self, factor)

    def __and__(self, other: "FunctionClass") -> "FunctionClass":
        if not isinstance(other, FunctionClass):
            return NotImplemented
        return Intersection(self.parts() + other.parts())


class MetricClass(FunctionClass):
    """A class whose `metric` field defaults to the data's own metric."""

    metric: MetricLike | None

    def __post_init__(self) -> None:
        if self.metric is not None:
            assign(self, metric=as_metric(self.metric))

    def metric_for(self, setting: Setting) -> Metric:
        return default_metric(setting.data) if self.metric is None else as_metric(self.metric)


@dataclass(frozen=True)
class _Scaled(FunctionClass):
    inner: FunctionClass
    factor: float

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        return tuple(replace(each, rule=each.rule.scaled(self.factor)) for each in self.inner.conditions(setting))

    def metric_for(self, setting: Setting) -> Metric:
        return self.inner.metric_for(setting)

    def describe(self, setting: Setting) -> str:
        return f"{self.inner.describe(setting)}, with its constants scaled by {self.factor:g}"


@dataclass(frozen=True, repr=False)
class Intersection(FunctionClass):
    """The functions in every one of `members`. Write it as `a & b`."""

    members: tuple[FunctionClass, ...]

    def parts(self) -> tuple[FunctionClass, ...]:
        return self.members

    def conditions(self, setting: Setting) -> tuple[Condition, ...]:
        conditions = [condition for member in self.members for condition in member.conditions(setting)]
        merged = [_with_directions(condition, conditions) for condition in conditions]
        return tuple(each for index, each in enumerate(merged) if each not in merged[:index])

    def metric_for(self, setting: Setting) -> Metric:
        default = default_metric(setting.data)
        metrics = (member.metric_for(setting) for member in self.members)
        return next((metric for metric in metrics if metric != default), default)

    def describe(self, setting: Setting) -> str:
        return "; and ".join(member.describe(setting) for member in self.members)

    def _scaled(self, factor: float) -> FunctionClass:
        members = tuple(member.scaled(factor) for member in self.members)
        return self if all(map(is_, members, self.members)) else Intersection(members)

    def __repr__(self) -> str:
        return " & ".join(map(repr, self.members))


def _with_directions(condition: Condition, conditions: list[Condition]) -> Condition:
    """Let a cost skip the moves that a monotone partner makes free."""
    known = (other.rule.monotone_in for other in conditions if other.baselines == condition.baselines)
    return replace(condition, rule=condition.rule.skipping(reduce(or_, known, UNDIRECTED)))
