"""A problem as the reach solver and its checker see it: one step's model, a horizon, a policy and the starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats
from lipopt.errors import InputError
from lipopt.policies.base import Policy, checked_output
from lipopt.policies.possible import PossibleActions
from lipopt.problems import Problem
from lipopt.system.build_step import build_step
from lipopt.system.step import Box, Numbers, StepModel

# A range of labels is listed one by one, and each becomes a branch of every node.
_MOST_LABELS = 64


@dataclass(frozen=True, eq=False)
class Horizon:
    """How rewards add up.

    Attributes
    ----------
    gamma
    caps : (2, 1), or (2, T + 1) for T steps
        Upper limits on minus the return and on the return, from each time on, by the ranges alone.
    """

    gamma: float
    caps: Floats

    @classmethod
    def of(cls, problem: Problem) -> Self:
        # Without a discount on what follows, only the first step counts.
        steps = problem.steps or (None if problem.gamma else 1)
        caps = np.array([problem.return_range(time) for time in range(steps or 1)]).T * [[-1], [1]]
        return cls(problem.gamma, np.pad(caps, ((0, 0), (0, steps is not None))))

    @property
    def steps(self) -> int | None:
        return self.caps.shape[1] - 1 or None

    @property
    def length(self) -> float:
        """At least the sum of all discounts."""
        endless = (1 + 4 * EPSILON) / (1 - self.gamma) if self.gamma < 1 else np.inf
        return min(endless, self.steps or np.inf)

    def after(self, times: Numbers) -> Numbers:
        """The next times. A discounted problem has only time 0."""
        return times if self.steps is None else times + 1


@dataclass(frozen=True, eq=False)
class ReachProblem:
    """The weighted mean of a policy's value over some starts.

    Attributes
    ----------
    starts : (s, ds)
    weights : (s,)
    known_reward
        A function of states and actions, or None.
    first_time
        The policy's time at the first step.
    first_actions : (s, da) or None
        They take the policy's place at the starts, for bounds on Q.
    """

    model: StepModel
    horizon: Horizon
    policy: Policy
    starts: Floats
    weights: Floats
    known_reward: Callable[[Floats, Floats], Any] | None = None
    first_time: int = 0
    first_actions: Floats | None = None

    @classmethod
    def of(cls, problem: Problem) -> Self:
        known = problem.system_slopes.known_reward if problem.system_slopes else None
        model = build_step(problem)
        return cls(model, Horizon.of(problem), problem.policy, problem.initial_states, problem.start_weights, known)

    def restarted(self, starts: Floats, time: int, actions: Floats | None = None) -> Self:
        """The same system and policy, from other `starts` at step `time`."""
        horizon = replace(self.horizon, caps=self.horizon.caps[:, time:])
        weights = np.full(len(starts), 1 / len(starts))
        return replace(self, horizon=horizon, starts=starts, weights=weights, first_time=time, first_actions=actions)

    def mean_over_starts(self, values: Floats) -> tuple[float, float]:
        """The weighted mean of each side's `values` (2, N), whose first are the starts', rounded up."""
        possible = np.flatnonzero(self.weights)
        terms = values[:, possible] * self.weights[possible]
        mirrored, upper = terms.sum(axis=1) + (len(possible) + 4) * EPSILON * np.abs(terms).sum(axis=1)
        return float(mirrored), float(upper)

    def possible_actions(self, boxes: Box, time: int) -> PossibleActions:
        """What the policy can do on `boxes`. Where actions are labels, each entry is one label."""
        possible = self.policy.at(self.first_time + time).possible_actions(*boxes, self.model.action_dims)
        firsts = np.diff(possible.owners, prepend=-1) != 0
        if not np.array_equal(possible.owners[firsts], np.arange(len(boxes.low))):
            raise InputError(f"{type(self.policy).__name__}.possible_actions must give every box an action, in order.")
        ranged = self.model.labelled and (possible.low != possible.high).any()
        return _one_label_each(possible) if ranged else possible

    def centre_rewards(self, states: Box, actions: Box) -> Floats:
        """The known reward at the centres of b boxes, (b, 1), or an array (b, 0) if none is known."""
        if self.known_reward is None:
            return np.zeros((len(states.low), 0))
        centres = states.centres
        return checked_output("known_reward", self.known_reward(centres, actions.centres), centres, 1)


def require_possible_starts(name: str, reach: ReachProblem) -> None:
    """Refuse a start, from the argument `name`, that is outside the box that states never leave."""
    model = reach.model
    # A start can come from a single-precision log, and a periodic coordinate from any period.
    leeway = np.where(model.periods > 0, np.inf, np.finfo(np.float32).eps * np.abs(reach.starts))
    if (outside := np.flatnonzero(~model.states.meets(Box(reach.starts - leeway, reach.starts + leeway)))).size:
        raise InputError(f"Row {outside[0]} of {name} is {reach.starts[outside[0]]}, outside stays_within.")


def _one_label_each(possible: PossibleActions) -> PossibleActions:
    """Replace each range of actions by the whole numbers in it."""
    low = np.ceil(possible.low)
    counts = np.floor(possible.high) - low + 1
    totals = counts.prod(axis=1)
    if not ((counts >= 1).all() and (totals <= _MOST_LABELS).all()):
        raise InputError(
            "Actions are labels here, but the policy gives a range of actions that is not a few whole numbers. "
            "Give it as Greedy(scores, lipschitz=) or Categorical(probabilities, lipschitz=), or, if actions are "
            "numbers, state the slopes along them too."
        )
    entries = np.arange(len(low)).repeat(totals.astype(np.intp))
    ranks = np.arange(len(entries)) - np.searchsorted(entries, entries)
    strides = counts.cumprod(axis=1) / counts
    labels = low[entries] + ranks[:, None] // strides[entries] % counts[entries]
    least = np.where(totals == 1, possible.least, 0.0)
    return PossibleActions(possible.owners[entries], labels, labels, least[entries], possible.most[entries])
