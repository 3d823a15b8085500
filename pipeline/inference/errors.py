"""From a solver's answer to named coefficients, their covariance, and the estimated gap."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from fitonce.pipeline.curvature.lasso import lowest_shift
from fitonce.pipeline.design import shear
from fitonce.pipeline.design.cost import Cost
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.penalties import Kinks, smooths_of
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.inference import least_squares
from fitonce.pipeline.inference.coding import Coding, reported_coding
from fitonce.pipeline.inference.estimate import Estimate, shift_intercepts
from fitonce.pipeline.inference.record import shrinkage
from fitonce.pipeline.numerics.arrays import Floats, Mask
from fitonce.pipeline.numerics.bordered import Bordered
from fitonce.pipeline.numerics.factoring import FullCurvature, NotConvexError, independent, is_positive_definite
from fitonce.pipeline.run.problem import Solution

_INVOLVED = 1e-4  # A coefficient's part in a separated direction, from which on it has no finite estimate.
_FIRM_ROWS = 200  # A Hessian that rests on fewer is too uncertain for standard errors, if the data has far more.
_LEAST_NOISE = 1e-9  # A level of one row is fitted exactly, and would leave G singular.


class ReportedBasis:
    """Rewrites vectors and matrices over the layout's columns in terms of the reported coefficients."""

    def __init__(self, solution: Solution, cost: Cost) -> None:
        self.coding: Coding = reported_coding(solution.layout, cost.is_penalised)
        self._structure = cost.firmed(solution.structure, solution.layout)
        size, coding = len(self._structure), self.coding.matrix
        self._is_as_fitted = coding.shape[1] == size and np.array_equal(coding.indices, np.arange(size))
        self.gram = self.matrix(self._structure)
        count, is_own = len(self.coding.names), cost.shrinks_all(solution.layout)
        self.is_estimable = np.ones(count, bool) if is_own else independent(self.gram, np.arange(count))
        self._projector = None if is_own else FullCurvature(self.gram, self.is_estimable)
        self.is_restrained: Mask = self.coding.matrix.T @ cost.restrained(solution.layout).astype(float) > 0

    def matrix(self, matrix: Bordered) -> Bordered:
        """TᵀMT."""
        whole = matrix.padded(len(self._structure))
        return whole if self._is_as_fitted else whole.congruent(self.coding.matrix)

    def coefficients(self, theta: Floats) -> Floats:
        """The reported coefficients β that give every row the same predictor as θ: X·T·β = X·θ."""
        coding = self.coding.matrix
        if self._projector is None:  # Penalised coefficients are the layout's own, in another order.
            return np.asarray(coding.T @ theta)
        beta: Floats = np.zeros((len(self.gram), *theta.shape[1:]))
        for _ in range(3):
            beta += self._projector.solve(coding.T @ (self._structure @ (theta - coding @ beta)))
        beta[self.is_restrained] = (coding.T @ theta)[self.is_restrained]  # With their exact zeros.
        return beta


@dataclass(frozen=True)
class Inference:
    reported: ReportedBasis
    estimate: Estimate
    theta: Floats  # The same fit in the layout's columns, with reference levels at zero.
    dispersion: float
    estimated_gap: float
    has_firm_errors: bool
    deviance: float
    blurred: Sequence[str] = ()  # Coefficients whose columns differ from the others', but by too little for the sums.
    smooths: dict[str, dict[str, float]] = field(default_factory=dict)  # As in FitRecord.
    bound: Sequence[str] = ()  # Coefficients that stand at a bound.


