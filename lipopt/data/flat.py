"""Steps in flat arrays, whose episodes are marked by flags or labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from lipopt.arrays import Flags, as_count
from lipopt.data.observations import Batch
from lipopt.data.provenance import Numbering
from lipopt.data.steps import RewardFunction, Steps, marks
from lipopt.errors import InputError


def flat_steps(
    states: Batch,
    actions: Batch,
    rewards: Batch | RewardFunction | None,
    *,
    next_states: Batch | None = None,
    terminated: Flags | None = None,
    truncated: Flags | None = None,
    episode: Any = None,
    single_episode: bool = False,
    step_limit: int | None = None,
    closed: Flags | None = None,
    numbering: Numbering = Numbering(),  # noqa: B008
    in_order: bool = False,
) -> Steps:
    """Work out the episodes of rows in time order.

    `in_order` says that the format promises that order. Otherwise rows that bring their own next states
    may have been shuffled, and flags alone mark episodes only if each row starts where the last one ended.
    """
    count = len(actions)
    if count == 0:
        raise InputError(f"{actions.name} has no rows. A log needs at least one transition.")
    if single_episode + (episode is not None) + (step_limit is not None) > 1:
        raise InputError("Pass only one of episode=, step_limit= and single_episode=True.")
    never = np.zeros(count, bool)
    ended = never if terminated is None else terminated
    cut = never if truncated is None else truncated
    steps = Steps(states, actions, rewards, ended, None, next_states, closed=closed, numbering=numbering)
    final = marks(count, -1)
    if episode is not None or single_episode:
        last = final
        if episode is not None:
            try:
                last, labels = _runs(episode, count, numbering)
            except _ScatteredError:
                if next_states is None or terminated is None:
                    raise
                return steps
            steps = replace(steps, numbering=replace(numbering, labels=labels))
        if next_states is None:
            steps = replace(steps, broken=cut & ~last)
    else:
        last = ended | cut | final
    if step_limit is not None:
        limits = _limits(last, as_count("step_limit", step_limit))
        last = last | limits
    if episode is None and not single_episode and step_limit is None and truncated is None:
        if next_states is None and not ended.any():
            raise InputError(
                "Nothing marks where episodes end, so one row may not lead to the next. Pass truncated= or "
                "episode=, or step_limit= for episodes of a fixed length, or single_episode=True if the "
                "system was never reset."
            )
        if terminated is None:
            return steps
        if next_states is None:
            note = "no time limits are marked, so episodes are taken to end only where they terminate"
            steps = replace(steps, notes=(note,))
    if terminated is None:
        steps = replace(steps, unexplained=last & ~cut)
    if next_states is not None and episode is None and not in_order and not _chained(steps, last):
        return steps
    return replace(steps, last=last)


class _ScatteredError(InputError):
    """An episode's rows are not together."""


def _runs(episode: Any, count: int, numbering: Numbering) -> tuple[Flags, list[Any]]:
    """Mark the last row of each run of one label, and list the labels."""
    labels = np.asarray(episode)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"episode must have shape ({count},), not {labels.shape}.")
    labels = labels.reshape(count)
    try:
        last = np.append(labels[1:] != labels[:-1], True)
    except TypeError as error:
        raise InputError(f"episode must have a label in every row: {error}.") from error
    ends = np.flatnonzero(last)
    names, seen = labels[ends].tolist(), set()
    for name, first in zip(names, np.append(0, ends[:-1] + 1).tolist(), strict=True):
        place = f"{numbering.unit} {first if numbering.rows is None else numbering.rows[first]}"
        if name is None or name != name:
            raise InputError(f"episode has no label in {place}.")
        if name in seen:
            raise _ScatteredError(
                f"An earlier episode's label returns in {place}, after other episodes. Sort the rows by "
                "episode and then by time, or give each episode a label of its own."
            )
        seen.add(name)
    return last, names


def _limits(last: Flags, step_limit: int) -> Flags:
    """Mark every `step_limit`-th step since the last ending."""
    lengths = np.diff(np.flatnonzero(last), prepend=-1)
    taken = np.arange(1, len(last) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    limits: Flags = taken % step_limit == 0
    return limits


def _chained(steps: Steps, last: Flags) -> bool:
    """Whether, within episodes, each row starts in the next state of the row before it."""
    before, after = steps.next_states, steps.states
    if before is None or len(before) != len(last) or len(after) != len(last):
        return False
    if not before.layout.matches(after.layout):
        return False
    if len(before.blocks) != len(after.blocks):
        before, after = replace(before, blocks=(before.flat(),)), replace(after, blocks=(after.flat(),))
    ends = np.flatnonzero(last[:-1])
    for arrived, left in zip(before.blocks, after.blocks, strict=True):
        differs = arrived[:-1] != left[1:]
        differs[ends] = False
        if differs.any():
            return False
    return True
