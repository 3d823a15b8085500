"""A wide fit: one pass that learns, and then as many as are asked for that descend on the exact loss.

The batch solver is the same, but goes on until it has converged.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fitonce.pipeline.allocator import release_heaps
from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.design import Rows
from fitonce.pipeline.fit import Fit
from fitonce.pipeline.newton import overflow
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.online.reservoir import Reservoir
from fitonce.pipeline.online.solver import OnlineState, extend_curve
from fitonce.pipeline.passes import GOOD_GAP, MOST_AUTO_PASSES
from fitonce.pipeline.problem import changed
from fitonce.pipeline.scan import Cursor, OutOfTime, Scan, Task
from fitonce.pipeline.wide.balance import Balance
from fitonce.pipeline.wide.block import Block
from fitonce.pipeline.wide.curvatures import CURVATURES
from fitonce.pipeline.wide.descent import Descent
from fitonce.pipeline.wide.learner import EXACT_GAP, Answer, WideLearner
from fitonce.pipeline.wide.reading import Parcel, Request, parcels, read_task
from fitonce.pipeline.wide.sizes import TASK_BLOCKS
from fitonce.pipeline.wide.sweep import Sweep, bend_of
from fitonce.storage.source import Chunk

# A batch's squared distance from the mean target, over the variance within batches. Beyond the first, chunks are mixed.
_UNEVEN, _SORTED = 0.01, 0.1
_SAMPLE_ROWS = 16_384  # Whose curvature sets the length of the descent's first step.
_MOST_PASSES = 1000


@dataclass
class WideState:
    learner: WideLearner
    cursor: Cursor = field(default_factory=Cursor)
    taken: int = 0  # The parcels of the next task that the learner has already.
    passes: int = 1
    bytes_read: int = 0
    seconds: float = 0.0
    curve: list[list[float]] = field(default_factory=list)  # As in Solution.
    targets: list[float] = field(default_factory=lambda: [0.0] * 3)  # Their count, sum, and squares within batches.
    unrest: float = 0.0
    answer: Answer | None = None  # The best so far, once the first pass is done.
    descent: Descent | None = None
    sweep: Sweep | None = None

    @classmethod
    def initial(cls, fit: Fit, narrow: OnlineState | None = None) -> "WideState":
        """Of a fit that begins, or that goes on from where its whole Hessian ran out of room."""
        assert fit.wide
        (member,) = narrow.members.values() if narrow else [None]
        learner = member.learner if member else fit.earlier
        if isinstance(learner, WideLearner):
            return cls(learner)
        learner = learner or Learner(fit.problem.cost, fit.new_layout(), Reservoir(0))
        if member:
            learner.settle(member.random)
        diagonal, dense_size = np.zeros((0, learner.layout.width)), learner.layout.dense_size
        curvature = CURVATURES[fit.wide.curvature](diagonal, dense_size, fit.wide.capacity)
        state = cls(WideLearner.of(learner, curvature, fit.wide.sizes.keep_rows))
        if narrow and member:
            return replace(state, cursor=replace(narrow.cursor, round=[]), curve=member.curve)
        return state

    @property
    def looks_sorted(self) -> bool:
        return self.unrest > _SORTED

    def note_targets(self, target: Floats) -> None:
        count, total, squares = self.targets
        rows, mean = len(target), float(target.mean())
        self.targets = [count + rows, total + rows * mean, squares := squares + rows * float(target.var())]
        if count and mean != total / count:
            distance = (mean - total / count) ** 2 * (count + rows) / (squares or 1e-300)
            self.unrest = max(self.unrest, min(distance, 1e9) - 25 * (1 / rows + 1 / count))


class WideSolver:
    def __init__(self, fit: Fit, scan: Scan, state: WideState) -> None:
        self._fit, self._scan, self._state, self._learner = fit, scan, state, state.learner

    def solve(self) -> Answer:
        state, learner = self._state, self._learner
        if not state.answer:
            self._first_pass()
            self._fit.problem.check_fittable(learner.tally)
            state.answer = learner.answer()
        while state.sweep or self._reason():
            self._descend()
        if state.descent:  # For the rows that a state may yet be given.
            learner.theta, learner.value = state.descent.theta, state.descent.loss
            learner.slope = state.descent.gradient - learner.penalty(len(learner.theta)) * learner.theta
        return state.answer

    def best_so_far(self) -> Answer:
        self._fit.problem.check_fittable(self._learner.tally)
        return self._state.answer or self._learner.answer()

    def _first_pass(self) -> None:
        state, scan = self._state, self._scan
        notice = f"The model is wide: fitting it with the {self._learner.curvature.name} curvature."
        scan.observer.pass_began(1, scan.rows, notice)
        scan.observer.rows_read(-1, state.cursor.rows)
        for window in scan.windows():
            while state.cursor.chunks < len(window.chunks):
                self._read(window.chunks)
            if scan.stream:
                state.cursor.chunks = 0

    def _read(self, chunks: Sequence[Chunk]) -> None:
        """To the end, or until the chunks prove to need mixing."""
        state, cursor, scan, layout = self._state, self._state.cursor, self._scan, self._learner.layout
        lanes = scan.cuts.lanes if state.unrest > _UNEVEN or scan.stream else 1
        if not cursor.round:
            cursor.begin_round(chunks, np.inf, scan.cuts.task_rows, lanes)
        tasks, request = cursor.pending(chunks), (layout.blank(), self._learner.cost.family, scan.pace)
        at_once = self._fit.room.admit(cursor.lanes, layout)
        # A task's rows are held whole, so longer ones are read here, a block at a time.
        is_short = {task.number: task.rows <= TASK_BLOCKS * scan.cuts.block_rows for task in tasks}
        results = scan.executor.map(read_task, request, [task for task in tasks if is_short[task.number]], at_once)
        for task in tasks:
            self._learn(task, next(results) if is_short[task.number] else self._read_here(request, task))
            if cursor.lanes < scan.cuts.lanes and state.unrest > _UNEVEN:
                cursor.round.clear()
                return
            if self._fit.room.admit(cursor.lanes, layout) != at_once:
                return

    def _read_here(self, request: Request, task: Task) -> Iterator[Parcel]:
        for parcel in parcels(request, task):
            yield parcel
            next(self._scan.executor.map(max, 0, [0]))  # An empty task, since it is the executor that stops a fit.

    def _learn(self, task: Task, found: Iterable[Parcel]) -> None:
        state, learner, observer, rows = self._state, self._learner, self._scan.observer, 0
        for number, parcel in enumerate(found):
            rows += parcel.tally.rows_read
            state.bytes_read += parcel.tally.meter.bytes_read
            if number >= state.taken:
                summed = learner.summed_rows
                learner.take(*parcel)
                state.taken += 1
                if parcel.rows is not None:
                    state.note_targets(parcel.rows.target)
                if learner.summed_rows > summed and (ahead := learner.tally.ahead)[1]:
                    extend_curve(state.curve, learner.summed_rows, ahead[0] / ahead[1])
                    observer.validated(state.curve[-1][1])
            if rows == task.rows:
                state.cursor.advance(task)
                state.taken = 0
                observer.rows_read(task.number, task.rows)
            observer.advanced(parcel.tally.meter.bytes_read)
        if rows < task.rows:
            raise OutOfTime

    def _reason(self) -> str:
        """For another pass, if there is any."""
        state, fit, answer = self._state, self._fit, self._state.answer
        assert answer
        if answer.is_exact or (state.descent and state.descent.is_stuck):
            return ""
        if fit.solver == "batch":
            return " " * (state.passes < _MOST_PASSES)
        if fit.passes is not None:
            return f"Pass {state.passes + 1} of {fit.passes}." * (state.passes < fit.passes)
        may_go_on = state.looks_sorted and state.passes < MOST_AUTO_PASSES and not answer.gap <= GOOD_GAP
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
            raise overflow()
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
        if gap <= EXACT_GAP:
            state.answer = Answer(descent.theta, descent.loss, gap, is_exact=True)
        else:
            is_safe = has_moved and not (state.looks_sorted and gap > 1)
            state.answer = Answer(descent.trial if is_safe else descent.theta, gap=gap)
