"""The state of a pass, and the three things that change it: absorbing a block, merging, and settling."""

from dataclasses import dataclass, field, replace

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.design import Rows
from fitonce.pipeline.expected import Expected
from fitonce.pipeline.families.base import Terms
from fitonce.pipeline.layout import Layout, padded, placed
from fitonce.pipeline.newton import Step, batch_rule, descend, finite_start
from fitonce.pipeline.online.correction import minimise_corrected
from fitonce.pipeline.online.sample import Remainder, Sample
from fitonce.pipeline.problem import Cost
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.tally import Tally

import os
def K(name, default): return float(os.environ.get(name, default))
# While the pass lasts, a weak ridge keeps θ finite where the rows so far are separated. It chooses where rows are
# expanded, and is no part of the final objective. It is worth this many rows at each column's extreme value.
_ANCHOR_RIDGE = K("RIDGE", 0.1)
_SMALL_MOVE = K("SMALL", 0.1)  # In η, root mean square. An expansion this near the optimum leaves a negligible remainder.
_MOST_BLOCK_STEPS = 50
FLOOR, GW, DW, RW, MW, VW = K("FLOOR", .1), K("GW", .1), K("DW", 1), K("RW", 1), K("MW", 1), K("VW", 1)


def online_rule(past: Quadratic, block: Quadratic, learner: "Learner") -> Step:
    """The paper's equation 3, for a block: θ(t) = θ(t−1) − (1/t)·Φₜ·∂L/∂θ(zₜ, θ(t−1)).

    (1/t)·Φₜ is the inverse of the summed Hessians of all t blocks. The past's own gradient is zero at θ(t−1), its
    minimum, so the gradient of the sum is that of the new block.
    """
    return batch_rule(learner.with_ridge(past + block), learner.layout.free())


