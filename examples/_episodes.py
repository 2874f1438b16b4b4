"""Many episodes of a simulator at once."""

from collections.abc import Callable

import numpy as np

from lipopt import Floats, Transitions

# From states (m, ds) and actions (m, da) to rewards (m,) and next states (m, ds).
Step = Callable[[Floats, Floats], tuple[Floats, Floats]]
Actor = Callable[[Floats], Floats]


def run(step: Step, act: Actor, starts: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
    """States (m, steps + 1, ds), actions (m, steps, da) and rewards (m, steps), from each of m starts."""
    states = [starts]
    actions = []
    rewards = []
    for _ in range(steps):
        actions.append(act(states[-1]))
        reward, arrived = step(states[-1], actions[-1])
        rewards.append(reward)
        states.append(arrived)
    return np.stack(states, axis=1), np.stack(actions, axis=1), np.stack(rewards, axis=1)


def log_episodes(step: Step, act: Actor, starts: Floats, steps: int) -> Transitions:
    """One truncated episode from each start. Actions count as numbers."""
    episodes = zip(*run(step, act, starts, steps), strict=True)
    return Transitions.from_episodes(
        [{"states": states, "actions": actions, "rewards": rewards} for states, actions, rewards in episodes],
        endings="truncated",
        discrete_actions=False,
    )


def simulated_returns(step: Step, act: Actor, starts: Floats, gamma: float) -> Floats:
    """The discounted return (m,) of one run from each start, cut off where γ^t falls below 1e-5."""
    steps = int(np.ceil(np.log(1e-5) / np.log(gamma)))
    return run(step, act, starts, steps)[2] @ gamma ** np.arange(steps)


def draw_from(probabilities: Callable[[Floats], Floats], actions: Floats, rng: np.random.Generator) -> Actor:
    """An actor that takes each of `actions` (k,) with the given probabilities (m, k)."""

    def act(states: Floats) -> Floats:
        passed = probabilities(states).cumsum(axis=1)[:, :-1] <= rng.random((len(states), 1))
        return actions[passed.sum(axis=1), None]

    return act
