"""The order in which chunks are visited, and how several are mixed."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from fitonce.storage.source import Batch, Chunk, Meter

_GOLDEN = (5**0.5 - 1) / 2


def shuffled(chunks: Sequence[Chunk], seed: int) -> list[Chunk]:
    """A seeded order in which every run of consecutive chunks is spread evenly over the data.

    Steps of the golden ratio from a random start leave no large hole at any length. On sorted data each
    run then resembles the whole, which a plain shuffle gives only on average.
    """
    places = (np.random.default_rng(seed).random() + _GOLDEN * np.arange(len(chunks))) % 1
    return [chunks[rank] for rank in np.argsort(np.argsort(places)).tolist()]


def interleaved(chunks: Sequence[Chunk], lanes: int, block_rows: int, meter: Meter) -> Iterator[list[Batch]]:
    """Blocks of about `block_rows` rows, drawn in turn from `lanes` chunks that are open at once."""
    lanes = min(lanes, len(chunks))
    batch_rows = math.ceil(block_rows / lanes)
    streams = [
        chain.from_iterable(chunk.read(batch_rows, meter) for chunk in chunks[lane::lanes]) for lane in range(lanes)
    ]
    block: list[Batch] = []
    # Not zip_longest, which would hold on to a chunk's last batch, and so to all of it, while the next is decoded.
    while turn := [batch for stream in streams for batch in islice(stream, 1)]:
        block += turn
        del turn
        if 2 * sum(batch.rows for batch in block) > block_rows:
            yield block
            block = []
    if block:
        yield block
