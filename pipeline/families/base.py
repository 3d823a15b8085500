"""What a family must say about a row. It sees the target y and the predictor η, never X."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask


class Terms(NamedTuple):
    """Per row: half the unit deviance, and its first two derivatives in η."""

    loss: Floats
    slope: Floats
    curvature: Floats


class Family(ABC):
    name: ClassVar[str]
    link: ClassVar[str]
    target_range: ClassVar[str]  # Completes "a … target must be".
    has_dispersion: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False  # The loss equals its second-order expansion.
    is_canonical: ClassVar[bool] = True  # The curvature equals its expectation.
    has_classes: ClassVar[bool] = False
    # Targets whose loss has its infimum at η = −∞ and at η = +∞. Rows of only one of them are separated.
    extremes: ClassVar[tuple[float | None, float | None]] = (None, None)

    @abstractmethod
    def terms(self, target: Floats, eta: Floats) -> Terms: ...

    @abstractmethod
    def mean(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def guess(self, target: Floats, count: float = 1.0) -> Floats:
        """A finite η near the best one for `count` rows whose mean target this is."""

    @abstractmethod
    def outside(self, target: Floats) -> Mask:
        """The targets that this family cannot have."""

    def information(self, eta: Floats) -> Floats:
        """The expected curvature: the curvature where the target is its own mean."""
        return self.terms(self.mean(eta), eta).curvature

    def pearson(self, target: Floats, eta: Floats) -> Floats:
        """(y − μ)² / V(μ)."""
        return np.square(self.terms(target, eta).slope) / self.information(eta)

    def least_dispersion(self, mean_weight: float, mean_square: float) -> float:
        """The dispersion that rounding alone would leave, given the means of w and of w·y²."""
        return 1e-13 * mean_weight

    def weighted_terms(self, target: Floats, eta: Floats, weight: Floats) -> Terms:
        """The terms times the rows' weights. Overflow gives infinities, from which the solvers back away."""
        with np.errstate(over="ignore", invalid="ignore"):
            return Terms(*(values * weight for values in self.terms(target, eta)))
