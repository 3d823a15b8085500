"""A scheduler and workers started by Dask's own commands."""

import json
import os
import pickle
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from cases import make_table
from distributed import Client, Security
from nights import ENDLESS, assert_same_fit, by_name, states, stopped_clock, until

import fitonce
from fitonce.cluster.executor import BudgetedExecutor
from fitonce.jobs.queue.execution import Execution

FORMULA = "y ~ x + a"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@pytest.fixture
def bare(tmp_path):
    """The command and environment of a Python that has every package but fitonce."""
    (tmp_path / "packages").mkdir()
    for package in Path(np.__file__).parents[1].iterdir():
        if "fitonce" not in package.name:
            (tmp_path / "packages" / package.name).symlink_to(package)
    return [sys.executable, "-S"], os.environ | {"PYTHONPATH": str(tmp_path / "packages")}


def dask(night, role, *flags, python=None):
    command, environment = python or (
        [sys.executable],
        {k: v for k, v in os.environ.items() if k not in THREAD_VARIABLES},
    )
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    own = ["--port", 0] if role == "scheduler" else ["--no-nanny", "--local-directory", night.folder]
    return night.spawn(
        *command, "-m", "dask", role, *common, *own, "--scheduler-file", "at.json", *flags, env=environment
    )


def address_of(night):
    file = night.folder / "at.json"
    return json.loads(until(lambda: file.exists() and file.read_text().rstrip().endswith("}") and file.read_text()))[
        "address"
    ]


@contextmanager
def watching(night, workers, **options):
    with Client(address_of(night), set_as_default=False, **options) as client:
        client.wait_for_workers(workers, timeout=120)
        yield client


def test_a_scheduler_needs_no_fitonce_but_a_worker_without_it_is_named(night, parquet, bare):
    job = {"data": parquet(make_table()), "formula": FORMULA}
    dask(night, "scheduler", python=bare), dask(night, "worker")
    cluster = {"address": address_of(night)}
    assert night.run(job, cluster=cluster)["exit_status"] == 0
    dask(night, "worker", "--name", "bare", python=bare)
    with watching(night, 2) as client:
        (name,) = [address for address, facts in client.scheduler_info()["workers"].items() if facts["name"] == "bare"]
        tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        with pytest.raises(fitonce.ClusterError, match=f"Worker {name} lacks fitonce"):
            night.run(job | {"seed": 1}, cluster=cluster)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == tasks
    assert states(fitonce.status(2)) == {"job1": "failed"}


def test_tls_admits_the_holder_of_a_certificate_and_nobody_else(night, parquet):
    keys = Security.temporary()
    for name, text in (("ca.pem", keys.tls_ca_file), ("key.pem", keys.tls_client_key)):
        (night.folder / name).write_text(text)
    flags = ["--tls-ca-file", "ca.pem", "--tls-cert", "ca.pem", "--tls-key", "key.pem", "--protocol", "tls"]
    dask(night, "scheduler", *flags), dask(night, "worker", *flags)
    job, cluster = {"data": parquet(make_table()), "formula": FORMULA, "out": "m"}, {"address": address_of(night)}
    assert cluster["address"].startswith("tls://")
    with pytest.raises(fitonce.ClusterError, match="TLS needs"):
        night.run(job, cluster=cluster)
    night.run(job, cluster=cluster | {"tls_ca_file": "ca.pem", "tls_cert": "ca.pem", "tls_key": "key.pem"})
    assert_same_fit(night.model("m"), fitonce.fit(job["data"], FORMULA))


@pytest.mark.thorough
def test_5000_files_are_few_tasks_in_flight_that_carry_paths_and_no_data(night):
    table = pa.Table.from_pandas(make_table(rows=1_000_000)[["y", "x", "z"]])
    (data := night.folder / "many").mkdir()
    for number in range(5000):
        pq.write_table(table.slice(200 * number, 200), data / f"{number}.parquet")
    dask(night, "scheduler"), dask(night, "worker", "--nthreads", 4)

    def count(dask_scheduler):
        from distributed import SchedulerPlugin

        class Counting(SchedulerPlugin):
            def transition(self, key, start, finish, *_, **__):
                if finish == "processing":
                    running = sum(task.state in ("processing", "queued") for task in dask_scheduler.tasks.values())
                    sent = len(pickle.dumps(dask_scheduler.tasks[key].run_spec))
                    dask_scheduler.counted.append((running, len(dask_scheduler.tasks), sent))

        dask_scheduler.counted = []
        dask_scheduler.add_plugin(Counting(), name="counting")

    with watching(night, 1) as client:
        client.run_on_scheduler(count)
        job = {"data": data, "formula": "y ~ .", "family": "binomial", "keep_rows": 5000, "passes": 1, "out": "m"}
        night.run(job, cluster={"address": address_of(night)}, cores=2)
        running, held, sent = np.array(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.counted)).T
    assert night.model("m").rows == 1_000_000
    assert len(running) < 500
    assert running.max() <= 2
    assert held.max() <= 10
    assert sent.sum() < table.nbytes / 10


