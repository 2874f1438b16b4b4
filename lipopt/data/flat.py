"""Steps in flat arrays, whose episodes are marked by flags or labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from lipopt._utils.arrays import Flags
from lipopt._utils.validation import as_count
from lipopt.data.observations import Batch
from lipopt.data.provenance import Numbering
from lipopt.data.steps import RewardFunction, Steps, marks, step_counts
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
) -> Steps:
    """Work out the episodes of rows in time order."""
    count = len(actions)
    if count == 0:
        raise InputError(f"{actions.name} has no rows. A log needs at least one transition.")
    if single_episode + (episode is not None) + (step_limit is not None) > 1:
        raise InputError("Pass only one of episode=, step_limit= and single_episode=True.")
    never = np.zeros(count, bool)
    steps = Steps(
        states,
        actions,
        rewards,
        never if terminated is None else terminated,
        last=None,
        next_states=next_states,
        truncated=truncated,
        unexplained=never if terminated is None else None,
        closed=closed,
        in_order=episode is not None,
        single_episode=single_episode,
        step_limit=None if step_limit is None else as_count("step_limit", step_limit),
        numbering=numbering,
    )
    if episode is not None:
        return _by_labels(steps, episode)
    if single_episode:
        return _within_named_episodes(steps, marks(count, -1), finished=True)
    return _by_flags(steps)


def _by_flags(steps: Steps) -> Steps:
    ended = steps.any_of(steps.terminated, steps.truncated)
    final = marks(len(steps), -1)
    if steps.step_limit is not None:
        ended |= step_counts(ended | final) % steps.step_limit == 0
    elif steps.truncated is None:
        if steps.next_states is None and not ended.any():
            raise InputError(
                "Nothing marks where episodes end, so one row may not lead to the next. Pass truncated= or "
                "episode=, or step_limit= for episodes of a fixed length (step_limit=1 for a bandit), or "
                "single_episode=True if the system was never reset."
            )
        if steps.unexplained is not None:
            return steps
        note = "no time limits are marked, so episodes are taken to end only where they terminate"
        steps = replace(steps, limits_unmarked=True, notes=(note,) if steps.next_states is None else ())
    return _with_last(steps, ended | final, finished=bool(ended[-1]))


def _by_labels(steps: Steps, episode: Any) -> Steps:
    last, labels = _runs(steps, episode)
    seen = set()
    for label, first in zip(labels, np.append(0, np.flatnonzero(last[:-1]) + 1), strict=True):
        if label is None or label != label:
            raise InputError(f"episode has no label in {steps.place(first)}.")
        if label in seen:
            if steps.next_states is not None and steps.unexplained is None:
                return steps  # Each row stands alone.
            raise InputError(
                f"An earlier episode's label returns in {steps.place(first)}, after other episodes. Sort the rows "
                "by episode and then by time, or give each episode a label of its own."
            )
        seen.add(label)
    steps = replace(steps, numbering=replace(steps.numbering, labels=labels))
    # No change of label shows that the last episode ended. If another ran longer, it may have been cut short.
    taken = step_counts(last)
    return _within_named_episodes(steps, last, finished=bool(taken[-1] == taken.max()))


def _within_named_episodes(steps: Steps, last: Flags, finished: bool) -> Steps:
    if steps.next_states is None:
        # A reset may follow a truncation, even one in the middle of an episode.
        steps = replace(steps, broken=steps.any_of(steps.truncated) & ~last)
    return _with_last(steps, last, finished)


def _with_last(steps: Steps, last: Flags, finished: bool) -> Steps:
    """Set each episode's last step. `finished` says whether the log's own last step is known to be an ending."""
    if steps.unexplained is None:
        return replace(steps, last=last)
    unexplained = last & ~steps.any_of(steps.truncated)
    unfinished = None if finished else unexplained & marks(len(steps), -1)
    return replace(steps, last=last, unexplained=unexplained, unfinished=unfinished)


def _runs(steps: Steps, episode: Any) -> tuple[Flags, list[Any]]:
    """Mark the last row of each run of one label, and list the labels."""
    count = len(steps)
    labels = np.asarray(episode)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"episode must have shape ({count},), not {labels.shape}.")
    if np.ma.is_masked(episode):
        raise InputError(f"episode has no label in {steps.place(np.ma.getmaskarray(episode).argmax())}.")
    labels = labels.reshape(count)
    try:
        last = np.append(labels[1:] != labels[:-1], True)
    except TypeError as error:
        raise InputError(f"episode must have a label in every row: {error}.") from error
    return last, labels[last].tolist()
