"""The passes after the first, which descend on the exact loss until the gap is known to be small."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitonce.pipeline.curvature.balance import Balance
from fitonce.pipeline.design.block import Block
from fitonce.pipeline.inference.record import USABLE_GAP
from fitonce.pipeline.numerics.allocator import release_heaps
from fitonce.pipeline.numerics.arrays import Floats
from fitonce.pipeline.run.problem import changed
from fitonce.pipeline.run.protocol import Passes
from fitonce.pipeline.run.scan import Scan
from fitonce.pipeline.run.wide_plan import without_learning
from fitonce.pipeline.solvers.descent import ROUNDING, Line, descend
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.newton import overflow
from fitonce.pipeline.solvers.wide.exact_hessian import gets_errors
from fitonce.pipeline.solvers.wide.gradient_pass import GradientPass, GradientSums
from fitonce.pipeline.solvers.wide.lbfgs import Lbfgs
from fitonce.pipeline.solvers.wide.learner import EXACT_GAP, ROUNDING_GAP, WideEstimate
from fitonce.pipeline.solvers.wide.sample import LeverageSample
from fitonce.pipeline.solvers.wide.sampled_hessian import guessed_solver
from fitonce.pipeline.solvers.wide.state import WideState

_MOST_AUTO_PASSES, _MOST_BATCH_PASSES = 100, 1000
_MOST_RETREATS = 8


class _Evaluated(NamedTuple):
    point: Lbfgs  # With no past.
    sums: GradientSums


@dataclass
class _LineOfPasses(Line[_Evaluated]):
    """Its length is in the solver's state, so a search that was stopped goes on with the same trial."""

    lbfgs: Lbfgs
    read: Callable[[Floats], Passes[_Evaluated]]
    most_trials: int

    @property
    def decrement(self) -> float:
        return self.lbfgs.decrement

    @property
    def rounding(self) -> float:
        return ROUNDING * abs(self.lbfgs.value)

    def evaluate(self, length: float) -> Passes[_Evaluated]:
        self.lbfgs.length = length
        return self.read(self.lbfgs.trial)

    def fall(self, there: _Evaluated) -> float:
        return self.lbfgs.value - there.point.value

    def slope(self, there: _Evaluated) -> float:
        return float(np.vdot(there.point.gradient, self.lbfgs.direction))

    def shrinkage(self, promise: float, fall: float) -> float:
        """To the minimum of a parabola."""
        return float(np.clip(promise / (2 * (promise - fall)), 0.1, 0.5)) if np.isfinite(fall) else 0.1

    def first_length(self) -> float:
        return self.lbfgs.length


