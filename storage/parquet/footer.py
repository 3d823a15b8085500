"""Reading a Parquet file's footer, and the few facts of it that planning needs."""

import threading
from functools import lru_cache
from typing import NamedTuple

import cachetools
import pyarrow as pa
import pyarrow.parquet as pq

from fitonce.storage.errors import InputError, reading
from fitonce.storage.files.http import needing_ranges
from fitonce.storage.files.source import DataFile
from fitonce.storage.parquet.types import arrow_schema, category_columns, stored_schema

_MAGIC = b"PAR1"
CACHE_BYTES = 64 << 20  # Of parsed footers. A larger one is kept alone.
_PARSED_BYTES_PER_PART = 900  # Of a footer in memory, beside its stored size, for each column of each row group.


def _parsed_bytes(footer: pq.FileMetaData) -> int:
    parts = (footer.num_row_groups + 1) * footer.num_columns  # The schema takes as much as a row group.
    return int(footer.serialized_size + (parts + 4) * _PARSED_BYTES_PER_PART)


@cachetools.cached(
    cachetools.LRUCache(CACHE_BYTES, getsizeof=lambda footer: min(_parsed_bytes(footer), CACHE_BYTES)),
    lock=threading.Lock(),
)
def footer_of(file: DataFile) -> pq.FileMetaData:
    """Read exactly the footer. Arrow's own reader takes the last 64 KiB, data included."""
    with reading(file.path), needing_ranges(file.path), file.open() as stream:
        tail = stream.read_at(8, file.size - 8) if file.size >= 12 else b""
        length = int.from_bytes(tail[:4], "little")
        if tail[4:] == _MAGIC and length <= file.size - 12:
            return pq.read_metadata(pa.BufferReader(_MAGIC + stream.read_at(length, file.size - 8 - length) + tail))
        if tail[4:] == b"PARE":
            raise InputError(f"{file.path} is encrypted. Write a decrypted copy first.")
        if file.size == 0 or stream.read_at(4, 0) == _MAGIC:
            raise InputError(f"{file.path} is cut short: its Parquet footer is missing. Copy or write it again.")
        raise InputError(
            f"{file.path} is not a Parquet file. Convert it, or leave it out with a glob such as 'data/*.parquet'."
        )


class Facts(NamedTuple):
    """What planning needs of a footer, which is a hundredth of it or less."""

    rows: int
    heights: list[int]  # The rows of each row group,
    page_bytes: list[int]  # and its bytes before compression.
    parsed_bytes: int  # Of the footer in memory.
    packed_schema: bytes
    categories: tuple[str, ...]

    @property
    def schema(self) -> pa.Schema:
        """One object for the files that have the same."""
        return _unpacked(self.packed_schema)


def facts_of(file: DataFile) -> Facts:
    footer = footer_of(file)
    with reading(file.path):
        schema, categories = arrow_schema(footer).remove_metadata(), tuple(category_columns(footer))
        packed = _shared(schema.serialize().to_pybytes())
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    heights, page_bytes = [group.num_rows for group in groups], [group.total_byte_size for group in groups]
    return Facts(footer.num_rows, heights, page_bytes, _parsed_bytes(footer), packed, categories)


@lru_cache(maxsize=16)
def _shared(packed: bytes) -> bytes:
    """Pickle writes one object once, however many files have it."""
    return packed


@lru_cache(maxsize=16)
def _unpacked(packed: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(packed))


def leaves_of(footer: pq.FileMetaData, names: set[str]) -> list[int]:
    """The positions of the stored columns behind these names. Lists and maps have theirs at paths below the name."""

    def is_named(leaf: pq.ColumnSchema) -> bool:
        path = leaf.path
        if path == leaf.name:
            return path in names
        return any(path[:end] in names for end, character in enumerate(path) if character == ".")

    schema = stored_schema(footer)
    return [position for position in range(len(schema)) if is_named(schema.column(position))]
