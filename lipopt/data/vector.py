"""Steps that come as steps × environments arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from lipopt.arrays import Flags
from lipopt.data.observations import Batch, Parts, as_numbers
from lipopt.data.provenance import Numbering
from lipopt.data.steps import RESET_STEP, Steps, flags_of
from lipopt.errors import InputError

Autoreset = Literal["next-step", "same-step", "disabled"]


def autoreset_mode(value: Any) -> Autoreset:
    """Take a mode's name, or a member of ``gymnasium.vector.AutoresetMode``."""
    modes: dict[str, Autoreset] = {"nextstep": "next-step", "samestep": "same-step", "disabled": "disabled"}
    name = str(getattr(value, "value", value)).lower().replace("-", "").replace("_", "")
    if name not in modes:
        raise InputError(f'autoreset must be "next-step", "same-step" or "disabled", not {value!r}.')
    return modes[name]


def by_environment(name: str, value: Any, shape: tuple[int, ...], rows: Any = slice(None)) -> Any:
    """Reorder the `rows` of arrays whose shapes start with `shape` to one environment after another."""
    if isinstance(value, Mapping):
        return {key: by_environment(f"{name}[{key!r}]", part, shape, rows) for key, part in value.items()}
    if isinstance(value, tuple):
        return Parts(by_environment(f"{name}[{key}]", part, shape, rows) for key, part in enumerate(value))
    array = as_numbers(name, value)
    if array.shape[:2] != shape:
        raise InputError(f"{name} must have a shape that starts (steps, environments) = {shape}, not {array.shape}.")
    chosen = array[rows].swapaxes(0, 1)
    return chosen.reshape(chosen.shape[0] * chosen.shape[1], *array.shape[2:])


def vector_steps(
    states: Any, actions: Any, rewards: Any, terminated: Any, truncated: Any, next_states: Any, autoreset: Any
) -> Steps:
    """Split the arrays of a vector environment into episodes, and take out its reset steps."""
    mode = autoreset_mode(autoreset)
    shape = as_numbers("rewards", rewards).shape
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"rewards must have shape (steps, environments), not {shape}.")
    length, environments = shape
    count = length * environments

    def columns(name: str, value: Any) -> Batch:
        return Batch.of(name, by_environment(name, value, shape))

    def flags(name: str, value: Any) -> Flags:
        return flags_of(name, by_environment(name, value, shape), count)

    ended, cut, paid = (flags("terminated", terminated), flags("truncated", truncated), columns("rewards", rewards))
    environment, row = np.divmod(np.arange(count), length)
    over = ended | cut
    last = over | (row == length - 1)
    numbering = Numbering(rows=row, environments=environment)
    steps = Steps(columns("states", states), columns("actions", actions), paid, ended, last, numbering=numbering)
    if mode != "next-step":
        if next_states is None:
            return steps
        # What `step` returned at an ending may be the first state of the next episode.
        following = columns("next_states", next_states)
        return replace(steps, next_states=following, broken=over if mode == "same-step" else None)

    resets = np.roll(over, 1) & (row > 0)
    if (odd := np.flatnonzero(resets & (over | (paid.blocks[0][:, 0] != 0)))).size:
        raise InputError(
            f"Row {row[odd[0]]} of environment {environment[odd[0]]} follows an ending, but has a reward or "
            'a flag, so it is not a reset step. These arrays do not come from autoreset="next-step".'
        )
    real = ~resets
    steps = replace(
        steps,
        actions=steps.actions[real],
        rewards=paid[real],
        terminated=ended[real],
        last=last[real],
        removed={RESET_STEP: int(resets.sum())} if resets.any() else {},
        numbering=Numbering(rows=row[real], environments=environment[real]),
    )
    if next_states is None:
        return replace(steps, closed=np.roll(resets, -1)[real])
    return replace(steps, states=steps.states[real], next_states=columns("next_states", next_states)[real])
