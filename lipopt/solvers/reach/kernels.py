"""The compiled loops of the search for a graph. Nothing here is trusted: the checker recomputes what it needs."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt._utils.jit import inlined, kernel
from lipopt.certificates.reach import NOWHERE, Branches, Cuts
from lipopt.system.step import Box, Numbers

# Knuth's 64-bit linear congruential generator.
_MULTIPLIER = 6364136223846793005
_INCREMENT = 1442695040888963407


class Links(NamedTuple):
    """A graph in compressed rows.

    Attributes
    ----------
    branch_starts : (N + 1,)
        Where each node's branches begin.
    least, most : (b,)
    edge_starts : (b + 1,)
        Where each branch's successors begin.
    successors : (e,)
    """

    branch_starts: Indices
    least: Floats
    most: Floats
    edge_starts: Indices
    successors: Numbers

    @staticmethod
    def of(branches: Branches, nodes: int, degrees: Indices, successors: Numbers) -> "Links":
        """The graph whose branches have `degrees` (b,) successors each."""
        branch_starts = np.append(0, np.bincount(branches.owners, minlength=nodes).cumsum())
        return Links(branch_starts, branches.least, branches.most, np.append(0, degrees.cumsum()), successors)


class Backup(NamedTuple):
    """The worst case that a sweep found for one side.

    Attributes
    ----------
    returns, chances : (b,)
        Each branch's U, and its probability in the worst mixture.
    leaders : (b,)
        Each branch's worst successor, or −1 if an exit is worse.
    """

    returns: Floats
    chances: Floats
    leaders: Numbers

    @staticmethod
    def empty(branches: int) -> "Backup":
        return Backup(np.empty(branches), np.empty(branches), np.empty(branches, np.int32))


@kernel
def choose_listed(
    anchors: Floats,
    q: Floats,
    weights: Floats,
    closes: Flags,
    points: Floats,
    lists: Numbers,
    limit: int,
    best: Indices,
) -> None:
    """Put in `best` the anchor of each point's list for `limit` with the least q plus distance.

    The distance is a sum of weighted Euclidean lengths, each of which ends at a coordinate that `closes` marks.
    """
    for point in range(len(points)):
        least = np.inf
        for place in range(lists.shape[2]):
            anchor = lists[point, limit, place]
            value, square = q[anchor], 0.0
            for axis in range(len(weights)):
                square += (weights[axis] * (points[point, axis] - anchors[anchor, axis])) ** 2
                if closes[axis]:
                    value, square = value + np.sqrt(square), 0.0
            if value < least:
                least = value
                best[point] = anchor


@kernel
def find_successors(
    cuts: Cuts, pieces: Box, entries: Numbers, first: int, stop: int, stack: Numbers, counts: Indices, found: Numbers
) -> int:
    """List in `found` the nodes that each piece meets, and return the piece at which it was full, or `stop`.

    `counts` gets their number. `entries` move down to the last cut that has a whole piece on one side of its parent.
    """
    used = 0
    for piece in range(first, stop):
        begun = used
        whole = True
        stack[0] = entries[piece]
        depth = int(entries[piece] != NOWHERE)
        while depth:
            depth -= 1
            place = stack[depth]
            while place >= 0:
                if whole:
                    entries[piece] = place
                axis, position = cuts.axes[place], cuts.positions[place]
                above = pieces.high[piece, axis] > position
                if above and pieces.low[piece, axis] < position:
                    stack[depth] = cuts.children[place, 0]
                    depth += 1
                    whole = False
                place = cuts.children[place, int(above)]
            if used == len(found):
                return piece
            found[used] = ~place
            used += 1
        counts[piece] = used - begun
    return stop


@kernel
def sweep(
    links: Links, rewards: Floats, exits: Floats, caps: Floats, gamma: float, values: Floats, backup: Backup
) -> float:
    """Back up every node that has branches, last node first, and return the largest change."""
    change = 0.0
    for node in range(len(values) - 1, -1, -1):
        first, stop = links.branch_starts[node], links.branch_starts[node + 1]
        spare = 1.0
        for branch in range(first, stop):
            ahead, leader = exits[branch], -1
            for edge in range(links.edge_starts[branch], links.edge_starts[branch + 1]):
                if values[links.successors[edge]] > ahead:
                    leader = links.successors[edge]
                    ahead = values[leader]
            backup.returns[branch] = rewards[branch] + gamma * ahead
            backup.leaders[branch] = leader
            backup.chances[branch] = links.least[branch]
            spare -= links.least[branch]
        # The probability that the lower limits leave over goes to the worst branches that have room.
        while spare > 0:
            worst = -1
            for branch in range(first, stop):
                has_room = backup.chances[branch] < links.most[branch]
                if has_room and (worst < 0 or backup.returns[branch] > backup.returns[worst]):
                    worst = branch
            if worst < 0:
                break
            room = links.most[worst] - backup.chances[worst]
            backup.chances[worst] = links.most[worst] if room <= spare else backup.chances[worst] + spare
            spare -= room
        if stop > first:
            value = 0.0
            for branch in range(first, stop):
                value += backup.chances[branch] * backup.returns[branch]
            value = min(value, caps[node])
            change = max(change, abs(value - values[node]))
            values[node] = value
    return change


@inlined
def _uniform(state: int) -> tuple[int, float]:
    """The generator's next state, and a number in [0, 1)."""
    state = state * _MULTIPLIER + _INCREMENT
    return state, ((state >> 33) & 0x3FFFFFFF) / 0x40000000


