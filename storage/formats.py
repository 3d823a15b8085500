"""Choosing the reader for a location."""

import os
import pkgutil
from collections.abc import Iterator

import pyarrow as pa

from fitonce.storage.location import locate
from fitonce.storage.source import Source
from fitonce.storage.stream import StreamSource
from fitonce.storage.table import TableSource

# A format is known by a file in its folder. Readers are imported on demand: Zarr alone takes 0.2 s.
_READERS_BY_MARKER = dict.fromkeys(("zarr.json", ".zgroup", ".zarray"), "fitonce.storage.zarr_store:ZarrSource")
_DEFAULT_READER = "fitonce.storage.parquet:ParquetSource"


def open_source(data: object) -> Source:
    """Open a path, glob, URL, in-memory table or stream. Only metadata is read."""
    if isinstance(data, str) and data == "-":
        return StreamSource(None)
    if isinstance(data, Iterator) and not isinstance(data, pa.RecordBatchReader):  # That is a table too.
        return StreamSource(data)
    if not isinstance(data, str | os.PathLike):
        return TableSource(data)
    location = locate(data)
    reader = next((reader for marker, reader in _READERS_BY_MARKER.items() if location.holds(marker)), _DEFAULT_READER)
    source: Source = pkgutil.resolve_name(reader)(location)
    return source
