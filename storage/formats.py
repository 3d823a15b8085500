"""The registry of formats, and opening and writing data by it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import cast

import pyarrow as pa

from fitonce.storage.columns.known import Known
from fitonce.storage.errors import InputError, reading
from fitonce.storage.files.atomic import replacing
from fitonce.storage.files.folder import data_files
from fitonce.storage.files.format import Format, Store, Writer
from fitonce.storage.files.location import Location, Stamp, locate
from fitonce.storage.files.text_options import Text, with_earlier_options
from fitonce.storage.memory.dask_frame import PartitionedSource, is_partitioned
from fitonce.storage.memory.stream import StreamSource
from fitonce.storage.memory.table import TableSource
from fitonce.storage.parquet import format as parquet
from fitonce.storage.source import Source
from fitonce.storage.tables import format as tables
from fitonce.storage.text import format as text
from fitonce.storage.zarr import format as zarr

FORMATS = [parquet.FORMAT, zarr.FORMAT, tables.DELTA, tables.ICEBERG, text.FORMAT]

_UNKNOWN_VALUES = pa.struct([])  # What a pandas column becomes if Arrow cannot hold it.
_FOREIGN_ENDINGS = (
    *(".arrow", ".avro", ".feather", ".h5", ".json", ".jsonl", ".libsvm", ".nc", ".npy", ".orc", ".svm", ".txt"),
    *(".xls", ".xlsx", ".bz2", ".gz", ".lz4", ".xz", ".zip", ".zst"),
)


class _Thread(threading.local):
    opener: Callable[[object], Source] | None = None


_thread = _Thread()


@contextmanager
def opened_by(opener: Callable[[object], Source]) -> Iterator[None]:
    """Within this, the thread's `open_source` asks the opener, which may have the source at hand."""
    earlier, _thread.opener = _thread.opener, opener
    try:
        yield
    finally:
        _thread.opener = earlier


def open_source(data: object) -> Source:
    """Open a path, glob, URL, in-memory table or stream. Only metadata is read, or the start of each text file."""
    return (_thread.opener or open_anew)(data)


def open_anew(data: object) -> Source:
    if location := location_of(data):
        if not (found := _store_format(location)):
            with reading(location.name):
                files = data_files(location)
            found, location = _file_format(location, files), replace(location, listed=files)
        if location.text and found is not text.FORMAT:
            location.text.refuse(f"{location.name} is {found.name}")
        return found.open(location)
    if isinstance(data, str | Text):
        return StreamSource(None, data if isinstance(data, Text) else None)
    if isinstance(data, Iterator) and not isinstance(data, pa.RecordBatchReader):  # That is a table too.
        return StreamSource(data)
    return PartitionedSource(data) if is_partitioned(data) else TableSource(data)


def location_of(data: object) -> Location | None:
    """None for data that is not in files."""
    if isinstance(data, Location):
        return data
    if isinstance(data, Text):
        location = location_of(data.data)
        return location and replace(location, text=data)
    return locate(data) if isinstance(data, str | os.PathLike) and data != "-" else None


def with_known_columns(data: object, known: Known | None) -> object:
    """The same data, in which the columns of a fit are read as they were then."""
    if not (known and isinstance(data, Location)):
        return with_earlier_options(data, {}, known)
    return replace(data, text=cast(Text, with_earlier_options(data.text or data.path, {}, known)))


def store_at(location: Location) -> Store | None:
    """None if each of its files means something by itself."""
    found = _store_format(location)
    return found.store if found else None


def _store_format(location: Location) -> Format | None:
    found = next((each for each in FORMATS if each.store and each.store.is_at(location)), None)
    if location.version and found not in (tables.DELTA, tables.ICEBERG):
        raise InputError(f"No such file or folder: {location.name}. Only Delta Lake and Iceberg tables have versions.")
    return found


def _file_format(location: Location, files: dict[str, Stamp]) -> Format:
    """Text is whatever no other format claims."""
    with reading(location.name):
        if location.text and location.text.format:
            return text.FORMAT
        for each in FORMATS:
            if any(path.lower().endswith(each.endings) for path in files):
                return each
        first = max(files, key=lambda path: files[path].size != 0)
        with location.filesystem.open(first, cache_type="none") as stream:
            head = stream.read(max(len(magic) for each in FORMATS for magic in each.magics))
    return next((each for each in FORMATS if head.startswith(each.magics)), text.FORMAT)


def writer_for(path: str | os.PathLike[str]) -> Writer:
    """A name without a format's ending is that of a folder of Parquet files."""
    if writer := _writer_by_ending(path):
        return writer
    if Path(path).name.lower().endswith(_FOREIGN_ENDINGS) or Path(path).name == "-":
        usual: dict[str, str] = {}
        for ending, writer in _writers().items():
            usual.setdefault(writer.name, ending)
        *others, last = usual.values()
        raise InputError(f"Cannot write {path}. End its name in {', '.join(others)} or {last}, or name a folder.")
    return parquet.FOLDER


def _writers() -> dict[str, Writer]:
    return {ending: writer for each in FORMATS for ending, writer in each.writers.items()}


def _writer_by_ending(path: str | os.PathLike[str]) -> Writer | None:
    name = Path(path).name.lower()
    return next((writer for ending, writer in _writers().items() if name.endswith(ending)), None)


def check_columns(writer: Writer, schema: pa.Schema, path: str | os.PathLike[str]) -> None:
    """Refuse those that it cannot write now, rather than after a long read."""
    faults = []
    for field in schema:
        cause = "its values are of no one type" if field.type == _UNKNOWN_VALUES else writer.refusal(field)
        if cause:
            other = "" if parquet.FILE.refusal(field) else ", or write Parquet"
            faults.append(f"Cannot write column {field.name!r} to {path}: {cause}. Leave it out with `drop=`{other}.")
    if faults:
        raise InputError(*faults)


def write_table(path: str | os.PathLike[str], chunks: Iterator[pa.Table]) -> None:
    """Parquet gets pyarrow's default encodings, as the files that people have do."""
    writer = writer_for(path)
    write_with(parquet.WITH_DEFAULT_ENCODINGS.get(writer, writer), path, chunks)


def write_file(path: str | os.PathLike[str], chunks: Iterator[pa.Table]) -> list[str]:
    """One file, which is Parquet unless its name says otherwise. Returns warnings."""
    writer = _writer_by_ending(path)
    return write_with(writer if writer and not writer.is_folder else parquet.FILE, path, chunks)


def write_with(
    writer: Writer,
    path: str | os.PathLike[str],
    chunks: Iterator[pa.Table],
    schema: pa.Schema | None = None,
    drafts: Path | None = None,
) -> list[str]:
    """Atomically. There must be at least one chunk. Without a schema, the first gives it. Returns warnings."""
    with replacing(path, drafts) as draft:
        if schema is None:
            first = next(chunks)
            schema, chunks = first.schema, chain([first], chunks)
        return writer.write(draft, chunks, schema)
