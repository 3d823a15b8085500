"""Positive amounts with a constant coefficient of variation, with the log link."""

import math

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.families.base import Family, Terms


class Gamma(Family):
    name = "gamma"
    link = "log"
    target_range = "above zero"
    has_dispersion = True
    is_canonical = False

    def terms(self, target: Floats, eta: Floats) -> Terms:
        log_ratio = np.log(target) - eta
        ratio = np.exp(log_ratio)
        return Terms(ratio - 1 - log_ratio, 1 - ratio, ratio)

    @staticmethod
    def row_function(target: float, eta: float) -> tuple[float, float]:
        ratio = target * math.exp(-eta)
        return 1 - ratio, ratio

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def guess(self, target: Floats, count: float = 1.0) -> Floats:
        return np.log(target)

    def outside(self, target: Floats) -> Mask:
        return target <= 0

    def information(self, eta: Floats) -> Floats:
        return np.ones_like(eta)
