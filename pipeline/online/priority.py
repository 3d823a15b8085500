"""Which rows are worth keeping."""

from dataclasses import dataclass

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.design import Rows
from fitonce.pipeline.families.base import Terms

_SMALL_CELL = 1 / 400  # A variance in η. A cell known worse than this moves visibly when more of its rows arrive.
_CUT_CELL_FACTOR = 10
_CURVATURE_WEIGHT = 2  # Of an error in the standard errors, against one in the estimate.


@dataclass(frozen=True)
class Outlook:
    """How much the fit may still change."""

    information: Floats  # The diagonal of the Hessian so far.
    is_cut: Mask  # The cells that have been read in part.
    drift: float  # How far η moved lately, as a mean square.
    dispersion: float
    typical_curvature: float  # Of a row of unit weight.


def priorities(rows: Rows, terms: Terms, outlook: Outlook, remainder: Terms | None = None) -> Floats:
    """How much each row's remainder is likely to matter in the end. Any positive values would be unbiased.

    With the leverage v = xᵀH⁻¹x, for which H's diagonal is enough, a remainder of slope r moves the estimate by
    √v·|r| standard errors, and one of curvature c changes a variance by the share v·|c|. Each is what it is now,
    if known, plus what a further move d of η would add: about h·d² and h·d.
    """
    variance = 1 / np.where(outlook.information > 0, outlook.information, np.inf)
    variance[outlook.is_cut & (outlook.dispersion * variance > _SMALL_CELL)] *= _CUT_CELL_FACTOR
    leverage = rows.design.times(variance, squared=True)
    moves = outlook.dispersion * leverage + outlook.drift / 2
    # A row with no curvature here may have some where η ends up, above all a row that is fitted badly.
    bend = terms.curvature + 0.1 * (np.abs(terms.slope) + outlook.typical_curvature * rows.weight)
    slope, curvature = bend * moves, bend * np.sqrt(moves)
    if remainder is not None:
        slope += np.abs(remainder.slope)
        curvature += np.abs(remainder.curvature)
    priority: Floats = np.sqrt(leverage / outlook.dispersion) * slope + _CURVATURE_WEIGHT * leverage * curvature
    return priority + 1e-200
