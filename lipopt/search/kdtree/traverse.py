"""The compiled search: a packet of nearby queries walks the anchors' tree together.

Each step fills the lanes with whichever is many. A group's members, or a leaf's anchors, meet the packet's box, which
rules most of them out at once. The packet's queries then meet each member that is left, and skip it when its smallest
q, plus the cost of reaching its box, beats no query's best so far. Last, a leaf's anchors meet each query that they
might serve. In high dimension little is skipped, and the same walk is a tiled pass over all pairs, which a screen in
single precision makes as quick as a matrix product.
"""

from typing import Any, NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import inlined, kernel
from lipopt.search.candidates import Shortlist
from lipopt.search.kdtree.groups import Groups, Pending, stack_members
from lipopt.search.kdtree.nodes import Heights, Tree
from lipopt.search.kdtree.screen import Screen, passing
from lipopt.search.kdtree.simd import (
    WIDTH,
    Lanes,
    absolute,
    first_lane,
    if_less,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    spread,
    sqrt,
    store,
    which_less,
)

TABLE_SHIFT = 42
"""A curve's table has a knot at each float whose lowest `TABLE_SHIFT` bits are 0: 1,024 to an octave."""

# Coordinates visited in one call: a few hundredths of a second, so that Python can look at the clock.
_EFFORT = 10_000_000

# A box costs half as much as the screen. Once so many in a row have passed, only one leaf's in so many is tested.
_TRUSTED_PASSES = 8

# Rows of the packet's lanes. The queries' coordinates follow them.
_BEST, _FACTOR, _RADIUS, _COSTS, _VALUES, PACKET_ROWS = range(6)
# Columns of the packet's box.
_LOW, _HIGH = range(2)

# An unsigned index spares numba the test for a negative one.
_at = np.uintp
# Not the literal 0, for which numba would compile each helper a second time.
_FIRST: Any = np.intp(0)


class CostForm(NamedTuple):
    """A `MetricCost` in plain numbers.

    numba compiles a kernel for each combination of types, so a switch that is None or True, and not False or
    True, costs nothing in the inner loops.

    Attributes
    ----------
    two_lengths, split
        Whether the coordinates from `split` on make a second length.
    general
        None if the cost is just `slopes` times the lengths, with slopes of moderate size.
    manhattan, chebyshev
        Whether a length is the sum, or the largest, of its offsets. If neither, it is Euclidean.
    periodic, periods : (d,)
        Whether any coordinate wraps around, and the scaled period of each, or inf.
    table, first_knot
        The curve, or an empty table.
    limits : (d, 2)
        The interval to which each offset is clipped, or no rows.
    """

    two_lengths: bool | None
    general: bool | None
    manhattan: bool | None
    chebyshev: bool | None
    periodic: bool | None
    periods: Floats
    split: int
    slopes: tuple[float, float]
    ceiling: float
    curve_slopes: tuple[float, float]
    table: Floats
    first_knot: int
    limits: Floats


class Packets(NamedTuple):
    """The queries. Without a locality, `factor` and `radius` are empty.

    `coordinates` and `hints` are in packet order. A hint is the leaf that served the query last, or −1.
    """

    coordinates: Floats
    order: Indices
    edges: Indices
    factor: Floats
    radius: Floats
    ceiling: Floats
    hints: Indices


class Scratch(NamedTuple):
    """One thread's memory.

    Attributes
    ----------
    decisive
        The place in a query's list whose value counts as its best. Those after it get only what the walk passes.
    lanes
        The packet.
    box : (d + 1, 2)
        The range of each of its coordinates, and then its least factor and largest radius.
    values, costs, places : (WIDTH, length)
        Each query's leading anchors.
    """

    decisive: int
    lanes: Floats
    box: Floats
    values: Floats
    costs: Floats
    places: Indices
    pending: Pending


@inlined
def _extend(length: Lanes, offset: Lanes, span: Lanes, form: CostForm, c: int | np.uintp) -> Lanes:
    """A partial length, with coordinate c in it. `offset` is its smallest between two sets, and `span` its largest."""
    if form.general is not None and len(form.limits):
        offset = minimum(maximum(offset, form.limits[c, 0]), form.limits[c, 1])
    if form.periodic is not None:
        offset = minimum(absolute(offset), form.periods[c] - span)
    if form.manhattan is not None:
        return length + absolute(offset)
    if form.chebyshev is not None:
        return maximum(length, absolute(offset))
    return length + offset * offset


