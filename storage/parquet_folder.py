"""Which files of a folder make up a table, and the columns that their paths hold."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from fitonce.storage.errors import InputError
from fitonce.storage.location import Location, Stamp
from fitonce.storage.logged_tables import refuse_logged_table

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_SIDE_SUFFIXES = (
    ".crc",
    ".json",
    ".log",
    ".md",
    ".toml",
    ".txt",
    ".yaml",
    ".yml",
    ".fitonce",
    ".png",
    ".svg",
    "$folder$",
)


def data_files(location: Location) -> dict[str, Stamp]:
    """The table's files, in natural order: part-2 before part-10."""
    files, root = location.files(), location.root
    if list(files) == [location.path]:
        return files
    refuse_logged_table(location, files)
    paths = sorted((path for path in files if not _is_side_file(path[len(root) :])), key=_natural)
    if not paths:  # Notes beside other data, but on their own the data.
        texts = (path for path in files if path.lower().endswith(".txt") and not _is_side_file(path[len(root) : -4]))
        paths = sorted(texts, key=_natural)
    if not paths:
        raise InputError(f"{location.name} holds no Parquet file and no text file, and is not a Zarr store.")
    return {path: files[path] for path in paths}


def key_folders(path: str) -> list[str]:
    """Those named `key=value`, which stay a file's own wherever its table is moved."""
    return [folder for folder in path.split("/")[:-1] if "=" in folder]


def partition_keys(paths: Sequence[str], location: Location) -> list[dict[str, pa.Scalar]]:
    """For each file, its `key=value` folders. A key whose values are all numbers is numeric, unless known as text."""
    top = len(_table_root(location.root))
    found = [_keys(path[top:].rpartition("/")[0]) for path in paths]
    text = location.known_text.union(location.text.text if location.text else ())
    typed: list[dict[str, pa.Scalar]] = [{} for _ in paths]
    for key in dict.fromkeys(key for keys in found for key in keys):
        values = pa.array([keys.get(key) for keys in found], pa.string())
        for keys, scalars, value in zip(found, typed, values if key in text else _as_numbers(values), strict=True):
            if key in keys:
                scalars[key] = value
    return typed


def outer_keys(location: Location) -> set[str]:
    """Those of the folder that was named and just above it. They are the same in all its rows."""
    root = location.root
    return set(_keys(root[len(_table_root(root)) :]))


def _table_root(folder: str) -> str:
    parts = folder.split("/")
    while len(parts) > 1 and "=" in parts[-1]:
        parts.pop()
    return "/".join(parts)


def _keys(folders: str) -> dict[str, str | None]:
    return {
        unquote(key): None if value == _NULL_KEY else unquote(value)
        for key, equals, value in (folder.partition("=") for folder in folders.split("/"))
        if key and equals
    }


def _as_numbers(values: pa.Array) -> pa.Array:
    texts = values.drop_null().unique().to_pylist()
    for pattern, dtype in ((r"-?[0-9]{1,18}", pa.int64()), (r"-?[0-9]{1,15}(\.[0-9]+)?", pa.float64())):
        if all(re.fullmatch(pattern, text) for text in texts):
            return values.cast(dtype)
    return values


def _is_side_file(relative: str) -> bool:
    parts = relative.split("/")
    hidden = any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in parts)
    return hidden or parts[-1].lower().endswith(_SIDE_SUFFIXES) or parts[-1] in ("README", "LICENSE")


def _natural(path: str) -> list[tuple[str, int, str]]:
    return [(text, int(digits or -1), digits) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", path)]
