"""The sums that standard errors need beyond the loss and its derivatives."""

from dataclasses import dataclass, field

import numpy as np

from fitonce.pipeline.arrays import Floats, Indices
from fitonce.pipeline.design import Rows
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.families.nonlinear import Nonlinear
from fitonce.pipeline.layout import padded, placed


@dataclass(frozen=True)
class Expected:
    """Pearson's statistic, the expected Hessian, and the gradient's variance G.

    Each stays zero for a family whose loss already gives it.
    """

    pearson: float = 0.0
    information: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    noise: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    powers: Floats | float = 0.0  # Beside `noise`: the sums of the rows' curvatures, and of their squares.

    @property
    def curved_rows(self) -> float:
        """How many rows the Hessian rests on, in effect: the count of equal rows with the same two sums."""
        if isinstance(self.powers, float):
            return np.inf
        first, second = np.maximum(self.powers, 0.0)
        return float(np.min(first * first / np.where(second > 0, second, np.inf)))

    @classmethod
    def of_rows(
        cls, rows: Rows, family: Family, eta: Floats, weight: Floats, size: int, usual: Floats | None = None
    ) -> "Expected":
        """`weight` is each row's own, times the number of rows that it stands for. `usual` is as in Gram."""
        sums = cls()
        with np.errstate(over="ignore", invalid="ignore"):
            if not family.is_likelihood:  # Without a distribution, the observed Hessian stands for the expected one.
                loss, slope, curvature = family.exact_terms(rows.target, eta)
                grams = (rows.design.gram(weight * values, size) for values in (curvature, rows.weight * slope * slope))
                parts = np.abs(curvature) * np.square(rows.design.dense if isinstance(family, Nonlinear) else [[1.0]])
                powers = np.array([parts @ weight, np.square(parts) @ (weight * rows.weight)])
                return cls(2 * float(weight @ loss), next(grams), next(grams), powers)
            if family.has_dispersion and not family.is_quadratic:
                sums = cls(float(weight @ family.pearson(rows.target, eta)))
            if not family.is_canonical:
                sums = cls(sums.pearson, rows.design.gram(weight * family.information(eta), size, usual))
        return sums

    def __add__(self, other: "Expected") -> "Expected":
        information, noise = _sum(self.information, other.information), _sum(self.noise, other.noise)
        return Expected(self.pearson + other.pearson, information, noise, self.powers + other.powers)

    def renumbered(self, places: Indices, size: int) -> "Expected":
        information, noise = (
            placed(sums, places, size) if sums.size else sums for sums in (self.information, self.noise)
        )
        return Expected(self.pearson, information, noise, self.powers)


def _sum(first: Floats, second: Floats) -> Floats:
    size = max(len(first), len(second))
    return padded(first, size) + padded(second, size)
