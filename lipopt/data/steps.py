"""Episode handling: from a source's steps, in time order, to the transitions among them.

Every reader describes its source as `Steps`, and `pair_steps` alone decides which steps are transitions.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from lipopt.arrays import Flags, Floats, Indices, as_flags, as_vector, frozen
from lipopt.data.gather import gather
from lipopt.data.observations import Batch, Layout, as_numbers
from lipopt.data.provenance import Numbering, Provenance
from lipopt.errors import InputError

Endings = Literal["terminated", "truncated"]
RewardFunction = Callable[..., Any]

NO_NEXT_STATE = "no next state"
UNKNOWN_ENDING = "unknown ending"
AFTER_TERMINATION = "after termination"
RESET_STEP = "reset step"
MISPLACED_FLAG = "misplaced terminal flag"

EXPLANATIONS = {
    NO_NEXT_STATE: "the log stops before the state that followed",
    UNKNOWN_ENDING: 'the source does not say why the episode ended; pass endings="truncated" or "terminated"',
    AFTER_TERMINATION: "logged after the episode had terminated",
    RESET_STEP: "a vector environment's reset, which is not a step of the system",
    MISPLACED_FLAG: "marked as terminal, though the episode goes on",
}


@dataclass(frozen=True)
class Steps:
    """A source's n steps, with each episode's steps together and in order.

    Attributes
    ----------
    states
        The state before each step. After a `closed` step it has one more row, the episode's final state.
    rewards
        A column, or a function of (states, actions) or (states, actions, next_states), or None if missing.
    last : (n,), optional
        True at each episode's last step. None if episodes are unknown, which needs `next_states`.
    terminated : (n,)
    unexplained : (n,), optional
        Last steps of which the source does not say whether they terminated.
    closed : (n,), optional
        Last steps whose next state is in `states`.
    broken : (n,), optional
        Steps whose next state is not to be trusted.
    midway : indices, optional
        First logged steps of episodes that began before the log did.
    excluded
        Steps that the reader knows are not transitions, by reason.
    removed
        Counts of rows that the reader has already taken out, by reason.
    """

    states: Batch
    actions: Batch
    rewards: Batch | RewardFunction | None
    terminated: Flags
    last: Flags | None
    next_states: Batch | None = None
    unexplained: Flags | None = None
    closed: Flags | None = None
    broken: Flags | None = None
    midway: Indices | None = None
    excluded: dict[str, Flags] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)
    discrete_actions: bool | None = None
    numbering: Numbering = field(default_factory=Numbering)
    notes: tuple[str, ...] = ()


class Paired(NamedTuple):
    """Checked arrays that nothing else holds, and each row's step among its sources' steps."""

    states: Floats
    actions: Floats
    rewards: Floats
    next_states: Floats
    terminated: Flags
    discrete_actions: bool | None
    layout: Layout
    sources: tuple[Provenance, ...]
    places: Indices


def pair_steps(steps: Steps, name: str, endings: Endings | None, discrete_actions: bool | None = None) -> Paired:
    """Pair each step with its next state, and drop the steps that are not transitions."""
    count = _checked_count(steps, endings)
    terminated = steps.terminated
    if endings == "terminated" and steps.unexplained is not None:
        terminated = terminated | steps.unexplained
    firsts = None if steps.last is None else np.append(0, np.flatnonzero(steps.last[:-1]) + 1)
    reward_needs_next = callable(steps.rewards) and _takes_next_states(steps.rewards)
    stranded = _without_next_state(steps)

    reasons = dict(steps.excluded)
    if steps.last is not None and firsts is not None and (terminated & ~steps.last).any():
        earlier: Indices = np.cumsum(terminated) - terminated
        reasons[AFTER_TERMINATION] = earlier > np.repeat(earlier[firsts], np.diff(firsts, append=count))
    if endings is None and steps.unexplained is not None:
        reasons[UNKNOWN_ENDING] = steps.unexplained
    reasons[NO_NEXT_STATE] = stranded if reward_needs_next else stranded & ~terminated
    kept, dropped = _apply(reasons, count)
    if not len(kept):
        why = "; ".join(f"{rows} for {reason} ({EXPLANATIONS[reason]})" for reason, rows in dropped.items())
        raise InputError(f"No transitions are left, because every row was dropped: {why}.")
    source = Provenance(name, count, steps.numbering, firsts, None, steps.removed | dropped, steps.notes)

    def take(columns: Batch, *selections: Indices, of: Indices = kept) -> list[Floats]:
        arrays = gather(columns, selections, lambda k: source.origin(int(of[k])).place)
        return [frozen(array) for array in arrays]

    state_rows = _state_rows(steps, kept)
    # A terminated row needs no next state. Where it has none, its own state stands in.
    if steps.next_states is None:
        states, next_states = take(steps.states, state_rows, state_rows + ~stranded[kept])
    else:
        (states,) = take(steps.states, state_rows)
        (next_states,) = take(_filled(steps.next_states, steps.states, stranded), kept)
    (actions,) = take(steps.actions, kept)
    if isinstance(steps.rewards, Batch):
        rewards = take(steps.rewards, kept)[0][:, 0]
    else:
        assert steps.rewards is not None
        answer = steps.rewards(*(states, actions, next_states)[: 2 + reward_needs_next])
        rewards = as_vector("The result of the rewards function", answer, len(kept))
    if firsts is not None:
        starts = firsts if steps.midway is None else np.setdiff1d(firsts, steps.midway)
        (initial_states,) = take(steps.states, _state_rows(steps, starts), of=starts)
        source = replace(source, initial_states=initial_states)
    discrete = steps.discrete_actions if discrete_actions is None else discrete_actions
    return Paired(
        states, actions, rewards, next_states, terminated[kept], discrete, steps.states.layout, (source,), kept
    )


def flags_of(name: str, value: Any, rows: int) -> Flags:
    """Like `as_flags`, without the conversion to float64 that a long log would pay for."""
    array = np.atleast_1d(as_numbers(name, value))
    if array.shape in ((rows,), (rows, 1)):
        flags: Flags = array.reshape(rows) == 1
        if array.dtype == bool or np.count_nonzero(array != 0) == np.count_nonzero(flags):
            return flags
    return as_flags(name, array, rows)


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


def _checked_count(steps: Steps, endings: Endings | None) -> int:
    if endings not in (None, "terminated", "truncated"):
        raise InputError(f'endings must be "truncated", "terminated" or None, not {endings!r}.')
    if steps.rewards is None:
        raise InputError("There are no rewards. Pass rewards=, a function of (states, actions).")
    count = len(steps.actions)
    if count == 0:
        raise InputError(f"{steps.actions.name} has no rows. A log needs at least one transition.")
    finals = 0 if steps.closed is None else np.count_nonzero(steps.closed)
    for columns, rows in ((steps.states, count + finals), (steps.rewards, count), (steps.next_states, count)):
        if isinstance(columns, Batch) and len(columns) != rows:
            raise InputError(
                f"{columns.name} has {len(columns)} rows, but the {count} rows of {steps.actions.name} need {rows}."
            )
    if steps.next_states is not None and not steps.next_states.layout.matches(steps.states.layout):
        raise InputError(
            f"{steps.next_states.name} has layout {steps.next_states.layout}, "
            f"but {steps.states.name} has layout {steps.states.layout}."
        )
    return count


def _without_next_state(steps: Steps) -> Flags:
    stranded = np.zeros_like(steps.terminated)
    if steps.next_states is None:
        assert steps.last is not None
        stranded = steps.last if steps.closed is None else steps.last & ~steps.closed
    else:
        ended = np.flatnonzero(steps.terminated)
        stranded[ended] = ~np.isfinite(steps.next_states[ended].flat()).all(axis=1)
    return stranded if steps.broken is None else stranded | steps.broken


def _filled(next_states: Batch, states: Batch, missing: Flags) -> Batch:
    if not missing.any():
        return next_states
    flat = next_states.flat()
    flat[missing] = states[missing].flat()
    return replace(next_states, blocks=(flat,))


def _state_rows(steps: Steps, rows: Indices) -> Indices:
    """Find the states of the steps `rows`, which are sorted, past the final states before them."""
    if steps.closed is None:
        return rows
    shifts = np.searchsorted(rows, np.flatnonzero(steps.closed), side="right")
    return rows + np.repeat(np.arange(len(shifts) + 1), np.diff(shifts, prepend=0, append=len(rows)))


def _apply(reasons: dict[str, Flags], count: int) -> tuple[Indices, dict[str, int]]:
    """Return the steps that are kept, and count each other step under its first reason."""
    keep = np.ones(count, bool)
    dropped = {}
    for reason, flags in reasons.items():
        if rows := int(np.count_nonzero(flags & keep)):
            dropped[reason] = rows
            keep &= ~flags
    return (np.flatnonzero(keep) if dropped else np.arange(count)), dropped


def _takes_next_states(function: RewardFunction) -> bool:
    signature = inspect.signature(function)
    named = "next_states" in signature.parameters or "(*" in str(signature)
    for arguments in (3, 2) if named else (2, 3):
        try:
            signature.bind(*range(arguments))
        except TypeError:
            continue
        return arguments == 3
    raise InputError(
        f"A rewards function must take (states, actions) or (states, actions, next_states), not {signature}."
    )
