"""Passes over the data for a nonlinear model. A batch pass runs on every thread, and an online one on a single one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.batch import RULES, TOLERANCE
from fitonce.pipeline.batch_task import Sums
from fitonce.pipeline.curvature import independent
from fitonce.pipeline.design import Rows
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.expected import Expected
from fitonce.pipeline.families.nonlinear import Nonlinear
from fitonce.pipeline.fit import Fit
from fitonce.pipeline.gauss_newton.learner import TangentLearner, finite
from fitonce.pipeline.gauss_newton.tangent import Tangents
from fitonce.pipeline.inference import infer
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.newton import Remembered, Step, batch_rule, descend
from fitonce.pipeline.passes import reason_to_go_on
from fitonce.pipeline.problem import NoModel, Solution, changed
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.scan import Cursor, OutOfTime, Pace, Scan, Task, one_blas_thread
from fitonce.pipeline.tally import Tally
from fitonce.storage.errors import abridge
from fitonce.storage.source import Meter


@dataclass
class GaussNewtonState:
    """Counts alone: such a fit is not saved."""

    passes: int = 0
    bytes_read: int = 0
    seconds: float = 0.0


def _blocks(tangents: Tangents, task: Task, pace: Pace) -> tuple[Tally, Iterator[Rows]]:
    encoder = Encoder(Layout.uncentred(tangents.formula), tangents.model, Meter())
    blocks = map(encoder.encode, task.blocks(pace, encoder.tally.meter))
    return encoder.tally, (rows for rows in blocks if rows is not None)


@one_blas_thread
def _learn(request: tuple[TangentLearner, tuple[int, int], Pace], task: Task) -> tuple[TangentLearner, Tally]:
    before, seed, pace = request
    learner = replace(before, stepper=before.stepper and before.stepper.copy())
    (tally, blocks), random = _blocks(learner.tangents, task, pace), np.random.default_rng([*seed, task.number])
    for rows in blocks:
        learner.absorb(rows, random)
    return learner, tally


@one_blas_thread
def _sum(request: tuple[Tangents, Floats, Quadratic | None, Pace], task: Task) -> Sums:
    """Given the whole loss around θ too, it is the last pass, and sums what standard errors need."""
    tangents, theta, whole, pace = request
    tally, blocks = _blocks(tangents, task, pace)
    sums = Sums(tally)
    for rows in blocks:
        tangent, outputs = tangents.at(rows, theta)
        if not task.number and not len(sums.loss.point):
            tangents.check(rows, theta)
        sums.loss += tangents.loss(tangent, outputs, rows.weight, theta)
        sums.expected += tangents.expected(tangent, outputs, rows.weight)
        if whole:
            sums.expected += tangents.bend(rows, rows.weight, whole)
    return sums


class GaussNewtonSolver:
    def __init__(self, fit: Fit, model: Nonlinear, scan: Scan, state: GaussNewtonState) -> None:
        self._fit, self._scan, self._state = fit, scan, state
        self._tangents = Tangents(model, fit.problem.formula)
        self._layout = self._tangents.parameters
        self._start = np.array([0.0, *self._tangents.start.values()])
        self._learner: TangentLearner | None = None
        self._accepted: Sums | None = None
        self._last: Solution | None = None

    def solve(self) -> Solution:
        fit = self._fit
        if fit.solver == "batch":
            return self._descend()
        learner, reason = (
            TangentLearner(self._tangents, fit.problem.cost, fit.keep_rows, self._start, fit.stepper()),
            "",
        )
        while True:
            learner = self._read(learner, reason)
            if self._last and learner.tally.rows != self._last.tally.rows:
                raise changed(fit.problem.name)
            self._last = last = self._finish(learner)
            if not (reason := reason_to_go_on(fit, self._state.passes, last, infer(last, fit.problem.cost))):
                return last
            learner = TangentLearner(
                self._tangents, learner.cost, fit.keep_rows, last.loss.point, learner.stepper, is_pinned=True
            )

    def best_so_far(self) -> Solution:
        if sums := self._accepted:
            return self._solution(sums.tally, sums.loss, sums.expected, None, is_converged=False)
        if not self._learner:
            raise NoModel("The batch solver had not finished its first pass.")
        return self._last or self._finish(self._learner)

    def _read(self, learner: TangentLearner, reason: str) -> TangentLearner:
        state, scan, number = self._state, self._scan, 0
        state.passes += 1
        scan.observer.pass_began(state.passes, scan.rows, reason)
        for window in scan.windows():
            cursor = Cursor(tasks=number)
            cursor.begin_round(window.chunks, window.rows, scan.cuts.task_rows, scan.cuts.lanes)
            for task in cursor.pending(window.chunks):
                request = learner, (self._fit.seed, state.passes), scan.pace
                ((learner, tally),) = scan.executor.map(_learn, request, [task])
                self._learner, number = learner, number + 1
                self._count(learner.tally, tally, task)
        return learner

    def _finish(self, learner: TangentLearner) -> Solution:
        self._fit.problem.check_fittable(learner.tally)
        loss, expected, noise = learner.finish()
        solution = self._solution(learner.tally, loss, expected, noise, is_converged=True)
        if stepper := learner.stepper:
            return solution.reporting(stepper.estimate.copy(), learner.corrected(stepper.estimate).value)
        return solution

    def _descend(self) -> Solution:
        problem, free = self._fit.problem, self._layout.free()
        read, penalty = Remembered(self._sums), problem.cost.penalty(len(free))

        def objective(theta: Floats) -> Quadratic:
            return read(theta).loss.with_ridge(penalty)

        def is_done(step: Step) -> bool:
            sums = self._accepted = read(step.local.point)
            dispersion = problem.cost.dispersion(2 * sums.loss.value, sums.tally.rows, sums.tally)
            return batch_rule(step.local, free).decrement <= TOLERANCE * dispersion

        rule, most_steps = RULES[self._fit.scaling]
        start = finite(objective(self._start), self._tangents)
        step, is_converged = descend(objective, start, free, is_done, most_steps, rule)
        last = self._sums(step.end if is_converged else step.local.point, is_last=True)
        return self._solution(last.tally, last.loss, last.expected, None, is_converged)

    def _sums(self, theta: Floats, is_last: bool = False) -> Sums:
        state, scan, sums = self._state, self._scan, Sums()
        state.passes += 1
        scan.observer.pass_began(state.passes, scan.rows)
        tasks, whole = (
            scan.tasks(scan.cuts.task_rows),
            self._accepted.loss.at(theta) if is_last and self._accepted else None,
        )
        for task, part in zip(
            tasks, scan.executor.map(_sum, (self._tangents, theta, whole, scan.pace), tasks), strict=True
        ):
            self._count(sums.tally, part.tally, task)
            if part.tally.rows:
                sums.loss += part.loss.at(theta)
                sums.expected += part.expected
        self._fit.problem.check_fittable(sums.tally)
        if self._accepted and sums.tally.rows != self._accepted.tally.rows:
            raise changed(self._fit.problem.name)
        return sums

    def _count(self, whole: Tally, part: Tally, task: Task) -> None:
        layout = Layout.uncentred(self._tangents.formula)
        whole.merge(part, np.arange(layout.size), layout, self._tangents.model)
        self._state.bytes_read += part.meter.bytes_read
        self._scan.observer.rows_read(task.number, part.rows_read)
        self._scan.observer.advanced(part.meter.bytes_read)
        if part.rows_read < task.rows:
            raise OutOfTime

    def _solution(
        self, tally: Tally, loss: Quadratic, expected: Expected, noise: Floats | None, is_converged: bool
    ) -> Solution:
        free = self._layout.free()
        is_loose = free & ~independent(loss.hessian, np.flatnonzero(free))
        if is_loose.any() and not self._fit.problem.cost.l2:
            names = [name for name, loose in zip(self._tangents.start, is_loose[1:], strict=True) if loose]
            raise NoModel(
                f"Where the fit of {self._tangents.model.name} ended, the data does not determine {abridge(names)}: "
                "other parameters can stand in. Remove them, try another start, or add a penalty such as --l2 1."
            )
        separated = np.zeros((len(free), 0))
        return Solution(
            self._layout, tally, loss, expected, loss.hessian, int(free.sum()), separated, noise, is_converged
        )
