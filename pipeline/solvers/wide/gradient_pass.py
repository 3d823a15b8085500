"""A pass at a fixed θ, spread over the executor: the exact loss and gradient, and what tells of the Hessian."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fitonce.pipeline.design.block import Block, bent
from fitonce.pipeline.design.encoder import Encoder
from fitonce.pipeline.design.matrix import Rows
from fitonce.pipeline.design.wide_layout import WideLayout
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.numerics.arrays import Floats
from fitonce.pipeline.run.plan import Reserved, Room
from fitonce.pipeline.run.problem import changed
from fitonce.pipeline.run.protocol import Joiner, Pass, Round, Starter
from fitonce.pipeline.run.scan import Cursor, Scan, Task
from fitonce.pipeline.run.wide_plan import gradient_tasks
from fitonce.pipeline.solvers.wide.sample import LeverageSample
from fitonce.pipeline.solvers.wide.spilled_rows import rows_of
from fitonce.storage.source import Batch, Meter

_NOTHING: Floats = np.zeros(0)


@dataclass
class GradientSums:
    """In progress or whole. It has a sample, or else a direction, and then sums just the curvature along that."""

    theta: Floats
    direction: Floats | None = None
    sample: LeverageSample | None = None
    seed: int = 0
    rows: int = 0
    loss: float = 0.0
    bend: float = 0.0
    gradient: Floats = field(default_factory=lambda: _NOTHING)
    diagonal: Floats = field(default_factory=lambda: _NOTHING)  # Of the Hessian.
    cursor: Cursor = field(default_factory=Cursor)

    def blank(self) -> "GradientSums":
        return GradientSums(self.theta, self.direction, self.sample and self.sample.emptied(), self.seed)

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, rows: Rows, block: Block, family: Family, random: np.random.Generator) -> None:
        terms = block.terms(family, block.times(self.theta[block.active]))
        self.rows += len(rows)
        if self.direction is not None:
            moves = block.times(self.direction[block.active])
            self.bend += float(np.vdot(moves, bent(terms, moves)))
        if self.sample:
            self._begin_sums(self.theta.shape)
            self.loss += float(terms.loss.sum())
            self.gradient[block.active] += block.gradient(terms)
            self.diagonal[block.active] += block.diagonal(terms)
            self.sample.draw(rows, block, terms, random)

    def stripped(self) -> "GradientSums":
        """Without what the coordinator has already."""
        sample = self.sample and replace(self.sample, variances=_NOTHING)
        return replace(self, theta=_NOTHING, direction=None, sample=sample)

    def _begin_sums(self, shape: tuple[int, ...]) -> None:
        if not self.gradient.size:
            self.gradient, self.diagonal = np.zeros(shape), np.zeros(shape)

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, part: "GradientSums") -> None:
        self.rows += part.rows
        self.loss += part.loss
        self.bend += part.bend
        if self.sample and part.sample and part.rows:
            self._begin_sums(part.gradient.shape)
            self.gradient += part.gradient
            self.diagonal += part.diagonal
            self.sample.merge(part.sample)


class GradientPass(Pass):
    def __init__(
        self, sums: GradientSums, layout: WideLayout, family: Family, scan: Scan, room: Room | Reserved | None = None
    ) -> None:
        super().__init__(scan, sums.cursor)
        self._sums, self._layout, self._family, self._room = sums, layout, family, room

    def next_round(self, next_chunk_rows: int) -> Round:
        tasks = gradient_tasks(self.scan.rows, self._layout.size)
        return Round(self.scan.rows, max(self.scan.cuts.task_rows, -(-self.scan.rows // tasks)))

    def admit(self, lanes: int) -> int | None:
        return self._room.admit(lanes, self._layout) if self._room else None

    def work(self, tasks: list[Task]) -> Starter:
        return partial(_Summing, self._layout.unbounded(), self._family, self._sums.blank())

    def joiner(self) -> Joiner:
        return _joined

    def merge(self, part: GradientSums) -> None:
        self._sums.merge(part)


def _joined(parts: list[GradientSums]) -> GradientSums:
    for part in parts[1:]:
        parts[0].merge(part)
    return parts[0]


class _Summing:
    def __init__(self, layout: WideLayout, family: Family, sums: GradientSums, task: Task, meter: Meter) -> None:
        self._layout, self._encoder, self._sums = layout, Encoder(layout, family, meter), sums.blank()
        self._random = np.random.default_rng([sums.seed, task.number])

    def add(self, batches: list[Batch]) -> None:
        for batch in batches:
            if (rows := rows_of(batch, self._encoder)) is None:
                continue
            block = Block.of(rows, self._layout)
            if block.active[-1] >= len(self._sums.theta):
                raise changed(batch.file)
            self._sums.add(rows, block, self._encoder.family, self._random)

    def finish(self) -> GradientSums:
        return self._sums.stripped()
