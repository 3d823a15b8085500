"""One set of scalar columns over Arrow schemas that may differ from file to file."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa

from fitonce.storage.columns.arrow_pandas import show_pandas_for
from fitonce.storage.columns.categories import is_ordered, whole_order
from fitonce.storage.columns.promotion import common_type, element_type, whole_digits
from fitonce.storage.columns.values import (
    PARQUET_INTERVAL,
    as_vectors,
    computable,
    durations,
    first_length,
    null_mask,
    transposed,
    vector_elements,
)
from fitonce.storage.errors import InputError
from fitonce.storage.limits import VECTOR_WIDTH
from fitonce.storage.source import (
    INDEX_NOTE,
    Bounded,
    Chunk,
    Index,
    Kind,
    Names,
    Order,
    TableVersion,
    Unlisted,
    element_names,
    is_float_list,
    is_list,
    is_uuid,
    kind_of,
)

_TILE_ROWS = 128


@dataclass(frozen=True, slots=True)
class Column:
    """Where a scalar column is stored, and the type that it is widened to."""

    name: str
    stored: str
    position: int | None
    dtype: pa.DataType
    narrowest: pa.DataType | None = None  # The shortest floats that it has in any file, if it has longer ones too.
    width: int = 0  # Of the vector that it is part of.

    def __reduce__(self) -> tuple[object, ...]:
        """Each task carries all its columns, and a dataclass with slots pickles slowly."""
        return Column, (self.name, self.stored, self.position, self.dtype, self.narrowest, self.width)

    def extract(self, stored: pa.Array) -> pa.Array:
        """This column, out of the stored one."""
        if pa.types.is_null(stored.type):
            return pa.nulls(len(stored), self.dtype)
        if self.position is not None:
            slots = (np.arange(len(stored)) + stored.offset) * stored.type.list_size + self.position
            absent = null_mask(stored) if stored.null_count else None
            stored = stored.values.take(pa.array(slots, mask=absent))
        return self.widened(stored)

    def conformed(self, values: pa.Array) -> pa.Array:
        """In just this column's type, with no value changed."""
        values = self.extract(values)
        if self.dtype == pa.float64() and values.type != self.dtype:
            long = next(value for value in values.drop_null().to_pylist() if value != float(value))
            raise InputError(
                f"Column {self.name!r} holds both floats and whole numbers such as {long}, which a float would round. "
                "Write it with one type, or leave it out."
            )
        try:
            return values.cast(self.dtype)
        except pa.ArrowException as error:
            raise InputError(
                f"Column {self.name!r} is stored in several types, and not all of it fits {self.dtype} ({error}). "
                "Write it with one type, or leave it out."
            ) from error

    def widened(self, stored: pa.Array) -> pa.Array:
        """Whole numbers that floats would round stay as they are."""
        if self.narrowest and pa.types.is_floating(stored.type):
            return _as_written(stored, self.narrowest)
        if stored.type == self.dtype:
            return stored
        if is_uuid(self.dtype) and is_uuid(stored.type):
            return stored.cast(self.dtype)
        if kind_of(self.dtype) is Kind.TEXT:
            return computable(stored)
        if pa.types.is_dictionary(stored.type):
            return self.widened(stored.dictionary_decode())
        if pa.types.is_duration(self.dtype):
            return (durations(stored) if stored.type == PARQUET_INTERVAL else computable(stored)).cast(self.dtype)
        if pa.types.is_fixed_size_list(self.dtype):
            element = Column(self.name, self.stored, None, self.dtype.value_type, self.narrowest)
            values = element.extract(vector_elements(stored))
            absent = stored.is_null() if stored.null_count else None
            return pa.FixedSizeListArray.from_arrays(values, self.dtype.list_size, mask=absent)
        if kind_of(self.dtype) in (Kind.TOKENS, Kind.SPARSE):
            return _widened_entries(stored, self.dtype)
        if self.dtype != pa.float64():
            return stored.cast(self.dtype)
        floats = as_float64(stored)
        return stored if _are_rounded(stored, floats) else floats


