"""The sums that standard errors need beyond the loss and its derivatives."""

from dataclasses import dataclass, field

import numpy as np

from fitonce.pipeline.arrays import Floats, Indices
from fitonce.pipeline.design import Rows
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.layout import padded, placed


@dataclass(frozen=True)
class Expected:
    """Pearson's statistic, the expected Hessian, and the gradient's variance G.

    Each stays zero for a family whose loss already gives it.
    """

    pearson: float = 0.0
    information: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    noise: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of_rows(cls, rows: Rows, family: Family, eta: Floats, weight: Floats, size: int) -> "Expected":
        """`weight` is each row's own, times the number of rows that it stands for."""
        sums = cls()
        with np.errstate(over="ignore", invalid="ignore"):
            if not family.is_likelihood:  # Without a distribution, the observed Hessian stands for the expected one.
                loss, slope, curvature = family.exact_terms(rows.target, eta)
                grams = (rows.design.gram(weight * values, size) for values in (curvature, rows.weight * slope * slope))
                return cls(2 * float(weight @ loss), *grams)
            if family.has_dispersion and not family.is_quadratic:
                sums = cls(float(weight @ family.pearson(rows.target, eta)))
            if not family.is_canonical:
                sums = cls(sums.pearson, rows.design.gram(weight * family.information(eta), size))
        return sums

    def __add__(self, other: "Expected") -> "Expected":
        return Expected(
            self.pearson + other.pearson, _sum(self.information, other.information), _sum(self.noise, other.noise)
        )

    def renumbered(self, places: Indices, size: int) -> "Expected":
        matrices = (
            placed(matrix, places, size) if matrix.size else matrix for matrix in (self.information, self.noise)
        )
        return Expected(self.pearson, *matrices)


def _sum(first: Floats, second: Floats) -> Floats:
    size = max(len(first), len(second))
    return padded(first, size) + padded(second, size)
