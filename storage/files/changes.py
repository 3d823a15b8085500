"""Noticing that a file was replaced or written to after its source was opened."""

import os
import socket
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import fsspec
from fsspec.implementations.local import LocalFileSystem

from fitonce.storage.errors import InputError, reading
from fitonce.storage.files.location import Stamp, stamp_of
from fitonce.storage.files.spreading import look_at, look_here


@dataclass(frozen=True)
class Snapshot:
    """How some files stood at one time. It travels with the chunks that read them."""

    filesystem: fsspec.AbstractFileSystem
    stamps: Mapping[str, Stamp | None]  # By path. None for a file that is not there.
    host: str = field(default_factory=socket.gethostname)
    taken: float = field(default_factory=time.time)

    @classmethod
    def of(cls, filesystem: fsspec.AbstractFileSystem, paths: Collection[str]) -> "Snapshot":
        """Workers may ask for remote stamps. Of a local file they may have a copy, with a stamp of its own."""
        if isinstance(filesystem, LocalFileSystem):
            return cls(filesystem, _stamps(filesystem, paths))
        stamps = look_at(partial(_stamp, filesystem), list(paths), is_local=False)
        return cls(filesystem, dict(zip(paths, stamps, strict=True)))

    def only(self, paths: Iterable[str]) -> "Snapshot":
        return Snapshot(self.filesystem, {path: self.stamps[path] for path in paths}, self.host, self.taken)

    def including(self, paths: Iterable[str]) -> "Snapshot":
        return replace(self, stamps={**self.stamps, **_stamps(self.filesystem, set(paths) - self.stamps.keys())})

    @contextmanager
    def unchanged(self, name: str) -> Iterator[None]:
        """After the reading within it, the files must be as they were. A change also explains a failure."""
        try:
            yield
        except InputError:
            self._check(name)
            raise
        self._check(name)

    def _check(self, name: str) -> None:
        with reading(name):
            for path, stamp in _stamps(self.filesystem, self.stamps).items():
                if stamp != self.stamps[path] and not self._is_copy(path, stamp):
                    raise InputError(f"{name} changed while it was read. Run again once nothing writes to it.")

    def _is_copy(self, path: str, stamp: Stamp | None) -> bool:
        """Another machine may have its own copy under the same path, which was written at another time."""
        if not isinstance(self.filesystem, LocalFileSystem) or socket.gethostname() == self.host:
            return False
        before = self.stamps[path]
        return bool(stamp and before and stamp.size == before.size and os.stat(path).st_ctime < self.taken)


def _stamps(filesystem: fsspec.AbstractFileSystem, paths: Collection[str]) -> dict[str, Stamp | None]:
    stamps = look_here(partial(_stamp, filesystem), list(paths), isinstance(filesystem, LocalFileSystem))
    return dict(zip(paths, stamps, strict=True))


def _stamp(filesystem: fsspec.AbstractFileSystem, path: str) -> Stamp | None:
    filesystem.invalidate_cache(path)
    try:
        return stamp_of(filesystem.info(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
