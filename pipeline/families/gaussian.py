"""Least squares."""

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.families.base import Family, Terms


class Gaussian(Family):
    name = "gaussian"
    link = "identity"
    target_range = "finite"
    has_dispersion = True
    is_quadratic = True

    def terms(self, target: Floats, eta: Floats) -> Terms:
        residual = eta - target
        return Terms(residual * residual / 2, residual, np.ones_like(eta))

    @staticmethod
    def row_function(target: float, eta: float) -> tuple[float, float]:
        return eta - target, 1.0

    def mean(self, eta: Floats) -> Floats:
        return eta

    def guess(self, target: Floats, count: float = 1.0) -> Floats:
        return target

    def outside(self, target: Floats) -> Mask:
        return ~np.isfinite(target)

    def least_dispersion(self, mean_weight: float, mean_square: float) -> float:
        return 1e-22 * mean_square or 1e-200
