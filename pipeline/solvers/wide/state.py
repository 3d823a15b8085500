"""A wide fit in progress, as a checkpoint holds it."""

from dataclasses import dataclass, field, replace

import numpy as np

from fitonce.pipeline.curvature import CURVATURES
from fitonce.pipeline.design.wide_layout import WideLayout
from fitonce.pipeline.run.scan import Cursor
from fitonce.pipeline.run.wide_plan import is_long
from fitonce.pipeline.solvers.fit import Fit
from fitonce.pipeline.solvers.online.learner import DenseLearner
from fitonce.pipeline.solvers.online.rounds import OnlineState
from fitonce.pipeline.solvers.wide.gradient_pass import GradientSums
from fitonce.pipeline.solvers.wide.lbfgs import Lbfgs
from fitonce.pipeline.solvers.wide.learner import WideEstimate, WideLearner
from fitonce.pipeline.solvers.wide.spilled_rows import RowsCopy


@dataclass
class WideState:
    learner: WideLearner
    cursor: Cursor = field(default_factory=Cursor)
    taken: int = 0  # The blocks of the next task that the learner has already.
    passes: int = 1  # Over the source or the spill, but for those that only judge the estimate.
    curve: list[list[float]] = field(default_factory=list)  # As in Solution.
    estimate: WideEstimate | None = None  # The best so far, once the first pass is done.
    lbfgs: Lbfgs | None = None
    sums: GradientSums | None = None
    copy: RowsCopy | None = None
    round_start: WideLearner | None = None  # What the tasks of the present round start from, if they learn.

    def end_round(self) -> None:
        if self.round_start:
            self.round_start = None
            self.learner.minimise()

    @classmethod
    def initial(cls, fit: Fit, narrow: OnlineState | None = None) -> "WideState":
        """Of a fit that begins, or that goes on from where its whole Hessian ran out of room."""
        if isinstance(fit.earlier, WideLearner):
            return cls(fit.earlier)
        assert fit.wide
        layout = WideLayout.of(fit.new_layout())
        curvature = CURVATURES[fit.wide.curvature](np.zeros((0, layout.width)), layout.dense_size, fit.wide.capacity)
        learner = WideLearner(fit.problem.cost, layout, curvature, fit.wide.sizes.keep_rows)
        if narrow:
            narrow.learner.settle(narrow.random)
        dense = narrow.learner if narrow else fit.earlier
        if dense:
            assert isinstance(dense, DenseLearner)
            layout.salt, layout.most_columns = dense.layout.salt, dense.layout.size
            learner.take_over(dense)
        state = cls(learner, replace(narrow.cursor, round=[]), curve=narrow.curve) if narrow else cls(learner)
        is_of_use = fit.solver != "batch" or layout.dense_size > 1  # The batch solver refines on the source.
        if fit.earlier or fit.problem.is_stream or not is_of_use:
            return state
        if is_long(fit.problem):  # Its copy takes a second read, which a fixed number of passes does not allow.
            state.copy = RowsCopy.deferred(fit.problem) if fit.passes is None else None
        elif fit.problem.rows > learner.keep_rows * (not narrow):
            state.copy = RowsCopy(lacking=state.cursor.chunks)
        return state
