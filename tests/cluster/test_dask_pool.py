"""Real schedulers and worker processes, all started here, on loopback."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter

import pytest
from cases import make_table
from distributed import Client, LocalCluster, get_task_stream
from nights import until
from reference import exact_fit

import fitonce
from fitonce.cluster import joined
from fitonce.cluster.dask_pool import _Task
from fitonce.cluster.deployment import Deployment
from fitonce.cluster.executor import BudgetedExecutor
from fitonce.cluster.share import sole_share
from fitonce.cluster.starting import open_pool
from fitonce.pipeline.inference.estimate import measure_gap
from fitonce.pipeline.run.scan import InTurn
from fitonce.pipeline.run.tree import Tree

FORMULA = "y ~ x*b + a + C(month)"


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("solver", ["online", "stochastic"])
@pytest.mark.thorough
def test_a_stream_and_a_loss_that_workers_cannot_import_give_what_they_give_on_threads(address, solver):
    frame, loss = make_table("gaussian", 40_000), fitonce.Loss(lambda y, eta: ((eta - y) ** 2, 2 * (eta - y), 2.0))
    options = {"family": loss, "solver": solver, "keep_rows": 1000}
    there, here = (fitonce.fit(iter([frame]), FORMULA, cluster=cluster, **options) for cluster in (address, None))
    assert there.coefficients == pytest.approx(here.coefficients, rel=1e-9)


@pytest.mark.parametrize("kind", [pytest.param("parquet", marks=pytest.mark.thorough), "zarr", "table"])
def test_both_solvers_give_on_a_running_cluster_what_they_give_on_threads(address, parquet, zarr_group, kind):
    frame = make_table("gamma", 20_000).sort_values("month")
    data = {"parquet": parquet, "zarr": zarr_group, "table": lambda frame: frame}[kind](frame)
    both = fitonce.compare(data, FORMULA, family="gamma", keep_rows=1000, cluster=address)
    assert both.where.startswith("2 Dask worker")
    assert exact_fit(frame, FORMULA, "gamma").gap(both.batch) < 1e-9
    assert (
        measure_gap(both.online.estimate, fitonce.fit(data, FORMULA, family="gamma", keep_rows=1000).estimate) < 1e-12
    )


def test_a_fault_found_on_a_worker_is_the_same_error(address, parquet):
    with pytest.raises(fitonce.InputError, match=r"x is -\S+ in row"):
        fitonce.fit(parquet(make_table()), "x ~ z", family="poisson", solver="batch", cluster=address)


def test_a_worker_that_cannot_see_the_data_is_named(address):
    make_table().to_parquet("memory://only-here.parquet")
    with pytest.raises(fitonce.ClusterError, match=r"Worker tcp://127.0.0.1:\d+ cannot see /only-here.parquet"):
        fitonce.fit("memory://only-here.parquet", FORMULA, cluster=address)


def test_a_worker_with_another_version_is_named(address, tmp_path):
    (tmp_path / "fitonce-0.0.1.dist-info").mkdir()
    (tmp_path / "fitonce-0.0.1.dist-info/METADATA").write_text("Name: fitonce\nVersion: 0.0.1\n")
    with Client(address, set_as_default=False) as client:
        worker = min(client.nthreads())
        client.run(lambda path: __import__("sys").path.insert(0, path), str(tmp_path), workers=[worker])
        try:
            with pytest.raises(fitonce.ClusterError, match=f"Worker {worker} has fitonce 0.0.1"):
                fitonce.fit(make_table(), FORMULA, cluster=address)
        finally:
            client.run(lambda path: __import__("sys").path.remove(path), str(tmp_path), workers=[worker])


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_a_scheduler_that_is_not_there_is_an_error_and_leaves_no_client_running(monkeypatch, scheme):
    monkeypatch.setattr(joined, "_CONNECT_SECONDS", 1)
    before = set(threading.enumerate())
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(fitonce.ClusterError, match="Cannot reach a Dask scheduler") as caught:
            fitonce.fit(make_table(), FORMULA, cluster=f"{scheme}://127.0.0.1:{reserved.getsockname()[1]}")
    assert caught.value.__cause__  # It keeps the client alive, so the garbage collector has closed nothing.
    assert until(lambda: "IO loop" not in {thread.name for thread in set(threading.enumerate()) - before})


@pytest.mark.thorough
def test_a_script_can_start_one_local_cluster_after_another():
    opening = "with open_pool(Deployment(kind='local', workers=1)) as pool: print(pool.cores())"
    imports = "from fitonce.cluster.deployment import Deployment; from fitonce.cluster.starting import open_pool"
    script = f"{imports}\n{opening}\n{opening}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "2"], done.stderr


@pytest.mark.parametrize("shuffle", [False, True])
def test_workers_convert_to_the_same_file_as_threads(address, parquet, tmp_path, shuffle):
    data = parquet(make_table("poisson"))
    for name, cluster in (("threads.parquet", None), ("workers.parquet", address)):
        fitonce.convert(data, tmp_path / name, shuffle=shuffle, cluster=cluster)
    assert (tmp_path / "workers.parquet").read_bytes() == (tmp_path / "threads.parquet").read_bytes()


@pytest.mark.parametrize("solver", ["online", "batch"])
def test_workers_join_the_results_of_a_long_round_to_the_bits_of_threads(
    address, parquet, deep_trees, monkeypatch, solver
):
    options = {"data": parquet(make_table("poisson", 20_000), rows=200), "formula": FORMULA, "family": "poisson"}
    options |= {"solver": solver, "keep_rows": 1000}
    here, fetched, fetch = fitonce.fit(**options), [], _Task.result
    monkeypatch.setattr(_Task, "result", lambda task: fetched.append(task) or fetch(task))
    with Client(address, set_as_default=False) as client, get_task_stream(client) as stream:
        there = fitonce.fit(**options, cluster=address)
    ran = Counter(task["key"].rpartition("-")[0] for task in stream.data)
    assert (there.coefficients, there.deviance) == (here.coefficients, here.deviance)
    assert ran["join"] > 0
    assert len(fetched) < ran["run_task"] / 2


def lose_connection(client):
    client.loop.add_callback(client.scheduler_comm.comm.abort)


def lose_a_worker(client):
    """One that holds results."""
    held = client.has_what()
    worker = max(held, key=lambda worker: len(held[worker]))
    os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)


@pytest.mark.parametrize(("loss", "at"), [(lose_connection, (2, 4)), (lose_a_worker, (4,))])
def test_a_tree_whose_parts_are_lost_is_made_again(address, monkeypatch, loss, at):
    def join(executor, *arguments, join=BudgetedExecutor._join):
        if next(joins) in at:  # The fifth is the first of the second level.
            loss(client)
        return join(executor, *arguments)

    joins, arguments = itertools.count(), (pow, 2, range(40), None, Tree(tuple, 2))
    monkeypatch.setattr(BudgetedExecutor, "_join", join)
    with (
        Client(address, set_as_default=False) as client,
        open_pool(Deployment(kind="client", client=client)) as pool,
        sole_share(pool) as share,
    ):
        assert list(share.executor().map(*arguments)) == list(InTurn().map(*arguments))
        until(lambda: not any(client.has_what().values()))
