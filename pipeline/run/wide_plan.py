"""Sizes for a wide fit, whose memory grows with its coefficients and not with their square."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitonce.pipeline.curvature import CURVATURES
from fitonce.pipeline.curvature.hybrid import Hybrid
from fitonce.pipeline.formula.terms import used_columns
from fitonce.pipeline.run.budget import Budget
from fitonce.pipeline.run.plan import ENTRY_BYTES, Cuts, Footprint, Reserved, Room, Sizes, Wide, held_bytes
from fitonce.pipeline.run.problem import Problem
from fitonce.pipeline.run.tree import most_waiting
from fitonce.storage.memory.stream import WINDOW_CHUNKS, StreamChunk
from fitonce.storage.units import MIB

MOST_FULL = 5000  # Coefficients. Beyond it a whole Hessian takes minutes to factor, whatever the budget.
TASK_BLOCKS = 2  # The most that a task which only reads sends back.
OPENING_BLOCKS = 16  # Of `keep_rows` rows, that are learned in turn at least.
MOST_GROWTH = 0.25  # A later round's rows, as a share of all before it.
TASK_LANES = 4  # The most in such a round.
TASK_SHARE = 0.5  # Of `keep_rows`, the rows that a task fits together.
_MOST_SPILL_BYTES = 2048 * MIB
_FEW_TASKS, _MOST_TASKS, _ROWS_PER_COEFFICIENT = 64, 4096, 16  # In a later pass.
_KEPT_BYTES = 192 * MIB  # With all that fitting them takes.
_CURVATURE_BYTES = 128 * MIB
_BLOCK_BYTES = 64 * MIB
_MOST_BLOCK_ROWS = 1 << 17
_LANE_BYTES, _MOST_LANES = 96 * MIB, 16
_FEWEST_KEEP_ROWS = 100
_CELL_BYTES = 64  # In a vocabulary, while that grows.
_LEARNING_BYTES = 48  # For each coefficient: θ, the slope and the diagonal, and copies of them.
_DESCENT_BYTES = 20  # More in later passes, for the point, the trial and the sums there,
_STEP_BYTES = 36  # and between them for the copies that a step makes.
_SENT_BYTES = 36  # A task's sums, and those on their way.
_START_BYTES = 24  # The index of the round's start. Its sums take the place of the copies that a block's fit makes.
_TASK_LEARNING_BYTES = 72  # In a task: θ, the slope and the diagonal, of all rows and of its own, and copies.
_PAIR_BYTES = 16 << 20
_LEAST_PAIRS, _MOST_PAIRS = 4, 200


def pair_bytes(size: int) -> int:
    """The most that L-BFGS's pairs take, for so many coefficients."""
    return min(max(_PAIR_BYTES, 8 * size * _LEAST_PAIRS), 8 * size * _MOST_PAIRS)


def task_blocks(blocks: float) -> float:
    """In a round of so many. Tasks grow in length as in number, since each costs the coordinator what a block does."""
    return math.sqrt(max(blocks, 1))


