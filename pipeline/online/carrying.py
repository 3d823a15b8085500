"""A learner beyond the end of its fit: kept for more rows, faded, or joined with one that learned elsewhere."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.layout import padded
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.online.reservoir import Reservoir
from fitonce.pipeline.quadratic import Quadratic
from fitonce.storage.source import Meter


def reopened(learner: Learner, keep_rows: int, fading: float = 1.0) -> Learner:
    """Ready for rows that may be unlike its own, which count `fading` times as much as they did."""
    pool = [replace(sample, rows=sample.rows.times(fading)) if fading < 1 else sample for sample in learner.kept.pool]
    return replace(
        learner,
        kept=Reservoir(keep_rows, pool, learner.kept.threshold),
        tally=replace(learner.tally.times(fading), meter=Meter()),
        summary=learner.summary.times(fading),
        expected=learner.expected.times(fading),
        guide=learner.guide.times(fading),
        prior=Quadratic.zero(),
        prior_rows=0,
        is_pinned=False,
        has_fitted=True,
        unrest=1.0,
        total_rows=0,
    )


def joined(first: Learner, others: Iterable[Learner], random: np.random.Generator) -> Learner:
    """All are reopened. Their rows are thinned only when there are too many, or at the end, where θ is known best."""
    for other in others:
        assert first.layout.centres is not None
        first.merge(_recentred(other, first.layout.centres))
        if first.kept.is_crowded:
            first.settle(random)
    first.settle(random)
    return first


def _recentred(learner: Learner, centres: Floats) -> Learner:
    """The same, for numeric columns less these centres: each gains a multiple of the intercept's column."""
    layout, tally, width = learner.layout, learner.tally, learner.layout.width
    assert layout.centres is not None
    gains = padded(np.r_[0.0, layout.centres - centres], layout.columns)

    def summed(sums: Floats) -> Floats:
        """Of sums that are linear in the columns, along each axis."""
        for _ in range(sums.ndim if sums.size else 0):
            by_column = sums.reshape(layout.columns, width, -1)
            sums = (by_column + gains[:, np.newaxis, np.newaxis] * by_column[0]).reshape(sums.shape).T
        return np.ascontiguousarray(sums)

    def moved(loss: Quadratic) -> Quadratic:
        point = replace(layout, centres=centres).translated(layout, loss.point)
        return Quadratic(point, loss.value, summed(loss.gradient), summed(loss.hessian))

    sums, squares = (padded(moments, layout.size) for moments in tally.moments)
    shifts, triangle = gains.repeat(width), tally.triangle
    if triangle.size:
        triangle = triangle + np.outer(triangle[:, 1], np.r_[0.0, gains][: triangle.shape[1]])
    expected = learner.expected
    pool = [
        replace(sample, rows=replace(sample.rows, design=replace(sample.rows.design, centres=centres)))
        for sample in learner.kept.pool
    ]
    return replace(
        learner,
        layout=replace(layout, centres=centres),
        kept=replace(learner.kept, pool=pool),
        tally=replace(
            tally, moments=[summed(sums), squares + shifts * (2 * sums + shifts * sums[0])], triangle=triangle
        ),
        summary=moved(learner.summary),
        guide=moved(learner.guide),
        expected=replace(expected, information=summed(expected.information), noise=summed(expected.noise)),
    )
