"""Named coefficients with their covariance, and the gap between two sets of them."""

from dataclasses import dataclass

import numpy as np

from fitonce.pipeline.arrays import Floats, Mask
from fitonce.pipeline.curvature import FullCurvature


@dataclass(frozen=True)
class Estimate:
    """Held for centred columns, where the covariance is well conditioned. Only the intercept differs."""

    names: list[str]
    centres: Floats  # All zero unless the first coefficient is the intercept.
    centred: Floats  # Zero where aliased.
    centred_covariance: Floats  # Meaningless where aliased or separated.
    is_aliased: Mask
    is_separated: Mask

    def names_where(self, chosen: Mask) -> list[str]:
        return [self.names[position] for position in np.flatnonzero(chosen)]

    @property
    def values(self) -> Floats:
        values = self.centred.copy()
        values[0] -= self.centres @ self.centred
        values[self.is_aliased] = np.nan
        return values

    @property
    def covariance(self) -> Floats:
        """NaN in the rows and columns of aliased and separated coefficients."""
        covariance = self.centred_covariance.copy()
        covariance[0] -= self.centres @ covariance
        covariance[:, 0] -= covariance @ self.centres
        unknown = self.is_aliased | self.is_separated
        covariance[unknown] = covariance[:, unknown] = np.nan
        return covariance

    @property
    def errors(self) -> Floats:
        return np.sqrt(np.abs(self.covariance.diagonal()))


def measure_gap(fit: Estimate, exact: Estimate) -> float:
    """(θ − θ̂)ᵀV⁻¹(θ − θ̂) / p: the mean squared distance from the exact fit, in its standard errors.

    Coefficients that the exact fit finds aliased or separated count in neither the distance nor p.
    """
    positions = {name: position for position, name in enumerate(fit.names)}
    order = np.array([positions.get(name, -1) for name in exact.names])  # −1: a level that `fit` has yet to see.
    centred, centres = np.append(fit.centred, 0.0)[order], np.append(fit.centres, 0.0)[order]
    difference = centred - exact.centred
    difference[0] += (exact.centres - centres) @ centred
    counted = ~(exact.is_aliased | exact.is_separated)
    if not counted.any() or not (exact.centred_covariance.diagonal()[counted] > 0).all():
        return float("nan")
    return float(difference @ FullCurvature(exact.centred_covariance, counted).solve(difference) / counted.sum())
