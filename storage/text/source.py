"""Text files, folders and globs. A quick count of their lines gives chunks that can be read in any order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fitonce.storage.columns.schema import Column
from fitonce.storage.errors import InputError
from fitonce.storage.files.location import Location, Stamp
from fitonce.storage.files.source import DataFile, FileChunk, FileSource
from fitonce.storage.files.text_options import TextOptions
from fitonce.storage.files.toll import pay
from fitonce.storage.source import Kind, Meter, kind_of, least_chunk_rows
from fitonce.storage.text.base import FileLayout, Fragment, Parser, TextFormat, rows_of
from fitonce.storage.text.file import TextFile
from fitonce.storage.text.lines import Syntax
from fitonce.storage.text.recognising import format_of, is_blank
from fitonce.storage.text.spool import Spool
from fitonce.storage.units import MIB

_PIECE = np.dtype([("offset", "i8"), ("size", "i4"), ("line", "i8"), ("rows", "i4"), ("has_gaps", "?")])
_CHUNK_BYTES = 32 * MIB


@dataclass(frozen=True)
class TextChunk(FileChunk):
    """Neighbouring pieces of a file, which are parsed one at a time."""

    source: TextFile
    syntax: Syntax
    parser: Parser
    pieces: NDArray[np.void]
    packing: float  # The file's bytes for each of its text's.

    @cached_property
    def memory(self) -> int:
        sizes, rows = self.pieces["size"], self.pieces["rows"]
        return self.parser.memory(int(sizes.max()), int(rows.max()), int(sizes.sum()), self.rows)

    @property
    def stored_bytes(self) -> int:
        return sum(round(size * self.packing) for size in self.pieces["size"].tolist())

    def decode(self, batch_rows: int, meter: Meter) -> Iterator[pa.RecordBatch]:
        pieces = iter(self.pieces)
        held: list[pa.RecordBatch] = []
        for start in range(0, self.rows, batch_rows):
            rows = min(batch_rows, self.rows - start)
            while (surplus := sum(map(len, held)) - rows) < 0:
                held.append(self._parsed(next(pieces), meter))
            last = held.pop()
            batch = _joined([*held, last[: len(last) - surplus]])
            held = [last[len(last) - surplus :]] if surplus else []
            yield batch

    def extract(self, stored: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """The parser has given each column its type."""
        return {column.name: stored[column.stored] for column in self.columns}

    def _parsed(self, piece: np.void, meter: Meter) -> pa.RecordBatch:
        fragment = _fragment(self.source, self.syntax, piece)
        meter.bytes_read += round(len(fragment.text) * self.packing)
        columns = self.parser(fragment, meter)
        rows = int(piece["rows"])
        for column in columns.values():
            if isinstance(column, InputError):
                raise column
            if len(column) != rows:
                raise InputError(f"The lines of {self.file} are no longer those that were counted. Run again.")
        if self.source.respelled:
            columns = {self.source.own(name): column for name, column in columns.items()}
        return pa.record_batch(columns or {"": pa.nulls(rows)})  # Without a column it would have no rows.


class TextSource(FileSource):
    """The first block of each file gives the columns. Chunks need a count of the lines."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.options = location.text or TextOptions()
        self.threads = 1  # That may count the lines. Set it before asking for types or chunks.
        self._members: list[tuple[TextFile, FileLayout]] = []
        spool = Spool()
        form = None
        for stored in self.files:
            file, head = TextFile(**vars(stored), encoding=self.options.encoding).head(spool)
            if not is_blank(head):
                form = format_of(head, file.path, self.options, self._sample, form)
                layout = form.layout(head, file.path, partial(self._add_names, file))
                self._members.append((file, layout))
        if not form:
            raise InputError(f"{self.name} holds no rows.")
        self.finish()
        self._format: TextFormat = form
        self.format_name = form.name

    def _add_names(self, file: DataFile, names: Sequence[str]) -> Mapping[str, str]:
        """The schemas have the null type for every column but the keys. The format knows the true one."""
        return self.add(file, pa.schema((name, pa.null()) for name in names))

    def fingerprint_of(self, listed: dict[str, Stamp]) -> str:
        files = super().fingerprint_of(listed)
        return f"{files} {self.options.given}" if self.options.given else files

    def kind(self, column: str) -> Kind:
        if (of_key := self.schemas.kind(column)) is not Kind.EMPTY:
            return of_key
        stored = self.schemas.column(column).stored
        return Kind.CODES if self._format.is_coded(stored) else kind_of(self._format.likely_type(stored))

    def dtype(self, column: str) -> pa.DataType:
        """To be sure that numbers are whole, this parses all such columns. Later chunks keep to its answer."""
        found = self.schemas.column(column)
        return self._format.exact_type(found.stored) if pa.types.is_null(found.dtype) else found.dtype

    def chunks(self, columns: Sequence[str]) -> list[TextChunk]:
        wanted = tuple(Column(name, self.schemas.column(name).stored, None, pa.null()) for name in columns)
        stored = dict.fromkeys(column.stored for column in wanted)
        least = least_chunk_rows(sum(int(index["rows"].sum()) for index in self._indices))
        chunks = []
        for (file, layout), index in zip(self._members, self._indices, strict=True):
            if not len(index):
                continue
            parser = self._format.parser(layout, [name for name in stored if file.own(name) not in file.keys])
            own = self.columns_in(file, wanted)
            length = int(index[-1]["offset"] + index[-1]["size"])
            packing = (file.size or length) / length if file.spool else 1.0  # A web server may tell no size.
            first_row = 0
            for run in _runs(index, least):
                rows = int(run["rows"].sum())
                chunks.append(TextChunk(file, first_row, rows, own, layout.syntax, parser, run, packing))
                first_row += rows
        return chunks

    @cached_property
    def _indices(self) -> list[NDArray[np.void]]:
        """The pieces of each file."""
        pay(sum(file.size or 0 for file, _ in self._members))
        indices, before = [], 0
        for file, layout in self._members:
            with file.snapshot.unchanged(file.path):
                found = rows_of(file.blocks(), layout, file.path, self.options.footer, before, self.threads)
                entries = ((each.offset, len(each.text), each.line, each.rows, each.has_gaps) for each in found)
                index = np.fromiter(entries, _PIECE)
            before += int(index["size"].sum())
            indices.append(index)
        return indices

    def _sample(self) -> Iterator[tuple[FileLayout, Fragment]]:
        """Every piece once: the first, the last, and then ever halfway between those already taken."""
        firsts = np.cumsum([0, *map(len, self._indices)])
        for number in _halving(int(firsts[-1])):
            position = int(np.searchsorted(firsts, number, "right")) - 1
            file, layout = self._members[position]
            piece = self._indices[position][number - firsts[position]]
            pay(0 if file.spool else int(piece["size"]))
            with file.unchanged():
                fragment = _fragment(file, layout.syntax, piece)
            yield layout, fragment


