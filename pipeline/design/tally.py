"""What a pass counts on its way."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from fitonce.pipeline.design import triangle
from fitonce.pipeline.design.baseline import Baseline
from fitonce.pipeline.design.collinearity_sample import CollinearitySample
from fitonce.pipeline.design.extrapolation import far_warnings
from fitonce.pipeline.design.held_rows import HeldRows
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import Rows
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.formula.terms import Formula
from fitonce.pipeline.numerics.arrays import Floats, Indices, Mask
from fitonce.pipeline.numerics.compiler import compiled, entries_of
from fitonce.pipeline.numerics.squares import padded, placed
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
    repeats: float = 0.0  # How many more observations there are than rows, by their frequencies.
    unwanted: int = 0  # Rows that do not meet the condition.
    held: HeldRows = field(default_factory=HeldRows)
    baseline: Baseline = field(default_factory=Baseline)
    moments: list[Floats] = field(default_factory=lambda: [np.zeros(0)] * 2)  # To standardise: Σw·x and Σw·x².
    triangle: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    triangle_rows: int = 0  # It is of use only if it has them all.
    ahead: list[float] = field(default_factory=lambda: [0.0, 0.0])  # The deviance and weight of rows not yet learned.
    trail: list[list[float]] = field(default_factory=list)  # In a task: the rows and those two, after each block.
    collinearity_sample: CollinearitySample = field(default_factory=CollinearitySample)
    far: Counter[str] = field(default_factory=Counter)  # Rows far outside the knots, by spline.
    fold_weights: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def rows_read(self) -> int:
        return self.rows + self.dropped + self.unwanted + self.held.count

    @property
    def observations(self) -> float:
        return self.rows + self.repeats

    def warnings(self, source: str, formula: Formula) -> list[str]:
        return self.meter.warnings(source) + far_warnings(self.far, formula, self.rows)

    def deviations(self) -> Floats:
        """Of the columns, weighted. A constant one has 1."""
        means, squares = (sums / self.weight for sums in self.moments)
        variances = squares - means * means
        return np.sqrt(np.where(variances > 1e-12 * squares, variances, 1.0))

    def note_ahead(self, loss: float, rows: Rows) -> None:
        if np.isfinite(loss):
            self.ahead = [self.ahead[0] + 2 * loss, self.ahead[1] + float(rows.weight.sum())]
            self.trail.append([self.rows, *self.ahead])

    def trail_of(self, later: "Tally") -> list[list[float]]:
        """That one's, counted from the first of these rows."""
        deviance, weight = self.ahead
        return [[self.rows + point[0], deviance + point[1], weight + point[2]] for point in later.trail]

    def note_cuts(self, batch: Rows, layout: Layout) -> None:
        edges = (batch.design.codes[:, :_RUN_ROWS], batch.design.codes[:, -_RUN_ROWS:])
        runs = np.concatenate([edge[(edge == edge[:, :1]).all(axis=1), 0] for edge in edges])
        self.cuts = padded(self.cuts, layout.size) + np.bincount(runs, minlength=layout.columns).repeat(layout.width)

    def cut_cells(self, size: int) -> Mask:
        """In data sorted by a level: the cells whose rows go on beyond a cut, of which one side alone was read."""
        return np.asarray(padded(self.cuts, size) % 2 == 1)

    def count(self, rows: Rows, family: Family, size: int) -> None:
        self.rows += len(rows)
        self.weight += float(rows.weight.sum())
        if rows.frequency is not None:
            self.repeats += float(rows.frequency.sum()) - len(rows)
        if family.has_dispersion:
            self.weighted_squares += float(rows.weight @ np.square(rows.target))
        if family.extremes != (None, None) or family.modelled:
            self.cell_rows = _added(self.cell_rows, cell_rows(rows, family, size))

    def describe(self, rows: Rows, family: Family, layout: Layout, has_moments: bool) -> None:
        """The sums that no θ changes, so one pass is enough for them."""
        if family.is_likelihood:
            self.baseline = self.baseline.joined(Baseline.of(rows, family, bool(layout.formula.offset)), family)
        if layout.formula.folds and rows.fold is not None:
            self._add_fold_weights(np.bincount(rows.fold, rows.weight, layout.formula.folds.count).astype(float))
        if has_moments:
            sums = [rows.design.transposed_times(rows.weight, layout.size, power=power) for power in (1, 2)]
            self.moments = _added(self.moments, sums)
        if layout.qr == "yes" and triangle.is_possible(rows.design, layout.size):
            self.triangle = triangle.with_rows(self.triangle, rows, layout.size)
            self.triangle_rows += len(rows)

    def _add_fold_weights(self, more: Floats) -> None:
        if len(more):
            self.fold_weights = padded(self.fold_weights, len(more)) + more

    def times(self, factor: float) -> "Tally":
        """As if each row had been seen so often."""
        return replace(
            self,
            weight=factor * self.weight,
            weighted_squares=factor * self.weighted_squares,
            repeats=factor * self.observations - self.rows,
            baseline=self.baseline.times(factor),
            moments=[factor * sums for sums in self.moments],
            fold_weights=factor * self.fold_weights,
            triangle=np.sqrt(factor) * self.triangle,
            ahead=[factor * sums for sums in self.ahead],
        )

    def note_class(self, is_event: bool, label: str, place: str, response: str) -> None:
        known, known_place = self.classes.setdefault(is_event, (label, place))
        if known != label:
            raise InputError(
                f"{response} is {label} in {place}, but {known} in {known_place}. A binomial target has two labels: "
                f"choose the event, as in I({response} == {label}), or use `family='multinomial'`."
            )

    def merge(self, other: "Tally", places: Indices, layout: Layout, family: Family) -> None:
        """Add a task's tally, whose columns are at `places` in the layout."""
        self.rows += other.rows
        self.dropped += other.dropped
        self.missing += other.missing
        self.far += other.far
        self.weightless += other.weightless
        self.repeats += other.repeats
        self.unwanted += other.unwanted
        self.held.merge(other.held)
        self.collinearity_sample.merge(other.collinearity_sample, places)
        self.baseline = self.baseline.joined(other.baseline, family)
        self.ahead = [own + more for own, more in zip(self.ahead, other.ahead, strict=True)]
        if other.triangle_rows:
            self.triangle = triangle.stacked(self.triangle, triangle.renumbered(other.triangle, places, layout.size))
            self.triangle_rows += other.triangle_rows
        self.weight += other.weight
        self.weighted_squares += other.weighted_squares
        self._add_fold_weights(other.fold_weights)
        self.meter.bytes_read += other.meter.bytes_read
        self.meter.add_findings(other.meter)
        for is_event, (label, place) in other.classes.items():
            self.note_class(is_event, label, place, layout.formula.response.name)
        cuts, *counts = (
            placed(padded(counts, len(places)), places, layout.size)
            for counts in (other.cuts, *other.cell_rows, *other.moments)
        )
        self.cuts = padded(self.cuts, layout.size) + cuts
        self.cell_rows = _added(self.cell_rows, counts[:3])
        self.moments = _added(self.moments, counts[3:])

    def lacking_reference(self, layout: Layout) -> Floats:
        """[coefficient, direction]: for each cell with several classes but not the first, all of those rising."""
        rows, _, own = (padded(counts, layout.size).reshape(-1, layout.width) for counts in self.cell_rows)
        cells = np.flatnonzero(
            layout.indicators()[:: layout.width] & (own.sum(axis=1) == rows[:, 0]) & (own < rows).all(axis=1)
        )
        return np.asarray(
            (np.arange(layout.size)[:, np.newaxis] // layout.width == cells) * (own > 0).reshape(-1, 1), float
        )

    def pure_cells(self, layout: Layout) -> Floats:
        """By column: −1 or 1 for a cell whose targets are all at the low or the high extreme, else 0.

        A slope within such a cell has its sign too, since no row is left to tell what it is.
        """
        rows, low, high = (padded(counts, layout.size) for counts in self.cell_rows)
        signs: Floats = ((high == rows) * 1.0 - (low == rows)) * layout.indicators(with_slopes=True)
        return signs


def _added(earlier: list[Floats], later: list[Floats]) -> list[Floats]:
    return [padded(old, len(new)) + new for old, new in zip(earlier, later, strict=True)]


def cell_rows(rows: Rows, family: Family, size: int) -> list[Floats]:
    """By column: how many rows, and how many at each extreme. Column 0 has them all."""
    if family.modelled:  # For a class's predictor, the other classes are the low extreme.
        classes = len(family.classes)
        counts: Floats = np.zeros(size // family.width * classes)
        for codes in (0, *rows.design.codes):
            counts += np.bincount(codes * classes + rows.target.astype(int), minlength=len(counts))
        own = counts.reshape(-1, classes)[:, -family.width :].ravel()
        every = counts.reshape(-1, classes).sum(axis=1).repeat(family.width)
        return [every, every - own, own]
    low, high = (np.nan if extreme is None else extreme for extreme in family.extremes)
    whole = np.zeros((size, 3), np.int64)
    _count_sides(rows.design.codes, rows.target, low, high, whole)
    counts = whole.astype(np.float64)
    return [counts.sum(axis=1), counts[:, 1], counts[:, 2]]


@compiled
def _count_sides(codes: Indices, target: Floats, low: float, high: float, counts: Indices) -> None:
    (terms, rows), code, count = codes.shape, entries_of(codes), entries_of(counts)
    lows = highs = 0
    for row in range(rows):
        is_low, is_high = target[row] == low, target[row] == high
        lows += is_low
        highs += is_high
        for term in range(terms):
            count[3 * code[term * rows + row] + is_low + 2 * is_high] += 1
    count[0], count[1], count[2] = rows - lows - highs, lows, highs
