"""Iceberg tables, through `pyiceberg`."""

import gzip
import hashlib
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.fsspec import FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table import DataScan
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.table.snapshots import Operation, Summary, ancestors_of
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import PrimitiveType
from pyroaring import BitMap64

from fitonce.storage.errors import InputError, abridge, reading
from fitonce.storage.files.location import Location
from fitonce.storage.files.logged_tables import ICEBERG_METADATA, names_in
from fitonce.storage.tables import vectors
from fitonce.storage.tables.table import Field, LoggedFile, Table, asked_version

_DELETE_FILES_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class _File(LoggedFile):
    table: "IcebergTable"
    entry: DataFile
    positions: BitMap64

    @property
    def memory(self) -> int:
        """With its deleted rows, by delete file and joined."""
        return 3000 + 300 * len(self.entry.value_counts or ()) + 2 * self.bitmap_bytes

    def partition(self) -> dict[str, Any]:
        places = self.table.identity_partitions[self.entry.spec_id]
        return {identity: self.entry.partition[place] for identity, place in places.items()}

    def statistics(self, column: Field) -> tuple[Any, Any]:
        assert column.field_id is not None
        kind = self.table.schema.find_type(column.field_id)
        sides = self.entry.lower_bounds, self.entry.upper_bounds
        ends = [bounds[column.field_id] for bounds in sides if bounds and column.field_id in bounds]
        with suppress(struct.error, ValueError, OverflowError):  # Its type has changed, or Python has no such date.
            if isinstance(kind, PrimitiveType) and len(ends) == 2:
                low, high = (pa.scalar(from_bytes(kind, end), column.dtype).as_py() for end in ends)
                return low, high
        return None, None

    def deleted(self) -> BitMap64:
        return self.positions


class _TableIO(FileIO):
    """The library reads through the table's own file system, and so with the keys that the data files are read with."""

    def __init__(self, table: "IcebergTable") -> None:
        super().__init__()
        self._table = table

    def new_input(self, location: str) -> InputFile:
        return FsspecInputFile(self._table.resolved(location), self._table.location.filesystem)

    def new_output(self, location: object) -> NoReturn:
        raise PermissionError("fitonce writes to no table")

    delete = new_output