def _are_rounded(numbers: pa.Array, floats: pa.Array) -> bool:
    if not whole_digits(numbers.type):
        return False
    long = np.flatnonzero(np.abs(floats.to_numpy(zero_copy_only=False)) >= 2.0**53)
    return bool(numbers.take(long).to_pylist() != floats.take(long).to_pylist())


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
    return pa.array(values, mask=null_mask(floats) if floats.null_count else None)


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
        self._name_counts: list[tuple[str, Counter[str]]] = []  # Of the first file with each list of names.
        self._spellings: dict[tuple[str, ...], dict[str, str]] = {}
        self._stored_as: dict[str, tuple[str, int | None]] = {}
        self._names: Names | None = None
        self._key_texts: dict[str, set[str]] = {}
        self._categories: set[str] = set()
        self._orders: dict[str, dict[Order, str]] = {}  # column -> order -> the first file with it
        self._last: tuple[pa.Schema, list[tuple[str, pa.DataType]], dict[str, str]] | None = None  # If it is settled.
        self.columns: dict[str, Sequence[str]] = {}

    def add(
        self,
        file: str,
        schema: pa.Schema,
        keys: Mapping[str, pa.Scalar] | None = None,
        length_of: Callable[[str], int] | None = None,
    ) -> dict[str, str]:
        """Returns the table's name for each of the file's columns and `keys`, which may be in another letter case.

        A list of floats is a vector if `length_of` tells the length of its first lists.
        """
        key_types = [(key, value.type) for key, value in (keys or {}).items()]
        if self._last and self._last[0] is schema and self._last[1] == key_types:  # As most files of a table.
            names = self._last[2]
        else:
            fields = [*schema, *(pa.field(*each) for each in key_types)]
            names = self._add_fields(file, fields, length_of)
            lacks_length = any(is_float_list(each.type) and names[each.name] in self._stored_as for each in fields)
            self._last = None if lacks_length else (schema, key_types, names)
        for key, value in (keys or {}).items():
            if kind_of(value.type) is Kind.TIME:
                self._categories.add(names[key])
            elif value.type == pa.string():
                self._key_texts.setdefault(names[key], set()).update([value.as_py()] if value.is_valid else [])
        return names

    def _add_fields(self, file: str, fields: list[pa.Field], length_of: Callable[[str], int] | None) -> dict[str, str]:
        names = self._spelling(file, tuple(field.name for field in fields))
        for field in fields:
            name, dtype = names[field.name], field.type
            if pa.types.is_dictionary(dtype) and kind_of(dtype) is not Kind.TEXT:
                self._categories.add(name)
                dtype = dtype.value_type
            if dtype not in (seen := self._types.setdefault(name, {})):
                seen[dtype] = file
                show_pandas_for(dtype)
                self._list(name, dtype.list_size if pa.types.is_fixed_size_list(dtype) else None)
                if field.metadata == INDEX_NOTE:
                    self.columns[name] = Index(self.columns[name])
            if length_of and is_float_list(dtype) and name in self._stored_as:
                self._list(name, length_of(field.name) or None)
        return names

    def add_table(self, file: str, table: pa.Table) -> dict[str, str]:
        """The same for rows that are at hand, which tell the lengths of their lists and the order of their levels."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        names = self.add(file, table.schema, length_of=lambda name: first_length(columns[name]))
        for name, column in columns.items():
            if is_ordered(column.type):
                for part in column.chunks:
                    self.add_order(file, names[name], part.dictionary)
        return names

    def add_order(self, file: str, column: str, levels: pa.Array) -> None:
        if kind_of(levels.type) is Kind.TEXT:
            levels = computable(levels).cast(pa.large_string())
        self._orders.setdefault(column, {}).setdefault(tuple(levels.drop_null().to_pylist()), file)

    def add_categories(self, columns: Iterable[str]) -> None:
        self._categories.update(columns)

    def _spelling(self, file: str, own: tuple[str, ...]) -> dict[str, str]:
        if own not in self._spellings:
            new, lacking = Names(set(own) - self._types.keys()), self._types.keys() - set(own)
            others = Names(lacking)
            matched = {found: name for name in lacking if (found := new.find(name)) and others.find(found)}
            self._spellings[own] = {name: matched.get(name, name) for name in own}
            self._name_counts.append((file, Counter(matched.get(name, name) for name in own)))
        return self._spellings[own]

    def _list(self, name: str, width: int | None) -> None:
        self._names = None
        if width is not None and width <= VECTOR_WIDTH.most:
            self.columns[name] = scalars = element_names(name, width)
            self._stored_as.pop(name, None)
            self._stored_as.update({scalar: (name, position) for position, scalar in enumerate(scalars)})
        elif name not in self.columns:
            self.columns[name], self._stored_as[name] = [name], (name, None)

    def unlist(self, names: Iterable[str]) -> None:
        for name in map(self.find, names):
            self.columns[name] = Unlisted(self.columns[name])

    def find(self, name: str) -> str:
        """As it is stored, which may be in another letter case."""
        if name in self._stored_as or name in self.columns:
            return name
        self._names = self._names or Names([*self.columns, *self._stored_as])
        return self._names.find(name) or name

    def kind(self, name: str) -> Kind:
        column = self.column(name)
        texts = self._key_texts.get(column.stored)
        is_coded = texts is not None and all(re.fullmatch("[0-9]+", text) for text in texts)
        return Kind.CODES if is_coded else kind_of(column.dtype)

    def is_category(self, name: str) -> bool:
        return self.find(name) in self._categories

    def order(self, name: str) -> Order | None:
        orders = self._orders.get(self.find(name))
        return whole_order(name, orders) if orders else None

    def types(self, name: str) -> Collection[pa.DataType]:
        """Those in which a stored column comes."""
        return self._types[name].keys()

    def column(self, name: str) -> Column:
        found = self.find(name)
        stored, position = self._stored_as.get(found, (found, None))
        types = self._types[stored]
        for file, counts in self._name_counts:
            if not counts[stored]:
                raise InputError(
                    f"Column {stored!r} is in {next(iter(types.values()))} but not in {file}. "
                    "Add it to that file, or leave the file or the column out."
                )
            if counts[stored] > 1:
                raise InputError(f"{file} has {counts[stored]} columns named {stored!r}. Rename them.")
        for each, file in types.items():
            VECTOR_WIDTH.check(getattr(each, "list_size", 0), f"Column {stored!r} in {file}")
        width = len(self.columns[stored])
        dtype, elements = common_type(stored, types, width), set(map(element_type, types))
        narrowest = next((short for short in (pa.float16(), pa.float32()) if short in elements - {dtype}), None)
        if position is None and (lists := list(filter(is_float_list, types))):
            dtype = lists[0] if len(types) == 1 else pa.large_list(dtype)
        elif found not in self._stored_as:  # A whole vector.
            dtype = pa.list_(dtype, width)
        return Column(name, stored, position, dtype, narrowest, width)


class SchemaSource:
    """What a `Source` can answer from its Arrow schemas alone."""

    schemas: Schemas
    version: TableVersion | None = None

    @property
    def columns(self) -> Mapping[str, Sequence[str]]:
        return self.schemas.columns

    def fingerprint(self) -> str:
        return ""

    def kind(self, column: str) -> Kind:
        return self.schemas.kind(column)

    def is_category(self, column: str) -> bool:
        return self.schemas.is_category(column)

    def order(self, column: str) -> Order | None:
        return self.schemas.order(column)

    def dtype(self, column: str) -> pa.DataType:
        return self.schemas.column(column).dtype

    @abstractmethod
    def chunks(self, columns: Sequence[str]) -> Sequence[Chunk]: ...

    def chunks_that(self, may_hold: Callable[[Bounded], bool], columns: Sequence[str]) -> Sequence[Chunk]:
        return list(filter(may_hold, self.chunks(columns)))

    def rows(self, columns: Sequence[str]) -> int:
        return sum(chunk.rows for chunk in self.chunks(columns))

    def within(self, may_hold: Callable[[Bounded], bool]) -> Self:
        return self


def widest_schema(schemas: Iterable[tuple[str, pa.Schema]], names: Sequence[str]) -> pa.Schema:
    """That holds these columns of all the schemas, each of which comes after the name of its place."""
    joined = Schemas()
    for place, schema in schemas:
        joined.add(place, schema)
    return pa.schema([(name, joined.column(name).dtype) for name in names])


def extract(columns: Iterable[Column], stored: Mapping[str, pa.Array], file: str = "the table") -> dict[str, pa.Array]:
    """The scalar columns of a batch of stored ones."""

    @cache
    def vectors(name: str, width: int) -> tuple[pa.Array, pa.Array | None]:
        whole = stored[name]
        if is_list(whole.type):
            whole = as_vectors(whole, width, f"Column {name!r} in {file}")
        return whole, _elements(whole)

    found = {}
    for column in columns:
        if column.position is None:
            found[column.name] = column.extract(stored[column.stored])
            continue
        whole, elements = vectors(column.stored, column.width)
        if elements is None:
            found[column.name] = column.extract(whole)
        else:
            found[column.name] = column.widened(elements.slice(column.position * len(whole), len(whole)))
    return found


def _elements(vectors: pa.Array) -> pa.Array | None:
    """Position by position, for vectors of plain numbers. That is several times as fast as one position at a time."""
    if not pa.types.is_fixed_size_list(vectors.type) or vectors.null_count:
        return None
    values = vectors.flatten()
    if values.null_count or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        return None
    by_row = values.to_numpy().reshape(len(vectors), vectors.type.list_size)
    return pa.array(transposed(by_row, _TILE_ROWS).ravel())
