"""A pass at a fixed θ, spread over the executor: the exact loss, its gradient, and its curvature along a direction."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.design import Rows
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.problem import changed
from fitonce.pipeline.scan import Cursor, OutOfTime, Pace, Scan, Task, one_blas_thread
from fitonce.pipeline.wide.block import Block, bent
from fitonce.pipeline.wide.layout import WideLayout
from fitonce.storage.source import Meter

_TASKS = 64  # In a pass. Each sends back a gradient.


@dataclass
class Sweep:
    """In progress or whole."""

    theta: Floats
    direction: Floats | None = None
    share: float = 0.0  # Of the rows that it brings back as a sample.
    rows: int = 0
    loss: float = 0.0
    bend: float = 0.0
    gradient: Floats = field(default_factory=lambda: np.zeros(0))
    sample: list[Rows] = field(default_factory=list)
    cursor: Cursor = field(default_factory=Cursor)

    def run(self, layout: WideLayout, family: Family, scan: Scan, at_once: int | None = None) -> Iterator[int]:
        """Read what is left. Yields the bytes of each task, once the sweep holds it."""
        if not self.cursor.round:
            self.cursor.begin_round(scan.chunks, scan.rows, max(scan.cuts.task_rows, scan.rows // _TASKS))
        request = _Request(layout.unbounded(), family, self.theta, self.direction, self.share, scan.pace)
        tasks = self.cursor.pending(scan.chunks)
        for task, (part, rows_read, bytes_read) in zip(
            tasks, scan.executor.map(_sum, request, tasks, at_once), strict=True
        ):
            if rows_read < task.rows:
                raise OutOfTime
            self.rows, self.loss, self.bend = self.rows + part.rows, self.loss + part.loss, self.bend + part.bend
            if part.gradient.size:
                self.gradient = part.gradient + (self.gradient if self.gradient.size else 0.0)
            self.sample += part.sample
            self.cursor.advance(task)
            scan.observer.rows_read(task.number, task.rows)
            yield bytes_read


class _Request(NamedTuple):
    layout: WideLayout
    family: Family
    theta: Floats
    direction: Floats | None
    share: float
    pace: Pace


def bend_of(block: Block, family: Family, theta: Floats, direction: Floats) -> float:
    """dᵀHd for these rows."""
    moves = block.times(direction[block.active])
    return float(np.vdot(moves, bent(block.terms(family, block.times(theta[block.active])), moves)))


@one_blas_thread
def _sum(request: _Request, task: Task) -> tuple[Sweep, int, int]:
    layout, family, theta, direction, share, pace = request
    encoder, sums, random = Encoder(layout, family, Meter()), Sweep(theta[:0]), np.random.default_rng(task.number)
    sums.gradient = np.zeros(theta.shape if direction is None else 0)
    for batch in (batch for batches in task.blocks(pace, encoder.tally.meter) for batch in batches):
        if (rows := encoder.framed(batch)[1]) is None:
            continue
        if (block := Block.of(rows, layout)).active[-1] >= len(theta):
            raise changed(batch.file)
        sums.rows += len(rows)
        if direction is not None:
            sums.bend += bend_of(block, family, theta, direction)
            continue
        terms = block.terms(family, block.times(theta[block.active]))
        sums.loss += float(terms.loss.sum())
        with np.errstate(invalid="ignore"):
            sums.gradient[block.active] += block.gradient(terms)
        sums.sample += [rows.take(np.flatnonzero(random.random(len(rows)) < share))] if share else []
    return sums, sums.rows + encoder.tally.rows_read, encoder.tally.meter.bytes_read
