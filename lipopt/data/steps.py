"""What a reader hands over: a source's steps in time order, and all that it says about its episodes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags, Indices
from lipopt.data.observations import Batch, Numbers, as_numbers
from lipopt.data.provenance import Numbering, Provenance
from lipopt.errors import InputError

Endings = Literal["terminated", "truncated"]
RewardFunction = Callable[..., Any]

NO_NEXT_STATE = "no next state"
UNKNOWN_ENDING = "unknown ending"
LOG_STOPS = "log stops"
AFTER_TERMINATION = "after termination"
RESET_STEP = "reset step"
POSSIBLE_RESET = "possible reset"
MISPLACED_FLAG = "misplaced terminal flag"
NO_HISTORY = "no history"

EXPLANATIONS = {
    NO_NEXT_STATE: "the log does not hold the state that followed",
    UNKNOWN_ENDING: 'the source does not say why the episode ended; pass endings="truncated" or "terminated"',
    LOG_STOPS: "nothing shows that the episode ended where the log does; terminated= flags can say so",
    AFTER_TERMINATION: "logged after the episode had terminated",
    RESET_STEP: "a vector environment's reset, which is not a step of the system",
    POSSIBLE_RESET: 'an unmarked reset may follow; pass a time limit as step_limit=, or else autoreset="disabled"',
    MISPLACED_FLAG: "marked as terminal, though the episode goes on",
    NO_HISTORY: "the log does not hold the earlier steps that the state is to remember",
}


class SideColumn(NamedTuple):
    """A column that was given no role, with a number for each step. Where it holds text, they are `codes`."""

    name: str
    values: Numbers
    codes: bool = False


@dataclass(frozen=True)
class Steps:
    """A source's n steps, with each episode's steps together and in order.

    Attributes
    ----------
    states
        The state before each step. After a `closed` step it has one more row, the episode's final state.
    rewards
        A column, or a function of (states, actions) or (states, actions, next_states), or None if missing.
    terminated : (n,)
    last : (n,), optional
        True at each episode's last step. None if episodes are unknown, which needs `next_states`.
    truncated : (n,), optional
        None if the source has no such flags.
    unexplained : (n,), optional
        Last steps of which the source does not say whether they terminated. None if it always says.
    unfinished : (n,), optional
        Unexplained steps at which the log may merely stop, in the middle of an episode.
    closed : (n,), optional
        Last steps whose next state is in `states`.
    broken : (n,), optional
        Steps whose next state is not to be trusted.
    midway : indices, optional
        First logged steps of episodes that began before the log did.
    in_order
        Whether the source promises time order. If not, rows with their own next states may be shuffled.
    one_step, single_episode, step_limit
        As the user stated them.
    limits_unmarked
        Whether `terminated` is the only mark of an ending, so that time limits would go unseen.
    restarts_unmarked
        Whether the recording may have been resumed at any step, with the reset in place of a next state.
    vague_flag
        The key that `terminated` was read from, if some programs set that key at time limits too.
    side_columns
        The columns that have no role, which may tell of episodes as well.
    excluded
        Steps that the reader knows are not transitions, by reason.
    removed
        Counts of rows that have already been taken out, by reason.
    action_labels
        The word that each action number stands for, where the source holds words.
    """

    states: Batch
    actions: Batch
    rewards: Batch | RewardFunction | None
    terminated: Flags
    last: Flags | None
    next_states: Batch | None = None
    truncated: Flags | None = None
    unexplained: Flags | None = None
    unfinished: Flags | None = None
    closed: Flags | None = None
    broken: Flags | None = None
    midway: Indices | None = None
    in_order: bool = True
    one_step: bool = False
    single_episode: bool = False
    step_limit: int | None = None
    limits_unmarked: bool = False
    restarts_unmarked: bool = False
    vague_flag: str | None = None
    side_columns: tuple[SideColumn, ...] = ()
    excluded: dict[str, Flags] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)
    discrete_actions: bool | None = None
    action_labels: tuple[str, ...] | None = None
    numbering: Numbering = field(default_factory=Numbering)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def firsts(self) -> Indices | None:
        """The first step of each episode."""
        return None if self.last is None else np.append(0, np.flatnonzero(self.last[:-1]) + 1)

    def each_an_episode(self) -> "Steps":
        """The same steps, each a whole episode that terminates."""
        every = np.ones(len(self), bool)
        kept = {name: getattr(self, name) for name in ("numbering", "notes", "discrete_actions", "action_labels")}
        return Steps(self.states, self.actions, self.rewards, every, every, self.states, one_step=True, **kept)

    def any_of(self, *flags: Flags | None) -> Flags:
        """Mark the steps at which one of `flags` is true. None is true nowhere."""
        marked = np.zeros(len(self), bool)
        for each in flags:
            if each is not None:
                marked |= each
        return marked

    def state_rows(self, rows: Indices) -> Indices:
        """Find the steps `rows` in `states`, past the final states before them."""
        return rows if self.closed is None else rows + np.searchsorted(np.flatnonzero(self.closed), rows)

    def place(self, step: Any) -> str:
        """Say where a step is, in the source's own terms."""
        firsts = self.firsts if self.numbering.unit is None else None
        return Provenance("", len(self), self.numbering, firsts).origin(int(step)).place


def rewards_of(name: str, value: Any) -> Batch | RewardFunction | None:
    """Take a reward for each step, a function that gives them, or None."""
    if value is None or callable(value):
        return value  # type: ignore[no-any-return]
    array = np.atleast_1d(as_numbers(name, value))
    if array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must have shape (rows,), not {array.shape}.")
    return Batch.of(name, array)


def marks(count: int, rows: Any) -> Flags:
    """Return `count` flags that are true at `rows`."""
    flags = np.zeros(count, bool)
    if count:
        flags[rows] = True
    return flags


def step_counts(last: Flags) -> Indices:
    """Number each episode's steps from 1."""
    lengths = np.diff(np.flatnonzero(last), prepend=-1)
    before: Indices = np.repeat(np.cumsum(lengths) - lengths, lengths)
    return np.arange(1, len(last) + 1) - before
