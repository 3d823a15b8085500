"""Compiled products with the design matrix. They release the GIL, and sum in float64.

Numeric columns are read where the decoder left them, by their addresses. A sweep takes four at a time, which keeps
more of the memory's bandwidth busy. Categorical terms come as one column index per row, in `codes`; `values` holds
their numeric multipliers, or is empty if all are 1.

A loop is compiled for each type that it meets, and a first fit waits for that. So each loop is short, and takes
columns of one type.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fitonce.pipeline.numerics.arrays import Floats, Indices, Mask
from fitonce.pipeline.numerics.compiler import compiled, entries_of, pointer_to

_TILE = 8192  # Rows whose sums stay in the cache while the columns pass.


class Alike(NamedTuple):
    """Numeric columns of one type. The arrays must be contiguous, and outlive it."""

    kind: Any  # A value of that type.
    addresses: Indices  # Filled up to a multiple of four, by repeating the last. So are the centres.
    centres: Floats
    places: Indices  # In the design, whose column 0 is the intercept.

    def own(self, vector: Floats) -> Floats:
        """Its entries of a vector over the design's columns, filled up with zeros."""
        entries = np.zeros(len(self.addresses))
        entries[: len(self.places)] = vector[self.places]
        return entries


def by_type(columns: Sequence[Floats], centres: Floats) -> list[Alike]:
    groups = []
    for kind in (np.float32, np.float64):
        if own := [position for position, column in enumerate(columns) if column.dtype == kind]:
            filled = own + own[-1:] * (-len(own) % 4)
            addresses = np.array([columns[position].ctypes.data for position in filled])
            groups.append(Alike(kind(0), addresses, centres[filled], np.array(own) + 1))
    return groups


@compiled
def multiply_numeric(
    kind: Any, addresses: Indices, centres: Floats, vector: Floats, scales: Floats, out: Floats
) -> None:
    """out[0] += X·vector, and out[1] += (X∘X)·scales, which costs nothing more while X is at hand."""
    rows, sums = out.shape[1], entries_of(out)
    for start in range(0, rows, _TILE):
        for j in range(0, len(addresses), 4):
            x0, x1 = pointer_to(addresses[j], kind), pointer_to(addresses[j + 1], kind)
            x2, x3 = pointer_to(addresses[j + 2], kind), pointer_to(addresses[j + 3], kind)
            c0, c1, c2, c3 = centres[j], centres[j + 1], centres[j + 2], centres[j + 3]
            v0, v1, v2, v3 = vector[j], vector[j + 1], vector[j + 2], vector[j + 3]
            s0, s1, s2, s3 = scales[j], scales[j + 1], scales[j + 2], scales[j + 3]
            for row in range(start, start + _TILE if start + _TILE < rows else rows):
                a, b, c, d = x0[row] - c0, x1[row] - c1, x2[row] - c2, x3[row] - c3
                sums[row] += v0 * a + v1 * b + v2 * c + v3 * d
                sums[rows + row] += s0 * a * a + s1 * b * b + s2 * c * c + s3 * d * d


@compiled
def multiply_coded(codes: Indices, values: Floats, vector: Floats, scales: Floats, out: Floats) -> None:
    """The same for the categorical terms."""
    terms, rows = codes.shape
    code, value, sums = entries_of(codes), entries_of(values), entries_of(out)
    factor, scale, has_values = entries_of(vector), entries_of(scales), values.size > 0
    for row in range(rows):
        product = squares = 0.0
        for term in range(terms):
            column, entry = code[term * rows + row], value[term * rows + row] if has_values else 1.0
            product += factor[column] * entry
            squares += scale[column] * entry * entry
        sums[row] += product
        sums[rows + row] += squares


@compiled
def transposed_numeric(kind: Any, addresses: Indices, centres: Floats, vector: Floats, power: int, out: Floats) -> None:
    """out += Xᵀ·vector, with each entry of X to the power 1, 2 or 4."""
    rows, factors, sums = len(vector), entries_of(vector), entries_of(out)
    for start in range(0, rows, _TILE):
        for j in range(0, len(addresses), 4):
            x0, x1 = pointer_to(addresses[j], kind), pointer_to(addresses[j + 1], kind)
            x2, x3 = pointer_to(addresses[j + 2], kind), pointer_to(addresses[j + 3], kind)
            c0, c1, c2, c3 = centres[j], centres[j + 1], centres[j + 2], centres[j + 3]
            s0 = s1 = s2 = s3 = 0.0
            for row in range(start, start + _TILE if start + _TILE < rows else rows):
                a, b, c, d = x0[row] - c0, x1[row] - c1, x2[row] - c2, x3[row] - c3
                if power > 1:
                    a, b, c, d = a * a, b * b, c * c, d * d
                if power > 2:
                    a, b, c, d = a * a, b * b, c * c, d * d
                factor = factors[row]
                s0, s1, s2, s3 = s0 + a * factor, s1 + b * factor, s2 + c * factor, s3 + d * factor
            sums[j] += s0
            sums[j + 1] += s1
            sums[j + 2] += s2
            sums[j + 3] += s3


@compiled
def transposed_coded(codes: Indices, values: Floats, vector: Floats, out: Floats) -> None:
    """out += Xᵀ·vector. A row at a time, so that sums into one cell do not wait in line."""
    terms, rows = codes.shape
    code, value, sums, has_values = entries_of(codes), entries_of(values), entries_of(out), values.size > 0
    for row in range(rows):
        factor = vector[row]
        for term in range(terms):
            sums[code[term * rows + row]] += factor * value[term * rows + row] if has_values else factor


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
    translate(frozen(codes), table.astype(np.int32), out)
    return out


def frozen(codes: Indices) -> Indices:
    """Read-only, as Arrow's are: each kind of array would be compiled for anew."""
    codes = np.ascontiguousarray(codes, np.int32).view()
    codes.flags.writeable = False
    return codes


@compiled
def translate(codes: Indices, table: Indices, out: Indices) -> bool:
    """False if a code is outside the table, or has a negative entry."""
    signs = 0
    for row in range(len(codes)):
        if np.uint32(codes[row]) >= len(table):
            return False
        out[row] = entry = table[np.uint32(codes[row])]
        signs |= entry
    return signs >= 0
