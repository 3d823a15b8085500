"""The noise that the kept sample leaves in standard errors."""

from contextlib import suppress

import numpy as np

from fitonce.pipeline.design.cost import ROW_ERRORS
from fitonce.pipeline.families.base import squared
from fitonce.pipeline.numerics.arrays import Floats, Mask
from fitonce.pipeline.numerics.bordered import Bordered
from fitonce.pipeline.numerics.factoring import FullCurvature, NotConvexError, independent
from fitonce.pipeline.run.problem import Solution
from fitonce.pipeline.solvers.online.sample import Sample

_TILE_ROWS = 1 << 13
_PROBED_VALUES = 1 << 23  # Kept rows times coefficients. Beyond it, evenly spaced ones are checked.


def errors_noise(sample: Sample, solution: Solution) -> float:
    """The largest relative error in a standard error, from drawing the rows that corrected them."""
    assert solution.cost
    is_finite = solution.layout.free() & (np.abs(solution.separated).sum(axis=1) == 0)
    if (sample.chance == 1).all() or not is_finite.any():
        return 0.0
    return (_of_sandwich if solution.cost.errors in ROW_ERRORS else _of_information)(sample, solution, is_finite)


def _of_information(sample: Sample, solution: Solution, is_finite: Mask) -> float:
    """By the noise in the dispersion, and in the Hessian's diagonal, which is large where few rows carry a column.

    A numeric column's error rests on what it has beside the other numeric ones, so that part is checked too.
    """
    assert solution.cost
    family, size = solution.cost.family, solution.layout.size
    information = (solution.covariance_sums.information or solution.loss.hessian) + solution.cost.ridge(solution.layout)
    directions = _numeric_directions(information, solution.layout.dense_size if family.width == 1 else 0, is_finite)
    variances, own_variances = np.zeros(size), np.zeros(directions.shape[1])
    pearson, pearson_variance = solution.covariance_sums.pearson, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, len(sample), _TILE_ROWS):
            part = sample.take(np.arange(start, min(start + _TILE_ROWS, len(sample))))
            design, eta, target = part.rows.design, part.rows.predictor(solution.loss.point), part.rows.target
            if pearson:
                change = part.weight * (family.pearson(target, eta) - family.pearson(target, part.anchor))
                pearson_variance += float((1 - part.chance) @ np.square(change / pearson))
            change = family.information(eta) - family.information(part.anchor)
            change = part.weight * (np.diagonal(change).T if change.ndim > 1 else change)
            unsure = (1 - part.chance) * change**2
            variances += design.transposed_times(unsure, size, power=4)
            if directions.size:
                pulls = directions[0] + (np.array(design.dense).T - design.centres) @ directions[1:]
                own_variances += unsure @ np.square(np.square(pulls))
        shares = np.r_[(variances / np.square(information.diagonal()))[is_finite], own_variances]
        noises = np.sqrt(shares + pearson_variance) / 2
    return float(np.max(noises, where=np.isfinite(noises), initial=0.0))


def _numeric_directions(information: Bordered, dense_size: int, is_finite: Mask) -> Floats:
    """[dense column, direction]: what each numeric column has beside the others, scaled to a curvature of 1."""
    if dense_size > 2:
        with suppress(NotConvexError):
            block = information.among(np.arange(dense_size))
            free = independent(block, np.flatnonzero(is_finite[:dense_size]))
            inverse, numeric = FullCurvature(block, free).inverse(), 1 + np.flatnonzero(free[1:])
            return np.asarray(inverse[:, numeric] / np.sqrt(inverse.diagonal()[numeric]))
    return np.zeros((dense_size, 0))


def _of_sandwich(sample: Sample, solution: Solution, is_finite: Mask) -> float:
    assert solution.cost
    cost, rows, size = solution.cost, sample.rows, solution.layout.size
    hessian = solution.loss.with_ridge(cost.ridge(solution.layout)).hessian
    free = independent(hessian, np.flatnonzero(is_finite))
    columns = np.flatnonzero(free)
    probes = np.arange(size)[:, np.newaxis] == columns[:: 1 + len(columns) * len(rows) // _PROBED_VALUES]
    now = cost.family.terms(rows.target, rows.predictor(solution.loss.point))
    before, width = sample.anchored(cost.family).terms(rows.target, sample.anchor), cost.family.width
    filling = (rows.prior_weight * (squared(now.slope) - squared(before.slope))).reshape(width, width, -1)
    bread = (now.curvature - before.curvature).reshape(width, width, -1)
    noise, noises = solution.covariance_sums.noise.padded(size), []
    for direction in FullCurvature(hessian, free).solve(probes * 1.0).T:
        pull = np.atleast_2d(rows.design.times(direction))
        of_filling, of_bread = (max(abs(direction @ sums @ direction), 1e-300) for sums in (noise, hessian))
        shares = np.einsum("jn,jkn,kn->n", pull, filling / (2 * of_filling) - bread / of_bread, pull)
        noises.append(np.sqrt((1 - sample.chance) @ np.square(sample.weight * shares)))
    return float(max(noises, default=0.0))
