"""The one check of episode structure, which holds a source's marks against its content.

Where the content casts doubt on single rows, they are marked so that they are dropped. Where it allows two
readings of the whole log, the log is refused with the argument that settles it.
"""

from typing import Any

from lipopt.data.steps import Endings, Steps
from lipopt.data.structure import hidden_limits, order, resets, side_columns, time_limits
from lipopt.data.structure.moves import Moves
from lipopt.errors import InputError


def check_structure(steps: Steps, endings: Endings | None, autoreset: Any) -> Steps:
    """Return `steps` with their episodes as the content bears them out, or say what is ambiguous."""
    if endings not in (None, "terminated", "truncated"):
        raise InputError(f'endings must be "truncated", "terminated" or None, not {endings!r}.')
    if steps.one_step:
        return steps
    mode = None if autoreset is None else resets.autoreset_mode(autoreset)
    moves = Moves(steps)
    steps = order.with_order_checked(steps, moves)
    side_columns.refuse_unused_marks(steps, moves, endings)
    if mode is None:
        resets.refuse_reset_steps(steps, moves)
        resets.refuse_runs_of_terminations(steps, moves)
        time_limits.refuse_unmarked_limit(steps, moves)
        steps = hidden_limits.without_possible_resets(steps, moves)
        steps = hidden_limits.without_possible_restarts(steps, moves)
        steps = resets.without_resets_as_next_states(steps, moves)
    else:
        steps = resets.with_autoreset(steps, mode)
    steps = time_limits.with_flags_at_limits_doubted(steps)
    time_limits.refuse_overruled_endings(steps, endings)
    return steps
