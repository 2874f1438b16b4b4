"""How the state moves from row to row, which shows resets that no flag marks."""

from functools import cached_property

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt.data.steps import Steps

# A jump is this many times the largest ordinary move. The margin spares a step that merely sets a record.
_JUMP = 1.5
# With fewer ordinary moves than this, or fewer pairs of a marked and an ordinary one, jumps may well be chance.
_FEWEST_MOVES = 8
_FEWEST_COMPARISONS = 30


def mostly(flags: Flags) -> bool:
    """Whether more than half of `flags` are true."""
    return 2 * int(np.count_nonzero(flags)) > len(flags)


class Moves:
    """Distances between the states of `steps`, coordinate by coordinate, so that units do not matter.

    Nothing is computed until it is asked for. A value that is not finite counts as no move.
    """

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def states(self, rows: Indices) -> Floats:
        return self._steps.states[self._steps.state_rows(rows)].flat()

    def arrivals(self, rows: Indices) -> Floats:
        """The state after each of `rows`: its own next state, or else the state of the row that follows."""
        if self._steps.next_states is None:
            return self.states(np.minimum(rows + 1, len(self._steps) - 1))
        return self._steps.next_states[rows].flat()

    def chained(self, rows: Indices) -> Flags:
        """Whether the row after each of `rows` starts exactly where that one arrived."""
        return np.asarray((self.arrivals(rows) == self.states(rows + 1)).all(axis=1))

    @cached_property
    def breaks(self) -> Flags:
        """True where the following row does not start in a row's next state, and at the log's end."""
        return np.append(~self.chained(np.arange(len(self._steps) - 1)), True)

    @cached_property
    def sizes(self) -> Floats:
        """How far each step moves, (n, ds)."""
        rows = np.arange(len(self._steps))
        return distances(self.states(rows), self.arrivals(rows))

    def to_following_row(self, rows: Indices) -> Floats:
        return distances(self.states(rows), self.states(rows + 1))

    def largest(self, ordinary: Flags) -> Floats:
        """The largest move among the `ordinary` steps, (ds,). With no such step, any move is possible."""
        return np.asarray(self.sizes.max(axis=0, where=ordinary[:, None], initial=0 if ordinary.any() else np.inf))

    def jumps(self, sizes: Floats, ordinary: Flags) -> Flags:
        """Which of `sizes` (m, ds) go well beyond every ordinary move, in some coordinate."""
        return np.asarray((sizes / _JUMP > self.largest(ordinary)).any(axis=1))

    def mostly_jump(self, marked: Flags, ordinary: Flags) -> bool:
        """Whether most `marked` steps are jumps, in a log that has enough `ordinary` steps to tell."""
        count = int(np.count_nonzero(marked))
        if np.count_nonzero(ordinary) < max(_FEWEST_MOVES, 2 * count, _FEWEST_COMPARISONS / count):
            return False
        return mostly(self.jumps(self.sizes[marked], ordinary))


@np.errstate(invalid="ignore", over="ignore")
def distances(before: Floats, after: Floats) -> Floats:
    return finite(np.abs(after - before))


def finite(values: Floats) -> Floats:
    """`values`, with 0 for each that is not finite."""
    return np.where(np.isfinite(values), values, 0.0)
