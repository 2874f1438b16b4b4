"""Collect a log from a Gymnasium environment."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt._utils.optional import require
from lipopt._utils.validation import as_count, as_matrix
from lipopt.data.episodes import episode_steps
from lipopt.data.observations import Batch, Layout, each_array
from lipopt.data.pairing import pair_steps
from lipopt.data.structure.resets import autoreset_mode
from lipopt.data.transitions import Transitions
from lipopt.errors import InputError

# If so many first steps all end an episode, endings are frequent and waiting for the next one is cheap.
_SETTLING_STEPS = 8


@dataclass
class _Episode:
    states: list[Floats]
    actions: list[Floats] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False


def collect(
    env: Any, policy: Any = None, *, steps: int | None = None, episodes: int | None = None, seed: int | None = 0
) -> Transitions:
    """Run a policy in an environment and log what happens.

    Parameters
    ----------
    env
        A Gymnasium environment, a vector of them in any autoreset mode, or an id for ``gymnasium.make``.
    policy : optional
        A function from flat states (m, ds) to actions, or a lipopt policy. By default actions are random.
    steps, episodes
        Stop after this many transitions, or this many whole episodes, whichever comes first.
    seed
        Seeds the environment and the draws of actions.
    """
    gymnasium = require("gymnasium", "gym")
    if steps is None and episodes is None:
        raise InputError("Say how much to collect: pass steps= or episodes=.")
    most_steps = np.inf if steps is None else as_count("steps", steps)
    most_episodes = np.inf if episodes is None else as_count("episodes", episodes)
    if isinstance(env, str):
        with gymnasium.make(env) as made:
            return collect(made, policy, steps=steps, episodes=episodes, seed=seed)
    if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise InputError(f"env must be a Gymnasium environment or its id, not a {type(env).__name__}.")
    runner = _Vector(env) if isinstance(env, gymnasium.vector.VectorEnv) else _Plain(env)
    choose = _chooser(policy, runner, seed)

    log: list[_Episode] = []
    running: dict[int, _Episode] = {}
    taken = 0
    states, fresh = runner.start(seed)
    while taken < most_steps:
        # Episodes are counted as they start. Keeping the first to finish would favour short ones.
        for lane in np.flatnonzero(fresh).tolist():
            if len(log) < most_episodes:
                log.append(running.setdefault(lane, _Episode([states[lane]])))
        if not running and len(log) >= most_episodes:
            break
        times = np.array([len(running[lane].actions) if lane in running else 0 for lane in range(runner.count)])
        actions = choose(times, states)
        played = Batch.of("actions", actions).flat()
        arrived, rewards, terminated, truncated, states, fresh = runner.step(actions)
        for lane, episode in list(running.items()):
            if taken == most_steps:
                break
            taken += 1
            episode.states.append(arrived[lane])
            episode.actions.append(played[lane])
            episode.rewards.append(rewards[lane])
            episode.terminated = bool(terminated[lane])
            if terminated[lane] or truncated[lane]:
                del running[lane]

    found = episode_steps(log)
    found = replace(found, states=replace(found.states, layout=runner.layout))
    name = getattr(env.spec, "id", None) or type(env.unwrapped).__name__
    labels = not isinstance(runner.action_space, gymnasium.spaces.Box)
    return Transitions._of(pair_steps(found, name, None, None if labels else False, autoreset="disabled"))


# For each environment: the state it arrived in, the reward, both flags, the state
# that it takes its next step from, and whether that state begins an episode.
_Outcome = tuple[Floats, Any, Any, Any, Floats, Flags]


class _Plain:
    """One environment, driven like a vector of one."""

    count = 1
    layout: Layout

    def __init__(self, env: Any) -> None:
        self.env = env
        self.action_space = env.action_space

    def flat(self, observations: Any) -> Floats:
        columns = Batch.of("observations", observations)
        self.layout = columns.layout
        return columns.flat()

    def one(self, observation: Any) -> Floats:
        return self.flat(each_array(lambda array: np.asarray(array)[None], observation))

    def reset(self, seed: int | None) -> Floats:
        return self.one(self.env.reset(seed=seed)[0])

    def start(self, seed: int | None) -> tuple[Floats, Flags]:
        """Return the first states, and whether each is sure to begin an episode."""
        return self.reset(seed), np.ones(self.count, bool)

    def step(self, actions: Any) -> _Outcome:
        observation, reward, terminated, truncated, _ = self.env.step(each_array(lambda array: array[0], actions))
        arrived = self.one(observation)
        over = bool(terminated or truncated)
        states = self.reset(None) if over else arrived
        return arrived, [np.asarray(reward).item()], [terminated], [truncated], states, np.array([over])


class _Vector(_Plain):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.action_space = env.single_action_space
        self.count = env.num_envs
        # The attribute comes first, because vector environments of one class share their metadata.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "next-step")
        self.mode = autoreset_mode(mode)
        self.resetting = np.zeros(self.count, bool)

    def reset(self, seed: int | None) -> Floats:
        return self.flat(self.env.reset(seed=seed)[0])

    def start(self, seed: int | None) -> tuple[Floats, Flags]:
        if self.mode != "next-step" or getattr(self.env.unwrapped, "shared_memory", True):
            return super().start(seed)
        # Without shared memory, a worker whose last step was an ending still owes a reset step after `reset`.
        # A step that is not logged settles that debt. Where it keeps ending episodes, the first is passed over.
        space = copy.deepcopy(self.env.action_space)
        space.seed(seed)
        for attempt in range(_SETTLING_STEPS):
            self.reset(None if seed is None else seed + attempt)
            _, _, terminated, truncated, _ = self.env.step(space.sample())
            owing = np.logical_or(terminated, truncated)
            if not owing.any():
                break
        return self.reset(seed), ~owing

    def step(self, actions: Any) -> _Outcome:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        states = arrived = self.flat(observations)
        fresh = over = np.logical_or(terminated, truncated)
        if self.mode == "next-step":
            fresh = self.resetting
            self.resetting = over
        elif over.any() and self.mode == "disabled":
            states = self.flat(self.env.reset(options={"reset_mask": over})[0])
        elif over.any():
            arrived = states.copy()
            arrived[over] = np.concatenate([self.one(final) for final in info["final_obs"][over]])
        return arrived, rewards, terminated, truncated, states, fresh


def _chooser(policy: Any, runner: _Plain, seed: int | None) -> Callable[[Any, Floats], Any]:
    """Return a function from each environment's time and state to a batch of the space's actions."""
    from gymnasium.vector.utils import batch_space

    space = batch_space(copy.deepcopy(runner.action_space), runner.count)
    # A stream of its own, or actions would repeat the draws that set the initial states.
    generator = np.random.default_rng(None if seed is None else [seed, 1])
    space.seed(int(generator.integers(2**31)))
    if policy is None:
        return lambda times, states: space.sample()
    example = Batch.of("actions", space.sample())

    def choose(times: Any, states: Floats) -> Any:
        flat = _draw_actions(policy, times, states, example.layout.size, generator)
        types = (block.dtype for block in example.blocks)
        return each_array(lambda array: _cast(array, types), example.layout.nest(flat))

    return choose


def _draw_actions(policy: Any, times: Indices, states: Floats, action_dims: int, rng: np.random.Generator) -> Floats:
    """One action for each state, from a policy object or from a plain function."""
    if hasattr(policy, "at") and hasattr(policy, "sample"):
        if policy.at(0) is policy:
            return np.asarray(policy.sample(states, action_dims, rng))
        drawn = np.empty((len(states), action_dims))
        for time in np.unique(times).tolist():
            drawn[times == time] = policy.at(time).sample(states[times == time], action_dims, rng)
        return drawn
    if not callable(policy):
        raise InputError(f"policy must be a function of states or a policy object, not {policy!r}.")
    actions = as_matrix("The policy's actions", policy(states.copy()), action_dims)
    if len(actions) != len(states):
        raise InputError(f"The policy gave {len(actions)} actions for {len(states)} states.")
    return actions


def _cast(actions: Floats, types: Iterator[Any]) -> Any:
    cast = actions.astype(next(types))
    if cast.dtype.kind != "f" and (cast != actions).any():
        raise InputError(f"The environment's actions are whole numbers, but the policy gave {actions.ravel()}.")
    return cast
