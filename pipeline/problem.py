"""What a solver is given, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.expected import Expected
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.formula import Formula
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.tally import Tally
from fitonce.storage.errors import InputError, abridge
from fitonce.storage.source import ENDLESS, Chunk


@dataclass(frozen=True)
class Cost:
    """Σ wᵢ·(unit devianceᵢ / 2) + l2·‖θ‖²/2, with the intercept free."""

    family: Family
    l2: float

    def penalty(self, size: int) -> Floats:
        strength = np.full(size, self.l2, np.float64)
        strength[0] = 0
        return strength

    @property
    def can_separate(self) -> bool:
        """Whether the infimum can lie at infinity."""
        return self.l2 == 0 and (self.family.extremes != (None, None) or not self.family.is_likelihood)

    def dispersion(self, statistic: float, degrees: int, tally: Tally) -> float:
        """A statistic per degree of freedom, kept above rounding, so that distances can be measured in it."""
        if not self.family.has_dispersion:
            return 1.0
        least = self.family.least_dispersion(tally.weight / tally.rows, tally.weighted_squares / tally.rows)
        return max(statistic / max(degrees, 1), least)


class NoModel(InputError):
    """The rows are sound, but too few or too alike to have a model."""


@dataclass(frozen=True)
class Problem:
    name: str
    chunks: Sequence[Chunk]
    formula: Formula
    cost: Cost

    @cached_property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def is_stream(self) -> bool:
        return self.rows == ENDLESS

    def check_fittable(self, tally: Tally) -> None:
        """After a pass: refuse data on which there is no model."""
        if not tally.rows:
            causes = [f"{name} is missing in {count:,}" for name, count in tally.missing.most_common()]
            causes += [f"{tally.weightless:,} have zero weight or exposure"] if tally.weightless else []
            raise NoModel(f"None of the {tally.dropped:,} rows of {self.name} can be used: {abridge(causes)}.")
        for extreme, counts in zip(self.cost.family.extremes, tally.cell_rows[1:], strict=True):
            if extreme is not None and counts[0] == tally.rows:
                raise NoModel(
                    f"{self.formula.response.name} is {extreme:g} in all {tally.rows:,} usable rows of {self.name}, "
                    f"so no {self.cost.family.name} model has a finite fit. Check the response."
                )


def changed(name: str) -> InputError:
    """The error for a later pass that meets other rows than the first."""
    return InputError(f"The data changed during the fit, as seen while reading {name}. Run it again.")


@dataclass(frozen=True)
class Solution:
    """A solver's answer, in the layout's columns. No matrix here includes the penalty."""

    layout: Layout
    tally: Tally
    loss: Quadratic  # Around the estimate.
    expected: Expected
    structure: Floats  # XᵀWX for some weights that are all well above zero: it shows which columns are collinear.
    rank: int  # How many columns were found independent.
    separated: Floats  # [column, direction]: directions in which the loss falls for ever.
    gradient_noise: Floats | None  # The covariance of the gradient's error, where it is an estimate.
    is_converged: bool
    is_separation_sure: bool = True  # False if some of it rests on the kept sample alone.
    reported: Quadratic | None = None  # The loss around another rule's estimate, if that is the answer asked for.

    def reporting(self, theta: Floats, value: float) -> "Solution":
        """With θ as the answer, whose loss is `value`. Its gap is then its distance from this solution."""
        # Without a likelihood, the solvers' curvature is only a safe stand-in for the true one.
        loss = replace(self.loss, hessian=self.expected.information) if self.expected.noise.size else self.loss
        return replace(self, reported=replace(loss.at(theta), value=value))

    @property
    def answer(self) -> Quadratic:
        return self.reported or self.loss
