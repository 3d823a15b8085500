"""Reads are counted below fitonce, by the file system and the store that serve them."""

from collections import Counter

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from cases import make_table
from fsspec.implementations.local import LocalFileOpener, LocalFileSystem
from zarr.storage import LocalStore

import fitonce

FORMULA = "y ~ x + a"


@pytest.fixture
def times_read():
    """For each file opened as counted://, how often each of its bytes was read."""
    counts = {}

    class CountedFile(LocalFileOpener):
        def read(self, size=-1):
            start = self.tell()
            data = super().read(size)
            counts.setdefault(self.path, np.zeros(self.size, int))[start : start + len(data)] += 1
            return data

    class CountedFileSystem(LocalFileSystem):
        protocol = "counted"
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("counted://"))

        def _open(self, path, mode="rb", **_):
            return CountedFile(path, mode, fs=self)

    fsspec.register_implementation("counted", CountedFileSystem, clobber=True)
    return counts


def once_each(path):
    """1 for the bytes of the used columns and of the footer, 0 for all others."""
    footer, expected = pq.read_metadata(path), np.zeros(path.stat().st_size, int)
    expected[-footer.serialized_size - 8 :] = 1
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            start = column.dictionary_page_offset or column.data_page_offset
            expected[start : start + column.total_compressed_size] = column.path_in_schema in ("y", "x", "a")
    return expected


@pytest.mark.parametrize("group_rows", [100, 7000, 60_000])
def test_one_pass_reads_each_used_byte_of_parquet_once(parquet, tmp_path, times_read, group_rows):
    paths = [
        parquet(make_table(rows=60_000, seed=seed), f"d/{seed}.parquet", group_rows, data_page_size=20_000)
        for seed in range(2)
    ]
    model = fitonce.fit(f"counted://{tmp_path}/d", FORMULA, family="binomial", passes=1, keep_rows=2000)
    assert model.rows == 120_000
    for path in paths:
        np.testing.assert_array_equal(times_read[str(path)], once_each(path))
    footers = sum(pq.read_metadata(path).serialized_size + 8 for path in paths)
    assert model.bytes_read == sum(map(np.sum, times_read.values())) - footers


def test_the_batch_solver_reads_each_used_byte_once_a_pass(parquet, times_read):
    path = parquet(make_table())
    model = fitonce.fit(f"counted://{path}", FORMULA, family="binomial", solver="batch")
    data = slice(0, -pq.read_metadata(path).serialized_size - 8)
    assert model.passes > 2
    np.testing.assert_array_equal(times_read[str(path)][data], model.passes * once_each(path)[data])


def test_one_pass_reads_each_used_chunk_of_zarr_once(zarr_group, monkeypatch):
    path, keys, get = zarr_group(make_table(rows=20_000), rows=1000), Counter(), LocalStore.get

    async def counted(store, key, *arguments, **options):
        keys[key] += 1
        return await get(store, key, *arguments, **options)

    monkeypatch.setattr(LocalStore, "get", counted)
    model = fitonce.fit(path, FORMULA, family="binomial", passes=1, keep_rows=1000)
    used = [f"{name}/c/{chunk}" for name in "yxa" for chunk in range(20)]
    assert {key: count for key, count in keys.items() if "/c/" in key} == dict.fromkeys(used, 1)
    assert model.bytes_read == sum((path / key).stat().st_size for key in used)
