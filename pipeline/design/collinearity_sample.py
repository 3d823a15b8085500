"""A few hundred rows from all over the data. They show what no sum of squares can: whether columns differ slightly."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from fitonce.pipeline.design import shear
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import Design, Rows
from fitonce.pipeline.numerics.arrays import Floats, Indices, Mask

_ROWS, _ROWS_OF_A_BLOCK = 512, 64
_LEAST_ROWS = 8
_OF_SUMS = 1e-8  # What the rounding of XᵀWX leaves of an exact combination.
_OF_ROWS = 1e-10  # What least squares on the rows themselves leaves of one.


@dataclass
class CollinearitySample:
    """Each row's weight is the number of rows that it stands for."""

    parts: list[Rows] = field(default_factory=list)

    def add(self, rows: Rows, among: Indices | None = None) -> None:
        count = len(rows if among is None else among)
        chosen = np.arange(0, count, 1 + count // (_ROWS_OF_A_BLOCK if self.parts else _ROWS))
        taken = rows.take(chosen if among is None else among[chosen])
        self._pool([replace(taken, weight=np.full(len(chosen), count / len(chosen)))])

    def merge(self, other: "CollinearitySample", places: Indices) -> None:
        self._pool([replace(rows, design=rows.design.renumbered(places)) for rows in other.parts])

    def __reduce__(self) -> tuple[Any, ...]:
        """As few arrays, which is what counts in sending it."""
        return CollinearitySample, ([Rows.stack(self.parts)] if self.parts else [],)

    @property
    def design(self) -> Design:
        return _thinned(self.parts).design

    def better_layout(self, layout: Layout, delicate: float = shear.DELICATE) -> Layout | None:
        """With a further shear, if these rows show that it needs one and it may have one."""
        further = shear.find_shear(self.design, layout.formula, delicate) if self.parts and layout.may_shear else None
        if further is None:
            return None
        return replace(layout.copy(), qr="no", shear=further if layout.shear is None else layout.shear @ further)

    def shows(self, columns: sparse.csc_array) -> Mask:
        """Whether each is other than zero in some row. Those of rare levels may not be."""
        design = self.design
        return np.array([design.times(column).any() for column in columns.T.toarray()], bool)

    def tells_apart(self, directions: Floats, others: sparse.csc_array, layout: Layout) -> Mask:
        """For each direction d, which the sums gave, whether X·d is beyond rounding.

        That must hold in most of the rows whose columns d combines, or else for what X·d has beside X·others. This
        is free of the sums' error, but can be told only if the others are far fewer than the rows.
        """
        design, found = self.design, np.zeros(directions.shape[1], bool)
        width = layout.width
        columns, entries = replace(design, bags=None).by_row()
        rounding = shear.rounding(design)
        span = _span(design, others) if 0 < others.shape[1] <= _ROWS // 2 and not design.bags else None
        mixing = abs(layout.mixing(layout.shear))

        def sizes_and_noise(magnitudes: Floats) -> tuple[Floats, Floats]:
            magnitudes = magnitudes.reshape(-1, width).max(axis=1)[columns]
            return np.sum(np.abs(entries) * magnitudes, axis=1), np.sum(rounding * magnitudes, axis=1)

        for position, direction in enumerate(directions.T):
            sizes, noise = sizes_and_noise(np.abs(direction))
            rests = design.times(direction).ravel()
            is_beyond = np.abs(rests).reshape(width, -1).max(axis=0) > noise + _OF_SUMS * sizes.max()
            is_beyond = is_beyond[sizes > 1e-3 * sizes.max()]
            found[position] = len(is_beyond) >= _LEAST_ROWS and is_beyond.mean() > 0.5
            if span is not None:
                sizes, noise = sizes_and_noise(mixing @ np.abs(direction))
                rest = np.linalg.norm(rests - span @ (span.T @ rests))
                found[position] |= rest > np.linalg.norm(noise + _OF_ROWS * sizes) > 0
        return found

    def _pool(self, parts: list[Rows]) -> None:
        self.parts = [*self.parts, *parts]
        if sum(map(len, self.parts)) > 4 * _ROWS:
            self.parts = [_thinned(self.parts)]


def _span(design: Design, columns: sparse.csc_array) -> Floats:
    """An orthonormal basis that holds X·columns."""
    return np.asarray(
        np.linalg.qr(np.column_stack([design.times(column).ravel() for column in columns.T.toarray()]))[0]
    )


def _thinned(parts: list[Rows]) -> Rows:
    """At even steps of their summed weights."""
    rows = Rows.stack(parts)
    ends = np.cumsum(rows.weight)
    step = ends[-1] / _ROWS
    chosen, counts = np.unique(np.searchsorted(ends, (np.arange(_ROWS) + 0.5) * step), return_counts=True)
    return replace(rows.take(chosen), weight=counts * step)
