"""Delta Lake tables, through `deltalake`."""

import base64
import json
import string
import uuid
from bisect import bisect
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import deltalake
import pyarrow as pa
from deltalake.exceptions import DeltaError
from fsspec.asyn import sync
from pyroaring import BitMap64

from fitonce.storage.errors import InputError, reading
from fitonce.storage.files.location import Location
from fitonce.storage.files.logged_tables import names_in
from fitonce.storage.tables import vectors
from fitonce.storage.tables.table import Field, LoggedFile, Table, asked_version

_MOST_READER_VERSION = 3
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNanos", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantShredding", "variantType"),
}
_ALPHANUMERIC = string.digits + string.ascii_lowercase + string.ascii_uppercase
_Z85_TO_BASE85 = str.maketrans(
    _ALPHANUMERIC + ".-:+=^!/*?&<>()[]{}@%$#", _ALPHANUMERIC.swapcase() + "!#$%&()*+-;<=>?@^_`{|}~"
)
_UUID_LETTERS = 20
_COMMITS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class _File(LoggedFile):
    table: "DeltaTable"
    row: int  # Among the add actions.
    values: Callable[[str, str], list[Any]]  # Of all those, for `min`, `max` or `partition` and a column's identity.
    partitioned_by: list[str]
    vector: dict[str, Any] | None
    described: int  # The columns that have statistics.

    @property
    def memory(self) -> int:
        return 2000 + 130 * self.described

    def partition(self) -> dict[str, Any]:
        return {identity: self.values("partition", identity)[self.row] for identity in self.partitioned_by}

    def statistics(self, column: Field) -> tuple[Any, Any]:
        low, high = (self.values(end, column.identity)[self.row] for end in ("min", "max"))
        if isinstance(high, str):  # It may be cut off, and Spark then adds a letter that is not the greatest.
            return low, high.rstrip("\x7f\ufffd") + "\U0010ffff"
        if isinstance(low, Decimal) and isinstance(high, Decimal):  # Some writers round them to floats.
            return float(low), float(high)
        return low, high

    @property
    def deleted_rows(self) -> int:
        return int(self.vector["cardinality"]) if self.vector else 0

    def deleted(self) -> BitMap64:
        if not self.vector:
            return BitMap64()
        storage, text, size = self.vector["storageType"], self.vector["pathOrInlineDv"], self.vector["sizeInBytes"]
        with reading(f"the deletion vector of {self.path}"):
            if storage == "i":
                return vectors.decoded(_z85(text)[:size])
            if storage == "u":
                name = f"deletion_vector_{uuid.UUID(bytes=_z85(text[-_UUID_LETTERS:]))}.bin"
                text = "/".join(filter(None, [text[:-_UUID_LETTERS], name]))
            start, files = self.vector["offset"] or 0, self.table.location.filesystem
            return vectors.unframed(files.cat_file(self.table.resolved(text), start=start, end=start + size + 8))


def _z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))


