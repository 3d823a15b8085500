"""Writing a table a chunk at a time, atomically."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fitonce.storage.atomic import replacing

_CHUNKS_PER_FILE = 8


def write_table(path: str | os.PathLike[str], chunks: Iterator[pa.Table]) -> None:
    """Write Zarr if the name ends in .zarr, one Parquet file if in .parquet, else a folder of Parquet files."""
    suffix = Path(path).suffix.lower()
    if suffix in (".parquet", ".pq"):
        write_parquet(path, chunks)
        return
    with replacing(path) as draft:
        if suffix == ".zarr":
            _write_zarr(draft, chunks)
            return
        draft.mkdir()
        for number, first in enumerate(chunks):
            _write_row_groups(draft / f"part-{number:05}.parquet", first, islice(chunks, _CHUNKS_PER_FILE - 1))


def write_parquet(path: str | os.PathLike[str], chunks: Iterator[pa.Table]) -> None:
    """Write one file, with a row group for each chunk. There must be at least one."""
    with replacing(path) as draft:
        _write_row_groups(draft, next(chunks), chunks)


def _write_row_groups(path: Path, first: pa.Table, rest: Iterator[pa.Table]) -> None:
    with pq.ParquetWriter(path, first.schema, compression="snappy") as writer:
        for chunk in chain([first], rest):
            writer.write_table(chunk)


def _write_zarr(path: Path, chunks: Iterator[pa.Table]) -> None:
    import zarr

    group = zarr.create_group(path)
    arrays = {}
    for chunk in chunks:
        for name in chunk.column_names:
            values = chunk[name].to_numpy()
            if values.dtype == object:
                values = values.astype(np.dtypes.StringDType())
            if name not in arrays:
                arrays[name] = group.create_array(
                    name, shape=(0,), chunks=values.shape, dtype=values.dtype, config={"write_empty_chunks": True}
                )
            arrays[name].append(values)
