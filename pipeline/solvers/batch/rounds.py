"""A pass of the batch solver, at the coordinator, and the state that holds it."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fitonce.pipeline.design.cost import Cost
from fitonce.pipeline.design.gram import usual_squares
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.numerics.arrays import Floats
from fitonce.pipeline.numerics.squares import padded
from fitonce.pipeline.run.protocol import Joiner, Pass, Round, Starter
from fitonce.pipeline.run.scan import Cursor, Scan, Task, worthwhile_rows
from fitonce.pipeline.solvers.batch.task import BatchWork, Request, Sums
from fitonce.pipeline.solvers.fit import Fit

_MANY_ROWS = 1_000_000
_SAMPLED_CHUNKS = 4

Part = tuple[Layout, Sums]


def is_large(scan: Scan) -> bool:
    """Then it pays to start from a sample, and to multiply in float32."""
    return scan.rows >= _MANY_ROWS


@dataclass
class Reading:
    """A pass in progress."""

    theta: Floats | None  # None in the first.
    sums: Sums = field(default_factory=Sums)
    cursor: Cursor = field(default_factory=Cursor)

    def is_at(self, theta: Floats | None) -> bool:
        """But for rounding, which can differ between the machine that saved a pass and the one that resumes it."""
        if self.theta is None or theta is None:
            return self.theta is theta
        return np.allclose(self.theta, theta, rtol=1e-12, atol=0)


@dataclass
class BatchState:
    layout: Layout
    first: Sums | None = None  # Of the pass that found the levels.
    accepted: Sums | None = None  # At the lowest point so far, from which a resumed descent sets out.
    reading: Reading | None = None
    cost: Cost | None = None  # As it is being minimised, once the first pass is done.
    is_stale: bool = False  # Whether the accepted sums are those of another α.


class BatchPass(Pass):
    def __init__(self, fit: Fit, scan: Scan, state: BatchState, reading: Reading) -> None:
        super().__init__(scan, reading.cursor)
        self._fit, self._state, self._reading, self._cost = fit, state, reading, state.cost or fit.problem.cost

    def next_round(self, next_chunk_rows: int) -> Round:
        scan, layout = self.scan, self._state.layout
        if layout.centres is None:  # The first rows set the centres, which all other tasks must share.
            return Round(0, 0)
        return Round(scan.rows, max(scan.cuts.task_rows, worthwhile_rows(layout.size, scan.rows)))

    def admit(self, lanes: int) -> int | None:
        return self._fit.room.admit(lanes, self._state.layout)

    def work(self, tasks: list[Task]) -> Starter:
        request = self._request()
        self.extra_chunks = request.sampled
        return partial(BatchWork, request)

    def joiner(self) -> Joiner:
        return partial(_joined, self._cost.family, self._reading.theta)

    def merge(self, part: Part) -> None:
        _add(self._cost.family, self._reading.theta, (self._state.layout, self._reading.sums), part)

    def _request(self) -> Request:
        fit, state, cost, layout, sums = self._fit, self._state, self._cost, self._state.layout, self._reading.sums
        request = Request(cost, layout.copy(), self._reading.theta, self.scan.cuts.block_rows)
        if not is_large(self.scan):
            return request
        if layout.centres is None:
            may_sample = fit.scaling == "hessian" and not (fit.start or cost.family.is_quadratic)
            return replace(request, sampled=self.scan.chunks[:_SAMPLED_CHUNKS] if may_sample else ())
        known, penalty = (state.accepted or state.first or sums).loss, cost.penalty(layout)
        usual = usual_squares(known.hessian, layout.dense_size, penalty) if layout.width == 1 else None
        return replace(request, usual=usual, trial=sums.trial.loss.point if sums.trial else None)


def _add(family: Family, theta: Floats | None, whole: Part, part: Part) -> None:
    (layout, sums), (task_layout, own) = whole, part
    places = layout.merge(task_layout)
    sums.tally.merge(own.tally, places, layout, family)
    point = np.zeros(layout.size) if theta is None else theta
    sums.loss = sums.loss.narrowed(layout) + own.loss.renumbered(places, point).narrowed(layout)
    sums.covariance_sums += own.covariance_sums.renumbered(places, layout.size)
    if own.trial:  # New cells stand at zero, so the task's point is everyone's.
        trial = sums.trial = sums.trial or Sums()
        point = padded(trial.loss.point if len(trial.loss.point) else own.trial.loss.point, layout.size)
        trial.loss += own.trial.loss.renumbered(places, point)
        trial.covariance_sums += own.trial.covariance_sums.renumbered(places, layout.size)


def _joined(family: Family, theta: Floats | None, parts: list[Part]) -> Part:
    whole = parts[0][0].copy(), Sums()
    for part in parts:
        _add(family, theta, whole, part)
    return whole
