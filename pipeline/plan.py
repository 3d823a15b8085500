"""Sizes for a fit, and whether they fit the memory budget.

Everything that shapes the answer (the kept sample, blocks, tasks, lanes) follows from the data and `keep_rows`
alone. The budget sets the default of `keep_rows`, the threads that run, and the most coefficients allowed.
"""

import math
import re
from dataclasses import dataclass

from fitonce.pipeline.formula import used_columns
from fitonce.pipeline.problem import Problem
from fitonce.storage.errors import InputError

MIB = 1 << 20
_SAMPLE_BYTES = 16 * MIB
_BLOCK_BYTES = 32 * MIB
_MOST_BLOCK_ROWS = 1 << 17
_MOST_LANES = 4
_LANE_BYTES = 128 * MIB  # What a task's open chunks may hold together.
_LEAST_KEEP_ROWS = 1000
_ROOM_FOR_LEVELS = 500  # Cells that a budget must hold before it is spent on more threads.

_PROCESS_BYTES = 330 * MIB  # Python, the libraries and the compiler.
_WORKING_BYTES = 160  # Per row of a block: the predictor, the terms and the priorities.
_SAMPLE_COPIES = 5  # Up to three samples are pooled, then joined and thinned.
_MATRICES = 16  # Matrices of coefficients by coefficients, held by the coordinator.
_MATRICES_PER_THREAD = 12


@dataclass(frozen=True)
class Budget:
    """What a fit may use. `processes` counts the workers' own processes; with none, threads run in this one."""

    memory: int
    threads: int
    processes: int = 0
    is_stated: bool = True  # False if `memory` is merely the machine's.
    has_own_threads: bool = True  # False on a cluster that others started, whose memory is not counted.


@dataclass(frozen=True)
class Plan:
    keep_rows: int
    block_rows: int
    task_rows: int
    lanes: int
    threads: int
    most_columns: int


def make_plan(problem: Problem, budget: Budget, keep_rows: int | None, is_online: bool) -> Plan:
    """Choose the sizes, with fewer threads if that is what fits. Raises InputError if nothing does."""
    formula = problem.formula
    terms = len(formula.numeric_terms) + 2 * len(formula.categorical_terms)
    row_bytes = 8 * (terms + 6)
    decoded_row_bytes = 8 * len(used_columns(formula.factors))
    open_bytes = max(chunk.memory for chunk in problem.chunks)
    is_sampled = is_online and not problem.cost.family.is_quadratic
    lanes = max(1, min(_MOST_LANES, len(problem.chunks), _LANE_BYTES // max(open_bytes // 4, 1))) if is_sampled else 1
    baseline = _PROCESS_BYTES * (1 + budget.processes)
    if keep_rows is None:
        share = (budget.memory - baseline) // 24 if budget.is_stated else _SAMPLE_BYTES
        keep_rows = max(_LEAST_KEEP_ROWS, min(_SAMPLE_BYTES, share) // row_bytes)
    kept = min(keep_rows, problem.rows) if is_sampled else 0
    most_block_rows = max(1024, min(_MOST_BLOCK_ROWS, _BLOCK_BYTES // (row_bytes // 2)))
    block_rows = min(most_block_rows, max(keep_rows, problem.rows // 32, 256)) if is_sampled else most_block_rows
    sample_bytes = kept * (row_bytes + _WORKING_BYTES // 4)
    block_bytes = min(block_rows, problem.rows) * (decoded_row_bytes // 2 + row_bytes // 2 + _WORKING_BYTES)

    def fixed_bytes(threads: int) -> int:
        counted = threads if budget.has_own_threads else 0
        return baseline + _SAMPLE_COPIES * sample_bytes + counted * (open_bytes + block_bytes + sample_bytes)

    def matrix_bytes(threads: int) -> int:
        return 8 * (_MATRICES + _MATRICES_PER_THREAD * (threads if budget.has_own_threads else 0))

    def needed(threads: int, cells: int) -> int:
        return fixed_bytes(threads) + matrix_bytes(threads) * (1 + len(formula.numeric_terms) + cells) ** 2

    least_threads = max(1, budget.processes) if budget.has_own_threads else budget.threads
    threads = budget.threads
    while threads > least_threads and needed(threads, _ROOM_FOR_LEVELS * bool(formula.categorical_terms)) > budget.memory:
        threads -= 1
    if (need := needed(threads, 2 * len(formula.categorical_terms))) > budget.memory:
        limit = "The memory budget is" if budget.is_stated else "This machine has"
        mend = "Raise --memory" if budget.is_stated else "Use a larger machine"
        others = [", keep fewer rows"] * (kept > _LEAST_KEEP_ROWS) + [", use fewer workers"] * (budget.processes > 1)
        raise InputError(
            f"{limit} {format_size(budget.memory)}, but this fit needs {math.ceil(need / MIB):,} MiB, of which the "
            f"loaded libraries take {baseline // MIB:,} MiB. {mend}{''.join(others)}, or fit fewer columns."
        )
    most_columns = math.isqrt((budget.memory - fixed_bytes(threads)) // matrix_bytes(threads))
    task_rows = min(4 * most_block_rows, problem.rows // 32)
    return Plan(keep_rows, block_rows, task_rows, lanes, threads, most_columns)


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
