"""What a task learns on its own. It goes on from the round's start, and keeps apart a summary of its own rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from fitonce.pipeline.design.vocabulary import Vocabulary
from fitonce.pipeline.numerics.arrays import Indices
from fitonce.pipeline.solvers.wide.block_fit import BlockFit
from fitonce.pipeline.solvers.wide.learner import WideLearner


@dataclass(kw_only=True)
class WideTaskLearner(WideLearner):
    """It has only the columns that its rows touch, after those that the curvature couples."""

    start: WideLearner  # Other tasks read it too.
    own: WideLearner = field(init=False)  # Its summary is written around the start's θ.

    @classmethod
    def after(cls, start: WideLearner, keep_rows: int) -> "WideTaskLearner":
        dense, width = start.layout.dense_size, start.layout.width
        columns = np.union1d(np.arange(dense), start.curvature.coupled)
        cells = Vocabulary([start.layout.vocabulary.table.take(columns[dense:] - dense)])
        layout = replace(start.layout.blank(), centres=start.layout.centres, vocabulary=cells)
        learner = cls(start.cost, layout, start.curvature.within(columns), keep_rows, start=start)
        learner.value, learner.summed_rows = start.value, start.summed_rows
        learner.null_intercept, learner.ridge = start.null_intercept, start.ridge
        learner.own = WideLearner(start.cost, layout, learner.curvature.emptied(), keep_rows, ridge=start.ridge)
        learner.theta, learner.slope = np.zeros((2, 0, width))
        return learner

    def finished(self) -> WideLearner:
        """A learner of its rows alone, for `WideLearner.include`."""
        self.absorb_kept()
        self._grow()
        self.layout.vocabulary.release_index()
        return replace(self.own, tally=self.tally, order=self.order)

    def dispersion(self, loss: float, rows: float) -> float:
        return self.start.dispersion(loss, rows)

    @property
    def _coupled(self) -> Indices:
        return np.union1d(self.curvature.coupled, self.own.curvature.coupled)

    def _grow(self) -> None:
        """A column begins with what the start knows of it."""
        start, own, had, dense = self.start, self.own, len(self.theta), self.layout.dense_size
        super()._grow()
        own._grow()
        places = np.r_[np.arange(dense), dense + start.layout.vocabulary.numbers_of(self.layout.vocabulary)][had:]
        is_known = places < len(start.theta)
        new, places = had + np.flatnonzero(is_known), places[is_known]
        self.theta[new] = own.theta[new] = start.theta[places]
        self.slope[new], self.curvature.diagonal[new] = start.slope[places], start.curvature.diagonal[places]

    def _absorb(self, fit: BlockFit, loss_before: float) -> None:
        own, active = self.own, fit.block.active
        super()._absorb(fit, loss_before)
        there = own._summary().at(self.theta)
        there.slope[active] += fit.slope
        own.curvature.add(fit.block, fit.terms, fit.objective.penalty)
        _, own.value, own.slope, _ = there._replace(value=there.value + fit.loss).at(own.theta)
        own.summed_rows += len(fit.block)
