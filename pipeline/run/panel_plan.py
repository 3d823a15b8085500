"""Sizes for a fit with a bar in its formula. Its memory grows with the levels, and its rows get what those leave.

Memory is counted in columns, as for any fit. Here one column is what a level of the inner factor takes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fitonce.pipeline.curvature.absorbed.complement import EDGES_PER_LEVEL
from fitonce.pipeline.design.layout import TooManyLevels
from fitonce.pipeline.design.panel_layout import PanelLayout, Places
from fitonce.pipeline.formula.forecast import SPARE_COLUMNS, Forecast, forecast_columns
from fitonce.pipeline.formula.terms import Formula, Term, used_columns
from fitonce.pipeline.numerics.lanes import LANES, in_lanes
from fitonce.pipeline.run.budget import Budget
from fitonce.pipeline.run.plan import Cuts, Footprint, Reserved, Room, Sizes, held_bytes
from fitonce.pipeline.run.problem import Problem
from fitonce.storage.memory.stream import WINDOW_CHUNKS, StreamChunk
from fitonce.storage.source import Source
from fitonce.storage.units import MIB

PIECE_BYTES = 16 * MIB  # Of rows that a task sorts at once. It holds three copies.
LEVEL_BYTES = 88  # Its text and hash, its counts, and its effect at the points of a line search.
_USUAL_TEXT_BYTES = 24
_LEAST_SPILL_BYTES = 16 * MIB
_SPARE_SPILL_BYTES = 32 * MIB  # That a job of a spec asks for.
_BLOCK_BYTES, _MOST_BLOCK_ROWS = 16 * MIB, 1 << 17
_TASK_BLOCKS = 2
_EDGE_BYTES = 40  # With its entries in the factor.
_MATRICES = 16


@dataclass(frozen=True)
class PanelFootprint(Footprint):
    result: int = 0  # The rows that a task hands back.

    @staticmethod
    def matrix(columns: int) -> int:
        return LEVEL_BYTES * columns

    def task(self, lanes: int, columns: Sequence[int]) -> int:
        return self.held + self.block + self.lane + self.result * (3 if self.travels else 1)

    def needed(self, tasks: int, lanes: int, columns: Sequence[int]) -> int:
        reading, sorting = max(tasks, 1) * self.task(lanes, columns) + self.result, max(tasks, 1) * 4 * PIECE_BYTES
        return self.stream + 3 * self.held + _LEAST_SPILL_BYTES + self.matrix(sum(columns)) + max(reading, sorting)


def choose_panel(problem: Problem, budget: Budget) -> Sizes:
    formula = problem.formula
    row_bytes = Places.of(formula).row_bytes + 8 * len(formula.groupings)
    read_bytes = 8 * len(used_columns(formula.factors)) + 8 * len(formula.terms) + 32 * len(formula.groupings) + 64
    block_rows = max(256, min(_MOST_BLOCK_ROWS, _BLOCK_BYTES // row_bytes))
    # A task holds its rows until it ends. The coordinator reads any chunk that is too long for that.
    affordable = max(_TASK_BLOCKS * block_rows, min(budget.memory - budget.baseline, 1024 * MIB) // 8 // row_bytes)
    longest = max((chunk.rows for chunk in problem.chunks if chunk.rows + block_rows <= affordable), default=0)
    task_rows = max(_TASK_BLOCKS * block_rows, longest + block_rows)
    cuts, stream, lane = Cuts(block_rows, block_rows // 2, 1, 1), 0, problem.open_bytes
    if isinstance(chunk := problem.chunks[0], StreamChunk):
        cuts, stream, lane = Cuts(block_rows, 1, WINDOW_CHUNKS, 1), 2 * chunk.window_bytes, 0
    block, result = min(block_rows, problem.rows) * read_bytes, min(task_rows, problem.rows) * row_bytes
    footprint = PanelFootprint((), block, lane, budget.processes > 0, stream, held_bytes(problem), result=result)
    return Sizes(0, cuts, footprint, task_rows)


def least_columns(layout: PanelLayout, tasks: int = 2) -> int:
    effects, counts = layout.formula.effects, list(map(len, layout.levels))
    terms = [count * len(effect.terms) for count, effect in zip(counts, effects, strict=False)]
    text = sum(levels.nbytes for levels in layout.levels) - _USUAL_TEXT_BYTES * sum(counts)
    levels = sum(terms) + sum(counts[len(effects) :]) + 2 * max(text, 0) // LEVEL_BYTES
    outer = sum(terms) - (terms[counts.index(max(counts[: len(effects)]))] if effects else 0)
    return _columns(levels, outer, layout.size, tasks)


def forecast_panel(formula: Formula, source: Source) -> Forecast:
    """The columns that it is seen and is likely to need."""
    terms = (
        *(term for effect in formula.effects for term in effect.terms),
        *map(Term, formula.groupings[len(formula.effects) :]),
    )
    own, found = (forecast_columns(replace(formula, terms=each), source) for each in (formula.terms, terms))
    outer = max(0, found.border - SPARE_COLUMNS) if len(terms) > 1 else 0
    likely = _columns(found.likely_if_wide, 2 * outer, own.likely) + _SPARE_SPILL_BYTES // LEVEL_BYTES
    return Forecast(_columns(found.seen, 0, own.seen), likely, likely, found.widest)


def _columns(levels: int, outer: int, covariates: int, tasks: int = 2) -> int:
    """Of so many levels in all, of which `outer` are not the largest factor's."""
    tables = in_lanes(covariates + 1) * (3 + tasks) + LANES * (4 + tasks)
    outer_bytes = outer * (8 * tables + EDGES_PER_LEVEL * _EDGE_BYTES)
    return levels + (outer_bytes + 8 * _MATRICES * covariates**2) // LEVEL_BYTES


class Allowance(NamedTuple):
    tasks: int | None  # At once.
    spill_bytes: float


def allowance(room: Room | Reserved, layout: PanelLayout) -> Allowance:
    """Raises TooManyLevels if nothing is left."""
    columns = least_columns(layout)
    if isinstance(room, Reserved):
        tasks, most, cap = None, room.columns, math.inf
    else:
        tasks = room.tasks_at_once(1, columns)
        while tasks > 2 and room.needed(tasks, 1, least_columns(layout, tasks)) > room.budget.memory:
            tasks -= 1
        columns = least_columns(layout, max(tasks, 2))
        most, cap = room.most_columns(tasks, 1), math.inf if room.budget.is_stated else room.budget.memory // 4
    if columns > most:
        names = ["^".join(key.name for key in keys) for keys in layout.formula.groupings]
        found = [f"{name} has at least {len(own):,} levels" for name, own in zip(names, layout.levels, strict=True)]
        raise TooManyLevels(
            f"{', '.join([*found, f'there are {layout.size - 1:,} other columns'])}, and the memory budget has no room "
            "for them. Raise `memory=`."
        )
    return Allowance(tasks, min(cap, _LEAST_SPILL_BYTES + LEVEL_BYTES * (most - columns)))
