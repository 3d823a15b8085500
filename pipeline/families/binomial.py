"""Logistic regression."""

import math

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.compiler import compiled
from fitonce.pipeline.families.base import Family, Terms


@compiled
def _complete(target: Floats, eta: Floats, loss: Floats, slope: Floats, odds: Floats) -> bool:
    """From log(1 + odds) in `loss`; the curvature replaces the odds. True if some target is a proportion."""
    has_shares = False
    for row in range(len(eta)):
        likely = 1 / (1 + odds[row])
        unlikely, miss = odds[row] * likely, (1.0 if eta[row] > 0 else 0.0) - target[row]
        loss[row] += miss * eta[row]
        slope[row] = miss - unlikely if eta[row] > 0 else miss + unlikely
        odds[row] = unlikely * likely
        has_shares |= (target[row] > 0) & (target[row] < 1)
    return has_shares


class Binomial(Family):
    name = "binomial"
    link = "logit"
    target_range = (
        "0 or 1, or a proportion with the trials as --weights. More than two classes need a multinomial model"
    )
    has_classes = True
    extremes = (0.0, 1.0)

    def terms(self, target: Floats, eta: Floats) -> Terms:
        # Written in the odds of the less likely class, which never overflow. NumPy's exp and log are the faster.
        target, eta = (np.require(values, np.float64, ["C", "W"]) for values in np.broadcast_arrays(target, eta))
        odds = np.abs(eta)
        np.exp(np.negative(odds, out=odds), out=odds)
        terms = Terms(np.log1p(odds), np.empty(len(eta)), odds)
        if _complete(target, eta, *terms):
            between = np.flatnonzero((target > 0) & (target < 1))
            share = target[between]
            terms.loss[between] += share * np.log(share) + (1 - share) * np.log1p(-share)
        return terms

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
