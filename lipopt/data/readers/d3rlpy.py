"""d3rlpy: flat files of version 1, files of version 2 with arrays for each episode, and replay buffers."""

from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from lipopt.data.episodes import episode_steps
from lipopt.data.observations import Batch, Parts
from lipopt.data.provenance import Numbering
from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import MISPLACED_FLAG, Steps, marks
from lipopt.errors import InputError


def read_d3rlpy_v1(arrays: Arrays) -> Steps:
    actions = arrays.batch("actions")
    rows = len(actions)
    flagged = arrays.flags("terminals", rows)
    # The oldest files have no other mark of an ending.
    marks_limits = "episode_terminals" in arrays
    last = (arrays.flags("episode_terminals", rows) if marks_limits else flagged) | marks(rows, -1)
    terminated = flagged & last
    # Files repeat an episode's terminal flag one row early. Any other flag within an episode leaves it
    # open whether that step terminated.
    misplaced = flagged & ~last & ~np.roll(terminated, -1)
    truncated = last & ~terminated
    steps = Steps(
        arrays.batch("observations"),
        actions,
        arrays.rewards("rewards"),
        terminated,
        last,
        truncated=truncated,
        limits_unmarked=not marks_limits,
        vague_flag=None if truncated[:-1].any() else "terminals",
        excluded={MISPLACED_FLAG: misplaced},
        discrete_actions=bool(arrays.flags("discrete_action", 1)[0]) if "discrete_action" in arrays else None,
    )
    return _realigned(steps) if _is_before_1_1(arrays, steps) else steps


def _is_before_1_1(arrays: Arrays, steps: Steps) -> bool:
    """Whether a row holds the reward and the flag of the step that led to it, as before d3rlpy 1.1."""
    if "version" in arrays or not isinstance(steps.rewards, Batch):
        return False
    if not 0 < len(steps) == len(steps.rewards) == len(steps.states):
        return False  # The shapes are refused later.
    paid = steps.rewards.blocks[0][:, 0] != 0
    first = marks(len(steps), steps.firsts)
    # No step leads to an episode's first row, so the old layout pays nothing there.
    fits_old_layout = not paid[first].any()
    if fits_old_layout and "discrete_action" in arrays:
        return True
    if "create_mask" in arrays or (fits_old_layout and paid[~first].all()):
        raise InputError(
            "There is no 'version' key, and before d3rlpy 1.1 each reward was stored one row after its action. "
            "The rewards do not settle whether that is so here. If each is in its action's row, add the key "
            "'version'. If not, set each episode's first reward to 0 and add the key 'discrete_action'."
        )
    return False


def _realigned(steps: Steps) -> Steps:
    """Move rewards and flags one row back. An episode's last row then holds only its final state."""
    assert steps.last is not None
    assert isinstance(steps.rewards, Batch)
    rows = np.flatnonzero(~steps.last)
    last = steps.last[rows + 1]
    terminated = steps.terminated[rows + 1]
    return replace(
        steps,
        states=steps.states[np.union1d(rows, rows + 1)],
        actions=steps.actions[rows],
        rewards=steps.rewards[rows + 1],
        terminated=terminated,
        last=last,
        truncated=last & ~terminated,
        closed=last,
        excluded={reason: flags[rows + 1] for reason, flags in steps.excluded.items()},
        numbering=Numbering(rows=rows),
        notes=("written before d3rlpy 1.1, so each reward was taken from the row after its action",),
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
        if hasattr(given, "_mask_size"):
            raise InputError("d3rlpy before 1.1 stores rewards one row late. Load the file from dataset.dump(path).")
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
