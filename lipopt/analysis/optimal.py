"""How well any policy could do, and so how much a given one can be losing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import EPSILON, Floats, frozen
from lipopt._utils.validation import as_count, as_matrix
from lipopt.analysis.arguments import (
    ProblemOrLog,
    always,
    assumptions,
    from_solve,
    require_comparable,
    system_part,
    without_policy,
)
from lipopt.api import solve
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.problems import Problem, refuse_random
from lipopt.results.bounds import Bounds, Interval
from lipopt.results.report import Notice
from lipopt.results.summary import at_most, guarantee, outward
from lipopt.solvers.minplus.optimal_control import BestAction
from lipopt.system.build import build_system, require_room_for_queries


@dataclass(frozen=True, eq=False, repr=False)
class Regret(Notice):
    """A limit on how far a policy's return is below the optimal one. It holds as surely as the policy's bounds."""

    upper: float
    confidence: float | None
    estimated: bool

    def __float__(self) -> float:
        return self.upper

    def _headline(self) -> str:
        return f"No policy over these actions earns more than {at_most(self.upper)} above this one."

    def _notes(self) -> list[str]:
        return [f"holds: {guarantee(self.confidence, self.estimated)}, under the assumptions of both intervals"]


@dataclass(frozen=True, eq=False, repr=False)
class OptimalValue(Notice):
    """An interval that holds the best return of any policy over `actions` (labels, da)."""

    lower: float
    upper: float
    actions: Floats
    _bounds: Bounds

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def q_bounds(self, states: ArrayLike, actions: ArrayLike, time: int = 0) -> Interval:
        """Bounds on the optimal Q at states (m, ds) and actions (m, da). `time` is the step of a finite horizon."""
        return self._bounds.q_bounds(states, actions, time)

    def value_bounds(self, states: ArrayLike, time: int = 0) -> Interval:
        """Bounds on the optimal value at states (m, ds)."""
        layout = self._bounds.problem.data.layout
        at = as_matrix("states", layout.in_order(states), layout.size)
        count = len(self.actions)
        require_room_for_queries(len(at) * count, at.shape[1] + self.actions.shape[1])
        ends = self.q_bounds(np.repeat(at, count, axis=0), np.tile(self.actions, (len(at), 1)), time)
        return Interval(*(end.reshape(len(at), count).max(axis=1) for end in ends))

    def regret(self, policy: Bounds | Problem) -> Regret:
        """The most that a policy can be losing, from its bounds or its problem."""
        bounds = solve(policy) if isinstance(policy, Problem) else policy
        if not isinstance(bounds, Bounds):
            raise InputError(f"regret needs a policy's bounds or its problem, not {type(policy).__name__}.")
        from_solve("The policy's bounds", bounds)
        require_comparable(("The optimal value", "the policy"), self._bounds.problem, bounds.problem)
        most = max(0.0, math.nextafter(self.upper - bounds.lower, math.inf))
        return Regret(most, bounds.confidence, bounds.problem.estimated)

    def _headline(self) -> str:
        interval = outward(self.lower, self.upper)
        return f"The best return over {len(self.actions)} actions lies in {interval}, of width {self.width:.4g}."

    def _notes(self) -> list[str]:
        notes = [f"holds: guaranteed, assuming that {assumptions(self._bounds.problem)}"]
        if self.width == math.inf:
            notes.append(
                "note: some action is at no finite cost from any usable row, as when its label was never logged. "
                "A finite reward_range would make the bound finite"
            )
        return notes


def optimal_value_bounds(
    problem: ProblemOrLog,
    initial_states: ArrayLike | None = None,
    *,
    actions: int | ArrayLike | None = None,
    **arguments: Any,
) -> OptimalValue:
    """Bound the best return that any policy can get from a finite set of actions.

    Parameters
    ----------
    problem
        Its policy plays no part. Its class is used only if that is a `LipschitzSystem`: any other is a claim
        about one policy, so state one for the optimal Q with `function_class=`. Or a log, with the other
        arguments of `Discounted` or `FiniteHorizon` given here.
    actions : int, (labels,) or (labels, da)
        Every action that a policy may take, logged or not. A number k stands for the labels 0 to k − 1.
    initial_states, **arguments
        Replace the problem's own.

    Raises
    ------
    AssumptionError
        The data refute the class.
    """
    problem = without_policy(problem, initial_states, arguments | {"bellman": "auto"})
    refuse_random("optimal_value_bounds", problem, "Use compare on the policies that you have.")
    if "function_class" not in arguments:
        if not problem.system_constants:
            subject = "one step" if problem.system_slopes else "one policy's Q"
            raise InputError(
                f"{problem.function_class!r} is a claim about {subject}, not about the optimal Q. State a "
                "class for the optimal Q with function_class=, or give the problem a LipschitzSystem."
            )
        problem = system_part(problem)
    allowed = _action_set(actions, problem.data)
    problem = problem.replace(policy=always(allowed[0]))
    bounds = solve(problem, BestAction(allowed, _slack_of_other_actions(problem, allowed)))
    return OptimalValue(bounds.lower, bounds.upper, allowed, bounds)


def _action_set(actions: int | ArrayLike | None, data: Transitions) -> Floats:
    actions = list(actions) if isinstance(actions, set | frozenset) else actions
    if actions is None or not np.size(actions):
        raise InputError(
            "optimal_value_bounds needs every action that a policy may take, because the best may never have "
            "been logged. Give the number of labels, as in actions=4, or a list of the actions."
        )
    action_dims = data.actions.shape[1]
    if np.ndim(actions) == 0:
        listed = _labels(as_count("the number of actions", np.asarray(actions).item()), data)
    else:
        listed = np.asarray(actions)
        if listed.ndim == 1 and action_dims > 1:
            raise InputError(
                f"Logged actions have {action_dims} coordinates, so actions must list one action in each row, "
                f"with shape (actions, {action_dims}), not {listed.shape}."
            )
    return frozen(np.unique(as_matrix("actions", listed, action_dims), axis=0))


def _labels(count: int, data: Transitions) -> Floats:
    """The labels 0 to `count` − 1, if those are what the log's actions are."""
    if data.actions.shape[1] > 1:
        raise InputError(
            f"actions={count} stands for the labels 0 to {count - 1}, but logged actions have {data.actions.shape[1]} "
            f"coordinates. List the actions, one in each row. For one-hot actions, that is np.eye({count})."
        )
    require_room_for_queries(count * len(data), data.states.shape[1] + 1, "Use fewer rows or actions.")
    logged = np.unique(data.actions)
    others = logged[(logged < 0) | (logged >= count) | (logged != np.rint(logged))]
    if others.size and len(logged) <= count:
        raise InputError(
            f"actions={count} stands for the labels 0 to {count - 1}, but the log has the action {others[0]:g}. "
            "List the actions themselves, as in actions=[-1, 0, 1]."
        )
    return np.arange(count, dtype=np.float64)


def _slack_of_other_actions(problem: Problem, actions: Floats) -> tuple[Floats | float, ...]:
    """What each layer's slack lacks, where an error in the next state costs another action more than the first."""
    if not (problem.data.rounding + problem.bounded_noise).next_state.any():
        return (0.0,) * (problem.steps or 1)
    own = worst = [layer.slack for layer in build_system(problem).layers]
    for action in actions[1:]:
        layers = build_system(problem.replace(policy=always(action))).layers
        worst = [np.maximum(slack, layer.slack) for slack, layer in zip(worst, layers, strict=True)]
    return tuple(
        np.subtract(most * (1 + 4 * EPSILON), first, out=np.zeros(len(most)), where=most > first)
        for most, first in zip(worst, own, strict=True)
    )
