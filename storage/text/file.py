"""One text file, read from its start or at any place."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import fsspec

from fitonce.storage.errors import reading
from fitonce.storage.text.decoding import MAGIC_BYTES, decoded, head_of
from fitonce.storage.text.spool import Spool


@dataclass(frozen=True)
class TextFile:
    """Offsets count the bytes of its decoded text."""

    path: str
    size: int
    filesystem: fsspec.AbstractFileSystem = field(compare=False)
    is_local: bool
    encoding: str | None
    spool: Spool | None = None  # Unless the text is the file's own bytes.

    def head(self, spool: Spool) -> tuple["TextFile", bytes]:
        """The file, with the spool if it needs one, and its first block."""
        with self._decoded() as (blocks, is_plain):
            return self if is_plain else replace(self, spool=spool), head_of(blocks)

    def blocks(self) -> Iterator[bytes]:
        return self.spool.keeping(self.path, self._blocks()) if self.spool else self._blocks()

    def read(self, start: int, stop: int) -> bytes:
        if self.spool:
            return self.spool.read(self.path, start, stop, self._blocks)
        with self._opened() as stream:
            stream.seek(start)
            return bytes(stream.read(stop - start))

    def _blocks(self) -> Iterator[bytes]:
        with self._decoded() as (blocks, _):
            yield from blocks

    @contextmanager
    def _decoded(self) -> Iterator[tuple[Iterator[bytes], bool]]:
        with self._opened() as stream:
            magic = stream.read(MAGIC_BYTES)
            stream.seek(0)
            yield decoded(stream, magic, self.path, self.encoding)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with (
            reading(self.path),
            open(self.path, "rb") if self.is_local else self.filesystem.open(self.path, "rb") as stream,
        ):
            yield stream
