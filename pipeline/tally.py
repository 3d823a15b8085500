"""What a pass counts on its way."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fitonce.pipeline.arrays import Floats, Indices, Mask
from fitonce.pipeline.compiler import compiled
from fitonce.pipeline.design import Rows
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.layout import Layout, padded, placed
from fitonce.storage.errors import InputError
from fitonce.storage.source import Meter

_RUN_ROWS = 4


@dataclass
class Tally:
    rows: int = 0
    dropped: int = 0
    missing: Counter[str] = field(default_factory=Counter)  # By column. A row may count in several.
    weightless: int = 0  # Rows of zero weight, or of zero exposure and no event.
    weight: float = 0.0
    weighted_squares: float = 0.0  # Σ w·y²
    classes: dict[bool, tuple[str, str]] = field(default_factory=dict)  # Is it the event? -> (label, first place)
    meter: Meter = field(default_factory=Meter)
    # By column: the rows, and those among them whose target is at the family's low and high extreme.
    cell_rows: list[Floats] = field(default_factory=lambda: [np.zeros(0)] * 3)
    # By column: how often a batch began or ended inside a run of the cell's rows.
    cuts: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def rows_read(self) -> int:
        return self.rows + self.dropped

    def note_cuts(self, batch: Rows, size: int) -> None:
        edges = (batch.design.codes[:, :_RUN_ROWS], batch.design.codes[:, -_RUN_ROWS:])
        runs = np.concatenate([edge[(edge == edge[:, :1]).all(axis=1), 0] for edge in edges])
        self.cuts = padded(self.cuts, size) + np.bincount(runs, minlength=size)

    def cut_cells(self, size: int) -> Mask:
        """In data sorted by a level: the cells whose rows go on beyond a cut, of which one side alone was read."""
        return np.asarray(padded(self.cuts, size) % 2 == 1)

    def count(self, rows: Rows, family: Family, size: int) -> None:
        self.rows += len(rows)
        self.weight += float(rows.weight.sum())
        if family.has_dispersion:
            self.weighted_squares += float(rows.weight @ np.square(rows.target))
        if family.extremes != (None, None):
            self._add_cell_rows(cell_rows(rows, family, size))

    def _add_cell_rows(self, counts: list[Floats]) -> None:
        self.cell_rows = [padded(old, len(new)) + new for old, new in zip(self.cell_rows, counts, strict=True)]

    def note_class(self, is_event: bool, label: str, place: str, response: str) -> None:
        known, known_place = self.classes.setdefault(is_event, (label, place))
        if known != label:
            raise InputError(
                f"{response} is {label} in {place}, but {known} in {known_place}. A binomial target has two labels: "
                f"choose the event, as in I({response} == {label}), or use a multinomial model."
            )

    def merge(self, other: "Tally", places: Indices, layout: Layout) -> None:
        """Add a task's tally, whose columns are at `places` in the layout."""
        self.rows += other.rows
        self.dropped += other.dropped
        self.missing += other.missing
        self.weightless += other.weightless
        self.weight += other.weight
        self.weighted_squares += other.weighted_squares
        self.meter.bytes_read += other.meter.bytes_read
        self.meter.absent_chunks += other.meter.absent_chunks
        for is_event, (label, place) in other.classes.items():
            self.note_class(is_event, label, place, layout.formula.response.name)
        cuts, *counts = (
            placed(padded(counts, len(places)), places, layout.size) for counts in (other.cuts, *other.cell_rows)
        )
        self.cuts = padded(self.cuts, layout.size) + cuts
        self._add_cell_rows(counts)

    def pure_cells(self, layout: Layout) -> Floats:
        """By column: −1 or 1 for a cell whose targets are all at the low or the high extreme, else 0."""
        rows, low, high = (padded(counts, layout.size) for counts in self.cell_rows)
        signs: Floats = ((high == rows) * 1.0 - (low == rows)) * layout.indicators()
        return signs


def cell_rows(rows: Rows, family: Family, size: int) -> list[Floats]:
    """By column: how many rows, and how many at each extreme. Column 0 has them all."""
    low, high = (np.nan if extreme is None else extreme for extreme in family.extremes)
    whole = np.zeros((size, 3), np.int64)
    _count_sides(rows.design.codes, rows.target, low, high, whole)
    counts = whole.astype(np.float64)
    return [counts.sum(axis=1), counts[:, 1], counts[:, 2]]


@compiled
def _count_sides(codes: Indices, target: Floats, low: float, high: float, counts: Indices) -> None:
    sides = np.empty(len(target), np.uint8)
    lows = highs = 0
    for row in range(len(target)):
        is_low, is_high = target[row] == low, target[row] == high
        sides[row], lows, highs = is_low + 2 * is_high, lows + is_low, highs + is_high
    counts[0, 0], counts[0, 1], counts[0, 2] = len(target) - lows - highs, lows, highs
    for term in range(len(codes)):
        code = codes[term]
        for row in range(len(target)):
            counts[np.uint32(code[row]), sides[row]] += 1
