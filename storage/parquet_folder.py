"""Which files of a folder make up a table, and the columns that their paths hold."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa

from fitonce.storage.errors import InputError
from fitonce.storage.location import Location, Stamp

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
    _refuse_logged_table(location, list(files))
    paths = sorted((path for path in files if not _is_side_file(path[len(root) :])), key=_natural)
    if not paths:  # Notes beside other data, but on their own the data.
        texts = (path for path in files if path.lower().endswith(".txt") and not _is_side_file(path[len(root) : -4]))
        paths = sorted(texts, key=_natural)
    if not paths:
        raise InputError(f"{location.name} holds no Parquet file and no text file, and is not a Zarr store.")
    return {path: files[path] for path in paths}


def partition_keys(paths: Sequence[str], root: str) -> list[dict[str, pa.Scalar]]:
    """For each file, its `key=value` folders below the root. A key whose values are all numbers is numeric."""
    found = [
        {
            unquote(key): None if value == _NULL_KEY else unquote(value)
            for key, equals, value in (folder.partition("=") for folder in path[len(root) :].split("/")[:-1])
            if key and equals
        }
        for path in paths
    ]
    typed: list[dict[str, pa.Scalar]] = [{} for _ in paths]
    for key in dict.fromkeys(key for keys in found for key in keys):
        values = _as_numbers(pa.array([keys.get(key) for keys in found], pa.string()))
        for keys, scalars, value in zip(found, typed, values, strict=True):
            if key in keys:
                scalars[key] = value
    return typed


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


def _refuse_logged_table(location: Location, paths: Sequence[str]) -> None:
    """A table with a log keeps the files of deleted rows, so reading its folder would count them."""
    root, filesystem = location.root, location.filesystem
    table_root = re.sub(r"(/[^/]*=[^/]*)+$", "", root)
    if filesystem.exists(f"{table_root}/_delta_log") or any("/_delta_log/" in path for path in paths):
        system = "a Delta Lake"
    elif any(re.search(r"/metadata/[^/]*metadata\.json", path) for path in paths) or filesystem.glob(
        f"{table_root.removesuffix('/data')}/metadata/*metadata.json*"
    ):
        system = "an Iceberg"
    else:
        return
    raise InputError(
        f"{location.name} is {system} table, whose Parquet files can hold deleted rows. "
        "Export the current snapshot to plain Parquet first."
    )


def _natural(path: str) -> list[tuple[str, int, str]]:
    return [(text, int(digits or -1), digits) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", path)]
