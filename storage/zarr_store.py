"""Zarr stores of formats 2 and 3, sharded or not."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from numpy.typing import NDArray
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from fitonce.storage.errors import InputError, reading
from fitonce.storage.inline_loop import can_run_inline, inline_runner
from fitonce.storage.location import Location, digest
from fitonce.storage.setting import Setting
from fitonce.storage.source import Batch, Kind, Meter, element_names, even_batch_rows, least_chunk_rows

_KINDS = dict.fromkeys("biuf", Kind.NUMBER) | dict.fromkeys("OSTU", Kind.TEXT) | {"M": Kind.TIME}
_PACKING_ATTRIBUTES = {"scale_factor", "add_offset"}
_TRANSPOSED_ROWS = 1024  # Rows turned at a time, so that the work stays in the cache.
# Zarr may decode on threads of its own while the reader waits. One at a time stands in for the reader's.
_one_chunk_at_a_time = Setting(lambda: zarr.config.set({"async.concurrency": 1}))


class _MeteredStore(WrapperStore[Store]):
    """A store that counts the bytes it hands over, and the chunks it lacks."""

    def __init__(self, store: Store, meter: Meter) -> None:
        super().__init__(store)
        self._meter = meter

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        data = await super().get(key, prototype, byte_range)
        if data is None:
            self._meter.absent_chunks += 1
        else:
            self._meter.bytes_read += len(data)
        return data


def _open_store(location: Location) -> Store:
    if location.is_local:
        return LocalStore(location.path, read_only=True)
    return FsspecStore.from_mapper(location.filesystem.get_mapper(location.path), read_only=True)


@dataclass(frozen=True)
class _Selection:
    """The used columns of one array."""

    path: str
    metadata: Any
    names: tuple[str, ...]
    positions: tuple[int, ...] | None  # None for a 1-D array.
    step: int  # Rows per read: a whole number of the array's own chunks.
    row_bytes: int
    vector: str | None = None  # Its name, if it is read whole.

    def arrays(self, values: NDArray[Any]) -> dict[str, pa.Array]:
        """Of [column, row] data."""
        if self.vector:
            return {self.vector: pa.FixedSizeListArray.from_arrays(_to_arrow(values.T.ravel()), len(values))}
        return dict(zip(self.names, map(_to_arrow, values), strict=True))

    def pieces(self, store: Store, start: int, stop: int, run: Callable[[Any], Any]) -> Iterator[NDArray[Any]]:
        """Rows `start` to `stop` as [column, row] arrays, cut only where the array's own chunks end."""
        array: Any = zarr.AsyncArray(self.metadata, StorePath(store, self.path))
        while start < stop:
            rows = slice(start, min(stop, (start // self.step + 1) * self.step))
            is_whole = self.positions is None or self.positions == tuple(range(array.shape[1]))
            request = array.getitem(rows) if is_whole else array.oindex.getitem((rows, list(self.positions or ())))
            values = run(request)
            yield values[np.newaxis] if self.positions is None else _transposed(values)
            del values
            start = rows.stop


def _transposed(rows: NDArray[Any]) -> NDArray[Any]:
    if rows.T.flags.c_contiguous:
        return rows.T
    columns = np.empty(rows.shape[::-1], rows.dtype)
    for start in range(0, len(rows), _TRANSPOSED_ROWS):
        columns[:, start : start + _TRANSPOSED_ROWS] = rows[start : start + _TRANSPOSED_ROWS].T
    return columns


def _recut(pieces: Iterator[NDArray[Any]], rows: int) -> Iterator[NDArray[Any]]:
    """The same [column, row] data, `rows` at a time."""
    held: list[NDArray[Any]] = []
    room = rows
    for piece in pieces:
        while piece.shape[1]:
            held.append(piece[:, :room])
            piece, room = piece[:, room:], room - held[-1].shape[1]
            if not room:
                yield held[0] if len(held) == 1 else np.concatenate(held, axis=1)
                held, room = [], rows
    if held:
        yield np.concatenate(held, axis=1)


def _to_arrow(values: NDArray[Any]) -> pa.Array:
    if values.dtype.kind == "T":
        return pa.array(values.astype(object), from_pandas=True)
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


@dataclass(frozen=True)
class ZarrChunk:
    """A range of rows across the used arrays."""

    location: Location
    first_row: int
    rows: int
    selections: tuple[_Selection, ...]
    read_ahead: int = 0

    @property
    def file(self) -> str:
        return self.location.name

    @property
    def memory(self) -> int:
        pieces = [min(selection.step, self.rows) * selection.row_bytes for selection in self.selections]
        return sum(pieces) + 2 * max(pieces)  # One piece at a time is being decoded and copied.

    def is_visible(self) -> bool:
        return bool(self.location.filesystem.exists(self.location.path))

    def bounds(self, column: str) -> None:
        return None

    def read(self, batch_rows: int, meter: Meter) -> Iterator[Batch]:
        if self.location.is_local and can_run_inline():  # A remote file system belongs to Zarr's own loop.
            with inline_runner() as runner:
                yield from self._batches(batch_rows, meter, runner.run)
        else:
            yield from self._batches(batch_rows, meter, sync)

    def _batches(self, batch_rows: int, meter: Meter, run: Callable[[Any], Any]) -> Iterator[Batch]:
        store = _MeteredStore(_open_store(self.location), meter)
        start, stop = self.first_row, self.first_row + self.rows
        size = even_batch_rows(self.rows, batch_rows)
        streams = [_recut(selection.pieces(store, start, stop, run), size) for selection in self.selections]
        for first_row in range(start, stop, size):
            columns: dict[str, pa.Array] = {}
            for selection, stream in zip(self.selections, streams, strict=True):
                with reading(f"{self.file}/{selection.path}".rstrip("/")), _one_chunk_at_a_time:
                    columns.update(selection.arrays(next(stream)))
            yield Batch(columns, min(size, stop - first_row), self.file, first_row)


class ZarrSource:
    """A group's 1-D and 2-D arrays as one table. An array on its own goes by the name `X`."""

    def __init__(self, location: Location) -> None:
        self.name = location.name
        self._location = location
        with reading(self.name):
            root = zarr.open(_open_store(location), mode="r")
            arrays = {"X": root} if isinstance(root, zarr.Array) else dict(sorted(root.arrays()))
        self._arrays = {name: array for name, array in arrays.items() if array.ndim in (1, 2)}
        if not self._arrays:
            raise InputError(f"{self.name} holds no 1-D or 2-D array. Name the group that holds the columns.")
        self.columns: Mapping[str, Sequence[str]] = {
            name: [name] if array.ndim == 1 else element_names(name, array.shape[1])
            for name, array in self._arrays.items()
        }
        self._stored_as = {
            scalar: (name, position)
            for name, scalars in self.columns.items()
            for position, scalar in enumerate(scalars)
        }

    def fingerprint(self) -> str:
        with reading(self.name):
            return digest(self._location.files())

    def kind(self, column: str) -> Kind:
        return _KINDS.get(self._arrays[self._stored_as[column][0]].dtype.kind, Kind.OTHER)

    def dtype(self, column: str) -> pa.DataType:
        if column not in self._stored_as:
            return pa.list_(self.dtype(self.columns[column][0]), len(self.columns[column]))
        stored = self._arrays[self._stored_as[column][0]].dtype
        if stored.kind in "OT":
            return pa.string()
        try:
            return _to_arrow(np.zeros(0, stored)).type
        except pa.ArrowException:
            raise InputError(f"In {self.name}, {column!r} holds {stored}, which cannot be read.") from None

    def chunks(self, columns: Sequence[str]) -> list[ZarrChunk]:
        used: dict[str, dict[int, str]] = {}
        vectors = [column for column in columns if column not in self._stored_as]
        for column in (scalar for given in columns for scalar in self.columns.get(given, [given])):
            name, position = self._stored_as[column]
            used.setdefault(name, {})[position] = column
        total = self._common_length(list(used))
        least = least_chunk_rows(total)
        selections = tuple(self._select(name, scalars, least) for name, scalars in used.items())
        selections = tuple(
            replace(each, vector=name if name in vectors else None) for name, each in zip(used, selections, strict=True)
        )
        # Cutting where every array's chunks end reads each once. Where such cuts are far apart, the array
        # with the longest chunks sets them, and a shorter chunk that straddles a cut is read on both sides.
        heights = [max(1, self._arrays[name].chunks[0]) for name in used]
        unit = math.lcm(*heights) if math.lcm(*heights) <= 16 * max(heights) else max(heights)
        size = unit * max(1, least // unit)
        return [
            ZarrChunk(self._location, start, min(size, total - start), selections) for start in range(0, total, size)
        ]

    def _common_length(self, names: Sequence[str]) -> int:
        length = self._arrays[names[0]].shape[0]
        for name in names:
            if self._arrays[name].shape[0] != length:
                raise InputError(
                    f"In {self.name}, array {names[0]!r} has {length:,} rows but {name!r} has "
                    f"{self._arrays[name].shape[0]:,}. The arrays of a formula must be equally long."
                )
        return length

    def _select(self, name: str, scalars: Mapping[int, str], least: int) -> _Selection:
        array = self._arrays[name]
        if packing := _PACKING_ATTRIBUTES.intersection(array.attrs):
            raise InputError(
                f"In {self.name}, array {name!r} is packed with {' and '.join(sorted(packing))}. Store it unpacked."
            )
        positions = tuple(sorted(scalars))
        height = max(1, array.chunks[0])
        decoded_columns = 1 if array.ndim == 1 else min(array.shape[1], len(positions) * array.chunks[1])
        return _Selection(
            path=array.path,
            metadata=array.metadata,
            names=tuple(scalars[position] for position in positions),
            positions=None if array.ndim == 1 else positions,
            step=height * max(1, least // height),
            row_bytes=decoded_columns * array.dtype.itemsize,
        )
