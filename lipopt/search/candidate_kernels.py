"""The compiled passes over shortlists, whose `anchors` and `costs` are (m, length)."""

import numpy as np

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt._utils.jit import inlined, kernel
from lipopt.certificates.certificate import CAP
from lipopt.search.candidates import CompactRows, Shortlist

# An unsigned index spares numba the test for a negative one.
_at = np.uintp
_LOWEST = -np.finfo(np.float64).max
# The relative rounding of a sum q + cost, and of a comparison between two differences of such sums.
_SUM_ROUNDING = 4 * EPSILON
_DIFFERENCE_ROUNDING = 32 * EPSILON


@inlined
def _best_listed(anchors: CompactRows, costs: Floats, k: int | np.uintp, q: Floats, best: float) -> tuple[float, int]:
    """The least of `best` and query k's listed q_j + cost, and its place in the list, or −1."""
    leader = -1
    for place in range(costs.shape[1]):
        total = q[_at(anchors[k, _at(place)])] + costs[k, _at(place)]
        # Arithmetic, because a branch here would often be mispredicted.
        leader += (total < best) * (place - leader)
        best = min(best, total)
    return best, leader


@kernel
def lower_to_listed(anchors: CompactRows, costs: Floats, q: Floats, values: Floats, chosen: Indices) -> None:
    """Lower `values` (m,) to the best listed q_j + cost, and put j in `chosen` (m,) where that is less."""
    for k in range(_at(len(values))):
        values[k], place = _best_listed(anchors, costs, k, q, values[k])
        if place >= 0:
            chosen[k] = anchors[k, _at(place)]


@kernel
def find_contenders(
    q: Floats, values: Floats, seen_q: Floats, seen_values: Floats, heights: Floats, ceiling: Floats
) -> int:
    """Count the anchors that might beat `values`, given that none at `seen_q` beat `seen_values`.

    `heights` (n,) gets their q, and inf for the rest. `ceiling` (m,) gets `values`, less rounding.
    """
    rise = _LOWEST
    count = 0
    for k in range(_at(len(values))):
        value = values[k]
        if value - seen_values[k] > rise:
            rise = value - seen_values[k]
        ceiling[k] = value - _SUM_ROUNDING * abs(value) if value < np.inf else value
    for j in range(_at(len(q))):
        fallen = q[j] - seen_q[j] < rise - _DIFFERENCE_ROUNDING * abs(q[j])
        heights[j] = q[j] if fallen else np.inf
        count += fallen
    return count


@kernel
def admit(
    anchors: CompactRows,
    costs: Floats,
    found: CompactRows,
    found_costs: Floats,
    q: Floats,
    values: Floats,
    chosen: Indices,
) -> None:
    """Let each found anchor replace a worse listed one, and put each query's first in `values` and `chosen`."""
    for k in range(_at(len(values))):
        for entrant in range(_at(found.shape[1])):
            anchor = found[k, entrant]
            cost = found_costs[k, entrant]
            if cost == np.inf:
                break
            worst = q[_at(anchor)] + cost
            leaving = -1
            if entrant == 0:
                values[k] = worst
                chosen[k] = anchor
            for place in range(costs.shape[1]):
                total = q[_at(anchors[k, _at(place)])] + costs[k, _at(place)]
                if total > worst:
                    worst = total
                    leaving = place
            if leaving >= 0:
                anchors[k, _at(leaving)] = anchor
                costs[k, _at(leaving)] = cost


@kernel
def rank_tile(tile: Floats, rows: Indices, q: Floats, totals: Floats, anchors: CompactRows, costs: Floats) -> None:
    """Let the anchors `rows`, with their q and their `tile` of costs, into lists that are in order of `totals`."""
    last = _at(totals.shape[1] - 1)
    for k in range(_at(len(tile))):
        for j in range(_at(len(rows))):
            total = q[j] + tile[k, j]
            place = last
            if total < totals[k, last]:
                while place and total < totals[k, place - _at(1)]:
                    above = place - _at(1)
                    totals[k, place] = totals[k, above]
                    anchors[k, place] = anchors[k, above]
                    costs[k, place] = costs[k, above]
                    place = above
                totals[k, place] = total
                anchors[k, place] = rows[j]
                costs[k, place] = tile[k, j]


@kernel
def mark_listed(anchors: CompactRows, listed: Flags) -> None:
    """Set `listed` (n,) for the anchors in any list."""
    for k in range(_at(len(anchors))):
        for place in range(_at(anchors.shape[1])):
            listed[_at(anchors[k, place])] = True


@kernel
def improve_paths(
    lists: Shortlist,
    high: float,
    queries: Indices,
    owners: Indices,
    rewards: Floats,
    gamma: float,
    steps: Floats,
    successors: Indices,
    q: Floats,
) -> int:
    """Send the owner of each of `queries` on to its best listed anchor, or to the cap `high`, and count the changes.

    Each row has q = step + γ q[successor]. It falls at once, so that later rows of the same pass gain by it.
    """
    anchors, costs = lists
    changes = 0
    for k in queries:
        row = _at(owners[_at(k)])
        best, place = _best_listed(anchors, costs, _at(k), q, high)
        anchor, cost = (anchors[_at(k), _at(place)], costs[_at(k), _at(place)]) if place >= 0 else (CAP, high)
        value = rewards[row] + gamma * best
        changed = anchor != successors[row]
        if not changed or value < q[row] - _SUM_ROUNDING * (abs(value) + abs(best) + abs(cost)):
            steps[row] = rewards[row] + gamma * cost
            successors[row] = anchor
            q[row] = value
            changes += changed
    return changes
