"""The paper's equation 3 for blocks, with a stand-in C for the summed Hessians.

The past is a quadratic with curvature C. A block is fitted against it with all of its own curvature, and only then
added to C, as far as that can hold it. So what is lost is the coupling between blocks, and none within one.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np

from fitonce.pipeline.curvature.balance import Balance, centred
from fitonce.pipeline.curvature.base import Curvature, Solve
from fitonce.pipeline.curvature.bound import Bound
from fitonce.pipeline.curvature.hybrid import precision
from fitonce.pipeline.design.block import NO_COLUMNS, Block, lengthened
from fitonce.pipeline.design.cost import Cost
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import Rows
from fitonce.pipeline.design.tally import Tally
from fitonce.pipeline.design.vocabulary import Vocabulary
from fitonce.pipeline.design.wide_layout import WideLayout
from fitonce.pipeline.families.base import Terms
from fitonce.pipeline.inference.record import USABLE_GAP
from fitonce.pipeline.numerics.arrays import Floats, Indices
from fitonce.pipeline.solvers.calibration import null_model
from fitonce.pipeline.solvers.descent import descend, in_memory
from fitonce.pipeline.solvers.learner import Learner
from fitonce.pipeline.solvers.newton import overflow
from fitonce.pipeline.solvers.online.learner import DenseLearner
from fitonce.pipeline.solvers.wide.block_fit import BlockFit, BlockLine, BlockObjective
from fitonce.pipeline.solvers.wide.order import Order
from fitonce.pipeline.solvers.wide.summary import Summary, joint_minimum, of_dense
from fitonce.storage.errors import InputError
from fitonce.storage.source import Meter

EXACT_GAP = 1e-7
NO_RIDGE = 1e-12  # Of a row's curvature: what stands for none on the intercepts, where a solve needs some.
ROUNDING_GAP = 1e-14  # As the stand-in judges it, which may be far too low.
_CHANCE_SHARE = 0.2  # Of the decrement that chance gives a block, what may be left. The summary's slope carries it on.
_ROUND_SHARE = 1e-4  # Of the gradient at the end of a round, what may be left.
_ANCHOR = 0.25  # For each of a row's entries.
_MOST_STEPS = 100


@dataclass(frozen=True)
class WideEstimate:
    theta: Floats
    loss: float = np.nan  # Of all rows, if it is known,
    gap: float = np.nan  # and the distance from their optimum, if that is. It errs on the high side.


@dataclass
class WideLearner:
    cost: Cost
    layout: WideLayout
    curvature: Curvature
    keep_rows: int  # That are fitted together.
    kept: list[Rows] = field(default_factory=list)  # The newest rows, which the summary does not hold yet.
    tally: Tally = field(default_factory=Tally)  # Its columns are the dense ones alone.
    theta: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # [column, predictor]
    slope: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # The summary's gradient at θ,
    value: float = 0.0  # and its value.
    summed_rows: int = 0
    null_intercept: Floats = field(default_factory=lambda: np.zeros(0))
    ridge: float = 0.0  # Holds the intercept near that while the pass lasts, as one row would.
    order: Order = field(default_factory=Order)
    gap: float = np.nan  # As in WideEstimate, of its estimate, until a row comes or fades.

    @property
    def stand_in(self) -> Curvature:
        return self.curvature

    def merged(self, other: Learner, random: np.random.Generator) -> "WideLearner":
        """The summaries add up, and the kept rows of a wide learner come as new ones would."""
        if isinstance(other, DenseLearner):
            self.take_over(other)
            return self
        assert isinstance(other, WideLearner)
        if other.summed_rows:
            self._add_summary(other.layout, other._summary(), other.summed_rows, other.null_intercept, other.ridge)
        self.take(other.layout, Rows.stack(other.kept) if other.kept else None, other.tally)
        return self

    def take_over(self, dense: DenseLearner) -> None:
        """All that a learner with the whole Hessian knows. Its kept rows have corrected its loss, and are dropped."""
        layout, tally, summary = of_dense(dense)
        self.take(layout, None, tally)
        if tally.rows:
            null_intercept = np.broadcast_to(dense.calibration.null_intercept, layout.width).copy()
            ridge = float(summary.hessian.diagonal[0, 0]) / tally.rows
            self._add_summary(layout, summary, tally.rows, null_intercept, ridge)

    def snapshot(self) -> "WideLearner":
        """For the tasks of a round to start from. Its summary is as it is now, whatever this one takes in later."""
        theta, _, slope, _ = self._summary()
        return replace(
            self,
            layout=replace(self.layout, vocabulary=Vocabulary(list(self.layout.vocabulary.parts))),
            curvature=self.curvature.within(np.arange(len(theta))),
            kept=[],
            tally=Tally(self.tally.rows, weight=self.tally.weight, weighted_squares=self.tally.weighted_squares),
            theta=theta.copy(),
            slope=slope.copy(),
            order=Order(),
        )

    def include(self, other: "WideLearner") -> None:
        """A task's summary, which is written around the same θ as this one. θ stays until `minimise`."""
        width = self.layout.width
        places = self._merge_counts(other.layout, other.tally)[::width] // width
        self.order.merge(other.order, self.cost.family)
        self._grow()
        self.theta[places], columns = other.theta, self.layout.columns
        self.slope[places] += other.slope
        self.value, self.summed_rows, self.gap = self.value + other.value, self.summed_rows + other.summed_rows, np.nan
        self.curvature.include(other.curvature, places, self.penalty(columns, self.ridge))

    def minimise(self) -> None:
        """Move θ to the summary's minimum, or near it: the slope carries the rest on."""
        own, columns = self._summary(), self.layout.columns
        solve = self.curvature.solver(np.arange(columns), self.penalty(columns, self.ridge))
        self.theta, self.value, self.slope, _ = own.at(joint_minimum([own], self.penalty(columns), solve, _ROUND_SHARE))
        self.curvature.settle()

    def most_understatement(self, bag_entries: float) -> float:
        """The most that a Hessian can exceed its stand-in by, in any direction: the parts that a row is cut into."""
        layout = self.layout
        parts = 1 + layout.dense_size - self.curvature.whole_columns + len(layout.formula.coded_terms) + bag_entries
        return parts * min(layout.width, 2)  # Leaving out the pairs between classes at most halves a curvature.

    def settle(self, random: np.random.Generator) -> None:
        self._grow()

    def take(self, layout: WideLayout, rows: Rows | None, tally: Tally) -> Rows | None:
        """Rows in a task's layout, which it returns in its own. Beyond those that it keeps, the oldest are summed."""
        places = self._merge_counts(layout, tally)
        if rows is None:
            return None
        design = replace(rows.design.renumbered(places), centres=np.array(self.layout.centre_on(rows.design.dense)))
        self.kept.append(rows := replace(rows, design=design))
        self.order.note(rows.target, self.cost.family)
        self.gap = np.nan
        while sum(map(len, self.kept)) > self.keep_rows:
            self._absorb(*self._fitted(self._oldest(), is_last=False))
        return rows

    def estimate(self) -> WideEstimate:
        """The minimum of the summary plus the kept rows' exact loss. The learner stays as it is."""
        self._grow()
        theta, is_whole = self.theta.copy(), not self.summed_rows
        if not self.kept and self.gap >= 0:
            return WideEstimate(theta, self.value, self.gap)
        if not self.kept:
            return WideEstimate(Balance(self.layout)(theta))
        theta -= (self.slope + self.penalty(len(theta)) * theta) / (self.curvature.diagonal + self.cost.l2)
        theta[self.curvature.coupled] = self.theta[self.curvature.coupled]
        fit, _ = self._fitted(Rows.stack(self.kept), is_last=True)
        theta[fit.block.active] = fit.theta
        theta = Balance(self.layout)(theta)
        if not is_whole:
            return WideEstimate(theta, np.nan, self.gap)
        block, theta, loss = fit.block, fit.theta, fit.loss
        gradient = fit.slope + fit.objective.penalty * theta
        del fit
        return WideEstimate(theta, loss, self.gap_bound(block, theta, gradient, loss, EXACT_GAP))

    def gap_bound(self, block: Block, theta: Floats, gradient: Floats, loss: float, goal: float) -> float:
        """As in WideEstimate, given the penalised gradient and the loss of all rows. The block is some of them."""
        ridge, unit = self.penalty(len(block.active), NO_RIDGE * self.ridge), self.gap_unit(loss)
        bound = Bound(block, self.cost.family, ridge, self.cost.l2, self.curvature.capacity)
        excess = 0.0
        absent = self._absent_classes()
        if len(absent):  # Their best intercepts are −∞. What that gains is the slope.
            excess = 2 * float(gradient[0, absent].sum())
            theta, gradient = theta.copy(), gradient.copy()
            theta[0, absent] -= 3 * self.cost.family.push
            gradient[0] += excess / 2 / (theta.shape[1] - len(absent))
            gradient[0, absent] = 0
        gap = (excess + bound.at(theta, gradient, goal * unit / 2, USABLE_GAP * unit)) / unit
        return gap if gap <= USABLE_GAP else np.nan

    def gap_unit(self, loss: float) -> float:
        """The decrement that is a gap of 1, where all rows have this loss."""
        return self.layout.coefficient_count * self.dispersion(loss, self.tally.observations)

    def absorb_kept(self) -> None:
        if self.kept:
            rows, self.kept = Rows.stack(self.kept), []
            self._absorb(*self._fitted(rows, is_last=False))

    def release_summary(self, diagonal: Floats) -> None:
        """For the passes after the first, until `restart`. It keeps its curvature, with the exact diagonal."""
        self.theta = self.slope = np.zeros((0, self.layout.width))
        coupled = self.curvature.coupled
        held = self.curvature.diagonal[coupled]
        self.curvature.diagonal[:] = diagonal
        self.curvature.diagonal[coupled] = held

    def restart(self, estimate: WideEstimate, loss: float) -> None:
        """With a summary whose optimum is the estimate, where the rows have about this loss."""
        self.theta, self.slope = estimate.theta.copy(), -self.penalty(len(estimate.theta)) * estimate.theta
        self.value, self.gap = loss, estimate.gap

    def reopened(self, keep_rows: int, fading: float = 1.0) -> "WideLearner":
        """Ready for more rows, beside which its own count `fading` times as much as they did."""
        self.curvature.fade(fading)
        return replace(
            self,
            keep_rows=keep_rows,
            kept=[rows.times(fading) for rows in self.kept] if fading < 1 else self.kept,
            tally=replace(self.tally.times(fading), meter=Meter()),
            slope=fading * self.slope,
            value=fading * self.value,
            order=self.order.faded(fading),
            gap=self.gap if fading == 1 else np.nan,
        )

    def penalty(self, columns: int, ridge: float = 0.0) -> Floats:
        """[column, predictor], with this ridge on the intercepts."""
        penalty = np.full((columns, self.layout.width), self.cost.l2)
        penalty[0] = ridge if self.layout.formula.has_intercept else self.cost.l2
        return penalty

    def dispersion(self, loss: float, rows: float) -> float:
        return self.cost.dispersion(2 * loss, rows, self.tally)

    @property
    def _coupled(self) -> Indices:
        """The columns that every block is written in."""
        return self.curvature.coupled

    def _merge_counts(self, layout: WideLayout, tally: Tally) -> Indices:
        """Returns the places here of that layout's coefficients."""
        places, dense = self.layout.merge(layout), Layout.empty(layout.formula, layout.classes)
        self.tally.merge(tally, np.arange(dense.size), dense, self.cost.family)
        return places

    def _summary(self) -> Summary:
        self._grow()
        return Summary(self.theta, self.value, self.slope, self.curvature)

    def _add_summary(self, layout: WideLayout, other: Summary, rows: int, null_intercept: Floats, ridge: float) -> None:
        """θ goes to the minimum of both with their own curvatures, since the merged one may drop pairs."""
        width = layout.width
        places = self.layout.merge(layout)[::width] // width
        assert layout.centres is not None
        if self.layout.centres is None:
            self.layout.centres = layout.centres
        other = other.translated(places, np.r_[0.0, layout.centres - self.layout.centres], self.layout.columns)
        if not self.summed_rows:
            self.null_intercept, self.ridge = null_intercept, ridge
        own = deepcopy(self._summary())
        columns = self.layout.columns
        ridged = self.penalty(columns, self.ridge)
        self.curvature.merge(other.hessian, ridged)
        theta = other.theta
        if self.summed_rows:
            solve = self.curvature.solver(np.arange(columns), ridged)
            theta = joint_minimum([own, other], self.penalty(columns), solve)
        own, other = own.at(theta), other.at(theta)
        self.theta, self.value, self.slope = theta, own.value + other.value, own.slope + other.slope
        self.summed_rows, self.gap = self.summed_rows + rows, np.nan

    def _absent_classes(self) -> Indices:
        """That have a free intercept and no row."""
        width, targets = self.layout.width, self.tally.baseline.targets
        is_free = width > 1 and self.layout.formula.has_intercept and targets.size
        return np.setdiff1d(np.arange(width), targets[0]) if is_free else NO_COLUMNS

    def _oldest(self) -> Rows:
        """As many as it keeps. A batch is split only if the block would be far smaller without that."""
        count = int(np.searchsorted(np.cumsum(list(map(len, self.kept))), self.keep_rows, side="right"))
        taken, self.kept = self.kept[:count], self.kept[count:]
        room = self.keep_rows - sum(map(len, taken))
        if 4 * room > self.keep_rows:
            taken.append(self.kept[0].take(np.arange(room)))
            self.kept[0] = self.kept[0].take(np.arange(room, len(self.kept[0])))
        return Rows.stack(taken)

    def _grow(self) -> None:
        if not self.theta.size:
            self.theta, self.slope = np.zeros((2, 0, self.layout.width))
        self.theta, self.slope = (lengthened(part, self.layout.columns) for part in (self.theta, self.slope))
        self.curvature.grow(self.layout.columns)

    @np.errstate(over="ignore", invalid="ignore")
    def _fitted(self, rows: Rows, is_last: bool) -> tuple[BlockFit, float]:
        """The fit, and the rows' loss before it."""
        self._grow()
        if not len(self.null_intercept):
            self._calibrate(rows)
        layout, is_whole = self.layout, is_last and not self.summed_rows
        kind = np.float64 if is_whole else precision(layout.width)
        block = Block.of(rows, layout, np.arange(layout.columns) if is_whole else self._coupled, kind)
        del rows
        active, ridged = block.active, self.penalty(len(block.active), self.ridge)
        if not is_last and (self.cost.family.has_classes or self.cost.family.modelled):
            ridged[1:] = np.maximum(ridged[1:], self._anchor(block)[1:, np.newaxis])
        penalty = self.penalty(len(active)) if is_last else ridged
        objective = BlockObjective(block, self.cost.family, self.curvature, penalty, self.null_intercept)
        start = BlockFit(objective, self.theta[active], block.times(self.theta[active]), self.slope[active])
        loss_before = start.loss
        if not np.isfinite(loss_before):
            start = start.at_null()
        rule = self._newton_rule(ridged, is_whole)
        search = descend(rule(start), rule, BlockLine.is_negligible, _MOST_STEPS)
        del start
        last, _ = in_memory(search)
        if not np.isfinite(last.first_decrement):
            raise overflow()
        return last.start, loss_before

    def _newton_rule(self, ridged: Floats, is_whole: bool) -> Callable[[BlockFit], BlockLine]:
        """All rows are fitted exactly, and a block of them to within a share of what chance moves it."""
        preconditioners: list[tuple[Solve, Floats]] = []

        def rule(fit: BlockFit) -> BlockLine:
            block = fit.block
            if not preconditioners:  # Each serves two steps, since the rows' curvatures change on the way.
                preconditioners.extend(repeat(self._solver(block, fit.terms, ridged), 2))
            solve, more = preconditioners.pop()
            if not np.isfinite(more).all():
                raise InputError("A column's squares overflow. Rescale any with values above 1e15, as in I(x / 1e15).")
            dispersion = self.dispersion(self.value + fit.past_rise + fit.loss, self.summed_rows + len(block))
            if is_whole:
                return BlockLine(fit, Balance(self.layout).around(solve), dispersion * ROUNDING_GAP * fit.theta.size)
            by_chance = float(np.sum(more / (self.curvature.diagonal[block.active] + more + ridged)))
            return BlockLine(fit, solve, dispersion * _CHANCE_SHARE * by_chance)

        return rule

    def _solver(self, block: Block, terms: Terms, penalty: Floats) -> tuple[Solve, Floats]:
        """The preconditioner, and the block's diagonal."""
        if self.summed_rows:
            more = block.diagonal(terms)
            return self.curvature.solver(block.active, penalty, more), more
        own = self.curvature.emptied()  # The first block has no past to be shaped like.
        own.grow(self.layout.columns)
        own.add(replace(block, dense=block.dense.astype(precision(self.layout.width), copy=False)), terms, penalty)
        return own.solver(block.active, penalty), own.diagonal[block.active]

    def _anchor(self, block: Block) -> Floats:
        """A ridge that keeps the first blocks from being expanded where their classes are all but separated."""
        fading, squares = len(block) / (self.summed_rows + len(block)), block.mean_squares()
        squares[len(block.dense) :].clip(max=1.0, out=squares[len(block.dense) :])  # Cells are not centred.
        return _ANCHOR * block.entries * fading * min(1.0, float(block.weight.mean())) * squares

    def _absorb(self, fit: BlockFit, loss_before: float) -> None:
        block, tally = fit.block, self.tally
        if self.summed_rows and np.isfinite(loss_before):
            tally.ahead = [tally.ahead[0] + 2 * loss_before, tally.ahead[1] + float(block.weight.sum())]
        self.theta[block.active], self.slope[block.active] = fit.theta, fit.past_slope + fit.slope
        self.value, self.summed_rows = self.value + fit.past_rise + fit.loss, self.summed_rows + len(block)
        self.curvature.add(block, fit.terms, fit.objective.penalty)

    def _calibrate(self, rows: Rows) -> None:
        family, weight = self.cost.family, float(rows.weight.mean())
        eta, intercepts = null_model(rows, family, self.layout.formula.has_intercept)
        self.null_intercept = self.theta[0] = centred(intercepts[np.newaxis])[0]
        self.ridge = weight * max(float(family.information(eta).max()), 0.1 if family.has_classes else 0.0)
