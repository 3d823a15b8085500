"""A wide fit: one pass that learns, and then sweeps or passes that refine and judge it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fitonce.pipeline.design.tally import Tally
from fitonce.pipeline.numerics.allocator import release_heaps
from fitonce.pipeline.numerics.arrays import Floats
from fitonce.pipeline.run.protocol import Passes
from fitonce.pipeline.run.scan import Scan
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.wide.exact_hessian import ExactHessian, gets_errors
from fitonce.pipeline.solvers.wide.first_pass import FirstPass
from fitonce.pipeline.solvers.wide.learner import EXACT_GAP, WideEstimate
from fitonce.pipeline.solvers.wide.refining import Refiner
from fitonce.pipeline.solvers.wide.spilled_rows import SpilledRows, sweep_of
from fitonce.pipeline.solvers.wide.state import WideState
from fitonce.storage.files.spill import Spill


class WideSolution(NamedTuple):
    estimate: WideEstimate
    state: WideState
    variances: Floats | None = None  # [numeric term, predictor]
    sweeps: int = 0
    numeric_error: float = 0.0  # The most standard errors by which one of those terms is off, roughly.

    @property
    def tally(self) -> Tally:
        return self.state.learner.tally


class WideSolver:
    def __init__(self, fit: Fit, scan: Scan, state: WideState) -> None:
        self._fit, self._scan, self._state, self._learner = fit, scan, state, state.learner

    @staticmethod
    def initial_state(fit: Fit) -> WideState:
        return WideState.initial(fit)

    def solve(self) -> Passes[tuple[WideSolution, None]]:
        fit, state, learner = self._fit, self._state, self._learner
        if not state.estimate:
            yield FirstPass(fit, self._scan, state)
            fit.problem.check_fittable(learner.tally)
            state.estimate = learner.estimate()
        if state.copy:
            yield from state.copy.completed(learner.layout, learner.cost.family, self._scan)
        spill = state.copy.scan(self._scan) if state.copy else None
        refines_there = spill if fit.solver != "batch" and fit.passes is None else None
        estimate = yield from Refiner(fit, refines_there or self._scan, state, bool(refines_there)).refined()
        solution = WideSolution(estimate, state, sweeps=state.passes - 1 if refines_there else 0)
        if not (spill or learner.summed_rows):  # All its rows are kept.
            spill = sweep_of([SpilledRows.of(rows, Spill(math.inf)) for rows in learner.kept], self._scan)
        return ((yield from self._judged(solution, spill)) if spill else solution), None

    def best_so_far(self) -> tuple[WideSolution, None]:
        self._state.end_round()
        self._fit.problem.check_fittable(self._learner.tally)
        return WideSolution(self._state.estimate or self._learner.estimate(), self._state), None

    def _judged(self, solution: WideSolution, spill: Scan) -> Passes[WideSolution]:
        """With its gap, unless it is exact or did not converge, and the variances of its numeric terms."""
        fit, estimate, variances, error = self._fit, solution.estimate, None, 0.0
        is_cut_short = fit.solver != "batch" and fit.passes is not None and math.isnan(estimate.gap)
        wants_gap, has_numbers = is_cut_short or estimate.gap > EXACT_GAP, gets_errors(self._learner)
        release_heaps()
        hessian = ExactHessian(self._learner, estimate.theta, spill)
        if (wants_gap or has_numbers) and (yield from hessian.prepare()):
            if wants_gap:
                estimate = replace(estimate, loss=hessian.loss, gap=(yield from hessian.gap(estimate.gap)))
                self._learner.gap = estimate.gap
            variances = yield from hessian.variances()
            error = float(np.max(np.abs(hessian.numeric_step) / np.sqrt(variances), initial=0.0))
        return WideSolution(estimate, solution.state, variances, solution.sweeps + hessian.sweeps, error)
