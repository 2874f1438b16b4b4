"""Columns that were given no role, but that contradict the episodes by their values or by their names."""

import re
from typing import Literal, NoReturn

import numpy as np

from lipopt._utils.arrays import Flags
from lipopt.data.steps import Endings, SideColumn, Steps, marks
from lipopt.data.structure.moves import Moves, mostly
from lipopt.errors import InputError

Meaning = Literal["truncation", "termination", "ending", "start", "episode", "step", "time"]

# A name settles what a small log's content cannot. Each pattern is matched against the name's letters alone.
_MEANINGS: dict[Meaning, str] = {
    "truncation": r".*(truncat|timeout|timelimit).*",
    "termination": r".*termina(ls?|teds?|tions?)(flags?)?",
    "ending": r"(is|not|next|episode)?(dones?|gameover)(flags?)?|islast|episodeends?",
    "start": r"isfirst|isinit|episodestarts?",
    "episode": r"(episode|eps|trajectory|traj)(ids?|index|idx|number)?",
    "step": r"(time)?step(id|index|idx|number|count)?|frameindex",
    "time": r"time(s|sec|ms)?|timestamp|date(time)?",
}
# Fewer values than this may count up by chance, once they are sorted.
_FEWEST_COUNTS = 8


def meaning_of(name: str) -> Meaning | None:
    """What a column or key of this name usually marks."""
    letters = re.sub(r"[^a-z]", "", re.split(r"[./]", name.lower())[-1])
    return next((meaning for meaning, pattern in _MEANINGS.items() if re.fullmatch(pattern, letters)), None)


def refuse_unused_marks(steps: Steps, moves: Moves, endings: Endings | None) -> None:
    for column in steps.side_columns:
        meaning = meaning_of(column.name)
        flags = _flags(column, meaning)
        if not steps.single_episode:
            _refuse_crossed_endings(steps, moves, column, meaning, flags)
            if flags is not None:
                _refuse_missed_terminations(steps, moves, column, meaning, flags, endings)
                _refuse_false_terminations(steps, column, meaning, flags, endings)
        if flags is None or meaning == "step":
            _refuse_disorder(steps, column, meaning)


def _flags(column: SideColumn, meaning: Meaning | None) -> Flags | None:
    """Read a column of zeros and ones as flags. Masks and discounts are 0 at an ending."""
    ones: Flags = column.values == 1
    if column.codes or not (ones | (column.values == 0)).all():
        return None
    inverted = mostly(ones) if meaning is None else column.name.lower().startswith(("not", "non"))
    return ~ones if inverted else ones


def _refuse_crossed_endings(
    steps: Steps, moves: Moves, column: SideColumn, meaning: Meaning | None, flags: Flags | None
) -> None:
    """Refuse to take the following row for the next state where the column shows a new episode."""
    if steps.next_states is not None:
        return
    inside = ~steps.any_of(steps.last, steps.broken, steps.terminated)
    changes = np.append(column.values[1:] != column.values[:-1], False)
    readings: list[tuple[Flags, bool]] = [(changes, meaning == "episode" and steps.numbering.labels is None)]
    if flags is not None:
        readings.append((flags, meaning in ("termination", "truncation", "ending")))
        readings.append((np.roll(flags, -1), meaning == "start"))
    elif not column.codes:
        readings.append((np.append(column.values[1:] < column.values[:-1], False), False))
    for marked, named in readings:
        crossed = marked & inside
        if crossed.any() and (named or moves.mostly_jump(crossed, inside & ~marked)):
            _refuse_ending(steps, column, crossed)


def _refuse_missed_terminations(
    steps: Steps, moves: Moves, column: SideColumn, meaning: Meaning | None, flags: Flags, endings: Endings | None
) -> None:
    """Refuse to keep a row as an ordinary transition where the column may say that no reward follows."""
    if steps.unexplained is None or meaning not in ("termination", "ending", None):
        return
    kept = ~steps.unexplained if endings != "truncated" else np.ones(len(steps), bool)
    if steps.next_states is None:
        kept &= ~steps.any_of(steps.last) | steps.any_of(steps.closed)
    if meaning != "termination":
        kept &= ~steps.any_of(steps.truncated)
        if steps.last is not None and flags[:-1][steps.last[:-1]].all():
            kept &= ~steps.last  # It marks every ending, and so does not say why any ended.
    if meaning is None:
        ends = steps.any_of(steps.last, None if steps.next_states is None else moves.breaks)
        if np.count_nonzero(flags) < 2 or mostly(ends) or (flags & ~ends).any():
            return
    if (missed := flags & kept).any():
        _refuse_ending(steps, column, missed)


def _refuse_false_terminations(
    steps: Steps, column: SideColumn, meaning: Meaning | None, flags: Flags, endings: Endings | None
) -> None:
    """Refuse to terminate a row where the column says that the log merely stops."""
    by_endings = steps.any_of(steps.unexplained) & ~steps.any_of(steps.unfinished) & (endings == "terminated")
    if meaning == "truncation":
        flagged_at_every_limit = steps.truncated is None and steps.terminated[flags].all()
        false = flags if flagged_at_every_limit else flags & by_endings
    elif meaning == "termination":
        false = by_endings & ~flags
    else:
        return
    if false.any():
        _refuse_ending(steps, column, false)


def _refuse_disorder(steps: Steps, column: SideColumn, meaning: Meaning | None) -> None:
    """Refuse episodes whose own step numbers or times go back, or whose step numbers skip."""
    if steps.last is None or column.codes or not np.isfinite(column.values).all():
        return
    inside = ~steps.any_of(steps.last, steps.truncated, steps.terminated)
    strides = np.append(np.diff(column.values.astype(np.float64)), 0)
    back = inside & (strides < 0)
    # A count of the steps that are left goes back in every row.
    if back.any() and (meaning in ("step", "time") or ((back != inside).any() and _counts_steps(steps, column))):
        raise InputError(
            f"Column {column.name!r} goes back after {steps.place(back.argmax())}, within an episode. Sort each "
            f"episode's steps by it, or mark the ending there. {_or_ignore(column)}"
        )
    if meaning == "step" and steps.next_states is None and inside.any():
        stride = np.quantile(strides[inside], 0.5, method="lower")
        uneven = inside & (strides != stride)
        if stride > 0 and uneven.any() and not (column.values % 1).any():
            raise InputError(
                f"Column {column.name!r} skips or repeats a step after {steps.place(uneven.argmax())}, so the row "
                f"that follows is not the next state. Set a truncated= flag there. {_or_ignore(column)}"
            )


def _counts_steps(steps: Steps, column: SideColumn) -> bool:
    """Whether the column would count up by one within each episode, if the rows were sorted by it."""
    last = steps.any_of(steps.last, marks(len(steps), -1))
    if (column.values % 1).any() or np.count_nonzero(~last) < _FEWEST_COUNTS:
        return False
    ordered = column.values[np.lexsort((column.values, np.cumsum(last) - last))]
    return bool((np.diff(ordered)[~last[:-1]] == 1).all())


def _refuse_ending(steps: Steps, column: SideColumn, rows: Flags) -> NoReturn:
    raise InputError(
        f"Column {column.name!r} marks an ending in {steps.place(rows.argmax())}, but is not used. Pass it as "
        f"terminated= if no reward follows, as truncated= if the log merely stops, or as episode=. {_or_ignore(column)}"
    )


def _or_ignore(column: SideColumn) -> str:
    return f"If it says nothing about episodes, pass ignore=[{column.name!r}]."
