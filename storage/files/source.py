"""What the formats whose tables are plain files share: the listing, partition keys, and noticing changes."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from fitonce.storage.columns.schema import Column, Schemas, SchemaSource, extract
from fitonce.storage.errors import InputError, reading
from fitonce.storage.files.changes import Snapshot
from fitonce.storage.files.folder import data_files
from fitonce.storage.files.location import Location, Stamp, digest
from fitonce.storage.files.partition_keys import outer_keys, partition_keys
from fitonce.storage.files.toll import tolled
from fitonce.storage.source import Batch, Meter, even_batch_rows

_FILE_BYTES = 2300  # Of memory, as measured.


@dataclass(frozen=True)
class DataFile:
    """One file of a table. It pickles without its data."""

    path: str
    size: int
    opening: bytes  # Tells this reading of the file from one before it was rewritten.
    is_local: bool = field(compare=False)
    snapshot: Snapshot = field(compare=False)
    keys: dict[str, pa.Scalar] = field(compare=False)  # The columns that its path holds.
    respelled: dict[str, str] = field(compare=False, default_factory=dict)

    def flattened(self) -> tuple[Any, ...]:
        """For `unflattened`. Plain values pickle several times as fast as objects."""
        seen = self.snapshot
        stamps = [(path, stamp and tuple(stamp)) for path, stamp in seen.stamps.items()]
        own = self.path, self.size, self.opening, self.is_local
        return own, self.keys, self.respelled, seen.filesystem, stamps, seen.host, seen.taken

    @staticmethod
    def unflattened(flat: tuple[Any, ...]) -> "DataFile":
        (path, size, opening, is_local), keys, respelled, filesystem, stamps, host, taken = flat
        snapshot = Snapshot(filesystem, {name: stamp and Stamp(*stamp) for name, stamp in stamps}, host, taken)
        return DataFile(path, size, opening, is_local, snapshot, keys, respelled)

    def own(self, name: str) -> str:
        """Its own name for a column, which the table may have in another letter case."""
        return self.respelled.get(name, name)

    def open(self) -> pa.NativeFile:
        if self.is_local:  # Arrow reads its own files without the GIL.
            return pa.OSFile(self.path)
        return pa.PythonFile(self.snapshot.filesystem.open(self.path, "rb", cache_type="none"), mode="r")

    def unchanged(self) -> AbstractContextManager[None]:
        return self.snapshot.unchanged(self.path)

    @contextmanager
    def reading(self) -> Iterator[pa.NativeFile]:
        with self.unchanged(), reading(self.path), self.open() as stream:
            yield stream


@dataclass(frozen=True)
class FileChunk(ABC):
    """Neighbouring rows of one file. A format adds `decode` and `memory`."""

    source: DataFile
    first_row: int
    rows: int
    columns: tuple[Column, ...]

    @property
    def file(self) -> str:
        return self.source.path

    @property
    def stored_bytes(self) -> int:
        """The whole file, unless the format knows better."""
        return self.source.size

    @property
    def read_ahead(self) -> int:
        return 0

    def is_visible(self) -> bool:
        return bool(self.source.snapshot.filesystem.exists(self.file))

    def bounds(self, column: str) -> tuple[Any, Any] | None:
        stored = next((each.stored for each in self.columns if each.name == column), self.source.own(column))
        if stored not in self.source.keys:
            return self.stored_bounds(stored)
        value = self.source.keys[stored].as_py()
        return None if value is None else (value, value)

    def stored_bounds(self, name: str) -> tuple[Any, Any] | None:
        """Of a column within the file, if the format keeps statistics."""
        return None

    @property
    def stored_names(self) -> list[str]:
        """Of the used columns that are within the file."""
        return list(dict.fromkeys(each.stored for each in self.columns if each.stored not in self.source.keys))

    def read(self, batch_rows: int, meter: Meter) -> Iterator[Batch]:
        return tolled(self._batches(batch_rows, meter), meter, lambda: self.stored_bytes)

    def _batches(self, batch_rows: int, meter: Meter) -> Iterator[Batch]:
        used = {column.stored for column in self.columns}
        keys = {key: value for key, value in self.source.keys.items() if key in used}
        done = 0
        with self.source.unchanged(), reading(self.file):
            for stored in self.decode(even_batch_rows(self.rows, batch_rows), meter):
                arrays = dict(zip(stored.schema.names, stored.columns, strict=True))
                arrays |= {key: pa.repeat(value, stored.num_rows) for key, value in keys.items()}
                yield Batch(self.extract(arrays), stored.num_rows, self.file, self.first_row + done)
                done += stored.num_rows
        if done != self.rows:
            raise InputError(f"{self.file} is damaged: it gave {done:,} rows where its footer lists {self.rows:,}.")

    def extract(self, stored: dict[str, pa.Array]) -> dict[str, pa.Array]:
        return extract(self.columns, stored, self.file)

    @abstractmethod
    def decode(self, batch_rows: int, meter: Meter) -> Iterator[pa.RecordBatch]:
        """The columns of `stored_names`, at most `batch_rows` at a time."""


class FileSource(SchemaSource):
    """Every file at a location, as one table. A format gives each file's schema to `add`, and lists the `chunks`."""

    def __init__(self, location: Location) -> None:
        self.name = location.name
        self.schemas = Schemas()
        self._location = location
        with reading(self.name):
            self.listed = location.listed or data_files(location)
            stamps = self.listing()
            self._outer_keys = outer_keys(location)
            if isinstance(location.filesystem, LocalFileSystem):
                snapshot = Snapshot(location.filesystem, stamps)
            else:  # A server may stamp a file in another way in its listing.
                snapshot = Snapshot.of(location.filesystem, stamps.keys() - location.skipped)
        opening = uuid.uuid4().bytes
        self.files = [
            DataFile(path, stamp.size, opening, location.is_local, snapshot.only([path]), keys)
            for (path, stamp), keys in zip(stamps.items(), partition_keys(list(stamps), location), strict=True)
            if path not in location.skipped
        ]

    def listing(self) -> dict[str, Stamp]:
        return self.listed

    def listing_memory(self) -> int:
        """About how many bytes it holds to know its files. Workers are sent only their own chunks."""
        return _FILE_BYTES * len(self.listed)

    def fingerprint(self) -> str:
        with reading(self.name):
            return self.fingerprint_of(data_files(self._location))

    def fingerprint_of(self, listed: dict[str, Stamp]) -> str:
        return digest(listed)

    def add(self, file: DataFile, schema: pa.Schema, length_of: Callable[[str], int] | None = None) -> dict[str, str]:
        """Returns the table's name for each of the file's columns."""
        for name in set(file.keys).intersection(schema.names if file.keys else ()):
            del file.keys[name]  # The file's own copy of a key has the writer's type.
        names = self.schemas.add(file.path, schema, file.keys, length_of)
        file.respelled.update({name: own for own, name in names.items() if name != own})
        self._outer_keys.intersection_update(file.keys)
        return names

    def finish(self) -> None:
        """After the last `add`. The keys that are the same in all rows are left out of `.`."""
        if not self.schemas.columns:
            raise InputError(f"{self.name} holds no rows.")
        self.schemas.unlist(self._outer_keys)

    def columns_in(self, file: DataFile, wanted: tuple[Column, ...]) -> tuple[Column, ...]:
        return tuple(replace(each, stored=file.own(each.stored)) for each in wanted) if file.respelled else wanted
