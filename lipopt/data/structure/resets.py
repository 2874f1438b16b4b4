"""What follows an ending: a new episode, a reset step, or more steps of a system that was not reset."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt.data.observations import Batch
from lipopt.data.steps import RESET_STEP, Steps, marks
from lipopt.data.structure.moves import Moves, distances, mostly
from lipopt.errors import InputError

Autoreset = Literal["next-step", "same-step", "disabled", "at-truncation"]
_MODES: dict[str, Autoreset] = {
    "nextstep": "next-step",
    "samestep": "same-step",
    "disabled": "disabled",
    "attruncation": "at-truncation",
}
# One state is far nearer than another if the other's distance is this many times its own.
_NEARER = 3
# Fewer steps than this may well head for the first state by chance, so they must hit it exactly.
_FEWEST_RESETS = 3
# So many rows of each kind are enough to settle a majority, and keep the comparison of all pairs small.
_SAMPLE = 100


def autoreset_mode(value: Any) -> Autoreset:
    """Take a mode's name, or a member of ``gymnasium.vector.AutoresetMode``."""
    name = str(getattr(value, "value", value)).lower().replace("-", "").replace("_", "")
    if name not in _MODES:
        raise InputError(f'autoreset must be "next-step", "same-step", "disabled" or "at-truncation", not {value!r}.')
    return _MODES[name]


def with_autoreset(steps: Steps, mode: Autoreset) -> Steps:
    """Read the rows after endings as the user says."""
    if mode == "disabled":
        return steps
    if mode == "same-step":
        return steps if steps.next_states is None else replace(steps, broken=steps.any_of(steps.broken, _ended(steps)))
    if steps.step_limit is not None or steps.any_of(steps.closed).any():
        raise InputError(f'autoreset="{mode}" needs flags for time limits, and no step_limit= or final states.')
    if mode == "next-step":
        return _without_reset_steps(steps)
    if steps.truncated is None:
        raise InputError('autoreset="at-truncation" needs truncated= flags. Without them, pass episode= instead.')
    if steps.last is None or steps.numbering.labels is not None:
        return steps
    return replace(steps, last=steps.truncated | marks(len(steps), -1))


def refuse_reset_steps(steps: Steps, moves: Moves) -> None:
    """Refuse a log in which the row after each ending looks like a vector environment's reset."""
    ended = _ended(steps)
    after = _after(steps, ended)
    if not after.any() or steps.any_of(steps.closed).any() or _cannot_be_resets(steps, after).any():
        return
    suspects = np.flatnonzero(after)
    ordinary = ~steps.any_of(ended, after, steps.last)
    if steps.next_states is not None and not moves.chained(suspects - 1).all():
        return
    if not _lead_to_the_start(suspects, moves, ordinary, _NEARER):
        # A reset step starts in the final state of the episode before it, and jumps from there.
        if steps.next_states is None and mostly(moves.jumps(moves.sizes[suspects - 1], ordinary)):
            return
        if not (_alone_pay_nothing(steps, after) or moves.mostly_jump(after, ordinary)):
            return
    raise InputError(
        f"The row after each ending, such as {steps.place(suspects[0])}, looks like a vector environment's reset "
        'and not like a step. Pass autoreset="next-step" to drop these rows, or autoreset="disabled" if they are '
        "real steps."
    )


def refuse_runs_of_terminations(steps: Steps, moves: Moves) -> None:
    """Refuse a log whose terminated flags stay true while the system goes on, as they do at AntMaze's goal."""
    if steps.last is None or steps.numbering.labels is not None:
        return
    cut = steps.any_of(steps.truncated)
    ended = steps.terminated & steps.last & ~cut
    ended[-1] = False
    repeats = ended & np.roll(steps.terminated, -1)
    ordinary = ~steps.last & ~steps.terminated
    runs_into_a_limit = (repeats & np.roll(cut, -1)).any()
    if not ordinary.any() or not (np.count_nonzero(repeats) > 1 or runs_into_a_limit):
        return
    rows = _sample(np.flatnonzero(ended))
    starts = _sample(np.append(0, np.flatnonzero(cut[:-1]) + 1))
    unit = moves.largest(ordinary)
    near = moves.to_following_row(rows)
    following = moves.states(rows + 1)
    far = np.min([_in_units(distances(start, following), unit) for start in moves.states(starts)], axis=0)
    if mostly(~moves.jumps(near, ordinary) & (_NEARER * _in_units(near, unit) < far)):
        raise InputError(
            f"The terminated flag stays true after {steps.place(repeats.argmax())}, and the states show no reset. "
            'Pass autoreset="at-truncation" if only a time limit reset the system, or autoreset="disabled" if '
            "each flag ends an episode."
        )


