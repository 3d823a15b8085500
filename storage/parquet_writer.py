"""A table as one Parquet file or a folder of them, with a row group for each chunk."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fitonce.storage.source import Kind, kind_of

_CHUNKS_PER_FILE = 8


def refusal(field: pa.Field) -> str:
    try:
        pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
    except pa.ArrowException:
        return f"Parquet has no type for {field.type}"
    return ""


def write_file(path: Path, chunks: Iterable[pa.Table], schema: pa.Schema) -> list[str]:
    written = pa.schema([field.with_type(_written_type(field.type)) for field in schema])
    with pq.ParquetWriter(path, written, compression="snappy") as writer:
        for chunk in chunks:
            writer.write_table(chunk if chunk.schema == written else chunk.cast(written))
            del chunk  # While the next is made.
    coded = [field for field in schema if pa.types.is_dictionary(field.type)]
    plain = [field.name for field in coded if not pa.types.is_dictionary(_written_type(field.type))]
    notes = [f"The categories of {name!r} are stored as plain values. Fit them as C({name})." for name in plain]
    return notes + [
        f"The order of the categories of {field.name!r} is not kept." for field in coded if field.type.ordered
    ]


def write_folder(path: Path, chunks: Iterator[pa.Table], schema: pa.Schema) -> list[str]:
    path.mkdir()
    notes, number = list[str](), 0
    while first := list(islice(chunks, 1)):
        some = chain((first.pop() for _ in range(1)), islice(chunks, _CHUNKS_PER_FILE - 1))  # None outlives its turn.
        notes, number = write_file(path / f"part-{number:05}.parquet", some, schema), number + 1
    return notes


def _written_type(dtype: pa.DataType) -> pa.DataType:
    """Files that are joined may have more categories than narrow codes can count. Parquet has them for text alone."""
    if not pa.types.is_dictionary(dtype):
        return dtype
    return pa.dictionary(pa.int32(), dtype.value_type) if kind_of(dtype.value_type) is Kind.TEXT else dtype.value_type
