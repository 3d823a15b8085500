"""What every format offers: named columns, in chunks that can be read anywhere."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ENDLESS = 1 << 60  # The rows of a stream, which are not known.
INDEX_NOTE = {b"role": b"index"}  # The metadata of an index's field, as `convert` writes it.

Order = tuple[Any, ...]  # The levels of an ordered category, from the least to the greatest.


class Kind(StrEnum):
    """What a formula can do with a column."""

    NUMBER = "numbers"
    TEXT = "text"
    CODES = "codes"  # Text that spells whole numbers, as 01 does in a folder `month=01`. No Arrow type says so.
    TIME = "dates or times"
    DURATION = "durations"
    TOKENS = "lists of tokens"
    SPARSE = "sparse vectors"
    EMPTY = "only nulls"
    OTHER = "neither numbers nor text"


def kind_of(dtype: pa.DataType) -> Kind:
    """Classify an Arrow type. Booleans count as numbers, UUIDs as text, and a dictionary as its values."""
    t = pa.types
    if t.is_dictionary(dtype):
        return kind_of(dtype.value_type)
    if t.is_null(dtype):
        return Kind.EMPTY
    if t.is_integer(dtype) or t.is_floating(dtype) or t.is_decimal(dtype) or t.is_boolean(dtype):
        return Kind.NUMBER
    if t.is_string(dtype) or t.is_large_string(dtype) or t.is_string_view(dtype) or is_uuid(dtype):
        return Kind.TEXT
    if t.is_binary(dtype) or t.is_large_binary(dtype):  # Older writers store text without saying so.
        return Kind.TEXT
    if t.is_date(dtype) or t.is_timestamp(dtype) or t.is_time(dtype):
        return Kind.TIME
    if t.is_duration(dtype) or t.is_interval(dtype):
        return Kind.DURATION
    if is_list(dtype) and (_is_key(dtype.value_type) or t.is_null(dtype.value_type)):  # Null, if all are empty.
        return Kind.TOKENS
    if t.is_map(dtype) and _is_key(dtype.key_type) and kind_of(dtype.item_type) is Kind.NUMBER:
        return Kind.SPARSE
    return Kind.OTHER


def is_list(dtype: pa.DataType) -> bool:
    """Of any length, unlike a vector."""
    return bool(pa.types.is_list(dtype) or pa.types.is_large_list(dtype))


def is_float_list(dtype: pa.DataType) -> bool:
    """A vector, if its lists are equally long. Most writers have no other type for one."""
    return is_list(dtype) and (pa.types.is_floating(dtype.value_type) or pa.types.is_decimal(dtype.value_type))


def is_uuid(dtype: pa.DataType) -> bool:
    """Older writers store the 16 bytes without saying what they are."""
    return isinstance(dtype, pa.UuidType) or (pa.types.is_fixed_size_binary(dtype) and dtype == pa.binary(16))


def _is_key(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(without_dictionary(dtype)) or (kind_of(dtype) is Kind.TEXT and not is_uuid(dtype))


def without_dictionary(dtype: pa.DataType) -> pa.DataType:
    """The type of the values themselves, also where they are tokens or keys."""
    if is_list(dtype) and pa.types.is_dictionary(dtype.value_type):
        return pa.large_list(dtype.value_type.value_type)
    if pa.types.is_map(dtype) and pa.types.is_dictionary(dtype.key_type):
        return pa.map_(dtype.key_type.value_type, dtype.item_type)
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def copied(array: pa.Array) -> pa.Array:
    """Without a dictionary, in which files differ, and in buffers of its own, which no producer can fill again."""
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    own, plain = pa.concat_arrays([array]), without_dictionary(array.type)
    return own if plain == own.type else own.cast(plain)


@dataclass(frozen=True)
class Batch:
    """Rows of one file, in their order. A vector comes as scalar columns; tokens and sparse vectors come whole."""

    columns: Mapping[str, pa.Array]
    rows: int
    file: str
    first_row: int
    offsets: NDArray[np.intp] | None = None  # Of each row from `first_row`, unless they are consecutive.

    def only(self, names: Collection[str]) -> "Batch":
        return replace(self, columns={name: column for name, column in self.columns.items() if name in names})

    def part(self, start: int, most_rows: int) -> "Batch":
        rows = min(most_rows, self.rows - start)
        part = replace(
            self, columns={name: column.slice(start, rows) for name, column in self.columns.items()}, rows=rows
        )
        if self.offsets is None:
            return replace(part, first_row=self.first_row + start)
        return replace(part, offsets=self.offsets[start : start + rows])

    def take(self, rows: NDArray[np.intp]) -> "Batch":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        offsets = rows if self.offsets is None else self.offsets[rows]
        return replace(self, columns=columns, rows=len(rows), offsets=offsets)


@dataclass
class Meter:
    """What reading cost and found."""

    bytes_read: int = 0
    absent_chunks: int = 0
    guess: str = ""  # A warning about the first text that was read in an encoding which nobody named.

    def add_findings(self, other: "Meter") -> None:
        self.absent_chunks += other.absent_chunks
        self.guess = self.guess or other.guess

    def warnings(self, source: str) -> list[str]:
        warnings = []
        if self.absent_chunks:
            warnings.append(
                f"{self.absent_chunks:,} chunk(s) of {source} are absent and were read as the array's fill value. "
                "Writers leave out chunks that hold nothing else; otherwise the store is incomplete."
            )
        if self.guess:
            warnings.append(self.guess)
        return warnings


class Bounded(Protocol):
    """Some rows of which the metadata may tell something."""

    def bounds(self, column: str) -> tuple[Any, Any] | None:
        """Ends between which all values lie that are not missing, if the metadata tells."""


class Chunk(Bounded, Protocol):
    """A run of rows that is read from its start to its end. Chunks of files pickle as paths, without data."""

    @property
    def file(self) -> str: ...

    @property
    def rows(self) -> int: ...

    @property
    def memory(self) -> int:
        """About how many bytes the reader holds while the chunk is open, the batch it yields aside."""

    @property
    def read_ahead(self) -> int:
        """How many more it holds because the file is remote. This may not shape a fit, which is the same anywhere."""

    @property
    def stored_bytes(self) -> int:
        """The most that reading it takes from storage. Finding that out may read metadata."""

    def read(self, batch_rows: int, meter: Meter) -> Iterator[Batch]:
        """Yield the rows in order, at most `batch_rows` at a time."""

    def is_visible(self) -> bool:
        """Whether this process can see the file."""


@dataclass(frozen=True)
class WrappedChunk:
    """One that reads another in its own way."""

    whole: Chunk

    file = property(lambda self: self.whole.file)
    rows = property(lambda self: self.whole.rows)
    memory = property(lambda self: self.whole.memory)
    read_ahead = property(lambda self: self.whole.read_ahead)
    stored_bytes = property(lambda self: self.whole.stored_bytes)

    def is_visible(self) -> bool:
        return self.whole.is_visible()

    def bounds(self, column: str) -> tuple[Any, Any] | None:
        return self.whole.bounds(column)


class Unlisted(list[str]):
    """The scalars of a column that is no part of the table as a whole, as `.` means it, but can be named."""


class Index(Unlisted):
    """Those of a column that only labels the rows."""


class TableVersion(NamedTuple):
    """Which rows of a Delta Lake or Iceberg table a source has."""

    format: str
    id: str  # Of the table, wherever it lies.
    version: int | None  # Iceberg's is the id of a snapshot, and None before the first.


class Source(Protocol):
    """A table, known so far by its metadata alone.

    A column may be asked for in another letter case, where just one fits. Batches name it as it was asked for.
    """

    @property
    def name(self) -> str: ...

    @property
    def format_name(self) -> str: ...

    @property
    def version(self) -> TableVersion | None:
        """Of a table with a log. The source stays at it, whatever is committed later."""

    @property
    def columns(self) -> Mapping[str, Sequence[str]]:
        """The scalar columns behind each stored one, in the stored order: `x` gives `x`, a vector `X[0]`, `X[1]`, …"""

    def fingerprint(self) -> str:
        """Text that changes when the files do. They are listed anew on each call, unless a log fixes them."""

    def kind(self, column: str) -> Kind:
        """What a scalar column holds. Raises InputError if the files disagree."""

    def is_category(self, column: str) -> bool:
        """Whether it is stored as levels, though its values may be numbers or times. Batches hold those values."""

    def order(self, column: str) -> Order | None:
        """All levels of an ordered category. This may read. Raises InputError if the files settle on no one order."""

    def dtype(self, column: str) -> pa.DataType:
        """Of a scalar column or a whole vector, widened over the files. Text may be read in another type for text."""

    def chunks(self, columns: Sequence[str]) -> Sequence[Chunk]:
        """The chunks that are not empty, in the stored order, each set to read just these scalar columns.

        A vector that is named itself comes whole, as a list.
        """

    def chunks_that(self, may_hold: Callable[[Bounded], bool], columns: Sequence[str]) -> Sequence[Chunk]:
        """Without those that the metadata rules out. `may_hold` can be hashed, and pickled for workers."""

    def rows(self, columns: Sequence[str]) -> int:
        """Of those chunks. A table's log tells without them."""

    def within(self, may_hold: Callable[[Bounded], bool]) -> "Source":
        """Without the files that a table's log rules out. Their footers are never opened."""


