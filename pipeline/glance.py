"""Reading a few columns before the pass, for what the design depends on: knots, scales, frequent levels and classes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from fitonce.pipeline.arrays import Floats
from fitonce.pipeline.formula import Factor, Formula, Level, Term, used_columns
from fitonce.pipeline.frame import Frame
from fitonce.pipeline.selection import possible_chunks, selected
from fitonce.storage.errors import InputError
from fitonce.storage.order import shuffled
from fitonce.storage.source import Batch, Meter, Source
from fitonce.storage.stream import StreamSource

_ROWS = 1 << 20  # Data of no more rows is read whole.
_LEAST_CHUNKS = 16
_BATCH_ROWS = 1 << 16
_FIRST_CHUNKS, _FIRST_ROWS = 2, 1024
_MOST_CLASSES = 1000


class Glance:
    """The same rows whatever the seed, from chunks spread evenly over the data. Of a stream, its first rows."""

    def __init__(self, source: Source) -> None:
        self._source, self.meter = source, Meter()
        self.where: Factor | None = None
        self._last: tuple[Factor, Floats] | None = None

    def numbers(self, factor: Factor) -> Floats:
        if not (self._last and self._last[0] == factor):
            self._last = factor, np.concatenate([frame.numbers(factor) for frame in self._frames(factor)], dtype=float)
        return self._last[1]

    def counts(self, factor: Factor) -> Counter[Level]:
        counts: Counter[Level] = Counter()
        for frame in self._frames(factor):
            codes, cells = frame.cells([factor])
            counts.update({level: count for (level,), count in zip(cells, np.bincount(codes).tolist(), strict=True)})
        return counts

    def entries(self, formula: Formula) -> float:
        """How many a row has in the formula's bags, judged by the first rows of some chunks."""
        bags = [factor for term in formula.categorical_terms for factor in term.factors if factor.is_bag]
        most = 0.0
        for batch in self._first_batches(used_columns(bags), _FIRST_CHUNKS, _FIRST_ROWS, self.meter) if bags else ():
            if (frame := Frame(batch)).rows:
                most = max(most, sum(frame.entries(Term((bag,)))[0].rows for bag in bags) / frame.rows)
        return most

    def cells(self, formula: Formula) -> int:
        """How many the categorical terms have in the first rows."""
        terms = formula.coded_terms
        columns = used_columns([factor for term in terms for factor in term.categorical])
        with suppress(InputError):  # The pass reports a bad value, unless it drops that row.
            for batch in self._first_batches(columns, 1, _BATCH_ROWS // 4, self.meter) if terms else ():
                if (frame := Frame(batch)).rows:
                    return sum(len(frame.spelled_cells(term.categorical)[1]) for term in terms)
        return 0

    def zone(self, column: str) -> str:
        """Of a column of times, if it has one."""
        for batch in self._first_batches([column], 1, _BATCH_ROWS, Meter()):
            return str(getattr(batch.columns[column].type, "tz", None) or "")
        return ""

    def classes(self, response: Factor) -> list[Level]:
        """All of them, in order. This reads the whole column."""
        found: set[Level] = set()
        for frame in self._frames(response, is_whole=True):
            found.update(level for (level,) in frame.cells([response])[1])
            if len(found) > _MOST_CLASSES:
                raise InputError(f"{response.name} has over {_MOST_CLASSES:,} values, so they are hardly classes.")
        return sorted(found)

    def _first_batches(self, columns: list[str], count: int, rows: int, meter: Meter) -> Iterator[Batch]:
        source = self._source
        chunks = [source.preview(columns)] if isinstance(source, StreamSource) else source.chunks(columns)
        for chunk in chunks[:: max(1, -(-len(chunks) // count))]:
            yield from islice(chunk.read(rows, meter), 1)

    def _frames(self, factor: Factor, is_whole: bool = False) -> Iterator[Frame]:
        own, is_empty = used_columns([factor]), True
        for batch in self._batches(used_columns([factor, *filter(None, [self.where])]), is_whole):
            if (frame := Frame(selected(batch, self.where).only(own))).rows:
                is_empty = False
                yield frame
        if is_empty:
            raise InputError(f"No row that was sampled from {self._source.name} has a value for {factor.name}.")

    def _batches(self, columns: list[str], is_whole: bool) -> Iterator[Batch]:
        if isinstance(self._source, StreamSource):
            yield from self._source.preview(columns).read(_BATCH_ROWS, Meter())
            return
        chunks, taken = shuffled(possible_chunks(self._source, columns, self.where), 0), 0
        if is_whole or sum(chunk.rows for chunk in chunks) <= _ROWS:
            yield from (batch for chunk in chunks for batch in chunk.read(_BATCH_ROWS, self.meter))
            return
        each = _ROWS // min(len(chunks), _LEAST_CHUNKS)
        for chunk in chunks:
            stride = -(-chunk.rows // each)  # All along the chunk, which may be sorted.
            for batch in chunk.read(_BATCH_ROWS, self.meter):
                draws = np.random.default_rng(taken).random(batch.rows)
                yield (part := batch.take(np.flatnonzero(draws * stride < 1)))
                taken += part.rows
            if taken >= _ROWS:
                return
