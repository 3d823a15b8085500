"""One set of scalar columns over Arrow schemas that may differ from file to file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from fitonce.storage.errors import InputError
from fitonce.storage.limits import VECTOR_WIDTH
from fitonce.storage.source import Kind, Unlisted, element_names, is_list, kind_of

_TILE_ROWS = 128


@dataclass(frozen=True)
class Column:
    """Where a scalar column is stored, and the type that it is widened to."""

    name: str
    stored: str
    position: int | None
    dtype: pa.DataType
    narrowest: pa.DataType | None = None  # The shortest floats that it has in any file, if it has longer ones too.

    def extract(self, stored: pa.Array) -> pa.Array:
        """This column, out of the stored one."""
        if pa.types.is_null(stored.type):
            return pa.nulls(len(stored), self.dtype)
        if self.position is not None:
            slots = (np.arange(len(stored)) + stored.offset) * stored.type.list_size + self.position
            absent = stored.is_null().to_numpy(zero_copy_only=False) if stored.null_count else None
            stored = stored.values.take(pa.array(slots, mask=absent))
        return self.widened(stored)

    def widened(self, stored: pa.Array) -> pa.Array:
        if self.narrowest and pa.types.is_floating(stored.type):
            return _as_written(stored, self.narrowest)
        if stored.type == self.dtype or kind_of(self.dtype) is Kind.TEXT:
            return stored
        if pa.types.is_fixed_size_list(self.dtype):
            size = self.dtype.list_size
            values = stored.values.slice(stored.offset * size, len(stored) * size)
            values = Column(self.name, self.stored, None, self.dtype.value_type, self.narrowest).extract(values)
            return pa.FixedSizeListArray.from_arrays(values, size, mask=stored.is_null() if stored.null_count else None)
        if kind_of(self.dtype) in (Kind.TOKENS, Kind.SPARSE):
            return _widened_entries(stored, self.dtype)
        return as_float64(stored) if self.dtype == pa.float64() else stored.cast(self.dtype)


def _as_written(floats: pa.Array, narrowest: pa.DataType) -> pa.Array:
    """As float64, with each fraction that the narrowest type holds exactly read as its shortest decimal.

    So 0.1 is one value whether a file has it as float32, as float64, or as a float32 that was widened.
    """
    values = floats.to_numpy(zero_copy_only=False).astype(np.float64)
    with np.errstate(over="ignore"):
        short = values.astype(np.float32 if narrowest == pa.float32() or floats.type != narrowest else np.float16)
    chosen = (short == values) & (np.floor(values) != values)
    if short.dtype == np.float16:  # Arrow spells these as it would a float64.
        distinct, places = np.unique(short[chosen], return_inverse=True)
        values[chosen] = distinct.astype(str).astype(np.float64)[places]
    else:
        values[chosen] = pa.array(short[chosen]).cast(pa.string()).cast(pa.float64()).to_numpy()
    return pa.array(values, mask=floats.is_null().to_numpy(zero_copy_only=False) if floats.null_count else None)


def _widened_entries(stored: pa.Array, dtype: pa.DataType) -> pa.Array:
    if not pa.types.is_map(dtype):
        return stored.cast(dtype)
    if not pa.types.is_map(stored.type):  # Empty lists, as pandas has for maps without entries.
        return pa.array(stored.to_pylist(), dtype)
    own = pa.concat_arrays([stored])  # Just the entries of these rows.
    values = as_float64(own.items) if dtype.item_type == pa.float64() else own.items.cast(dtype.item_type)
    return pa.MapArray.from_arrays(own.offsets, own.keys.cast(dtype.key_type), values, dtype, mask=own.is_null())


def as_float64(numbers: pa.Array) -> pa.Array:
    """The nearest floats. Arrow's own cast misses them for decimals, so that a stored 0.70 would exceed 0.7."""
    if pa.types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.string())
    return numbers.cast(pa.float64(), safe=False)


