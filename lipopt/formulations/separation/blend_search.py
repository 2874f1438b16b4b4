"""For each point, the blend of the others that needs the most bend, by a small simplex method.

    maximise  Σ λ_j (value_p − value_j) − bend    subject to    Σ λ_j u_j = 0  and  Σ |λ_j| ‖u_j‖² = 1,

where u_j = x_j − x_p. That cuts far deeper than the most violated blend, which is mostly just a wide one.
The dual solution is a plane through p: the gradient that comes nearest to fitting, and the bend that it lacks.
"""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import inlined, kernel, subroutine
from lipopt.formulations.building.highs import SMALLEST_ENTRY

UNFILLED = -1

# The least pivot, as a share of its column's largest entry.
_PIVOT = 1e-11
_PIVOTS_PER_CORNER = 30
# A corner keeps only this share of the allowance, so that rounding does not bring it in a second time.
_CORNER_ALLOWANCE = 0.75


class Cloud(NamedTuple):
    """N points: their `coordinates` (d, N), each of a range about 1, their `values` (N,) and their `labels` (N,)."""

    coordinates: Floats
    values: Floats
    labels: Indices

    @staticmethod
    def blank(dims: int, count: int) -> "Cloud":
        return Cloud(np.zeros((dims, count)), np.zeros(count), np.zeros(count, np.intp))


class Leeway(NamedTuple):
    """What the tangent rows allow.

    Attributes
    ----------
    bend
        A value may lie this many times its squared distance below a tangent plane.
    two_sided
        Whether it may lie only as far above.
    allowance
        The violation that is let pass.
    spans, slopes : (d,)
        For each coordinate, the length of its unit and the gradient's limit.
    """

    bend: float
    two_sided: bool
    allowance: float
    spans: Floats
    slopes: Floats


class Blends(NamedTuple):
    """Each head's deepest blend.

    Attributes
    ----------
    corners : (N, d + 1)
        Its points. N + c stands for the gradient's limit along coordinate c.
    shares, sides : (N, d + 1)
        The size and the sign of each corner's λ.
    planes : (N, d + 1)
        The gradient, and then the bend that it lacks, which is NaN if the search was lost in rounding.
        A search keeps the gradient that it is given along any direction that has no corner.
    """

    corners: Indices
    shares: Floats
    sides: Floats
    planes: Floats

    @staticmethod
    def blank(dims: int, count: int) -> "Blends":
        return Blends(np.zeros((count, dims + 1), np.intp), *np.zeros((3, count, dims + 1)))


class Scratch(NamedTuple):
    """The memory of one search.

    Attributes
    ----------
    near
        The head's nearest points.
    drops, squares : (N,)
        How far each tail is below the plane, and its squared distance.
    inverse : (d + 1, d + 1)
        The inverse of the basis.
    column : (d + 1,)
        The entering corner, in the basis.
    nudges : (d + 1,)
        Infinitesimal shares, which break ties.
    """

    near: Cloud
    drops: Floats
    squares: Floats
    inverse: Floats
    column: Floats
    nudges: Floats

    @staticmethod
    def blank(dims: int, count: int, near: int) -> "Scratch":
        sums = np.zeros((2, max(count, near)))
        basis = np.zeros((dims + 1, dims + 1))
        return Scratch(Cloud.blank(dims, near), sums[0], sums[1], basis, np.zeros(dims + 1), np.zeros(dims + 1))


@kernel
def find_blends(
    heads: Indices, cloud: Cloud, nearest: Indices, leeway: Leeway, found: Blends, scratch: Scratch
) -> None:
    """Fill in `found` for `heads`. Each one's `nearest` points are tried before the rest."""
    dims, count = cloud.coordinates.shape
    for head in heads:
        plane = found.planes[head]
        _gather(cloud, nearest[head], scratch.near)
        _start_alone(head, found, scratch)
        settled = False
        for _ in range(_PIVOTS_PER_CORNER * (dims + 1)):
            entering, side, depth = _worst_tail(scratch.near, cloud, head, plane, leeway, scratch)
            if entering != UNFILLED:
                entering = nearest[head, entering]
            else:
                entering, side, depth = _worst_slope(plane, leeway, count)
            if entering == UNFILLED:
                entering, side, depth = _worst_tail(cloud, cloud, head, plane, leeway, scratch)
            if entering == UNFILLED:
                settled = True
                break
            _express(cloud, head, entering, side, leeway, scratch)
            out = _leaving(found.corners[head], found.shares[head], scratch)
            if out == UNFILLED:
                break
            _pivot(out, found.corners[head], found.shares[head], scratch)
            found.corners[head, out] = entering
            found.sides[head, out] = side
            for c in range(dims):
                plane[c] -= depth * scratch.inverse[out, c]
            plane[dims] += depth * scratch.inverse[out, dims]
        if not settled:
            plane[dims] = np.nan


