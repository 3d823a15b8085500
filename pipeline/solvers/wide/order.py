"""Whether the rows come in an order that the first pass should mix."""

from dataclasses import dataclass

from fitonce.pipeline.families.base import Family
from fitonce.pipeline.numerics.arrays import Floats

UNEVEN = 0.01  # The `Order.heterogeneity` beyond which chunks are mixed.
_CHANCE = 25  # Squared standard errors.


@dataclass
class Order:
    """How far the mean target of any batch was from that of the rows before it."""

    rows: float = 0.0
    total: float = 0.0
    squares: float = 0.0  # About the mean.
    heterogeneity: float = (
        0.0  # The squared distance beyond chance, over the variance or, for rare events, the mean's square.
    )

    def note(self, target: Floats, family: Family) -> None:
        self._add(len(target), float(target.mean()), float(target.var()), family)

    def merge(self, other: "Order", family: Family) -> None:
        self.heterogeneity = max(self.heterogeneity, other.heterogeneity)
        if other.rows:
            self._add(other.rows, other.total / other.rows, other.squares / other.rows, family)

    def _add(self, rows: float, mean: float, spread: float, family: Family) -> None:
        before = self.rows
        distance = (mean - self.total / before) ** 2 if before else 0.0
        self.rows, self.total = before + rows, self.total + rows * mean
        self.squares += rows * (spread + distance * before / self.rows)
        if distance:
            variance, edges = self.squares / self.rows, [edge for edge in family.extremes if edge is not None]
            unit = min([variance, *((self.total / self.rows - edge) ** 2 for edge in edges)])
            beyond = distance - _CHANCE * variance * (1 / rows + 1 / before)
            self.heterogeneity = max(self.heterogeneity, min(beyond / max(unit, 1e-200), 100.0))

    def faded(self, factor: float) -> "Order":
        return Order(*(factor * value for value in vars(self).values()))
