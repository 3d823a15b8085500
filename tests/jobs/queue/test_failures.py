"""Real processes, killed and interrupted. What they leave must resume to the undisturbed result."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest
from cases import make_table
from nights import ENDLESS, THREADS, assert_same_fit, by_name, have_ended, states, until

import fitonce

FORMULA = "y ~ x*b + z + a + C(month)"
LOCAL = {"kind": "local", "workers": 2}


@pytest.fixture
def jobs(parquet):
    """Sorted rows and few kept, so that the result depends on every round, and on no row counted twice."""
    frame = make_table("poisson", 200_000).sort_values(["month", "x"])
    frame.loc[::1000, "z"] = None
    common = {"data": parquet(frame, rows=8000), "formula": FORMULA, "family": "poisson"}
    online = common | {"name": "online", "keep_rows": 1000, "passes": 2, "out": "{l2}.online", "grid.l2": [0, 50]}
    return [online, common | {"name": "batch", "solver": "batch", "out": "exact.batch"}]


def undisturbed(night, jobs):
    assert night.run(*jobs, name="calm.toml")["exit_status"] == 0
    models = {name: night.model(name) for name in ("0.online", "50.online", "exact.batch")}
    for name in models:
        (night.folder / name).unlink()
    return models


def workers_of(process):
    return [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]


def test_a_worker_killed_in_mid_pass_changes_nothing(night, jobs):
    expected = undisturbed(night, jobs)
    run = night.start("run", night.spec(*jobs, cluster=LOCAL, checkpoint_every=0.05))
    until(lambda: "Checkpoint" in night.log(2))
    for worker in (workers := workers_of(run)):
        assert "Done" not in night.log(2)
        worker.kill()
        time.sleep(0.3)
    assert len(workers) == 2
    assert run.wait(200) == 0
    for name, model in expected.items():
        assert_same_fit(night.model(name), model)
    assert night.model("0.online").bytes_read == expected["0.online"].bytes_read


def test_a_run_killed_at_random_moments_resumes_to_the_same_models(night, jobs, thorough):
    expected, chance, resumed, identifier = undisturbed(night, jobs), random.Random(0), 0, 1
    killed, lives = 0, 20 if thorough else 6
    work = fitonce.status(1)["seconds"]
    forks = multiprocessing.get_context("forkserver")  # Each life is a new process, spared the imports.
    forks.set_forkserver_preload(["fitonce.jobs.queue.api"])
    while killed < lives:
        # One life in ten has worker processes. The result may not depend on that either.
        spec = night.spec(*jobs, cluster=LOCAL if killed % 10 == 3 else THREADS, checkpoint_every=0.01)
        (run := forks.Process(target=fitonce.run, args=[spec])).start()
        identifier += 1
        assert identifier < 60, "the runs end before they can be killed"
        until(lambda: not run.is_alive() or any("Pass" in night.log(identifier, n) for n in range(3)))  # noqa: B023
        time.sleep(chance.uniform(0, work / 10))
        family = []
        with suppress(psutil.NoSuchProcess):
            family = workers_of(psutil.Process(run.pid))
        run.kill()  # The workers must go of their own accord.
        run.join()
        assert have_ended(family)
        killed += run.exitcode == -signal.SIGKILL
        record = fitonce.status(identifier)
        resumed += any("Resuming" in night.log(identifier, number) for number in range(3))
        assert set(states(record).values()) <= {"interrupted", "done", "skipped"}
        for name in (name for name in expected if (night.folder / name).exists()):
            assert_same_fit(night.model(name), expected[name])
            (night.folder / name).unlink()  # So that there is work for all lives.
    assert night.run(*jobs)["exit_status"] == 0
    for name, model in expected.items():
        assert_same_fit(night.model(name), model)
    assert resumed >= lives / 2
    assert not night.checkpoints()


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.thorough)])
def test_ctrl_c_leaves_a_checkpoint_and_no_process(night, parquet, number):
    job = {"data": parquet(make_table(rows=50_000)), "formula": FORMULA, "family": "binomial"} | ENDLESS
    cluster = LOCAL if number == signal.SIGINT else THREADS
    run = night.start("run", night.spec(job, job | {"after": "job1"}, cluster=cluster))
    until(lambda: "Pass 3" in night.log(1))
    family = run.children(recursive=True)
    os.killpg(run.pid, number)  # As a terminal does.
    assert run.wait(60) == 130
    assert have_ended(family)
    assert "Traceback" not in run.err.read_text()
    assert "interrupted" in run.out.read_text()
    again = by_name(night.run(job, bytes_read=1))["job1"]
    assert again["resumed"]
    assert again["passes"] >= 2
