"""The workers read the footers of many files, and planning comes to what it does without them."""

import os
import re
import runpy
import shutil
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from lakes import Delta, Iceberg, day
from nights import by_name, states, until

import fitonce
from fitonce.cluster.errors import ClusterError
from fitonce.jobs import budgeting
from fitonce.jobs.job import Job
from fitonce.jobs.options import Options
from fitonce.jobs.queue import session
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.home import Home
from fitonce.jobs.queue.records import Submission
from fitonce.jobs.queue.spec import load_spec
from fitonce.jobs.queue.submitting import record
from fitonce.pipeline.model import scoring
from fitonce.storage.files import spreading
from fitonce.storage.files.location import Location
from fitonce.storage.files.spreading import MANY_FILES

FILES, ROWS = 24, 60
NOWHERE = "tcp://127.0.0.1:1"  # No test connects to it.


@pytest.fixture(scope="module")
def client():
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **quiet) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def _three_files_are_many(monkeypatch):
    monkeypatch.setattr(spreading, "MANY_FILES", 3)
    monkeypatch.setattr(spreading, "_LEAST_BATCH", 2)
    monkeypatch.setattr(scoring, "_TASK_ROWS", 500)  # The rows of a single task would be read by this process.


@pytest.fixture
def opened(monkeypatch):
    """The files that this process opens."""
    paths, open_file = [], pa.OSFile
    monkeypatch.setattr(pa, "OSFile", lambda path, *mode: paths.append(path) or open_file(path, *mode))
    return paths


@pytest.fixture
def no_cluster(monkeypatch):
    def refuse(*_):
        raise ClusterError("A cluster was asked for.")

    monkeypatch.setattr(budgeting, "open_pool", refuse)
    monkeypatch.setattr(session, "open_pool", refuse)


