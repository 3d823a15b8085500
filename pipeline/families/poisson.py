"""Counts and rates, with the log link."""

import math

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.families.base import Family, Terms


class Poisson(Family):
    name = "poisson"
    link = "log"
    target_range = "zero or more"
    extremes = (0.0, None)

    def terms(self, target: Floats, eta: Floats) -> Terms:
        mean = np.exp(eta)
        slope = mean - target
        return Terms(slope + target * (np.log(target + (target == 0)) - eta), slope, mean)

    @staticmethod
    def row_function(target: float, eta: float) -> tuple[float, float]:
        mean = math.exp(eta)
        return mean - target, mean

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def guess(self, target: Floats, count: float = 1.0) -> Floats:
        return np.asarray(np.log(target + 0.1 / count))

    def outside(self, target: Floats) -> Mask:
        return target < 0
