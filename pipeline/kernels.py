"""Compiled products with the design matrix. They release the GIL, and sum in float64.

Numeric columns are read where the decoder left them: `columns` holds each one's address and item size. They are
centred a tile at a time, so the work stays in the cache. Categorical terms come as one column index per row, in
`codes`; `values` holds their numeric multipliers, or is empty if all are 1.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from fitonce.pipeline.arrays import Floats, Indices

_TILE = 256


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    kernel: Callable[..., Any]
    try:
        kernel = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # There is no folder to cache in.
        kernel = numba.njit(**options)(function)
    return kernel


def _address_to_pointer(_typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


_pointer = intrinsic(_address_to_pointer)


@_compiled
def _load(address: int, item_size: int, centre: float, start: int, count: int, out: Floats) -> None:
    if item_size == 4:
        narrow = numba.carray(_pointer(address + 4 * start), count, np.float32)
        for row in range(count):
            out[row] = narrow[row] - centre
    else:
        wide = numba.carray(_pointer(address + 8 * start), count, np.float64)
        for row in range(count):
            out[row] = wide[row] - centre


@_compiled
def multiply(
    columns: Indices, centres: Floats, codes: Indices, values: Floats, vector: Floats, squared: bool, out: Floats
) -> None:
    """out = X·vector, with each entry of X squared first if asked."""
    loaded = np.empty(4 * _TILE)
    for start in range(0, len(out), len(loaded)):
        part = out[start : start + len(loaded)]
        count = len(part)
        for row in range(count):
            part[row] = vector[0]
        for column in range(len(centres)):
            _load(columns[column, 0], columns[column, 1], centres[column], start, count, loaded)
            factor = vector[column + 1]
            if squared:
                for row in range(count):
                    part[row] += factor * loaded[row] * loaded[row]
            else:
                for row in range(count):
                    part[row] += factor * loaded[row]
        for term in range(len(codes)):
            for row in range(count):
                value = values[term, start + row] if len(values) else 1.0
                part[row] += vector[np.uint32(codes[term, start + row])] * (value * value if squared else value)


@_compiled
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


@_compiled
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
        for column in range(width):
            loaded, scaled = plain[column], weighted[column]
            if column:
                _load(columns[column - 1, 0], columns[column - 1, 1], centres[column - 1], start, count, loaded)
            total = 0.0
            for row in range(count):
                scaled[row] = loaded[row] * weight[row]
                total += loaded[row] * slope[row]
            vector[column] += total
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