def without_resets_as_next_states(steps: Steps, moves: Moves) -> Steps:
    """Distrust the next states at endings, if they are the states that the resets gave."""
    if steps.next_states is None:
        return steps
    ended = _ended(steps)
    rows = np.flatnonzero(_after(steps, ended)) - 1
    if steps.terminated[rows].all() or not moves.chained(rows).all():
        return steps
    # A false alarm costs only these rows, so slight evidence will do.
    if _lead_to_the_start(rows, moves, ~ended, nearer=1) or moves.jumps(moves.sizes[rows], ~ended).any():
        return replace(steps, broken=steps.any_of(steps.broken, ended & ~steps.terminated))
    return steps


def _ended(steps: Steps) -> Flags:
    """The steps after which the system was reset. Flags come first, since a reset step may bear either label."""
    flagged = steps.any_of(steps.terminated, steps.truncated)
    if flagged.any() and steps.step_limit is None:
        return flagged
    followed = np.roll(_after(steps, steps.any_of(steps.last)), -1)
    return steps.any_of(flagged, followed, steps.unexplained) & ~steps.any_of(steps.unfinished)


def _after(steps: Steps, ended: Flags) -> Flags:
    """The steps that follow an ending in the same environment."""
    after = np.append(False, ended[:-1])
    if (environments := steps.numbering.environments) is not None:
        after[1:] &= environments[1:] == environments[:-1]
    return after


def _cannot_be_resets(steps: Steps, after: Flags) -> Flags:
    paid = steps.rewards.blocks[0][:, 0] != 0 if isinstance(steps.rewards, Batch) else None
    return after & steps.any_of(steps.terminated, steps.truncated, paid)


def _alone_pay_nothing(steps: Steps, after: Flags) -> bool:
    if not isinstance(steps.rewards, Batch) or (steps.next_states is None and np.count_nonzero(after) < 2):
        return False
    return bool(steps.rewards.blocks[0][~after].all())


def _lead_to_the_start(rows: Indices, moves: Moves, ordinary: Flags, nearer: float) -> bool:
    """Whether `rows` mostly arrive so many times `nearer` to the log's first state than they set out."""
    start = moves.states(np.zeros(1, np.intp))
    before = distances(start, moves.states(rows))
    after = distances(start, moves.arrivals(rows))
    if len(rows) < _FEWEST_RESETS:
        return bool(before.any() and not after.any())
    unit = moves.largest(ordinary)
    return mostly(nearer * _in_units(after, unit) < _in_units(before, unit))


def _without_reset_steps(steps: Steps) -> Steps:
    ended = _ended(steps)
    resets = _after(steps, ended)
    if (odd := _cannot_be_resets(steps, resets)).any():
        raise InputError(
            f"The step in {steps.place(odd.argmax())} follows an ending, but has a reward or a flag, so it is not "
            'a reset step. This log does not come from autoreset="next-step".'
        )
    if not resets.any():
        return steps
    real = ~resets

    def kept(rows: Any) -> Any:
        return rows if rows is None or callable(rows) else rows[real]

    # Without next states of their own, steps find their final state in the reset step's row.
    closed = np.roll(resets, -1) if steps.next_states is None else None
    numbers = np.arange(len(steps)) if steps.numbering.rows is None else np.asarray(steps.numbering.rows)
    last = None if steps.last is None else steps.last | ended
    labels = steps.numbering.labels
    if labels is not None and steps.last is not None and last is not None:
        episodes: Indices = np.cumsum(steps.last) - steps.last
        labels = [labels[episode] for episode in episodes[last & real].tolist()]
    return replace(
        steps,
        states=steps.states if closed is not None else kept(steps.states),
        actions=kept(steps.actions),
        rewards=kept(steps.rewards),
        next_states=kept(steps.next_states),
        terminated=kept(steps.terminated),
        truncated=kept(steps.truncated),
        last=kept(last),
        unexplained=kept(steps.unexplained),
        unfinished=kept(steps.unfinished),
        closed=kept(closed),
        broken=None if steps.broken is None else kept(steps.broken & ~ended),
        midway=None if steps.midway is None else np.searchsorted(np.flatnonzero(real), steps.midway),
        excluded={reason: kept(flags) for reason, flags in steps.excluded.items()},
        removed=steps.removed | {RESET_STEP: int(resets.sum())},
        numbering=replace(
            steps.numbering, rows=kept(numbers), environments=kept(steps.numbering.environments), labels=labels
        ),
    )


def _sample(rows: Indices) -> Indices:
    return rows[:: 1 + len(rows) // _SAMPLE]


def _in_units(sizes: Floats, unit: Floats) -> Floats:
    """The length of each move (m, ds), in largest ordinary moves. Coordinates that never move are left out."""
    return np.asarray((sizes / np.where(unit > 0, unit, np.inf)).max(axis=1))
