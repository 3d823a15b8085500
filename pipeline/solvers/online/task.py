"""What a thread or a worker does with one task of the online pass."""

from dataclasses import dataclass

import numpy as np

from fitonce.pipeline.design.encoder import Encoder
from fitonce.pipeline.design.matrix import Rows
from fitonce.pipeline.numerics.factoring import StaleFactor
from fitonce.pipeline.run.problem import changed
from fitonce.pipeline.run.scan import Observer, Task
from fitonce.pipeline.solvers.online.accumulation import LEAST_ROWS, AccumulationPlan, Accumulator
from fitonce.pipeline.solvers.online.learner import Contribution
from fitonce.pipeline.solvers.online.task_learner import TaskLearner
from fitonce.storage.source import Batch, Meter


@dataclass(frozen=True)
class Request:
    start: TaskLearner
    seed: tuple[int, ...]
    observer: Observer | None  # For a round's only task, whose estimates are therefore the pass's.
    plan: AccumulationPlan | None = None
    may_use_float32: bool = False


class OnlineWork:
    """It accumulates from the start if it may, and fits blocks from the first that disagrees."""

    def __init__(self, request: Request, task: Task, meter: Meter) -> None:
        self._learner = learner = TaskLearner.after(request.start)
        self._encoder = Encoder(learner.layout, learner.cost.family, meter, learner.cost)
        learner.tally = self._encoder.tally
        if request.plan:
            learner.usual, learner.stale = request.plan.usual, StaleFactor(request.plan.curvature)
        self._accumulator = request.plan and Accumulator(learner, request.plan)
        self._task, self._observer = task, request.observer
        self._random = np.random.default_rng([*request.seed, task.number])
        # The first task has no plan to allow float32, and must find that out itself.
        self._seeks_float32 = request.may_use_float32 and task.rows >= LEAST_ROWS and not learner.prior_rows

    def add(self, batches: list[Batch]) -> None:
        learner, rows = self._learner, self._encoder.encode(batches)
        batches.clear()
        if rows is None:
            return
        if learner.is_pinned and learner.layout.size != len(learner.theta):
            raise changed(self._task.chunks[0].file)
        self._absorb(rows)
        del rows
        if learner.kept.is_crowded:
            self._stop_accumulating()
            learner.settle(self._random, learner.stale)
        if learner.is_pinned:
            return
        if self._seeks_float32 and learner.usual is None:
            learner.usual = learner.safe_squares()
        if self._observer:
            self._observer.estimated(learner.layout, learner.theta)
            if learner.tally.trail and not learner.prior_rows:  # The first task may be a large part of the pass.
                self._observer.validated(learner.tally.ahead[0] / learner.tally.ahead[1])

    def finish(self) -> Contribution:
        if self._accumulator:
            self._accumulator.flush()
        return self._learner.contribution().packed()

    def _absorb(self, rows: Rows) -> None:
        if not (self._accumulator and self._accumulator.absorb(rows, self._random)):
            self._stop_accumulating()
            self._learner.absorb(rows, self._random)

    def _stop_accumulating(self) -> None:
        if self._accumulator:
            self._accumulator.flush()
            self._accumulator = None
            if not self._learner.is_pinned:
                self._learner.running_loss += self._learner.summary