class Names:
    """Finds a column whose name is given in another letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)

    def find(self, name: str) -> str | None:
        """The name itself, or else the only one that differs from it just in letter case."""
        return name if name in self._names else self._folded.get(name.casefold())

    @cached_property
    def _folded(self) -> dict[str, str | None]:
        folded: dict[str, str | None] = {}
        for name in self._names:
            key = name.casefold()
            folded[key] = None if key in folded else name
        return folded


def listed_columns(source: Source) -> dict[str, Sequence[str]]:
    return {stored: scalars for stored, scalars in source.columns.items() if not isinstance(scalars, Unlisted)}


def column_names(source: Source) -> Names:
    """Of its stored columns and their scalars."""
    return Names(name for stored, scalars in source.columns.items() for name in (stored, *scalars))


def element_names(vector: str, width: int) -> list[str]:
    """The scalar columns that a vector column stands for."""
    return [f"{vector}[{position}]" for position in range(width)]


def open_bytes(chunks: Sequence[Chunk]) -> int:
    """The most memory that reading one of them takes."""
    return max((chunk.memory + chunk.read_ahead for chunk in chunks), default=0)


def least_chunk_rows(total_rows: int) -> int:
    """The size up to which tiny neighbouring chunks are joined: cheap to visit, yet enough of them to shuffle."""
    return max(1, min(32_768, total_rows // 256))


def even_batch_rows(rows: int, most: int) -> int:
    """A batch size of at most `most` that leaves no small remainder."""
    batches = math.ceil(rows / most)
    return math.ceil(rows / batches)


def runs_within(sizes: Sequence[int], limit: int) -> Iterator[range]:
    """Positions of neighbours that together stay within the limit, or of one alone that does not. No run is empty."""
    start = total = 0
    for position, size in enumerate(sizes):
        if total and total + size > limit:
            yield range(start, position)
            total = 0
        if not total:
            start = position
        total += size
    if total:
        yield range(start, len(sizes))
