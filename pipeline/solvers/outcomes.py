"""The first pass of several least-squares fits that differ in their outcome alone.

They share the design and XᵀWX, which are nearly all of the work. An outcome that is missing in some rows has those
rows' part taken out again. Each fit then goes on from its own learner, as if it had made the pass itself.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from fitonce.pipeline.design.cost import Cost
from fitonce.pipeline.design.encoder import Encoder
from fitonce.pipeline.design.gram import usual_squares
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import Rows
from fitonce.pipeline.design.quadratic import Quadratic
from fitonce.pipeline.design.triangle import FEW_ROWS
from fitonce.pipeline.formula.evaluator import Evaluator
from fitonce.pipeline.formula.expression import Column, Constant
from fitonce.pipeline.formula.frame import Frame
from fitonce.pipeline.formula.selection import selected
from fitonce.pipeline.formula.terms import Factor, used_columns
from fitonce.pipeline.numerics.arrays import Floats, Indices, Mask
from fitonce.pipeline.numerics.bordered import Bordered
from fitonce.pipeline.numerics.squares import padded
from fitonce.pipeline.run.protocol import Joiner, Pass, Round, Starter
from fitonce.pipeline.run.scan import Cursor, Scan, Task, worthwhile_rows
from fitonce.pipeline.solvers.equations import batch_rule
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.online.learner import Contribution, DenseLearner, joined
from fitonce.pipeline.solvers.online.rounds import OnlineState
from fitonce.pipeline.solvers.progress import Progress
from fitonce.storage.source import Batch, Meter

_GROWTH = 8  # A round's rows, as a multiple of all rows before it.
_FAR = 4  # Residuals whose squares are so many times the usual would cost the deviance its digits.
_DAMPING = 1e-8
_TILE_ROWS = 8192
_SAMPLED_TASKS = 4  # One in so many adds rows that show how collinear the columns are.


def can_share_sums(fits: Mapping[str, Fit], scan: Scan) -> bool:
    fit = next(iter(fits.values()))
    cost, formula = fit.problem.cost, fit.problem.formula
    formulas = [each.problem.formula for each in fits.values()]
    is_alike = all(each.where == formula.where and not each.response.is_categorical for each in formulas)
    is_plain = cost.family.is_likelihood and not (cost.keeps_rows or cost.is_standardised or fit.is_wide)
    extras = formula.has_bar, formula.holdout, formula.folds, formula.missing == "error", scan.stream
    has_design = bool(formula.terms) and not any(term.has_bag for term in formula.terms)
    return is_alike and is_plain and has_design and not any(extras) and fit.solver == "online" and scan.rows > FEW_ROWS


class OutcomesPass(Pass):
    def __init__(self, fits: Mapping[str, Fit], scan: Scan) -> None:
        super().__init__(scan)
        self._room = next(iter(fits.values())).room
        self._states = {name: OnlineState.initial(fit) for name, fit in fits.items()}
        self._learners = [state.learner for state in self._states.values()]

    def next_round(self, next_chunk_rows: int) -> Round:
        layout, rows = self._learners[0].layout, _GROWTH * self.cursor.rows
        if layout.centres is None:  # The first rows set the centres for all tasks.
            return Round(0, 0)
        return Round(rows, max(min(self.scan.cuts.task_rows, rows // 8), worthwhile_rows(layout.size, rows)))

    def admit(self, lanes: int) -> int | None:
        return min(filter(None, [self._room.admit(lanes, each.layout) for each in self._learners]), default=None)

    def work(self, tasks: list[Task]) -> Starter:
        first, layout = self._learners[0], self._learners[0].layout
        usual = None
        if first.tally.rows:
            usual = usual_squares(first.summary.hessian, layout.dense_size, first.cost.penalty(layout))
        outcomes = [
            _Outcome(each.layout.formula.response, each.theta, each.dispersion if each.tally.rows else 0.0)
            for each in self._learners
        ]
        return partial(_Work, first.cost, layout.copy(), outcomes, usual)

    def joiner(self) -> Joiner:
        return _joined

    def merge(self, part: list[Contribution]) -> None:
        for learner, own in zip(self._learners, part, strict=True):
            learner.merge(own)

    def end_round(self) -> None:
        for state in self._states.values():
            state.learner.settle(state.random)

    def progress(self) -> dict[str, Progress]:
        """Of each fit, as far as the pass has come."""
        self.end_round()
        cursor = Cursor(self.cursor.chunks, self.cursor.rows, self.cursor.tasks, has_begun=True)
        return {
            name: Progress(
                replace(state, learner=_without_empty_cells(state.learner), cursor=replace(cursor, round=[]))
            )
            for name, state in self._states.items()
        }


def _joined(parts: list[list[Contribution]]) -> list[Contribution]:
    return [joined(list(own)) for own in zip(*parts, strict=True)]


@dataclass
class _Outcome:
    response: Factor
    theta: Floats  # Around which its rows are expanded.
    mean_square: float  # Of its weighted residuals there, in the rows so far.


class _FeatureEncoder(Encoder):
    """For a formula without a response. It remembers where in the last batch its rows were."""

    def _target(self, frame: Frame) -> Floats:
        self.places = frame.places
        return np.zeros(frame.rows)


class _Work:
    def __init__(
        self, cost: Cost, layout: Layout, outcomes: list[_Outcome], usual: Floats | None, task: Task, meter: Meter
    ) -> None:
        self._cost, self._outcomes, self._usual, self._meter = cost, list(map(replace, outcomes)), usual, meter
        self._where = layout.formula.where
        self._is_sampled = not task.number % _SAMPLED_TASKS and any(term.numeric for term in layout.formula.terms)
        formula = replace(layout.formula, response=Factor("", Constant(0.0)), where=None)
        self._layout = replace(layout.copy(), formula=formula)
        self._learners = [DenseLearner.blank(cost, self._layout) for _ in outcomes]

    def add(self, batches: list[Batch]) -> None:
        while batches:
            batch = selected(whole := batches.pop(0), self._where)
            encoder = _FeatureEncoder(self._layout, self._cost.family, Meter())
            rows = encoder.encode([batch])
            targets = np.array([self._values(batch, encoder, at) for at in range(len(self._outcomes))], np.float64)
            for learner in self._learners:
                learner.tally.unwanted += whole.rows - batch.rows
            if rows:
                self._absorb(rows, targets[:, encoder.places])

    def finish(self) -> list[Contribution]:
        for learner, outcome in zip(self._learners, self._outcomes, strict=True):
            learner.tally.meter, learner.scale = self._meter, np.zeros(self._layout.size)
            learner.running_loss = learner.summary = learner.summary.at(padded(outcome.theta, self._layout.size))
        return [learner.contribution() for learner in self._learners]

    def _values(self, batch: Batch, encoder: _FeatureEncoder, position: int) -> Floats:
        """An outcome's, with NaN where it has none. Its tally gets the rows that cannot be fitted."""
        response, tally, others = self._outcomes[position].response, self._learners[position].tally, encoder.tally
        values, missing = _numbers(batch, response)
        usable = np.count_nonzero(~np.isnan(values[encoder.places])) if others.rows else 0
        if others.weightless:
            formula = self._layout.formula
            complete = Frame(batch.only(used_columns([response, *formula.variables])), formula.tolerated)
            tally.weightless += complete.rows - int(usable)
        tally.dropped += batch.rows - int(usable)
        tally.missing += others.missing | missing
        tally.far += others.far
        return values

    def _absorb(self, rows: Rows, targets: Floats) -> None:
        size, is_known = self._layout.size, ~np.isnan(targets)
        hessians = self._hessians(rows, is_known)
        parts = self._expansions(rows, targets, hessians)
        counts = is_known.sum(axis=1)
        far = [
            at
            for at, outcome in enumerate(self._outcomes)
            if 2 * parts[at].value > _FAR * outcome.mean_square * counts[at]
        ]
        for position in far:
            total = self._learners[position].summary + parts[position]
            damped = total.hessian + Bordered.of_diagonal(_DAMPING * total.hessian.diagonal())
            self._outcomes[position].theta = batch_rule(replace(total, hessian=damped), self._layout.free()).end
        if far:
            parts = self._expansions(rows, targets, hessians)
        for position in far:
            self._outcomes[position].mean_square = 2 * parts[position].value / counts[position]
        cells = _cell_rows(rows.design.codes, size)
        for learner, part, target, known in zip(self._learners, parts, targets, is_known, strict=True):
            if known.any():
                learner.summary += part
                self._count(learner, replace(rows, target=target), known, cells)

    def _hessians(self, rows: Rows, is_known: Mask) -> list[Bordered]:
        """Each is that of all rows less that of the outcome's missing ones, unless the difference would lose digits."""
        size, dense = self._layout.size, slice(self._layout.dense_size)
        shared = rows.design.gram(rows.weight, size, self._usual)
        incomplete = np.flatnonzero(~is_known.all(axis=0))
        if not len(incomplete):
            return [shared] * len(is_known)
        some, hessians = rows.take(incomplete), []
        # Few rows of numbers alone are quicker to multiply as one array.
        whole = None if len(some.design.codes) else some.design.by_row()[1]
        for known in is_known:
            own = np.flatnonzero(~known[incomplete])
            if 2 * len(own) < len(rows):
                part = (
                    self._gram(some, own)
                    if whole is None
                    else Bordered.of(whole[own].T * some.weight[own] @ whole[own])
                )
                if (2 * part.diagonal()[dense] <= shared.diagonal()[dense]).all():
                    hessians.append(shared - part)
                    continue
            hessians.append(self._gram(rows, np.flatnonzero(known)))
        return hessians

    def _gram(self, rows: Rows, chosen: Indices) -> Bordered:
        if not len(chosen):
            return Bordered.of_diagonal(np.zeros(self._layout.size))
        return rows.design.take(chosen).gram(rows.weight[chosen], self._layout.size, self._usual)

    def _expansions(self, rows: Rows, targets: Floats, hessians: list[Bordered]) -> list[Quadratic]:
        """The numeric columns are multiplied a tile at a time, so that all outcomes find it in the cache."""
        design, size, numeric = rows.design, self._layout.size, slice(1, self._layout.dense_size)
        thetas = np.array([padded(outcome.theta, size) for outcome in self._outcomes])
        coded = replace(design, dense=(), centres=np.zeros(0))
        slopes = np.array([coded.times(theta) for theta in thetas] if len(design.codes) else thetas[:, :1]) - targets
        values, pulls = np.zeros(len(thetas)), np.zeros((len(thetas), len(design.dense)))
        space = np.empty((len(design.dense), _TILE_ROWS))
        for start in range(0, len(rows), _TILE_ROWS):
            own, tile = slice(start, start + _TILE_ROWS), space[:, : len(rows) - start]
            for line, column in zip(tile, design.dense, strict=True):
                line[:] = column[own]
            tile -= design.centres[:, np.newaxis]
            residuals = slopes[:, own] + thetas[:, numeric] @ tile + rows.offset[own]
            residuals[np.isnan(targets[:, own])] = 0.0
            slopes[:, own] = weighted = residuals * rows.weight[own]
            values += np.einsum("kn,kn->k", weighted, residuals) / 2
            pulls += weighted @ tile.T
        gradients = np.array([coded.transposed_times(each, size) for each in slopes])
        gradients[:, numeric] = pulls
        return list(map(Quadratic, thetas, values.tolist(), gradients, hessians))

    def _count(self, learner: DenseLearner, rows: Rows, is_known: Mask, cells: Floats) -> None:
        tally, family = learner.tally, self._cost.family
        if self._is_sampled and not tally.rows:
            tally.collinearity_sample.add(rows, np.flatnonzero(is_known))
        rows = replace(rows, design=replace(rows.design, dense=()))
        if not is_known.all():
            cells = cells - _cell_rows(rows.design.codes[:, ~is_known], len(cells))
            rows = rows.take(np.flatnonzero(is_known))
        tally.count(rows, family, len(cells))
        tally.describe(rows, family, self._layout, has_moments=False)
        tally.cell_rows = [padded(tally.cell_rows[0], len(cells)) + cells, *tally.cell_rows[1:]]