class Schemas:
    """The columns of a set of files, matched by name. Disagreements matter only in columns that are used."""

    def __init__(self) -> None:
        self._types: dict[str, dict[pa.DataType, str]] = {}  # column -> type -> the first file with it
        self._name_sets: dict[tuple[str, ...], str] = {}
        self._stored_as: dict[str, tuple[str, int | None]] = {}
        self.columns: dict[str, Sequence[str]] = {}

    def add(self, file: str, schema: pa.Schema) -> None:
        self._name_sets.setdefault(tuple(schema.names), file)
        for field in schema:
            seen = self._types.setdefault(field.name, {})
            if field.type in seen:
                continue
            seen[field.type] = file
            if pa.types.is_fixed_size_list(field.type) and field.type.list_size <= VECTOR_WIDTH.most:
                self.columns[field.name] = names = element_names(field.name, field.type.list_size)
                self._stored_as.update({name: (field.name, position) for position, name in enumerate(names)})
            else:
                self.columns.setdefault(field.name, [field.name])
                self._stored_as[field.name] = (field.name, None)

    def unlist(self, names: Iterable[str]) -> None:
        for name in names:
            self.columns[name] = Unlisted(self.columns[name])

    def column(self, name: str) -> Column:
        stored, position = self._stored_as.get(name, (name, None))
        types = self._types[stored]
        for names, file in self._name_sets.items():
            if stored not in names:
                raise InputError(
                    f"Column {stored!r} is in {next(iter(types.values()))} but not in {file}. "
                    "Add it to that file, or leave the file or the column out."
                )
            if names.count(stored) > 1:
                raise InputError(f"{file} has {names.count(stored)} columns named {stored!r}. Rename them.")
        for each, file in types.items():
            VECTOR_WIDTH.check(getattr(each, "list_size", 0), f"Column {stored!r} in {file}")
        dtype, elements = _common_type(stored, types), set(map(_element, types))
        narrowest = next((short for short in (pa.float16(), pa.float32()) if short in elements - {dtype}), None)
        if name not in self._stored_as:  # A whole vector.
            dtype = pa.list_(dtype, len(self.columns[name]))
        return Column(name, stored, position, dtype, narrowest)


def _common_type(name: str, files_by_type: Mapping[pa.DataType, str]) -> pa.DataType:
    def shape(dtype: pa.DataType) -> str:
        kind = kind_of(_element(dtype))
        if kind is Kind.OTHER:  # Arrow's casts between records would drop fields.
            return str(dtype)
        if kind_of(dtype) in (Kind.TOKENS, Kind.SPARSE):
            return f"{kind} ({'integers' if pa.types.is_integer(_key_type(dtype)) else 'text'})"
        return f"lists of {dtype.list_size} {kind}" if pa.types.is_fixed_size_list(dtype) else str(kind)

    types = [dtype for dtype in files_by_type if not pa.types.is_null(dtype)]
    if not types:
        return pa.null()
    if any(kind_of(dtype) in (Kind.TOKENS, Kind.SPARSE) and not _is_blank(dtype) for dtype in types):
        types = [dtype for dtype in types if not _is_blank(dtype)]
    for other in types[1:]:
        if other != types[0] and shape(other) != shape(types[0]):
            raise InputError(
                f"Column {name!r} holds {shape(types[0])} in {files_by_type[types[0]]} but {shape(other)} in "
                f"{files_by_type[other]}. Write it with one type in both."
            )
    return _widest([_element(dtype) for dtype in types])


def _element(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_fixed_size_list(dtype) else dtype


def _key_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.key_type if pa.types.is_map(dtype) else dtype.value_type


def _is_blank(dtype: pa.DataType) -> bool:
    """The type that writers guess for lists which are all empty."""
    return is_list(dtype) and pa.types.is_null(dtype.value_type)


def _widest(types: Sequence[pa.DataType]) -> pa.DataType:
    if len(set(types)) == 1:
        return types[0]
    if kind_of(types[0]) is Kind.NUMBER:
        whole = all(pa.types.is_integer(dtype) or pa.types.is_boolean(dtype) for dtype in types)
        return pa.int64() if whole else pa.float64()
    if kind_of(types[0]) in (Kind.TOKENS, Kind.SPARSE):
        keys = [_key_type(dtype) for dtype in types]
        key = pa.large_string() if kind_of(keys[0]) is Kind.TEXT else _widest(keys)
        is_map = pa.types.is_map(types[0])
        return pa.map_(key, _widest([dtype.item_type for dtype in types])) if is_map else pa.large_list(key)
    stamps = [dtype for dtype in types if pa.types.is_timestamp(dtype)]
    if not stamps:
        return types[0]
    unit = "ns" if any(stamp.unit == "ns" for stamp in stamps) else "us"  # Nanoseconds end in 2262.
    return pa.timestamp(unit, stamps[0].tz)


def extract(columns: Iterable[Column], stored: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """The scalar columns of a batch of stored ones."""
    found, elements = {}, cache(lambda name: _elements(stored[name]))
    for column in columns:
        if column.position is None or (all_elements := elements(column.stored)) is None:
            found[column.name] = column.extract(stored[column.stored])
        else:
            rows = len(stored[column.stored])
            found[column.name] = column.widened(all_elements.slice(column.position * rows, rows))
    return found


def _elements(vectors: pa.Array) -> pa.Array | None:
    """Position by position, for vectors of plain numbers. That is several times as fast as one position at a time."""
    if not pa.types.is_fixed_size_list(vectors.type) or vectors.null_count:
        return None
    values = vectors.flatten()
    if values.null_count or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        return None
    by_row = values.to_numpy().reshape(len(vectors), vectors.type.list_size)
    by_position = np.empty(by_row.shape[::-1], by_row.dtype)
    for start in range(0, len(by_row), _TILE_ROWS):
        by_position[:, start : start + _TILE_ROWS] = by_row[start : start + _TILE_ROWS].T
    return pa.array(by_position.ravel())
