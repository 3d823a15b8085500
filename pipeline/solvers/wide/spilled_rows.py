"""A copy of a wide fit's encoded rows, so that all its work after the first pass needs no second read."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fitonce.pipeline.design.bags import Bags
from fitonce.pipeline.design.encoder import Encoder
from fitonce.pipeline.design.matrix import ClassDesign, Design, Rows
from fitonce.pipeline.design.wide_layout import WideLayout
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.numerics.arrays import Floats
from fitonce.pipeline.run.problem import Problem
from fitonce.pipeline.run.protocol import Passes, SumPass
from fitonce.pipeline.run.scan import Nearby, Scan, Task
from fitonce.pipeline.run.wide_plan import TASK_BLOCKS, spill_bytes
from fitonce.storage.files.spill import SMALL_ROOM, NoDiskSpace, Spill, Spilled, affordable_bytes
from fitonce.storage.source import Batch, Meter

_REASON = "Copying the rows to the temporary folder, to refine the fit there."


@dataclass(frozen=True)
class SpilledRows:
    """Some rows in the learner's columns. To the loop it is a chunk, which yields itself as its one batch."""

    dense: list[Spilled]
    centres: Floats
    width: int
    cells: list[Spilled]  # The codes and values, and then any bags.
    target: Spilled
    weight: Spilled | None  # None for ones,
    offset: Spilled | None  # and here for zeros.

    file, memory, read_ahead, stored_bytes = "the spill", 0, 0, 0

    @classmethod
    def of(cls, rows: Rows, spill: Spill) -> "SpilledRows":
        design, bags = rows.design, rows.design.bags
        cells = design.codes, design.values, *((bags.starts, bags.columns, bags.values) if bags else ())
        weight = None if (rows.weight == 1).all() else spill.put(rows.weight)
        offset = spill.put(rows.offset) if rows.offset.any() else None
        dense, width = [spill.put(column.copy()) for column in design.dense], getattr(design, "width", 1)
        return cls(dense, design.centres, width, list(map(spill.put, cells)), spill.put(rows.target), weight, offset)

    @property
    def rows(self) -> int:
        return int(self.target.shape[0])

    def load(self) -> Rows:
        codes, values, *bag = (array.load() for array in self.cells)
        parts, bags = (
            (tuple(array.load() for array in self.dense), self.centres, codes, values),
            Bags(*bag) if bag else None,
        )
        design = ClassDesign(*parts, self.width, bags=bags) if self.width > 1 else Design(*parts, bags=bags)
        weight = self.weight.load() if self.weight else np.ones(self.rows)
        return Rows(design, self.target.load(), weight, self.offset.load() if self.offset else np.zeros(self.rows))

    def read(self, batch_rows: int, meter: Meter) -> Iterator[Any]:
        yield self

    def is_visible(self) -> bool:
        return True

    def bounds(self, column: str) -> None:
        return None


def rows_of(batch: Batch | SpilledRows, encoder: Encoder) -> Rows | None:
    """In a pass over either the source or the spill."""
    return batch.load() if isinstance(batch, SpilledRows) else encoder.framed(batch)[1]


@dataclass
class RowsCopy:
    """It is given up as soon as all the rows are foreseen to outgrow their share of the temporary folder."""

    parts: list[SpilledRows] = field(default_factory=list)
    lacking: int = 0  # The scan's first chunks, which were read before the model became wide. Of long data, all.
    is_given_up: bool = False
    spill: Spill = field(default_factory=lambda: Spill(SMALL_ROOM))

    @classmethod
    def deferred(cls, problem: Problem) -> "RowsCopy | None":
        """One that is made after the first pass, if there is room."""
        return cls(lacking=len(problem.chunks)) if spill_bytes(problem) <= affordable_bytes(0) else None

    def add(self, rows: Rows, share_read: float) -> None:
        if self.is_given_up:
            return
        try:
            self.parts.append(SpilledRows.of(rows, self.spill))
            written = self.spill.written
            self.is_given_up = written > 0 and written / share_read > affordable_bytes(written)
        except NoDiskSpace:
            self.is_given_up = True
        if self.is_given_up:
            self.parts = []

    def completed(self, layout: WideLayout, family: Family, scan: Scan) -> Passes[None]:
        """By reading the chunks that it lacks, which counts as a pass only if they are all."""
        if self.lacking and not self.is_given_up:
            more, lacking = RowsCopy(spill=self.spill), replace(scan, chunks=scan.chunks[: self.lacking])

            def add(parts: list[Rows]) -> None:
                for rows in parts:
                    more.add(rows, 1.0)

            reading = SumPass(lacking, partial(_Encoding, layout.unbounded(), family), add, scan.cuts.task_rows)
            reading.most_task_rows = TASK_BLOCKS * scan.cuts.block_rows
            reading.cursor.has_begun, reading.reason = self.lacking < len(scan.chunks), _REASON
            yield reading
            self.parts, self.lacking, self.is_given_up = more.parts + self.parts, 0, more.is_given_up

    def scan(self, like: Scan) -> Scan | None:
        return None if self.is_given_up else sweep_of(self.parts, like)


def sweep_of(parts: list[SpilledRows], like: Scan) -> Scan:
    return replace(like, chunks=parts, executor=Nearby(like.executor), stream=None)


class _Encoding:
    def __init__(self, layout: WideLayout, family: Family, task: Task, meter: Meter) -> None:
        self._encoder = Encoder(layout, family, meter)

    def add(self, batches: list[Batch]) -> list[Rows]:
        return [rows for _, rows in map(self._encoder.framed, batches) if rows is not None]

    def finish(self) -> list[Rows]:
        return []
