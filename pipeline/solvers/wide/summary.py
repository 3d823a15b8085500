"""The quadratic that stands for a learner's past rows, on its way into a wide learner."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fitonce.pipeline.curvature.base import Hessian, Solve
from fitonce.pipeline.curvature.translated import Translated
from fitonce.pipeline.curvature.whole import WholeHessian
from fitonce.pipeline.design.collinearity_sample import CollinearitySample
from fitonce.pipeline.design.tally import Tally
from fitonce.pipeline.design.wide_layout import WideLayout
from fitonce.pipeline.numerics.arrays import Floats, Indices
from fitonce.pipeline.solvers.online.learner import DenseLearner

_MOST_ITERATIONS = 100


class Summary(NamedTuple):
    """value + slopeᵀδ + δᵀ·hessian·δ / 2, where δ is the distance from θ. Vectors are [column, predictor]."""

    theta: Floats
    value: float
    slope: Floats
    hessian: Hessian

    def translated(self, places: Indices, shifts: Floats, columns: int) -> "Summary":
        """In another layout, as `Translated` describes it."""
        hessian = Translated(self.hessian, places, shifts, columns)
        return Summary(hessian.coefficients(self.theta), self.value, hessian.gradient(self.slope), hessian)

    def times(self, vector: Floats) -> Floats:
        return self.hessian.times(vector, np.arange(len(vector)))

    def at(self, theta: Floats) -> "Summary":
        """The same function, written around another point."""
        move = theta - self.theta
        push = self.times(move)
        return Summary(theta, self.value + float(np.vdot(self.slope + push / 2, move)), self.slope + push, self.hessian)


def joint_minimum(parts: list[Summary], penalty: Floats, precondition: Solve, tolerance: float = 1e-10) -> Floats:
    """Of their sum and a ridge, by conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg  # Slow to import, and small fits do not need it.

    size, shape, start = penalty.size, penalty.shape, parts[0].theta

    def operator(function: Solve) -> LinearOperator:
        return LinearOperator((size, size), lambda flat: function(flat.reshape(shape)).ravel(), dtype=float)

    hessian = operator(lambda vector: sum((part.times(vector) for part in parts), penalty * vector))
    gradient = sum((part.at(start).slope for part in parts[1:]), parts[0].slope + penalty * start)
    move, _ = cg(hessian, -gradient.ravel(), rtol=tolerance, maxiter=_MOST_ITERATIONS, M=operator(precondition))
    return np.asarray(start + move.reshape(shape))


def of_dense(learner: DenseLearner) -> tuple[WideLayout, Tally, Summary]:
    """A wide layout has no shear, and its tally counts the intercept's column alone."""
    if learner.layout.shear is not None:
        learner = learner.rebased(learner.layout.centres, None)
    width, blank, loss = learner.layout.width, Tally(), learner.running_loss
    tally = replace(
        learner.tally,
        cell_rows=[counts[:width] for counts in learner.tally.cell_rows],
        cuts=blank.cuts,
        moments=blank.moments,
        triangle=blank.triangle,
        triangle_rows=0,
        collinearity_sample=CollinearitySample(),
    )
    theta, slope = loss.point.reshape(-1, width), loss.gradient.reshape(-1, width)
    return WideLayout.of(learner.layout), tally, Summary(theta, loss.value, slope, WholeHessian(loss.hessian, width))
