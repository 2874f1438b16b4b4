"""Steps that come as a list of episodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags
from lipopt._utils.validation import as_flags
from lipopt.data.observations import Batch, as_numbers
from lipopt.data.provenance import Numbering
from lipopt.data.steps import Steps, marks, rewards_of
from lipopt.data.structure.side_columns import meaning_of
from lipopt.errors import InputError

_SPELLINGS = {
    "states": ("states", "observations", "obs"),
    "actions": ("actions", "acts"),
    "rewards": ("rewards", "rews"),
    "terminated": ("terminated", "terminations", "terminals"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "next_states": ("next_states", "next_observations"),
}


class _Episode(NamedTuple):
    states: Batch
    actions: Batch
    rewards: Batch | None
    terminated: Flags
    truncated: Flags
    next_states: Batch | None
    flagged: bool


def episode_steps(
    episodes: Iterable[Any], labels: Sequence[Any] | None = None, fetch: Callable[[Any], Any] | None = None
) -> Steps:
    """Join episodes, each with T actions and T or T + 1 states. `fetch` turns an item into its episode."""
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise InputError(f"episodes must be a list of episodes, not a {type(episodes).__name__}.")
    read = []
    names = []
    for number, given in enumerate(episodes):
        label = number if labels is None else labels[number]
        try:
            episode = _read(given if fetch is None else fetch(given))
        except InputError as error:
            raise InputError(f"In episode {label}: {error}") from error
        if episode is not None:
            read.append(episode)
            names.append(label)
    if not read:
        raise InputError("There are no episodes with a step. A log needs at least one transition.")

    def joined(field: str) -> Batch | None:
        batches = [getattr(episode, field) for episode in read]
        missing = [name for name, batch in zip(names, batches, strict=True) if batch is None]
        if 0 < len(missing) < len(read):
            raise InputError(f"Episode {missing[0]} has no {field}, but other episodes do.")
        return None if missing else Batch.join(batches)

    ends = np.cumsum([len(episode.actions) for episode in read]) - 1
    count = int(ends[-1]) + 1
    last = marks(count, ends)
    next_states = joined("next_states")
    unexplained = ends[[not (episode.flagged or episode.truncated[-1]) for episode in read]]
    flagged = all(episode.flagged for episode in read)
    truncated = np.concatenate([episode.truncated for episode in read])
    return Steps(
        Batch.join([episode.states for episode in read]),
        Batch.join([episode.actions for episode in read]),
        joined("rewards"),
        np.concatenate([episode.terminated for episode in read]),
        last,
        next_states,
        truncated=truncated,
        unexplained=None if flagged else marks(count, unexplained),
        closed=marks(count, ends[[len(episode.states) > len(episode.actions) for episode in read]]),
        # A reset may follow a truncation, even one in the middle of an episode.
        broken=truncated & ~last if next_states is None else None,
        numbering=Numbering(unit=None, labels=names),
    )


def _read(episode: Any) -> _Episode | None:
    fields = _fields(episode)
    rewards = rewards_of("rewards", fields["rewards"])
    if callable(rewards):
        raise InputError("rewards must be an array. Pass a function as rewards=, beside the episodes.")
    actions = Batch.of("actions", fields["actions"], () if rewards is None else (len(rewards),))
    count = len(actions)
    if rewards is not None and len(rewards) != count:
        raise InputError(f"rewards has {len(rewards)} rows, but actions has {count}.")
    if count == 0:
        return None
    next_states = None
    lengths: tuple[int, ...] = (count, count + 1)
    if fields["next_states"] is not None:
        lengths = (count,)
        next_states = Batch.of("next_states", fields["next_states"], lengths)
    states = Batch.of("states", fields["states"], lengths)
    for batch in (states, next_states):
        if batch is not None and len(batch) not in lengths:
            raise InputError(
                f"{batch.name} has {len(batch)} rows, but {count} actions need {' or '.join(map(str, lengths))}."
            )
    terminated = _flags("terminated", fields["terminated"], count)
    truncated = _flags("truncated", fields["truncated"], count)
    flagged = fields["terminated"] is not None
    return _Episode(states, actions, rewards, terminated, truncated, next_states, flagged)


def _fields(episode: Any) -> dict[str, Any]:
    if type(episode) is tuple and 3 <= len(episode) <= 5:
        episode = dict(zip(_SPELLINGS, episode, strict=False))

    def first_of(names: tuple[str, ...]) -> Any:
        found = (episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None) for name in names)
        return next((value for value in found if value is not None), None)

    fields = {field: first_of(spellings) for field, spellings in _SPELLINGS.items()}
    keys = episode if isinstance(episode, Mapping) else dir(episode)
    for key in map(str, keys if fields["terminated"] is None else ()):
        if meaning_of(key) in ("termination", "ending") and first_of((key,)) is not None:
            raise InputError(
                f"a flag called {key!r} may not say why an episode ended. Give terminated, true where no reward "
                "follows, and truncated, true where the log merely stops."
            )
    for field in ("states", "actions"):
        if fields[field] is None:
            holds = f"keys {list(episode)}" if isinstance(episode, Mapping) else f"a {type(episode).__name__}"
            raise InputError(
                f"there are no {field}; found {holds}. An episode is a dictionary or an object with states, "
                "actions, rewards and terminated."
            )
    return fields


def _flags(name: str, value: Any, count: int) -> Flags:
    """Take a flag for each step, or one flag for the last step."""
    if value is None:
        return np.zeros(count, bool)
    array = as_numbers(name, value)
    return as_flags(name, array, count) if array.ndim else marks(count, -1) & as_flags(name, array, 1)
