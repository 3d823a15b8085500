"""The kept rows, which estimate what the quadratic summary leaves out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitonce.pipeline.arrays import Floats, Indices
from fitonce.pipeline.design import Rows
from fitonce.pipeline.expected import Expected
from fitonce.pipeline.families.base import Family, Terms


@dataclass(frozen=True)
class Sample:
    """A priority sample: a row is here because its draw, uniform on (0, 1), fell below its chance."""

    rows: Rows
    anchor: Floats  # The predictor η̃ at which the summary expanded each row.
    draw: Floats
    chance: Floats

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weight(self) -> Floats:
        """Each row's own weight, times the number of rows that it stands for."""
        return self.rows.weight / self.chance

    def take(self, chosen: Indices) -> "Sample":
        return Sample(self.rows.take(chosen), self.anchor[chosen], self.draw[chosen], self.chance[chosen])

    def thinned(self, priority: Floats, threshold: float) -> "Sample":
        """The rows with priority / draw above the threshold. A chance can only fall, so sums stay unbiased."""
        if threshold == 0:
            return self
        kept = np.flatnonzero(priority / self.draw > threshold)
        sample = self.take(kept)
        return replace(sample, chance=np.minimum(sample.chance, priority[kept] / threshold))

    def threshold_for(self, priority: Floats, size: int) -> float:
        """The least threshold that leaves at most `size` rows."""
        surplus = len(self) - size
        return float(np.partition(priority / self.draw, surplus - 1)[surplus - 1]) if surplus > 0 else 0.0

    def change_in_expected(self, family: Family, eta: Floats, size: int) -> Expected:
        """What the rows that these stand for add to the expected sums, as they move from their anchors to η."""
        before = Expected.of_rows(self.rows, family, self.anchor, -self.weight, size)
        return before + Expected.of_rows(self.rows, family, eta, self.weight, size)

    def renumbered(self, places: Indices) -> "Sample":
        return replace(self, rows=replace(self.rows, design=self.rows.design.renumbered(places)))

    @staticmethod
    def stack(parts: Sequence["Sample"]) -> "Sample":
        return Sample(
            Rows.stack([part.rows for part in parts]),
            np.concatenate([part.anchor for part in parts]),
            np.concatenate([part.draw for part in parts]),
            np.concatenate([part.chance for part in parts]),
        )


class Remainder:
    """ℓ − q for each kept row: its true loss less its expansion, times the sample's weight."""

    def __init__(self, sample: Sample, family: Family) -> None:
        self._sample, self._family, self._weight = sample, family, sample.weight
        self._expansion = family.weighted_terms(sample.rows.target, sample.anchor, self._weight)

    def terms(self, eta: Floats) -> Terms:
        exact = self._family.weighted_terms(self._sample.rows.target, eta, self._weight)
        loss, slope, curvature = self._expansion
        with np.errstate(over="ignore", invalid="ignore"):
            move = eta - self._sample.anchor
            moved_slope = slope + curvature * move
            moved_loss = loss + (slope + moved_slope) * move / 2
            return Terms(exact.loss - moved_loss, exact.slope - moved_slope, exact.curvature - curvature)
