"""Signs that one pass may have gone astray. A wide fit has no estimate of its gap to tell it so."""

from dataclasses import dataclass

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.design import Design
from fitonce.pipeline.families.base import Family

# Of `Order.unrest`: beyond these, chunks are mixed, the data is read again, and the result is doubted.
UNEVEN, DRIFTING, SORTED = 0.01, 0.1, 0.5
_CHANCE = 25  # Squared standard errors.
_MOST_OFFSET = 300  # Of a column's mean, in its standard deviations.
_SAMPLE_ROWS, _LEAST_ENTRIES = 2048, 20


@dataclass
class Order:
    """How far the mean target of any batch was from that of the rows before it."""

    rows: float = 0.0
    total: float = 0.0
    squares: float = 0.0  # About the mean.
    unrest: float = 0.0  # The squared distance beyond chance, over the variance or, for rare events, the mean's square.

    def note(self, target: Floats, family: Family) -> None:
        rows, mean, before = len(target), float(target.mean()), self.rows
        distance = (mean - self.total / before) ** 2 if before else 0.0
        self.rows, self.total = before + rows, self.total + rows * mean
        self.squares += rows * (float(target.var()) + distance * before / self.rows)
        if distance:
            variance, edges = self.squares / self.rows, [edge for edge in family.extremes if edge is not None]
            unit = min([variance, *((self.total / self.rows - edge) ** 2 for edge in edges)])
            beyond = distance - _CHANCE * variance * (1 / rows + 1 / before)
            self.unrest = max(self.unrest, min(beyond / max(unit, 1e-200), 100.0))

    def faded(self, factor: float) -> "Order":
        return Order(*(factor * value for value in vars(self).values()))


def offset_column(design: Design) -> int:
    """A cell whose values vary little for their size, or 0. Cells are not centred, so its slope is hard to find."""
    if not (design.bags or design.values.size):
        return 0
    cells = design.take(np.arange(0, design.rows, 1 + design.rows // _SAMPLE_ROWS)).cell_matrix(design.extent)
    columns, places, counts = np.unique(cells.indices, return_inverse=True, return_counts=True)
    means = np.bincount(places, cells.data) / counts
    spreads = np.sqrt(np.bincount(places, np.square(cells.data - means[places])) / counts)
    is_offset = (counts >= _LEAST_ENTRIES) & (spreads > 1e-12 * abs(means)) & (abs(means) > _MOST_OFFSET * spreads)
    return int(columns[is_offset.argmax()]) if is_offset.any() else 0