@inlined
def _squared(length: Lanes, form: CostForm) -> Lanes:
    """The square of what `_extend` has built. In every norm it overflows where labels differ."""
    return length if form.manhattan is None and form.chebyshev is None else length * length


@inlined
def _square_to_box(lanes: Floats, tree: Tree, node: int, first: int, stop: int, form: CostForm) -> Lanes:
    """The squared length from each query to a node's box."""
    length = spread(0.0)
    for c in range(_at(first), _at(stop)):
        z = load(lanes, _at(PACKET_ROWS) + c)
        low = tree.boxes[_at(node), c, 0]
        high = tree.boxes[_at(node), c, 1]
        length = _extend(length, z - minimum(maximum(z, low), high), maximum(z - low, high - z), form, c)
    return _squared(length, form)


@inlined
def _square_from_packet(
    box: Floats, lows: Floats, highs: Floats, row: int, first: int, stop: int, form: CostForm
) -> Lanes:
    """The squared length from the packet's box to each of the boxes that start at `row` of `lows` and `highs`."""
    length = spread(0.0)
    for c in range(_at(first), _at(stop)):
        least = box[c, _LOW] - load(highs, _at(row) + c)
        most = box[c, _HIGH] - load(lows, _at(row) + c)
        length = _extend(length, maximum(least, minimum(most, 0.0)), maximum(most, 0.0 - least), form, c)
    return _squared(length, form)


@inlined
def _square_to_leaf(lanes: Floats, query: int, tree: Tree, leaf: int, first: int, stop: int, form: CostForm) -> Lanes:
    """The squared length from one query to each of a leaf's anchors."""
    row = _at(leaf * len(tree.scales))
    c = _at(first)
    k = _at(query)
    # Two sums, so that one addition need not wait for the last.
    even, odd = spread(0.0), spread(0.0)
    while c + _at(1) < _at(stop):
        offset = lanes[_at(PACKET_ROWS) + c, k] - load(tree.points, row + c)
        even = _extend(even, offset, absolute(offset), form, c)
        c += _at(1)
        offset = lanes[_at(PACKET_ROWS) + c, k] - load(tree.points, row + c)
        odd = _extend(odd, offset, absolute(offset), form, c)
        c += _at(1)
    if c < _at(stop):
        offset = lanes[_at(PACKET_ROWS) + c, k] - load(tree.points, row + c)
        even = _extend(even, offset, absolute(offset), form, c)
    return _squared(even + odd if form.chebyshev is None else maximum(even, odd), form)


@inlined
def _weigh(u: Lanes, v: Lanes, slopes: tuple[float, float]) -> Lanes:
    # Taking the maximum turns the NaN of 0 · ∞ into 0.
    return maximum(u * slopes[0], 0.0) + maximum(v * slopes[1], 0.0)


@inlined
def _look_up(argument: Lanes, lanes: Floats, form: CostForm) -> Lanes:
    """The tabulated curve, interpolated. A float's leading bits are its knot, and the rest its fraction."""
    store(lanes, _COSTS, argument)
    for lane in range(WIDTH):
        bits = np.float64(lanes[_COSTS, lane]).view(np.int64)
        knot = _at(min(max(int(bits >> TABLE_SHIFT) - form.first_knot, 0), len(form.table) - 2))
        fraction = (bits & ((1 << TABLE_SHIFT) - 1)) * 2.0**-TABLE_SHIFT
        below, above = form.table[knot], form.table[knot + _at(1)]
        lanes[_COSTS, lane] = below + fraction * (above - below) if bits > 0 else 0.0
    return load(lanes, _COSTS)


@inlined
def _cost(
    u: Lanes, v: Lanes, factor: Lanes, radius: Lanes, lanes: Floats, form: CostForm, general: bool | None
) -> Lanes:
    # As an argument of its own, `general` spares numba the compiling of the branch that is not taken.
    if general is None:
        return u * form.slopes[0] if form.two_lengths is None else u * form.slopes[0] + v * form.slopes[1]
    cost = minimum(_weigh(u, v, form.slopes), form.ceiling)
    if len(form.table):
        cost += _look_up(_weigh(u, v, form.curve_slopes), lanes, form)
    return if_less(u + v, radius, maximum(cost * factor, 0.0), np.inf)


@inlined
def _within(square: Lanes, v: Lanes, room: Lanes, form: CostForm) -> int:
    """The lanes whose plain cost is less than `room`. Square roots are slow, and this spares one."""
    if form.two_lengths is not None:
        room -= v * form.slopes[1]
    reach = room * (1.0 / form.slopes[0])
    return int(which_less(square, reach * absolute(reach)))


