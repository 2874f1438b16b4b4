"""The compiled search for the second-order envelope: one small linear program for each query z.

    minimize  Σ λ_j (q_j + M/2 ‖x_j − z‖²) + Σ_c G_c |Σ λ_j (x_j − z)_c|   over λ ≥ 0 with Σ λ_j = 1

For a constant q and z inside the hull, its solution is z's Delaunay simplex. The simplex method solves it in
any dimension and on flat data, with d + 1 columns in the basis: anchors, or unit steps that pay for a miss.
Entering anchors come from a pool of those that recently served nearby queries, and from the tree when
none of those helps. Each row of the program is divided by its coordinate's range, so that units do not matter.

Given the other side's q, which bounds −Q, an anchor can also enter with a negative weight. That extrapolates
Q's slope beyond the hull. The squares are then taken from a centre u that need not be z, at a further cost of
M/2 ‖z − u‖².
"""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt._utils.jit import inlined, kernel, subroutine
from lipopt.search.kdtree.groups import Groups, Pending, stack_members
from lipopt.search.kdtree.nodes import Tree
from lipopt.search.kdtree.simd import WIDTH, absolute, first_lane, if_less, load, maximum, smallest, spread, which_less
from lipopt.search.smooth.node_bounds import Planes, lifted, lowest_in_members

NO_BASIS = -(1 << 40)

# Queries take a few pivots for each column. Many more mean that rounding makes the method cycle.
_PIVOTS_PER_COLUMN = 40
# A walk from the last query's simplex is worth this many pivots for each column, on entries of at least this size.
_STEPS_PER_COLUMN = 2
_LEAST_RATE = 1e-4
# Operations after which the kernel returns, so that Ctrl-C is seen: a few milliseconds.
_EFFORT = 4_000_000
# Past the time limit, a query still gets a quick blend if its basis is no larger than this.
_QUICK_COLUMNS = 32

_POOLED, _VISITED = range(2)

_at = np.uintp


class BlendProgram(NamedTuple):
    """What every query's program shares.

    Attributes
    ----------
    own, opposite
        This side's q and the other's. Without `signed`, the other's is not read.
    curvature
        M.
    steepest : (d,)
        G.
    units : (d,)
        A power of two near each coordinate's range.
    negligible
        A gain that is too small to pivot for.
    rounding : (d,)
        The miss that rounding explains. A larger one counts only if G is a true limit on the gradient: `limited`.
    late : (1,)
        Set by another thread at the time limit.
    """

    tree: Tree
    groups: Groups
    own: Planes
    opposite: Planes
    signed: bool
    curvature: float
    steepest: Floats
    units: Floats
    negligible: float
    rounding: Floats
    limited: bool
    late: Flags


class Blends(NamedTuple):
    """Queries and their centres, in the tree's coordinates and packet order, and what is kept and found for them.

    A basis lists places. Place leaf · WIDTH + lane is an anchor, and the same plus the tree's size is that anchor
    with a negative weight. Places −1 − 2c and −2 − 2c are unit steps up and down coordinate c.
    """

    queries: Floats
    centres: Floats
    bases: Indices
    values: Floats
    anchors: Indices
    weights: Floats


class Tableau(NamedTuple):
    """One thread's current basis, its pool of anchors in the form of leaves, and its working vectors."""

    basis: Indices
    columns: Floats
    costs: Floats
    inverse: Floats
    centre: Floats
    slope: Floats
    column: Floats
    direction: Floats
    pool_points: Floats
    pool_q: Floats
    pool_places: Indices
    counters: Indices
    pending: Pending


@inlined
def _abandoned(program: BlendProgram) -> bool:
    return bool(program.late[0]) and len(program.units) >= _QUICK_COLUMNS


@inlined
def _anchor_at(program: BlendProgram, place: int) -> tuple[int, int, float, float]:
    """The leaf, the lane, the sign of the weight, and the q that goes with that sign."""
    leaf, lane = place // WIDTH, place % WIDTH
    if leaf < len(program.own.q):
        return leaf, lane, 1.0, program.own.q[_at(leaf), _at(lane)]
    leaf -= len(program.own.q)
    return leaf, lane, -1.0, program.opposite.q[_at(leaf), _at(lane)]


