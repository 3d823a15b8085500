"""Files that change between the opening of a source and the reading of its chunks."""

import os
import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from serving import serving

import fitonce
from fitonce import InputError
from fitonce.storage.formats import open_source
from fitonce.storage.parquet.chunk import ParquetChunk
from fitonce.storage.source import Meter

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

FRAME = pd.DataFrame({"x": np.arange(2000.0), "y": np.arange(2000.0) % 7})


def aged(path):
    """So that a later writing has another time, however coarse the clock."""
    for file in [path, *path.rglob("*")]:
        os.utime(file, (1e9, 1e9))
    return path


def values(chunk):
    return [value for batch in chunk.read(1000, Meter()) for value in batch.columns["y"].to_pylist()]


@pytest.fixture
def write(parquet, zarr_group, tmp_path):
    """Uncompressed, so that other values take the same bytes."""

    def call(form, frame):
        if form == "parquet":
            return parquet(frame, "d.parquet", compression="none", use_dictionary=False)
        shutil.rmtree(tmp_path / "d.zarr", ignore_errors=True)
        store = zarr_group(frame, name="d.zarr", compressors=None)
        return Path(shutil.make_archive(store, "zip", store)) if form == "zip" else store

    return call


@pytest.mark.parametrize("new", [FRAME.assign(y=6 - FRAME.y), FRAME[:700]], ids=["as long", "shorter"])
@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("form", ["parquet", "zarr", "zip"])
def test_a_replaced_file_is_named(write, tmp_path, form, is_remote, new):
    path = aged(write(form, FRAME))
    if form == "zarr":
        zarr.consolidate_metadata(path, zarr_format=3)
    with serving(tmp_path) as url:
        first, *_, last = open_source(f"{url}/{path.name}" if is_remote else path).chunks(["y"])
        assert values(first) == list(FRAME.y[:500])
        write(form, new)
        with pytest.raises(InputError, match=rf"{path.name} changed while it was read"):
            values(last)


def test_values_that_are_written_into_a_store_are_noticed_and_other_arrays_are_free(write):
    path = aged(write("zarr", FRAME))
    last = open_source(path).chunks(["y"])[-1]
    zarr.open_group(path)["x"][-1] = 0
    assert values(last) == list(FRAME.y[1500:])
    zarr.open_group(path)["y"][-1] = 99
    with pytest.raises(InputError, match=r"d\.zarr changed"):
        values(last)


@pytest.mark.parametrize("command", ["fit", "update", "predict", "evaluate", "convert"])
def test_no_command_blends_two_versions_of_a_file(write, tmp_path, monkeypatch, command):
    model = fitonce.fit(FRAME, "y ~ x", state=tmp_path / "state")
    path, read = aged(write("parquet", FRAME)), ParquetChunk.read
    other = shutil.copy(path, tmp_path / "other")

    def read_and_replace(chunk, *arguments):
        yield from read(chunk, *arguments)
        os.replace(shutil.copy(other, tmp_path / str(chunk.first_row)), path)

    monkeypatch.setattr(ParquetChunk, "read", read_and_replace)
    commands = {
        "fit": lambda: fitonce.fit(path, "y ~ x", threads=1),
        "update": lambda: fitonce.update(tmp_path / "state", path, threads=1),
        "predict": lambda: model.predict(path),
        "evaluate": lambda: model.evaluate(path),
        "convert": lambda: fitonce.convert(path, tmp_path / "out", threads=1),
    }
    with pytest.raises(InputError, match=r"d\.parquet changed"):
        commands[command]()


def test_another_machine_may_read_its_own_copy_until_that_is_written_to(write, monkeypatch):
    path = write("parquet", FRAME)
    snapshot = open_source(path).chunks(["y"])[0].source.snapshot
    aged(path)
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    with replace(snapshot, taken=time.time() + 60).unchanged("the copy"):
        pass
    with pytest.raises(InputError, match="the copy changed"), replace(snapshot, taken=1e9).unchanged("the copy"):
        pass