class Refiner:
    def __init__(self, fit: Fit, scan: Scan, state: WideState, is_spill: bool) -> None:
        self._fit, self._scan, self._state, self._learner = fit, scan, state, state.learner
        self._is_spill = is_spill
        self._is_auto = fit.solver != "batch" and fit.passes is None
        self._goal = USABLE_GAP if self._is_auto else EXACT_GAP
        if is_spill and gets_errors(state.learner):  # Each of those terms must be near, and not just the mean.
            self._goal = max(USABLE_GAP / state.learner.layout.coefficient_count, EXACT_GAP / 10)
        self._most_passes = _MOST_BATCH_PASSES if fit.solver == "batch" else fit.passes or _MOST_AUTO_PASSES

    def refined(self) -> Passes[WideEstimate]:
        state = self._state
        while not (state.lbfgs or self._is_done()):
            yield from self._find_start()
        if state.lbfgs:
            yield from descend(self._line(), self._rule, lambda _: self._is_done(), self._most_passes)
            loss, state.lbfgs = state.lbfgs.loss, None
            self._learner.restart(self._estimate, loss)  # For the rows that a state may yet be given.
        return self._estimate

    @property
    def _estimate(self) -> WideEstimate:
        assert self._state.estimate
        return self._state.estimate

    @property
    def _passes_left(self) -> int:
        """With any that was begun."""
        state = self._state
        return max(self._most_passes - state.passes, 0) + (state.sums is not None)

    def _is_done(self) -> bool:
        is_stuck = self._state.lbfgs is not None and self._state.lbfgs.length == 0
        return is_stuck or not self._passes_left or self._estimate.gap <= self._goal

    def _reason(self) -> str:
        """For the pass that has just begun."""
        passes = self._state.passes
        if self._is_auto:
            return f"Reading the data again, until the gap is known to be at most {USABLE_GAP}." if passes == 2 else ""
        return "" if self._fit.solver == "batch" else f"Pass {passes} of {self._most_passes}."

    def _find_start(self) -> Passes[None]:
        there = yield from self._read(self._estimate.theta)
        if np.isfinite(there.point.value):
            self._rule(there)
        else:
            self._retreat(there.point.theta)

    def _read(self, theta: Floats) -> Passes[_Evaluated]:
        """A pass at θ, or the rest of one."""
        state, learner = self._state, self._learner
        sums = state.sums = state.sums or self._new_sums(theta)
        reading = GradientPass(sums, learner.layout, learner.cost.family, self._scan, without_learning(self._fit.room))
        reading.reason = self._reason()
        if self._is_spill:
            reading.mark_as_sweep()
        yield reading
        if sums.rows != learner.tally.rows:
            raise changed(self._fit.problem.name)
        release_heaps()
        state.sums = None
        if state.lbfgs:  # Unless the rule is given a lower point.
            state.estimate = WideEstimate(state.lbfgs.theta, state.lbfgs.loss, self._estimate.gap)
        return _Evaluated(self._point(sums), sums)

    def _new_sums(self, theta: Floats) -> GradientSums:
        state, learner = self._state, self._learner
        learner.absorb_kept()
        release_heaps()
        state.passes += 1
        diagonal = learner.curvature.diagonal
        sample = LeverageSample.planned(learner.keep_rows, learner.tally.rows, diagonal, learner.cost.l2)
        return GradientSums(theta, sample=sample, seed=state.passes)

    def _line(self) -> _LineOfPasses:
        assert self._state.lbfgs
        return _LineOfPasses(self._state.lbfgs, self._read, min(Line.most_trials, self._passes_left))

    def _rule(self, lowest: _Evaluated) -> _LineOfPasses:
        """The estimate is the lowest point if its gap is known, and else a step ahead of it."""
        state, learner, layout, sums = self._state, self._learner, self._learner.layout, lowest.sums
        if state.lbfgs:
            state.lbfgs.move_to(lowest.point)
        lbfgs = state.lbfgs = state.lbfgs or lowest.point
        known_gap = self._estimate.gap  # A bound holds at any lower point too.
        state.estimate = WideEstimate(lbfgs.theta, lbfgs.loss, known_gap)
        learner.release_summary(sums.diagonal)
        assert sums.sample
        rows, chances = sums.sample.taken()
        block = Block.of(rows, layout)
        del rows
        gap = float(np.fmin(known_gap, learner.gap_bound(block, lbfgs.theta, lbfgs.gradient, lbfgs.loss, self._goal)))
        state.estimate = WideEstimate(lbfgs.theta, lbfgs.loss, gap)
        if gap <= self._goal:
            return self._line()
        lbfgs.aim(Balance(layout).around(guessed_solver(learner, block, chances, lbfgs.theta, sums.diagonal)))
        if not lbfgs.decrement > ROUNDING_GAP * learner.gap_unit(lbfgs.loss):
            lbfgs.length = 0.0
        elif np.isnan(gap):
            state.estimate = WideEstimate(lbfgs.trial)
        return self._line()

    @np.errstate(over="ignore", invalid="ignore")
    def _point(self, sums: GradientSums) -> Lbfgs:
        """With the penalty. Their gradient is used up."""
        pull = self._learner.penalty(len(sums.theta)) * sums.theta
        sums.gradient += pull
        return Lbfgs(sums.theta, sums.loss + float(np.vdot(pull, sums.theta)) / 2, sums.gradient, sums.loss)

    def _retreat(self, theta: Floats) -> None:
        """Towards the intercept alone, since under some links θ gives a few rows a mean that they cannot have."""
        if (tries := self._state.passes - 2) > _MOST_RETREATS:
            raise overflow()
        null = np.zeros(theta.shape)
        null[0] = self._learner.null_intercept
        self._state.estimate = WideEstimate(null + 0.97 ** (2**tries) * (theta - null))
