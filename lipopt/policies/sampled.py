"""Policies that can only be sampled."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_confidence, as_count, assign, per_coordinate
from lipopt.errors import InputError
from lipopt.geometry.points import Displacement
from lipopt.policies.base import Policy, Queries, Usage, as_box, checked_output
from lipopt.policies.possible import PossibleActions

# Keeps these draws apart from those of a user's generator with the same seed, which may have made the log.
_STREAM = 0x11F097
# With fewer draws, a policy that is nearly deterministic could repeat itself at every state by chance.
_TELLING_DRAWS = 32


@dataclass(frozen=True, eq=False)
class Sampled(Policy):
    """A stochastic policy known only by its draws. Hoeffding's inequality turns their error into slack.

    Parameters
    ----------
    sampler
        `sampler(states, rng)` returns one independent draw (m, da) for each state. A sampler with its
        own source of randomness can take `states` alone.
    action_bounds : (low, high)
        A box that holds every possible action.
    draws
        Draws at each state. The slack falls as one over its square root.
    confidence
        The chance, over the draws, that the interval holds.
    seed
        Seeds `rng`. None takes a fresh one.
    lipschitz
        The policy's constant in the Wasserstein-1 distance.
    """

    sampler: Callable[..., Any]
    _: KW_ONLY
    action_bounds: tuple[ArrayLike, ArrayLike]
    draws: int = 64
    confidence: float = 0.95
    seed: int | None = 0
    lipschitz: float | None = None
    _states: int = field(default=1, repr=False)

    def __post_init__(self) -> None:
        self._check(sampler=self.sampler)
        box = as_box("action_bounds", self.action_bounds)
        if not all(np.isfinite(side).all() for side in box):
            raise InputError("action_bounds must be finite. For unbounded normal noise, use Gaussian.")
        seed = np.random.SeedSequence().entropy if self.seed is None else self.seed
        assign(
            self,
            action_bounds=box,
            draws=as_count("draws", self.draws),
            confidence=as_confidence(self.confidence),
            seed=as_count("seed", seed, least=0),
        )

    @property
    def atoms_per_state(self) -> int:
        return self.draws

    @property
    def risk(self) -> float:
        return 1 - self.confidence

    def prepared(self, usage: Usage) -> "Sampled":
        return replace(self, _states=usage.states)

    def queries(self, states: Floats, action_dims: int) -> Queries:
        low, high = (per_coordinate("action_bounds", np.asarray(side), action_dims) for side in self.action_bounds)
        repeated = np.repeat(states, self.draws, axis=0)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(_STREAM,)))
        draw = partial(self.sample, repeated, action_dims, rng)
        actions = draw()
        by_state = actions.reshape(len(states), self.draws, action_dims)
        if _is_shared(by_state, draw):
            raise InputError(
                "The sampler uses one random draw for a whole batch. Each row needs its own, as from "
                "rng.normal(size=(len(states), action_dims))."
            )
        rounding = np.finfo(np.float32).eps * np.maximum(np.abs(low), np.abs(high))
        beyond = (actions < low - rounding) | (actions > high + rounding)
        if (outside := np.flatnonzero(beyond.any(axis=1))).size:
            raise InputError(f"The sampler drew {actions[outside[0]]}, outside action_bounds ({low}, {high}).")
        diameter = np.append(np.zeros(states.shape[1]), high - low + 2 * rounding)
        union = max(self._states, len(states))
        hoeffding = math.sqrt(math.log(2 * union / self.risk) / (2 * self.draws))
        return Queries.evenly(
            states,
            by_state,
            np.full(self.draws, 1 / self.draws),
            Displacement.within(diameter, sure=False),
            share=min(1.0, hoeffding),
        )

    def possible_actions(self, low: Floats, high: Floats, action_dims: int) -> PossibleActions:
        """The whole of `action_bounds`, wherever the state is."""
        ends = (per_coordinate("action_bounds", np.asarray(side), action_dims) for side in self.action_bounds)
        return PossibleActions.within(*(np.tile(end, (len(low), 1)) for end in ends))

    def sample(self, states: Floats, action_dims: int, rng: np.random.Generator) -> Floats:
        return checked_output("the sampler", self._draw(states.copy(), rng), states, action_dims)

    def _draw(self, states: Floats, rng: np.random.Generator) -> Any:
        parameters = list(inspect.signature(self.sampler).parameters.values())[1:]
        if any(parameter.name == "rng" for parameter in parameters):
            return self.sampler(states, rng=rng)
        positional = parameters and parameters[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
        wants_rng = positional and parameters[0].default is inspect.Parameter.empty
        return self.sampler(states, rng) if wants_rng else self.sampler(states)


def _is_shared(actions: Floats, draw: Callable[[], Floats]) -> bool:
    """Whether the draws (states, draws, da) agree at every state, and yet most change in another call."""
    if actions.shape[1] < _TELLING_DRAWS or np.ptp(actions, axis=1).any():
        return False
    changed = (draw().reshape(actions.shape) != actions).any(axis=2)
    return bool(changed.mean() > 0.5)