@inlined
def _set_column(program: BlendProgram, table: Tableau, place: int) -> float:
    """Put a column in `table.column`, its image in `table.direction`, and return its cost."""
    dims, column = len(table.centre), table.column
    if place >= 0:
        (leaf, lane, sign, q), square = _anchor_at(program, place), 0.0
        column[dims] = sign
        for c in range(_at(dims)):
            offset = program.tree.points[_at(leaf), c, _at(lane)] - table.centre[c]
            column[c] = sign * offset / program.units[c]
            square += offset * offset
        cost = q + program.curvature / 2 * square
    else:
        for c in range(_at(dims + 1)):
            column[c] = 0.0
        along = (-1 - place) // 2
        column[along] = 1.0 if place % 2 else -1.0
        cost = program.steepest[along] * program.units[along]
    for slot in range(_at(dims + 1)):
        total = 0.0
        for c in range(_at(dims + 1)):
            total += table.inverse[slot, c] * column[c]
        table.direction[slot] = total
    return cost


@inlined
def _pivot(table: Tableau, slot: int, place: int, cost: float) -> None:
    """Put the current column in `slot` of the basis."""
    size, inverse, row = _at(len(table.basis)), table.inverse, _at(slot)
    scale = 1.0 / table.direction[row]
    for c in range(size):
        inverse[row, c] *= scale
        table.columns[row, c] = table.column[c]
    for other in range(size):
        if other != row:
            factor = table.direction[other]
            for c in range(size):
                inverse[other, c] -= factor * inverse[row, c]
    table.basis[row], table.costs[row] = place, cost


@subroutine
def _install(program: BlendProgram, table: Tableau, basis: Indices) -> bool:
    """Factor `basis` about `table.centre`, and say whether it is usable."""
    size = len(basis)
    for slot in range(size):
        table.basis[slot] = NO_BASIS
        for c in range(size):
            table.inverse[slot, c] = slot == c
    for place in basis:
        cost, slot, largest = _set_column(program, table, place), -1, 0.0
        for free in range(size):
            if table.basis[free] == NO_BASIS and abs(table.direction[free]) > largest:
                slot, largest = free, abs(table.direction[free])
        if slot < 0 or cost == np.inf or _abandoned(program):
            return False
        _pivot(table, slot, place, cost)
    return True


