"""From what the user typed to a file system and the paths on it."""

import glob
import os
import re
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from fitonce.storage.errors import InputError, reading


@dataclass(frozen=True)
class Location:
    """A file, a folder or a glob."""

    name: str
    filesystem: fsspec.AbstractFileSystem
    path: str
    is_glob: bool

    @property
    def is_local(self) -> bool:
        return type(self.filesystem) is LocalFileSystem

    @property
    def root(self) -> str:
        """The deepest folder that the user named outright."""
        if self.is_glob:
            return re.split(r"[*?\[]", self.path)[0].rpartition("/")[0]
        return self.path if self.filesystem.isdir(self.path) else self.path.rpartition("/")[0]

    def holds(self, name: str) -> bool:
        """Whether this is a folder with an entry of that name."""
        return not self.is_glob and self.filesystem.isdir(self.path) and self.filesystem.exists(f"{self.path}/{name}")

    def sizes(self) -> dict[str, int]:
        """The size of every file at or below this location, by path."""
        tops = self.filesystem.glob(self.path, detail=True) if self.is_glob else {self.path: {}}
        found: dict[str, int] = {}
        for path, info in tops.items():
            self._collect(path, info, found)
        return found

    def _collect(self, path: str, info: dict[str, Any], found: dict[str, int]) -> None:
        if info.get("type") == "file" and not info.get("islink"):
            found[path] = info["size"]
        elif self.filesystem.isdir(path):  # Unlike fsspec's own walk, this follows links to folders.
            for entry in self.filesystem.ls(path, detail=True):
                if entry["name"].rstrip("/") != path.rstrip("/"):
                    self._collect(entry["name"], entry, found)
        else:
            found[path] = self.filesystem.size(path)


def locate(data: str | os.PathLike[str]) -> Location:
    """Resolve a path, glob or URL, and make sure that something is there."""
    text = os.fspath(data)
    name = re.sub(r"(?<=://)[^/@]*@", "", text)  # A URL's password stays out of messages and models.
    if not text:
        raise InputError("The path of the data is empty.")
    try:
        filesystem, path = fsspec.core.url_to_fs(text)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {name}: {error}") from error
    with reading(name):
        if filesystem.exists(path):
            return Location(name, filesystem, path.rstrip("/") or "/", is_glob=False)
        if not glob.has_magic(path):
            raise InputError(f"No such file or folder: {name}")
        if not filesystem.glob(path):
            raise InputError(f"No file matches {name}")
    return Location(name, filesystem, path, is_glob=True)
