"""Time limits that no flag marks, or that a flag passes off as terminations."""

from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Flags, Floats
from lipopt.data.steps import Endings, Steps, step_counts
from lipopt.data.structure.moves import Moves
from lipopt.errors import InputError

# Shorter episodes of one length are as likely to be a small task's own. Gymnasium's least limit is 50.
SHORTEST_LIMIT = 20
# Two episodes can share a length, or a large move at the same step, by chance.
_REPEATS = 3
# A move stands out if it is this many times the move that nine steps in ten stay under.
_STANDS_OUT = 3
# A few resets land near the state that they leave.
_SHARE_OF_RESETS = 0.6


def may_hide_a_limit(steps: Steps) -> bool:
    """Whether each row's next state is taken from the following row, and only terminations are marked."""
    return steps.limits_unmarked and steps.next_states is None


def standing_out(sizes: Floats) -> Flags:
    """Which of the moves (m, ds) are far larger than most, in some coordinate."""
    return np.asarray((sizes / _STANDS_OUT > np.quantile(sizes, 0.9, axis=0)).any(axis=1))


def refuse_unmarked_limit(steps: Steps, moves: Moves) -> None:
    """Refuse a log that marks only terminations, if its state jumps after a fixed number of steps."""
    if not may_hide_a_limit(steps) or steps.last is None or steps.last.all():
        return
    sizes = moves.sizes[~steps.last]
    taken = step_counts(steps.last)[~steps.last]
    stands_out = standing_out(sizes)
    if 4 * np.count_nonzero(stands_out) > len(sizes):
        return  # Such moves are this system's habit.
    reached = np.bincount(taken)
    jumped = np.bincount(taken[stands_out], minlength=len(reached))
    for limit in np.flatnonzero(jumped).tolist():
        jumps = jumped[limit::limit].sum()
        if jumps >= _REPEATS and jumps >= _SHARE_OF_RESETS * reached[limit::limit].sum():
            row = np.flatnonzero(~steps.last)[stands_out & (taken % limit == 0)][0]
            raise InputError(
                f"The state jumps every {limit} steps, as after {steps.place(row)}, and no flag marks an ending "
                f'there. Pass step_limit={limit} if that is a time limit, or autoreset="disabled" if the system '
                "was reset only where it terminated."
            )


def with_flags_at_limits_doubted(steps: Steps) -> Steps:
    """Take a terminated flag for an unexplained ending where it behaves like a flag for every ending."""
    doubted = steps.any_of(_at_every_truncation(steps), _at_the_longest_length(steps))
    if not doubted.any():
        return steps
    return replace(steps, terminated=steps.terminated & ~doubted, unexplained=steps.any_of(steps.unexplained, doubted))


def refuse_overruled_endings(steps: Steps, endings: Endings | None) -> None:
    """Refuse `endings` where it can only be meant for rows that a lone flag describes otherwise."""
    if steps.unexplained is not None:
        return
    if endings == "truncated" and steps.vague_flag and steps.limits_unmarked and steps.terminated.any():
        raise InputError(
            f'endings="truncated" contradicts {steps.vague_flag!r}, which marks every ending as a termination. '
            "Leave endings out if no reward follows those rows. If the log merely stops there, name the keys: "
            f"states=, actions=, rewards= and truncated={steps.vague_flag!r}."
        )
    unflagged = (steps.any_of(steps.last) & ~steps.terminated)[:-1]
    if endings == "terminated" and steps.truncated is None and unflagged.any():
        raise InputError(
            f'endings="terminated" contradicts the terminated flag, which is false where an episode ends in '
            f"{steps.place(unflagged.argmax())}. Leave endings out, or set the flag wherever no reward follows."
        )


def _at_every_truncation(steps: Steps) -> Flags | None:
    cut = steps.any_of(steps.truncated)
    return cut if np.count_nonzero(cut) > 1 and steps.terminated[cut].all() else None


def _at_the_longest_length(steps: Steps) -> Flags | None:
    if steps.vague_flag is None or steps.last is None:
        return None
    taken = step_counts(steps.last)
    limit = steps.step_limit or int(taken.max())
    at_limit: Flags = steps.terminated & (taken == limit)
    if steps.step_limit is None and (limit < SHORTEST_LIMIT or np.count_nonzero(at_limit) < _REPEATS):
        return None
    return at_limit
