"""The design matrix of some rows, known to solvers through its products alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse

from fitonce.pipeline.design.bags import Bags
from fitonce.pipeline.design.gram import ClassGram, Gram
from fitonce.pipeline.numerics import kernels
from fitonce.pipeline.numerics.arrays import Floats, Indices
from fitonce.pipeline.numerics.bordered import Bordered

Power = Literal[1, 2, 4]
NO_VALUES = np.empty((0, 0))


@dataclass(frozen=True)
class Design:
    """X, with columns as the layout numbers them. Categorical terms are never expanded."""

    dense: tuple[Floats, ...]  # Contiguous float32 or float64 columns, not centred.
    centres: Floats
    codes: Indices  # [term, row]: the one column of each categorical term that is not zero.
    values: Floats  # [term, row]: its entry, or NO_VALUES if all are 1.
    bags: Bags | None = field(default=None, kw_only=True)
    widest: int | None = field(default=None, kw_only=True)  # The term whose columns are the cells of a `Bordered`.

    @property
    def rows(self) -> int:
        return int(self.codes.shape[1])

    @cached_property
    def numeric(self) -> list[kernels.Alike]:
        return kernels.by_type(self.dense, self.centres)

    @cached_property
    def occurring(self) -> tuple[Indices, Indices]:
        """The columns that its rows have, outside the widest term and in it."""
        occurs = np.zeros((2, self.extent), bool)
        occurs[0, : 1 + len(self.dense)] = True
        for term, codes in enumerate(self.codes):
            kernels.mark_codes(kernels.frozen(codes), occurs[int(term == self.widest)])
        return np.flatnonzero(occurs[0]), np.flatnonzero(occurs[1])

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached addresses mean nothing in another process.
        return _rebuilt, (type(self), {part.name: getattr(self, part.name) for part in fields(self)})

    def times(self, vector: Floats) -> Floats:
        """X·vector."""
        return self.times_and_squares(vector, np.zeros(len(vector)))[0]

    def times_and_squares(self, vector: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """X·vector and, for each row, Σⱼ scalesⱼ·xⱼ², in one sweep."""
        vector, scales, out = np.array(vector, np.float64), np.array(scales, np.float64), np.empty((2, self.rows))
        out[0], out[1] = vector[0], scales[0]
        for alike in self.numeric:
            kernels.multiply_numeric(*alike[:3], alike.own(vector), alike.own(scales), out)
        if len(self.codes):
            kernels.multiply_coded(self.codes, self.values, vector, scales, out)
        if self.bags:
            out += self.bags.matrix(len(vector)) @ vector, self.bags.matrix(len(vector), is_squared=True) @ scales
        return out[0], out[1]

    def transposed_times(self, vector: Floats, size: int, *, power: Power = 1) -> Floats:
        """Xᵀ·vector, with each entry of X to this power, for a layout of `size` columns."""
        vector, out = np.require(vector, np.float64, ["C", "W"]), np.zeros(size)
        with np.errstate(over="ignore", invalid="ignore"):
            out[0], values = vector.sum(), self.values**power if power > 1 else self.values
            bags = self.bags and replace(self.bags, values=self.bags.values**power)
        for alike in self.numeric:
            sums = np.zeros(len(alike.addresses))
            kernels.transposed_numeric(*alike[:3], vector, power, sums)
            out[alike.places] = sums[: len(alike.places)]
        if len(self.codes):
            kernels.transposed_coded(self.codes, values, vector, out)
        return out + vector @ bags.matrix(size) if bags else out

    def gram(self, weights: Floats, size: int, usual: Floats | None = None) -> Bordered:
        """Xᵀ·diag(weights)·X. `usual` allows float32, as in Gram."""
        return self.new_gram().add(self, weights, size, usual).matrix()

    def new_gram(self) -> Gram | ClassGram:
        return Gram(len(self.dense) + 1)

    def reach(self, size: int) -> Floats:
        """The largest magnitude in each column."""
        reach = np.zeros(size)
        if self.rows:
            reach[0] = 1
            for position, (column, centre) in enumerate(zip(self.dense, self.centres, strict=True), start=1):
                reach[position] = max(column.max() - centre, centre - column.min())
            if self.values.size:
                np.maximum.at(reach, self.codes.ravel(), np.abs(self.values).ravel())
            else:
                reach[np.concatenate(self.occurring)[1 + len(self.dense) :]] = 1
            if self.bags:
                np.maximum.at(reach, self.bags.columns, np.abs(self.bags.values))
        return reach

    def typical(self, size: int) -> Floats:
        """The usual magnitude of each column's entries that are not zero. Unlike the reach, no outlier sets it."""
        typical = self.reach(size)
        stride = 1 + self.rows // 1024

        def median(values: Floats) -> float:
            return float(np.median(np.abs(values[values != 0]))) if values.any() else np.inf

        for position, (column, centre) in enumerate(zip(self.dense, self.centres, strict=True), start=1):
            typical[position] = min(typical[position], median(column[::stride] - centre))
        for codes, values in zip(self.codes, self.values, strict=False):
            typical[codes] = np.minimum(typical[codes], median(values[::stride]))
        if self.bags:
            typical[self.bags.columns] = self.bags.mean_by_column(np.abs(self.bags.values), size)[self.bags.columns]
        return typical

    def mean_squares(self, size: int) -> Floats:
        """Of each column's entries; for a cell, in its own rows."""
        squares = np.ones(size)
        for position, (column, centre) in enumerate(zip(self.dense, self.centres, strict=True), start=1):
            squares[position] = np.mean(np.square(column - centre))
        for codes, values in zip(self.codes, self.values, strict=False):
            squares[codes] = np.mean(np.square(values))
        if self.bags:
            squares[self.bags.columns] = self.bags.mean_by_column(np.square(self.bags.values), size)[self.bags.columns]
        return squares

    def by_row(self) -> tuple[Indices, Floats]:
        """[row, entry]: the columns in which each row may differ from zero, and its values there."""
        dense = 1 + len(self.dense)
        columns: Any = np.empty((self.rows, dense + len(self.codes)), np.uint32)  # Unsigned indices compile best.
        columns[:, :dense], columns[:, dense:] = np.arange(dense), self.codes.T
        entries = np.ones(columns.shape)
        if self.dense:
            entries[:, 1:dense] = np.array(self.dense).T - self.centres
        if self.values.size:
            entries[:, dense:] = self.values.T
        if self.bags:
            more_columns, more = self.bags.by_row()
            return np.hstack([columns, more_columns], dtype=np.uint32, casting="unsafe"), np.hstack([entries, more])
        return columns, entries

    @property
    def extent(self) -> int:
        """The columns up to the last that has an entry."""
        return max(1 + len(self.dense), int(self.codes.max(initial=0)) + 1, self.bags.extent if self.bags else 0)

    def cell_matrix(self, columns: int) -> sparse.csr_array:
        """X with zeros for the intercept and the numeric columns."""
        starts = np.arange(self.rows + 1, dtype=np.int32) * np.int32(len(self.codes))
        values: Floats = self.values.T.ravel() if self.values.size else np.ones(self.codes.size)
        coded = sparse.csr_array((values, self.codes.T.ravel(), starts), shape=(self.rows, columns))
        if not self.bags:
            return coded
        bagged = self.bags.matrix(columns)
        return coded + bagged if coded.nnz else bagged

    def take(self, rows: Indices) -> "Design":
        values = self.values.take(rows, axis=1) if len(self.values) else NO_VALUES
        dense = tuple(column.take(rows) for column in self.dense)
        bags = self.bags and self.bags.take(rows)
        return replace(self, dense=dense, codes=self.codes.take(rows, axis=1), values=values, bags=bags)

    def renumbered(self, places: Indices) -> "Design":
        """The same rows in a layout where column j has become places[j]."""
        places = places.astype(np.int32, copy=False)
        bags = self.bags and replace(self.bags, columns=places[self.bags.columns])
        return replace(self, codes=kernels.translated(self.codes.ravel(), places).reshape(self.codes.shape), bags=bags)

    @staticmethod
    def stack(parts: Sequence["Design"]) -> "Design":
        return replace(
            parts[0],
            dense=tuple(np.concatenate(columns) for columns in zip(*(part.dense for part in parts), strict=True)),
            codes=np.concatenate([part.codes for part in parts], axis=1),
            values=np.concatenate([part.values for part in parts], axis=1),
            bags=parts[0].bags and Bags.stack([part.bags for part in parts if part.bags]),
            widest=parts[-1].widest,
        )


