"""States that remember their last few steps, for a system with lag."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt._utils.memory import require_memory
from lipopt.data.description import counted
from lipopt.data.noise import Noise
from lipopt.data.observations import Layout
from lipopt.data.pairing import Paired
from lipopt.data.provenance import Provenance
from lipopt.data.steps import NO_HISTORY
from lipopt.errors import InputError

if TYPE_CHECKING:
    from lipopt.data.transitions import Transitions


def stacked(log: "Transitions", sources: tuple[Provenance, ...], steps: int, actions: bool) -> Paired:
    """The rows that follow `steps` others of their episode, with those steps in their states, the latest first."""
    before = _predecessors(log)
    rows = np.arange(len(log))
    earliest = rows
    for _ in range(steps):
        earliest = before[earliest]
        rows = rows[earliest >= 0]
        earliest = earliest[earliest >= 0]
        if not len(rows):
            raise InputError(
                f"No row follows {counted(steps, 'other')} of its episode. Use fewer steps, and a log of whole "
                "episodes, as from Transitions.from_steps."
            )
    remembered = np.hstack([log.states, log.actions]) if actions else log.states
    columns = log.states.shape[1] + steps * remembered.shape[1]
    require_memory(4 * 8 * len(rows) * columns, f"A log with {columns:,} state coordinates", "Use fewer steps.")
    lags = [rows]
    for _ in range(steps):
        lags.append(before[lags[-1]])
    states = np.hstack([log.states[rows], *(remembered[lag] for lag in lags[1:])])
    next_states = np.hstack([log.next_states[rows], *(remembered[lag] for lag in lags[:-1])])
    # A state that stood in for a missing next state must still show that it does.
    missing = log.stand_ins[rows]
    next_states[missing] = states[missing]
    return Paired(
        states,
        log.actions[rows],
        log.rewards[rows],
        next_states,
        log.terminated[rows],
        log.discrete_actions,
        Layout(shape=(columns,)),
        tuple(_restarted(sources, log.places, rows, states, steps)),
        log.places[rows],
    )


def stacked_errors(errors: Noise, steps: int, actions: bool) -> Noise:
    """The errors of the `stacked` log's columns."""
    remembered = np.append(errors.state, errors.action) if actions else errors.state
    past = np.tile(remembered, steps)
    return Noise(errors.reward, np.append(errors.state, past), errors.action, np.append(errors.next_state, past))


def _predecessors(log: "Transitions") -> Indices:
    """The row that holds the step before each row's, or −1 if the log does not have it."""
    order = np.argsort(log.places, kind="stable")
    before = order[np.searchsorted(log.places, log.places - 1, sorter=order)]
    follows = (log.places[before] == log.places - 1) & (log.episodes[before] == log.episodes)
    return np.where(follows & ~log.terminated[before], before, -1)


def _restarted(
    sources: tuple[Provenance, ...], places: Indices, kept: Indices, states: Floats, steps: int
) -> Iterator[Provenance]:
    """The `sources`, with the rows that were not `kept` counted, and each episode begun `steps` later."""
    note = f"each state holds the {counted(steps, 'step')} before it, so the initial states are those at step {steps}"
    kept_places, rows = np.unique(places[kept], return_index=True)
    lost_places = np.delete(places, kept)
    offset = 0
    for source in sources:
        lost = int(np.count_nonzero((offset <= lost_places) & (lost_places < offset + source.steps)))
        dropped = source.dropped | {NO_HISTORY: source.dropped.get(NO_HISTORY, 0) + lost} if lost else source.dropped
        starts = None
        if source.firsts is not None:
            beginnings = offset + source.firsts + source.history + steps
            starts = frozen(states[rows[np.isin(kept_places, beginnings)]])
        yield replace(
            source, initial_states=starts, dropped=dropped, notes=(*source.notes, note), history=source.history + steps
        )
        offset += source.steps
