"""The passes after the first, which descend on the exact loss. The batch solver makes them until it has converged."""

import numpy as np

from fitonce.pipeline.allocator import release_heaps
from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.design import Rows
from fitonce.pipeline.fit import Fit
from fitonce.pipeline.newton import overflow
from fitonce.pipeline.passes import GOOD_GAP, MOST_AUTO_PASSES
from fitonce.pipeline.problem import changed
from fitonce.pipeline.scan import Scan
from fitonce.pipeline.wide.balance import Balance
from fitonce.pipeline.wide.block import Block
from fitonce.pipeline.wide.descent import Descent
from fitonce.pipeline.wide.learner import EXACT_GAP, ROUNDING_GAP, Answer
from fitonce.pipeline.wide.state import WideState
from fitonce.pipeline.wide.suspicions import DRIFTING
from fitonce.pipeline.wide.sweep import Sweep, bend_of

_SAMPLE_ROWS = 16_384  # Whose curvature sets the length of the descent's first step.
_MOST_PASSES = 1000
_MOST_RETREATS = 8
_SURE_GAP = 1e-4  # A bound that the penalty alone gives.


class Refiner:
    def __init__(self, fit: Fit, scan: Scan, state: WideState) -> None:
        self._fit, self._scan, self._state, self._learner = fit, scan, state, state.learner

    def refined(self) -> Answer:
        state, learner = self._state, self._learner
        while state.sweep or self._reason():
            self._descend()
        assert state.answer
        if descent := state.descent:  # For the rows that a state may yet be given.
            slope = descent.gradient - learner.penalty(len(descent.theta)) * descent.theta
            learner.restart(descent.theta, descent.loss, slope, state.answer)
        return state.answer

    def _reason(self) -> str:
        """For another pass, if there is any."""
        state, fit, answer = self._state, self._fit, self._state.answer
        assert answer
        assert fit.wide
        if answer.is_exact or (state.descent and state.descent.is_stuck):
            return ""
        if fit.solver == "batch":
            return " " * (state.passes < _MOST_PASSES)
        if fit.passes is not None:
            return f"Pass {state.passes + 1} of {fit.passes}." * (state.passes < fit.passes)
        may_go_on = self._learner.order.unrest > DRIFTING and state.passes < MOST_AUTO_PASSES
        may_go_on &= not answer.gap <= GOOD_GAP and self._learner.layout.size <= fit.wide.most_to_descend
        return "The data looks sorted: reading it again." * may_go_on

    def _descend(self) -> None:
        state, learner, scan, layout = self._state, self._learner, self._scan, self._learner.layout
        assert state.answer
        reason = "" if state.sweep else self._reason().strip()
        if not state.sweep:
            learner.absorb_kept()
            release_heaps()
            share = 0.0 if state.descent else min(_SAMPLE_ROWS, learner.keep_rows) / learner.tally.rows
            state.sweep = Sweep(state.descent.trial if state.descent else state.answer.theta, share=share)
            state.passes += 1
        scan.observer.pass_began(state.passes, scan.rows, reason)
        scan.observer.rows_read(-1, state.sweep.cursor.rows)
        if state.sweep.cursor.chunks < len(scan.chunks):
            for bytes_read in state.sweep.run(layout, learner.cost.family, scan, self._fit.room.admit(1, layout)):
                state.bytes_read += bytes_read
                scan.observer.advanced(bytes_read)
        if state.sweep.rows != learner.tally.rows:
            raise changed(self._fit.problem.name)
        self._step(state.sweep)
        state.sweep = None

    def _step(self, sweep: Sweep) -> None:
        """The answer is a step ahead of the last point that was checked, unless that was no lower."""
        state, learner, layout = self._state, self._learner, self._learner.layout
        penalty, balance = learner.penalty(layout.columns), Balance(layout)
        pull = penalty * sweep.theta
        there = Descent(
            sweep.theta, sweep.loss + float(np.vdot(pull, sweep.theta)) / 2, sweep.gradient + pull, sweep.loss
        )
        if not (state.descent or np.isfinite(there.value)):
            return self._retreat(sweep.theta)
        has_moved = not state.descent or state.descent.moved(there)
        descent = state.descent = state.descent or there
        if has_moved:
            solve = learner.curvature.solver(np.arange(layout.columns), learner.penalty(layout.columns, learner.ridge))
            descent.aim(balance.around(solve))
        if sweep.sample and descent.decrement > 0:
            block = Block.of(Rows.stack(sweep.sample), layout)
            bend = bend_of(block, learner.cost.family, descent.theta, descent.direction) / min(sweep.share, 1.0)
            bend += float(np.vdot(descent.direction, penalty * descent.direction))
            descent.length = min(1.0, descent.decrement / bend)
        gap = abs(descent.decrement) / layout.size / learner.dispersion(descent.loss, learner.tally.observations)
        # L-BFGS may miss a direction in which only the penalty curves. The gradient's length bounds what is there.
        bound = gap * float(np.square(descent.gradient).sum()) / learner.cost.l2 / (abs(descent.decrement) or 1.0)
        if gap <= EXACT_GAP and (bound <= _SURE_GAP or gap <= ROUNDING_GAP or not has_moved):
            state.answer = Answer(descent.theta, descent.loss, gap, is_exact=True)
        else:
            is_safe = has_moved and not (learner.order.unrest > DRIFTING and gap > 1)
            state.answer = Answer(descent.trial if is_safe else descent.theta, gap=gap)

    def _retreat(self, theta: Floats) -> None:
        """Towards the intercept alone, since under some links θ gives a few rows a mean that they cannot have."""
        if (tries := self._state.passes - 2) > _MOST_RETREATS:
            raise overflow()
        null = np.zeros(theta.shape)
        null[0] = self._learner.null_intercept
        self._state.answer = Answer(null + 0.97 ** (2**tries) * (theta - null), gap=np.inf)
