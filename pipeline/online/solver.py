"""A pass as rounds of tasks. The rounds depend on the data, the seed and the kept sample's size alone."""

from dataclasses import dataclass, replace

import numpy as np

from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.online.finish import finish
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.plan import Plan
from fitonce.pipeline.problem import Problem, Solution, changed
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.scan import Executor, Observer, Queue, Task
from fitonce.storage.order import shuffled

_CALM = 0.01  # A mean square in η. Blocks that pull harder than this differ, and must be mixed.
# A round's rows, as a multiple of all rows before it. Each round ends with the threads waiting on the coordinator.
_RESTLESS_GROWTH, _CALM_GROWTH, _STILL_GROWTH = 0.25, 1, 4


@dataclass(frozen=True)
class _Briefing:
    learner: Learner
    block_rows: int
    seed: tuple[int, int]
    observer: Observer
    is_alone: bool  # The round's only task, whose estimates are therefore the pass's.


def _learn(briefing: _Briefing, task: Task) -> Learner:
    learner = briefing.learner.fork()
    encoder = Encoder(learner.layout, learner.cost.family)
    learner.tally = encoder.tally
    random = np.random.default_rng([*briefing.seed, task.number])
    for rows in task.blocks(encoder, briefing.block_rows, briefing.observer):
        if learner.is_pinned and learner.layout.size != len(learner.theta):
            raise changed(task.chunks[0].file)
        learner.absorb(rows, random)
        del rows
        if learner.is_crowded:
            learner.settle(random)
        if briefing.is_alone and not learner.is_pinned:
            briefing.observer.estimated(learner.layout, learner.theta)
    # The coordinator has the past already: send back the task's own rows and estimate alone.
    return replace(learner, prior=Quadratic.zero(), guide=replace(Quadratic.zero(), point=learner.theta))


class OnlineSolver:
    def __init__(self, problem: Problem, plan: Plan, executor: Executor, observer: Observer, seed: int) -> None:
        self._problem, self._plan, self._executor, self._observer, self._seed = problem, plan, executor, observer, seed
        self._learner = Learner(problem.cost, plan.keep_rows, Layout.empty(problem.formula))
        self._random = np.random.default_rng(seed)
        self.passes = 0
        self.bytes_read = 0

    def solve(self) -> Solution:
        """Read the data once."""
        return self._read("")

    def refine(self, last: Solution, reason: str) -> Solution:
        """Read it again, expanding every row at the last estimate."""
        self._learner.guide = last.loss
        self._learner = replace(self._learner.fork(), is_pinned=True, drift=0.0, threshold=0.0, prior_rows=0)
        solution = self._read(reason)
        if solution.tally.rows != last.tally.rows:
            raise changed(self._problem.name)
        return solution

    def _read(self, reason: str) -> Solution:
        learner, plan = self._learner, self._plan
        self.passes += 1
        self._observer.pass_began(self.passes, self._problem.rows, reason)
        queue = Queue(shuffled(self._problem.chunks, self._seed))
        is_calm = False
        while queue:
            if learner.is_pinned:
                tasks = queue.take(max(queue.rows_taken, 4 * plan.task_rows), plan.task_rows)
            elif not learner.tally.rows:  # The first rows set the centres, which all other tasks must share.
                tasks = queue.take(0, plan.block_rows, plan.opening_lanes)
            elif is_calm or learner.cost.family.is_quadratic:
                growth = _STILL_GROWTH if max(learner.unrest, learner.drift) < _CALM / 5 else _CALM_GROWTH
                tasks = queue.take(growth * queue.rows_taken, min(plan.task_rows, queue.rows_taken // 16))
            else:
                tasks = queue.take(_RESTLESS_GROWTH * queue.rows_taken, plan.block_rows, plan.lanes)
            self._run(tasks)
            is_calm = learner.unrest < _CALM
        self.bytes_read += learner.tally.meter.bytes_read
        self._problem.check_fittable(learner.tally)
        solution = finish(learner)
        self._observer.estimated(learner.layout, solution.loss.point)
        return solution

    def _run(self, tasks: list[Task]) -> None:
        learner = self._learner
        learner.unrest = 0.0
        at_once = self._plan.room.admit(min(tasks[0].lanes, len(tasks[0].chunks)), learner.layout)
        growth = sum(task.rows for task in tasks) / learner.tally.rows if learner.tally.rows else 0
        forked = replace(learner.fork(), foresight=max(1.0, min(growth, _STILL_GROWTH) * 0.6))
        briefing = _Briefing(forked, self._plan.block_rows, (self._seed, self.passes), self._observer, len(tasks) == 1)
        results = self._executor.map(_learn, briefing, tasks, at_once)
        for task in tasks:
            learner.merge(next(results))
            self._observer.rows_read(task.number, task.rows)
            if learner.is_crowded or task is tasks[-1]:
                learner.settle(self._random)
        if learner.tally.rows and not learner.is_pinned:
            self._observer.estimated(learner.layout, learner.theta)
