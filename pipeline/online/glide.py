"""Absorbing blocks at one θ, for as long as they agree with it.

Fitting a block costs a factorisation and several copies of the Hessian. Late in a pass that changes nothing: here a
block costs one solve with the round's factor, and its curvature is summed in place.
"""

from dataclasses import dataclass

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.curvature import FullCurvature, NotConvexError
from fitonce.pipeline.design import Rows
from fitonce.pipeline.gram import usual_squares
from fitonce.pipeline.online.learner import CALM, Learner
from fitonce.pipeline.online.sample import spread_draw
from fitonce.pipeline.quadratic import Quadratic, QuadraticSum

_LEAST_ROWS = 100_000  # Before so many, θ still moves by chance, and there is little time to save.
_FAR_MOVE = 0.3  # In η, through one coefficient.
# Only with so many columns does the Hessian cost more than the reading. A sample of it adds at most about this gap.
_LEAST_SAMPLED_COLUMNS, _SAMPLING_GAP = 128, 5e-4
_LEAST_SHARE = 0.2


@dataclass(frozen=True)
class Course:
    """What the coordinator works out once for all tasks of a round."""

    curvature: FullCurvature | None  # Of the rows so far. None in a later pass, where θ stays whatever the rows say.
    usual: Floats | None  # Allows float32, as in Gram.
    share: float  # Of the rows, whose curvature stands for that of all.

    @classmethod
    def of(cls, briefed: Learner, total_rows: int | None) -> "Course | None":
        """None if every block must be fitted. The total is None for a stream."""
        layout = briefed.layout
        rows = (total_rows or 0) if briefed.is_pinned else briefed.prior_rows
        if briefed.stepper or rows < _LEAST_ROWS:
            return None
        usual = usual_squares(briefed.guide.hessian, layout.dense_size, briefed.cost.penalty(layout.size))
        if briefed.is_pinned:
            return cls(None, usual, 1.0)
        try:
            curvature = FullCurvature(briefed.with_ridge(briefed.guide).hessian, layout.free())
        except NotConvexError:
            return None
        family, share = briefed.cost.family, 1.0
        is_wide = layout.size == layout.dense_size >= _LEAST_SAMPLED_COLUMNS and usual is not None
        if total_rows and is_wide and family.is_likelihood and not family.is_quadratic:
            # An error in the Hessian counts by how far θ has yet to move, which falls as the rows run out.
            share = layout.size / total_rows * np.sqrt(max(total_rows / rows - 1, 0)) / _SAMPLING_GAP
        return cls(curvature, usual, min(max(share, _LEAST_SHARE), 1.0))


class Glide:
    """The learner has the blocks' sample at once, and their summary when the glide lands."""

    def __init__(self, learner: Learner, course: Course) -> None:
        self._learner, self._course, size = learner, course, learner.layout.size
        self._variances = learner.variances()
        self._sum = QuadraticSum(course.usual)
        self._sum.add_linear(0.0, np.zeros(size))
        self._move, self._information = np.zeros(size), 0.0  # The step that the rows so far call for, and their weight.

    def absorb(self, rows: Rows, random: np.random.Generator) -> bool:
        """False, with nothing absorbed, if the block must be fitted."""
        learner, course, size = self._learner, self._course, len(self._move)
        if learner.layout.size != size:
            return False
        eta, spread = rows.predictor_and_spread(learner.theta, self._variances)
        terms = learner.cost.family.weighted_terms(rows.target, eta, rows.weight)
        with np.errstate(over="ignore", invalid="ignore"):
            value, information = float(terms.loss.sum()), float(terms.curvature.sum())
        gradient = rows.design.transposed_times(terms.slope, size)
        if not np.isfinite(value + information):
            return False
        if course.curvature and not self._agrees(gradient, course.curvature.solve(gradient), information):
            return False
        self._sum.add_linear(value, gradient)
        learner.keep(rows, eta, terms, spread, random, self._add_curvature(rows, terms.curvature, spread, random))
        return True

    def land(self) -> Quadratic:
        return self._sum.around(self._learner.theta)

    def _agrees(self, gradient: Floats, move: Floats, information: float) -> bool:
        """The blocks are taken to have the past's curvature, in proportion to their information."""
        learner = self._learner
        past = float(learner.guide.hessian[0, 0])
        if not past > 0:
            return False

        def mean_square(gradient: Floats, move: Floats, information: float) -> float:
            return float(gradient @ move) * past / (past + information) ** 2

        all_moves, all_information = self._move + move, self._information + information
        all_square = mean_square(self._sum.gradient + gradient, all_moves, all_information)
        if not all_square - 2 * learner.chance_move(all_information, past + all_information) < CALM:
            return False
        if not np.abs(move * learner.scale).max() * past / (past + information) < _FAR_MOVE:
            return False
        self._move, self._information = all_moves, all_information
        learner.note_move(mean_square(gradient, move, information), information, past + information)
        return True

    def _add_curvature(
        self, rows: Rows, curvature: Floats, spread: Floats, random: np.random.Generator
    ) -> Floats | None:
        """Returns each row's chance of being counted, if it is not 1. A row of high leverage is sure to be."""
        course = self._course
        leverage = curvature * spread if course.share < 1 else np.zeros(0)
        if not 0 < leverage.sum() < np.inf:
            self._sum.add_curvature(rows.design, curvature)
            return None
        chance = np.clip(course.share * leverage / leverage.mean(), course.share / 4, 1.0)
        drawn = spread_draw(chance, random)
        if len(drawn):
            self._sum.add_curvature(rows.design.take(drawn), curvature[drawn] / chance[drawn])
        return chance
