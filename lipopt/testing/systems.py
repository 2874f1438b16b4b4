"""Small deterministic systems whose returns are known."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Floats
from lipopt._utils.validation import as_matrix
from lipopt.data import Transitions

# Below the rounding of a double, so later rewards cannot change a return.
_NEGLIGIBLE_DISCOUNT = 1e-17


class KnownSystem(ABC):
    """Dynamics and rewards on batches, with one state and one action coordinate, and a policy to evaluate."""

    @abstractmethod
    def step(self, states: Floats, actions: Floats) -> Floats:
        """The next states, (m, 1)."""

    @abstractmethod
    def reward(self, states: Floats, actions: Floats) -> Floats:
        """The rewards, (m,)."""

    @abstractmethod
    def policy(self, states: Floats) -> Floats:
        """The target policy's actions, (m, 1)."""

    def transitions(self, states: Floats, actions: Floats) -> Transitions:
        """The log of one step from each given pair."""
        rewards, next_states = self.reward(states, actions), self.step(states, actions)
        return Transitions(states, actions, rewards, next_states, discrete_actions=False)

    def log(self, rows: int, seed: int = 0, exploration: float = 0.5, episode_steps: int = 10) -> Transitions:
        """Episodes from uniform starts in [−1, 1], under the policy plus normal noise of that size."""
        rng = np.random.default_rng(seed)
        episodes = math.ceil(rows / episode_steps)
        states = rng.uniform(-1, 1, (episodes, 1))
        steps = []
        for _ in range(episode_steps):
            actions = self.policy(states) + exploration * rng.normal(size=states.shape)
            steps.append(np.hstack([states, actions]))
            states = self.step(states, actions)
        points = np.stack(steps, axis=1).reshape(-1, 2)[:rows]
        return self.transitions(points[:, :1], points[:, 1:])

    def simulate(
        self,
        states: ArrayLike,
        gamma: float,
        horizon: int | None = None,
        policy: Callable[[int, Floats], Floats] | None = None,
    ) -> Floats:
        """The return (m,) from each state, of the system's own policy or of `policy(t, states)`."""
        current = as_matrix("states", states, 1)
        steps = horizon or (1 if gamma == 0 else math.ceil(math.log(_NEGLIGIBLE_DISCOUNT) / math.log(gamma)))
        returns = np.zeros(len(current))
        for time in range(steps):
            actions = self.policy(current) if policy is None else policy(time, current)
            returns += gamma**time * self.reward(current, actions)
            current = self.step(current, actions)
        return returns


@dataclass(frozen=True)
class Synthetic(KnownSystem):
    """The synthetic system of Tang, Feng, Zhang, Peng and Liu (2020), whose reward is made to fit a given Q.

    Q = f(s) + f(a − π/2) with f(x) = sqrt(x² + x·sin x + 1) is the Q of `policy` plus normal noise of size
    `std`, at discount `gamma`. Its curvature is at most 2. Its slope is at most 2 while both arguments of f
    are within ±5, and 2.1214 everywhere.
    """

    gamma: float = 0.95
    std: float = 0.0

    def step(self, states: Floats, actions: Floats) -> Floats:
        return 0.8 * states - 0.4 * actions - 0.1

    def policy(self, states: Floats) -> Floats:
        return 1.5 * states - 0.1

    def q(self, states: Floats, actions: Floats) -> Floats:
        """The true Q, (m,)."""
        return _bowl(states[:, 0]) + _bowl(actions[:, 0] - math.pi / 2)

    def value(self, states: ArrayLike) -> Floats:
        """The true value, (m,)."""
        at = as_matrix("states", states, 1)
        nodes, weights = np.polynomial.hermite_e.hermegauss(200 if self.std > 0.05 else 12 if self.std else 1)
        values = np.zeros(len(at))
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            values += weight * self.q(at, self.policy(at) + self.std * node)
        return values

    def reward(self, states: Floats, actions: Floats) -> Floats:
        return self.q(states, actions) - self.gamma * self.value(self.step(states, actions))


def _bowl(x: Floats) -> Floats:
    values: Floats = np.sqrt(x * x + x * np.sin(x) + 1)
    return values


@dataclass(frozen=True)
class Regulator(KnownSystem):
    """s' = clip(0.8 s + 0.3 a, ±1), with reward cos(s) − |a|/4 for actions clipped to ±2 and the policy −s/2.

    Its constants are `dynamics=(0.8, 0.3)`, `reward=(1.0, 0.25)` and 0.5 for the policy. Rewards lie in [−1.5, 1].
    """

    def step(self, states: Floats, actions: Floats) -> Floats:
        return np.clip(0.8 * states + 0.3 * actions, -1, 1)

    def reward(self, states: Floats, actions: Floats) -> Floats:
        return np.cos(states[:, 0]) - np.minimum(np.abs(actions[:, 0]), 2) / 4

    def policy(self, states: Floats) -> Floats:
        return -0.5 * states