def infer(solution: Solution, cost: Cost) -> Inference:
    """Standard errors as in R's glm: from the expected information, times Pearson's dispersion if there is one.

    They are the sandwich's if those were asked for, and for a loss that is no likelihood.
    """
    cost = solution.cost or cost
    family, layout, tally = cost.family, solution.layout, solution.tally
    reported = ReportedBasis(solution, cost)
    coding = reported.coding
    if tally.triangle_rows == tally.rows:
        estimate, squares, dispersion = least_squares.solve(tally, coding, cost.penalty(layout))
        return Inference(reported, estimate, coding.matrix @ estimate.centred, dispersion, 0.0, True, squares)
    loss, kinks, ridge = solution.answer, cost.kinks(layout), cost.ridge(layout)

    # The coefficients, and those among them that count as fitted.
    point = kinks.inside(loss.point) if kinks else loss.point
    if kinks and cost.l1 and not cost.l2:
        point = _sparsest(point, kinks, layout, family.is_symmetric)
    beta = reported.coefficients(point)
    directions = _orthonormal(reported.coefficients(solution.separated), reported.gram)
    has_free_level = family.is_symmetric and layout.formula.has_intercept
    fitted, unselected = reported.is_estimable.copy(), None
    if has_free_level:
        fitted[0] = False
    is_bound = coding.matrix.T @ kinks.at_bound(point).astype(float) > 0 if kinks else np.zeros(len(beta), bool)
    if kinks and cost.l1:
        fitted, unselected = _selected(reported, solution, beta, fitted & ~is_bound, kinks.strength, ridge)
    if is_bound.any():
        fitted, unselected = fitted & ~is_bound, is_bound if unselected is None else is_bound | unselected
    blurred = _blurred(reported, solution, ridge, fitted, (beta != 0) & ~is_bound)
    counted = fitted & ~_pivots(directions * np.sqrt(reported.gram.diagonal())[:, np.newaxis])

    # Their covariance.
    pearson = max(2 * solution.loss.value, 0.0) if family.is_quadratic else solution.covariance_sums.pearson
    smooths = _smooths(reported, solution, cost, ridge, counted)
    degrees = tally.observations - int(fitted.sum()) + shrinkage(smooths)
    dispersion = _dispersion(family, pearson, degrees)
    metric, covariance, is_firm = _covariance(reported, solution, cost, ridge, counted, dispersion)
    covariance *= _small_sample_factor(cost.errors, solution, degrees)
    unshear = _unshearing(reported, layout)
    if has_free_level:
        _balance_intercepts(beta, covariance, _as_written(coding, unshear, layout.width), layout.width)
    theta = coding.matrix @ beta
    estimate = replace(_estimate(reported, beta, covariance, directions, unshear, layout.width), unselected=unselected)

    # Their distance from the exact fit.
    gradient = loss.gradient + ridge @ loss.point
    if kinks:
        gradient += kinks.strength * np.sign(point)
    gap = _gap(reported, solution, theta, gradient, metric, counted, counted & ~estimate.is_separated)
    if family.is_likelihood:
        gap /= cost.dispersion(pearson, degrees, tally)
    if blurred.any():
        gap = np.nan

    if solution.is_completely_separated:
        estimate = replace(estimate, is_separated=reported.is_estimable)
    deviance = 0.0 if loss.value < 0 else 2 * loss.value
    facts = estimate.names_where(blurred), smooths, estimate.names_where(is_bound)
    return Inference(reported, estimate, theta, dispersion, gap, is_firm, deviance, *facts)


class _Metric(NamedTuple):
    """The matrix in whose inverse the gap is measured."""

    matrix: Bordered
    factored: FullCurvature

    @classmethod
    def of(cls, matrix: Bordered, counted: Mask) -> "_Metric":
        return cls(matrix, FullCurvature(matrix, counted))


def _selected(
    reported: ReportedBasis, solution: Solution, beta: Floats, fitted: Mask, lasso: Floats, ridge: Bordered
) -> tuple[Mask, Mask]:
    """The independent coefficients that a lasso kept, and the penalised ones that are not among them."""
    coding = reported.coding.matrix
    is_free = coding.T @ lasso == 0
    order = np.r_[np.flatnonzero(fitted & is_free), np.flatnonzero(fitted & ~is_free & (beta != 0))]
    kept = independent(reported.matrix(solution.structure + ridge), order) if len(order) else beta != 0
    return kept, ~(kept | is_free)


def _smooths(
    reported: ReportedBasis, solution: Solution, cost: Cost, ridge: Bordered, counted: Mask
) -> dict[str, dict[str, float]]:
    """A smooth's effective degrees of freedom are its coefficients, less the share that its penalty decides."""
    if not cost.smoothing:
        return {}
    factored, layout, found = _information(reported, solution, ridge, counted)[0].factored, solution.layout, {}
    for smooth, strength in zip(smooths_of(layout.formula), cost.smoothing, strict=True):
        count = int((counted & (np.array(reported.coding.terms) == smooth.name)).sum())
        decided = factored.trace(reported.matrix(smooth.penalty(strength, layout.size)))
        found[smooth.name] = {"edf": count - decided, "coefficients": count, "penalty": strength}
    return found


def _dispersion(family: Family, pearson: float, degrees: float) -> float:
    if not family.has_dispersion:
        return 1.0
    if degrees <= 0:
        return np.nan
    return pearson / degrees if family.is_likelihood else 1.0


def _covariance(
    reported: ReportedBasis, solution: Solution, cost: Cost, ridge: Bordered, counted: Mask, dispersion: float
) -> tuple[_Metric, Floats, bool]:
    """And whether the rows can bear the covariance out."""
    if not cost.family.is_likelihood:
        metric, covariance, is_firm = _sandwich(reported, solution, cost, ridge, counted)
    else:
        metric, is_firm = _information(reported, solution, ridge, counted)
        covariance = metric.factored.inverse()
        if cost.errors != "model":
            return metric, covariance @ reported.matrix(solution.covariance_sums.noise) @ covariance, is_firm
    covariance *= dispersion
    return metric, covariance, is_firm


