"""How well two models predict rows that neither was fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.families import family_named
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.layout import Layout, padded
from fitonce.pipeline.model import Model
from fitonce.pipeline.scan import Cursor, Pace, Scan, Task, one_blas_thread
from fitonce.storage.source import Meter

_MOST_COLUMNS = 1 << 30  # No matrix is made here, so levels cost next to nothing.


@dataclass(frozen=True)
class HeldOut:
    rows: int
    deviances: tuple[float, float]  # Each model's mean for a row, weights included.
    difference_error: float  # The standard error of the difference between the two.


def judge(models: tuple[Model, Model], scan: Scan) -> HeldOut:
    """A level that a model never saw adds nothing to its predictor, so both are judged on every row."""
    cursor = Cursor()
    cursor.begin_round(scan.chunks, scan.rows, scan.rows // 16)
    predictors = [(replace(model.layout, most_columns=_MOST_COLUMNS), model.theta) for model in models]
    request = family_named(models[0].family), predictors, scan.pace
    rows, first, second, squares = sum(
        scan.executor.map(_sums, request, cursor.pending(scan.chunks)), np.zeros(4)
    ).tolist()
    if rows < 2:
        return HeldOut(int(rows), (math.nan, math.nan), math.nan)
    variance = (squares - (first - second) * (first - second) / rows) / (rows - 1)
    return HeldOut(int(rows), (first / rows, second / rows), math.sqrt(max(variance, 0.0) / rows))


@one_blas_thread
def _sums(request: tuple[Family, Sequence[tuple[Layout, Floats]], Pace], task: Task) -> Floats:
    (family, predictors, pace), sums, meter = request, np.zeros(4), Meter()
    encoders = [(Encoder(layout.copy(), family, meter), theta) for layout, theta in predictors]
    for batches in task.blocks(pace, meter):
        deviances = []
        for encoder, theta in encoders:
            if (rows := encoder.encode(batches)) is not None:
                eta = rows.predictor(padded(theta, encoder.layout.size))
                deviances.append(2 * family.weighted_terms(rows.target, eta, rows.weight).loss)
        if deviances:
            first, second = deviances
            with np.errstate(over="ignore", invalid="ignore"):
                sums += len(first), first.sum(), second.sum(), np.square(first - second).sum()
    return sums
