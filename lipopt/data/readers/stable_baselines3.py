"""Stable-Baselines3: a replay buffer, or its attributes saved as arrays."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags, Floats
from lipopt._utils.validation import as_flags, as_vector, per_coordinate
from lipopt.data.observations import Batch, as_numbers
from lipopt.data.provenance import Numbering
from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import Steps
from lipopt.data.structure.moves import Moves
from lipopt.data.vector import by_environment
from lipopt.errors import InputError

# VecNormalize's statistics start as a standard normal of this weight, and it adds this to each variance.
_PRIOR_COUNT = 1e-4
_VARIANCE_FLOOR = 1e-8
# Its clip_obs is 10 by default, seldom below 5, and in practice a multiple of a half.
_NEAR_USUAL_CLIP = 4.5
_CLIP_STEP = 0.5
# What float32 observations leave of a score's accuracy.
_SCORE_ROUNDING = 1e-4


def read_replay_buffer(arrays: Arrays, action_bounds: Any = None) -> Steps:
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
        midway=np.flatnonzero(time == 0) if full else None,
        discrete_actions=discrete,
        numbering=Numbering(rows=rows[time], environments=environment),
    )
    if shared or not _may_be_clipped(steps, done, environments):
        return steps
    note = "final observations look clipped, as VecNormalize leaves them, so they are not used"
    return replace(steps, broken=done & ~terminated, notes=(note,))


def _may_be_clipped(steps: Steps, done: Flags, environments: int) -> bool:
    """Whether final observations went through VecNormalize's clipping, which a buffer does not record.

    They alone are normalised, clipped and scaled back before they are stored.
    """
    assert steps.next_states is not None
    is_float = any(block.dtype.kind == "f" for block in steps.states.blocks)
    if (
        not is_float
        or not (done & ~steps.terminated).any()
        or not steps.next_states.layout.matches(steps.states.layout)
    ):
        return False
    moves = Moves(steps)
    if moves.jumps(moves.sizes[done & ~steps.terminated], ~done).any():
        return True
    by_time = (environments, -1, steps.states.layout.size)
    states = steps.states.flat().reshape(by_time)
    # The statistics have already taken in the observation that follows, so the last row's are unknown.
    ended = done.reshape(environments, -1)[:, :-1]
    scores = _running_scores(states, steps.next_states.flat().reshape(by_time)[:, :-1])[ended]
    largest = float(scores.max(initial=0))
    at_round_limit = largest > _CLIP_STEP / 2 and abs(math.remainder(largest, _CLIP_STEP)) < _SCORE_ROUNDING
    # A buffer that has wrapped no longer holds all that the statistics saw.
    return at_round_limit or largest > _NEAR_USUAL_CLIP


@np.errstate(invalid="ignore", over="ignore")
def _running_scores(states: Floats, next_states: Floats) -> Floats:
    """The size of each next state as VecNormalize would scale it, (environments, steps − 1, ds)."""
    seen = _PRIOR_COUNT + len(states) * np.arange(1, states.shape[1] + 1)[:, None]
    mean = states.sum(axis=0).cumsum(axis=0) / seen
    variance = (_PRIOR_COUNT + np.square(states).sum(axis=0).cumsum(axis=0)) / seen - mean**2
    scores: Floats = np.abs(next_states - mean[1:]) / np.sqrt(variance[1:] + _VARIANCE_FLOOR)
    return np.nan_to_num(scores)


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