@inlined
def _gather(cloud: Cloud, points: Indices, into: Cloud) -> None:
    for place, point in enumerate(points):
        for c in range(len(cloud.coordinates)):
            into.coordinates[c, place] = cloud.coordinates[c, point]
        into.values[place] = cloud.values[point]
        into.labels[place] = cloud.labels[point]


@inlined
def _start_alone(head: int, found: Blends, scratch: Scratch) -> None:
    """The basis whose only corner is the head itself."""
    last = len(scratch.column) - 1
    for i in range(last + 1):
        for c in range(last + 1):
            scratch.inverse[i, c] = i == c
        found.corners[head, i] = head if i == last else UNFILLED
        found.shares[head, i] = i == last
        scratch.nudges[i] = 1.0


@subroutine
def _worst_tail(
    tails: Cloud, cloud: Cloud, head: int, plane: Floats, leeway: Leeway, scratch: Scratch
) -> tuple[int, float, float]:
    """The tail that bends most from the head's plane, 1 if it is below that and −1 if above, and its violation."""
    dims, count = tails.coordinates.shape
    drops = scratch.drops
    squares = scratch.squares
    level = cloud.values[head]
    for j in range(count):
        drops[j] = level - tails.values[j]
        squares[j] = 0.0
    # One coordinate at a time, so that the loops are vectorised.
    for c in range(dims):
        along = tails.coordinates[c]
        centre = cloud.coordinates[c, head]
        slope = plane[c]
        span = leeway.spans[c]
        for j in range(count):
            offset = along[j] - centre
            drops[j] += slope * offset
            squares[j] += (offset * span) ** 2
    bend = leeway.bend + plane[dims]
    worst = UNFILLED
    most = bend
    for j in range(count):
        excess = (abs(drops[j]) if leeway.two_sided else drops[j]) - leeway.allowance
        if excess > most * squares[j] and tails.labels[j] == cloud.labels[head]:
            worst = j
            most = excess / squares[j]
    if worst == UNFILLED:
        return UNFILLED, 0.0, 0.0
    depth = abs(drops[worst]) - bend * squares[worst] - _CORNER_ALLOWANCE * leeway.allowance
    return worst, np.sign(drops[worst]), depth


@inlined
def _worst_slope(plane: Floats, leeway: Leeway, first: int) -> tuple[int, float, float]:
    """Like `_worst_tail`, for the limits on the gradient, which are numbered from `first`."""
    for c in range(len(leeway.slopes)):
        if abs(plane[c]) > leeway.slopes[c] + leeway.allowance:
            return first + c, np.sign(plane[c]), abs(plane[c]) - leeway.slopes[c]
    return UNFILLED, 0.0, 0.0


@inlined
def _express(cloud: Cloud, head: int, corner: int, side: float, leeway: Leeway, scratch: Scratch) -> None:
    """Write the column of `corner` in the basis: (side · u, ‖u‖²) for a tail, and (side · axis, 0) for a limit."""
    dims, count = cloud.coordinates.shape
    for i in range(dims + 1):
        row = scratch.inverse[i]
        if corner >= count:
            scratch.column[i] = side * row[corner - count]
            continue
        scratch.column[i] = 0.0
        for c in range(dims):
            offset = cloud.coordinates[c, corner] - cloud.coordinates[c, head]
            scratch.column[i] += row[c] * side * offset + row[dims] * (offset * leeway.spans[c]) ** 2


@inlined
def _leaving(corners: Indices, shares: Floats, scratch: Scratch) -> int:
    """An unfilled place if one will do, or else the corner whose share runs out first."""
    column = scratch.column
    out, largest = UNFILLED, SMALLEST_ENTRY
    for i in range(len(corners)):
        if corners[i] == UNFILLED and abs(column[i]) > largest:
            out, largest = i, abs(column[i])
    if out != UNFILLED:
        return out
    for entry in column:
        largest = max(largest, abs(entry))
    least = np.inf
    tie = np.inf
    for i in range(len(corners)):
        if corners[i] != UNFILLED and column[i] > _PIVOT * largest:
            ratio = shares[i] / column[i]
            nudge = scratch.nudges[i] / column[i]
            if ratio < least or (ratio == least and nudge < tie):
                out = i
                least = ratio
                tie = nudge
    return out


@inlined
def _pivot(out: int, corners: Indices, shares: Floats, scratch: Scratch) -> None:
    """Bring the entering column into the place `out` of the basis."""
    inverse, column, nudges = scratch.inverse, scratch.column, scratch.nudges
    places = len(column)
    shares[out] /= column[out]
    nudges[out] /= column[out]
    for c in range(places):
        inverse[out, c] /= column[out]
    for i in range(places):
        if i != out:
            shares[i] = max(shares[i] - shares[out] * column[i], 0.0) if corners[i] != UNFILLED else 0.0
            nudges[i] -= nudges[out] * column[i]
            for c in range(places):
                inverse[i, c] -= column[i] * inverse[out, c]
    if corners[out] == UNFILLED:
        # That pivot may have been negative, so the nudges start afresh, from unrelated positive numbers.
        for i in range(places):
            nudges[i] = 1 / (i + 1.37)