@inlined
def _add_to_pool(program: BlendProgram, table: Tableau, place: int) -> None:
    spot = table.counters[_POOLED] % table.pool_q.size
    table.counters[_POOLED] += 1
    table.pool_places[spot] = place
    table.pool_q[spot // WIDTH, spot % WIDTH] = program.own.q[place // WIDTH, place % WIDTH]
    for c in range(len(table.centre)):
        table.pool_points[spot // WIDTH, c, spot % WIDTH] = program.tree.points[place // WIDTH, c, place % WIDTH]


@inlined
def _lowest_in_pool(program: BlendProgram, table: Tableau, level: float) -> int:
    """The pooled anchor farthest under the plane level + slope · (x − z), or −1."""
    best = -1
    for leaf in range(len(table.pool_q)):
        values = lifted(table.pool_points, table.pool_q, leaf, program.curvature, table.centre, table.slope)
        if which_less(values, level):
            level = smallest(values)
            best = table.pool_places[leaf * WIDTH + first_lane(~which_less(level, values))]
    return best


@subroutine
def _lowest_in_tree(program: BlendProgram, table: Tableau, level: float, opposite: np.bool_) -> int:
    """The same among all the anchors. On this side, each one that leads for a while joins the pool."""
    tree = program.tree
    groups = program.groups
    planes = program.opposite if opposite else program.own
    best = -1
    table.pending.nodes[0] = 0
    table.pending.bounds[0] = -np.inf
    pending = 1
    while pending:
        pending -= 1
        if table.pending.bounds[_at(pending)] >= level:
            continue
        node = table.pending.nodes[_at(pending)]
        table.counters[_VISITED] += len(table.centre)
        left = tree.child[_at(node)]
        if left > 0:
            group = groups.headed[_at(node)]
            bounds = lowest_in_members(groups, planes, group, program.curvature, table.centre, table.slope)
            pending = stack_members(groups, group, bounds, level, table.pending, pending)
            continue
        values = lifted(tree.points, planes.q, -1 - left, program.curvature, table.centre, table.slope)
        if which_less(values, level):
            level = smallest(values)
            best = (-1 - left) * WIDTH + first_lane(~which_less(level, values))
            if not opposite:
                _add_to_pool(program, table, best)
    return best + planes.q.size if opposite and best >= 0 else best


@inlined
def _price(program: BlendProgram, table: Tableau) -> float:
    """Put the basis's plane in `table.slope`, and return its level at the centre."""
    dims, base = len(table.centre), 0.0
    # Costs count from one anchor's, or a small simplex would lose its slope to rounding.
    for slot in range(dims + 1):
        if table.basis[slot] >= 0:
            base = table.costs[slot] * table.columns[slot, dims]
    level = base
    for c in range(_at(dims)):
        table.slope[c] = 0.0
    for slot in range(_at(dims + 1)):
        cost = table.costs[slot] - base * table.columns[slot, dims]
        level += cost * table.inverse[slot, dims]
        for c in range(_at(dims)):
            table.slope[c] += cost * table.inverse[slot, c]
    for c in range(_at(dims)):
        table.slope[c] /= program.units[c]
    return level


@inlined
def _leaving_slot(program: BlendProgram, table: Tableau, z: Floats) -> int:
    """The ratio test. Among near ties it takes the largest pivot."""
    dims, slot, step, pivot = len(table.centre), -1, np.inf, 0.0
    for each in range(dims + 1):
        rate = table.direction[each]
        along = (-1 - table.basis[each]) // 2
        if rate > (1e-10 if along < 0 else program.rounding[along] / program.units[along] / 4):
            weight = table.inverse[each, dims]
            for c in range(dims if program.signed else 0):
                weight += table.inverse[each, c] * (z[c] - table.centre[c]) / program.units[c]
            ratio = max(weight, 0.0) / rate
            if ratio < step - 1e-13 or (ratio <= step + 1e-13 and rate > pivot):
                slot, step, pivot = each, ratio, rate
    return slot


@subroutine
def _optimize(program: BlendProgram, table: Tableau, z: Floats) -> bool:
    """Pivot from the installed basis, and say whether the optimum was reached."""
    for _ in range(_PIVOTS_PER_COLUMN * len(table.basis)):
        if _abandoned(program):
            return False
        thorough = not program.late[0]
        level = _price(program, table)
        entering, gain = NO_BASIS, 0.0
        for c in range(len(table.centre)):
            excess = (abs(table.slope[c]) - program.steepest[c] * (1 + 1e-9)) * program.units[c]
            if excess > gain:
                entering, gain = -1 - 2 * c - (table.slope[c] < 0), excess
        if entering == NO_BASIS:
            entering = _lowest_in_pool(program, table, level - program.negligible)
            if entering < 0 and thorough:
                entering = _lowest_in_tree(program, table, level - program.negligible, np.False_)
            if entering < 0 and thorough and program.signed:
                for c in range(len(table.centre)):
                    table.slope[c] = -table.slope[c]
                entering = _lowest_in_tree(program, table, -level - program.negligible, np.True_)
            if entering < 0:
                return True
        cost = _set_column(program, table, entering)
        slot = _leaving_slot(program, table, z)
        if slot < 0 or table.basis[slot] == entering:
            return False
        _pivot(table, slot, entering, cost)
        table.counters[_VISITED] += table.inverse.size
    return False


@subroutine
def _weigh(program: BlendProgram, table: Tableau, z: Floats) -> bool:
    """Put the basis's weights for `z` in `table.direction`, refined once, and say whether none is negative."""
    dims, weights, residual = _at(len(z)), table.direction, table.column
    size = _at(len(weights))
    for slot in range(size):
        weights[slot] = 0.0
    for _ in range(2):
        for c in range(size):
            total = (z[c] - table.centre[c]) / program.units[c] if c < dims else 1.0
            for slot in range(size):
                total -= weights[slot] * table.columns[slot, c]
            residual[c] = total
        least = 0.0
        for slot in range(size):
            for c in range(size):
                weights[slot] += table.inverse[slot, c] * residual[c]
            least = min(least, weights[slot])
    return least >= 0


@subroutine
def _record(program: BlendProgram, table: Tableau, blends: Blends, k: int) -> bool:
    """Value the weights afresh, keep them for query k if they beat its best, and say whether they hit it."""
    z, weights, size = blends.queries[k], table.direction, len(table.basis)
    total, value, hits, lead = 0.0, 0.0, True, 0
    for slot in range(size):
        blends.bases[k, slot] = table.basis[slot]
        weights[slot] = max(weights[slot], 0.0) * table.columns[slot, size - 1]
        total += weights[slot]
        lead = slot if weights[slot] > weights[lead] else lead
    if not total > 0:
        return False
    for slot in range(size):
        weights[slot] /= total
        if weights[slot] != 0:
            value += abs(weights[slot]) * _anchor_at(program, table.basis[slot])[3]
    for c in range(len(z)):
        shift, target, mean = blends.centres[k, c] - table.centre[c], z[c] - blends.centres[k, c], 0.0
        for slot in range(size):
            offset = table.columns[slot, c] * program.units[c] * table.columns[slot, size - 1] - shift
            mean += weights[slot] * offset
            value += abs(weights[slot]) * (program.curvature / 2 * offset * offset)
        miss = abs(mean - target)
        hits &= miss <= program.rounding[c]
        value += program.curvature / 2 * target * target + program.steepest[c] * miss
    if not (value < blends.values[k] and (program.limited or hits)):
        return hits
    blends.values[k] = value
    for slot in range(size):
        leaf, lane, _, _ = _anchor_at(program, table.basis[slot if weights[slot] != 0 else lead])
        blends.anchors[k, slot], blends.weights[k, slot] = program.tree.rows[leaf, lane], weights[slot]
    return hits


@inlined
def _crossing_anchor(program: BlendProgram, table: Tableau, slot: int) -> int:
    """The pooled anchor that the basis's plane meets first as it tilts about the face opposite `slot`, or −1."""
    dims = len(table.centre)
    level = _price(program, table)
    entering = -1
    least = np.inf
    for leaf in range(len(table.pool_q)):
        rates = spread(table.inverse[slot, dims])
        for c in range(dims):
            offsets = load(table.pool_points, leaf * dims + c) - table.centre[c]
            rates += offsets * (table.inverse[slot, c] / program.units[c])
        gaps = lifted(table.pool_points, table.pool_q, leaf, program.curvature, table.centre, table.slope) - level
        ratios = if_less(rates, -_LEAST_RATE, maximum(gaps, 0.0) / absolute(rates), np.inf)
        if which_less(ratios, least):
            least = smallest(ratios)
            entering = table.pool_places[leaf * WIDTH + first_lane(~which_less(least, ratios))]
    return entering


@inlined
def _walk(program: BlendProgram, table: Tableau, z: Floats, basis: Indices) -> None:
    """Move the table's simplex of anchors to `z` by the dual simplex method, and put it in `basis` if it gets there.

    `table.direction` must hold its weights for `z`.
    """
    for _ in range(_STEPS_PER_COLUMN * len(basis)):
        slot = 0
        for each in range(len(basis)):
            slot = each if table.direction[each] < table.direction[slot] else slot
        entering = _crossing_anchor(program, table, slot)
        if entering < 0:
            return
        _pivot(table, slot, entering, _set_column(program, table, entering))
        if _weigh(program, table, z):
            for each in range(len(basis)):
                basis[each] = table.basis[each]
            return


@inlined
def _start_afresh(program: BlendProgram, table: Tableau, z: Floats, basis: Indices) -> bool:
    """Install one anchor, with unit steps from it to z."""
    start = _lowest_in_pool(program, table, np.inf)
    if start < 0:
        start = _lowest_in_tree(program, table, np.inf, np.False_)
    if start < 0:
        return False
    basis[len(z)] = start
    for c in range(len(z)):
        basis[c] = -1 - 2 * c - (program.tree.points[start // WIDTH, c, start % WIDTH] > z[c])
    return _install(program, table, basis)


@inlined
def _solve(program: BlendProgram, table: Tableau, blends: Blends, k: int) -> bool:
    """Solve query k's program from its last basis, and say whether the result can serve other queries."""
    z, basis = blends.queries[k], blends.bases[k]
    if not ((basis[0] != NO_BASIS and _install(program, table, basis)) or _start_afresh(program, table, z, basis)):
        return False
    shareable = _optimize(program, table, z) and not program.signed
    _weigh(program, table, z)
    _record(program, table, blends, k)
    for place in table.basis:
        shareable &= place >= 0
    return shareable


@kernel
def blend_queries(program: BlendProgram, blends: Blends, table: Tableau, k: int, stop: int) -> int:
    """Lower the values of the queries from `k` towards `stop`, and return the next query."""
    table.counters[_VISITED] = 0
    shareable, winning = False, True
    while k < stop and table.counters[_VISITED] < _EFFORT:
        if _abandoned(program):
            return stop
        ceiling = blends.values[k]
        # An optimal simplex of anchors is optimal for every query inside it.
        inside = shareable and _weigh(program, table, blends.queries[k])
        if not (inside and _record(program, table, blends, k)):
            if shareable and winning and not inside and blends.bases[k, 0] == NO_BASIS:
                _walk(program, table, blends.queries[k], blends.bases[k])
            for c in range(len(table.centre)):
                table.slope[c] = min(max(table.slope[c], -program.steepest[c]), program.steepest[c])
                table.centre[c] = blends.centres[k, c]
            # Where blends have stopped winning, the last plane usually shows that they lose here too.
            hopeful = winning or program.signed or _lowest_in_tree(program, table, ceiling, np.False_) >= 0
            shareable = hopeful and _solve(program, table, blends, k)
        winning = blends.values[k] < ceiling
        k += 1
    return k
