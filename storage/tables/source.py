"""One version of a table, read as Parquet. The log gives the columns, so a footer waits until it is needed."""

import copy
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from fitonce.storage.columns.schema import Column, Schemas
from fitonce.storage.errors import InputError, reading
from fitonce.storage.files.changes import Snapshot
from fitonce.storage.files.location import Stamp, digest
from fitonce.storage.files.source import DataFile
from fitonce.storage.files.spreading import look_at, look_here
from fitonce.storage.parquet.footer import Facts, facts_of
from fitonce.storage.parquet.source import ParquetSource, list_length
from fitonce.storage.source import Bounded, Chunk, Names, TableVersion, least_chunk_rows
from fitonce.storage.tables.deletes import without_rows
from fitonce.storage.tables.table import Field, LoggedFile, Table

if TYPE_CHECKING:  # It comes with the extras.
    from pyroaring import BitMap64

_FIELD_ID, _PHYSICAL_NAME = b"PARQUET:field_id", b"delta.columnMapping.physicalName"
_OPENED_BYTES = 1500  # Of memory, for a file whose footer has been read.


@dataclass(frozen=True)
class _Opened:
    file: DataFile
    deleted: "BitMap64 | None"
    changed_records: list[str]  # The columns whose inner fields are not those that the table has now.


class _Found(NamedTuple):
    """A field of the table, in a file."""

    own: str | None  # The file's name for it.
    is_taken: bool  # Whether the file uses the table's name itself.
    has_changed: bool  # Whether it holds records with other fields.


@dataclass(frozen=True)
class _Statistics:
    file: LoggedFile
    field_named: Callable[[str], Field | None]

    def bounds(self, column: str) -> tuple[Any, Any] | None:
        if not (field := self.field_named(column)):
            return None
        if field.identity in (partition := self.file.partition()):
            low = high = pa.scalar(partition[field.identity], field.dtype).as_py()
        else:
            low, high = self.file.statistics(field)
        return None if low is None or high is None else (low, high)