@dataclass(frozen=True)
class ClassDesign(Design):
    """X once for each of a row's predictors. Column j's coefficient for predictor k is number j·width + k."""

    width: int

    @cached_property
    def single(self) -> Design:
        return Design(self.dense, self.centres, self.codes, self.values, bags=self.bags)

    def times_and_squares(self, vector: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """[predictor, row], and the mean of a row's sums of squares."""
        width = self.width
        products, squares = zip(
            *(self.single.times_and_squares(vector[k::width], scales[k::width]) for k in range(width)), strict=True
        )
        return np.array(products), np.mean(squares, axis=0)

    def transposed_times(self, vector: Floats, size: int, *, power: Power = 1) -> Floats:
        each = np.broadcast_to(vector, (self.width, self.rows))
        return np.ravel(
            [self.single.transposed_times(row.copy(), size // self.width, power=power) for row in each], "F"
        )

    def new_gram(self) -> ClassGram:
        return ClassGram(len(self.dense) + 1, self.width)

    def reach(self, size: int) -> Floats:
        return self.single.reach(size // self.width).repeat(self.width)

    def typical(self, size: int) -> Floats:
        return self.single.typical(size // self.width).repeat(self.width)

    def renumbered(self, places: Indices) -> Design:
        return super().renumbered(places[:: self.width] // self.width)


def _rebuilt(kind: type[Design], parts: dict[str, Any]) -> Design:
    """Unpickled arrays may be read-only views of a message, for which the kernels would be compiled anew."""
    parts |= {name: np.array(part) for name, part in parts.items() if isinstance(part, np.ndarray)}
    return kind(**parts)


@dataclass(frozen=True)
class Rows:
    """Rows ready to be fitted."""

    design: Design
    target: Floats
    weight: Floats
    offset: Floats
    frequency: Floats | None = None  # How many observations each row is, unless one. The weight includes it.
    fold: Indices | None = None  # In a cross-validation.

    @property
    def prior_weight(self) -> Floats:
        """That of one observation."""
        return self.weight if self.frequency is None else self.weight / self.frequency

    def times(self, factor: float) -> "Rows":
        """As if each had been seen so often."""
        frequency = np.ones(len(self)) if self.frequency is None else self.frequency
        return replace(self, weight=factor * self.weight, frequency=factor * frequency)

    def __len__(self) -> int:
        return len(self.target)

    def predictor(self, theta: Floats) -> Floats:
        """η = Xθ + offset."""
        return self.predictor_and_spread(theta, np.zeros(len(theta)))[0]

    def predictor_and_spread(self, theta: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """η, and the variance that it would have if the coefficients varied independently."""
        eta, spread = self.design.times_and_squares(theta, variances)
        eta += self.offset
        return eta, spread

    def take(self, rows: Indices) -> "Rows":
        frequency = None if self.frequency is None else self.frequency[rows]
        fold = None if self.fold is None else self.fold[rows]
        return Rows(self.design.take(rows), self.target[rows], self.weight[rows], self.offset[rows], frequency, fold)

    @staticmethod
    def stack(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        folds = [part.fold for part in parts if part.fold is not None]
        return Rows(
            Design.stack([part.design for part in parts]),
            np.concatenate([part.target for part in parts]),
            np.concatenate([part.weight for part in parts]),
            np.concatenate([part.offset for part in parts]),
            joined([part.frequency for part in parts], list(map(len, parts))),
            np.concatenate(folds) if folds else None,
        )


def joined(parts: Sequence[Floats | None], lengths: Sequence[int]) -> Floats | None:
    """Of arrays in which None stands for all ones."""
    if all(part is None for part in parts):
        return None
    return np.concatenate(
        [np.ones(length) if part is None else part for part, length in zip(parts, lengths, strict=True)]
    )
