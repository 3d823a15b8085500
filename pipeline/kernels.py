"""Compiled products with the design matrix. They release the GIL, and sum in float64.

Numeric columns are read where the decoder left them: `columns` holds each one's address and item size. They are
centred a tile at a time, so the work stays in the cache. Categorical terms come as one column index per row, in
`codes`; `values` holds their numeric multipliers, or is empty if all are 1.
"""

from collections.abc import Sequence

import numba
import numpy as np

from fitonce.pipeline.arrays import Floats, Indices, Mask
from fitonce.pipeline.compiler import compiled, pointer_to

_LONG_TILE = 1536  # Rows of one column, for the first-level cache.


def addresses(columns: Sequence[Floats]) -> Indices:
    """The `columns` argument of the kernels. The arrays must be contiguous, and outlive its use."""
    return np.array([(column.ctypes.data, column.itemsize) for column in columns], np.int64).reshape(-1, 2)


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
        pointer = pointer_to(columns[column, 0])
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
            pointer = pointer_to(columns[column, 0] + columns[column, 1] * start)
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
def _dot(column: Floats, centre: float, vector: Floats, is_squared: bool) -> float:
    total = 0.0
    for row in range(len(column)):
        value = column[row] - centre
        total += value * (value if is_squared else 1.0) * vector[row]
    return total


@compiled
def multiply_transposed(
    columns: Indices, centres: Floats, codes: Indices, values: Floats, vector: Floats, is_squared: bool, out: Floats
) -> None:
    """out += Xᵀ·vector, or (X∘X)ᵀ·vector."""
    for start in range(0, len(vector), _LONG_TILE):
        part = vector[start : start + _LONG_TILE]
        count, total = len(part), 0.0
        for row in range(count):
            total += part[row]
        out[0] += total
        for column in range(len(centres)):
            pointer = pointer_to(columns[column, 0] + columns[column, 1] * start)
            if columns[column, 1] == 4:
                out[column + 1] += _dot(numba.carray(pointer, count, np.float32), centres[column], part, is_squared)
            else:
                out[column + 1] += _dot(numba.carray(pointer, count, np.float64), centres[column], part, is_squared)
        for row in range(count if len(codes) else 0):
            for term in range(len(codes)):
                value = values[term, start + row] if len(values) else 1.0
                out[np.uint32(codes[term, start + row])] += value * (value if is_squared else 1.0) * part[row]


@compiled
def mark_codes(codes: Indices, occurs: Mask) -> bool:
    """Set `occurs` at each code. False if one is out of range."""
    for row in range(len(codes)):
        if np.uint32(codes[row]) >= len(occurs):
            return False
        occurs[np.uint32(codes[row])] = True
    return True


def translated(codes: Indices, table: Indices, out: Indices | None = None) -> Indices:
    """table[codes], without the wider copy of the codes that NumPy makes. They must be within the table."""
    out = np.empty(len(codes), np.int32) if out is None else out
    codes = np.ascontiguousarray(codes, np.int32).view()
    codes.flags.writeable = False  # As Arrow's are: each kind of array would be compiled for anew.
    _translate(codes, table.astype(np.int32), out)
    return out


@compiled
def _translate(codes: Indices, table: Indices, out: Indices) -> None:
    for row in range(len(codes)):
        out[row] = table[np.uint32(codes[row])]
