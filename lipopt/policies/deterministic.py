"""Policies that choose one action at each state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats
from lipopt._utils.validation import assign
from lipopt.errors import InputError
from lipopt.policies.base import Policy, Queries, as_slopes, call_repeatably, checked_output
from lipopt.policies.possible import OnBoxes, PossibleActions, centres_of, largest_change, widened


def _store_slopes(policy: Policy) -> None:
    """Keep what was given as `lipschitz` in `slopes`, and in its place the Euclidean constant that follows."""
    slopes = None if policy.lipschitz is None else as_slopes("the policy's lipschitz constant", policy.lipschitz)
    assign(policy, slopes=slopes)
    if isinstance(slopes, np.ndarray):
        assign(policy, lipschitz=np.linalg.norm(slopes, 2) * (1 + 4 * slopes.size * EPSILON))


@dataclass(frozen=True, eq=False)
class Deterministic(Policy):
    """A function from states (m, ds) to actions (m, da) or (m,), with its Lipschitz constant if known.

    `lipschitz` can also be a matrix (da, ds) of the largest size of each partial slope, which `Reach` uses in full.
    `on_boxes` takes its place there: the adapters give one that bounds a network from its weights.
    """

    function: Callable[[Floats], Any]
    lipschitz: Any = None
    on_boxes: OnBoxes | None = field(default=None, kw_only=True, repr=False)
    slopes: float | Floats | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        _store_slopes(self)
        self._check(function=self.function)

    @property
    def deterministic(self) -> bool:
        return True

    def queries(self, states: Floats, action_dims: int) -> Queries:
        actions = call_repeatably("the policy", self.function, states, action_dims)
        return Queries.evenly(states, actions[:, None], np.ones(1))

    def possible_actions(self, low: Floats, high: Floats, action_dims: int) -> PossibleActions:
        if self.on_boxes is not None and (possible := self.on_boxes(low, high)) is not None:
            return possible.checked(action_dims)
        if self.slopes is None:
            self._refuse_boxes(
                "Give its Lipschitz constant, as in Deterministic(policy, lipschitz=0.5), or, if it switches between "
                "actions, give it as Greedy(scores, lipschitz=)."
            )
        actions = call_repeatably("the policy", self.function, centres_of(low, high), action_dims)
        return PossibleActions.within(*widened(actions, largest_change(self.slopes, low, high, action_dims)))

    def sample(self, states: Floats, action_dims: int, rng: np.random.Generator) -> Floats:
        return checked_output("the policy", self.function(states.copy()), states, action_dims)

    def __call__(self, states: Floats) -> Any:
        return self.function(states)


@dataclass(frozen=True, eq=False)
class TimeVarying(Policy):
    """A function from the step t = 0, 1, ... and states (m, ds) to actions, for finite horizons.

    `lipschitz` is its constant in the state at every step, as for `Deterministic`.
    """

    function: Callable[[int, Floats], Any]
    lipschitz: Any = None
    slopes: float | Floats | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        _store_slopes(self)
        self._check(function=self.function)

    @property
    def deterministic(self) -> bool:
        return True

    def at(self, time: int) -> Policy:
        return Deterministic(partial(self.function, time), self.slopes)

    def queries(self, states: Floats, action_dims: int) -> Queries:
        raise InputError("A TimeVarying policy has no action without a time. Use policy.at(time).")

    def __call__(self, time: int, states: Floats) -> Any:
        return self.function(time, states)


PolicyLike = Policy | Callable[[Floats], Any]


def as_policy(policy: PolicyLike) -> Policy:
    """Return `policy`, wrapping a plain callable."""
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, type) or not callable(policy):
        raise InputError(f"policy must be a function of states or a policy object, not {policy!r}.")
    return Deterministic(policy)
