"""Resets that nothing marks: at a time limit, in a log that marks only terminations, or where a recording resumed.

The log shows what a reset gives: the first state of each episode. A step is no reset if it arrives far from those
states, either beside its own move or beside their spread. A limit is ruled out by the steps at its multiples. Where
a likely limit is not ruled out, those steps are dropped, since one false transition can void a bound.
"""

from dataclasses import replace

import numpy as np

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt.data.steps import POSSIBLE_RESET, Steps, marks, step_counts
from lipopt.data.structure.moves import Moves, finite
from lipopt.data.structure.time_limits import SHORTEST_LIMIT, may_hide_a_limit, standing_out

# People choose round limits, so these are likely before the log is seen.
_ROUND_LIMIT = 50
# Any other is likely if its steps jump, or if chance would show one like it in at most this share of logs.
_CHANCE = 0.01
_STARTS = 100
_BATCH = 4096
# Resets have a mean surprise of 1. They pass this much each, and the margin, with a chance below 1 in 100.
_SURPRISE_OF_A_STEP = 2
_MARGIN = 3
# One reset that lands where it set out must not outweigh many others.
_MOST_SURPRISE = 6
# A reset can fall outside the few starts that a short log shows.
_NEAR_A_START = 2


def without_possible_resets(steps: Steps, moves: Moves) -> Steps:
    """Exclude the steps after which an unmarked time limit may have reset the system."""
    if not may_hide_a_limit(steps):
        return steps
    last = steps.any_of(steps.last)
    taken = step_counts(last)
    rows = np.flatnonzero(~last & (taken >= SHORTEST_LIMIT))
    if not len(rows):
        return steps
    starts = _some_starts(steps, moves)
    remoteness = _remoteness(rows, starts, moves)
    jumps = standing_out(moves.sizes[~last])[taken[~last] >= SHORTEST_LIMIT]
    doubted = _at_likely_limits(taken[rows], remoteness, jumps, len(starts))
    return replace(steps, excluded=steps.excluded | {POSSIBLE_RESET: marks(len(steps), rows[doubted])})


def without_possible_restarts(steps: Steps, moves: Moves) -> Steps:
    """Exclude the steps that jump to where a reset could, in a recording that may have been resumed anywhere."""
    if not steps.restarts_unmarked or not (rows := np.flatnonzero(~steps.any_of(steps.broken))).size:
        return steps
    rows = rows[standing_out(moves.sizes[rows])]
    if not len(rows):
        return steps
    doubted = _remoteness(rows, _some_starts(steps, moves), moves) < _NEAR_A_START
    return replace(steps, excluded=steps.excluded | {POSSIBLE_RESET: marks(len(steps), rows[doubted])})


def _some_starts(steps: Steps, moves: Moves) -> Floats:
    firsts = steps.firsts
    assert firsts is not None
    return moves.states(firsts[:: 1 + len(firsts) // _STARTS])


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def _remoteness(rows: Indices, starts: Floats, moves: Moves) -> Floats:
    """How far each of `rows` arrives from the nearest start, over the lesser of its move and the starts' spread."""
    from scipy.spatial.distance import cdist, pdist

    extents = np.ptp(finite(moves.states(rows[:: 1 + len(rows) // _BATCH])), axis=0)
    units = np.where(extents > 0, extents, 1.0)
    starts = finite(starts / units)
    spread = pdist(starts).max() if len(starts) > 1 else np.inf
    batches = np.array_split(rows, 1 + len(rows) // _BATCH)
    gaps = np.concatenate([cdist(finite(moves.arrivals(batch) / units), starts).min(axis=1) for batch in batches])
    lengths = np.linalg.norm(moves.sizes[rows] / units, axis=1)
    remoteness: Floats = np.nan_to_num(gaps / np.minimum(lengths, spread), posinf=1 / EPSILON)
    return remoteness


def _at_likely_limits(taken: Indices, remoteness: Floats, jumps: Flags, start_count: int) -> Flags:
    """Mark the steps, each the `taken`-th of its episode, that lie at a likely limit which is not ruled out."""
    from scipy.special import gammaincc

    # On a line, a reset is this remote with a chance of about 1 / (1 + starts × remoteness). Elsewhere it is less.
    surprise = np.minimum(np.log1p(start_count * remoteness), _MOST_SURPRISE)
    rarity = -np.log(np.searchsorted(np.sort(remoteness), remoteness, side="right") / len(remoteness))

    limits = np.arange(SHORTEST_LIMIT, taken.max() + 1)
    counts, surprises, rarities, jump_counts = (
        _over_multiples(np.bincount(taken, each))[limits] for each in (None, surprise, rarity, jumps)
    )
    ruled_out = surprises > _SURPRISE_OF_A_STEP * counts + _MARGIN
    # Fisher's test, of whether the steps at a limit are among the log's least remote.
    chances = gammaincc(counts, rarities)
    # That has no power where many steps tie, as when they arrive at a table's one start. There all must be among them.
    nearest = remoteness == remoteness.min()
    all_nearest = _over_multiples(np.bincount(taken, nearest))[limits] == counts
    shown = np.where(all_nearest, np.minimum(chances, nearest.mean() ** counts), chances) * len(limits) < _CHANCE
    likely = shown | (2 * jump_counts > counts) | (limits % _ROUND_LIMIT == 0)

    doubted = np.zeros(taken.max() + 1, bool)
    for limit in limits[likely & ~ruled_out].tolist():
        doubted[limit::limit] = True
    return doubted[taken]


def _over_multiples(values: Floats | Indices) -> Floats:
    """For each k, the sum of `values` at k, 2k, ..."""
    sums = np.zeros(len(values))
    for times in range(1, len(values) // SHORTEST_LIMIT + 1):
        multiples = values[::times]
        sums[: len(multiples)] += multiples
    return sums
