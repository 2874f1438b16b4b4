"""d3rlpy: flat files of version 1, files of version 2 with arrays for each episode, and replay buffers."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from lipopt.data.episodes import episode_steps
from lipopt.data.observations import Parts
from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import MISPLACED_FLAG, Steps, marks
from lipopt.errors import InputError


def read_d3rlpy_v1(arrays: Arrays) -> Steps:
    actions = arrays.columns("actions")
    rows = len(actions)
    flagged = arrays.flags("terminals", rows)
    last = arrays.flags("episode_terminals", rows) | marks(rows, -1)
    terminated = flagged & last
    # Files repeat an episode's terminal flag one row early. Any other flag within an episode leaves it
    # open whether that step terminated.
    misplaced = flagged & ~last & ~np.roll(terminated, -1)
    return Steps(
        arrays.columns("observations"),
        actions,
        arrays.rewards("rewards"),
        terminated,
        last,
        excluded={MISPLACED_FLAG: misplaced},
        discrete_actions=bool(arrays.flags("discrete_action", 1)[0]) if "discrete_action" in arrays else None,
    )


def read_d3rlpy_v2(arrays: Arrays) -> Steps:
    def episode(number: int) -> dict[str, Any]:
        fields = {key: arrays[f"{key}_{number}"] for key in ("actions", "rewards", "terminated")}
        keys = takewhile(arrays.__contains__, (f"observations_{number}_{part}" for part in count()))
        parts = Parts(arrays[key] for key in keys)
        return fields | {"observations": parts or arrays[f"observations_{number}"]}

    if "num_episodes" in arrays:
        return episode_steps(range(arrays.whole_number("num_episodes")), fetch=episode)
    return episode_steps(range(sum(key.startswith("actions_") for key in arrays.mapping)), fetch=episode)


def read_d3rlpy_buffer(buffer: Any) -> Steps:
    def episode(given: Any) -> dict[str, Any]:
        observations = given.observations
        if isinstance(observations, list | tuple):
            observations = Parts(observations)
        # Version 1 calls the flag `terminal`.
        terminated = getattr(given, "terminated", getattr(given, "terminal", None))
        return {
            "states": observations,
            "actions": given.actions,
            "rewards": given.rewards,
            "terminated": terminated,
        }

    picker = type(getattr(buffer, "transition_picker", None)).__name__
    if picker == "FrameStackTransitionPicker":
        raise InputError("This buffer stacks frames, so its observations are not the states that a policy sees.")
    return episode_steps(buffer.episodes, fetch=episode)