class LoggedSource(ParquetSource):
    def __init__(self, table: Table) -> None:
        """The base classes would list a folder, and take the columns from every footer."""
        self.table, self.name, self.format_name = table, table.location.name, table.format_name
        self.version = TableVersion(table.format_name, table.id, table.version)
        self.logged = list(table.files.values())
        self._fields = {field.name: field for field in table.fields}
        self._location, self._facts, self._ordered = table.location, {}, set()
        self._opened: dict[LoggedFile, _Opened] = {}
        self._chunks: dict[tuple[str, ...], dict[LoggedFile, list[Chunk]]] = {}
        self._last: tuple[pa.Schema, list[_Found]] | None = None
        self._least_rows = least_chunk_rows(sum(file.stored_rows or 0 for file in self.logged))
        self.schemas = Schemas()
        schema = pa.schema((field.name, field.dtype) for field in table.fields)
        self.schemas.add(self.name, schema, length_of=self._list_length)

    def of_files(self, files: Iterable[LoggedFile]) -> "LoggedSource":
        """With the same columns. The files may be those of an earlier version."""
        source = copy.copy(self)
        source.logged = list(files)
        return source

    def within(self, may_hold: Callable[[Bounded], bool]) -> "LoggedSource":
        def field_named(column: str) -> Field | None:
            return self._fields.get(self.schemas.find(column))

        return self.of_files(file for file in self.logged if may_hold(_Statistics(file, field_named)))

    def listing_memory(self) -> int:
        """An opened file has its deleted rows twice: as a bitmap, and packed in its chunks."""
        opened = sum(_OPENED_BYTES + 2 * file.bitmap_bytes for file in self._opened)
        return self._groups_memory() + opened + sum(file.memory for file in self.table.files.values())

    def fingerprint(self) -> str:
        """That of the version which is read, so a later commit leaves it as it is."""
        stamps = {key: Stamp(place, "") for place, key in enumerate(self.table.files)}
        return digest(stamps | {"": Stamp(0, repr([self.version, self.table.fields]))})

    def rows(self, columns: Sequence[str]) -> int:
        uncounted = self.of_files(file for file in self.logged if file.stored_rows is None).chunks(columns)
        counted = (file.stored_rows - file.deleted_rows for file in self.logged if file.stored_rows is not None)
        return sum(counted) + sum(chunk.rows for chunk in uncounted)

    def null_counts(self) -> dict[str, int]:
        return {} if any(file.deletes for file in self.logged) else super().null_counts()

    def chunks(self, columns: Sequence[str]) -> list[Chunk]:
        wanted, known = tuple(map(self.schemas.column, columns)), self._chunks.setdefault(tuple(columns), {})
        self._open(self.logged)
        new = [file for file in self.logged if file not in known]
        stored = self.chunks_in((self._opened[file].file for file in new), wanted, self._least_rows)
        for file, chunks in zip(new, stored, strict=True):
            self._check_records(file, wanted)
            deleted = self._opened[file].deleted
            known[file] = list(without_rows(chunks, deleted) if deleted else chunks)
        return [chunk for file in self.logged for chunk in known[file]]

    def _check_records(self, logged: LoggedFile, wanted: tuple[Column, ...]) -> None:
        changed = self._opened[logged].changed_records
        for column in (column for column in wanted if column.stored in changed):
            raise InputError(
                f"Column {column.stored!r} of {self.name} holds records whose fields have other names or ids in "
                f"{logged.path}, which fitonce cannot read. Leave the column out."
            )

    def _list_length(self, name: str) -> int:
        for logged in self.logged:
            self._open([logged])
            file = self._opened[logged].file
            if file.own(name) not in file.keys and (length := list_length(file, file.own(name))):
                return length
        return 0

    def _open(self, files: Sequence[LoggedFile]) -> None:
        """A table's files are never written again, so they are not watched for changes."""
        location = self.table.location
        unwatched, opening = Snapshot(location.filesystem, {}), uuid.uuid4().bytes
        new = {
            each: DataFile(each.path, each.size, opening + b"%d" % place, location.is_local, unwatched, {})
            for place, each in enumerate(files)  # A file may be in a table twice.
            if each not in self._opened
        }
        marked, version = [each for each in new if each.deletes], self.table.version
        deleted = dict(zip(marked, look_here(partial(_deleted, version), marked, location.is_local), strict=True))
        found = look_at(partial(_facts, version), list(new.values()), location.is_local)
        for (logged, file), facts in zip(new.items(), found, strict=True):
            if logged.stored_rows not in (None, facts.rows):
                raise InputError(f"{file.path} has {facts.rows:,} rows, and the log {logged.stored_rows:,}.")
            with reading(file.path):
                changed = self._match(logged, file, facts.schema)
            self._opened[logged] = _Opened(file, deleted.get(logged), changed)
            self._facts[file] = facts

    def _match(self, logged: LoggedFile, file: DataFile, schema: pa.Schema) -> list[str]:
        """Tell the file its own name for each column, or the value of one that it lacks. Gives `changed_records`."""
        partition, changed = logged.partition(), []
        for field, (own, is_taken, has_changed) in zip(self.table.fields, self._found_in(file, schema), strict=True):
            if own is None or (field.identity in partition and self.table.prefers_partitions):
                own = f"{field.name}\0" if is_taken else field.name
                file.keys[own] = pa.scalar(partition.get(field.identity, field.default), field.dtype)
            elif has_changed:
                changed.append(field.name)
            if own != field.name:
                file.respelled[field.name] = own
        return changed

    def _found_in(self, file: DataFile, schema: pa.Schema) -> list[_Found]:
        """For each of the table's fields. Most files have the schema of the one before."""
        if self._last and self._last[0] is schema:
            return self._last[1]
        by_id = {_note(each, _FIELD_ID): each.name for each in schema if _note(each, _FIELD_ID)}
        if not (by_id or any(field.names for field in self.table.fields)):
            raise self.table.refusal(f"a file without field ids, {file.path}, and no mapping of names")
        names, found = Names(schema.names), []
        for field in self.table.fields:
            if by_id and field.field_id is not None:
                own = by_id.get(str(field.field_id))
            else:
                own = next(filter(None, map(names.find, field.names)), None)
            has_changed = own is not None and not _has_same_fields(schema.field(own).type, field.dtype)
            found.append(_Found(own, bool(names.find(field.name)), has_changed))
        self._last = schema, found
        return found


@contextmanager
def _explaining_absence(version: int | None) -> Iterator[None]:
    try:
        yield
    except InputError as fault:
        if not isinstance(fault.__cause__, FileNotFoundError):
            raise
        cause = f"It belongs to version {version} of the table. A vacuum or an expiry may have removed it."
        raise InputError(f"{fault} {cause}") from fault


def _facts(version: int | None, file: DataFile) -> Facts:
    with _explaining_absence(version):
        return facts_of(file)


def _deleted(version: int | None, file: LoggedFile) -> "BitMap64":
    with _explaining_absence(version):
        deleted = file.deleted()
    if len(deleted) != file.deleted_rows:
        raise InputError(f"The deletion vector of {file.path} is damaged: it has other rows than the log counts.")
    return deleted


def _note(field: pa.Field, key: bytes) -> str:
    return str((field.metadata or {}).get(key, b"").decode())


def _has_same_fields(stored: pa.DataType, wanted: pa.DataType) -> bool:
    """Arrow matches the fields of records by name, which after a renaming would give them the wrong values."""
    if stored.num_fields != wanted.num_fields:
        return not (pa.types.is_struct(stored) or pa.types.is_struct(wanted))
    for own, theirs in ((stored.field(place), wanted.field(place)) for place in range(wanted.num_fields)):
        ids = {_note(own, _FIELD_ID), _note(theirs, _FIELD_ID)} - {""}
        is_same = own.name == theirs.name == (_note(theirs, _PHYSICAL_NAME) or own.name) and len(ids) < 2
        if (pa.types.is_struct(wanted) and not is_same) or not _has_same_fields(own.type, theirs.type):
            return False
    return True