class IcebergTable(Table):
    format_name, prefers_partitions = "Iceberg", False

    def __init__(self, location: Location) -> None:
        is_folder = location.holds("metadata")
        self._metadata = metadata = _newest(location) if is_folder else _parsed(location, location.path)
        super().__init__(location, location.path if is_folder else location.path.rpartition("/metadata/")[0])
        if not self.root or "write.metadata.path" in metadata.properties:
            self.root = self.path_of(metadata.location).rstrip("/")
        asked = self._snapshot_id(asked_version(location))
        self.id, self.version = str(metadata.table_uuid), metadata.current_snapshot_id if asked is None else asked
        self.schema = DataScan(metadata, _TableIO(self), snapshot_id=asked).projection()
        mapped = {each.field_id: tuple(each.names) for each in metadata.name_mapping() or ()}
        self.fields = [
            Field(
                each.name, dtype, str(each.field_id), each.field_id, mapped.get(each.field_id, ()), each.initial_default
            )
            for each, dtype in zip(self.schema.fields, schema_to_pyarrow(self.schema).types, strict=True)
        ]
        self.identity_partitions = {
            spec.spec_id: {
                str(each.source_id): place
                for place, each in enumerate(spec.fields)
                if isinstance(each.transform, IdentityTransform)
            }
            for spec in metadata.partition_specs
        }
        self._positions: dict[DataFile, Mapping[str, BitMap64]] = {}

    def _snapshot_id(self, asked: int | datetime | None) -> int | None:
        name, metadata = self.location.name, self._metadata
        if isinstance(asked, datetime):
            earlier = [each for each in metadata.snapshot_log if each.timestamp_ms / 1000 <= asked.timestamp()]
            if not earlier:
                raise InputError(f"There is no {name}. Its log has no snapshot of that time or before.")
            asked = earlier[-1].snapshot_id
        if asked is not None and not metadata.snapshot_by_id(asked):
            known = abridge((str(each.snapshot_id) for each in reversed(metadata.snapshots)), 3) or "none"
            raise InputError(f"There is no {name}. An Iceberg version is the id of a snapshot, and it has {known}.")
        return asked

    def resolved(self, url: str) -> str:
        """The log has whole paths. Those of a table that was copied or moved lead to where it is now."""
        written = self._metadata.location.rstrip("/")
        return self.root + url[len(written) :] if url.startswith(f"{written}/") else self.path_of(url)

    def listed(self, version: int) -> Iterator[LoggedFile]:
        try:
            tasks = list(DataScan(self._metadata, _TableIO(self), snapshot_id=version).plan_files())
        except FileNotFoundError as error:
            raise InputError(f"Cannot read {self.location.name}: a file of its log is missing ({error}).") from error
        except ValueError as error:
            if "equality deletes" not in str(error):
                raise
            raise self.refusal("equality deletes", "Compact the table, which applies them.") from error
        delete_files = {each for task in tasks for each in task.delete_files}
        for each in (*(task.file for task in tasks), *delete_files):
            if each.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
                raise self.refusal(f"{each.file_format.name} files")
            if each.key_metadata:
                raise self.refusal("encrypted files")
        unread = list(delete_files - self._positions.keys())
        with ThreadPoolExecutor(_DELETE_FILES_AT_ONCE) as threads:
            self._positions.update(zip(unread, threads.map(self._read_positions, unread), strict=True))
        for task in tasks:  # A delete file may serve a whole partition, so only its content tells which rows it takes.
            entry, found = task.file, (self._positions[each] for each in task.delete_files)
            deleted = BitMap64().union(*(each[entry.file_path] for each in found if entry.file_path in each))
            deletes = hashlib.sha256(deleted.to_array()).hexdigest() if deleted else ""
            path = self.resolved(entry.file_path)
            yield _File(path, entry.file_size_in_bytes, entry.record_count, deletes, self, entry, deleted)

    def _read_positions(self, deletes: DataFile) -> Mapping[str, BitMap64]:
        """By data file."""
        with reading(path := self.resolved(deletes.file_path)), self.location.filesystem.open(path, "rb") as stream:
            return _vectors(stream.read()) if deletes.file_format == FileFormat.PUFFIN else _position_deletes(stream)

    def rewrites_since(self, version: int, with_deletes: bool) -> list[tuple[int, int]]:
        def is_rewrite(summary: Summary) -> bool:
            adds_nothing = summary["deleted-data-files"] and summary["added-data-files"] in (None, "0")
            is_delete = summary.operation == Operation.DELETE or adds_nothing
            return summary.operation == Operation.REPLACE or bool(with_deletes and is_delete)

        own = None if self.version is None else self._metadata.snapshot_by_id(self.version)
        later = list(takewhile(lambda each: each.snapshot_id != version, ancestors_of(own, self._metadata)))
        return [
            (each.parent_snapshot_id, each.snapshot_id)
            for each in reversed(later)
            if each.parent_snapshot_id is not None and each.summary is not None and is_rewrite(each.summary)
        ]


def _vectors(content: bytes) -> dict[str, BitMap64]:
    puffin = PuffinFile(content)
    blobs = (blob for blob in puffin.footer.blobs if blob.type == "deletion-vector-v1")
    return {blob.properties["referenced-data-file"]: vectors.unframed(puffin.get_blob_payload(blob)) for blob in blobs}


def _position_deletes(stream: Any) -> dict[str, BitMap64]:
    found = defaultdict[str, BitMap64](BitMap64)
    for batch in pq.ParquetFile(stream).iter_batches(columns=["file_path", "pos"], use_threads=False):
        paths, positions = batch["file_path"].dictionary_encode(), batch["pos"].to_numpy()
        codes = paths.indices.to_numpy()
        for code, path in enumerate(paths.dictionary.cast(pa.string()).to_pylist()):
            found[path].update(positions[codes == code].tolist())
    return found


def _parsed(location: Location, path: str) -> TableMetadata:
    content = location.filesystem.cat_file(path)
    return TableMetadataUtil.parse_raw((gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content).decode())


def _newest(location: Location) -> TableMetadata:
    """That with the highest number, unless the folder shows that the catalog may point to another."""
    folder, numbered = f"{location.path}/metadata", defaultdict[int, list[str]](list)
    for name in names_in(location, folder):
        if re.fullmatch(ICEBERG_METADATA, name):
            numbered[int(re.split("[-.]", name.removeprefix("v"))[0])].append(name)
    last, *rivals = numbered[max(numbered)]
    newest = _parsed(location, f"{folder}/{last}")
    for name in set(numbered[min(numbered)]) - {last, *rivals}:  # A dropped table may leave its files to a new one.
        with suppress(FileNotFoundError):  # A commit may clear old ones away.
            first = _parsed(location, f"{folder}/{name}")
            if first.table_uuid != newest.table_uuid and first.last_updated_ms > newest.last_updated_ms:
                rivals.append(name)
    if rivals:
        raise InputError(
            f"Only its catalog can tell the current version of {location.name}: {last} and {rivals[0]} belong to "
            "different histories. Name it as iceberg://CATALOG/NAMESPACE.TABLE, or name its current metadata file."
        )
    return newest