def _numbers(batch: Batch, factor: Factor) -> tuple[Floats, Counter[str]]:
    """With NaN where it is missing, and those rows by column. A plain column of sound values needs no copy."""
    own = batch.only(columns := used_columns([factor]))
    if isinstance(factor.expression, Column):
        values = Evaluator(own).raw_numbers(factor)
        if not np.isinf(values).any():
            return values, +Counter({columns[0]: int(np.count_nonzero(np.isnan(values)))})
    frame, values = Frame(own), np.full(batch.rows, np.nan)
    if frame.rows:
        values[frame.places] = frame.numbers(factor)
    return values, Counter(frame.missing)


def _cell_rows(codes: Indices, size: int) -> Floats:
    return np.bincount(codes.ravel(), minlength=size).astype(float)


def _without_empty_cells(learner: DenseLearner) -> DenseLearner:
    """Those are of levels that occur only where its outcome is missing."""
    layout, tally = learner.layout, learner.tally
    is_kept = (padded(tally.cell_rows[0], layout.size) > 0) | (np.arange(layout.size) < layout.dense_size)
    tally = replace(tally, cell_rows=[np.zeros(0)] * 3, cuts=np.zeros(0), moments=[np.zeros(0)] * 2)
    if is_kept.all() or not tally.rows:
        return replace(learner, tally=tally)
    places = np.cumsum(is_kept, dtype=np.int32) - 1
    cells = [{cell: int(places[column]) for cell, column in own.items() if is_kept[column]} for own in layout.cells]
    layout, whole = replace(layout, cells=cells), learner.summary.at(padded(learner.theta, layout.size) * is_kept)
    hessian = whole.hessian.congruent(sparse.eye_array(len(is_kept), format="csc")[:, np.flatnonzero(is_kept)])
    summary = Quadratic(whole.point[is_kept], whole.value, whole.gradient[is_kept], hessian)
    pruned = replace(DenseLearner.blank(learner.cost, layout), summary=summary, running_loss=summary)
    pruned.tally = replace(tally, collinearity_sample=pruned.tally.collinearity_sample)
    pruned.tally.collinearity_sample.merge(tally.collinearity_sample, places)
    return replace(pruned, total_rows=learner.total_rows)
