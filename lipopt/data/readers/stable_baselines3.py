"""Stable-Baselines3: a replay buffer, or its attributes saved as arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags
from lipopt._utils.validation import as_flags, as_vector, per_coordinate
from lipopt.data.observations import Batch, as_numbers
from lipopt.data.provenance import Numbering
from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import Steps
from lipopt.data.vector import by_environment
from lipopt.errors import InputError


def read_replay_buffer(arrays: Arrays, action_bounds: Any = None, vec_normalize: Any = None) -> Steps:
    if vec_normalize is not None and not isinstance(vec_normalize, bool | np.bool_):
        raise InputError(f"vec_normalize must be True or False, not {vec_normalize!r}.")
    shape = as_numbers("dones", arrays["dones"]).shape
    if len(shape) != 2:
        raise InputError(
            f"dones must have shape (size, environments), as in a replay buffer, not {shape}. For flat arrays, "
            "name the keys with states=, actions= and so on, and pass dones as terminated= only if it is false "
            "at time limits."
        )
    size, environments = shape
    position = arrays.whole_number("pos")
    full = bool(arrays.flags("full", 1)[0])
    if position > size:
        raise InputError(f"pos is {position}, but the buffer has {size} rows.")
    # To save memory, a buffer may write each next state over the row that follows.
    shared = "next_observations" not in arrays
    rows = np.arange(position + shared, position + size) % size if full else np.arange(position)
    count = len(rows) * environments
    if count == 0:
        raise InputError("The replay buffer is empty.")

    def batch(key: str, chosen: Any = rows) -> Batch:
        return Batch.of(key, by_environment(key, arrays[key], shape, chosen))

    def flags(key: str) -> Any:
        return as_flags(key, by_environment(key, arrays[key], shape, rows), count)

    environment, time = np.divmod(np.arange(count), len(rows))
    done = flags("dones")
    timeouts = flags("timeouts") if "timeouts" in arrays else np.zeros(count, bool)
    # A buffer that ignores time limits still has `timeouts`, all false.
    handled = arrays.get("handle_timeout_termination")
    timed = "timeouts" in arrays and bool(timeouts.any() if handled is None else handled)
    actions, discrete = _in_real_units(batch("actions"), arrays.get("action_space"), action_bounds)
    states = batch("observations")
    next_states = batch("observations", (rows + 1) % size) if shared else batch("next_observations")
    terminated = done & ~timeouts if timed else np.zeros(count, bool)
    steps = Steps(
        states,
        actions,
        batch("rewards"),
        terminated,
        last=done | (time == len(rows) - 1),
        next_states=next_states,
        truncated=timeouts,
        unexplained=None if timed else done,
        broken=done if shared else None,
        restarts_unmarked=shared,
        midway=np.flatnonzero(time == 0) if full else None,
        discrete_actions=discrete,
        numbering=Numbering(rows=rows[time], environments=environment),
    )
    if shared or (vec_normalize is not None and not vec_normalize):
        return steps
    doubted = _may_be_clipped(next_states, done)
    if not doubted.any():
        return steps
    note = "final observations are not used, as VecNormalize can clip them; pass vec_normalize=False if there was none"
    return replace(steps, broken=doubted, notes=(note,))


def _may_be_clipped(next_states: Batch, done: Flags) -> Flags:
    """Mark the final observations that VecNormalize may have changed, which neither a buffer nor its numbers show.

    They alone are normalised, clipped and scaled back before they are stored. Clipping leaves no whole number.
    """
    finals = next_states[done].flat()
    doubted = done.copy()
    doubted[done] = (finals != np.round(finals)).any(axis=1)
    return doubted


def _in_real_units(actions: Batch, space: Any, bounds: Any) -> tuple[Batch, bool | None]:
    """Undo the scaling of Box actions to [−1, 1], and say whether actions are continuous."""
    (scaled,) = actions.blocks
    if bounds is None and hasattr(space, "low"):
        bounds = space.low.ravel(), space.high.ravel()
    if bounds is None:
        if space is None and scaled.dtype.kind == "f":
            raise InputError(
                "A replay buffer stores continuous actions scaled to [−1, 1]. Pass "
                "action_bounds=(low, high), the limits of the action space, or labels as integers."
            )
        return actions, None
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise InputError(f"action_bounds must be a pair (low, high), not {bounds!r}.")
    low, high = (per_coordinate("action_bounds", as_vector("action_bounds", side), scaled.shape[1]) for side in bounds)
    if (low > high).any():
        raise InputError(f"action_bounds must be (low, high) with low ≤ high, not ({low}, {high}).")
    if (largest := np.abs(scaled).max()) > 1 + 1e-5:
        raise InputError(
            f"actions reach {largest:g}, so they are not scaled to [−1, 1] as Stable-Baselines3 stores them. "
            "For a buffer that you filled yourself, pass its arrays to Transitions."
        )
    if (low != -1).any() or (high != 1).any():
        # In the buffer's own precision, this gives the very numbers that the environment received.
        precision = np.result_type(scaled, np.float32)
        low = low.astype(precision)
        high = high.astype(precision)
        actions = replace(actions, blocks=(low + 0.5 * (scaled + 1) * (high - low),))
    return actions, False
