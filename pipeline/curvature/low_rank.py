"""The Hessian's strongest directions, and the diagonal of what they leave: C = UUᵀ + diag."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from fitonce.pipeline.curvature.base import Curvature, Hessian, Solve
from fitonce.pipeline.curvature.translated import Translated
from fitonce.pipeline.design.block import Block, bent, lengthened
from fitonce.pipeline.families.base import Terms
from fitonce.pipeline.numerics.arrays import Floats, Indices

_RANK = 16
_FIRST_ITERATIONS = 3


@dataclass
class LowRank(Curvature):
    """Its directions mix all columns and classes, so a block costs some work for every coefficient."""

    name = "low-rank"
    directions: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # U: [coefficient, direction]

    @classmethod
    def capacity_for(cls, dense_size: int, width: int, most_bytes: float) -> int:
        return _RANK

    @classmethod
    def bytes_for(cls, capacity: int, width: int) -> tuple[int, int]:
        return 0, 8 * (4 * capacity + 10)

    @property
    def coupled(self) -> Indices:
        return np.arange(len(self.diagonal))

    @property
    def description(self) -> str:
        return f"{self.directions.shape[1]} directions and a diagonal"

    def grow(self, columns: int) -> None:
        super().grow(columns)
        self.directions = lengthened(self.directions, self.diagonal.size)

    def add(self, block: Block, terms: Terms, penalty: Floats) -> None:
        def times(vector: Floats) -> Floats:
            return block.transposed_times(bent(terms, block.times(vector)))

        is_full = self.directions.shape[1] == self.capacity
        self.diagonal += block.diagonal(terms)
        self._take_in(times, penalty, 1 if is_full else _FIRST_ITERATIONS, seed=len(block))

    def merge(self, other: Hessian, penalty: Floats) -> None:
        self.diagonal += other.diagonal
        self._take_in(partial(other.times, active=self.coupled), penalty, _FIRST_ITERATIONS, seed=0)

    def among(self, columns: Indices, predictor: int) -> Floats:
        directions = self.directions[columns * self.diagonal.shape[1] + predictor]
        return np.asarray(directions @ directions.T + np.diag(self._rest[columns, predictor]))

    def times(self, vector: Floats, active: Indices) -> Floats:
        return np.asarray(
            self._rest * vector + (self.directions @ (vector.ravel() @ self.directions)).reshape(vector.shape)
        )

    def solver(self, active: Indices, penalty: Floats, more: Floats | float = 0.0) -> Solve:
        past, directions = self.diagonal + penalty, self.directions
        rest, scales = (self._rest + penalty).ravel(), np.sqrt(past / (past + more)).ravel()
        core = np.linalg.inv(np.eye(directions.shape[1]) + directions.T @ (directions / rest[:, np.newaxis]))

        def solve(right: Floats) -> Floats:
            plain = scales * right.ravel() / rest
            return np.asarray(scales * (plain - directions @ (core @ (plain @ directions)) / rest)).reshape(right.shape)

        return solve

    def within(self, columns: Indices) -> Self:
        return replace(self, diagonal=self.diagonal.copy())  # All are coupled, and directions never change in place.

    def include(self, other: Self, places: Indices, penalty: Floats) -> None:
        self.merge(Translated(other, places, np.zeros(1), len(self.diagonal)), penalty)

    def fade(self, factor: float) -> None:
        super().fade(factor)
        self.directions = self.directions * np.sqrt(factor)

    def _take_in(self, times: Callable[[Floats], Floats], penalty: Floats, iterations: int, seed: int) -> None:
        """A Hessian H, known by its products, that the diagonal holds already.

        Nyström's approximation of UUᵀ + H never exceeds that, so what it leaves of the diagonal is not negative.
        """
        old, shape, whole = self.directions, self.diagonal.shape, (self.diagonal + penalty).reshape(-1, 1)
        lacking = self.capacity - old.shape[1]
        image = np.hstack([old, np.random.default_rng(seed).normal(size=(len(old), lacking)) * np.sqrt(whole)])
        for _ in range(iterations):  # Subspace iteration, with the diagonal scaled to 1.
            probes = image / whole
            probes = probes @ _whitener(image.T @ probes)
            image = old @ (old.T @ probes)
            for line, probe in zip(image.T, probes.T, strict=True):
                line += times(probe.reshape(shape)).ravel()
        self.directions = image @ _whitener(probes.T @ image)

    @property
    def _rest(self) -> Floats:
        taken = np.einsum("jr,jr->j", self.directions, self.directions).reshape(self.diagonal.shape)
        return np.asarray(np.maximum(self.diagonal - taken, 1e-6 * self.diagonal))


def _whitener(gram: Floats) -> Floats:
    """W with Wᵀ·gram·W = I, without the directions that are lost in rounding."""
    values, vectors = np.linalg.eigh(gram)
    is_real = values > 1e-6 * values.max(initial=0.0)
    return np.asarray(vectors[:, is_real] / np.sqrt(values[is_real]))