@pytest.fixture
def folder(tmp_path):
    """Its files differ in their partitions, row groups, types and letter case."""
    random = np.random.default_rng(0)
    for number in range(FILES):
        x = random.normal(size=ROWS).astype(np.float32 if number % 5 else np.float64)
        columns = {"id": number * ROWS + np.arange(ROWS), "X" if number == 7 else "x": x}
        columns |= {"y": x + random.normal(size=ROWS), "tags": [["a", "b"][: 1 + row % 2] for row in range(ROWS)]}
        columns["size"] = pd.Categorical(random.choice(["S", "M", "L"], ROWS), ["S", "M", "L"], ordered=True)
        (path := tmp_path / f"data/day={number % 3}/{number}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, row_group_size=10 + number)
    return tmp_path / "data"


def test_the_chunks_are_those_of_a_plan_without_workers(client, folder, opened):
    def planned(cluster):
        options = Options(cluster=cluster)
        with budgeting.cluster_at_hand(options):
            source = Job(folder, "y ~ x", options).source
            found = source.chunks(["y", "x", "tags", "day"]), source.order("size"), source.null_counts()
        chunks = [(each.file, each.first_row, each.rows, each.memory, each.columns) for each in found[0]]
        return chunks, *found[1:], dict(source.columns), source.is_category("size")

    there = planned(client)
    assert not opened
    assert there == planned(None)
    assert len(set(opened)) == FILES
    assert sum(rows for _, _, rows, *_ in there[0]) == FILES * ROWS
    assert there[1] == ("S", "M", "L")


def test_a_condition_skips_row_groups_by_what_the_workers_found(client, folder, opened):
    there = fitonce.fit(folder, "y ~ x", where="id >= 700 & day < 2", cluster=client)
    assert not opened
    here = fitonce.fit(folder, "y ~ x", where="id >= 700 & day < 2")
    assert (there.coefficients, there.bytes_read) == (here.coefficients, here.bytes_read)
    assert there.rows == sum(row >= 700 and row // ROWS % 3 < 2 for row in range(FILES * ROWS))
    assert there.bytes_read < fitonce.fit(folder, "y ~ x + id").bytes_read / 2


@pytest.mark.parametrize(
    "command",
    [
        ["fit", "data", "y ~ x"],
        ["compare", "data", "y ~ x"],
        ["predict", "m", "data", "--out", "p.parquet"],
        ["evaluate", "m", "data"],
        ["effects", "m", "data"],
        ["table", "m", "--data", "data"],
        ["convert", "data", "c.parquet"],
    ],
    ids=lambda command: command[0],
)
def test_commands_join_their_cluster_once_and_open_no_more_than_a_sample(
    client, folder, run, opened, monkeypatch, command
):
    fitonce.fit(folder, "y ~ x").save(folder.parent / "m")
    pools, open_pool = [], budgeting.open_pool
    monkeypatch.setattr(budgeting, "open_pool", lambda settings: pools.append(settings) or open_pool(settings))
    opened.clear()
    assert run(*command, "--cluster", client.scheduler.address)[0] == 0
    assert [settings.kind for settings in pools].count("address") == 1
    assert len({path for path in opened if "day=" in str(path)}) < FILES / 2


def test_the_first_damaged_file_is_named_as_without_workers(client, folder):
    for number in (9, 21):
        (folder / f"day=0/{number}.parquet").write_bytes(b"PAR1 and no more")
    for cluster in (client, None):
        with pytest.raises(fitonce.InputError, match=f"^{re.escape(str(folder))}/day=0/9.parquet is cut short"):
            fitonce.fit(folder, "y ~ x", cluster=cluster)


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs a path that differs from process to process")
def test_workers_that_cannot_see_the_files_are_blamed_and_not_the_files(client, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    with pytest.raises(ClusterError, match=r"A worker cannot read.*day=0/0\.parquet.*same path"):
        fitonce.fit("/proc/self/cwd/data", "y ~ x", cluster=client)


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_table_s_footers_are_read_there_too(client, tmp_path, opened, kind):
    lake = kind(tmp_path / "sales")
    for number in range(5):
        lake.append(day(number))
    lake.mark([0, 1000, 1002])
    files = sorted(map(str, lake.files()))
    there = fitonce.fit(lake, "y ~ x", where="id < 4000", cluster=client)
    assert not set(opened).intersection(files)
    assert there.coefficients == fitonce.fit(lake, "y ~ x", where="id < 4000").coefficients
    assert there.rows == 4 * 200 - 3
    os.remove(files[2])
    with pytest.raises(fitonce.InputError, match=f"{re.escape(files[2])}.*A vacuum"):
        fitonce.fit(lake, "y ~ x", cluster=client)


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed` on the PATH, as an S3 server")
def test_a_submitted_job_and_a_lone_fit_of_many_files_on_s3(night, parquet):
    s3 = runpy.run_path(str(Path(__file__).with_name("test_s3.py")))
    for number in range(MANY_FILES):
        many = parquet(day(number, 20), f"many/{number}.parquet").parent
    environment = s3["start_s3"](night, [], "127.0.0.1")
    until(lambda: night.spawn(sys.executable, "-c", s3["UPLOAD"], many, env=environment).wait() == 0)
    job, workers = {"data": "s3://bucket/many", "formula": "y ~ x", "out": "spec"}, {"kind": "local", "workers": 1}
    lone = "fit", job["data"], "y ~ x", "--out", "lone", "--cluster", "local", "--workers", 1
    for command in (lone, ("submit", night.spec(job, cluster=workers))):
        status, out, err = night.call(*command, env=environment)
        assert status == 0, out + err
    until((night.folder / "spec").exists)
    expected = fitonce.fit(many, "y ~ x").coefficients
    assert night.model("lone").coefficients == night.model("spec").coefficients == expected


def test_few_files_ask_for_no_cluster_before_the_formula_is_checked(folder, no_cluster):
    with pytest.raises(fitonce.InputError, match="absent"):
        fitonce.fit(folder / "day=0/0.parquet", "y ~ absent", cluster=NOWHERE)
    with pytest.raises(ClusterError, match="was asked for"):
        fitonce.fit(folder, "y ~ absent", cluster=NOWHERE)


def test_a_spec_plans_within_its_budget_and_lists_its_data_once(client, folder, night, opened, monkeypatch):
    expected = fitonce.fit(folder, "y ~ x", where="id >= 700")
    expected.save(night.folder / "old")
    fit = {"data": folder, "formula": "y ~ x", "where": "id >= 700"}
    jobs = [fit | {"name": "a", "out": "a"}, fit | {"name": "b", "l2": 1}]
    jobs += [{"name": "p", "kind": "predict", "model": "old", "data": folder, "out": "p.parquet"}]
    jobs += [{"name": "e", "kind": "evaluate", "model": "old", "data": folder}]
    listings, files = Counter(), Location.files
    monkeypatch.setattr(Location, "files", lambda self: listings.update([self.path]) or files(self))
    opened.clear()
    found = fitonce.run(night.spec(*jobs, cores=1, bytes_read="1GB"), cluster=client)
    assert set(states(found).values()) == {"done"}
    assert not [path for path in opened if "day=" in str(path)]
    assert night.model("a").coefficients == expected.coefficients
    assert by_name(found)["a"]["used"]["peak_cores"] == 1
    # To plan the fits, and the saved model's jobs. Then for changes: as each of three scans begins, and each fit ends.
    assert listings[str(folder)] == 2 + 3 + 2


def test_a_damaged_file_refuses_its_job_and_leaves_the_core_to_the_others(client, folder, night):
    broken = shutil.copytree(folder, folder.parent / "broken")
    (broken / "day=1/4.parquet").write_bytes(b"PAR1 and no more")
    jobs = [{"name": data.name, "data": data, "formula": "y ~ x"} for data in (broken, folder)]
    found = fitonce.run(night.spec(*jobs, cores=1), cluster=client)
    assert states(found) == {"broken": "refused", "data": "done"}
    assert "day=1/4.parquet is cut short" in by_name(found)["broken"]["note"]


def test_a_dry_run_and_the_checks_of_submit_need_no_workers(folder, night, no_cluster):
    jobs = [{"name": name, "data": folder, "formula": f"y ~ {name}"} for name in ("x", "absent")]
    path = night.spec(*jobs, cluster={"kind": "address", "address": NOWHERE})
    assert [job["action"] for job in fitonce.run(path, dry_run=True)["jobs"]] == ["run", "refuse"]
    spec, home = load_spec(path), Home()
    home.prepare()
    runner, place = session.new_runner(home, Capacity(spec.budget, spec.cluster), print, 1e9), home.new_folder()
    runner.take(place, record(place, spec, is_queued=True), ExitStack())
    assert [job.state for job in Submission.read(place.record).jobs] == ["waiting", "refused"]
    runner.leave("interrupted", "")
