"""One version of a table with a log, whatever its format."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fitonce.storage.errors import InputError
from fitonce.storage.files.location import Location

if TYPE_CHECKING:  # It comes with the extras.
    from pyroaring import BitMap64

_SCHEME = re.compile(r"([a-z][a-z0-9+]+):/")
_HADOOP_SCHEMES = {"s3a": "s3", "s3n": "s3"}


@dataclass(frozen=True)
class Field:
    """A column of the table, and how to find it in a file."""

    name: str
    dtype: pa.DataType
    identity: str  # It stays when the column is renamed, and is never given to another.
    field_id: int | None  # If files are matched by ids,
    names: tuple[str, ...]  # and else by one of these.
    default: Any = None  # In files that were written before it was added.


@dataclass(frozen=True, eq=False)
class LoggedFile(ABC):
    """What the log says of a data file."""

    path: str
    size: int
    stored_rows: int | None  # With the deleted ones.
    deletes: str = field(repr=False)  # Text that changes when its deleted rows do. Empty if it has none.

    @abstractmethod
    def partition(self) -> Mapping[str, Any]:
        """The values that all its rows have, by the identity of the column."""

    @abstractmethod
    def statistics(self, column: Field) -> tuple[Any, Any]:
        """A lower and an upper bound. Either may be None."""

    @abstractmethod
    def deleted(self) -> "BitMap64":
        """The positions of rows."""

    @property
    @abstractmethod
    def memory(self) -> int:
        """About how many bytes the table's library and this object hold for it, as measured."""

    @property
    def deleted_rows(self) -> int:
        return len(self.deleted())

    @property
    def bitmap_bytes(self) -> int:
        """Roaring takes two bytes for a deleted row, and at most a bit for a stored one."""
        return min(2 * self.deleted_rows, (self.stored_rows or 16 * self.deleted_rows) // 8)


Files = dict[str, LoggedFile]  # By a key that changes when a file's rows do, and not when its table is moved.


class Table(ABC):
    """It stays at the version that it was opened at, whatever is committed later."""

    format_name: str
    prefers_partitions: bool  # To a column of that name within a file.
    id: str
    version: int | None  # An Iceberg table has none before its first rows.
    fields: list[Field]

    def __init__(self, location: Location, root: str) -> None:
        self.location, self.root = location, root

    @abstractmethod
    def listed(self, version: int) -> Iterable[LoggedFile]: ...

    @abstractmethod
    def rewrites_since(self, version: int, with_deletes: bool) -> list[tuple[int, int]]:
        """The versions before and after each compaction that the log still has, oldest first.

        `with_deletes` adds the commits that did nothing but delete rows.
        """

    @cached_property
    def files(self) -> Files:
        return {} if self.version is None else self.files_at(self.version)

    def files_at(self, version: int) -> Files:
        files, counts = {}, Counter[str]()
        for file in self.listed(version):
            counts[file.path] += 1  # Iceberg lets a file be added twice, and then has its rows twice.
            facts = file.path.removeprefix(self.root), file.size, file.deletes, counts[file.path]
            files[hashlib.sha256(repr(facts).encode()).hexdigest()[:16]] = file
        return files

    def path_of(self, url: str) -> str:
        """On the table's own file system. No log leads to another."""
        found, filesystem = _SCHEME.match(url), self.location.filesystem
        scheme = _HADOOP_SCHEMES.get(found[1], found[1]) if found else "file"
        if scheme not in ([filesystem.protocol] if isinstance(filesystem.protocol, str) else filesystem.protocol):
            raise self.refusal(f"files on another file system, such as {url}")
        return str(filesystem._strip_protocol(scheme + url[len(found[1]) :] if found else url))

    def refusal(self, feature: str, mend: str = "Export it to plain Parquet first.") -> InputError:
        return InputError(f"{self.location.name} has {feature}, which fitonce cannot read. {mend}")


def asked_version(location: Location) -> int | datetime | None:
    """What follows the @ of its path. A time is in UTC unless it has a zone."""
    if not (text := location.version):
        return None
    try:
        if text.startswith("v"):
            return int(text[1:])
        is_compact = len(text) == 17 and text.isdecimal()
        moment = datetime.strptime(text, "%Y%m%d%H%M%S%f") if is_compact else datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"Cannot open {location.name}: {text} is no version and no time. Write @v12 or @2026-01-31T08:00."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
