"""From what the user typed to a file system and the paths on it."""

import glob
import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from fitonce.storage.columns.known import Known
from fitonce.storage.errors import InputError, reading
from fitonce.storage.files import catalog
from fitonce.storage.files.http import is_http_store
from fitonce.storage.files.text_options import TextOptions
from fitonce.storage.urls import is_http, lasting_name, redacted, split_credentials

_TIME_KEYS = ("mtime", "LastModified", "Last-Modified", "last_modified", "updated", "created")
_VERSION_KEYS = ("ETag", "etag", "generation", *_TIME_KEYS)
_WITH_VERSION = re.compile(r"(.+)@(v?[0-9][^/@]*)/?")


class Stamp(NamedTuple):
    size: int
    version: str  # Whatever the file system changes when the file is written.


@dataclass(frozen=True)
class Location:
    """A file, a folder or a glob."""

    name: str
    filesystem: fsspec.AbstractFileSystem
    path: str
    is_glob: bool
    skipped: frozenset[str] = frozenset()  # Files that a reader leaves unopened.
    text: TextOptions | None = None  # If the user or an earlier fit says how to read them.
    query: str = field(default="", repr=False)  # Of a web address. The file system adds it to each path.
    version: str = ""  # Of a table with a log: what follows the @ in `sales@v12`.
    first_row: int = 0  # Of a Zarr store. A reader leaves those before it.
    listed: dict[str, Stamp] | None = field(default=None, compare=False, repr=False)  # Its data files, a moment ago.

    @property
    def known(self) -> Known:
        return self.text.known if self.text else Known()

    @property
    def is_local(self) -> bool:
        return type(self.filesystem) is LocalFileSystem

    @property
    def protocol(self) -> str:
        names = self.filesystem.protocol
        return str(names if isinstance(names, str) else names[0])

    @property
    def root(self) -> str:
        """The deepest folder that the user named outright."""
        if self.is_glob:
            return re.split(r"[*?\[]", self.path)[0].rpartition("/")[0]
        return self.path if self.filesystem.isdir(self.path) else self.path.rpartition("/")[0]

    def lasting_name(self, path: str) -> str:
        """What a state knows one of its files by."""
        return lasting_name(f"{path}?{self.query}" if self.query and "?" not in path else path)

    def holds(self, name: str) -> bool:
        """Whether this is a folder with an entry of that name."""
        return not self.is_glob and self.filesystem.isdir(self.path) and self.filesystem.exists(f"{self.path}/{name}")

    def files(self) -> dict[str, Stamp]:
        """Every file at or below this location, by path."""
        self.filesystem.invalidate_cache()
        tops = self.filesystem.glob(self.path, detail=True) if self.is_glob else {self.path: {}}
        found: dict[str, Stamp] = {}
        for path, info in tops.items():
            self._collect(path, info, found)
        return found

    def _collect(self, path: str, info: dict[str, Any], found: dict[str, Stamp]) -> None:
        if info.get("type") != "file" or info.get("islink"):
            if self.filesystem.isdir(path):  # Unlike fsspec's own walk, this follows links to folders.
                for entry in self.filesystem.ls(path, detail=True):
                    if (name := _entry_name(path, entry["name"])).rstrip("/") != path.rstrip("/"):
                        self._collect(name, entry, found)
                return
            info = self.filesystem.info(os.path.realpath(path) if self.is_local else path)
        elif info["size"] is None:  # A web server's listing has only names.
            info = self.filesystem.info(path)
        found[path] = stamp_of(info)


def _entry_name(folder: str, listed: str) -> str:
    """A web page may escape the sign of `key=value`, and link to itself in another order."""
    if not is_http(folder):
        return listed
    return folder if listed.partition("?")[0].rstrip("/") == folder else re.sub("(?i)%3D", "=", listed).rstrip("/")


def stamp_of(info: Mapping[str, Any]) -> Stamp:
    return Stamp(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))


def is_telling(version: str) -> bool:
    """Whether each edit changes it. A web server may give none, or a date in whole seconds."""
    return bool(version) and not version.endswith(" GMT")


def digest(files: Mapping[str, Stamp]) -> str:
    return hashlib.sha256(json.dumps(sorted(files.items())).encode()).hexdigest()


def locate(data: str | os.PathLike[str]) -> Location:
    """Resolve a path, glob or URL, and make sure that something is there. It may end in a table's version."""
    text = os.fspath(data)
    versioned = None if is_http(text) else _WITH_VERSION.fullmatch(text)
    if text.startswith(catalog.SCHEME):
        address, version = versioned.groups() if versioned else (text, "")
        url = re.sub("^s3[an]:", "s3:", catalog.metadata_url(address))
        return replace(_located(url), name=redacted(text), version=version)
    try:
        return _located(text)
    except InputError:
        if not versioned or redacted(text) != f"{redacted(versioned[1])}@{versioned[2]}":  # That @ ends a password.
            raise
    base = _located(versioned[1])
    return replace(base, name=f"{base.name}@{versioned[2]}", version=versioned[2])


def _located(text: str) -> Location:
    address, user, query = split_credentials(text) if is_http(text) else (text, "", "")
    name = redacted(address) if "://" in text else text
    if not text:
        raise InputError("The path of the data is empty.")
    try:
        filesystem, path = fsspec.core.url_to_fs(address)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {name}: {error}") from error
    if user or query:
        from fitonce.storage.files.signed_http import SignedFileSystem  # It needs aiohttp, as any web address does.

        filesystem = SignedFileSystem(address, user, query)
    elif "://" in text and not is_http(path):
        _, login, _ = split_credentials(text)
        if ":" in login and login in path:
            raise InputError(f"Cannot open {name}: such a URL takes no password. Put it in the environment.")
    with reading(name):
        filesystem.invalidate_cache()  # A long-lived process must see today's files.
        if filesystem.exists(path) or is_http_store(filesystem, path):
            return Location(name, filesystem, path.rstrip("/") or "/", is_glob=False, query=query)
        if not glob.has_magic(path):
            doubt = ". Its password or signature may be wrong, or have expired." if user or query else ""
            raise InputError(f"No such file or folder: {name}{doubt}")
        if not filesystem.glob(path):
            raise InputError(f"No file matches {name}")
    return Location(name, filesystem, path, is_glob=True, query=query)
