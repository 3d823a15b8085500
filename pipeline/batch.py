"""The exact solver: damped Newton on the gradient and Hessian of all rows, one pass for each evaluation."""

from dataclasses import dataclass

import numpy as np

from fitonce.pipeline import separation
from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.design import Rows
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.expected import Expected
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.newton import Remembered, Step, batch_rule, descend, finite_start
from fitonce.pipeline.plan import Plan
from fitonce.pipeline.problem import Problem, Solution, changed
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.scan import Executor, Observer, Queue, Task
from fitonce.pipeline.tally import Tally

_TOLERANCE = 1e-8  # On the Newton decrement over the dispersion, which is p times the gap.
_MOST_STEPS = 100


@dataclass(frozen=True)
class _Request:
    family: Family
    layout: Layout
    theta: Floats | None  # None in the first pass.
    block_rows: int
    observer: Observer


@dataclass
class _Sums:
    layout: Layout
    tally: Tally
    loss: Quadratic
    expected: Expected

    def add(self, other: "_Sums", theta: Floats | None) -> None:
        places = self.layout.merge(other.layout)
        self.tally.merge(other.tally, places, self.layout)
        point = np.zeros(self.layout.size) if theta is None else theta
        self.loss += other.loss.renumbered(places, point)
        self.expected += other.expected.renumbered(places, self.layout.size)


def _sum_task(request: _Request, task: Task) -> _Sums:
    family, theta = request.family, request.theta
    encoder = Encoder(request.layout.copy(), family)
    sums = _Sums(encoder.layout, encoder.tally, Quadratic.zero(), Expected())
    for rows in task.blocks(encoder, request.block_rows, request.observer):
        if theta is None:
            sums.loss += _around_targets(rows, family, encoder.layout.size)
            continue
        if encoder.layout.size != len(theta):
            raise changed(task.chunks[0].file)
        eta = rows.predictor(theta)
        sums.loss += Quadratic.of_rows(rows.design, family.weighted_terms(rows.target, eta, rows.weight), theta)
        sums.expected += Expected.of_rows(rows, family, eta, rows.weight, len(theta))
    return sums


def _around_targets(rows: Rows, family: Family, size: int) -> Quadratic:
    """Each row expanded where it would be fitted alone. This needs no θ, so levels can be learned meanwhile."""
    eta = family.guess(rows.target)
    terms = family.weighted_terms(rows.target, eta, rows.weight)
    slope_at_zero = terms.slope + terms.curvature * (rows.offset - eta)
    return Quadratic.of_rows(rows.design, terms._replace(slope=slope_at_zero), np.zeros(size))


class BatchSolver:
    def __init__(self, problem: Problem, plan: Plan, executor: Executor, observer: Observer) -> None:
        self._problem, self._plan, self._executor, self._observer = problem, plan, executor, observer
        self._layout = Layout.empty(problem.formula)
        self.passes = 0
        self.bytes_read = 0

    def solve(self) -> Solution:
        cost, layout = self._problem.cost, self._layout
        first = self._read(None)
        tally, structure, penalty = first.tally, first.loss.hessian, cost.penalty(layout.size)
        self._problem.check_fittable(tally)
        rough = finite_start(lambda _: first.loss.with_ridge(penalty), first.loss.point, first.loss.point)
        pure = separation.pure_cells(cost, tally, layout)
        basis = separation.basis(cost, layout, structure, pure)
        free = basis & (pure == 0)
        pushed = separation.PUSH * pure
        read = Remembered(self._read)

        def objective(theta: Floats) -> Quadratic:
            if read(theta).tally.rows != tally.rows:
                raise changed(self._problem.name)
            return read(theta).loss.with_ridge(penalty)

        def is_done(step: Step) -> bool:
            self._observer.estimated(layout, step.end)
            dispersion = cost.dispersion(2 * step.local.value, tally.rows, tally)
            if cost.family.is_quadratic:  # The step is exact; what is left to spoil is the digits of the deviance.
                return step.decrement <= dispersion * tally.rows / 2
            is_small = step.decrement <= _TOLERANCE * dispersion
            return is_small and separation.is_at_limit(step, structure, tally.weight / tally.rows)

        theta = batch_rule(rough, basis).end + pushed
        self._observer.estimated(layout, theta)
        step, is_converged = descend(objective, finite_start(objective, theta, pushed), free, is_done, _MOST_STEPS)
        last = read(step.local.point)
        loss = last.loss.at(step.end) if is_converged else last.loss
        flat = separation.flat_directions(loss.hessian, structure, free & cost.can_separate)
        return Solution(
            layout=layout,
            tally=tally,
            loss=loss,
            expected=last.expected,
            structure=structure,
            rank=int(basis.sum()),
            separated=separation.with_pure_cells(flat, pure),
            gradient_noise=None,
            is_converged=is_converged,
        )

    def _read(self, theta: Floats | None) -> _Sums:
        self.passes += 1
        self._observer.pass_began(self.passes, self._problem.rows)
        sums = _Sums(self._layout, Tally(), Quadratic.zero(), Expected())
        queue = Queue(self._problem.chunks)
        while queue:
            # The first rows set the centres, which all other tasks must share.
            tasks = queue.take(0, 0) if self._layout.centres is None else queue.take(np.inf, self._plan.task_rows)
            at_once = self._plan.room.admit(1, self._layout)
            request = _Request(
                self._problem.cost.family, self._layout.copy(), theta, self._plan.block_rows, self._observer
            )
            for task, part in zip(tasks, self._executor.map(_sum_task, request, tasks, at_once), strict=True):
                sums.add(part, theta)
                self._observer.rows_read(task.number, task.rows)
        self.bytes_read += sums.tally.meter.bytes_read
        return sums
