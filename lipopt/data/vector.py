"""Steps that come as steps × environments arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags
from lipopt._utils.validation import as_flags
from lipopt.data.observations import Batch, Parts, as_numbers
from lipopt.data.provenance import Numbering
from lipopt.data.steps import Steps
from lipopt.errors import InputError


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


def vector_steps(states: Any, actions: Any, rewards: Any, terminated: Any, truncated: Any, next_states: Any) -> Steps:
    """Put the arrays of a vector environment one environment after another."""
    shape = as_numbers("rewards", rewards).shape
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"rewards must have shape (steps, environments), not {shape}.")
    length, environments = shape
    count = length * environments

    def batch(name: str, value: Any) -> Batch:
        return Batch.of(name, by_environment(name, value, shape))

    def flags(name: str, value: Any) -> Flags:
        return as_flags(name, by_environment(name, value, shape), count)

    ended = flags("terminated", terminated)
    cut = flags("truncated", truncated)
    environment, row = np.divmod(np.arange(count), length)
    return Steps(
        batch("states", states),
        batch("actions", actions),
        batch("rewards", rewards),
        terminated=ended,
        last=ended | cut | (row == length - 1),
        next_states=None if next_states is None else batch("next_states", next_states),
        truncated=cut,
        numbering=Numbering(rows=row, environments=environment),
    )
