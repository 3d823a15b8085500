"""Whether an update's rows follow the same coefficients as the rows before them. docs/updating.md has the test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.sparse.linalg import LinearOperator, cg

from fitonce.pipeline.design.covariance_sums import CovarianceSums
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.quadratic import Quadratic
from fitonce.pipeline.numerics.arrays import Floats, Indices, Mask
from fitonce.pipeline.numerics.bordered import Bordered
from fitonce.pipeline.numerics.factoring import FullCurvature
from fitonce.pipeline.numerics.squares import padded
from fitonce.pipeline.solvers.online.learner import DenseLearner
from fitonce.pipeline.solvers.online.sample import Remainder, Sample

LEVEL = 0.005  # Half of the promised rate of false alarms, since the tails are approximate.
INTERCEPT = "Intercept"
_RIDGE = 1e-7  # Of the diagonal. It outweighs rounding where columns depend on one another.
_MOST_ITERATIONS = 20
_ECHO = 0.05  # Of the largest χ². The loss is not quadratic, so a far move of one term shows a little in others.


class Drift(NamedTuple):
    p_value: float
    terms: list[str]  # The clearest first. There are none unless the p-value is below the level.


@dataclass(frozen=True)
class Past:
    """What a learner had when an update began."""

    summary: Quadratic
    sums: CovarianceSums
    kept: list[Sample]

    @classmethod
    def left_by(cls, learner: DenseLearner) -> "Past":
        """The learner then sums its new rows apart. One of an earlier version gets its diagonals from its kept rows."""
        for sample in [] if learner.covariance_sums.bends else learner.kept.pool:
            eta, size = sample.rows.predictor(learner.theta), learner.layout.size
            learner.covariance_sums += CovarianceSums.diagonals(
                sample.rows, learner.cost.family, eta, sample.weight, size
            )
        learner.news = Quadratic.zero()
        return cls(learner.summary, learner.covariance_sums, list(learner.kept.pool))

    def loss(self, now: DenseLearner) -> Quadratic:
        """Around the later estimate, as the kept rows correct it there."""
        loss, family = self.summary.at(now.theta), now.cost.family
        for sample in [] if family.is_quadratic else self.kept:
            remainder = Remainder(sample, family).terms(sample.rows.predictor(now.theta))
            loss += Quadratic.of_rows(sample.rows.design, remainder, now.theta)
        return loss


class _Term(NamedTuple):
    coefficients: Indices
    is_disjoint: bool  # No row has two of its columns, so their scores are independent.

    def excess(self, z: Floats) -> float:
        """Its χ², less what chance gives."""
        squares = np.square(z[self.coefficients])
        return float(max(squares.max(initial=0), squares.sum() - np.count_nonzero(squares) if self.is_disjoint else 0))

    def log_p(self, z: Floats) -> float:
        """That of its largest score, or of all together if that can be told and is smaller."""
        z = np.abs(z[self.coefficients])
        if not (count := np.count_nonzero(z)):
            return 0.0
        largest = float(np.log(2 * count) + special.log_ndtr(-z.max()))
        if count == 1 or not self.is_disjoint:
            return largest
        return float(np.log(2) + min(largest, np.log(max(special.chdtrc(count, z @ z), 1e-300))))


class _Scores:
    """The new rows' gradient at the unpenalised fit of all rows. No penalty biases it, and a new level has none."""

    def __init__(self, old: Quadratic, new: Quadratic, free: Mask) -> None:
        self._new, self._free, self._pooled = new.hessian, free, _factored(old.hessian + new.hessian, free)
        self.values = new.gradient - new.hessian @ self._pooled.solve(old.gradient + new.gradient)

    def given(self, moving: Indices) -> Floats:
        """What is left of them once these coefficients may differ between the old rows and the new."""
        size = len(self._free)
        moves = np.isin(np.arange(size), moving) & self._free
        ridge = _RIDGE * self._new.diagonal()
        system = LinearOperator((size, size), lambda move: moves * self._change(move) + ridge * move, dtype=float)
        guess = LinearOperator((size, size), _factored(self._new, moves).solve, dtype=float)
        move = cg(system, moves * self.values, M=guess, maxiter=_MOST_ITERATIONS)[0]
        return np.asarray((self.values - self._change(move)) * ~moves)

    def _change(self, move: Floats) -> Floats:
        pull = self._new @ move
        return np.asarray(pull - self._new @ self._pooled.solve(pull))


