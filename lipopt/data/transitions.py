"""The log: one row for each observed step."""

import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lipopt._utils.arrays import Flags, Floats, Indices, frozen
from lipopt._utils.validation import as_count, as_flags, as_number, as_vector, assign, require_finite
from lipopt.data.angles import Angles
from lipopt.data.description import counted, summarize
from lipopt.data.episodes import episode_steps
from lipopt.data.flat import flat_steps
from lipopt.data.history import stacked, stacked_errors
from lipopt.data.noise import Noise
from lipopt.data.observations import Batch, Layout, as_numbers, require_same_rows
from lipopt.data.pairing import Paired, pair_steps
from lipopt.data.provenance import Origin, Provenance
from lipopt.data.rounding import logged_rounding, with_last_places
from lipopt.data.selection import outcome_behind
from lipopt.data.steps import Endings, RewardFunction, marks, rewards_of
from lipopt.data.structure.resets import autoreset_mode
from lipopt.data.vector import vector_steps
from lipopt.errors import InputError

_ARRAYS = ("states", "actions", "rewards", "next_states", "terminated")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Transitions:
    """Logged steps, copied to read-only float64 arrays.

    ``data[rows]`` selects rows, ``a + b`` joins logs, and ``print(data)`` gives a summary.

    Parameters
    ----------
    states, next_states : (n, ds) or (n,)
        Or a dictionary or tuple of such arrays, which is flattened as `layout` says.
    actions : (n, da) or (n,)
    rewards : (n,)
    terminated : (n,), optional
        True where no reward follows the step. A step at which the log merely stops is not terminated.
    discrete_actions : bool, optional
        Whether actions are labels. By default they are when all of them are whole numbers.

    Attributes
    ----------
    layout
        The structure of the observations that `states` were flattened from.
    selected_by
        The outcome by which the rows were plainly selected, if they were. Bounds on a random system refuse such a log.
    """

    states: Floats
    actions: Floats
    rewards: Floats
    next_states: Floats
    terminated: Flags
    discrete_actions: bool
    layout: Layout = field(init=False)
    selected_by: str | None = field(default=None, init=False)
    _promised_exact: bool = field(default=False, init=False)
    _sources: tuple[Provenance, ...] = field(init=False)
    _places: Indices = field(init=False)

    def __init__(
        self,
        states: Any,
        actions: Any,
        rewards: ArrayLike,
        next_states: Any,
        terminated: ArrayLike | None = None,
        discrete_actions: bool | None = None,
    ) -> None:
        require_same_rows(
            states=states, actions=actions, rewards=rewards, next_states=next_states, terminated=terminated
        )
        lengths = (len(as_vector("rewards", rewards)),)
        starts = Batch.of("states", states, lengths)
        moves = Batch.of("actions", actions, lengths)
        ends = Batch.of("next_states", next_states, lengths).ordered_like(starts.layout)
        batches = (starts, moves, ends)
        rows = len(starts)
        if rows == 0:
            raise InputError("states has no rows. A log needs at least one transition.")
        for batch in batches:
            if len(batch.layout.shape) > 1:
                shape = (len(batch), *batch.layout.shape)
                raise InputError(f"{batch.name} must have shape (rows, dimensions), not {shape}.")
            if len(batch) != rows:
                raise InputError(f"{batch.name} has {len(batch)} rows, but states has {rows}.")
        if not ends.layout.matches(starts.layout):
            raise InputError(f"A row of next_states has shape {ends.layout}, but states has {starts.layout}.")
        flags = np.zeros(rows, bool) if terminated is None else as_flags("terminated", terminated, rows)
        before, taken, after = (require_finite(batch.name, batch.flat()) for batch in batches)
        paid = as_vector("rewards", rewards, rows)
        sources = (Provenance("arrays", rows, first_termination=int(flags.argmax()) if flags.any() else None),)
        self._hold(Paired(before, taken, paid, after, flags, discrete_actions, starts.layout, sources, np.arange(rows)))

    @classmethod
    def from_bandit(cls, contexts: Any, actions: Any, rewards: ArrayLike, discrete_actions: bool | None = None) -> Self:
        """Build a log in which each row is a whole episode of one step. Its initial states are the contexts.

        Parameters
        ----------
        contexts : (n, ds) or (n,)
        actions : (n, da) or (n,)
        rewards : (n,)
        """
        require_same_rows(contexts=contexts, actions=actions, rewards=rewards)
        count = len(as_vector("rewards", rewards))
        log = cls(contexts, actions, rewards, contexts, np.ones(count, bool), discrete_actions)
        assign(log, _sources=(replace(log._sources[0], firsts=log._places, initial_states=log.states),))
        return log

    @classmethod
    def from_steps(
        cls,
        states: Any,
        actions: Any,
        rewards: ArrayLike | RewardFunction,
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        *,
        next_states: Any = None,
        episode: ArrayLike | None = None,
        single_episode: bool = False,
        step_limit: int | None = None,
        endings: Endings | None = None,
        autoreset: Any = None,
        discrete_actions: bool | None = None,
    ) -> Self:
        """Build a log from steps in time order, where each row's next state is in the row after it.

        Parameters
        ----------
        states : (n, ...) or (n + 1, ...)
            The state before each step, and perhaps the state after the last one.
        actions : (n, ...)
        rewards : (n,) or callable
            A function takes batches of (states, actions) or of (states, actions, next_states).
        terminated, truncated : (n,), optional
            True where no reward follows the step, and where the log stops though the system goes on.
        next_states : (n, ...), optional
        episode : (n,), optional
            A label for each row's episode.
        single_episode
            True if the system was never reset.
        step_limit
            The number of steps after which every episode was stopped.
        endings : {"truncated", "terminated"}, optional
            How episodes end where no flag says. By default the last row of such an episode is dropped.
        autoreset : {"next-step", "same-step", "disabled", "at-truncation"}, optional
            What follows an ending. It is needed only where the rows allow two readings.
        """
        require_same_rows(
            states=states,
            actions=actions,
            rewards=rewards,
            next_states=next_states,
            terminated=terminated,
            truncated=truncated,
            episode=episode,
        )
        lengths = () if callable(rewards) else as_numbers("rewards", rewards).shape[:1]
        moves = Batch.of("actions", actions, lengths)
        count = len(moves)
        starts = Batch.of("states", states, (count, count + 1))
        steps = flat_steps(
            starts,
            moves,
            terminated=None if terminated is None else as_flags("terminated", terminated, count),
            truncated=None if truncated is None else as_flags("truncated", truncated, count),
            rewards=rewards_of("rewards", rewards),
            next_states=None if next_states is None else Batch.of("next_states", next_states, (count,)),
            episode=episode,
            single_episode=single_episode,
            step_limit=step_limit,
            closed=marks(count, -1) if count and len(starts) == count + 1 and next_states is None else None,
        )
        return cls._of(pair_steps(steps, "steps", endings, discrete_actions, autoreset))

    @classmethod
    def from_episodes(
        cls,
        episodes: Iterable[Any],
        *,
        rewards: RewardFunction | None = None,
        endings: Endings | None = None,
        autoreset: Any = None,
        discrete_actions: bool | None = None,
    ) -> Self:
        """Build a log from episodes of any lengths.

        Parameters
        ----------
        episodes
            Dictionaries, objects or tuples with `states` (T + 1 or T rows), `actions` and `rewards` (T rows),
            and perhaps `terminated` and `truncated`: one flag for each step, or one for the episode.
        rewards, endings, autoreset
            As in `from_steps`. A function replaces the episodes' own rewards.
        """
        steps = episode_steps(episodes)
        if rewards is not None:
            steps = replace(steps, rewards=rewards_of("rewards", rewards))
        return cls._of(pair_steps(steps, "episodes", endings, discrete_actions, autoreset))

    @classmethod
    def from_vector_steps(
        cls,
        states: Any,
        actions: Any,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        autoreset: Any,
        next_states: Any = None,
        discrete_actions: bool | None = None,
    ) -> Self:
        """Build a log from a vector environment's arrays, recorded from its reset on.

        Parameters
        ----------
        states, actions, rewards, terminated, truncated : (steps, environments, ...)
            The observation before each call of ``step``, its argument, and its results.
        autoreset : {"next-step", "same-step", "disabled"}
            The environment's mode, as in ``envs.metadata["autoreset_mode"]``.
        next_states : (steps, environments, ...), optional
            The observation that each call returned.
        """
        steps = vector_steps(states, actions, rewards, terminated, truncated, next_states)
        return cls._of(pair_steps(steps, "vector steps", None, discrete_actions, autoreset_mode(autoreset)))

    @classmethod
    def concatenate(cls, logs: Iterable["Transitions"]) -> Self:
        """Join logs of one system. Actions are labels if they are in every log."""
        logs = list(logs)
        if not logs or not all(isinstance(log, Transitions) for log in logs):
            raise InputError("logs must be a list of one or more Transitions.")
        first = logs[0]
        offsets: dict[Provenance, int] = {}
        places = []
        steps = 0
        for number, log in enumerate(logs):
            if first.layout.order_among(log.layout.headers) is not None:
                raise InputError(
                    f"Log {number} has the columns {log.layout.headers}, but log 0 has {first.layout.headers}. "
                    "Name them in one order."
                )
            if log.action_labels != first.action_labels:
                raise InputError(
                    f"Log {number} numbers the actions {log.action_labels}, but log 0 numbers "
                    f"{first.action_labels}. Join the tables before you load them."
                )
            if not log.layout.matches(first.layout) or log.actions.shape[1] != first.actions.shape[1]:
                raise InputError(
                    f"Log {number} has states {log.layout} and actions {log.actions.shape[1]}, but log 0 has "
                    f"states {first.layout} and actions {first.actions.shape[1]}."
                )
            # Selections of one log share its source, whose episodes and dropped rows count once.
            for source in log._sources:
                if source not in offsets:
                    offsets[source] = steps
                    steps += source.steps
            which, within = log._locate(log._places)
            places.append(within + np.array([offsets[source] for source in log._sources])[which])
        rounding = reduce(Noise.or_larger, (log.rounding for log in logs))
        arrays: Any = {name: np.concatenate([getattr(log, name) for log in logs]) for name in _ARRAYS}
        arrays |= {"sources": tuple(offsets), "places": np.concatenate(places), "layout": first.layout}
        labels = all(log.discrete_actions for log in logs)
        joined = cls._of(Paired(**arrays, discrete_actions=labels))
        assign(joined, rounding=rounding, selected_by=next(filter(None, (log.selected_by for log in logs)), None))
        assign(joined, _promised_exact=all(log._promised_exact for log in logs))
        return joined

    @property
    def initial_states(self) -> Floats:
        """The first state of each episode of the source, (episodes, ds). Selecting rows keeps them all."""
        starts = [source.initial_states for source in self._sources if source.initial_states is not None]
        if len(starts) < len(self._sources) or not sum(map(len, starts)):
            raise InputError(
                "This log does not say where its episodes begin, so it has no initial states. Pass your "
                "own, or build the log from steps in time order, with an episode label or both flags."
            )
        return frozen(np.concatenate(starts))

    @cached_property
    def episodes(self) -> Indices:
        """A number for each row's episode, (n,).

        Where the source does not mark episodes, one goes on while each row starts where the one before it ended.
        """
        if any(source.firsts is None for source in self._sources):
            continues = (self.states[1:] == self.next_states[:-1]).all(axis=1) & ~self.terminated[:-1]
            return frozen(np.append(0, np.cumsum(~continues)))
        offsets = np.cumsum([0, *(source.steps for source in self._sources)])
        firsts = np.concatenate(
            [offset + source.firsts for offset, source in zip(offsets, self._sources, strict=False)]
        )
        return frozen(np.searchsorted(firsts, self._places, side="right") - 1)

    @property
    def places(self) -> Indices:
        """Each row's step among all the steps of its sources, (n,). A copy of a row has the same."""
        return frozen(self._places.view())

    def split(self, share: float = 0.5) -> tuple[Self, Self]:
        """The earlier episodes, with about this `share` of the rows, and the later ones.

        Fit a policy, a baseline or a metric on the first part, and bound the return of a random system on the second.
        """
        if not 0 < as_number("share", share) < 1:
            raise InputError(f"share must lie strictly between 0 and 1, not {share:g}.")
        beginnings = np.flatnonzero(np.diff(self.episodes)) + 1
        # One long episode is cut in the middle: its later part is a log in its own right.
        cuts = beginnings if len(beginnings) else np.arange(1, len(self))
        if not len(cuts):
            raise InputError("A log of one row cannot be split.")
        cut = cuts[np.abs(cuts - share * len(self)).argmin()]
        return self[:cut], self[cut:]

    def with_angles(self, *pairs: tuple[int, int]) -> Self:
        """The same log, with each pair (cos, sin) of state columns turned into one angle in [−π, π].

        The angle takes the cosine's place, and the sine's column goes. Episodes, origins and rounding are kept.
        """
        angles = Angles.of(pairs[0] if len(pairs) == 1 else pairs, self.states.shape[1])
        arrays: Any = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {name: angles.states(arrays[name]) for name in ("states", "next_states")}
        sources = tuple(
            each if each.initial_states is None else replace(each, initial_states=angles.states(each.initial_states))
            for each in self._sources
        )
        arrays |= {"sources": sources, "places": self._places, "layout": Layout(shape=arrays["states"].shape[1:])}
        errors = self.rounding
        rounding = Noise(errors.reward, angles.errors(errors.state), errors.action, angles.errors(errors.next_state))
        return self._recoded(Paired(**arrays, discrete_actions=self.discrete_actions), rounding)

    def with_history(self, steps: int = 1, *, actions: bool = True) -> Self:
        """The same log, with states (s_t, s_t−1, a_t−1, ..., s_t−steps, a_t−steps), for a system with lag.

        The first `steps` rows of each episode have no such state and are dropped, so `initial_states` are those at
        step `steps`. With `actions` False, only past states are added.
        """
        steps = as_count("steps", steps)
        paired = stacked(self, self._sources, steps, actions)
        return self._recoded(paired, stacked_errors(self.rounding, steps, actions))

    @property
    def stand_ins(self) -> Flags:
        """The terminated rows whose source gave no next state, so that their own state stands in, (n,)."""
        same: Flags = self.terminated & (self.next_states == self.states).all(axis=1)
        return same

    @property
    def dropped(self) -> dict[str, int]:
        """How many rows of the source were not transitions, by reason."""
        return dict(sum((Counter(source.dropped) for source in self._sources), Counter[str]()))

    @property
    def notes(self) -> tuple[str, ...]:
        """How the source was read, where it allowed more than one way."""
        return tuple(dict.fromkeys(note for source in self._sources for note in source.notes))

    @cached_property
    def rounding(self) -> Noise:
        """The most that storing or printing has changed each column, judged by its digits. Every bound allows for it.

        A selection or a join keeps the rounding of the logs that it came from.
        """
        return logged_rounding(self.states, self.actions, self.rewards, self.next_states, self.discrete_actions)

    @cached_property
    def generous_rounding(self) -> Noise:
        """`rounding`, and the last places that the arithmetic behind each number leaves uncertain."""
        blocks = (self.rewards, self.states, self.actions * (not self.discrete_actions), self.next_states)
        return with_last_places(self.rounding, Noise(*(np.abs(block).max(axis=0) for block in blocks)))

    def as_exact(self) -> Self:
        """The same log, with the promise that its numbers were never rounded, however they look."""
        exact = self[:]
        assign(exact, rounding=Noise().fitted_to(self.states.shape[1], self.actions.shape[1]), _promised_exact=True)
        return exact

    def as_printed(self) -> Self:
        """The same log, with decimals counted as rounded even where there are too few numbers to show it."""
        if self._promised_exact:
            return self
        columns = (self.states, self.actions, self.rewards, self.next_states)
        rounding = logged_rounding(*columns, self.discrete_actions, plausible=True)
        printed = self[:]
        assign(printed, rounding=rounding.or_larger(self.rounding))
        return printed

    @property
    def first_termination(self) -> Origin | None:
        """Where the source first shows that the system terminates, even if that row was dropped or not selected."""
        ended = (
            source.origin(source.first_termination) for source in self._sources if source.first_termination is not None
        )
        return next(ended, None)

    @property
    def action_labels(self) -> tuple[str, ...] | None:
        """The words that the actions 0, 1, ... stand for, if the source held words."""
        return self._sources[0].action_labels

    def origin(self, row: int) -> Origin:
        """Say where a row came from: its file row or line, and its episode and step."""
        which, step = self._locate(self._places[[operator.index(row)]])
        return self._sources[int(which[0])].origin(int(step[0]))

    def unflatten(self, states: ArrayLike) -> Any:
        """Turn flat states (m, ds) back into the source's observations, each array with m rows."""
        return self.layout.unflatten(states)

    def summary(self) -> str:
        """Say what the log holds, and what was left out and why."""
        return summarize(self, self._sources)

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Any) -> Self:
        """Select rows by a slice, indices or a mask."""
        try:
            chosen = np.atleast_1d(np.arange(len(self))[rows])
        except IndexError as error:
            raise _RowError(f"Select among {len(self)} rows by a slice, indices or a mask: {error}") from error
        if chosen.ndim != 1 or not len(chosen):
            raise InputError(f"A selection must be a flat list of one or more rows, not of shape {chosen.shape}.")
        arrays: Any = {name: getattr(self, name)[chosen] for name in _ARRAYS}
        arrays |= {"sources": self._sources, "places": self._places[chosen], "layout": self.layout}
        outcome = (
            None if isinstance(rows, slice) else outcome_behind(chosen, self.rewards, self.terminated, self.episodes)
        )
        selection = self._of(Paired(**arrays, discrete_actions=self.discrete_actions))
        assign(selection, rounding=self.rounding, selected_by=self.selected_by or outcome)
        assign(selection, _promised_exact=self._promised_exact)
        return selection

    # Without this, NumPy would take a log for an endless nest of one-row logs.
    __iter__ = None

    def __add__(self, other: "Transitions") -> Self:
        return self.concatenate([self, other]) if isinstance(other, Transitions) else NotImplemented

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        actions = counted(self.actions.shape[1], "action dimension") + " (labels)" * self.discrete_actions
        return (
            f"<Transitions: {counted(len(self), 'row')}, {counted(self.layout.size, 'state dimension')}, "
            f"{actions}, {self.terminated.sum():,} terminated, {sum(self.dropped.values()):,} dropped>"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        assign(self, **state | {name: frozen(state[name]) for name in _ARRAYS})

    @classmethod
    def _of(cls, paired: Paired) -> Self:
        """Wrap checked arrays without copying them."""
        log = cls.__new__(cls)
        log._hold(paired)
        return log

    def _recoded(self, paired: Paired, rounding: Noise) -> Self:
        """These steps in other coordinates, whose digits no longer show their `rounding`."""
        log = self._of(paired)
        assign(log, rounding=rounding, selected_by=self.selected_by, _promised_exact=self._promised_exact)
        return log

    def _hold(self, paired: Paired) -> None:
        discrete = paired.discrete_actions
        if discrete is None:
            # The first rows nearly always settle it for continuous actions.
            discrete = all((part == np.rint(part)).all() for part in np.split(paired.actions, [1024]))
        assign(self, **{name: frozen(getattr(paired, name)) for name in _ARRAYS})
        assign(self, discrete_actions=bool(discrete), layout=paired.layout)
        assign(self, _sources=paired.sources, _places=paired.places)

    def _locate(self, places: Indices) -> tuple[Indices, Indices]:
        """Split places among all sources' steps into a source and a step of it."""
        offsets = np.cumsum([0, *(source.steps for source in self._sources)])
        which = np.searchsorted(offsets, places, side="right") - 1
        return which, places - offsets[which]


class _RowError(InputError, IndexError):
    """A row that the log does not have."""
