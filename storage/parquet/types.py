"""What a Parquet footer says of its columns' types, beyond what Arrow makes of it."""

import base64
import json
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from fitonce.storage.columns.categories import declared_type
from fitonce.storage.columns.values import PARQUET_INTERVAL

INT96_UNIT = "us"  # Of Spark's and Hive's times. In nanoseconds, the usual end date 9999-12-31 would wrap to 1816.


def stored_schema(footer: pq.FileMetaData) -> pq.ParquetSchema:
    """Not `footer.schema`, which makes a cycle: thousands of footers would then await the garbage collector."""
    return pq.ParquetSchema(footer)


def arrow_schema(footer: pq.FileMetaData) -> pa.Schema:
    """As its columns are read."""
    schema = stored_schema(footer).to_arrow_schema()
    types = set(schema.types)
    if "timestamp[ns" in "".join(map(str, types)):
        reader = pq.ParquetFile(pa.BufferReader(b""), metadata=footer, coerce_int96_timestamp_unit=INT96_UNIT)
        schema = reader.schema_arrow
    if any(map(pa.types.is_dictionary, types)):
        schema = pa.schema([field.with_type(declared_type(field)) for field in schema], schema.metadata)
    if PARQUET_INTERVAL not in types:
        return schema
    intervals = {leaf.path for leaf in stored_schema(footer) if leaf.converted_type == "INTERVAL"}
    return pa.schema([field.with_type(pa.duration("us")) if field.name in intervals else field for field in schema])


def category_columns(footer: pq.FileMetaData) -> set[str]:
    """Those that were written as categories. Arrow reads them as such only if they are text."""
    notes = footer.metadata or {}
    return _dictionaries(notes.get(b"ARROW:schema")) | _pandas_categories(notes.get(b"pandas", b""))


@lru_cache(maxsize=1)  # The files of a table mostly have the same.
def _dictionaries(note: bytes | None) -> set[str]:
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note))) if note else []
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _pandas_categories(note: bytes) -> set[str]:
    """These include partition keys, and the columns of writers other than Arrow."""
    columns = json.loads(note)["columns"] if b'"categorical"' in note else []
    return {str(each.get("field_name", each["name"])) for each in columns if each["pandas_type"] == "categorical"}
