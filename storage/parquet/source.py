"""Parquet files, folders and globs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress

import pyarrow as pa
import pyarrow.parquet as pq

from fitonce.storage.columns.categories import is_ordered
from fitonce.storage.columns.schema import Column
from fitonce.storage.columns.values import first_length
from fitonce.storage.errors import InputError
from fitonce.storage.files.folder import without_markers
from fitonce.storage.files.location import Location, Stamp
from fitonce.storage.files.source import DataFile, FileSource
from fitonce.storage.files.spreading import look_at
from fitonce.storage.parquet.chunk import LOCAL_BUFFER_BYTES, ParquetChunk, Runs, cut, look_up
from fitonce.storage.parquet.footer import CACHE_BYTES, Facts, facts_of, footer_of, leaves_of
from fitonce.storage.parquet.types import arrow_schema, stored_schema
from fitonce.storage.source import Bounded, Chunk, Order, least_chunk_rows

_PROBE_ROWS = 64
_GROUP_BYTES = 400  # Of memory, for the facts of a row group and its chunk.


@contextmanager
def _probe(file: DataFile) -> Iterator[pq.ParquetFile]:
    """A reader that takes little more than the pages that it is asked for."""
    with file.reading() as stream:
        yield pq.ParquetFile(stream, metadata=footer_of(file), buffer_size=LOCAL_BUFFER_BYTES, pre_buffer=False)


def list_length(file: DataFile, name: str) -> int:
    with _probe(file) as reader:
        batches = reader.iter_batches(_PROBE_ROWS, columns=[name], use_threads=False)
        return next(filter(None, (first_length(batch[0]) for batch in batches)), 0)


def _ordered_levels(column: str, file: DataFile) -> list[pa.Array]:
    """The dictionaries of its row groups, if the file has the column as an ordered category."""
    footer, name = footer_of(file), file.own(column)
    if name in file.keys or not is_ordered(arrow_schema(footer).field(name).type):
        return []
    (leaf,) = leaves_of(footer, {name})
    groups = [group for group in range(footer.num_row_groups) if footer.row_group(group).num_rows]
    if not all(footer.row_group(group).column(leaf).has_dictionary_page for group in groups):
        raise InputError(
            f"{file.path} has lost the order of the categories of {name!r}. Write it with dictionary encoding."
        )
    with _probe(file) as reader:
        found = [next(reader.iter_batches(1, [group], [name], use_threads=False))[0].dictionary for group in groups]
    return [levels for place, levels in enumerate(found) if not (place and levels.equals(found[place - 1]))]


def _null_counts(file: DataFile) -> tuple[Counter[str], set[str]]:
    """And the columns for which a row group states none."""
    footer, unknown = footer_of(file), set(file.respelled)
    counts = Counter({key: 0 if value.is_valid else footer.num_rows for key, value in file.keys.items()})
    leaves = map(stored_schema(footer).column, range(footer.num_columns))
    plain = {position: leaf.name for position, leaf in enumerate(leaves) if leaf.path == leaf.name}
    for group in map(footer.row_group, range(footer.num_row_groups)):
        if not group.num_rows:
            continue
        for position, name in plain.items():
            if (statistics := group.column(position).statistics) and statistics.has_null_count:
                counts[name] += statistics.null_count
            else:
                unknown.add(name)
    return counts, unknown


def _verdicts(may_hold: Callable[[Bounded], bool], runs: Runs) -> list[bool]:
    return list(map(may_hold, runs.unsized()))


class ParquetSource(FileSource):
    """It keeps the facts of each footer. Whatever else is asked of them is looked up for all files at once."""

    format_name = "Parquet"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._facts: dict[DataFile, Facts] = {}
        self._ordered: set[str] = set()  # The columns whose order has been read.
        for file, facts in zip(self.files, look_at(facts_of, self.files, location.is_local), strict=True):
            if facts.rows or len(self.files) == 1:  # Writers guess the types of an empty file.
                names = self.add(file, facts.schema, partial(list_length, file))
                self.schemas.add_categories(names[own] for own in facts.categories if own in names)
                self._facts[file] = facts
        self.finish()

    def listing(self) -> dict[str, Stamp]:
        return without_markers(super().listing())

    def footer_memory(self) -> int:
        """Of each process that reads the files."""
        sizes = [facts.parsed_bytes for facts in self._facts.values()]
        return max([min(sum(sizes), CACHE_BYTES), *sizes])

    def listing_memory(self) -> int:
        return super().listing_memory() + self._groups_memory()

    def _groups_memory(self) -> int:
        return _GROUP_BYTES * sum(len(facts.heights) for facts in self._facts.values())

    def order(self, column: str) -> Order | None:
        name = self.schemas.column(column).stored
        if name not in self._ordered and any(is_ordered(dtype) for dtype in self.schemas.types(name)):
            files = list(self._facts)
            found = look_at(partial(_ordered_levels, name), files, self._location.is_local)
            for file, dictionaries in zip(files, found, strict=True):
                for levels in dictionaries:
                    self.schemas.add_order(file.path, name, levels)
            self._ordered.add(name)
        return self.schemas.order(column)

    def null_counts(self) -> dict[str, int]:
        """Of the plain columns for which every row group states one. They leave out NaN."""
        counts, unknown = Counter[str](), set[str]()
        for own, unstated in look_at(_null_counts, list(self._facts), self._location.is_local):
            counts.update(own)
            unknown |= unstated
        return {name: count for name, count in counts.items() if name not in unknown}

    def rows(self, columns: Sequence[str]) -> int:
        return sum(sum(facts.heights) for facts in self._facts.values())

    def chunks(self, columns: Sequence[str]) -> Sequence[Chunk]:
        wanted, least = tuple(map(self.schemas.column, columns)), least_chunk_rows(self.rows(columns))
        return [chunk for chunks in self.chunks_in(self._facts, wanted, least) for chunk in chunks]

    def chunks_in(
        self, files: Iterable[DataFile], wanted: tuple[Column, ...], least: int
    ) -> Iterator[list[ParquetChunk]]:
        """Those of each file. Tiny row groups are joined up to `least` rows."""
        reads_all = len({column.stored for column in wanted}) == len(self.columns)
        return cut([(file, self.columns_in(file, wanted), self._facts[file]) for file in files], least, reads_all)

    def chunks_that(self, may_hold: Callable[[Bounded], bool], columns: Sequence[str]) -> Sequence[Chunk]:
        chunks = self.within(may_hold).chunks(columns)
        return list(compress(chunks, look_up(partial(_verdicts, may_hold), chunks)))
