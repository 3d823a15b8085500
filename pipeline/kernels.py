"""Compiled products with the design matrix. They release the GIL, and sum in float64.

Numeric columns are read where the decoder left them: `columns` holds each one's address and item size. They are
centred a tile at a time, so the work stays in the cache. Categorical terms come as one column index per row, in
`codes`; `values` holds their numeric multipliers, or is empty if all are 1.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from fitonce.pipeline.arrays import Floats, Indices, Mask
from fitonce.pipeline.compiler import compiled

_TILE = 512  # Rows of all columns, for the second-level cache.
_LONG_TILE = 1536  # Rows of one column, for the first.


def addresses(columns: Sequence[Floats]) -> Indices:
    """The `columns` argument of the kernels. The arrays must be contiguous, and outlive its use."""
    return np.array([(column.ctypes.data, column.itemsize) for column in columns], np.int64).reshape(-1, 2)


def _address_to_pointer(_typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


_pointer = intrinsic(_address_to_pointer)


@compiled
def _is_finite(column: Floats) -> bool:
    found = False
    for row in range(len(column)):
        found |= column[row] - column[row] != 0
    return not found


@compiled
def are_finite(columns: Indices, rows: int, out: Mask) -> None:
    """For each column, whether all its values are finite."""
    for column in range(len(columns)):
        pointer = _pointer(columns[column, 0])
        if columns[column, 1] == 4:
            out[column] = _is_finite(numba.carray(pointer, rows, np.float32))
        else:
            out[column] = _is_finite(numba.carray(pointer, rows, np.float64))


@compiled
def _add_column(column: Floats, centre: float, factor: float, scale: float, products: Floats, squares: Floats) -> None:
    for row in range(len(column)):
        value = column[row] - centre
        products[row] += factor * value
        squares[row] += scale * value * value


@compiled
def multiply(
    columns: Indices, centres: Floats, codes: Indices, values: Floats, vector: Floats, scales: Floats, out: Floats
) -> None:
    """out[0] = X·vector, and out[1] = (X∘X)·scales, which costs nothing more while X is at hand."""
    for start in range(0, out.shape[1], _LONG_TILE):
        products, squares = out[0, start : start + _LONG_TILE], out[1, start : start + _LONG_TILE]
        count = len(products)
        for row in range(count):
            products[row], squares[row] = vector[0], scales[0]
        for column in range(len(centres)):
            pointer = _pointer(columns[column, 0] + columns[column, 1] * start)
            numbers = centres[column], vector[column + 1], scales[column + 1]
            if columns[column, 1] == 4:
                _add_column(numba.carray(pointer, count, np.float32), *numbers, products, squares)
            else:
                _add_column(numba.carray(pointer, count, np.float64), *numbers, products, squares)
        for term in range(len(codes)):
            for row in range(count):
                code = np.uint32(codes[term, start + row])
                value = values[term, start + row] if len(values) else 1.0
                products[row] += vector[code] * value
                squares[row] += scales[code] * value * value


@compiled
def _add_lower_product(left: Floats, right: Floats, count: int, out: Floats) -> None:
    """out += left·rightᵀ over the first `count` entries, in the 4 × 4 blocks on and below the diagonal.

    Sixteen sums stay in registers. For a few dozen columns this is faster than BLAS, and it takes negative weights.
    """
    for i in range(0, len(left), 4):
        for j in range(0, i + 1, 4):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
            for k in range(count):
                a0, a1, a2, a3 = left[i, k], left[i + 1, k], left[i + 2, k], left[i + 3, k]
                b0, b1, b2, b3 = right[j, k], right[j + 1, k], right[j + 2, k], right[j + 3, k]
                s00, s01, s02, s03 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2, s03 + a0 * b3
                s10, s11, s12, s13 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2, s13 + a1 * b3
                s20, s21, s22, s23 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2, s23 + a2 * b3
                s30, s31, s32, s33 = s30 + a3 * b0, s31 + a3 * b1, s32 + a3 * b2, s33 + a3 * b3
            sums = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
            for entry in range(16):
                out[i + entry // 4, j + entry % 4] += sums[entry]


@compiled
def _load(column: Floats, centre: float, slope: Floats, weight: Floats, plain: Floats, weighted: Floats) -> float:
    """Centre a column into a tile, once plain and once weighted, and return its product with the slopes."""
    total = 0.0
    for row in range(len(column)):
        value = column[row] - centre
        plain[row], weighted[row] = value, value * weight[row]
        total += value * slope[row]
    return total


@compiled
def accumulate(
    columns: Indices,
    centres: Floats,
    codes: Indices,
    values: Floats,
    slopes: Floats,
    weights: Floats,
    tiles: Floats,
    dense: Floats,
    vector: Floats,
    matrix: Floats,
) -> None:
    """vector += Xᵀ·slopes, and XᵀWX in two parts.

    `dense` gets the lower triangle among the intercept and the numeric columns. `matrix` gets the rest, each pair
    of columns on one side of the diagonal only. `tiles` is scratch space from `scratch`.
    """
    width = len(centres) + 1
    plain, weighted = tiles[0], tiles[1]
    across = np.empty(width)
    for start in range(0, len(weights), _TILE):
        slope, weight = slopes[start : start + _TILE], weights[start : start + _TILE]
        count = len(weight)
        for row in range(count):
            weighted[0, row] = weight[row]
            vector[0] += slope[row]
        for column in range(1, width):
            address, item_size, centre = columns[column - 1, 0], columns[column - 1, 1], centres[column - 1]
            pointer, tile = _pointer(address + item_size * start), (plain[column], weighted[column])
            if item_size == 4:
                vector[column] += _load(numba.carray(pointer, count, np.float32), centre, slope, weight, *tile)
            else:
                vector[column] += _load(numba.carray(pointer, count, np.float64), centre, slope, weight, *tile)
        _add_lower_product(weighted, plain, count, dense)
        for row in range(count if len(codes) else 0):
            for column in range(width):
                across[column] = weighted[column, row]
            for term in range(len(codes)):
                code = np.uint32(codes[term, start + row])
                value = values[term, start + row] if len(values) else 1.0
                vector[code] += slope[row] * value
                line = matrix[code]
                for column in range(width):
                    line[column] += across[column] * value
                for earlier in range(term + 1):
                    other = values[earlier, start + row] if len(values) else 1.0
                    line[np.uint32(codes[earlier, start + row])] += weight[row] * value * other


def scratch(width: int) -> tuple[Floats, Floats]:
    """`tiles` and `dense` for `accumulate`, padded to a multiple of four columns."""
    padded = -(-width // 4) * 4
    stride = _TILE + 8  # A stride of a power of two would put every column in the same cache sets.
    space = np.zeros(2 * padded * stride + 8)
    aligned = space[-space.ctypes.data % 64 // 8 :][: 2 * padded * stride]
    tiles = aligned.reshape(2, padded, stride)
    tiles[0, 0] = 1.0
    return tiles, np.zeros((padded, padded))