@inlined
def _least_costs(lows: Floats, highs: Floats, index: int, scratch: Scratch, form: CostForm) -> Lanes:
    """A lower bound on the cost from any query of the packet to each box of group or leaf number `index`."""
    box = scratch.box
    dims = lows.shape[1]
    v = spread(0.0)
    u = sqrt(_square_from_packet(box, lows, highs, index * dims, _FIRST, form.split, form))
    if form.two_lengths is not None:
        v = sqrt(_square_from_packet(box, lows, highs, index * dims, form.split, dims, form))
    return _cost(u, v, spread(box[_at(dims), _LOW]), spread(box[_at(dims), _HIGH]), scratch.lanes, form, form.general)


@inlined
def _might_serve(tree: Tree, heights: Heights, node: int, lanes: Floats, form: CostForm) -> int:
    """The queries whose best an anchor in `node` might beat."""
    dims = len(tree.scales)
    v = spread(0.0)
    square = _square_to_box(lanes, tree, node, _FIRST, form.split, form)
    if form.two_lengths is not None:
        if form.general is None and form.periodic is None and form.split == dims - 1:
            z = load(lanes, PACKET_ROWS + form.split)
            v = maximum(
                maximum(tree.boxes[_at(node), _at(form.split), 0] - z, z - tree.boxes[_at(node), _at(form.split), 1]),
                0.0,
            )
        else:
            v = sqrt(_square_to_box(lanes, tree, node, form.split, dims, form))
    room = load(lanes, _BEST) - heights.least[_at(node)]
    if form.general is None:
        return _within(square, v, room, form)
    return int(
        which_less(_cost(sqrt(square), v, load(lanes, _FACTOR), load(lanes, _RADIUS), lanes, form, form.general), room)
    )


@inlined
def _narrowed(
    queries: int, tree: Tree, heights: Heights, screen: Screen | None, node: int, scratch: Scratch, form: CostForm
) -> int:
    """Those of `queries` that remain once the anchors of a leaf have met the whole packet."""
    lanes = scratch.lanes
    leaf = -1 - tree.child[_at(node)]
    if screen is not None:
        reach = (load(lanes, _BEST) - heights.least[_at(node)]) * (1.0 / form.slopes[0])
        return queries & passing(screen, leaf, lanes, _FIRST + PACKET_ROWS, reach)
    totals = _least_costs(tree.points, tree.points, leaf, scratch, form) + load(heights.q, leaf)
    return int(queries & which_less(smallest(totals), load(lanes, _BEST)))


@inlined
def _offer(tree: Tree, heights: Heights, leaf: int, query: int, scratch: Scratch, form: CostForm) -> None:
    """Let a leaf's anchors join one query's leading ones."""
    lanes = scratch.lanes
    values = scratch.values
    k = _at(query)
    dims = len(tree.scales)
    last = _at(values.shape[1] - 1)
    v = spread(0.0)
    square = _square_to_leaf(lanes, query, tree, leaf, _FIRST, form.split, form)
    if form.two_lengths is not None:
        if form.general is None and form.periodic is None and form.split == dims - 1:
            v = absolute(lanes[_at(PACKET_ROWS + form.split), k] - load(tree.points, leaf * dims + form.split))
        else:
            v = sqrt(_square_to_leaf(lanes, query, tree, leaf, form.split, dims, form))
    q = load(heights.q, leaf)
    if form.general is None and not _within(square, v, values[k, last] - q, form):
        return
    costs = _cost(sqrt(square), v, spread(lanes[_FACTOR, k]), spread(lanes[_RADIUS, k]), lanes, form, form.general)
    totals = costs + q
    store(lanes, _COSTS, costs)
    store(lanes, _VALUES, totals)
    # With one place to fill, only the smallest can take it.
    entering = which_less(totals, values[k, last]) & (-1 if last else ~which_less(smallest(totals), totals))
    while entering:
        lane = _at(first_lane(entering))
        entering &= entering - 1
        value = lanes[_VALUES, lane]
        place = last
        if value < values[k, last]:
            while place and value < values[k, place - _at(1)]:
                above = place - _at(1)
                values[k, place] = values[k, above]
                scratch.costs[k, place] = scratch.costs[k, above]
                scratch.places[k, place] = scratch.places[k, above]
                place = above
            values[k, place] = value
            scratch.costs[k, place] = lanes[_COSTS, lane]
            scratch.places[k, place] = leaf * WIDTH + np.intp(lane)
    lanes[_BEST, k] = values[k, _at(scratch.decisive)]