def gradient_tasks(rows: int, size: int) -> int:
    """Of a later pass. Each is sent θ and sends back a gradient, so there are more only if they are long."""
    return min(max(rows // (_ROWS_PER_COEFFICIENT * size), _FEW_TASKS), _MOST_TASKS)


def spill_bytes(problem: Problem) -> float:
    formula = problem.formula
    code = 12 if any(term.numeric for term in formula.coded_terms) else 4
    row_bytes = 8 * (1 + len(formula.numeric_terms)) + code * len(formula.coded_terms) + 12 * problem.entries
    return problem.rows * row_bytes


def is_long(problem: Problem) -> bool:
    """Whether it has too many rows for the coordinator to learn. Then the tasks do, and keep the rows to themselves."""
    return not problem.is_stream and spill_bytes(problem) > _MOST_SPILL_BYTES


@dataclass(frozen=True)
class Learning:
    """What the rounds take whose tasks learn."""

    curvature: int  # Beside its part for each coefficient.
    task: int  # Its kept rows.
    each: float  # For each coefficient that a task has,
    most: float  # which are at most so many.


@dataclass(frozen=True)
class WideFootprint(Footprint):
    """`samples` holds the kept rows and the curvature."""

    own: float = 0.0  # For each coefficient, at the coordinator,
    sent: float = 0.0  # in each task,
    shipped: float = 0.0  # and more there if that is in another process.
    sketch: int = 0  # If it sweeps again: the bytes of the curvature that a step makes of its sample.
    rows: int = 0
    learning: Learning | None = None  # Unless all rows are learned in turn.

    @staticmethod
    def matrix(columns: int) -> int:
        return _CELL_BYTES * columns

    def task(self, lanes: int, columns: Sequence[int]) -> int:
        return max(self._reading_task(sum(columns)), self._learning_task(lanes, sum(columns)))

    def _reading_task(self, size: int) -> int:
        own = self.held + self.block + self.lane + int(self.sent * size)
        return own + self.block + int(self.shipped * size) if self.travels else own

    def _learning_task(self, lanes: int, size: int) -> int:
        if not (learning := self.learning):
            return 0
        own = self.held + self.block + min(lanes, TASK_LANES) * self.lane + learning.task + self._part(size)
        return own + learning.curvature + int(self.own * size) if self.travels else own

    def _part(self, size: int) -> int:
        assert self.learning
        return self.learning.curvature + int(self.learning.each * min(size, self.learning.most))

    def needed(self, tasks: int, lanes: int, columns: Sequence[int]) -> int:
        size, kept = sum(columns), sum(self.samples)
        reading = max(tasks, 1) * self._reading_task(size)
        first = kept + (lanes - 1) * self.lane + reading - max(tasks, 1) * int(self.sent * size)
        if self.learning:
            running = max(tasks, 1) * self._learning_task(lanes, size) + self.waiting * self._part(size) // 2
            first = max(first, self.learning.curvature + _START_BYTES * size + running)
        reading += most_waiting(gradient_tasks(self.rows, max(size, 1))) * int(self.sent * size) // 2
        # In a later pass the sample is only held, and it is worked on once no task runs.
        later = max((kept + self.sketch) // 2 + reading, kept + self.sketch + _STEP_BYTES * size)
        later += _DESCENT_BYTES * size + pair_bytes(size)
        return self.stream + 3 * self.held + int(self.own * size) + max(first, later if self.sketch else 0)


def without_learning(room: Room | Reserved) -> Room | Reserved:
    """For tasks that only read or sum, of which more may fit."""
    if isinstance(room, Room) and isinstance(room.footprint, WideFootprint):
        return replace(room, footprint=replace(room.footprint, learning=None))
    return room


def choose_wide(
    problem: Problem,
    budget: Budget,
    keep_rows: int | None,
    curvature: str,
    sweeps_again: bool,
    capacity: int | None = None,
) -> Wide:
    """The budget sets the default of `keep_rows`, and that of how much the curvature holds."""
    formula, width, kind = problem.formula, problem.cost.family.width, CURVATURES[curvature]
    dense, cells = 1 + len(formula.numeric_terms), len(formula.coded_terms) + problem.entries
    held = held_bytes(problem)
    spare = budget.memory - budget.baseline - 5 * held if budget.is_stated else math.inf
    # Levels yet to be found may need half of it.
    share = 4 if formula.categorical_terms else 3
    capacity = capacity or kind.capacity_for(dense, width, max(MIB, min(_CURVATURE_BYTES, spare / (2 * share))))
    fixed, each = kind.bytes_for(capacity, width)
    values = 8 if any(term.numeric for term in formula.coded_terms) else 0
    kept_bytes = int(
        24 * dense + (28 + 3 * values) * cells + 16 * problem.entries + 32 * width * width + 100 * width + 150
    )
    keep_rows = max(keep_rows or int(min(_KEPT_BYTES, spare / share) / kept_bytes), _FEWEST_KEEP_ROWS)
    read_bytes = int(8 * len(used_columns(formula.factors)) + 8 * dense + (16 + values) * cells + 100)
    read_bytes += int(ENTRY_BYTES * problem.entries)
    block_rows = int(
        np.clip(min(_BLOCK_BYTES, spare / 10) / read_bytes, 256, min(_MOST_BLOCK_ROWS, max(256, keep_rows)))
    )
    lane = problem.open_bytes
    lanes = min(_MOST_LANES, len(problem.chunks), 1 + _LANE_BYTES // problem.chunk_memory)
    lanes = max(1, min(lanes, int(min(spare / 8, _LANE_BYTES) // max(lane, 1)))) if spare < 8 * _LANE_BYTES else lanes
    cuts, stream = Cuts(block_rows, block_rows // 2, lanes, 1), 0
    if isinstance(chunk := problem.chunks[0], StreamChunk):
        cuts, stream, lane = Cuts(block_rows, 1, WINDOW_CHUNKS, 1), 2 * chunk.window_bytes, 0
    travels, vocabulary = budget.processes > 0, _CELL_BYTES / width
    footprint = WideFootprint(
        (min(keep_rows, problem.rows) * kept_bytes + fixed,),
        min(block_rows, problem.rows) * read_bytes,
        lane,
        travels,
        stream,
        held,
        own=vocabulary + each + _LEARNING_BYTES,
        rows=problem.rows,
    )
    if is_long(problem):
        blocks = MOST_GROWTH * problem.rows / keep_rows  # In the last round.
        # A task's rows bring about one cell each at most, unless the curvature couples all columns.
        most = math.inf if each else width * (capacity + keep_rows * task_blocks(blocks))
        rows_bytes = int(TASK_SHARE * keep_rows * kept_bytes)
        learning = Learning(fixed, rows_bytes, vocabulary + 2 * each + _TASK_LEARNING_BYTES, most)
        footprint = replace(footprint, learning=learning, waiting=most_waiting(math.ceil(blocks / task_blocks(blocks))))
    if sweeps_again:
        sketch, _ = Hybrid.bytes_for(capacity, width)
        footprint = replace(footprint, sent=_SENT_BYTES, shipped=2 * (vocabulary + 12), sketch=sketch)
    return Wide(curvature, capacity, Sizes(keep_rows, cuts, footprint))
