"""A test of all of a packet's queries against all of a leaf's anchors, by one matrix product in single precision.

Measure from the leaf's centre and its least q, in units of length. An anchor x at height h beats a query z whose best
is at height R only if ‖z − x‖ < R − h. Squared, that is linear in the anchor's numbers:

    −2 x·z + 2 h R + (‖x‖² − h²)  <  R² − ‖z‖²

The test errs towards passing by more than its rounding, and what passes is computed again in double precision. So it
changes the time that a search takes, and never its answer.
"""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.jit import inlined, kernel
from lipopt.search.kdtree.nodes import Tree
from lipopt.search.kdtree.simd import WIDTH, Lanes, aligned, load, smallest, spread, which_less
from lipopt.search.kdtree.tile import Singles, add_products, least_in_lanes, zero_tile

# Twice the rounding of one operation in single precision, for each term of the product.
_TERM_ROUNDING = 2.0**-22
# Squares outside this range underflow or overflow in single precision, and the test lets them pass.
_LEAST_SQUARE = 1e-30
_MOST_SQUARE = 1e30

_at = np.uintp


class Screen(NamedTuple):
    """The leaves' side of the product.

    Attributes
    ----------
    centres : (leaves, d)
    factors : (leaves, d, WIDTH)
        −2x.
    squares : (leaves, WIDTH)
        ‖x‖².
    height_factors : (leaves, 2, WIDTH)
        2h, and ‖x‖² − h² less the margin. Only these depend on q.
    """

    centres: Floats
    factors: Singles
    squares: Floats
    height_factors: Singles


@np.errstate(over="ignore", invalid="ignore")
def screen_of(tree: Tree) -> Screen:
    """The tree's screen, without heights."""
    centres = (tree.points.min(axis=2) + tree.points.max(axis=2)) / 2
    offsets = tree.points - centres[:, :, None]
    squares = np.einsum("lcw,lcw->lw", offsets, offsets)
    factors = aligned(*centres.shape, dtype=np.float32)
    np.multiply(offsets, -2.0, out=factors, casting="same_kind")
    factors[~(squares.max(axis=1) < _MOST_SQUARE)] = 0.0
    return Screen(centres, factors, squares, np.zeros((0, 2, WIDTH), np.float32))


def with_heights(screen: Screen, q: Floats, slope: float) -> Screen:
    """`screen` for a cost of this `slope`, and for q in the tree's lanes."""
    raised = screen._replace(height_factors=aligned(len(q), 2, dtype=np.float32))
    _fit_heights(raised, q, slope)
    return raised


@inlined
def _margin(screen: Screen) -> float:
    return float(_TERM_ROUNDING * (screen.centres.shape[1] + 8))


@kernel
def _fit_heights(screen: Screen, q: Floats, slope: float) -> None:
    margin = _margin(screen)
    for leaf in range(_at(len(q))):
        least = smallest(load(q, leaf))
        for lane in range(_at(WIDTH)):
            height = (q[leaf, lane] - least) * (1.0 / slope)
            square = screen.squares[leaf, lane]
            fits = square + height * height < _MOST_SQUARE
            unfit = np.inf if q[leaf, lane] == np.inf else -np.inf
            screen.height_factors[leaf, 0, lane] = 2 * height if fits else 0.0
            screen.height_factors[leaf, 1, lane] = (
                square * (1 - margin) - height * height * (1 + margin) if fits else unfit
            )


@inlined
def passing(screen: Screen, leaf: int, queries: Floats, first_row: int, reach: Lanes) -> int:
    """The lanes that an anchor of `leaf` might serve. Their coordinates start at `first_row`, and R is `reach`."""
    dims = screen.centres.shape[1]
    tile = zero_tile()
    square = spread(0.0)
    for c in range(_at(dims)):
        z = load(queries, _at(first_row) + c) - screen.centres[_at(leaf), c]
        square += z * z
        tile = add_products(tile, z, screen.factors, _at(leaf * dims) + c)
    tile = add_products(tile, reach, screen.height_factors, 2 * leaf)
    tile = add_products(tile, spread(1.0), screen.height_factors, 2 * leaf + 1)
    size = square + reach * reach
    limit = reach * reach - square + _margin(screen) * size + _LEAST_SQUARE
    return int(which_less(least_in_lanes(tile), limit) | ~which_less(size, _MOST_SQUARE))
