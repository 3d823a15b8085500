"""Row groups as chunks: how a file is cut into them, the memory of each, and its reading."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, chain, groupby, islice, repeat
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fitonce.storage.columns.schema import Column
from fitonce.storage.files.source import DataFile, FileChunk
from fitonce.storage.files.spreading import look_at
from fitonce.storage.parquet.footer import Facts, footer_of, leaves_of
from fitonce.storage.parquet.types import INT96_UNIT, stored_schema
from fitonce.storage.source import Chunk, Kind, Meter, WrappedChunk, is_uuid, kind_of, runs_within

Counts = NDArray[np.int64]
Found = TypeVar("Found")

LOCAL_BUFFER_BYTES = 1 << 16
_REMOTE_BUFFER_BYTES = 1 << 20
_READER_BYTES_PER_COLUMN = 3 << 20  # A dictionary, a compressed page and a decoded one, at writers' usual sizes.
_CODE_BYTES, _TEXT_BYTES = 6, 20  # Of a value of text, with its share of a dictionary and without one.
_VALUES_PER_CALL = 1 << 18
_SMALL_GROUP_BYTES = 16 << 20


@dataclass(frozen=True)
class ParquetChunk(FileChunk):
    """One row group, or several tiny neighbours."""

    groups: range
    memory: int
    is_streamed: bool  # Only to save memory: a column at a time decodes faster than a little of each in turn.

    def __reduce__(self) -> tuple[Any, ...]:
        """The coordinator pickles every chunk in every pass."""
        rest = self.first_row, self.rows, self.columns, self.groups.start, self.groups.stop
        return _unpickled, (self.source.flattened(), rest, self.memory, self.is_streamed)

    @property
    def read_ahead(self) -> int:
        return len(self.columns) * (self._buffer_size - LOCAL_BUFFER_BYTES) if self.is_streamed else 0

    @property
    def _buffer_size(self) -> int:
        """For each column. A remote read costs a round trip, so it takes more at a time."""
        return LOCAL_BUFFER_BYTES if self.source.is_local else _REMOTE_BUFFER_BYTES

    @cached_property
    def stored_bytes(self) -> int:
        return _stored_bytes(Runs(self.source, self.columns, [self.groups]))[0]

    def _parts(self, footer: pq.FileMetaData) -> Iterator[pq.ColumnChunkMetaData]:
        return _parts(footer, self.groups, leaves_of(footer, set(self.stored_names)))

    def stored_bounds(self, name: str) -> tuple[Any, Any] | None:
        footer = footer_of(self.source)
        leaves = leaves_of(footer, {name})
        if len(leaves) != 1 or stored_schema(footer).column(leaves[0]).max_repetition_level:
            return None
        found = [footer.row_group(group).column(leaves[0]).statistics for group in self.groups]
        if not all(each and each.has_min_max for each in found):
            return None
        try:
            return min(each.min for each in found), max(each.max for each in found)
        except (ValueError, OverflowError, pa.ArrowException):  # Python has no such date, or it is no text.
            return None

    def decode(self, batch_rows: int, meter: Meter) -> Iterator[pa.RecordBatch]:
        footer = footer_of(self.source)
        names = self.stored_names
        text = set()
        if len(self.groups) == 1:
            text = {each.stored for each in self.columns if each.position is None and _is_string(each.dtype)}
        for part in self._parts(footer):
            meter.bytes_read += part.total_compressed_size
            # Arrow decodes text straight to dictionaries, unless it is delta-encoded.
            if text and any(encoding.startswith("DELTA") for encoding in part.encodings):
                text.discard(part.path_in_schema)
        with self.source.open() as stream:
            reader = pq.ParquetFile(
                stream,
                metadata=footer,
                read_dictionary=sorted(text.intersection(names)),
                buffer_size=self._buffer_size if self.is_streamed else 0,
                pre_buffer=False,
                coerce_int96_timestamp_unit=INT96_UNIT,
                page_checksum_verification=True,
            )
            if self.is_streamed:
                yield from reader.iter_batches(batch_rows, list(self.groups), names, use_threads=False)
            else:
                yield from self._whole(reader, names).to_batches(batch_rows)

    def _whole(self, reader: pq.ParquetFile, names: list[str]) -> pa.Table:
        """A few columns at a time. Arrow holds every column's pages until a call ends, at five times the memory."""
        step = max(1, _VALUES_PER_CALL // self.rows)
        parts = [
            reader.read_row_groups(list(self.groups), names[start : start + step], use_threads=False)
            for start in range(0, len(names) or 1, step)
        ]
        columns = {name: column for part in parts for name, column in zip(part.column_names, part.columns, strict=True)}
        return (pa.table(columns) if columns else parts[0]).combine_chunks()


def _unpickled(file: tuple[Any, ...], rest: tuple[Any, ...], memory: int, is_streamed: bool) -> ParquetChunk:
    first_row, rows, columns, start, stop = rest
    return ParquetChunk(DataFile.unflattened(file), first_row, rows, columns, range(start, stop), memory, is_streamed)


def _number_bytes(dtype: pa.DataType) -> int:
    return math.ceil(int(dtype.bit_width) / 8) if kind_of(dtype) in (Kind.NUMBER, Kind.TIME, Kind.DURATION) else 0


def _is_string(dtype: pa.DataType) -> bool:
    return kind_of(dtype) is Kind.TEXT and not is_uuid(dtype)


def _parts(footer: pq.FileMetaData, groups: range, leaves: list[int]) -> Iterator[pq.ColumnChunkMetaData]:
    return (part for group in map(footer.row_group, groups) for part in map(group.column, leaves))


class Runs(NamedTuple):
    """Some chunks of one file, in the little that a worker needs to look them up in its footer."""

    file: DataFile
    columns: tuple[Column, ...]
    groups: Sequence[range]

    def unsized(self) -> Iterator[ParquetChunk]:
        """Enough for their `bounds`."""
        return (ParquetChunk(self.file, 0, 0, self.columns, run, 0, False) for run in self.groups)


def _stored_bytes(runs: Runs) -> list[int]:
    footer = footer_of(runs.file)
    leaves = leaves_of(footer, {column.stored for column in runs.columns}.difference(runs.file.keys))
    return [sum(part.total_compressed_size for part in _parts(footer, run, leaves)) for run in runs.groups]


def _entry_bytes(runs: Runs) -> list[int]:
    """The footer counts the entries of lists and maps, but not the length of their text."""
    footer = footer_of(runs.file)
    leaves = leaves_of(footer, {column.stored for column in runs.columns if pa.types.is_nested(column.dtype)})

    def size(part: pq.ColumnChunkMetaData) -> int:
        each = _TEXT_BYTES if part.physical_type == "BYTE_ARRAY" else 8
        return int(max(part.total_uncompressed_size, part.num_values * each))

    return [sum(map(size, _parts(footer, run, leaves))) for run in runs.groups]


def _look_up(look: Callable[[Runs], list[Found]], files: Sequence[Runs]) -> Iterator[Found]:
    return chain.from_iterable(look_at(look, files, all(runs.file.is_local for runs in files)))


def look_up(look: Callable[[Runs], list[Found]], chunks: Iterable[Chunk]) -> Iterator[Found]:
    """An answer from the footers for each of these Parquet chunks. Those of a file should be neighbours."""
    files = groupby(map(_unwrapped, chunks), attrgetter("source", "columns"))
    return _look_up(look, [Runs(file, columns, [chunk.groups for chunk in own]) for (file, columns), own in files])


def learn_stored_bytes(chunks: Iterable[Chunk]) -> None:
    """For all at once. Asked one by one in a shuffled order, each chunk would read its file's footer again."""
    distinct = {id(each): each for each in map(_unwrapped, chunks) if isinstance(each, ParquetChunk)}
    unknown = [each for each in distinct.values() if "stored_bytes" not in vars(each)]
    for chunk, size in zip(unknown, look_up(_stored_bytes, unknown), strict=True):
        vars(chunk)["stored_bytes"] = size


def _unwrapped(chunk: Any) -> Any:
    return _unwrapped(chunk.whole) if isinstance(chunk, WrappedChunk) else chunk


def cut(
    files: Sequence[tuple[DataFile, tuple[Column, ...], Facts]], least_rows: int, reads_all: bool
) -> Iterator[list[ParquetChunk]]:
    """The chunks of each file, given its own spelling of the same columns. Tiny row groups are joined."""
    if not files:
        return
    runs, first_rows, heights, pages = [], list[int](), list[int](), list[int]()
    for file, columns, facts in files:
        groups, starts, rows = _cuts(tuple(facts.heights), least_rows)
        runs.append(Runs(file, columns, groups))
        first_rows += starts
        heights += rows
        is_one_to_one = len(groups) == len(facts.heights)
        pages += facts.page_bytes if is_one_to_one else [sum(facts.page_bytes[run.start : run.stop]) for run in groups]
    columns, entries = runs[0].columns, np.zeros(len(heights), np.int64)
    if any(pa.types.is_nested(column.dtype) for column in columns):
        entries = np.fromiter(_look_up(_entry_bytes, runs), np.int64)
    all_groups = [run for each in runs for run in each.groups]
    is_single = np.fromiter(map(len, all_groups), np.int64) == 1
    memory, is_streamed = _memory(
        columns, np.array(heights, np.int64), np.array(pages, np.int64), entries, is_single, reads_all
    )
    sources = chain.from_iterable(repeat(each.file, len(each.groups)) for each in runs)
    spellings = chain.from_iterable(repeat(each.columns, len(each.groups)) for each in runs)
    chunks = map(ParquetChunk, sources, first_rows, heights, spellings, all_groups, memory, is_streamed)
    for each in runs:
        yield list(islice(chunks, len(each.groups)))


@lru_cache(maxsize=16)  # Most writers give all files the same row groups.
def _cuts(heights: tuple[int, ...], least_rows: int) -> tuple[list[range], list[int], list[int]]:
    """The row groups of each chunk of a file, its first row, and its number of rows."""
    runs, ends = list(runs_within(heights, least_rows)), [0, *accumulate(heights)]
    return runs, [ends[run.start] for run in runs], [ends[run.stop] - ends[run.start] for run in runs]


def _memory(
    columns: Sequence[Column],
    rows: Counts,
    pages: Counts,
    entries: Counts,
    is_single: NDArray[np.bool_],
    reads_all: bool,
) -> tuple[list[int], list[bool]]:
    """Of each chunk, and whether it is streamed. `pages` are the bytes of all its columns, before compression."""
    widths = [_number_bytes(column.dtype) for column in columns]
    texts, text_width = widths.count(0), np.where(is_single, _CODE_BYTES, _TEXT_BYTES)
    if reads_all and texts:  # What the widths leave out is then long text.
        entries = np.maximum(entries, pages - 2 * rows * (sum(widths) + texts * _TEXT_BYTES))
    cap = np.where(pages > 0, 2 * pages, np.iinfo(np.int64).max)
    # Whole, it holds the decoded columns, and the pages of those being decoded.
    at_once = np.minimum(len(widths), np.maximum(1, _VALUES_PER_CALL // rows))
    widest = np.maximum(max(widths, default=0), text_width * bool(texts))
    whole = rows * (sum(widths) + texts * text_width) + np.minimum(4 * at_once * rows * widest, cap) + 3 * entries
    leaves = sum(2 if pa.types.is_map(column.dtype) else 1 for column in columns)
    by_columns = leaves * np.minimum(_READER_BYTES_PER_COLUMN, 20 * rows + entries)
    streamed = leaves * LOCAL_BUFFER_BYTES + np.minimum(by_columns, cap)
    is_streamed = is_single & (whole > np.maximum(streamed, _SMALL_GROUP_BYTES))
    return np.where(is_streamed, streamed, whole).tolist(), is_streamed.tolist()
