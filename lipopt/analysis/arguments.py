"""Checks on the arguments that several analyses share."""

from dataclasses import fields
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats
from lipopt.classes import LipschitzSystem
from lipopt.data import Transitions
from lipopt.errors import InputError
from lipopt.policies import Deterministic
from lipopt.problems import Discounted, FiniteHorizon, Problem, require_problem
from lipopt.results.bounds import Bounds
from lipopt.results.summary import standing_assumptions

ProblemOrLog = Problem | Bounds | Transitions


def as_problem(name: str, value: object) -> Problem:
    """A problem, or that of a result. A fitted constant or a population's margin would be lost without a word."""
    if isinstance(value, Bounds):
        return from_solve(name, value).problem
    return require_problem(name, value)


def from_solve(name: str, bounds: Bounds) -> Bounds:
    if not getattr(bounds, "guaranteed", True) or bounds.population_margin is not None:
        raise InputError(f"{name} must come from solve, not from for_population or raise_until_uncrossed.")
    return bounds


def always(action: Floats) -> Deterministic:
    """The policy that takes `action` (da,) at every state."""
    return Deterministic(_Constant(action), lipschitz=0.0)


class _Constant:
    def __init__(self, action: Floats) -> None:
        self._action = action

    def __call__(self, states: Floats) -> Floats:
        return np.tile(self._action, (len(states), 1))


def without_policy(source: ProblemOrLog, initial_states: ArrayLike | None, changes: dict[str, Any]) -> Problem:
    """A problem for a question about the system alone, from another problem or from a log and its arguments.

    Its policy ignores the state, so system constants give the modulus of any fixed sequence of actions.
    """
    if isinstance(source, Transitions):
        given: dict[str, Any] = {"data": source}
    else:
        given = as_problem("problem", source).arguments()
    idle = always(given["data"].actions[0])
    given |= changes
    if initial_states is not None:
        given["initial_states"] = initial_states
    if unknown := given.keys() - {field.name for field in fields(FiniteHorizon)}:
        raise InputError(f"There is no argument {min(unknown)!r}. The keywords are those of FiniteHorizon.")
    if not given.keys() >= {"initial_states", "function_class"} or not given.keys() & {"horizon", "gamma"}:
        raise InputError("A log in place of a problem needs initial_states, function_class=, and horizon= or gamma=.")
    kind = FiniteHorizon if "horizon" in given else Discounted
    given["policy"] = idle
    return kind(**given)


def system_part(problem: Problem) -> Problem:
    """`problem` under its system constants alone. Any other class is a claim about one policy's Q."""
    first, *others = problem.system_constants
    return problem.replace(function_class=reduce(and_, others, first))


def require_comparable(names: tuple[str, str], first: Problem, second: Problem) -> None:
    """Refuse two problems whose returns are not the same quantity."""
    if first.steps != second.steps:
        difference = f"horizons, {first.steps or 'unlimited'} and {second.steps or 'unlimited'}"
    elif first.gamma != second.gamma:
        difference = f"discounts, {first.gamma!r} and {second.gamma!r}"
    else:
        states, weights = _start_distribution(first)
        other_states, other_weights = _start_distribution(second)
        if not np.array_equal(states, other_states):
            difference = "initial states"
        elif not np.allclose(weights, other_weights, rtol=1e-12, atol=0):
            difference = "weights on the initial states"
        else:
            return
    raise InputError(
        f"{names[0]} and {names[1]} cannot be compared: they have different {difference}. "
        "Build one from the other, as in problem.replace(policy=...)."
    )


def _start_distribution(problem: Problem) -> tuple[Floats, Floats]:
    """The distinct initial states in sorted order, and the probability of each."""
    possible = problem.start_weights > 0
    states, which = np.unique(problem.initial_states[possible], axis=0, return_inverse=True)
    return states, np.bincount(which.ravel(), problem.start_weights[possible]).astype(np.float64)


def assumptions(problem: Problem) -> str:
    """What a question about the system alone assumes, as a phrase."""
    phrases = [
        f"the dynamics and reward have Lipschitz constants {part.dynamics} and {part.reward}"
        for part in problem.system_constants
    ]
    others = [part for part in problem.function_class.parts() if not isinstance(part, LipschitzSystem)]
    if others:
        phrases.append("for the optimal policy, " + " and ".join(part.describe(problem.setting()) for part in others))
    return "; ".join(phrases + standing_assumptions(problem))
