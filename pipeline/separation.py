"""Separation: directions in which the loss falls for ever, so that some coefficients have no finite estimate.

A cell whose targets are all 0, or all 1, is found exactly by counting. Other directions show when Newton has
followed them until the curvature is gone.
"""

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.cost import Cost
from fitonce.pipeline.curvature import independent, is_positive_definite, relative_eigen
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.newton import Step
from fitonce.pipeline.tally import Tally

_FLAT = 1e-16  # Curvature, as a share of what the rows have where none is fitted perfectly.


def pure_cells(cost: Cost, tally: Tally, layout: Layout) -> Floats:
    """By column: the sign of the infinity that a pure cell's coefficient tends to, else 0."""
    return tally.pure_cells(layout) if cost.can_separate else np.zeros(layout.size)


def basis(cost: Cost, layout: Layout, structure: Floats, pure: Floats) -> Mask:
    """Independent columns that span the design. Pure cells are preferred, so that each is one coordinate."""
    if cost.is_penalised:  # Only the differences of symmetric intercepts matter, so the first stays where it is.
        return layout.free() & ((np.arange(layout.size) > 0) | (not cost.family.is_symmetric))
    order = np.argsort(pure == 0, kind="stable")
    return independent(structure, order[layout.free()[order]])


def is_at_limit(step: Step, structure: Floats, mean_weight: float) -> bool:
    """For a step that gains next to nothing: whether it is short too, or runs where the curvature is gone.

    A small gain alone proves nothing. One row with an extreme value can hold nearly all of a column's curvature,
    and give it up a little at each step.
    """
    length = float(step.move @ structure @ step.move)
    return length < 1e-3 * mean_weight or step.decrement < _FLAT / 100 * length


def flat_directions(hessian: Floats, structure: Floats, free: Mask) -> Floats:
    """[column, direction]: where the rows have weight but, at the optimum, no curvature beyond rounding."""
    suspect = 1e-3
    if not free.any() or is_positive_definite(hessian - suspect * structure, free):
        return np.zeros((len(free), 0))
    ratios, directions = relative_eigen(hessian, structure, free)
    directions = directions[:, ratios < suspect]
    curvatures = np.sum(directions * (hessian @ directions), axis=0)  # The eigenvalues again, with far more digits.
    rounding = 1e-10 * (hessian.diagonal() @ np.square(directions))
    flat: Floats = directions[:, curvatures < np.maximum(_FLAT, rounding)]
    return flat


def with_pure_cells(directions: Floats, pure: Floats) -> Floats:
    """These separated directions, and one for each pure cell."""
    cells = np.flatnonzero(pure)
    units = np.zeros((len(pure), len(cells)))
    units[cells, np.arange(len(cells))] = 1
    return np.hstack([units, directions])
