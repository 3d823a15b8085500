"""Logistic regression."""

import math

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.families.base import Family, Terms


class Binomial(Family):
    name = "binomial"
    link = "logit"
    target_range = (
        "0 or 1, or a proportion with the trials as --weights. More than two classes need a multinomial model"
    )
    has_classes = True
    extremes = (0.0, 1.0)

    def terms(self, target: Floats, eta: Floats) -> Terms:
        # Written in the odds of the less likely class, which never overflow.
        odds = np.exp(-np.abs(eta))
        total = 1 + odds
        unlikely = odds / total
        miss = (eta > 0) - target
        loss = np.log1p(odds) + miss * eta
        between = np.flatnonzero((target > 0) & (target < 1))
        share = target[between]
        loss[between] += share * np.log(share) + (1 - share) * np.log1p(-share)
        return Terms(loss, miss + np.copysign(unlikely, 0.0 - eta), unlikely / total)

    @staticmethod
    def row_function(target: float, eta: float) -> tuple[float, float]:
        mean = 1 / (1 + math.exp(min(-eta, 700.0)))
        return mean - target, mean * (1 - mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -eta))

    def guess(self, target: Floats, count: float = 1.0) -> Floats:
        return np.log((target * count + 0.5) / ((1 - target) * count + 0.5))

    def outside(self, target: Floats) -> Mask:
        return (target < 0) | (target > 1)
