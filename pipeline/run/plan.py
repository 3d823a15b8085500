"""Sizes for a fit, and whether they fit the memory budget.

Everything that shapes the answer (the kept sample, blocks, tasks, lanes) follows from the data and `keep_rows`
alone. The budget sets the default of `keep_rows`, the tasks that run at once, and the most coefficients allowed.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import NamedTuple

from fitonce.pipeline.design.cost import Cost
from fitonce.pipeline.design.held_rows import HELD_BYTES
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.tangent import Tangents
from fitonce.pipeline.formula.terms import Formula, used_columns
from fitonce.pipeline.run.budget import Budget
from fitonce.pipeline.run.problem import Problem
from fitonce.pipeline.run.tree import most_waiting
from fitonce.storage.errors import InputError
from fitonce.storage.memory.stream import WINDOW_CHUNKS, StreamChunk
from fitonce.storage.units import MIB, format_size

_MOST_COLUMNS = (1 << 31) - 2
_SAMPLE_BYTES = 16 * MIB
_MOST_SAMPLES = 4  # Of the usual size, which the models of one job share.
_KEPT_PER_COLUMN = 32  # Rows for each numeric term, where that is more.
_BLOCK_BYTES = 64 * MIB
_MOST_BLOCK_ROWS = 1 << 17
USUAL_TASK_ROWS = 4 * _MOST_BLOCK_ROWS
_MOST_LANES = 16
_MOST_TASKS = 10_000  # In a calm pass. Each costs the scheduler and the coordinator about a millisecond.
_OPENING_ROWS = 1 << 20
_TASKS_PER_WINDOW = 4
_GRADIENT_COPIES = 5
_LEAST_DEFAULT_KEEP_ROWS = 1000
_FEWEST_KEEP_ROWS = 100  # From fewer, the estimated gap cannot be trusted.
_ROOM_FOR_LEVELS = 100  # Cells yet to be found, which a budget must hold before it is spent on more threads.


class _Copies(NamedTuple):
    """Of an array that each fit has: how many every fit holds, and how many more the one at work."""

    held: int
    working: int

    def of(self, sizes: Sequence[int]) -> int:
        return self.held * sum(sizes) + self.working * max(sizes)


_WORKING_BYTES = 160  # For each row being fitted: predictors, terms and priorities.
ENTRY_BYTES = 72  # For each token or sparse entry, while it is coded and multiplied.
_SAMPLES = _Copies(3, 3)  # Up to three samples' worth is pooled, and then joined.
_MATRICES = _Copies(6, 2)  # Of coefficients by coefficients, at the coordinator during a pass.
_MATRICES_PER_TASK = _Copies(5, 3)
_UNRETURNED_BYTES = 48 * MIB
_MATRICES_ON_THE_WAY = 4
_MATRICES_PER_RESULT = 2
_MATRICES_PER_FOLD = 0.3  # As a share of the usual ones.
_MATRICES_TO_FINISH = 13  # For the last solve and the covariance, when no task runs.


@dataclass(frozen=True)
class Footprint:
    """The bytes of resident memory that the parts of a scan take, the loaded libraries aside."""

    samples: tuple[int, ...]  # The kept rows of each fit that the scan serves.
    block: int
    lane: int
    travels: bool  # Whether tasks and results pass between processes, and so are in both for a while.
    stream: int = 0  # The windows of a stream that are at hand.
    held: int = 0  # The held-out rows.
    matrices: float = 1.0  # Times the usual ones, since some errors need sums of their own.
    waiting: int = 0  # The results that wait to be joined, in a long round.

    @staticmethod
    def matrix(columns: int) -> int:
        """What stands for the Hessian or the covariance, and sets the size of a model."""
        return 8 * columns**2

    def task(self, lanes: int, columns: Sequence[int]) -> int:
        matrices = [int(8 * self.matrices * count**2) for count in columns]
        own = self.held + self.block + lanes * self.lane + sum(self.samples) + _MATRICES_PER_TASK.of(matrices)
        return own + sum(self.samples) + _MATRICES_ON_THE_WAY * sum(matrices) if self.travels else own

    def needed(self, tasks: int, lanes: int, columns: Sequence[int]) -> int:
        """With so many columns in each fit. The fits take turns, so only the largest one's working copies count."""
        matrices = [int(8 * self.matrices * count**2) for count in columns]
        held = self.stream + 3 * self.held + _SAMPLES.of(self.samples) + _MATRICES.of(matrices)
        waiting = self.waiting * (self.held + _MATRICES_PER_RESULT * sum(matrices))
        # As measured: when several threads read, Arrow's allocator holds on to some of the blocks that they have freed.
        unreturned = min(_UNRETURNED_BYTES, 2 * self.block) + tasks * self.block // 8
        running = tasks * self.task(lanes, columns) + waiting + (unreturned if tasks > 1 else 0)
        return held + max(running, _MATRICES_TO_FINISH * max(matrices))


