"""The sums that standard errors need beyond the loss and its derivatives."""

from dataclasses import dataclass, field

import numpy as np

from fitonce.pipeline.arrays import Floats, Indices
from fitonce.pipeline.design import Rows
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.layout import padded, placed


@dataclass(frozen=True)
class Expected:
    """Pearson's statistic and the expected Hessian. Each stays zero for a family whose loss already gives it."""

    pearson: float = 0.0
    information: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of_rows(cls, rows: Rows, family: Family, eta: Floats, weight: Floats, size: int) -> "Expected":
        sums = cls()
        with np.errstate(over="ignore", invalid="ignore"):
            if family.has_dispersion and not family.is_quadratic:
                sums = cls(float(weight @ family.pearson(rows.target, eta)))
            if not family.is_canonical:
                sums = cls(sums.pearson, rows.design.gram(weight * family.information(eta), size))
        return sums

    def __add__(self, other: "Expected") -> "Expected":
        size = max(len(self.information), len(other.information))
        return Expected(self.pearson + other.pearson, padded(self.information, size) + padded(other.information, size))

    def renumbered(self, places: Indices, size: int) -> "Expected":
        return Expected(self.pearson, placed(self.information, places, size)) if self.information.size else self