def find_drift(past: Past, now: DenseLearner) -> Drift:
    """A score test of each term. It raises ArithmeticError if the sums allow none."""
    if not now.news:
        raise ArithmeticError("the update went on from a checkpoint that lacks the sums")
    old, new, terms = past.loss(now), now.news.at(now.theta), _terms(now.layout)
    scores = _Scores(old, new, now.layout.free())
    precisions, inflation = _scales(old.hessian.diagonal(), new.hessian.diagonal(), scores.values, past.sums, now)

    def z_given(names: list[str]) -> Floats:
        moving = [term.coefficients for name, term in terms.items() if name in (*names, INTERCEPT)]
        return np.asarray(precisions * (scores.given(np.concatenate(moving)) if names else scores.values))

    moved, z, bound = list[str](), z_given([]), np.log(LEVEL / len(terms))
    if not np.isfinite(z).all():
        raise ArithmeticError("the scores are not finite")
    p_value = min(1.0, len(terms) * float(np.exp(min(term.log_p(z) for term in terms.values()))))
    echo = _ECHO * max(term.excess(z * inflation) for term in terms.values())
    while suspects := [
        name
        for name, term in terms.items()
        if term.log_p(z) < bound and (not moved or term.excess(z * inflation) > echo)
    ]:
        # With one dispersion for all, the largest score is that whose term lowers the loss most.
        moved.append(min((terms[name].log_p(z * inflation), name) for name in suspects)[1])
        z = z_given(moved)
    for name in moved[:-1]:  # An early choice may have stood in for later ones, as the intercept does for any.
        if terms[name].log_p(z_given([other for other in moved if other != name])) >= bound:
            moved.remove(name)
    return Drift(p_value, moved)


def _factored(hessian: Bordered, free: Mask) -> FullCurvature:
    diagonal = hessian.diagonal()
    return FullCurvature(hessian + Bordered.of_diagonal(_RIDGE * diagonal), free & (diagonal > 0))


def _scales(old: Floats, new: Floats, scores: Floats, past: CovarianceSums, now: DenseLearner) -> tuple[Floats, Floats]:
    """One over each score's standard error, and that error over what the usual dispersion would give.

    `old` and `new` are the rows' information. The first result is zero where either has none.

    A column's dispersion is its squared scores over its information, as in a sandwich. Skewed rows make that small
    just when a score is large on one side, so it is never taken below that of the old rows, or of all columns.

    The old rows' scores were squared at their own fit, where a level of one row has none, however far off that row is.
    At the fit of all rows they share the column's score, so their squares grow by its square over their count.
    A level's rows are in the other columns too, which get that growth by their share of the information.
    """
    size, layout, sums = len(old), now.layout, now.covariance_sums
    old_squares, old_bends, new_squares, new_bends, all_squares, all_bends = (
        padded(part.diagonal(), size) for each in (past, now.news_sums, sums) for part in (each.squares, each.bends)
    )
    # A rare level's old rows were summed at their own estimate, which may be far from that of all rows.
    old_bends = np.where(layout.indicators(), np.minimum(old_bends, old), old_bends)
    of_old, of_new = _ratio(old_squares, old_bends), _ratio(new_squares, new_bends)
    is_shared = (np.minimum(old, new) > 0) & layout.free()
    share = _ratio(new, old + new)
    observations = now.tally.observations
    usual = np.tile(_ratio(all_squares, all_bends)[: layout.width], layout.columns)
    usual *= observations / max(observations - size, observations / 4)
    if now.cost.family.has_dispersion:
        usual = np.maximum(usual, now.cost.dispersion(0.0, 1, now.tally))
    of_old = np.where(old_bends > 0, of_old, of_new)  # Least squares of an earlier version has no such sums.
    growth = _leverage(past, size) * scores * scores
    of_levels = _ratio((growth * layout.indicators()).reshape(-1, layout.width).sum(axis=0), old[: layout.width])
    at_common_fit = of_old + _ratio(growth, old) + np.tile(of_levels, layout.columns)
    dispersion = np.maximum.reduce([(1 - share) * of_new + share * at_common_fit, of_old, usual])
    # This bounds the diagonal of the scores' covariance H₁ − H₁(H₀ + H₁)⁻¹H₁, and on steady data all but equals it.
    variance = dispersion * (share * old + _RIDGE * (old + new))
    return np.sqrt(_ratio(1.0 * is_shared, variance)), np.sqrt(_ratio(dispersion, usual))


def _leverage(sums: CovarianceSums, size: int) -> Floats:
    """One over the effective count of each column's rows. It is zero where an earlier version left no such sums."""
    bends, squares = padded(sums.bends.diagonal(), size), padded(sums.bend_squares.diagonal(), size)
    return np.where(np.isfinite(squares), _ratio(_ratio(squares, bends), bends).clip(0, 1), 0.0)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.inf))


def _terms(layout: Layout) -> dict[str, _Term]:
    """As they were written, so that a spline is one."""
    formula = layout.formula
    columns = {INTERCEPT: [0]} if formula.has_intercept else {}
    for column, term in enumerate(formula.numeric_terms, start=1):
        columns.setdefault(term.group, []).append(column)
    for term, cells in zip(formula.categorical_terms, layout.cells, strict=True):
        columns.setdefault(term.group, []).extend(cells.values())
    disjoint = {term.name for term in formula.coded_terms if layout.width == 1}
    return {name: _Term(layout.coefficients_of(np.array(own, int)), name in disjoint) for name, own in columns.items()}