@dataclass(frozen=True)
class Room:
    """A budget that one fit has to itself. It gives up threads as levels are found, to hold more columns."""

    budget: Budget
    footprint: Footprint
    limit: int = _MOST_COLUMNS  # Whatever the budget.
    may_border: bool = False  # Whether the fit makes no whole matrix but its covariance.

    def needed(self, tasks: int, lanes: int, columns: int) -> int:
        counted = tasks if self.budget.has_own_threads else 0
        return self.budget.baseline + self.footprint.needed(counted, lanes, [columns])

    def tasks_at_once(self, lanes: int, columns: int) -> int:
        """How many of the threads can be busy, with space left for some more levels. At least one."""
        tasks = self.budget.threads
        while tasks > 1 and self.needed(tasks, lanes, columns + columns // 4) > self.budget.memory:
            tasks -= 1
        return tasks

    def most_columns(self, tasks: int, lanes: int) -> int:
        return bisect(range(1, self.limit + 1), self.budget.memory, key=partial(self.needed, tasks, lanes))

    def admit(self, lanes: int, layout: Layout) -> int | None:
        """Before a round: bound the layout's growth, and say how many tasks may run at once if not all threads."""
        whole = replace(self, limit=_MOST_COLUMNS)
        if layout.centres is None:  # The first task runs alone, while the coordinator holds nothing yet.
            tasks, spare = 1, self.budget.memory - self.budget.baseline
            alone = bisect(
                range(1, _MOST_COLUMNS + 1), spare, key=lambda columns: self.footprint.task(lanes, [columns])
            )
            most = min(whole.most_columns(1, 1), alone if self.budget.has_own_threads else _MOST_COLUMNS)
        else:
            columns = math.isqrt(layout.entries) if self.may_border else layout.size
            tasks = self.tasks_at_once(lanes, columns + _ROOM_FOR_LEVELS if layout.cells else columns)
            most = whole.most_columns(tasks, lanes)
        layout.most_columns = max(layout.size, self.limit if self.may_border else min(most, self.limit))
        layout.most_entries = max(layout.entries, most**2) if self.may_border else math.inf
        return tasks if tasks < self.budget.threads and self.budget.has_own_threads else None


@dataclass(frozen=True)
class Reserved:
    """Room for so many columns, set aside in a budget that other fits share."""

    columns: int
    entries: float = math.inf  # As in Layout.

    def admit(self, lanes: int, layout: Layout) -> None:
        layout.most_columns, layout.most_entries = self.columns, self.entries


@dataclass(frozen=True)
class Cuts:
    """How a pass is cut up."""

    block_rows: int
    task_rows: int
    lanes: int  # Chunks that a task reads side by side, while the data looks sorted.
    opening_lanes: int

    @staticmethod
    def shared(all_cuts: Sequence["Cuts"]) -> "Cuts":
        """For one scan that serves several fits: as finely cut and as well mixed as any of them would be."""
        block_rows, task_rows, lanes, opening_lanes = zip(*map(astuple, all_cuts), strict=True)
        return Cuts(min(block_rows), min(task_rows), max(lanes), max(opening_lanes))


class Sizes(NamedTuple):
    keep_rows: int
    cuts: Cuts
    footprint: Footprint
    most_task_rows: float = math.inf  # As in Pass, if tasks hand back their rows.


class Wide(NamedTuple):
    """A stand-in for the Hessian, how much it holds, and the sizes that go with it."""

    curvature: str
    capacity: int
    sizes: Sizes


@dataclass(frozen=True)
class Plan:
    threads: int
    room: Room


def make_plan(problem: Problem, budget: Budget, sizes: Sizes) -> Plan:
    """For a fit with the budget to itself: fewer threads if that is what fits. Raises InputError if nothing does."""
    room, columns = Room(budget, sizes.footprint), _least_columns(problem)
    if (need := room.needed(1, sizes.cuts.lanes, columns)) > budget.memory:
        kept = min(sizes.keep_rows, problem.rows) if any(sizes.footprint.samples) else 0
        raise _too_small(budget, need, can_keep_fewer=kept > _LEAST_DEFAULT_KEEP_ROWS)
    return Plan(max(budget.processes, room.tasks_at_once(1, columns)), room)


def _least_columns(problem: Problem) -> int:
    numeric = (1 + len(problem.formula.numeric_terms)) * problem.cost.family.width
    return numeric + _ROOM_FOR_LEVELS if problem.formula.categorical_terms else numeric


def _default_sizes(problem: Problem, budget: Budget, is_online: bool) -> Sizes:
    """The fewest kept rows if the usual share does not fit, so that the budget which a refusal names is enough."""
    # Blocks, lanes and copies take some 24 times the sample. Levels yet to be found may need half the budget.
    share = 48 if problem.formula.categorical_terms else 32
    affordable = (budget.memory - budget.baseline - 5 * held_bytes(problem)) // share if budget.is_stated else math.inf
    usual = usual_keep_rows(problem.formula, problem.cost, affordable, problem.entries)

    def fits(sizes: Sizes, tasks: int, lanes: int) -> bool:
        return Room(budget, sizes.footprint).needed(tasks, lanes, _least_columns(problem)) <= budget.memory

    # Fewer kept rows mean smaller blocks. That is worth it where it makes room for a second thread.
    counts = (max(usual * tenths // 10, _LEAST_DEFAULT_KEEP_ROWS) for tenths in range(10, 4, -1))
    choices = [choose_sizes(problem, budget, count, is_online) for count in (counts if budget.is_stated else [usual])]
    as_mixed = (sizes for sizes in choices if sizes.cuts.lanes >= min(2, choices[0].cuts.lanes))
    sizes = next((sizes for sizes in as_mixed if fits(sizes, 2, 1)), choices[0])
    if budget.is_stated and not fits(sizes, 1, sizes.cuts.lanes):
        return choose_sizes(problem, budget, _LEAST_DEFAULT_KEEP_ROWS, is_online)
    return sizes


def choose_sizes(problem: Problem, budget: Budget, keep_rows: int | None, is_online: bool) -> Sizes:
    """The budget only sets the default of `keep_rows`."""
    if keep_rows is None:
        return _default_sizes(problem, budget, is_online)
    formula, rows = problem.formula, problem.rows
    is_sampled = (is_online or bool(formula.folds)) and problem.cost.keeps_rows
    row_bytes = _row_bytes(formula, problem.cost, problem.entries)
    held = held_bytes(problem)
    keep_rows = max(keep_rows, _FEWEST_KEEP_ROWS)
    kept = min(keep_rows, rows) if is_sampled else 0
    code_bytes = 12 if any(term.numeric for term in formula.categorical_terms) else 4
    sample_bytes = kept * (row_bytes - (16 - code_bytes) * len(formula.categorical_terms) + _WORKING_BYTES // 4)

    block_rows = most_block_rows = max(1024, min(_MOST_BLOCK_ROWS, _BLOCK_BYTES // row_bytes))
    lanes = 1
    if is_sampled:
        block_rows = min(most_block_rows, max(keep_rows, min(rows // 32, 4 * keep_rows + 4096), 256))
        lane_bytes = min(max(2 * _SAMPLE_BYTES, 11 * kept * (row_bytes + _WORKING_BYTES // 4)), 12 * _SAMPLE_BYTES)
        lanes = max(1, min(_MOST_LANES, len(problem.chunks), lane_bytes // problem.chunk_memory))
    read_bytes = 8 * len(used_columns(formula.factors)) - 4 * problem.narrow_columns
    block_bytes = min(block_rows, rows) * (read_bytes + row_bytes // 2 + _WORKING_BYTES)
    block_bytes += int(min(block_rows, rows) * problem.entries * ENTRY_BYTES)
    cuts = Cuts(
        block_rows=block_rows,
        task_rows=min(max(USUAL_TASK_ROWS, rows // _MOST_TASKS), rows // 32),
        lanes=lanes,
        opening_lanes=min(lanes, max(2, _opening_rows(rows) * len(problem.chunks) // rows)),
    )
    footprint = Footprint((sample_bytes,), block_bytes, problem.open_bytes, budget.processes > 0)
    footprint = replace(footprint, held=held, matrices=1.0 if problem.cost.errors == "model" else 1.25)
    footprint = replace(footprint, waiting=most_waiting(rows // max(cuts.task_rows, 1)))
    if formula.folds:  # A block is copied fold by fold.
        copy = min(block_rows, rows) * row_bytes
        matrices = footprint.matrices + _MATRICES_PER_FOLD * formula.folds.count
        footprint = replace(footprint, block=block_bytes + copy, matrices=matrices)
    if isinstance(stream := problem.chunks[0], StreamChunk):  # One window is fitted, and the next one gathered.
        cuts = Cuts(block_rows, WINDOW_CHUNKS * stream.piece_rows // _TASKS_PER_WINDOW, WINDOW_CHUNKS, WINDOW_CHUNKS)
        footprint = replace(footprint, stream=2 * stream.window_bytes)
    if not problem.cost.family.is_linear:  # Each row comes with its gradient, in several copies.
        gradient = 8 * len(Tangents(problem.cost.family, formula).start)
        block = block_bytes + min(block_rows, rows) * (2 * row_bytes + _GRADIENT_COPIES * gradient)
        footprint = replace(footprint, samples=(sample_bytes + kept * gradient,), block=block)
    return Sizes(keep_rows, cuts, footprint)


def for_several(sizes: Sizes, problem: Problem, budget: Budget, count: int, foreign: int, is_keep_given: bool) -> Sizes:
    """Of so many fits with these sizes on one scan, which reads `foreign` columns more than each needs."""
    one, (sample,) = sizes.footprint, sizes.footprint.samples
    block = one.block + min(sizes.cuts.block_rows, problem.rows) * (8 * foreign + _WORKING_BYTES * min(count, 8))
    if not problem.cost.keeps_rows:  # Outcomes that share their sums have the numeric columns in one array.
        block += min(sizes.cuts.block_rows, problem.rows) * 8 * (len(problem.formula.numeric_terms) + 6 * foreign)
    every = replace(one, block=block, held=count * one.held, matrices=count * one.matrices)

    def keeping(rows: int) -> Sizes:
        own = sample * min(rows, problem.rows) // min(sizes.keep_rows, problem.rows)
        return Sizes(rows, sizes.cuts, replace(every, samples=(own,) * count))

    rows = sizes.keep_rows
    if not is_keep_given:
        rows = max(_LEAST_DEFAULT_KEEP_ROWS, min(rows, rows * _MOST_SAMPLES // count))
        while rows >= 2 * _LEAST_DEFAULT_KEEP_ROWS:
            room = Room(budget, keeping(rows).footprint)
            if room.needed(min(2, budget.threads), sizes.cuts.lanes, _least_columns(problem)) <= budget.memory:
                break
            rows //= 2
    return keeping(rows)


def _opening_rows(rows: int) -> int:
    """The first task runs alone. It takes all of small data, and else about a quarter, within bounds."""
    return rows if rows <= _OPENING_ROWS else min(max(rows // 4, _OPENING_ROWS // 2), _OPENING_ROWS)


def held_bytes(problem: Problem) -> int:
    formula = problem.formula
    return min(HELD_BYTES, problem.rows * 8 * len(used_columns(formula.factors))) if formula.holdout else 0


def usual_keep_rows(formula: Formula, cost: Cost, most_bytes: float = math.inf, entries: float = 0.0) -> int:
    row_bytes = _row_bytes(formula, cost, entries)
    wanted = min(max(_SAMPLE_BYTES, _KEPT_PER_COLUMN * len(formula.numeric_terms) * row_bytes), 4 * _SAMPLE_BYTES)
    return max(_LEAST_DEFAULT_KEEP_ROWS, int(min(wanted, most_bytes)) // (row_bytes + _WORKING_BYTES // 4))


def _row_bytes(formula: Formula, cost: Cost, entries: float) -> int:
    """Several predictors make a row's curvature a matrix, which is held in a few copies."""
    cells = len(formula.categorical_terms) + math.ceil(entries)
    return 8 * (len(formula.numeric_terms) + 2 * cells + 6 + 3 * (cost.family.width**2 - 1))


def _too_small(budget: Budget, need: int, can_keep_fewer: bool) -> InputError:
    limit = "The memory budget is" if budget.is_stated else "This machine has"
    mends = ["Raise `memory=`" if budget.is_stated else "Use a larger machine"]
    if can_keep_fewer:
        mends.append("keep fewer rows")
    if budget.processes > 1:
        mends.append("use fewer workers")
    return InputError(
        f"{limit} {format_size(budget.memory)}, but this fit needs {math.ceil(need / MIB)} MiB, of which "
        f"{budget.baseline_in_words}. {', '.join(mends)}, or fit fewer columns."
    )
