"""Rows as two matrices, one dense and one sparse, so that a product costs what the rows' non-zeros do.

Here coefficients are [column, predictor], and what rows have is [row, predictor].
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fitonce.pipeline import kernels
from fitonce.pipeline.arrays import Floats, Indices
from fitonce.pipeline.design import Rows
from fitonce.pipeline.families.base import Family, Terms
from fitonce.pipeline.layout import Layout


@dataclass(frozen=True)
class Block:
    active: Indices  # The layout's columns that it is written in, rising. The dense ones are among them.
    dense: Floats  # [column, row]: the intercept and the centred numeric terms.
    cells: sparse.csr_array  # [row, active column]
    target: Floats
    weight: Floats
    offset: Floats

    @classmethod
    def of(cls, rows: Rows, layout: Layout, also: Indices | None = None, kind: type = np.float64) -> "Block":
        """In the columns that the rows touch, and `also` those. Without that, in all of the layout's."""
        design, is_active = rows.design, np.full(layout.columns, also is None)
        if also is not None:
            is_active[: layout.dense_size] = is_active[also] = True
            for codes in (design.codes.ravel(), *([design.bags.columns] if design.bags else [])):
                kernels.mark_codes(kernels.frozen(codes), is_active)
            design = design.renumbered(layout.coefficients_of(np.cumsum(is_active, dtype=np.int32) - 1))
        active = np.flatnonzero(is_active)
        dense: Floats = np.empty((layout.dense_size, len(rows)), kind)
        dense[0] = layout.formula.has_intercept
        for line, column, centre in zip(dense[1:], design.dense, design.centres.tolist(), strict=True):
            np.subtract(column, centre, out=line, dtype=np.result_type(column, kind), casting="same_kind")
        return cls(active, dense, design.cell_matrix(len(active), kind), rows.target, rows.weight, rows.offset)

    def __len__(self) -> int:
        return len(self.target)

    def rounded(self, kind: type) -> "Block":
        if self.dense.dtype == kind:
            return self
        return replace(self, dense=self.dense.astype(kind), cells=self.cells.astype(kind))

    def times(self, vector: Floats) -> Floats:
        """X·vector."""
        vector = vector.astype(self.dense.dtype, copy=False)
        product = (vector[: len(self.dense)].T @ self.dense).T
        return np.asarray(product + self.cells @ vector if self.cells.nnz else product, np.float64)

    def transposed_times(self, vector: Floats, is_squared: bool = False) -> Floats:
        """Xᵀ·vector, or with each entry of X squared."""
        dense, cells = self._squares if is_squared else (self.dense, self.cells)
        vector = vector.astype(dense.dtype, copy=False)
        product = np.asarray(cells.T @ vector, np.float64)
        product[: len(dense)] = dense @ vector
        return product

    def terms(self, family: Family, outputs: Floats) -> Terms:
        """At the predictor X·θ + offset, given X·θ."""
        eta = outputs.T + self.offset
        return family.weighted_terms(self.target, eta if family.width > 1 else eta[0], self.weight)

    def gradient(self, terms: Terms) -> Floats:
        return self.transposed_times(np.atleast_2d(terms.slope).T)

    def diagonal(self, terms: Terms) -> Floats:
        """Of the Hessian."""
        return self.transposed_times(own_curvatures(terms), is_squared=True)

    @cached_property
    def _squares(self) -> tuple[Floats, sparse.csr_array]:
        return np.square(self.dense), self.cells if (self.cells.data == 1).all() else self.cells.power(2)


def own_curvatures(terms: Terms) -> Floats:
    """Each row's curvature in each of its predictors alone."""
    curvature = terms.curvature
    return curvature[:, np.newaxis] if curvature.ndim == 1 else np.diagonal(curvature)


def bent(terms: Terms, moves: Floats) -> Floats:
    """Each row's curvature times its move."""
    curvature = terms.curvature
    return curvature[:, np.newaxis] * moves if curvature.ndim == 1 else np.einsum("jkn,nk->nj", curvature, moves)


def lengthened(values: Floats, columns: int) -> Floats:
    """With zeros for the columns that the layout has gained."""
    missing = columns - len(values)
    return np.concatenate([values, np.zeros((missing, *values.shape[1:]), values.dtype)]) if missing else values