@kernel
def walk(
    links: Links,
    backup: Backup,
    values: Floats,
    gamma: float,
    starts: Indices,
    seed: int,
    steps: int,
    wobble: float,
    visits: Floats,
) -> None:
    """Follow a nearly worst path from each of the nodes `starts`, and add its discounts to the branches' `visits`.

    Each successor's value is raised by up to `wobble` times the spread among them, at random.
    """
    state = seed
    for node in starts:
        discount = 1.0
        for _ in range(steps):
            branch, stop = links.branch_starts[node], links.branch_starts[node + 1]
            if branch == stop:
                break
            state, draw = _uniform(state)
            while branch < stop - 1 and draw >= backup.chances[branch]:
                draw -= backup.chances[branch]
                branch += 1
            visits[branch] += discount
            discount *= gamma
            if backup.leaders[branch] < 0:
                break
            edges = range(links.edge_starts[branch], links.edge_starts[branch + 1])
            spread = 0.0
            for edge in edges:
                spread = max(spread, values[backup.leaders[branch]] - values[links.successors[edge]])
            best = -np.inf
            for edge in edges:
                state, draw = _uniform(state)
                score = values[links.successors[edge]] + draw * (wobble * spread + 1e-9 * abs(backup.returns[branch]))
                if score > best:
                    best = score
                    node = links.successors[edge]


class Groups(NamedTuple):
    """Space for a partition of pieces into at most m groups.

    Attributes
    ----------
    hulls : m boxes
        Around the parts of the pieces that fall in each group.
    sizes : (m,)
        The largest weighted width of each hull.
    spans : (m, 2)
        Where in `members` each group's pieces are listed.
    members
    slots : (m,)
        The entry of the cuts' flattened children that leads to each group.
    """

    hulls: Box
    sizes: Floats
    spans: Indices
    members: Numbers
    slots: Indices


@kernel
def partition(pieces: Box, weights: Floats, finest: float, groups: Groups, cuts: Cuts) -> int:
    """Halve the largest hulls until the space in `groups` is used or all are `finest`, and return their number.

    The first group must hold every piece.
    """
    count, used = 1, groups.spans[0, 1]
    threshold = groups.sizes[0]
    while threshold > 0:
        largest = 0.0
        group = 0
        while group < count:
            if groups.sizes[group] < threshold:
                largest = max(largest, groups.sizes[group])
                group += 1
                continue
            if count == len(groups.sizes) or used + groups.spans[group, 1] - groups.spans[group, 0] > len(
                groups.members
            ):
                return count
            axis = _widest_axis(groups.hulls, group, weights)
            low, high = groups.hulls.low[group, axis], groups.hulls.high[group, axis]
            position = low + (high - low) / 2
            if weights[axis] * (high - low) <= finest or not low < position < high:
                groups.sizes[group] = 0.0
                continue

            cut = count - 1
            cuts.axes[cut], cuts.positions[cut] = axis, position
            if cut:
                cuts.children[groups.slots[group] // 2, groups.slots[group] % 2] = cut
            # The half above is a new group, listed at the end. The half below then takes the old group's place.
            for above in range(1, -1, -1):
                half = count if above else group
                _fill_half(pieces, groups, group, half, used if above else groups.spans[group, 0], axis, position)
                widest = _widest_axis(groups.hulls, half, weights)
                groups.sizes[half] = weights[widest] * (
                    groups.hulls.high[half, widest] - groups.hulls.low[half, widest]
                )
                groups.slots[half] = 2 * cut + above
                cuts.children[cut, above] = ~half
            used = groups.spans[count, 1]
            count += 1
        threshold = 0.8 * largest
    return count


@inlined
def _widest_axis(boxes: Box, box: int, weights: Floats) -> int:
    widest, largest = 0, 0.0
    for axis in range(len(weights)):
        width = weights[axis] * (boxes.high[box, axis] - boxes.low[box, axis])
        if width > largest:
            widest, largest = axis, width
    return widest


@inlined
def _fill_half(pieces: Box, groups: Groups, group: int, half: int, first: int, axis: int, position: float) -> None:
    """List the pieces on one side of a plane from `first` on, and draw their hull. `half` is `group` if below."""
    above, stop = half != group, first
    for member in range(groups.spans[group, 0], groups.spans[group, 1]):
        piece = groups.members[member]
        reaches_above = pieces.high[piece, axis] > position
        reaches_below = (pieces.low[piece, axis] < position) | (not reaches_above)
        groups.members[stop] = piece
        stop += reaches_above if above else reaches_below
    groups.spans[half, 0], groups.spans[half, 1] = first, stop
    for other in range(pieces.low.shape[1]):
        low, high = np.inf, -np.inf
        for member in range(first, stop):
            low = min(low, pieces.low[groups.members[member], other])
            high = max(high, pieces.high[groups.members[member], other])
        floor = position if above and other == axis else groups.hulls.low[group, other]
        ceiling = position if not above and other == axis else groups.hulls.high[group, other]
        groups.hulls.low[half, other], groups.hulls.high[half, other] = max(low, floor), min(high, ceiling)