def _gap(
    reported: ReportedBasis,
    solution: Solution,
    theta: Floats,
    gradient: Floats,
    metric: _Metric,
    counted: Mask,
    shown: Mask,
) -> float:
    """E[eᵀH⁻¹e] / p, for the error e of the gradient: what the solver left, and the sample's noise."""
    gradient = reported.coding.matrix.T @ gradient
    noise = solution.gradient_noise and reported.matrix(solution.gradient_noise)

    def spread_among(factored: FullCurvature) -> float:
        return float(gradient @ factored.solve(gradient)) + (factored.trace(noise) if noise else 0.0)

    among_counted = spread_among(metric.factored)
    spread = among_counted + solution.alpha_error[0]
    if reported.is_estimable.sum() < solution.rank:  # A column on the edge of collinearity was fitted, then dropped.
        move = theta - solution.answer.point
        spread += float(move @ solution.answer.hessian @ move)
    gap = max(spread, 0.0) / max(int(counted.sum()), 1)
    if 0 < shown.sum() < counted.sum():
        # Under a separated reference level, contrasts count that have no error to show. They must not dilute the rest.
        among_shown = among_counted - spread_among(FullCurvature(metric.matrix, counted & ~shown))
        gap = max(gap, among_shown / int(shown.sum()))
    return gap


def _blurred(reported: ReportedBasis, solution: Solution, ridge: Bordered, fitted: Mask, is_used: Mask) -> Mask:
    """The columns that the sums take for combinations of others, although the rows show that they are not."""
    collinearity_sample, gram = solution.tally.collinearity_sample, reported.gram
    blurred = ~reported.is_estimable | (is_used & ~fitted)
    if not collinearity_sample.parts:
        return np.zeros(len(fitted), bool)
    if ridge.any() and shear.find_shear(collinearity_sample.design, solution.layout.formula, shear.BLURRED) is not None:
        gram = gram + reported.matrix(ridge)
        distinct = independent(gram, np.flatnonzero(fitted))
        blurred, fitted = blurred | (fitted & ~distinct), distinct
    coding = reported.coding.matrix
    if blurred.any():
        blurred[blurred] = collinearity_sample.shows(coding[:, np.flatnonzero(blurred)])
    if blurred.any():
        units = (np.arange(len(gram))[:, np.newaxis] == np.flatnonzero(blurred)) * 1.0
        directions = units - FullCurvature(gram, fitted).solve(gram @ units)
        blurred[blurred] = collinearity_sample.tells_apart(
            coding @ directions, coding[:, np.flatnonzero(fitted)], solution.layout
        )
    return blurred


def _unshearing(reported: ReportedBasis, layout: Layout) -> Floats | None:
    """The matrix that takes the coefficients of the sheared columns to those of the terms, still centred."""
    if layout.shear is None:
        return None
    coding = reported.coding.matrix
    taken = sparse.csc_array((layout.mixing(shear.inverse(layout.shear)) - layout.mixing(None)) @ coding)
    changed = np.flatnonzero((abs(taken).sum(axis=0) > 0) & reported.is_estimable)
    shearing = np.eye(coding.shape[1])
    shearing[:, changed] += reported.coefficients(taken[:, changed].toarray())
    if not shear.is_upper(layout.shear):
        return np.asarray(np.linalg.inv(shearing))
    return shear.inverse(np.triu(shearing))  # Anything below the diagonal is rounding.


def _as_written(coding: Coding, unshear: Floats | None, width: int) -> Floats:
    """[class, coefficient]: how each intercept as written follows from the fitted coefficients."""
    count = len(coding.names) // width
    owners = np.arange(len(coding.names)) // count == np.arange(width)[:, np.newaxis]
    rows = owners * ((np.arange(len(coding.names)) % count == 0) - np.array(coding.centres))
    return np.asarray(rows if unshear is None else rows @ unshear)


def _information(reported: ReportedBasis, solution: Solution, ridge: Bordered, counted: Mask) -> tuple[_Metric, bool]:
    """And whether it is the one asked for, rather than the solvers' safe stand-in."""
    if information := solution.covariance_sums.information:
        with suppress(NotConvexError):
            return _Metric.of(reported.matrix(information + ridge), counted), True
    return _Metric.of(reported.matrix(solution.loss.hessian + ridge), counted), not information


def _small_sample_factor(errors: str, solution: Solution, degrees: float) -> float:
    """As Stata and statsmodels have them."""
    count, clusters = solution.tally.observations, solution.clusters or 0
    if errors == "cluster":
        return clusters / (clusters - 1) * (count - 1) / degrees if clusters > 1 and degrees > 0 else np.nan
    if errors == "hc1":
        return count / degrees if degrees > 0 else np.nan
    return 1.0


