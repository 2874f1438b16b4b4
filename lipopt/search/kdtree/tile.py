"""A numba type for a `WIDTH` × `WIDTH` block of a matrix product, in single precision, which stays in registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from lipopt.search.kdtree.simd import LANES, VECTOR, WIDTH, broadcast

Singles = NDArray[np.float32]

_ROW = ir.VectorType(ir.FloatType(), WIDTH)
_ROWS = ir.ArrayType(_ROW, WIDTH)


class _TileType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="lipopt.Tile")


_TILE = _TileType()
register_model(_TileType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _ROWS))


def _zero_tile(_: Any) -> Any:
    return _TILE(), lambda *_: _ROWS(None)


def _add_products(_: Any, tile: Any, lanes: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile, lanes, array, row = values
        data = context.make_array(signature.args[2])(context, builder, array).data
        first = builder.gep(data, [builder.mul(row, row.type(WIDTH))])
        singles = builder.fptrunc(lanes, _ROW)
        for j in range(WIDTH):
            factor = broadcast(builder, builder.load(builder.gep(first, [row.type(j)])))
            products = builder.fmul(singles, factor, flags=("contract",))
            sums = builder.fadd(builder.extract_value(tile, j), products, flags=("contract",))
            tile = builder.insert_value(tile, sums, j)
        return tile

    return _TILE(_TILE, LANES, array, types.intp), generate


def _least_in_lanes(_: Any, tile: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = [builder.extract_value(values[0], j) for j in range(WIDTH)]
        while len(rows) > 1:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.select(builder.fcmp_ordered("<", a, b), a, b) for a, b in pairs]
        return builder.fpext(rows[0], VECTOR)

    return LANES(_TILE), generate


zero_tile = intrinsic(_zero_tile)
add_products = intrinsic(_add_products)
"""`add_products(tile, lanes, array, row)` adds `array[row, j] * lanes` to each row j. The array holds `Singles`."""
least_in_lanes = intrinsic(_least_in_lanes)
"""The least of a tile's rows, lane by lane."""
