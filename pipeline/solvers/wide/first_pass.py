"""A wide fit's first pass, as rounds of tasks. The rounds depend on the data, the seed and the sizes alone.

At first the tasks only read, and the coordinator learns from their rows in turn. In long data, once it has seen enough,
each task learns its own rows from the round's start, and hands back their summary.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fitonce.pipeline.design.encoder import Encoder
from fitonce.pipeline.design.matrix import NO_VALUES, Rows
from fitonce.pipeline.design.tally import Tally
from fitonce.pipeline.design.wide_layout import WideLayout
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.numerics.allocator import release_heaps
from fitonce.pipeline.run.protocol import Joiner, Pass, Round, Starter
from fitonce.pipeline.run.scan import Scan, Task
from fitonce.pipeline.run.wide_plan import (
    MOST_GROWTH,
    OPENING_BLOCKS,
    TASK_BLOCKS,
    TASK_LANES,
    TASK_SHARE,
    is_long,
    task_blocks,
    without_learning,
)
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.online.rounds import extend_curve
from fitonce.pipeline.solvers.wide.learner import WideLearner
from fitonce.pipeline.solvers.wide.order import UNEVEN
from fitonce.pipeline.solvers.wide.state import WideState
from fitonce.pipeline.solvers.wide.task_learner import WideTaskLearner
from fitonce.storage.source import Batch, Meter


class Encoded(NamedTuple):
    """A block, in a layout of its own."""

    number: int  # Within its task.
    layout: WideLayout
    rows: Rows | None
    tally: Tally


class _Encoding:
    def __init__(self, blank: WideLayout, family: Family, task: Task, meter: Meter) -> None:
        self._blank, self._family, self._meter, self._blocks = blank, family, meter, 0

    def add(self, batches: list[Batch]) -> Encoded:
        layout, family = self._blank.blank(), self._family
        encoder = Encoder(layout, family, Meter(), keeps_held=True)
        parts = [rows for _, rows in map(encoder.framed, batches) if rows is not None]
        batches.clear()
        rows = Rows.stack(parts) if parts else None
        if rows is not None:
            bare = replace(rows, design=replace(rows.design, codes=rows.design.codes[:0], values=NO_VALUES, bags=None))
            encoder.tally.count(bare, family, layout.width)
            encoder.tally.describe(bare, family, layout, has_moments=False)
        self._blocks += 1
        return Encoded(self._blocks - 1, layout, rows, encoder.tally)

    def finish(self) -> Meter:
        return self._meter


class _Learning:
    def __init__(self, start: WideLearner, task: Task, meter: Meter) -> None:
        self._encoding = _Encoding(start.layout, start.cost.family, task, meter)
        self._learner = WideTaskLearner.after(start, math.ceil(TASK_SHARE * start.keep_rows))

    def add(self, batches: list[Batch]) -> None:
        block = self._encoding.add(batches)
        self._learner.take(block.layout, block.rows, block.tally)

    def finish(self) -> WideLearner:
        self._learner.tally.meter.add_findings(self._encoding.finish())
        return self._learner.finished()


def _joined(parts: list[WideLearner]) -> WideLearner:
    for part in parts[1:]:
        parts[0].include(part)
    return parts[0]


class FirstPass(Pass):
    def __init__(self, fit: Fit, scan: Scan, state: WideState) -> None:
        super().__init__(scan, state.cursor)
        self._fit, self._state, self._learner = fit, state, state.learner
        self._reading_room = without_learning(fit.room)
        self._at_once: int | None = None
        self._copy = state.copy if state.copy and state.copy.lacking < len(scan.chunks) else None
        self._is_in_turn = bool(self._copy) or not is_long(fit.problem)
        self.reason = f"The model is wide: fitting it with the {state.learner.curvature.name} curvature."
        # A round's step overshoots by up to its growth times what the curvature may understate. Below 2 that fades.
        self._growth = min(MOST_GROWTH, 2 / self._learner.most_understatement(fit.problem.entries))

    def next_round(self, next_chunk_rows: int) -> Round:
        keep_rows = self._learner.keep_rows
        if self._opening_left > 0:
            return Round(max(self._opening_left, keep_rows), self.scan.cuts.task_rows, self._lanes)
        rows = min(self._growth * self.cursor.rows, self.scan.rows - self.cursor.rows)
        chunk_rows, lanes = self.scan.rows / len(self.scan.chunks), min(self._lanes, TASK_LANES)
        chunks = max(lanes, round(task_blocks(rows / keep_rows) * keep_rows / chunk_rows))
        tasks = rows / (chunks * chunk_rows)
        tasks = 2 * round(tasks / 2) if tasks >= 1.5 else 1  # An even number leaves neither of two cores idle.
        return Round((tasks - 0.5) * chunks * chunk_rows, math.ceil((chunks - 0.5) * chunk_rows), lanes)

    def begin_round(self, tasks: list[Task]) -> None:
        if self._opening_left <= 0:
            self._learner.absorb_kept()
            self._state.round_start = self._learner.snapshot()
            release_heaps()

    def admit(self, lanes: int) -> int | None:
        room = self._fit.room if self._state.round_start else self._reading_room
        self._at_once = room.admit(self.cursor.lanes, self._learner.layout)
        return self._at_once

    def work(self, tasks: list[Task]) -> Starter:
        start = self._state.round_start
        self.most_task_rows = math.inf if start else TASK_BLOCKS * self.scan.cuts.block_rows
        if start:
            return partial(_Learning, start)
        return partial(_Encoding, self._learner.layout.blank(), self._learner.cost.family)

    def joiner(self) -> Joiner | None:
        return _joined if self._opening_left <= 0 else None

    def merge(self, part: Encoded | Meter | WideLearner) -> None:
        state, learner, summed = self._state, self._learner, self._learner.summed_rows
        if isinstance(part, Meter):
            learner.tally.meter.add_findings(part)
            state.taken = 0
        elif isinstance(part, WideLearner):
            learner.include(part)
        elif part.number >= state.taken:
            rows = learner.take(part.layout, part.rows, part.tally)
            if self._copy and rows is not None:
                self._copy.add(rows, learner.tally.rows_read / self._fit.problem.rows)
            state.taken += 1
        deviance, weight = learner.tally.ahead
        if learner.summed_rows > summed and weight:
            extend_curve(state.curve, learner.summed_rows, deviance / weight)
            self.scan.observer.validated(state.curve[-1][1])

    @property
    def wants_new_round(self) -> bool:
        """Once the opening is over, the chunks prove to need mixing, or the levels leave room for fewer tasks."""
        if self._state.round_start:
            return False
        lanes, layout = self.cursor.lanes, self._learner.layout
        return (
            self._opening_left <= 0 or lanes < self._lanes or self._reading_room.admit(lanes, layout) != self._at_once
        )

    def end_round(self) -> None:
        self._state.end_round()

    @property
    def _opening_left(self) -> float:
        """The rows that are yet to be learned in turn: until a round may have a block for each of two tasks."""
        if self._is_in_turn:
            return math.inf
        tally = self._learner.tally
        rows = max(OPENING_BLOCKS, 2 / self._growth) * self._learner.keep_rows
        return rows - min(tally.rows, tally.rows_read - self._fit.earlier_rows)

    @property
    def _lanes(self) -> int:
        return self.scan.cuts.lanes if self._learner.order.heterogeneity > UNEVEN or self.scan.stream else 1
