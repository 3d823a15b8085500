"""A Hessian that is whole among a few columns, the head, and diagonal in the rest. Each class has its own."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from fitonce.pipeline.curvature.base import Curvature, Hessian, Solve
from fitonce.pipeline.curvature.translated import Translated
from fitonce.pipeline.design.block import Block, own_curvatures
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import Design
from fitonce.pipeline.families.base import Terms
from fitonce.pipeline.numerics.arrays import Floats, Indices
from fitonce.pipeline.numerics.compiler import compiled
from fitonce.pipeline.numerics.draws import spread_draw

_MOST_HEAD = 1024  # Beyond it a row's pairs leave the cache, for little gain.
_PROMOTION = 2  # A column takes another's place once it has so many times its curvature.
_WORK_PER_ENTRY = 30  # Pairs for each of a row's entries. Beyond it, the head's sums are taken from a sample.
_DENSE_SPEED = 32  # How many of BLAS's pairs take the time of one of cells.
_ENOUGH_ROWS, _LEAST_SHARE = 100, 1 / 16
_STALE = 2  # The growth of the head's diagonal, or the fall of its penalty, at which it is factored anew.


@dataclass
class Hybrid(Curvature):
    """The head holds the dense columns and the most frequent cells, which may change as the pass goes on."""

    name = "hybrid"
    head: Indices = field(default_factory=lambda: np.zeros(0, np.int64))  # The dense columns come first, and stay.
    sums: Floats = field(default_factory=lambda: np.zeros((0, 0, 0)))  # [predictor, slot, slot]: the lower triangles.
    factored: tuple[Floats, Floats, Floats] | None = None  # Their factors as they once were; that diagonal and penalty.
    is_pinned: bool = False  # In a task a full head stays as it is, so that the coordinator has room for all its pairs.

    def __post_init__(self) -> None:
        if not len(self.head):
            width, self.head = self.diagonal.shape[1], np.arange(min(self.dense_size, self.capacity))
            self.sums = np.zeros((width, len(self.head), len(self.head)), precision(width))

    @classmethod
    def capacity_for(cls, dense_size: int, width: int, most_bytes: float) -> int:
        return max(1, min(max(_MOST_HEAD, dense_size), math.isqrt(int(most_bytes / cls.bytes_for(1, width)[0]))))

    @classmethod
    def bytes_for(cls, capacity: int, width: int) -> tuple[int, int]:
        return (2 * width + 1) * np.dtype(precision(width)).itemsize * capacity**2, 0

    @property
    def coupled(self) -> Indices:
        return self.head

    @property
    def description(self) -> str:
        each = " of each class" if len(self.sums) > 1 else ""
        return f"whole among {len(self.head):,} columns{each}, diagonal in the rest" if len(self.head) > 1 else ""

    def add(self, block: Block, terms: Terms, penalty: Floats) -> None:
        more, curvatures = block.diagonal(terms), own_curvatures(terms)
        random = np.random.default_rng(len(block))
        self._promote(block.active, (self.diagonal[block.active] + more).sum(axis=1))
        self.diagonal[block.active] += more
        dense, slots = block.dense[: len(self.head)], np.full(len(block.active), -1, np.int32)
        slots[np.searchsorted(block.active, self.head[len(dense) :])] = np.arange(len(dense), len(self.head))
        share, news = self._affordable_share(block, slots), more[0].sum() / (self.diagonal[0].sum() or 1.0)
        if share < 1 and news > 0:  # The less a block adds to what is known, the rougher its sums may be.
            share *= math.sqrt(news)
        share = min(share, self._sufficient_share(curvatures))
        for sums, weights in zip(self.sums, curvatures.T, strict=True):
            chosen = np.arange(len(block))
            if share < 1 and (usual := curvatures.mean()) > 0:
                chance = np.minimum(1.0, weights * (share / usual))
                chosen = spread_draw(chance, random)
                weights = weights[chosen] / chance[chosen]
            if len(chosen):
                _add_rows(sums, dense, block.cells, slots, chosen, np.ascontiguousarray(weights))

    def merge(self, other: Hessian, penalty: Floats) -> None:
        self._promote(np.arange(len(self.diagonal)), (self.diagonal + other.diagonal).sum(axis=1))
        self.diagonal += other.diagonal
        for predictor, sums in enumerate(self.sums):
            sums += np.tril(other.among(self.head, predictor))
        self.factored = None

    def among(self, columns: Indices, predictor: int) -> Floats:
        _, places, slots = np.intersect1d(columns, self.head, assume_unique=True, return_indices=True)
        matrix, sums = np.diag(self.diagonal[columns, predictor]), self.sums[predictor]
        matrix[np.ix_(places, places)] = (np.tril(sums) + np.tril(sums, -1).T)[np.ix_(slots, slots)]
        return matrix

    def times(self, vector: Floats, active: Indices) -> Floats:
        product, places = self.diagonal[active] * vector, np.searchsorted(active, self.head)
        own, symv = vector[places].T.astype(self.sums.dtype), get_blas_funcs("symv", [self.sums])
        found = np.transpose([symv(1.0, sums.T, part) for sums, part in zip(self.sums, own, strict=True)])
        product[places] = found + self._loading * product[places]
        return product

    def solver(self, active: Indices, penalty: Floats, more: Floats | float = 0.0) -> Solve:
        places, past = np.searchsorted(active, self.head), self.diagonal[active] + penalty
        diagonal, ridge = past[places], penalty[places]
        if not self.factored or max(np.mean(diagonal / self.factored[1]), np.mean(self.factored[2] / ridge)) > _STALE:
            self.factored = None
            self.factored = self._factors(diagonal, ridge), diagonal, ridge
        factors, total = self.factored[0], past + more
        scales, trsv = np.sqrt(total[places]), get_blas_funcs("trsv", [self.sums])

        def solve(right: Floats) -> Floats:
            solution, own = right / total, (right[places] / scales).T.astype(self.sums.dtype)
            found = [trsv(lower.T, trsv(lower.T, part, trans=1)) for lower, part in zip(factors, own, strict=True)]
            solution[places] = np.transpose(found) / scales
            return solution

        return solve

    def within(self, columns: Indices) -> Self:
        diagonal, head = self.diagonal[columns], np.searchsorted(columns, self.head)
        is_full = len(head) == self.capacity
        return replace(self, diagonal=diagonal, head=head, sums=self.sums.copy(), factored=None, is_pinned=is_full)

    def include(self, other: Self, places: Indices, penalty: Floats) -> None:
        if np.array_equal(places[other.head], self.head):
            self.diagonal[places] += other.diagonal
            self.sums += other.sums
            self.factored = None
        else:
            self.merge(Translated(other, places, np.zeros(1), len(self.diagonal)), penalty)

    def settle(self) -> None:
        self._promote(np.arange(len(self.diagonal)), self.diagonal.sum(axis=1))

    @property
    def whole_columns(self) -> int:
        return min(self.dense_size, self.capacity)

    def emptied(self) -> Self:
        """With the same head."""
        diagonal, sums = np.zeros(self.diagonal.shape), np.zeros_like(self.sums)
        return replace(self, diagonal=diagonal, head=self.head.copy(), sums=sums, factored=None)

    def is_sound(self, layout: Layout) -> bool:
        head, dense = self.head, min(self.dense_size, self.capacity)
        is_head = len(np.unique(head)) == len(head) <= self.capacity and head.max() < layout.columns
        is_head = is_head and np.array_equal(head[:dense], np.arange(dense)) and head.min() == 0
        return super().is_sound(layout) and is_head and self.sums.shape == (layout.width, len(head), len(head))

    def fade(self, factor: float) -> None:
        super().fade(factor)
        self.sums, self.factored = self.sums * factor, None

    @property
    def _loading(self) -> float:
        """A share of the diagonal that outweighs the sums' rounding."""
        return 100 * float(np.finfo(self.sums.dtype).eps)

    def _factors(self, diagonal: Floats, penalty: Floats) -> Floats:
        """Of the head, scaled to a unit diagonal."""
        factors, potrf = np.empty_like(self.sums), get_lapack_funcs("potrf", [self.sums])
        for scaled, sums, whole, ridge in zip(factors, self.sums, diagonal.T, penalty.T, strict=True):
            scale = (np.maximum(sums.diagonal() + ridge, whole / 2) ** -0.5).astype(sums.dtype)
            for jitter in 10.0 ** np.arange(30):  # Only sums that are not finite fail with all, and are refused later.
                np.multiply(sums, scale, out=scaled)
                scaled *= scale[:, np.newaxis]
                np.fill_diagonal(scaled, 1 + jitter * self._loading)
                _, failure = potrf(scaled.T, overwrite_a=True, clean=False)
                if not failure:
                    break
        return factors

    def _promote(self, columns: Indices, strengths: Floats) -> None:
        """A column that enters has no past pairs, and one that leaves loses them."""
        dense, held, width = self.dense_size, len(self.head), len(self.sums)
        room = self.capacity - dense
        if self.is_pinned or room <= 0 or len(columns) == dense:
            return
        strengths[np.searchsorted(columns, self.head)] *= _PROMOTION
        best = dense + np.argpartition(-strengths[dense:], min(room, len(columns) - dense) - 1)[:room]
        best = columns[best[np.argsort(-strengths[best], kind="stable")]]  # In order, so their pairs share the cache.
        entering = best[~np.isin(best, self.head)]
        if not len(entering):
            return
        slots = np.r_[dense + np.flatnonzero(~np.isin(self.head[dense:], best)), held : dense + len(best)]
        if growth := dense + len(best) - held:
            self.head = np.pad(self.head, (0, growth))
            self.sums = np.pad(self.sums, [(0, 0), (0, growth), (0, growth)])
        self.head[slots] = entering
        self.sums[:, slots] = self.sums[:, :, slots] = 0
        self.sums[:, slots, slots] = self.diagonal[entering].reshape(-1, width).T
        self.factored = None

    def _affordable_share(self, block: Block, slots: Indices) -> float:
        """Of the rows. A row's pairs grow with the square of its entries, and the work must not."""
        dense = min(len(block.dense), len(self.head))
        sample = block.cells.take(np.arange(0, len(block), 1 + len(block) // 256))
        columns = sample.cell_matrix(len(slots)).indices
        cells = np.count_nonzero(slots[columns] >= 0) / sample.rows
        pairs = (dense * (dense / 2 + cells) / _DENSE_SPEED + cells * cells / 2) * len(self.sums)
        return float(_WORK_PER_ENTRY * block.entries / pairs)

    def _sufficient_share(self, curvatures: Floats) -> float:
        """Of the rows. Once even the head's rarest cell is well known, a sample tells enough of further ones."""
        if len(self.head) < self.capacity or self.capacity <= self.dense_size:
            return 1.0
        rarest = float(self.diagonal[self.head[self.dense_size :]].sum(axis=1).min())
        return max(_ENOUGH_ROWS * float(curvatures.sum(axis=1).mean()) / (rarest or 1e-300), _LEAST_SHARE)


def precision(width: int) -> type:
    """Many classes are bound by the memory's bandwidth."""
    return np.float32 if width > 1 else np.float64


def _add_rows(sums: Floats, dense: Floats, cells: Design, slots: Indices, chosen: Indices, weights: Floats) -> None:
    """Of the chosen rows, with one weight for each of those."""
    own, count, syrk = dense.take(chosen, axis=1), len(dense), get_blas_funcs("syrk", [sums])
    if count < len(sums):
        matrix = (cells if len(chosen) == cells.rows else cells.take(chosen)).cell_matrix(len(slots))
        starts, columns = (part.astype(np.int32, copy=False) for part in (matrix.indptr, matrix.indices))
        scratch = np.empty(len(sums) + 1, np.uint32), np.empty(len(sums) + 1)
        _add_cells((starts, columns, matrix.data), slots, weights, np.ascontiguousarray(own.T), sums, scratch)
    own *= np.sqrt(weights).astype(own.dtype)
    if count < len(sums):
        sums[:count, :count] += syrk(1.0, own.T, trans=1).T
    else:
        syrk(1.0, own.T, 1.0, sums.T, trans=1, overwrite_c=True)


@compiled
def _add_cells(
    cells: tuple[Indices, Indices, Floats],
    slots: Indices,
    weights: Floats,
    dense: Floats,
    sums: Floats,
    scratch: tuple[NDArray[np.uint32], Floats],
) -> None:
    """The pairs of a head's cell with a dense column, which are [row, column] here, or with another of its cells."""
    (starts, columns, values), (found, entries) = cells, scratch
    for row in range(len(weights)):
        count = np.uint32(0)
        for entry in range(starts[row], starts[row + 1]):
            slot = slots[np.uint32(columns[np.uint32(entry)])]
            found[count], entries[count] = slot, values[np.uint32(entry)]  # A branch here could not be foreseen.
            count = np.uint32(count + (slot >= 0))
        for first in range(count):
            slot, weighted = found[first], weights[row] * entries[first]
            for column in range(dense.shape[1]):
                sums[slot, column] += weighted * dense[row, column]
            for second in range(first + 1):
                other = found[second]
                sums[max(slot, other), min(slot, other)] += weighted * entries[second]
