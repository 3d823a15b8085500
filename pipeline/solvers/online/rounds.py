"""An online pass as rounds of tasks. The rounds depend on the data, the seed and the kept sample's size alone."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fitonce.pipeline.run.plan import USUAL_TASK_ROWS
from fitonce.pipeline.run.problem import Solution
from fitonce.pipeline.run.protocol import Joiner, Pass, Round, Starter
from fitonce.pipeline.run.scan import Cursor, Scan, Task, worthwhile_rows
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.online.accumulation import LEAST_ROWS, AccumulationPlan
from fitonce.pipeline.solvers.online.learner import SMALL_DRIFT, Contribution, DenseLearner, joined
from fitonce.pipeline.solvers.online.reservoir import Reservoir
from fitonce.pipeline.solvers.online.task import OnlineWork, Request
from fitonce.pipeline.solvers.online.task_learner import TaskLearner

# A round's rows, as a multiple of all rows before it. Each round ends with the threads waiting on the coordinator.
_MIXING_GROWTH, _CALM_GROWTH, _STILL_GROWTH = 0.25, 1, 4
_MANY_ROWS, _FEW_LANES = 400_000, 4
# From so many rows on, the end of a round costs a large cluster seconds. One round may then take all that is left,
LEAP_ROWS = 1 << 26
_LEAP_GAP = 1e-4  # if it adds no more than about this to the gap.
_SMALL_PART = 1024  # One in so many rows may make a round, however few came before them.


def extend_curve(curve: list[list[float]], rows: float, deviance: float) -> None:
    """The last point is always the latest, and the others are a tenth apart."""
    if len(curve) > 1 and curve[-1][0] < 1.1 * curve[-2][0]:
        curve.pop()
    curve.append([rows, deviance])


@dataclass
class OnlineState:
    learner: DenseLearner
    random: np.random.Generator
    round_start: TaskLearner | None = None  # What the tasks of the present round start from.
    last: Solution | None = None  # Of the pass before this one.
    excess_move: float | None = None  # What `DenseLearner.excess_move_since` gave for the last round.
    curve: list[list[float]] = field(default_factory=list)  # As in Solution.
    cursor: Cursor = field(default_factory=Cursor)
    passes: int = 1  # This one included.

    @classmethod
    def initial(cls, fit: Fit) -> "OnlineState":
        kept, problem = Reservoir(fit.keep_rows), fit.problem
        learner = fit.earlier or DenseLearner(problem.cost, fit.new_layout(), kept)
        assert isinstance(learner, DenseLearner)
        learner.keeps_state = fit.keeps_state
        learner.total_rows = 0 if problem.is_stream else fit.earlier_rows + problem.rows
        return cls(learner, np.random.default_rng([fit.seed, fit.earlier_rows] if fit.earlier else fit.seed))


class OnlinePass(Pass):
    def __init__(self, fit: Fit, scan: Scan, state: OnlineState, reason: str) -> None:
        super().__init__(scan, state.cursor)
        self._fit, self._state, self.reason = fit, state, reason

    def next_round(self, next_chunk_rows: int) -> Round:
        learner, cuts, rows = self._state.learner, self.scan.cuts, self.cursor.rows
        if self._may_leap:
            return Round(math.inf, cuts.task_rows)
        if learner.is_pinned:
            task_rows = min(cuts.task_rows, max(rows // 16, USUAL_TASK_ROWS))
            return Round(max(rows, 4 * task_rows), task_rows)
        if not learner.tally.rows:  # The first rows set the centres for all tasks.
            return Round(0, cuts.block_rows, cuts.opening_lanes)
        if learner.heterogeneity < SMALL_DRIFT or not learner.cost.keeps_rows:
            return self._calm_round(next_chunk_rows)
        return self._mixing_round(next_chunk_rows)

    @property
    def _may_leap(self) -> bool:
        """Rows that are expanded a distance d from their last η leave remainders of about d², which the kept rows
        estimate. Their noise adds d⁴ to the gap for each row that a kept one stands for."""
        learner, excess = self._state.learner, self._state.excess_move
        if self.cursor.rows < LEAP_ROWS or not self._is_long or not learner.tally.rows:
            return False
        if learner.is_pinned or not learner.cost.keeps_rows:
            return True
        if excess is None or not self._is_steady:
            return False
        squared_distance = learner.variance(learner.layout.size + excess * learner.rows_seen)
        return squared_distance**2 * learner.total_rows < _LEAP_GAP * learner.kept.size

    @property
    def _is_long(self) -> bool:
        return self.scan.rows >= LEAP_ROWS and not self.scan.stream

    @property
    def _is_steady(self) -> bool:
        return max(self._state.learner.heterogeneity, self._state.learner.drift) < SMALL_DRIFT / 5

    def _mixing_round(self, next_chunk_rows: int) -> Round:
        cursor, cuts = self.cursor, self.scan.cuts
        rows, left = _MIXING_GROWTH * cursor.rows, len(self.scan.chunks) - cursor.chunks
        if cursor.rows < _MANY_ROWS or self.scan.stream or cuts.lanes < _FEW_LANES:
            return Round(rows, cuts.block_rows, cuts.lanes)
        lanes = min(cuts.lanes, max(_FEW_LANES, -(-left // 2)))  # Two tasks at least, to keep a second core busy.
        return Round(max(rows, 1.5 * lanes * next_chunk_rows), cuts.block_rows, lanes)

    def _calm_round(self, next_chunk_rows: int) -> Round:
        learner, cursor, total = self._state.learner, self.cursor, self.scan.rows
        is_large, was_mixed = cursor.rows >= LEAST_ROWS, cursor.lanes > 1
        # Accumulating tasks stay at the round's θ, so rounds are short while that is rough.
        is_rough = is_large and learner.variance(learner.layout.size) > SMALL_DRIFT / 5
        is_still = self._is_steady and not is_rough
        rows = min((_STILL_GROWTH if is_still else _CALM_GROWTH) * cursor.rows, total - cursor.rows)
        if is_still and self._is_long:
            rows = max(rows, total // _SMALL_PART)
        if is_large and (was_mixed or learner.variance(learner.layout.dense_size) > SMALL_DRIFT / 5):
            pair = 2 * next_chunk_rows  # An even number of tasks leaves neither of two cores idle.
            rows = -(-min(3 * cursor.rows // 5, total // 4) // pair) * pair
        task_rows = min(self.scan.cuts.task_rows, max(cursor.rows // 16, rows // 64))
        return Round(rows, max(task_rows, worthwhile_rows(learner.layout.size, rows)))

    def begin_round(self, tasks: list[Task]) -> None:
        learner, cursor, rows = self._state.learner, self.cursor, sum(task.rows for task in tasks)
        # Mixed blocks hide how chunks differ. What a chunk was seen to do to θ fades as the rows outweigh it.
        lasting = (cursor.rows / (cursor.rows + rows)) ** 2 if cursor.tasks > 1 and cursor.rows >= LEAST_ROWS else 0.0
        learner.heterogeneity *= lasting
        learner.has_fitted = False
        most_growth = rows / cursor.rows if cursor.rows and self._is_long else 0
        foresight = 0.6 * min(rows / learner.tally.rows, max(most_growth, _STILL_GROWTH)) if learner.tally.rows else 0
        self._state.round_start = TaskLearner.after(learner)
        self._state.round_start.kept.foresight = max(1.0, foresight)

    def admit(self, lanes: int) -> int | None:
        return self._fit.room.admit(lanes, self._state.learner.layout)

    def work(self, tasks: list[Task]) -> Starter:
        request = self._request(tasks)
        is_endless = self.scan.stream or self._fit.keeps_state  # A state will meet rows that nobody has counted yet.
        plan = AccumulationPlan.of(request.start, None if is_endless else self.scan.rows, self._state.excess_move)
        return partial(OnlineWork, replace(request, plan=plan, may_use_float32=True))

    def _request(self, tasks: list[Task]) -> Request:
        fit, state, start = self._fit, self._state, self._state.round_start
        assert start
        start.layout.most_columns = state.learner.layout.most_columns
        start.layout.most_entries = state.learner.layout.most_entries
        seed = (fit.seed, fit.earlier_rows) if fit.earlier else (fit.seed,)
        return Request(start, (*seed, state.passes), self.scan.observer if len(tasks) == 1 else None)

    def joiner(self) -> Joiner:
        return joined

    def merge(self, part: Contribution) -> None:
        """If there are too many levels, the state is left without the task, and the fit can go on as a wide one."""
        state, learner = self._state, self._state.learner
        trail = learner.tally.trail_of(part.tally)
        learner.merge(part)
        for rows, deviance, weight in trail:
            extend_curve(state.curve, rows, deviance / weight)
        if state.curve and not learner.is_pinned:
            self.scan.observer.validated(state.curve[-1][1])
        if learner.kept.is_crowded and len(self.cursor.round) > 1:
            learner.settle(state.random)

    def end_round(self) -> None:
        state, learner = self._state, self._state.learner
        learner.settle(state.random)
        if state.round_start and state.round_start.prior_rows:
            state.excess_move = learner.excess_move_since(state.round_start)
        state.round_start = None
        if learner.tally.rows and not learner.is_pinned:
            self.scan.observer.estimated(learner.layout, learner.theta)
