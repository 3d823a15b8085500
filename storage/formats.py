"""Choosing the reader for a location."""

import os
import pkgutil
from collections.abc import Iterator

import pyarrow as pa

from fitonce.storage.location import Location, locate
from fitonce.storage.partitioned import PartitionedSource, is_partitioned
from fitonce.storage.source import Source
from fitonce.storage.stream import StreamSource
from fitonce.storage.table import TableSource

# A format is known by a file in its folder. Readers are imported on demand: Zarr alone takes 0.2 s.
_READERS_BY_MARKER = dict.fromkeys(("zarr.json", ".zgroup", ".zarray"), "fitonce.storage.zarr_store:ZarrSource")
_DEFAULT_READER = "fitonce.storage.parquet:ParquetSource"


def open_source(data: object) -> Source:
    """Open a path, glob, URL, in-memory table or stream. Only metadata is read."""
    if location := location_of(data):
        source: Source = pkgutil.resolve_name(_store_reader(location) or _DEFAULT_READER)(location)
        return source
    if isinstance(data, str):
        return StreamSource(None)
    if isinstance(data, Iterator) and not isinstance(data, pa.RecordBatchReader):  # That is a table too.
        return StreamSource(data)
    return PartitionedSource(data) if is_partitioned(data) else TableSource(data)


def location_of(data: object) -> Location | None:
    """None for data that is not in files."""
    if isinstance(data, Location):
        return data
    return locate(data) if isinstance(data, str | os.PathLike) and data != "-" else None


def is_store(location: Location) -> bool:
    """Whether its files mean something only together."""
    return bool(_store_reader(location))


def _store_reader(location: Location) -> str | None:
    return next((reader for marker, reader in _READERS_BY_MARKER.items() if location.holds(marker)), None)