@inlined
def _take_up(tree: Tree, packets: Packets, first: int, count: int, scratch: Scratch) -> None:
    """Put a packet in the lanes. Those left over get a best that nothing beats."""
    lanes = scratch.lanes
    local = len(packets.factor) > 0
    for lane in range(WIDTH):
        position = _at(first + min(lane, count - 1))
        k = _at(packets.order[position])
        lanes[_BEST, lane] = packets.ceiling[k] if lane < count else -np.inf
        lanes[_FACTOR, lane] = packets.factor[k] if local else 1.0
        lanes[_RADIUS, lane] = packets.radius[k] if local else np.inf
        for c in range(len(tree.scales)):
            lanes[PACKET_ROWS + c, lane] = (packets.coordinates[position, c] - tree.origin[c]) * tree.scales[c]
        for place in range(scratch.values.shape[1]):
            scratch.values[lane, place] = packets.ceiling[k]
            scratch.places[lane, place] = -1
    box = scratch.box
    dims = len(tree.scales)
    for c in range(dims):
        box[c, _LOW] = smallest(load(lanes, PACKET_ROWS + c))
        box[c, _HIGH] = largest(load(lanes, PACKET_ROWS + c))
    box[dims, _LOW] = smallest(load(lanes, _FACTOR))
    box[dims, _HIGH] = largest(load(lanes, _RADIUS))


@inlined
def _put_down(tree: Tree, packets: Packets, first: int, count: int, found: Shortlist, scratch: Scratch) -> None:
    for lane in range(count):
        k = _at(packets.order[first + lane])
        packets.hints[first + lane] = scratch.places[lane, 0] // WIDTH
        for place in range(scratch.places.shape[1]):
            j = scratch.places[lane, place]
            if j >= 0:
                found.anchors[k, place] = tree.rows[j // WIDTH, j % WIDTH]
                found.costs[k, place] = scratch.costs[lane, place]


@kernel
def search_packets(
    tree: Tree,
    groups: Groups,
    heights: Heights,
    member_least: Floats,
    screen: Screen | None,
    form: CostForm,
    packets: Packets,
    found: Shortlist,
    scratch: Scratch,
    packet: int,
    stop: int,
    most_leaves: int,
) -> int:
    """Search from `packet` towards `stop`, in at most `most_leaves` leaves each, and return the next packet.

    `member_least` (groups, WIDTH) repeats `heights.least` for the groups' members.
    """
    lanes = scratch.lanes
    stack = scratch.pending.nodes
    bounds = scratch.pending.bounds
    hints = packets.hints
    effort = 0
    while packet < stop and effort < _EFFORT:
        first = packets.edges[packet]
        count = packets.edges[packet + 1] - first
        _take_up(tree, packets, first, count, scratch)
        for query in range(count):
            if hints[first + query] >= 0:
                _offer(tree, heights, hints[first + query], query, scratch, form)

        stack[0] = 0
        bounds[0] = -np.inf
        pending = 1
        leaves = passes = 0
        worst = largest(load(lanes, _BEST))
        while pending and leaves < most_leaves:
            pending -= 1
            node = stack[_at(pending)]
            if bounds[_at(pending)] >= worst:
                continue
            left = tree.child[_at(node)]
            if screen is not None and left < 0 and passes >= _TRUSTED_PASSES and leaves % _TRUSTED_PASSES:
                queries = (1 << count) - 1
            else:
                queries = _might_serve(tree, heights, node, lanes, form)
                passes = passes + 1 if queries else 0
            if not queries:
                continue
            if left > 0:
                group = groups.headed[_at(node)]
                totals = _least_costs(groups.lows, groups.highs, group, scratch, form) + load(member_least, group)
                pending = stack_members(groups, group, totals, worst, scratch.pending, pending)
                continue
            leaves += 1
            leaf = -1 - left
            # Testing the leaf's anchors against the whole packet pays from three queries on.
            rest = queries & (queries - 1)
            if rest & (rest - 1):
                queries = _narrowed(queries, tree, heights, screen, node, scratch, form)
            while queries:
                query = first_lane(queries)
                queries &= queries - 1
                if hints[_at(first + query)] != leaf:
                    _offer(tree, heights, leaf, query, scratch, form)
            worst = largest(load(lanes, _BEST))

        _put_down(tree, packets, first, count, found, scratch)
        effort += (leaves + 1) * WIDTH * len(tree.scales)
        packet += 1
    return packet
