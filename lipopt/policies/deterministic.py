"""Policies that choose one action at each state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.errors import InputError
from lipopt.policies.base import Policy, Queries, call_repeatably, checked_output


@dataclass(frozen=True, eq=False)
class Deterministic(Policy):
    """A function from states (m, ds) to actions (m, da) or (m,), with its Lipschitz constant if known."""

    function: Callable[[Floats], Any]
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        self._check(function=self.function)

    @property
    def deterministic(self) -> bool:
        return True

    def queries(self, states: Floats, action_dims: int) -> Queries:
        actions = call_repeatably("the policy", self.function, states, action_dims)
        return Queries.evenly(states, actions[:, None], np.ones(1))

    def sample(self, states: Floats, action_dims: int, rng: np.random.Generator) -> Floats:
        return checked_output("the policy", self.function(states.copy()), states, action_dims)

    def __call__(self, states: Floats) -> Any:
        return self.function(states)


@dataclass(frozen=True, eq=False)
class TimeVarying(Policy):
    """A function from the step t = 0, 1, ... and states (m, ds) to actions, for finite horizons.

    `lipschitz` is its constant in the state, at every step.
    """

    function: Callable[[int, Floats], Any]
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        self._check(function=self.function)

    @property
    def deterministic(self) -> bool:
        return True

    def at(self, time: int) -> Policy:
        return Deterministic(partial(self.function, time), self.lipschitz)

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
