"""Telling the files that were read before from those that are new, those that changed, and those that are gone."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from fitonce.storage.errors import InputError, reading
from fitonce.storage.files.contents import Contents, Seen, file_hashes
from fitonce.storage.files.folder import data_files
from fitonce.storage.files.location import Location, Stamp, is_telling
from fitonce.storage.files.toll import pay
from fitonce.storage.formats import open_source
from fitonce.storage.source import Source, TableVersion
from fitonce.storage.urls import is_http

_FILES_AT_ONCE, _LOOKS_AT_ONCE = 4, 16


class Inventory:
    """The files of a location, beside those that a state knows. Its lists hold paths, but for `gone`."""

    continued: str | None = None  # The known store or table whose rows this one begins with.
    # Of a table:
    table: str = ""  # Its name in the state.
    version: TableVersion | None = None
    since: int | None = None  # The version that the state has learned.
    obstacle: str = ""  # Why that cannot be brought up to date. All files are new then.
    has_kept_deleted = False  # Whether the state goes on with rows that the table has deleted.

    def __init__(self, location: Location, known: Mapping[str, Seen]) -> None:
        """Only a file that has the size of a known one, and not its path and time, is opened."""
        self.location = location
        self._known = {name: seen for name, seen in known.items() if seen.size != 0}
        self._stamps = self._listing()
        self._names = {path: location.lasting_name(path) for path in self._stamps}
        self.new: list[str] = []
        self.changed: list[str] = []
        self.old: dict[str, Seen] = {}
        self.copies: dict[str, str] = {}  # Of the old ones, those written since, and the name of their like.
        self.doubted: list[str] = []  # Of the copies, those of which the state has just a sample.
        self._hashed: dict[str, Seen] | None = None
        self._sort()

    @property
    def news(self) -> Location:
        return replace(self.location, skipped=frozenset([*self.old, *self.changed]))

    def open(self, data: object) -> Source:
        """The location or its `news`."""
        return open_source(data)

    @cached_property
    def gone(self) -> list[str]:
        """The known files that are no longer where they were read, and are not here under another name."""
        here = Contents(self.old)
        return [name for name in self._missing if name != self.continued and not here.find(self._known[name])]

    def hashed(self, columns: Sequence[str]) -> dict[str, Seen]:
        """The old and the new files. The first call reads the new ones."""
        if self._hashed is None:
            self._hashed = self._entries(columns)
        return self._hashed

    def files(self, columns: Sequence[str], removed: Iterable[str] = ()) -> dict[str, Seen]:
        """What the state knows once it has learned the new files, which must not have changed."""
        seen = self.hashed(columns)
        self.check(may_grow=True)
        moved = set(self._missing).difference(self.gone)
        files = {name: entry for name, entry in self._known.items() if name not in moved}
        files |= {name: files[name]._replace(is_removed=True) for name in removed}
        return files | {self._names[path]: entry._replace(is_removed=False) for path, entry in seen.items()}

    def _entries(self, columns: Sequence[str]) -> dict[str, Seen]:
        """Of the old and the new files, of which these columns were read."""
        seen = self.old | self._described(self.new)
        for path in (path for path in self.old if not seen[path].content):
            with suppress(InputError):  # It may be in an archive by now, and no update needs its rows.
                whole = self._described([path])[path]
                seen[path] = whole if whole.sample == seen[path].sample else seen[path]
        return seen

    def check(self, may_grow: bool) -> None:
        """A state must name just the files that were read, as they were then."""
        now = self._listing()
        for path in [*self.new, *(() if may_grow else now)]:
            if now.get(path) != self._stamps.get(path):
                raise InputError(f"{path} changed while it was read. Run again once nothing writes to it.")

    def _sort(self) -> None:
        before = {path: self._known[name] for path, name in self._names.items() if name in self._known}
        self.old = {path: seen for path, seen in before.items() if self._is_untouched(path)}
        hashed = {name: seen for name, seen in self._known.items() if not (seen.extent or seen.table)}
        sizes, contents = {seen.size for seen in hashed.values()}, Contents(hashed)
        others = {path: stamp.size for path, stamp in self._stamps.items() if path not in self.old}
        found = self._described(
            [path for path, size in others.items() if sizes and (size is None or not sizes.isdisjoint([size, None]))]
        )
        for path, size in others.items():
            candidates = Contents({self._names[path]: before[path]}) if path in before else contents
            origin = candidates.find(found[path]) if path in found else None
            if origin:
                self.old[path] = found[path]
                self.copies[path] = origin
                if not self._known[origin].content:
                    self.doubted.append(path)
            elif path in before:
                self.changed.append(path)
            elif size != 0:
                self.new.append(path)

    def _listing(self) -> dict[str, Stamp]:
        with reading(self.location.name):
            return data_files(self.location)

    def _is_untouched(self, path: str) -> bool:
        seen, stamp = self._known[self._names[path]], self._stamps[path]
        return (seen.size, seen.version) == stamp and is_telling(stamp.version)

    def _hashes(self, path: str) -> tuple[str, str]:
        return file_hashes(self.location, path, self._stamps[path].size)

    def _described(self, paths: list[str]) -> dict[str, Seen]:
        def described(path: str) -> Seen:
            with reading(path):
                return Seen(*self._stamps[path], *self._hashes(path), self.location.protocol)

        pay(sum(self._stamps[path].size or 0 for path in paths))
        with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
            return dict(zip(paths, threads.map(described, paths), strict=True))

    @cached_property
    def _missing(self) -> list[str]:
        listed = set(self._names.values())
        names = [name for name, seen in self._known.items() if name not in listed and not seen.is_removed]
        with ThreadPoolExecutor(_LOOKS_AT_ONCE) as threads:
            return [name for name, is_so in zip(names, threads.map(self._is_missing, names), strict=True) if is_so]

    def _is_missing(self, name: str) -> bool:
        """Of a file that is not listed. No server is asked but that of the location."""
        location = self.location
        if name.startswith(f"{location.path}/"):
            return True
        protocol = self._known[name].protocol or ("file" if name.startswith("/") else location.protocol)
        if protocol == "file":
            return not os.path.exists(name)
        with suppress(OSError):  # It may be in a bucket for which other keys were given.
            return protocol == location.protocol and not is_http(name) and not location.filesystem.exists(name)
        return False