@dataclass
class Learner:
    """What some rows have taught. A task's learner starts from the coordinator's guide, and is merged back."""

    cost: Cost
    keep_rows: int
    layout: Layout
    tally: Tally = field(default_factory=Tally)
    summary: Quadratic = field(default_factory=Quadratic.zero)  # Q: the sum of its own rows' expansions.
    expected: Expected = field(default_factory=Expected)  # At the same points.
    pool: list[Sample] = field(default_factory=list)  # Kept among its own rows.
    prior: Quadratic = field(default_factory=Quadratic.zero)  # The loss of the rows that came before its own.
    prior_rows: int = 0
    guide: Quadratic = field(default_factory=Quadratic.zero)  # The loss of all those rows, around the estimate.
    is_pinned: bool = False  # In a later pass every row is expanded at the last estimate, and the guide stays.
    threshold: float = 0.0  # τ: what a row's priority over its draw must pass to be kept.
    drift: float = 0.0  # How far η moved lately, as a mean square.
    unrest: float = 0.0  # The largest mean square by which one of its own blocks pulled at η.
    reach: Floats = field(default_factory=lambda: np.zeros(0))
    mean_weight: float = 1.0
    null_intercept: float = 0.0

    @property
    def theta(self) -> Floats:
        return self.guide.point

    def fork(self) -> "Learner":
        """A learner with this one's knowledge and none of its rows. Arrays are shared, and never changed in place."""
        return replace(
            self,
            layout=self.layout.copy(),
            tally=Tally(),
            summary=Quadratic.zero(),
            expected=Expected(),
            pool=[],
            prior=self.guide,
            prior_rows=self.prior_rows + self.tally.rows,
            unrest=0.0,
        )

    def anchor_ridge(self) -> Floats:
        strength = 0.0 if self.cost.family.is_quadratic else _ANCHOR_RIDGE * self.mean_weight
        return strength * np.square(padded(self.reach, self.layout.size))

    def with_ridge(self, loss: Quadratic) -> Quadratic:
        return loss.with_ridge(self.cost.penalty(len(loss.point)) + self.anchor_ridge(), self.null_intercept)

    def absorb(self, rows: Rows, random: np.random.Generator) -> None:
        """Fit the block, add its expansion to the summary, and keep a sample of it."""
        before = padded(self.theta, self.layout.size)
        if self.is_pinned:
            expansion, eta, terms = self._expand(rows, before)
        else:
            expansion, eta, terms, step = self._fit(rows, before)
            if len(self.theta):
                self.drift = _mean_square(step.end - before, expansion.hessian)
                self.unrest = max(self.unrest, self.drift)
            self.guide = (self.guide + expansion).at(step.end)
        self.summary += expansion
        self.expected += Expected.of_rows(rows, self.cost.family, eta, rows.weight, self.layout.size)
        if not self.cost.family.is_quadratic:
            block = Sample(rows, eta, np.ones(len(rows)))
            priority = self._priority(rows, terms)
            share = -(-self.keep_rows * len(rows) // (self.prior_rows + self.tally.rows))
            threshold = min(self.threshold, float(priority.sum()) / share)
            if len(rows) > self.keep_rows and (not threshold or np.minimum(priority / threshold, 1).sum() > self.keep_rows):
                threshold = block.threshold_for(priority, self.keep_rows)
            self.pool.append(block.thinned(priority, threshold, random))

    def _expand(self, rows: Rows, theta: Floats) -> tuple[Quadratic, Floats, Terms]:
        eta = rows.predictor(theta)
        terms = self.cost.family.weighted_terms(rows.target, eta, rows.weight)
        return Quadratic.of_rows(rows.design, terms, theta), eta, terms

    def _fit(self, rows: Rows, theta: Floats) -> tuple[Quadratic, Floats, Terms, Step]:
        """Expand the block near the minimum of the guide plus its own loss. On well-mixed data θ is there already."""
        size = self.layout.size
        if not len(self.theta):
            self._calibrate(rows)
            theta = self._null_point()
        if len(self.reach) < size:
            self._widen_reach(rows.design.reach(size))
        recent = [self._expand(rows, theta)]
        if recent[0][0].is_finite:
            step = online_rule(self.guide, recent[0][0], self)
            if self._is_near(step):
                return *recent[0], step

        def expanded(theta: Floats) -> tuple[Quadratic, Floats, Terms]:
            known = next((known for known in recent if known[0].point is theta), None)
            if known is None:
                recent[:] = [recent[-1], known := self._expand(rows, theta)]
            return known

        def objective(theta: Floats) -> Quadratic:
            return self.with_ridge(self.guide + expanded(theta)[0])

        self._widen_reach(rows.design.reach(size))
        start = finite_start(objective, theta, self._null_point())
        step, is_near = descend(objective, start, self.layout.free(), self._is_near, _MOST_BLOCK_STEPS)
        return *expanded(step.local.point), step if is_near else replace(step, move=np.zeros(size))

    def _is_near(self, step: Step) -> bool:
        if self.cost.family.is_quadratic:  # Any point is exact, but a far one costs the deviance its digits.
            least = self.cost.dispersion(0.0, 1, self.tally) * self.tally.rows
            return step.decrement <= step.local.value + least
        information = step.local.hessian[0, 0] - (self.guide.hessian[0, 0] if len(self.theta) else 0.0)
        return step.decrement <= _SMALL_MOVE**2 * information and np.abs(step.move * self.reach).max() <= K("CELL", .1)

    def _calibrate(self, rows: Rows) -> None:
        self.mean_weight = float(rows.weight.mean())
        if self.layout.formula.has_intercept:
            target = np.average(rows.target, weights=rows.weight, keepdims=True)
            self.null_intercept = float(self.cost.family.guess(target, len(rows))[0] - np.quantile(rows.offset, 0.75))

    def _null_point(self) -> Floats:
        return padded(np.array([self.null_intercept]), self.layout.size)

    def _widen_reach(self, reach: Floats) -> None:
        self.reach = np.maximum(padded(self.reach, len(reach)), reach)

    def _priority(self, rows: Rows, terms: Terms, remainder: Floats | float = 0.0) -> Floats:
        """How much each row's remainder is likely to move the final estimate, in standard errors.

        That is √v·|r|, with v = xᵀH⁻¹x, for which H's diagonal is enough, and r the remainder's slope: the present
        one, plus what the curvature makes of the moves of η that are still to come.
        """
        diagonal = self.guide.hessian.diagonal() + self.cost.penalty(len(self.theta)) + self.anchor_ridge()
        seen = self.prior_rows + self.tally.rows
        dispersion = 2 * abs(self.guide.value) / seen if self.cost.family.has_dispersion else 1.0
        variance = 1 / np.where(diagonal > 0, diagonal, np.inf)
        # A small cell that was cut in two is sure to move when its other part is read.
        variance[self.tally.cut_cells(len(variance)) & (dispersion * variance > 1 / 400)] *= K("CUT", 10)
        leverage = rows.design.times(variance, squared=True)
        typical = self.guide.hessian[0, 0] / (seen * self.mean_weight)
        bend = terms.curvature + GW * np.abs(terms.slope) + FLOOR * typical * rows.weight
        priority: Floats = np.sqrt(leverage) * (RW * np.abs(remainder) + bend * (VW * dispersion * leverage + DW * self.drift))
        return priority + 1e-300

    def merge(self, task: "Learner") -> None:
        """Take in the rows of a learner that was forked from this one."""
        known = len(self.theta)
        places = self.layout.merge(task.layout)
        size = self.layout.size
        self.tally.merge(task.tally, places, self.layout)
        if not task.tally.rows:
            return
        point = placed(task.theta, places, size).copy()
        point[:known] = self.theta
        summary = task.summary.renumbered(places, point)
        self.summary += summary
        self.expected += task.expected.renumbered(places, size)
        self.pool += [sample.renumbered(places) for sample in task.pool]
        if not self.is_pinned:
            self.guide += summary
            self.unrest = max(self.unrest, task.unrest)
            self.drift = task.drift
            self.mean_weight, self.null_intercept = task.mean_weight, task.null_intercept
            self._widen_reach(placed(task.reach, places, size))

    @property
    def is_crowded(self) -> bool:
        return sum(map(len, self.pool)) > 2 * self.keep_rows

    def settle(self, random: np.random.Generator) -> None:
        """Correct the estimate with the pooled rows, then thin them to `keep_rows`, knowing how they fared."""
        if not self.tally.rows:
            return
        if not self.is_pinned:
            self.guide = self.guide.at(batch_rule(self.with_ridge(self.guide), self.layout.free()).end)
        if self.cost.family.is_quadratic:
            self.summary = self.summary.at(self.theta)
            return
        sample = Sample.stack(self.pool)
        self.pool.clear()
        if not self.is_pinned:
            whole = self.prior + self.summary.at(self.theta)
            tolerance = 1e-4 * self.guide.hessian[0, 0] * K("TOL", 1)
            tolerance = min(tolerance, 0.1 * len(self.theta) * self.cost.dispersion(2 * whole.value, self.prior_rows + self.tally.rows, self.tally))
            corrected = minimise_corrected(whole, sample, self.cost.family, self.with_ridge, self.layout.free(), tolerance)
            self.guide = corrected.damping + corrected.loss
        self.pool.append(self._thin(sample, random))

    def _thin(self, sample: Sample, random: np.random.Generator) -> Sample:
        rows = sample.rows
        eta = rows.predictor(self.theta)
        remainder = Remainder(sample, self.cost.family).terms(eta)
        is_certain = sample.chance == 1
        if not self.is_pinned and is_certain.any():
            # A row that was sure to be kept stands for itself alone, so it can be expanded anew, exactly.
            certain = np.flatnonzero(is_certain)
            moved, terms = sample.take(certain), Terms(*(values[certain] for values in remainder))
            self.summary += Quadratic.of_rows(moved.rows.design, terms, self.theta)
            self.expected += moved.change_in_expected(self.cost.family, eta[certain], self.layout.size)
            sample = replace(sample, anchor=np.where(is_certain, eta, sample.anchor))
        terms = self.cost.family.weighted_terms(rows.target, eta, rows.weight)
        priority = self._priority(rows, terms, np.where(is_certain, 0.0, remainder.slope * sample.chance))
        threshold = sample.threshold_for(priority, self.keep_rows)
        self.threshold = threshold or self.threshold
        return sample.thinned(priority, threshold, random)


def _mean_square(move: Floats, hessian: Floats) -> float:
    """The mean square of the change that a move makes to η, weighted by the rows' curvatures."""
    return min(float(move @ hessian @ move / hessian[0, 0]), 1.0) if hessian[0, 0] > 0 else 1.0
