"""Scoring new rows with fitted coefficients."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fitonce.pipeline.arrays import Floats, Indices
from fitonce.pipeline.encoder import build_design
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.formula import Binder, used_columns
from fitonce.pipeline.frame import Cell, Frame
from fitonce.pipeline.gauss_newton.tangent import outputs_of
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.unseen import check_policy
from fitonce.storage.errors import InputError
from fitonce.storage.source import Batch, Chunk, Kind, Meter, Source, open_bytes

_BATCH_ROWS = 1 << 16


@dataclass
class Scoring:
    """One run of a model over a source. The counts are complete once `batches` is exhausted."""

    layout: Layout
    theta: Floats
    family: Family
    source: Source
    policy: str
    rows: int = 0
    incomplete_rows: int = 0
    unseen: Counter[str] = field(default_factory=Counter)  # Rows by term.
    meter: Meter = field(default_factory=Meter)
    chunks: Sequence[Chunk] = field(init=False)

    def __post_init__(self) -> None:
        check_policy(self.policy)
        binder = Binder(self.source)
        for factor in self.layout.formula.features:
            if binder.kind(factor.expression, factor.name) in (Kind.TEXT, Kind.TIME) and not factor.is_categorical:
                raise _retyped(factor.name, self.source.name, was_text=False)
        # A model with an intercept alone still needs the number of rows.
        columns = used_columns(self.layout.formula.features) or next(iter(self.source.columns.values()))[:1]
        self.chunks = self.source.chunks(columns)

    @property
    def memory(self) -> int:
        """About how many bytes the batches take while they are read and scored."""
        formula = self.layout.formula
        row_bytes = 16 * (len(used_columns(formula.features)) + len(formula.terms) + 8)
        return open_bytes(self.chunks) + _BATCH_ROWS * row_bytes

    def batches(self) -> Iterator[Floats]:
        """The means, in the source's order, with NaN where there is none."""
        for chunk in self.chunks:
            yield from map(self._score, chunk.read(_BATCH_ROWS, self.meter))

    def _score(self, batch: Batch) -> Floats:
        formula = self.layout.formula
        frame = Frame(batch if formula.features else Batch({}, batch.rows, batch.file, batch.first_row))
        self.rows += batch.rows
        self.incomplete_rows += batch.rows - frame.rows
        means = np.full(batch.rows, np.nan)
        if not frame.rows:
            return means
        unseen_column = len(self.theta)

        def find(term: int, cells: Sequence[Cell]) -> Indices:
            known = self.layout.cells[term]
            for factor, old, new in zip(
                formula.categorical_terms[term].categorical, next(iter(known)), cells[0], strict=True
            ):
                if isinstance(old, str) != isinstance(new, str):
                    raise _retyped(factor.name, batch.file, was_text=isinstance(old, str))
            return np.array([known.get(cell, unseen_column) for cell in cells], np.int32)

        design = build_design(frame, self.layout, find)
        for term, codes in zip(formula.categorical_terms, design.codes, strict=True):
            if (is_unseen := codes == unseen_column).any():
                self.unseen[term.name] += int(is_unseen.sum())
                if self.policy == "error":
                    row, (local_codes, cells) = int(is_unseen.argmax()), frame.cells(term.categorical)
                    raise InputError(
                        f"{term.name} is {':'.join(map(repr, cells[local_codes[row]]))} in {frame.place(row)}, a level "
                        "that the model never saw. Pass --unseen null or --unseen reference to go on."
                    )
        if formula.categorical_terms:
            eta = design.times(np.append(self.theta, np.nan if self.policy == "null" else 0.0))
        else:
            eta = outputs_of(self.family, self.layout, self.theta, design)
        if formula.offset:
            offset = frame.raw_numbers(formula.offset)
            is_unexposed = (offset == -np.inf) & (self.family.extremes[0] is not None)
            frame.refuse(~np.isfinite(offset) & ~is_unexposed, formula.offset, offset, "An offset must be finite.")
            eta += offset
        with np.errstate(over="ignore", invalid="ignore"):
            means[slice(None) if frame.positions is None else frame.positions] = self.family.mean(eta)
        return means

    def warnings(self) -> list[str]:
        outcome = "no prediction" if self.policy == "null" else "nothing from that term, like a reference level"
        return [
            f"{count:,} of {self.rows:,} rows have a level of {term} that the model never saw, and get {outcome}."
            for term, count in self.unseen.items()
        ] + self.meter.warnings(self.source.name)


def _retyped(name: str, file: str, was_text: bool) -> InputError:
    before = "text" if was_text else "numbers"
    return InputError(f"{name} held {before} when the model was fitted, but does not in {file}. Write it as {before}.")