class DeltaTable(Table):
    format_name, prefers_partitions = "Delta Lake", True
    version: int

    def __init__(self, location: Location) -> None:
        super().__init__(location, location.path)
        self._log = self._opened(asked_version(location))
        self.id, self.version = str(self._log.metadata().id), self._log.version()
        self.fields = self._fields()

    def _opened(self, asked: int | datetime | None) -> deltalake.DeltaTable:
        location = self.location
        version = self._version_at(asked) if isinstance(asked, datetime) else asked
        url = Path(self.root).as_uri() if location.is_local else location.filesystem.unstrip_protocol(self.root)
        options = _s3_options(location) if location.protocol == "s3" else None
        try:
            return deltalake.DeltaTable(url, version, options)
        except (DeltaError, OverflowError) as error:
            if version is not None and version not in (kept := self._kept_versions):
                rest = f"Its log has {kept[0]} to {kept[-1]}." if kept else "Its log has no commit."
                raise InputError(f"There is no {location.name}. {rest}") from error
            cause = str(error).strip().splitlines()[0].rstrip(".")
            raise InputError(f"Cannot read the Delta Lake table {location.name}: {cause}.") from error

    @cached_property
    def _kept_versions(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in names_in(self.location, f"{self.root}/_delta_log"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _version_at(self, moment: datetime) -> int:
        """By the times within the commits, which stay when a table is copied."""

        def seconds(version: int) -> float:
            info = _commit_info(self._actions(version))
            if milliseconds := info.get("inCommitTimestamp") or info.get("timestamp"):
                return float(milliseconds / 1000)
            return float(self.location.filesystem.modified(self._commit_path(version)).timestamp())

        if not (earlier := bisect(self._kept_versions, moment.timestamp(), key=seconds)):
            raise InputError(f"There is no {self.location.name}. Its log has no version of that time or before.")
        return self._kept_versions[earlier - 1]

    def _fields(self) -> list[Field]:
        """Of the version that is loaded, which must have no feature that would be misread."""
        protocol, mode = self._log.protocol(), self._log.metadata().configuration.get("delta.columnMapping.mode")
        features = {feature.removesuffix("-preview") for feature in protocol.reader_features or ()}
        if protocol.min_reader_version > _MOST_READER_VERSION:
            raise self.refusal(f"version {protocol.min_reader_version} of Delta Lake's reader protocol")
        if unknown := sorted(features - _FEATURES):
            raise self.refusal(f"the Delta Lake feature {' and '.join(unknown)}")
        is_mapped = mode in ("name", "id") and (protocol.min_reader_version == 2 or "columnMapping" in features)
        fields = []
        for column in pa.schema(self._log.schema().to_arrow()):
            notes = column.metadata or {}
            physical = notes[b"delta.columnMapping.physicalName"].decode() if is_mapped else column.name
            number = int(notes[b"delta.columnMapping.id"]) if is_mapped and mode == "id" else None
            fields.append(Field(column.name, column.type, physical, number, (physical,) if number is None else ()))
        return fields

    def listed(self, version: int) -> Iterator[LoggedFile]:
        if version != self._log.version():
            self._log.load_as_version(version)
        actions = pa.table(self._log.get_add_actions())
        if "deletion_vector" in actions.column_names:
            descriptors = actions["deletion_vector"].to_pylist()
        elif "deletionVectors" in (self._log.protocol().reader_features or ()) and len(actions):
            raise InputError(f"{self.location.name} has deletion vectors. Upgrade deltalake to 1.7 or later.")
        else:
            descriptors = [None] * len(actions)
        identities = {field.name: field.identity for field in self._fields()}
        keys = {identities[name]: name for name in self._log.metadata().partition_columns}

        @cache
        def values(group: str, identity: str) -> list[Any]:
            if group == "partition":
                return list(actions[group].combine_chunks().field(keys[identity]).to_pylist())
            with suppress(KeyError, ValueError, OverflowError):  # There are none, or Python has no such date.
                return list(actions[group].combine_chunks().field(identity).to_pylist())
            return [None] * len(actions)

        described = actions["null_count"].type.num_fields if "null_count" in actions.column_names else 0
        facts = actions.select(["modification_time", "path", "size_bytes", "num_records"]).to_pydict().values()
        for _, path, size, rows, row in sorted(zip(*facts, range(len(actions)), strict=True)):
            vector = descriptors[row]
            deletes = f"{vector['pathOrInlineDv']}@{vector['offset']}" if vector else ""
            yield _File(self.resolved(path), size, rows, deletes, self, row, values, list(keys), vector, described)

    def resolved(self, url: str) -> str:
        """The log has paths as URLs, and most of them relative."""
        return self.path_of(unquote(url)) if ":/" in url or url.startswith("/") else f"{self.root}/{unquote(url)}"

    def rewrites_since(self, version: int, with_deletes: bool) -> list[tuple[int, int]]:
        def is_rewrite(commit: int) -> bool:
            actions = self._actions(commit)
            changes = [
                (kind, each[kind]["dataChange"]) for each in actions for kind in ("add", "remove") if kind in each
            ]
            is_delete = _commit_info(actions).get("operation") == "DELETE"
            if with_deletes and (is_delete or ("add", True) not in changes):
                return bool(changes)
            return bool(changes) and not any(changes_data for _, changes_data in changes)

        commits = [commit for commit in self._kept_versions if version < commit <= self.version]
        with ThreadPoolExecutor(_COMMITS_AT_ONCE) as threads:
            return [
                (each - 1, each) for each, is_so in zip(commits, threads.map(is_rewrite, commits), strict=True) if is_so
            ]

    def _actions(self, version: int) -> list[dict[str, Any]]:
        """The library does not tell whether a commit changed the data."""
        lines = self.location.filesystem.cat_file(self._commit_path(version)).splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    def _commit_path(self, version: int) -> str:
        return f"{self.root}/_delta_log/{version:020}.json"


def _commit_info(actions: list[dict[str, Any]]) -> dict[str, Any]:
    return next((action["commitInfo"] for action in actions if action.get("commitInfo")), {})


def _s3_options(location: Location) -> dict[str, str]:
    """The library has a client of its own. It gets the server and the keys that the data files are read with."""
    s3, bucket = location.filesystem, location.path.partition("/")[0]
    client = s3.s3.meta
    options = {"aws_region": client.region_name or "us-east-1"}
    if ".amazonaws.com" not in client.endpoint_url:
        options |= {"aws_endpoint_url": client.endpoint_url, "aws_allow_http": "true"}
    with suppress(OSError, KeyError):  # Unlike s3fs, it does not follow a bucket to its region.
        headers = s3.call_s3("head_bucket", Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"]
        options["aws_region"] = headers["x-amz-bucket-region"]
    if s3.anon:
        return options | {"aws_skip_signature": "true"}
    if s3.key:
        keys = s3.key, s3.secret, s3.token
    else:
        keys = sync(s3.loop, sync(s3.loop, s3.session.get_credentials).get_frozen_credentials)[:3]
    names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
    return options | {name: key for name, key in zip(names, keys, strict=True) if key}
