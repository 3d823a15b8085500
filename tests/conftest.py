import itertools
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import settings
from nights import Night
from selenium import webdriver
from threadpoolctl import threadpool_limits

from fitonce.jobs.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also the largest cases, and all repeats")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("thorough") and not config.getoption("thorough"):
            item.add_marker(pytest.mark.skip(reason="slow: run pytest --thorough"))


@pytest.fixture
def thorough(request):
    return request.config.getoption("thorough")


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Tests run side by side, and the references' BLAS threads would fight over the cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def night(tmp_path, monkeypatch):
    """A folder for specs, with job records of its own."""
    monkeypatch.setenv("FITONCE_HOME", str(tmp_path / "home"))
    with Night(tmp_path) as night:
        yield night


@pytest.fixture
def no_disk(monkeypatch):
    """The temporary folder has no room for a wide fit's copy of its rows."""
    monkeypatch.setattr("fitonce.pipeline.solvers.wide.spilled_rows.SMALL_ROOM", 0)
    monkeypatch.setattr("fitonce.pipeline.solvers.wide.spilled_rows.affordable_bytes", lambda written: 0)


@pytest.fixture
def deep_trees(monkeypatch):
    """Small data has its results joined as those of a long round are."""
    monkeypatch.setattr("fitonce.pipeline.run.tree._MOST_PARTS", 1)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in this process and in tmp_path. It gives the exit status, the output and the error output."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def parquet(tmp_path):
    """Write a pandas frame, a dict or an Arrow table under tmp_path, and return its path."""
    numbers = itertools.count()

    def write(table, name=None, rows=500, **options):
        path = tmp_path / (name or f"table{next(numbers)}.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        table = pa.Table.from_pandas(table, preserve_index=False) if hasattr(table, "iloc") else pa.table(table)
        pq.write_table(table, path, row_group_size=rows, **options)
        return path

    return write


@pytest.fixture
def zarr_group(tmp_path):
    """Write a pandas frame as a Zarr group with an array for each column, and return its path."""

    def write(frame, rows=500, zarr_format=3, name=None, **options):
        path = tmp_path / (name or f"table{zarr_format}.zarr")
        group = zarr.create_group(path, zarr_format=zarr_format)
        for key, column in frame.items():
            values = column.to_numpy()
            dtype = str if values.dtype == object else values.dtype
            config = {"write_empty_chunks": True}
            group.create_array(key, shape=values.shape, dtype=dtype, chunks=(rows,), config=config, **options)[:] = (
                values
            )
        return path

    return write


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs Debian's chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in ["headless", *quiet.split(), *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser
