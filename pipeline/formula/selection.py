"""Which rows a fit sees: those that meet its condition, less those that are held out."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitonce.pipeline.formula.expression import COMPARISONS, Call, Column, Constant, Expression
from fitonce.pipeline.formula.frame import Frame
from fitonce.pipeline.formula.terms import Factor, Holdout, used_columns
from fitonce.pipeline.numerics.arrays import Floats, Mask
from fitonce.storage.files.folder import key_folders
from fitonce.storage.source import Batch, Bounded, Chunk, Source

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def selected(batch: Batch, where: Factor | None) -> Batch:
    if not where or (chosen := _meets(batch, where)).all():
        return batch
    return batch.take(np.flatnonzero(chosen))


def is_held(batch: Batch, holdout: Holdout, salt: int) -> Mask:
    """The same rows in every run, whatever the seed."""
    if holdout.share is None:
        assert holdout.factor
        return _meets(batch, holdout.factor)
    if not holdout.factor:
        return draws(batch, salt) < holdout.share
    frame, held = Frame(batch.only(used_columns([holdout.factor]))), np.zeros(batch.rows, bool)
    if frame.rows:
        held[frame.places] = _uniform(frame.keys(holdout.factor)) < holdout.share
    return held


def draws(batch: Batch, salt: int) -> Floats:
    """A uniform number for each row, from its place in its file and that file's name and partition."""
    *folders, base = batch.file.split("/")
    named = key_folders(batch.file)
    if not named and base.startswith("part"):  # Such a name alone does not tell the file from others.
        named = folders[-1:]
    places = batch.first_row + (np.arange(batch.rows) if batch.offsets is None else batch.offsets)
    name = zlib.crc32("/".join([*named, base]).encode(errors="replace"), salt % 2**32)
    return _uniform(places.astype(np.uint64) + np.uint64(name << 32))


def possible_chunks(source: Source, columns: Sequence[str], where: Factor | None) -> Sequence[Chunk]:
    """Without those whose partition or statistics show that no row meets the condition."""
    return source.chunks_that(_MayMeet(where.expression), columns) if where else source.chunks(columns)


def possible_files(source: Source, where: Factor | None) -> Source:
    """Without those of a table that its log rules out. The condition's columns need not be read from it."""
    return source.within(_MayMeet(where.expression)) if where else source


@dataclass(frozen=True)
class _MayMeet:
    condition: Expression

    def __call__(self, rows: Bounded) -> bool:
        return _may_be(True, self.condition, rows)


def _meets(batch: Batch, condition: Factor) -> Mask:
    """As in SQL, a row for which a missing value leaves it open does not."""
    columns = used_columns([condition])
    truth = Frame(batch.only(columns), frozenset(columns)).raw_numbers(condition)
    return np.asarray((truth != 0) & ~np.isnan(truth))


def mixed(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """By SplitMix64, which maps no two keys to one."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def _uniform(keys: NDArray[np.uint64]) -> Floats:
    return (mixed(keys) >> np.uint64(11)) / 2.0**53


def _may_be(truth: bool, expression: Expression, chunk: Bounded) -> bool:
    match expression:
        case Call("!", (inner,)):
            return _may_be(not truth, inner, chunk)
        case Call("&" | "|" as function, sides):
            return (all if (function == "&") == truth else any)(_may_be(truth, side, chunk) for side in sides)
        case Call(function, (Constant() as constant, Column() as column)) if function in COMPARISONS:
            return _may_be(truth, Call(_MIRRORED.get(function, function), (column, constant)), chunk)
        case Call(function, (Column(name), other)) if function in COMPARISONS and (bounds := chunk.bounds(name)):
            match other:
                case Constant(value):
                    return _may_compare(function if truth else _OPPOSITE[function], *bounds, value)
                case Call("-", (Constant(0.0), Constant(float() as value))):
                    return _may_compare(function if truth else _OPPOSITE[function], *bounds, -value)
    return True


def _may_compare(function: str, low: Any, high: Any, value: Any) -> bool:
    """Whether some value between the bounds may compare so. Where reading could round, they are widened."""
    if isinstance(low, date) and isinstance(value, str):
        try:
            value = datetime.fromisoformat(value).date()
            low, high = (bound.date() if isinstance(bound, datetime) else bound for bound in (low, high))
            low, high = low - timedelta(2), high + timedelta(2)  # For any time of day, in any zone.
        except (ValueError, OverflowError):
            return True
    elif isinstance(low, str) and low == high and low.isdecimal() and not isinstance(value, str):
        low = high = int(low)
    elif isinstance(low, int | float | Decimal) and isinstance(value, int | float):
        if not (isinstance(low, int) or (isinstance(low, Decimal) and low.as_tuple().exponent == 0)):
            low, high = float(low) - 2e-7 * abs(float(low)), float(high) + 2e-7 * abs(float(high))
        if not low <= high:
            return True
    elif not (isinstance(low, str) and isinstance(value, str)):
        return True
    answers = {"<": low < value, "<=": low <= value, ">": high > value, ">=": high >= value}
    return bool((answers | {"==": low <= value <= high, "!=": not low == value == high})[function])
