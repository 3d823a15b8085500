"""The sums that standard errors need beyond the loss and its derivatives."""

from dataclasses import dataclass, field, replace

import numpy as np

from fitonce.pipeline.design.cost import ROW_ERRORS
from fitonce.pipeline.design.gram import ClassGram, Gram
from fitonce.pipeline.design.matrix import Power, Rows
from fitonce.pipeline.families.base import Family, squared
from fitonce.pipeline.numerics.arrays import Floats, Indices
from fitonce.pipeline.numerics.bordered import Bordered


@dataclass(frozen=True)
class CovarianceSums:
    """Pearson's statistic, the Hessian that the errors rest on, and the gradient's variance G.

    Each stays zero where the loss already gives it, or the errors do not need it. The Hessian is the expected one for
    the model's own errors, and the observed one for a sandwich.
    """

    pearson: float = 0.0
    information: Bordered = field(default_factory=Bordered.zero)
    noise: Bordered = field(default_factory=Bordered.zero)
    powers: Floats | float = 0.0  # For a loss that is no likelihood: the sums of the curvatures, and of their squares.
    alpha_slope: float = 0.0  # For an estimated α: the slope in log(1 + α),
    alpha_noise: float = 0.0  # its variance,
    alpha_bend: float = 0.0  # its own slope,
    alpha_moment: float = 0.0  # and that times log(1 + α).
    # For a state's test of drift: the diagonals of G and of the Hessian, over the same rows,
    squares: Bordered = field(default_factory=Bordered.zero)
    bends: Bordered = field(default_factory=Bordered.zero)
    bend_squares: Bordered = field(default_factory=Bordered.zero)  # and the squares of the rows' parts of the latter.

    @property
    def has_curved_rows(self) -> bool:
        return not isinstance(self.powers, float)

    @property
    def curved_rows(self) -> float:
        """How many rows the Hessian rests on, in effect: the count of equal rows with the same two sums."""
        if not self.has_curved_rows:
            return np.inf
        first, second = np.maximum(self.powers, 0.0)
        return float(np.min(first * first / np.where(second > 0, second, np.inf)))

    @classmethod
    def of_rows(cls, rows: Rows, family: Family, eta: Floats, weight: Floats, size: int) -> "CovarianceSums":
        return CovarianceAccumulator(family, "model").add(rows, eta, weight, size).total()

    @classmethod
    def diagonals(cls, rows: Rows, family: Family, eta: Floats, weight: Floats, size: int) -> "CovarianceSums":
        _, slope, curvature = family.terms(rows.target, eta)
        bend = curvature if slope.ndim == 1 else np.einsum("kkn->kn", curvature)

        def summed(values: Floats, power: Power) -> Bordered:
            return Bordered.of_diagonal(rows.design.transposed_times(weight * values, size, power=power))

        return cls(
            squares=summed(rows.prior_weight * slope * slope, 2),
            bends=summed(bend, 2),
            bend_squares=summed(rows.prior_weight * bend * bend, 4),
        )

    def __add__(self, other: "CovarianceSums") -> "CovarianceSums":
        return CovarianceSums(
            self.pearson + other.pearson,
            self.information + other.information,
            self.noise + other.noise,
            self.powers + other.powers,
            self.alpha_slope + other.alpha_slope,
            self.alpha_noise + other.alpha_noise,
            self.alpha_bend + other.alpha_bend,
            self.alpha_moment + other.alpha_moment,
            self.squares + other.squares,
            self.bends + other.bends,
            self.bend_squares + other.bend_squares,
        )

    def times(self, factor: float) -> "CovarianceSums":
        return CovarianceSums(*(factor * sums for sums in vars(self).values()))

    def renumbered(self, places: Indices, size: int) -> "CovarianceSums":
        information, noise, squares, bends, bend_squares = (
            sums.placed(places, size) if sums else sums
            for sums in (self.information, self.noise, self.squares, self.bends, self.bend_squares)
        )
        return replace(
            self, information=information, noise=noise, squares=squares, bends=bends, bend_squares=bend_squares
        )


class CovarianceAccumulator:
    """Of any number of blocks, in place. `usual` is as in Gram."""

    def __init__(self, family: Family, errors: str, usual: Floats | None = None, for_drift: bool = False) -> None:
        self._family, self._errors, self._for_drift = family, errors, for_drift
        self._usual = usual if family.is_likelihood else None
        self._scalars = CovarianceSums()
        self._grams: dict[str, Gram | ClassGram] = {}

    def add(self, rows: Rows, eta: Floats, weight: Floats, size: int) -> "CovarianceAccumulator":
        """`weight` is each row's own, times the number of rows that it stands for."""
        family, by_row = self._family, dict[str, Floats]()
        is_robust = self._errors in ROW_ERRORS or not family.is_likelihood
        is_observed = is_robust or self._errors == "cluster"
        with np.errstate(all="ignore"):
            if is_robust or (is_observed and not family.is_convex):
                loss, slope, curvature = family.exact_terms(rows.target, eta)
                if is_robust:
                    by_row["noise"] = rows.prior_weight * squared(slope)
                if not family.is_convex:
                    by_row["information"] = curvature
            if not (is_observed or family.is_canonical):
                by_row["information"] = family.information(eta)
            if not family.is_likelihood:
                parts = np.abs(curvature) * np.square([[1.0]] if family.is_linear else rows.design.dense)
                powers = np.array([parts @ weight, np.square(parts) @ (weight * rows.prior_weight)])
                self._scalars += CovarianceSums(2 * float(weight @ loss), powers=powers)
            elif family.has_dispersion and not family.is_quadratic:
                self._scalars += CovarianceSums(float(weight @ family.pearson(rows.target, eta)))
            elif family.estimates_alpha and family.alpha is not None:
                slope, bend = family.alpha_terms(rows.target, eta)
                self._scalars += CovarianceSums(
                    alpha_slope=float(weight @ slope),
                    alpha_noise=float(weight @ slope**2),
                    alpha_bend=float(weight @ bend),
                    alpha_moment=float(weight @ (bend * np.log1p(family.alpha))),
                )
            if self._for_drift:
                self._scalars += CovarianceSums.diagonals(rows, family, eta, weight, size)
            for name, values in by_row.items():
                gram = self._grams[name] = self._grams.get(name) or rows.design.new_gram()
                gram.add(rows.design, weight * values, size, self._usual)
        return self

    def total(self) -> CovarianceSums:
        information, noise = (
            self._grams.pop(name).matrix() if name in self._grams else Bordered.zero()
            for name in ("information", "noise")
        )
        return replace(self._scalars, information=information, noise=noise)
