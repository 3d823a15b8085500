"""Reading chunks without their deleted rows."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fitonce.storage.parquet.chunk import ParquetChunk
from fitonce.storage.source import Batch, Chunk, Meter, WrappedChunk

if TYPE_CHECKING:  # Workers need none of the libraries of tables.
    from pyroaring import BitMap64


@dataclass(frozen=True)
class _Remaining(WrappedChunk):
    remaining: int
    packed: bytes  # A bit for each stored row, compressed.

    rows = property(lambda self: self.remaining)
    memory = property(lambda self: self.whole.memory + self.whole.rows)

    def read(self, batch_rows: int, meter: Meter) -> Iterator[Batch]:
        is_kept, done = np.unpackbits(np.frombuffer(zlib.decompress(self.packed), np.uint8)).view(bool), 0
        for batch in self.whole.read(batch_rows, meter):
            kept = np.flatnonzero(is_kept[done : done + batch.rows])
            done += batch.rows
            if len(kept):
                yield batch if len(kept) == batch.rows else batch.take(kept)


def without_rows(chunks: Iterable[ParquetChunk], positions: "BitMap64") -> Iterator[Chunk]:
    """The chunks of one file, less the rows at these positions."""
    deleted = np.frombuffer(positions.to_array(), np.int64)
    for chunk in chunks:
        start, stop = np.searchsorted(deleted, [chunk.first_row, chunk.first_row + chunk.rows]).tolist()
        if start == stop:
            yield chunk
        elif remaining := chunk.rows - (stop - start):
            is_kept = np.ones(chunk.rows, bool)
            is_kept[deleted[start:stop] - chunk.first_row] = False
            yield _Remaining(chunk, remaining, zlib.compress(np.packbits(is_kept).tobytes(), 1))
