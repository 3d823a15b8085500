"""Telling the files that were read before from those that are new, and from those that changed."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fitonce.storage.errors import reading
from fitonce.storage.formats import is_store
from fitonce.storage.location import Location, Stamp, digest
from fitonce.storage.parquet_folder import data_files, key_folders

_PIECES, _PIECE_BYTES = 4, 1 << 16


class Seen(NamedTuple):
    """A file, or a whole Zarr store."""

    size: int
    version: str
    signature: str  # Of its content, which stays when it is copied or moved.


@dataclass
class Inventory:
    location: Location
    new: dict[str, Seen] = field(default_factory=dict)
    old: dict[str, Seen] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    touched: list[str] = field(default_factory=list)  # Of the old ones, those with a new time of change.
    copies: dict[str, str] = field(default_factory=dict)  # Of the old ones, those seen under another path, and that.

    @property
    def news(self) -> Location:
        return replace(self.location, skipped=frozenset([*self.old, *self.changed]))


def take_inventory(location: Location, seen: Mapping[str, Seen]) -> Inventory:
    """A file whose size and time of change are as before is not opened."""
    inventory, origins = Inventory(location), {entry.signature: path for path, entry in seen.items()}
    with reading(location.name):
        is_whole = is_store(location)
        for path, stamp in ({location.path: _total(location)} if is_whole else data_files(location)).items():
            if path in seen and seen[path][:2] == stamp:
                inventory.old[path] = seen[path]
                continue
            entry = Seen(*stamp, _store_signature(location) if is_whole else _signature(location, path, stamp.size))
            if path in seen and seen[path].signature != entry.signature:
                inventory.changed.append(path)
            elif entry.signature in origins:
                inventory.old[path] = entry
                inventory.touched += [path] * (path in seen)
                inventory.copies |= {} if path in seen else {path: origins[entry.signature]}
            else:
                inventory.new[path] = entry
    return inventory


def _total(store: Location) -> Stamp:
    files = store.files()
    return Stamp(sum(stamp.size for stamp in files.values()), digest(files))


def _signature(location: Location, path: str, size: int) -> str:
    """Its partition, its size, and evenly spaced pieces. The last holds the end of the footer, with statistics."""
    content = hashlib.sha256(repr([key_folders(path), size]).encode())
    for piece in range(_PIECES):
        start = max(size - _PIECE_BYTES, 0) * piece // (_PIECES - 1)
        end = min(start + _PIECE_BYTES, size)
        content.update(location.filesystem.cat_file(path, start=start, end=end) if size else b"")
    return content.hexdigest()


def _store_signature(store: Location) -> str:
    """The names and sizes of its files, and pieces of the largest few."""
    files = store.files()
    largest = sorted(files, key=lambda path: (-files[path].size, path))[: 4 * _PIECES]
    pieces = {path: _signature(store, path, files[path].size) for path in largest}
    return digest({path[len(store.path) :]: Stamp(stamp.size, pieces.get(path, "")) for path, stamp in files.items()})