@pytest.mark.skipif(not psutil.LINUX, reason="needs the CPU time of each thread")
def test_four_jobs_on_four_cores_leave_the_pools_of_blas_arrow_and_zarr_idle(night, parquet):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": random.integers(0, 400, 8000), "x": random.normal(size=8000)})
    frame["y"] = random.poisson(np.exp(0.3 * frame.x + 1))
    common = {"formula": "y ~ x + C(g)", "family": "poisson", "keep_rows": 2000, "l2": 1}
    sources = [parquet(frame, rows=1000), night.folder / "by-column.zarr"]
    arrays = {"y": frame.y.to_numpy(), "g": frame.g.to_numpy(), "x": random.normal(size=(8000, 12))}
    for name, values in arrays.items():
        zarr.open_group(sources[1]).create_array(name, data=values, chunks=(1000, 1)[: values.ndim])
    jobs = [
        common | {"data": data, "solver": solver, "passes": passes}
        for data in sources
        for solver, passes in (("online", 1), ("batch", "auto"))
    ]
    dask(night, "scheduler"), dask(night, "worker", "--nthreads", 8)

    def count_zarr_reads():
        import asyncio

        from zarr.storage import LocalStore

        get, LocalStore.at_once = LocalStore.get, [0]

        async def counted(*arguments, **options):
            LocalStore.at_once.append(LocalStore.at_once[-1] + 1)
            try:
                await asyncio.sleep(0)
                return await get(*arguments, **options)
            finally:
                LocalStore.at_once.append(LocalStore.at_once[-1] - 1)

        LocalStore.get = counted

    def seconds_of_threads():
        """Python's own, and those that libraries started."""
        import threading
        import time

        import psutil

        ours = {thread.native_id for thread in threading.enumerate()}
        # Linux's CPU clock of each thread. What psutil gives is counted in ticks, each a fiftieth of the whole.
        times = [(thread.id in ours, time.clock_gettime(~thread.id << 3 | 6)) for thread in psutil.Process().threads()]
        return [sum(seconds for is_ours, seconds in times if is_ours == side) for side in (True, False)]

    with watching(night, 1) as client:
        cluster = {"address": address_of(night)}
        night.run({"data": sources[0], "formula": "y ~ x"}, cluster=cluster, name="first.toml")  # Loads the libraries.
        client.run(count_zarr_reads)
        (before,) = client.run(seconds_of_threads).values()
        record = night.run(*jobs, cluster=cluster, cores=4)
        (after,) = client.run(seconds_of_threads).values()
        (zarr_reads,) = client.run(lambda: max(__import__("zarr").storage.LocalStore.at_once)).values()
    assert set(states(record).values()) == {"done"}
    own, foreign = np.subtract(after, before)
    assert foreign < 0.03 * own
    assert 1 <= zarr_reads <= 4


def test_a_lost_scheduler_ends_the_run_with_a_checkpoint(night, parquet):
    scheduler, _ = dask(night, "scheduler"), dask(night, "worker")
    job = {"data": parquet(make_table(rows=20_000)), "formula": FORMULA, "family": "binomial"} | ENDLESS
    until(lambda: "Register worker" in scheduler.err.read_text())
    run = night.start("run", night.spec(job, cluster={"address": address_of(night), "wait": "5s"}))
    until(lambda: "Pass 2" in night.log(1))
    scheduler.kill()
    assert run.wait(120) == 2
    assert "Error: The cluster was lost" in run.err.read_text()
    assert "Traceback" not in run.err.read_text()
    assert by_name(fitonce.status(1))["job1"]["state"] == "failed"
    assert night.checkpoints()


def test_time_ends_a_fit_with_its_best_model_even_if_no_worker_is_left(night, parquet, monkeypatch):
    _, worker = dask(night, "scheduler"), dask(night, "worker")
    job = {"data": parquet(make_table(rows=20_000)), "formula": FORMULA, "family": "binomial", "out": "m"} | ENDLESS
    clock, pass_began, cancel_overdue = (
        stopped_clock(monkeypatch),
        Execution.pass_began,
        BudgetedExecutor.cancel_overdue,
    )

    def begin(work, number, *facts):
        pass_began(work, number, *facts)
        if number == 2:
            worker.kill()
            worker.wait()

    def wait(executor):
        clock.now += 600 * (worker.poll() is not None)
        cancel_overdue(executor)

    monkeypatch.setattr(Execution, "pass_began", begin)
    monkeypatch.setattr(BudgetedExecutor, "cancel_overdue", wait)
    assert night.run(job, cluster={"address": address_of(night), "wait": "1h"}, time="1h")["exit_status"] == 3
    assert night.model("m").partial
