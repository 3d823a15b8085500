"""The learner that has the whole Hessian, as the coordinator holds it and a state file stores it.

A task goes on from it as a `TaskLearner`, and sends back a `Contribution`.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fitonce.pipeline.design.cost import ROW_ERRORS, Cost
from fitonce.pipeline.design.covariance_sums import CovarianceSums
from fitonce.pipeline.design.fold_sums import FoldSums
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import Rows
from fitonce.pipeline.design.penalties import Kinks, weights
from fitonce.pipeline.design.quadratic import Quadratic
from fitonce.pipeline.design.tally import Tally
from fitonce.pipeline.families.base import Terms
from fitonce.pipeline.numerics.arrays import Floats, Indices
from fitonce.pipeline.numerics.factoring import StaleFactor
from fitonce.pipeline.numerics.squares import padded, placed
from fitonce.pipeline.solvers.calibration import Calibration
from fitonce.pipeline.solvers.equations import Step, batch_rule
from fitonce.pipeline.solvers.learner import Learner
from fitonce.pipeline.solvers.online.alpha import with_best_alpha
from fitonce.pipeline.solvers.online.basis import ChangeOfBasis
from fitonce.pipeline.solvers.online.correction import minimise_corrected
from fitonce.pipeline.solvers.online.priority import coefficient_variances, priorities, sandwich_priorities
from fitonce.pipeline.solvers.online.reservoir import Reservoir
from fitonce.pipeline.solvers.online.sample import Remainder, Sample
from fitonce.pipeline.solvers.path import STAND_IN
from fitonce.storage.source import Meter

SMALL_MOVE = 0.1  # In η. An expansion this near the optimum leaves a negligible remainder.
SMALL_DRIFT = 0.01  # A mean square in η. Blocks that move θ by more differ from the rows before them.
COSTLY_ROWS = 10_000  # Fewer are summed anew in a moment.
_FEW_SAMPLES = 2
_USUAL_MOVES, _MOST_MOVES = 1.5, 8  # In small ones. A row with an extreme value takes Newton's steps of 10.
_EARLY_SHARE, _EARLY_FIRMNESS = 0.5, 20
_LEAST_FIRMNESS, _FIRST_FIRMNESS, _MOST_FIRMNESS = 1, 20, 300  # Of levels whose penalty is yet to be chosen.


def moves_little(rows: Rows, step: Step, small: float) -> bool:
    """Whether so many rows are not worth expanding anew after the step, though it may move some rare levels' far.

    The error that an expansion leaves in the estimate goes with the fourth power of the move in η.
    """
    if len(rows) < COSTLY_ROWS:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.square(rows.design.times(step.move) / small)
        return bool(np.square(squares).mean() <= _USUAL_MOVES**4 and squares.max() <= _MOST_MOVES**2)


class Contribution(NamedTuple):
    """What a learner's own rows add to another's, and where they left it. The fields are as in DenseLearner."""

    cost: Cost
    layout: Layout
    kept: list[Sample]
    tally: Tally
    summary: Quadratic
    covariance_sums: CovarianceSums
    fold_sums: FoldSums
    theta: Floats
    calibration: Calibration
    scale: Floats
    drift: float
    heterogeneity: float
    has_fitted: bool

    def packed(self) -> "Contribution":
        """With its kept rows in few arrays, which is what counts in sending it."""
        return self._replace(kept=[Sample.stack(self.kept)]) if len(self.kept) > _FEW_SAMPLES else self


@dataclass
class DenseLearner:
    cost: Cost
    layout: Layout
    # Its rows:
    kept: Reservoir
    tally: Tally = field(default_factory=Tally)
    summary: Quadratic = field(default_factory=Quadratic.zero)  # Q: the sum of their expansions.
    covariance_sums: CovarianceSums = field(default_factory=CovarianceSums)  # Taken at the same points.
    fold_sums: FoldSums = field(default_factory=FoldSums)  # The summary, fold by fold.
    # What steers the next rows:
    running_loss: Quadratic = field(default_factory=Quadratic.zero)  # Q as the kept rows correct it, around θ.
    calibration: Calibration = field(default_factory=Calibration)
    scale: Floats = field(default_factory=lambda: np.zeros(0))  # The typical magnitude in each column.
    least_information: Floats = field(default_factory=lambda: np.zeros(0))  # By column, at the rows' least curvature.
    total_rows: int = 0  # That the pass will come to, if known.
    is_pinned: bool = False  # In a later pass every row is expanded at the last estimate, and θ stays there.
    # How the blocks of this round have moved θ:
    drift: float = 0.0  # The mean square by which the last block moved η.
    heterogeneity: float = 0.0  # The largest such mean square, beyond what chance explains.
    has_fitted: bool = True  # False while all were accumulated at one θ, and the running loss needs no correction.
    # For the test of drift:
    keeps_state: bool = False
    news: Quadratic | None = None  # During an update, the part of the summary that its rows brought,
    news_sums: CovarianceSums = field(default_factory=CovarianceSums)  # and that of the two diagonals.

    @classmethod
    def blank(cls, cost: Cost, layout: Layout) -> "DenseLearner":
        """For a loss that needs no kept rows."""
        return cls(cost, layout, Reservoir(0))

    @property
    def stand_in(self) -> None:
        return None

    @property
    def theta(self) -> Floats:
        return self.running_loss.point

    @property
    def rows_seen(self) -> int:
        return self.tally.rows

    @property
    def information(self) -> float:
        """The sum of the curvatures of the rows seen."""
        return float(self.running_loss.hessian.diagonal()[0])

    @property
    def dispersion(self) -> float:
        return self.cost.dispersion(2 * self.running_loss.value, self.rows_seen, self.tally)

    @property
    def unit(self) -> float:
        """In which moves of η are measured."""
        return float(np.sqrt(self.dispersion)) if self.cost.family.is_quadratic else self.calibration.link_unit

    def variance(self, coefficients: float) -> float:
        """About what so many of the coefficients add to the variance of η."""
        return self.dispersion * coefficients / max(self.information, 1e-100) / self.unit**2

    def excess_move_since(self, start: "DenseLearner") -> float:
        """For each row, the squared distance in standard errors that θ has gone since then, beyond chance."""
        move = self.theta - padded(start.theta, len(self.theta))
        distance = float(move @ self.running_loss.hessian @ move) / self.dispersion
        by_chance = (len(move) + 3 * (2 * len(move)) ** 0.5) * (self.rows_seen / start.rows_seen - 1)
        return max(distance - by_chance, 0.0) / self.rows_seen

    def uncorrected_loss(self) -> Quadratic:
        """Of the rows seen, around θ. The kept rows have yet to correct it."""
        return self.summary.at(self.theta)

    def emptied(self) -> "DenseLearner":
        """With what steers the next rows, and none of its own."""
        return replace(
            self,
            layout=self.layout.copy(),
            kept=replace(self.kept, pool=[]),
            tally=Tally(),
            summary=Quadratic.zero(),
            covariance_sums=CovarianceSums(),
            fold_sums=FoldSums(),
            heterogeneity=0.0,
            has_fitted=False,
            news=None,
        )

    def contribution(self) -> Contribution:
        return Contribution(
            self.cost,
            self.layout,
            self.kept.pool,
            self.tally,
            self.summary,
            self.covariance_sums,
            self.fold_sums,
            self.theta,
            self.calibration,
            self.scale,
            self.drift,
            self.heterogeneity,
            self.has_fitted,
        )

    def merge(self, part: Contribution) -> None:
        """Take in rows that have the same centres and shear."""
        known = len(self.theta)
        layout = self.layout.copy()  # With too many levels the merge fails, and must leave the learner as it was.
        places = layout.merge(part.layout)
        self.layout, size = layout, layout.size
        self.tally.merge(part.tally, places, self.layout, self.cost.family)
        if not part.tally.rows:
            return
        if not known:
            self.cost = part.cost
        point = placed(part.theta, places, size).copy()
        point[:known] = self.theta
        summary = part.summary.renumbered(places, point).narrowed(layout)
        self.summary += summary
        self.fold_sums += part.fold_sums.changed(lambda fold: fold.renumbered(places, point).narrowed(layout))
        sums = part.covariance_sums.renumbered(places, size)
        self.covariance_sums += sums
        if self.news:
            self.news += summary
            self.news_sums += CovarianceSums(squares=sums.squares, bends=sums.bends)
        self.kept.pool += [sample.renumbered(places) for sample in part.kept]
        if not self.is_pinned:
            self.running_loss += summary
            self.calibration = part.calibration
            self._widen_scale(placed(part.scale, places, size))
            self.drift = part.drift
            self.heterogeneity = max(self.heterogeneity, part.heterogeneity)
            self.has_fitted = self.has_fitted or part.has_fitted

    def merged(self, other: Learner, random: np.random.Generator) -> Learner:
        """The kept rows are thinned only when there are too many, or at the end, where θ is known best."""
        if not isinstance(other, DenseLearner):
            return other.merged(self, random)
        self.merge(other.rebased(self.layout.centres, self.layout.shear).contribution())
        if self.kept.is_crowded:
            self.settle(random)
        return self

    def reopened(self, keep_rows: int, fading: float = 1.0) -> "DenseLearner":
        better = self.tally.collinearity_sample.better_layout(self.layout)
        learner = self.rebased(better.centres, better.shear) if better else self
        pool = learner.kept.pool
        if fading < 1:
            pool = [replace(sample, rows=sample.rows.times(fading)) for sample in pool]
        return replace(
            learner,
            kept=Reservoir(keep_rows, list(pool), learner.kept.threshold),
            tally=replace(learner.tally.times(fading), meter=Meter()),
            summary=learner.summary.times(fading),
            covariance_sums=learner.covariance_sums.times(fading),
            fold_sums=learner.fold_sums.changed(lambda fold: fold.times(fading)),
            running_loss=learner.running_loss.times(fading),
            is_pinned=False,
            has_fitted=True,
            heterogeneity=1.0,
            total_rows=0,
        )

    def rebased(self, centres: Floats | None, shear: Floats | None) -> "DenseLearner":
        """The same, for numeric columns less these centres and terms with this shear."""
        if centres is None or self.layout.centres is None:
            return self
        change = ChangeOfBasis(self.layout, centres, shear)
        information, noise = map(change.squares, (self.covariance_sums.information, self.covariance_sums.noise))
        tally, scale = change.tally(self.tally), self.scale
        if change.is_sheared.any():
            scale = np.where(change.is_sheared, tally.collinearity_sample.design.typical(self.layout.size), scale)
        return replace(
            self,
            layout=change.layout,
            kept=replace(self.kept, pool=[replace(sample, rows=change.rows(sample.rows)) for sample in self.kept.pool]),
            tally=tally,
            summary=change.quadratic(self.summary),
            fold_sums=self.fold_sums.changed(change.quadratic),
            running_loss=change.quadratic(self.running_loss),
            covariance_sums=replace(self.covariance_sums, information=information, noise=noise),
            scale=scale,
        )

    def settle(self, random: np.random.Generator, stale: StaleFactor | None = None) -> None:
        """Correct the estimate with the pooled rows, then thin them to their number, knowing how they fared."""
        if not self.tally.rows:
            return
        family, free = self.cost.family, self.layout.free()
        self.summary, self.running_loss = self.summary.narrowed(self.layout), self.running_loss.narrowed(self.layout)
        self.fold_sums = self.fold_sums.changed(lambda fold: fold.narrowed(self.layout))
        knows_all = self.rows_seen == self.tally.rows and not self.is_pinned
        if knows_all:
            self.cost = self.cost.scaled_to(self.tally)
        if not self.is_pinned:
            self.running_loss = self.running_loss.at(
                batch_rule(self.with_ridge(self.running_loss), free, self.kinks(), stale).end
            )
        if family.is_quadratic:
            self.summary = self.summary.at(self.theta)
        if not self.cost.keeps_rows:
            return
        sample = self.kept.drain().with_widest(self.layout.widest)
        if not self.is_pinned and self.has_fitted and not family.is_quadratic:
            whole = self.uncorrected_loss()
            tolerance = min(
                (self.unit * SMALL_MOVE / 10) ** 2 * whole.hessian.diagonal()[0], 0.1 * len(free) * self.dispersion
            )
            corrected = minimise_corrected(
                whole,
                sample,
                family,
                self.with_ridge,
                free,
                tolerance,
                self.calibration.null_intercept,
                self.kinks(),
                is_safe=partial(self._is_safe, sample),
            )
            self.running_loss = corrected.damping + corrected.loss
        if knows_all and self.cost.alpha:
            self.cost = with_best_alpha(self.cost, sample, self.covariance_sums, sample.rows.predictor(self.theta))
        self._put_back(sample, random)

    def _is_safe(self, sample: Sample, step: Step) -> bool:
        small = SMALL_MOVE * self.unit / 4
        return step.decrement <= small**2 * step.local.hessian.diagonal()[0] and moves_little(
            sample.rows, step, 2 * small
        )

    def anchor_ridge(self) -> Floats:
        return self.calibration.ridge * np.square(np.minimum(padded(self.scale, self.layout.size), 1e150))

    def with_ridge(self, loss: Quadratic) -> Quadratic:
        """Early in a pass, a rare level is better expanded near the others than at the luck of a few rows."""
        earliness, is_level = max(0.0, 1 - self._share_read / _EARLY_SHARE), self.layout.indicators()
        ridge = self.anchor_ridge() * (1 + _EARLY_FIRMNESS * earliness * is_level)
        if self.cost.l2 == STAND_IN and self.cost.keeps_rows:
            is_level &= weights(self.layout) > 0
            ridge[is_level] = self._likely_ridge(np.flatnonzero(is_level[: len(self.theta)]))
        return loss.with_ridge(self.cost.ridge(self.layout, ridge), self.calibration.null_intercept)

    def _likely_ridge(self, levels: Indices) -> float:
        """By empirical Bayes. Their rows are then expanded near the fit of the penalty that will be chosen."""
        unit, information = self.calibration.ridge, self.running_loss.hessian.diagonal()[levels].clip(min=0)
        pulls, ridge = information * self.theta[levels] - self.running_loss.gradient[levels], _FIRST_FIRMNESS * unit
        for _ in range(8 if unit and pulls.any() else 0):
            freedom, effects = (information / (information + ridge)).sum(), pulls / (information + ridge)
            ridge = np.clip(
                self.dispersion * freedom / (effects @ effects), _LEAST_FIRMNESS * unit, _MOST_FIRMNESS * unit
            )
        return float(ridge)

    def kinks(self) -> Kinks | None:
        """With the share of a lasso that the rows so far are to bear, so that they lead to about the final θ."""
        kinks = self.cost.kinks(self.layout)
        return kinks and kinks._replace(strength=kinks.strength * self._share_read)

    @property
    def _share_read(self) -> float:
        """Of the pass, or 1 if its end is unknown."""
        rows = self.rows_seen * self.tally.rows_read / self.tally.rows if self.tally.rows else self.rows_seen
        return min(1.0, rows / self.total_rows) if self.total_rows else 1.0

    def variances(self) -> Floats:
        size = self.layout.size
        information = padded(self.running_loss.hessian.diagonal(), size) + self.cost.penalty(self.layout)
        information += self.anchor_ridge() + padded(self.least_information, size)
        return coefficient_variances(information, self.tally.cut_cells(size) & (not self.is_pinned), self.dispersion)

    def _widen_scale(self, scale: Floats) -> None:
        self.scale = np.maximum(padded(self.scale, len(scale)), scale)

    def _priorities(
        self, rows: Rows, terms: Terms, spread: Floats, remainder: Terms | None = None, moved: Floats | float = 0.0
    ) -> Floats:
        priority = priorities(terms, spread, self.drift, self._least_curvature * rows.weight, self.unit, remainder)
        if self.cost.errors in ROW_ERRORS:
            variance = self.dispersion * rows.weight / rows.prior_weight
            priority += sandwich_priorities(terms, spread, moved + self.drift * self.unit**2 / 2, variance)
        return priority

    @property
    def _least_curvature(self) -> float:
        """What a row of unit weight is taken to have at least, since η may yet move: a tenth of the mean."""
        return 0.1 * abs(self.information) / (self.rows_seen * self.calibration.mean_weight)

    def _put_back(self, sample: Sample, random: np.random.Generator) -> None:
        family, rows = self.cost.family, sample.rows
        eta = rows.predictor(self.theta)
        remainder = Remainder(sample, family).terms(eta)
        is_certain = sample.chance == 1
        is_finite = np.isfinite(remainder.loss).all()  # A mean may have left its range, under some links.
        if not self.is_pinned and is_certain.any() and is_finite:
            # A row that was sure to be kept stands for itself alone, so it can be expanded anew, exactly.
            moved, terms, places = sample, remainder, eta
            if not is_certain.all():
                certain = np.flatnonzero(is_certain)
                moved, places = sample.take(certain), eta.take(certain, axis=-1)
                terms = Terms(*(values.take(certain, axis=-1) for values in remainder))
            change = Quadratic.of_rows(moved.rows.design, terms, self.theta)
            self.summary += change
            self.fold_sums += FoldSums.of_rows(moved.rows, terms, self.theta, self.layout.formula)
            if not self.has_fitted:
                self.running_loss += change
            self.covariance_sums += moved.change_in_covariance_sums(self.cost, places, self.layout.size)
            alpha = None if sample.alpha is None else np.where(is_certain, self.cost.alpha or 0.0, sample.alpha)
            sample = replace(sample, anchor=np.where(is_certain, eta, sample.anchor), alpha=alpha)
        if len(sample) <= self.kept.size:
            self.kept.pool.append(sample)
            return
        self.least_information = rows.design.transposed_times(
            self._least_curvature * sample.weight, self.layout.size, power=2
        )
        spread = rows.predictor_and_spread(self.theta, self.variances())[1]
        own_remainder = Terms(*(values * sample.chance * ~is_certain for values in remainder))
        terms = family.weighted_terms(rows.target, eta, rows.weight)
        moved = np.square(np.atleast_2d(eta - sample.anchor)).sum(axis=0)
        priority = self._priorities(rows, terms, spread, own_remainder if is_finite else None, moved)
        self.kept.refill(sample, priority, self.rows_seen, random)


def joined(parts: list[Contribution]) -> Contribution:
    """What those of some tasks in a row add to a learner, as one."""
    learner = DenseLearner.blank(parts[0].cost, parts[0].layout).emptied()
    for part in parts:
        learner.tally.trail += learner.tally.trail_of(part.tally)[-1:]
        learner.merge(part)
    return learner.contribution().packed()
