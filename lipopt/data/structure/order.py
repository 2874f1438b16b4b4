"""Rows that bring their own next states show whether they are in time order, and where episodes break off."""

from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import Flags
from lipopt.data.steps import Steps
from lipopt.data.structure.moves import Moves, mostly
from lipopt.errors import InputError


def with_order_checked(steps: Steps, moves: Moves) -> Steps:
    """Doubt the rows after which an episode breaks off, and forget the episodes of rows that are out of order."""
    if steps.next_states is None or steps.last is None:
        return steps
    flags_terminations = steps.unexplained is None
    if flags_terminations and steps.in_order and steps.numbering.labels is None:
        return steps
    breaks = moves.breaks & ~steps.last
    if not breaks.any():
        return steps
    if not mostly(breaks[~steps.last]):
        if not flags_terminations:
            # An episode may have terminated there, or rows may be missing.
            doubted = breaks & ~steps.any_of(steps.truncated)
            steps = replace(
                steps,
                unexplained=steps.any_of(steps.unexplained, doubted),
                unfinished=steps.any_of(steps.unfinished, doubted),
            )
    elif steps.numbering.labels is not None and _lead_elsewhere(breaks, moves):
        if steps.any_of(steps.unexplained).any():
            raise InputError(
                f"The rows of an episode are out of order: the next state in {steps.place(breaks.argmax())} is not "
                "the state of the row after it. Sort each episode by time, or pass terminated=."
            )
        return replace(steps, last=None)
    return steps if steps.in_order else replace(steps, last=None)


def _lead_elsewhere(breaks: Flags, moves: Moves) -> bool:
    """Whether next states turn up in other rows. Those that differ by noise or rounding turn up nowhere."""
    states = {state.tobytes() for state in moves.states(np.arange(len(breaks)))}
    found = sum(arrival.tobytes() in states for arrival in moves.arrivals(np.flatnonzero(breaks)))
    return 2 * found >= int(np.count_nonzero(breaks))