def _sparsest(theta: Floats, kinks: Kinks, layout: Layout, is_symmetric: bool) -> Floats:
    """A lasso may not mind a shift of all of a factor's levels, or of a column's classes. This settles such ties."""
    by_column, strengths = theta.reshape(-1, layout.width).copy(), kinks.strength.reshape(-1, layout.width)
    if is_symmetric:
        for values, strength in zip(by_column[1:], strengths[1:], strict=True):
            values -= lowest_shift(values, strength)
    for term, cells in zip(layout.formula.categorical_terms, layout.cells, strict=True):
        columns = list(cells.values())
        is_bounded = np.isfinite([kinks.lower[columns], kinks.upper[columns]]).any()
        if layout.formula.has_intercept and term.is_partition and strengths[columns].any() and not is_bounded:
            shifts = list(map(lowest_shift, by_column[columns].T, strengths[columns].T))
            by_column[columns] -= shifts
            by_column[0] += shifts
    return by_column.ravel()


def _balance_intercepts(beta: Floats, covariance: Floats, intercepts: Floats, width: int) -> None:
    """Shift them to add up to zero, as scikit-learn reports them."""
    is_intercept = np.arange(len(beta)) % (len(beta) // width) == 0
    for values in (beta, covariance, covariance.T):
        values[is_intercept] -= intercepts.mean(axis=0) @ values


def _sandwich(
    reported: ReportedBasis, solution: Solution, cost: Cost, ridge: Bordered, counted: Mask
) -> tuple[_Metric, Floats, bool]:
    """The gradient's variance G, the covariance H⁻¹GH⁻¹, and whether the rows can bear these out."""
    covariance_sums, penalty = solution.covariance_sums, reported.matrix(ridge)
    information, noise = reported.matrix(covariance_sums.information), reported.matrix(covariance_sums.noise)
    is_firm = covariance_sums.curved_rows >= min(_FIRM_ROWS + 2 * counted.sum(), solution.tally.rows / 20)
    if not is_positive_definite(information + penalty, counted):
        information, is_firm = reported.matrix(solution.loss.hessian), False
    factored = FullCurvature(information + penalty, counted)
    inverse, scale = factored.inverse(), abs(factored.trace(noise) / (factored.trace(information) or 1.0))
    # The penalty counts in G as it does for a likelihood, at the scale that the rows have.
    least = max(_LEAST_NOISE * scale, cost.dispersion(0.0, 1, solution.tally))
    noise += max(scale, least) * penalty + least * information
    if not is_positive_definite(noise, counted):  # The kept sample's correction took too much away.
        noise, is_firm = max(scale, least) * (information + penalty), False
    return _Metric.of(noise, counted), inverse @ noise @ inverse, bool(is_firm)


def _orthonormal(directions: Floats, gram: Bordered) -> Floats:
    """A basis of the same space, of unit length in the rows' metric."""
    if not directions.size:
        return directions
    directions = directions / np.sqrt(np.sum(directions * (gram @ directions), axis=0))
    lengths, mixes = np.linalg.eigh(directions.T @ gram @ directions)
    basis: Floats = directions @ mixes[:, lengths > 1e-9] / np.sqrt(lengths[lengths > 1e-9])
    return basis


def _pivots(directions: Floats) -> Mask:
    """One coefficient for each direction, such that holding them still blocks all the directions."""
    chosen = np.zeros(len(directions), bool)
    if directions.size:
        chosen[scipy.linalg.qr(directions.T, mode="r", pivoting=True)[1][: directions.shape[1]]] = True
    return chosen


def _estimate(
    reported: ReportedBasis, beta: Floats, covariance: Floats, directions: Floats, unshear: Floats | None, width: int
) -> Estimate:
    coding, scale = reported.coding, np.sqrt(reported.gram.diagonal())

    def involved(directions: Floats) -> Mask:
        return np.asarray(np.linalg.norm(directions, axis=1) * scale > _INVOLVED)

    # A separated column is left uncentred, or it would drag the centred intercept along.
    centres = np.array(coding.centres)
    undone = centres * involved(directions)
    beta, directions = beta.copy(), directions.copy()
    for values in (beta, directions, covariance, covariance.T):
        shift_intercepts(values, -undone, width)
    is_separated, mixing = involved(directions), None
    if unshear is not None:
        mixing = np.eye(len(beta))
        shift_intercepts(mixing, undone, width)
        mixing = unshear @ mixing
        shift_intercepts(mixing, -centres, width)
        is_separated |= involved(unshear @ (directions * is_separated[:, np.newaxis]))
    is_aliased = ~reported.is_estimable
    return Estimate(coding.names, centres - undone, beta, covariance, is_aliased, is_separated, None, width, mixing)