def _fragment(file: TextFile, syntax: Syntax, piece: np.void) -> Fragment:
    offset, size, line, _, has_gaps = piece.item()
    return Fragment(file.read(offset, offset + size), file.path, line, syntax, bool(has_gaps))


def _joined(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """A column that is whole in just some of them is floats in all."""
    schema = parts[0].schema
    if any(part.schema != schema for part in parts):
        schema = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
        parts = [part.cast(schema, safe=False) for part in parts]
    return parts[0] if len(parts) == 1 else pa.concat_batches(parts)


def _runs(index: NDArray[np.void], least_rows: int) -> Iterator[NDArray[np.void]]:
    """Neighbours are joined until they hold enough rows, or bytes."""
    start = rows = size = 0
    for position, (more_rows, more_size) in enumerate(zip(index["rows"].tolist(), index["size"].tolist(), strict=True)):
        rows, size = rows + more_rows, size + more_size
        if rows >= least_rows or size >= _CHUNK_BYTES or position == len(index) - 1:
            yield index[start : position + 1]
            start, rows, size = position + 1, 0, 0


def _halving(count: int) -> Iterator[int]:
    if count:
        yield from sorted({0, count - 1})
    for power in reversed(range(count.bit_length())):
        yield from range(1 << power, count - 1, 2 << power)
