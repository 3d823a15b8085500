"""What a family must say about a row. It sees the target y and the predictor η, never X."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask


class Terms(NamedTuple):
    """Per row: half the unit deviance, and its first two derivatives in η."""

    loss: Floats
    slope: Floats
    curvature: Floats

    def moved(self, move: Floats) -> "Terms":
        """Those of the second-order expansion, so far along in η."""
        with np.errstate(over="ignore", invalid="ignore"):
            slope = self.slope + self.curvature * move
            return Terms(self.loss + (self.slope + slope) * move / 2, slope, self.curvature)


class Family(ABC):
    name: str
    link: str
    target_range: str  # Completes "a … target must be".
    has_dispersion: bool = False
    is_quadratic: bool = False  # The loss equals its second-order expansion.
    is_canonical: bool = True  # The curvature equals its expectation.
    is_likelihood: bool = True  # Else the gradient's variance is no multiple of the Hessian, and errors are robust.
    has_classes: bool = False
    # Targets whose loss has its infimum at η = −∞ and at η = +∞. Rows of only one of them are separated.
    extremes: tuple[float | None, float | None] = (None, None)
    # (row_target, η) -> a tuple that ends with the slope and the curvature. It is compiled for one row at a time.
    row_function: Callable[[Any, Any], tuple[Any, ...]]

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

    def exact_terms(self, target: Floats, eta: Floats) -> Terms:
        """With the true second derivative, where `terms` gives the solvers a safer one."""
        return self.terms(target, eta)

    def row_target(self, target: Floats) -> Floats:
        return target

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
