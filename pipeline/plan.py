"""Sizes for a fit, and whether they fit the memory budget.

Everything that shapes the answer (the kept sample, blocks, tasks, lanes) follows from the data and `keep_rows`
alone. The budget sets the default of `keep_rows`, the tasks that run at once, and the most coefficients allowed.
"""

import math
import re
from bisect import bisect
from dataclasses import dataclass
from functools import partial

from fitonce.pipeline.formula import used_columns
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.problem import Problem
from fitonce.storage.errors import InputError

MIB = 1 << 20
_SAMPLE_BYTES = 16 * MIB
_BLOCK_BYTES = 32 * MIB
_MOST_BLOCK_ROWS = 1 << 17
_MOST_LANES = 16
_OPENING_ROWS = 1 << 20  # The first task runs alone, so it mixes no more chunks than hold about this many rows.
_LEAST_DEFAULT_KEEP_ROWS = 1000
_FEWEST_KEEP_ROWS = 100  # From fewer, the estimated gap cannot be trusted.
_ROOM_FOR_LEVELS = 100  # Cells yet to be found, which a budget must hold before it is spent on more threads.

_PROCESS_BYTES = 300 * MIB  # Python, the libraries and the compiler.
_WORKING_BYTES = 160  # For each row being fitted: predictors, terms and priorities.
_SAMPLE_COPIES = 6  # Up to three samples' worth is pooled, and then joined.
_MATRICES = 8  # Of coefficients by coefficients, held by the coordinator during a pass.
_MATRICES_PER_TASK = 10
_MATRICES_TO_FINISH = 24  # For the last solve and the covariance, when no task runs.


@dataclass(frozen=True)
class Budget:
    memory: int
    threads: int
    processes: int = 0  # Local workers. With none, the threads run in this process.
    is_stated: bool = True  # False if `memory` is merely the machine's.
    has_own_threads: bool = True  # False on a cluster that others started, whose memory is not counted.


@dataclass(frozen=True)
class Room:
    """The memory budget, and the bytes of resident memory that the parts of a fit take."""

    budget: Budget
    fixed: int
    task: int
    lane: int

    def needed(self, tasks: int, lanes: int, columns: int) -> int:
        counted = tasks if self.budget.has_own_threads else 0
        matrix = 8 * columns**2
        reading = _MATRICES * matrix + counted * (self.task + lanes * self.lane + _MATRICES_PER_TASK * matrix)
        return self.fixed + max(reading, _MATRICES_TO_FINISH * matrix)

    def tasks_at_once(self, lanes: int, columns: int) -> int:
        """How many of the threads can be busy, with space left for some more levels. At least one."""
        tasks = self.budget.threads
        while tasks > 1 and self.needed(tasks, lanes, columns + columns // 4) > self.budget.memory:
            tasks -= 1
        return tasks

    def most_columns(self, tasks: int, lanes: int) -> int:
        return bisect(range(1, 1 << 20), self.budget.memory, key=partial(self.needed, tasks, lanes))

    def admit(self, lanes: int, layout: Layout) -> int | None:
        """Before a round: bound the layout's growth, and say how many tasks may run at once if not all threads."""
        tasks = self.tasks_at_once(lanes, layout.size + _ROOM_FOR_LEVELS * bool(layout.cells))
        tasks = 1 if layout.centres is None else tasks  # The first task runs alone.
        layout.most_columns = max(layout.size, self.most_columns(tasks, lanes))
        return tasks if tasks < self.budget.threads and self.budget.has_own_threads else None


@dataclass(frozen=True)
class Plan:
    keep_rows: int
    block_rows: int
    task_rows: int
    lanes: int  # Chunks that a task reads side by side, while the data looks sorted.
    opening_lanes: int
    threads: int
    room: Room


def make_plan(problem: Problem, budget: Budget, keep_rows: int | None, is_online: bool) -> Plan:
    """Choose the sizes, with fewer threads if that is what fits. Raises InputError if nothing does."""
    formula, rows = problem.formula, problem.rows
    is_sampled = is_online and not problem.cost.family.is_quadratic
    row_bytes = 8 * (len(formula.numeric_terms) + 2 * len(formula.categorical_terms) + 6)
    baseline = _PROCESS_BYTES * (1 + budget.processes)
    if keep_rows is None:
        affordable = (budget.memory - baseline) // 32 if budget.is_stated else _SAMPLE_BYTES
        keep_rows = max(_LEAST_DEFAULT_KEEP_ROWS, min(_SAMPLE_BYTES, affordable) // (row_bytes + _WORKING_BYTES // 4))
    keep_rows = max(keep_rows, _FEWEST_KEEP_ROWS)
    kept = min(keep_rows, rows) if is_sampled else 0
    sample_bytes = kept * (row_bytes + _WORKING_BYTES // 4)

    block_rows = most_block_rows = max(1024, min(_MOST_BLOCK_ROWS, _BLOCK_BYTES // row_bytes))
    open_bytes = max(chunk.memory for chunk in problem.chunks)
    lanes = 1
    if is_sampled:
        block_rows = min(most_block_rows, max(keep_rows, min(rows // 32, 4 * keep_rows + 4096), 256))
        lane_bytes = min(max(2 * _SAMPLE_BYTES, 11 * sample_bytes), 12 * _SAMPLE_BYTES)
        lanes = max(1, min(_MOST_LANES, len(problem.chunks), lane_bytes // max(open_bytes, 1)))
    block_bytes = min(block_rows, rows) * (8 * len(used_columns(formula.factors)) + row_bytes // 2 + _WORKING_BYTES)
    room = Room(budget, baseline + _SAMPLE_COPIES * sample_bytes, block_bytes + sample_bytes, open_bytes)
    columns = 1 + len(formula.numeric_terms) + _ROOM_FOR_LEVELS * bool(formula.categorical_terms)
    if (need := room.needed(1, lanes, columns)) > budget.memory:
        raise _too_small(budget, need, baseline, can_keep_fewer=kept > _LEAST_DEFAULT_KEEP_ROWS)
    return Plan(
        keep_rows=keep_rows,
        block_rows=block_rows,
        task_rows=min(4 * _MOST_BLOCK_ROWS, rows // 32),
        lanes=lanes,
        opening_lanes=min(lanes, max(2, _OPENING_ROWS * len(problem.chunks) // rows)),
        threads=max(budget.processes, room.tasks_at_once(1, columns)),
        room=room,
    )


def _too_small(budget: Budget, need: int, baseline: int, can_keep_fewer: bool) -> InputError:
    limit = "The memory budget is" if budget.is_stated else "This machine has"
    mends = ["Raise --memory" if budget.is_stated else "Use a larger machine"]
    mends += ["keep fewer rows"] * can_keep_fewer + ["use fewer workers"] * (budget.processes > 1)
    return InputError(
        f"{limit} {format_size(budget.memory)}, but this fit needs {math.ceil(need / MIB)} MiB, of which the loaded "
        f"libraries take {baseline // MIB} MiB. {', '.join(mends)}, or fit fewer columns."
    )


def parse_size(size: int | str) -> int:
    """Bytes from a number or from text such as `768MiB` or `2 GB`. A bare `2G` is binary, as in SLURM."""
    found = re.fullmatch(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*(?:([kmgt])(ib?|b)?|b)?\s*", str(size).lower())
    if not found:
        raise InputError(f"Cannot read {size!r} as an amount of memory. Write it like 768MiB or 2GB.")
    number, prefix, unit = found.groups()
    return int(float(number) * (1000 if unit == "b" else 1024) ** ("kmgt".index(prefix) + 1 if prefix else 0))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' or size >= 100 else 1}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"
