"""A source that many jobs read."""

from collections.abc import Callable, Sequence

from fitonce.storage.files.source import FileSource
from fitonce.storage.source import Bounded, Chunk, Source


class CachedSource:
    """Gives all who ask for the same columns one list of chunks, so a grid costs no more memory than one job."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.format_name = source.format_name
        self.version = source.version
        self.columns = source.columns
        self.fingerprint = source.fingerprint
        self.kind = source.kind
        self.is_category = source.is_category
        self.order = source.order
        self.dtype = source.dtype
        self.source = source
        self._chunks: dict[tuple[str, ...], Sequence[Chunk]] = {}
        self._possible: dict[object, Sequence[Chunk]] = {}

    def chunks(self, columns: Sequence[str]) -> Sequence[Chunk]:
        if (key := tuple(columns)) not in self._chunks:
            self._chunks[key] = self.source.chunks(columns)
        return self._chunks[key]

    def chunks_that(self, may_hold: Callable[[Bounded], bool], columns: Sequence[str]) -> Sequence[Chunk]:
        if (key := (may_hold, *columns)) not in self._possible:
            self._possible[key] = self.source.chunks_that(may_hold, columns)
        return self._possible[key]

    def first_fingerprint(self) -> str:
        """For one that was just opened. Its files are not listed again."""
        if isinstance(self.source, FileSource) and not self.version:
            return self.source.fingerprint_of(self.source.listed)
        return self.fingerprint()

    def rows(self, columns: Sequence[str]) -> int:
        return self.source.rows(columns) if self.version else sum(chunk.rows for chunk in self.chunks(columns))

    def within(self, may_hold: Callable[[Bounded], bool]) -> Source:
        """A table shares the chunks of each file by itself."""
        return self.source.within(may_hold) if self.version else self
