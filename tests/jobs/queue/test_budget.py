"""The budget holds. A web server counts what is read of its files, and knows nothing of the ledger."""

import json
import random
import re
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import zarr
from cases import make_table
from nights import ENDLESS, THREADS, assert_same_fit, by_name, states, until
from serving import Bucket, serving

import fitonce
from fitonce.jobs.cli import main

FRAME = make_table(rows=12_000)
FORMULA = "y ~ x + a"
BINOMIAL = {"family": "binomial", "keep_rows": 1000}
JOBS = [
    BINOMIAL | {"formula": FORMULA},
    BINOMIAL | {"formula": "y ~ bs(x, df=4) + z + b", "passes": 2},
    BINOMIAL | {"formula": FORMULA, "solver": "batch"},
    BINOMIAL | {"formula": "y ~ x + z", "solver": "stochastic", "passes": 2},
    BINOMIAL | {"formula": "y ~ x + a + b", "l2": 1, "curvature": "diagonal", "passes": 2},
    BINOMIAL | {"formula": FORMULA, "kind": "compare"},
    BINOMIAL | {"formula": "y ~ x", "by": "b"},
    BINOMIAL | {"formula": FORMULA, "holdout": 0.2},
    {"formula": "z ~ x | a"},
    {"formula": "c(z, y) ~ x"},
    {"formula": "a ~ x", "family": "multinomial"},
    {"formula": "y ~ x + z", "family": "tanh-unit", "keep_rows": 1000},
    {"kind": "predict", "model": "known"},
    {"kind": "evaluate", "model": "known"},
]


@pytest.fixture
def server(night, parquet, zarr_group):
    """`sent` has the size of each answer that held values. Footers and other metadata are left out."""
    path, sent = parquet(FRAME, "d.parquet", rows=1000), []
    zarr_group(FRAME, rows=1000, name="d.zarr")
    fitonce.fit(path, FORMULA, family="binomial").save(night.folder / "known")
    footer = path.stat().st_size - 8 - pq.read_metadata(path).serialized_size

    class Counting(Bucket):
        def copyfile(self, source, output):
            span = re.fullmatch(r"bytes=(\d+)-\d*", self.headers.get("Range", ""))
            if "/c/" in self.path or (self.path.endswith(".parquet") and span and 0 < int(span[1]) < footer):
                sent.append(len(source.getvalue()))
            super().copyfile(source, output)

    with serving(night.folder, Counting) as url:
        with pytest.warns(UserWarning, match="Consolidated"):
            zarr.consolidate_metadata(night.folder / "d.zarr")
        yield SimpleNamespace(parquet=f"{url}/d.parquet", zarr=f"{url}/d.zarr", sent=sent, size=footer)


def charged(record):
    return sum(job["used"]["bytes_read"] for job in record["jobs"])


def random_jobs(chance, server, seed):
    """Every kind comes up in a few seeds."""
    jobs = []
    for number, job in enumerate([JOBS[2 * seed % len(JOBS)], JOBS[(2 * seed + 1) % len(JOBS)], chance.choice(JOBS)]):
        data = chance.choice([server.parquet, server.parquet, server.zarr])
        jobs.append(job | {"name": f"{seed}-{number}", "data": data, "priority": chance.randrange(2)})
        jobs[-1] |= {"out": f"{seed}-{number}.parquet"} if job.get("kind") == "predict" else {}
    return jobs


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.thorough] * (n not in (1, 6))) for n in range(21)])
def test_random_specs_never_read_more_than_their_budget_and_end_once_it_is_enough(night, server, seed):
    chance = random.Random(seed)
    jobs = random_jobs(chance, server, seed)
    memory = max(job["alone"] for job in fitonce.run(night.spec(*jobs), dry_run=True)["jobs"])
    budget = int(server.size * chance.uniform(0.01, 0.1))
    while True:
        server.sent.clear()
        record = night.run(*jobs, bytes_read=budget, memory=chance.choice([memory, 2 * memory]))
        assert sum(server.sent) <= charged(record) <= budget
        assert {*states(record).values()} <= {"done", "skipped", "partial", "stopped"}, record["jobs"]
        if {*states(record).values()} <= {"done", "skipped"}:
            break
        assert all("bytes to read" in job["note"] for job in record["jobs"] if job["state"] in ("partial", "stopped"))
        budget = int(budget * chance.uniform(2, 6))
        assert budget < 1000 * server.size


@pytest.mark.parametrize("cluster", [THREADS, {"kind": "local", "workers": 2}], ids=["threads", "dask"])
def test_two_batch_jobs_share_a_budget_with_the_samples_that_they_start_from(night, server, monkeypatch, cluster):
    monkeypatch.setattr("fitonce.pipeline.solvers.batch.rounds._MANY_ROWS", 1)
    job = BINOMIAL | {"data": server.parquet, "formula": "y ~ x", "solver": "batch"}
    whole = fitonce.fit(**job)
    for budget in (whole.bytes_read // whole.passes // 3, whole.bytes_read)[cluster != THREADS :]:
        server.sent.clear()
        record = night.run(job, job | {"seed": 1}, bytes_read=budget, cluster=cluster, memory="2GiB")
        assert sum(server.sent) <= charged(record) <= budget
    assert (states(record), sum(server.sent) > budget / 2) == ({"job1": "partial", "job2": "partial"}, True)


def test_a_budget_of_just_what_the_jobs_need_is_enough(night, server):
    jobs = [{"data": server.parquet, "formula": "z ~ x | a"}, JOBS[-2] | {"data": server.parquet, "out": "p.parquet"}]
    for job in jobs:
        server.sent.clear()
        need = charged(night.run(job, name="first.toml"))
        assert need == sum(server.sent)
        assert states(night.run(job, bytes_read=need, name="second.toml")) == {"job1": "done"}


def test_a_job_that_cannot_be_planned_within_the_budget_is_stopped_and_the_next_runs(night, server):
    glancing = {"data": server.parquet, "formula": "y ~ bs(x, df=4) + bs(z, df=4)"}
    small = {"data": server.parquet, "formula": "y ~ 1"}
    record = night.run(glancing, small, bytes_read=server.size // 8)
    assert record["jobs"][0]["note"] == "The budget of bytes to read ran out before it was planned."
    assert (record["jobs"][0]["state"], record["jobs"][1]["started"] is not None) == ("stopped", True)
    assert sum(server.sent) <= server.size // 8


@pytest.mark.parametrize("data", ["d.parquet", "d.zarr"])
def test_the_hashes_of_a_state_count(night, server, data):
    job = {"data": data, "formula": "z ~ x"}
    fit = charged(night.run(job))
    record = night.run(job | {"state": "s"}, bytes_read=fit * 3 // 2)
    assert (states(record), (night.folder / "s").exists()) == ({"job1": "stopped"}, False)
    assert "bytes to read ran out" in record["jobs"][0]["note"]
    assert charged(night.run(job | {"state": "s"})) > fit * 3 // 2
    assert (night.folder / "s").exists()


@pytest.mark.parametrize(("kind", "form"), [("fit", "parquet"), ("update", "parquet"), ("update", "zarr")])
def test_learned_rows_are_not_lost_for_want_of_bytes_to_hash_them(night, parquet, zarr_group, kind, form):
    data = (parquet if form == "parquet" else zarr_group)(FRAME, rows=250)
    job = {"kind": kind, "data": data, "state": "s", "out": "m"} | (JOBS[0] if kind == "fit" else {})

    def run(**budget):
        if kind == "update":
            fitonce.fit(FRAME[:1000], **JOBS[0], state=night.folder / "s")
        return night.run(job, **budget)

    need, whole = charged(run(name="unlimited.toml")), night.model("m")
    for name in "sm":
        (night.folder / name).unlink()
    hopeless = run(bytes_read=need // 4)
    assert "ran out before any row was learned. A state needs a hash" in hopeless["jobs"][0]["note"]
    short = run(bytes_read=need - 1)
    assert (states(short), charged(short) < need) == ({"job1": "partial"}, True)
    assert whole.rows / 4 < night.model("m").rows < whole.rows
    (rest,) = night.run(job, bytes_read=need - 1)["jobs"]
    assert (rest["state"], rest["resumed"]) == ("done", True)
    assert fitonce.update(night.folder / "s", data).files_read == 0
    assert_same_fit(night.model("m"), whole)


def test_a_job_that_waits_for_memory_is_passed_only_a_few_times(night, parquet, monkeypatch):
    monkeypatch.setattr("fitonce.jobs.queue.runner._MOST_PASSINGS", 2)
    small = {"data": parquet(FRAME[:1000]), "formula": "y ~ x", "share": False, "threads": 1}
    large = small | {"name": "large", "formula": "y ~ C(floor(z * 200))", "l2": 1}
    jobs = [small, large, *[small] * 8]
    plans = fitonce.run(night.spec(*jobs), dry_run=True)["jobs"]
    assert plans[1]["memory"] > 1.5 * plans[0]["memory"]
    record = night.run(*jobs, memory=plans[1]["alone"] + plans[0]["memory"] // 2)
    assert set(states(record).values()) == {"done"}
    assert sum(job["started"] < by_name(record)["large"]["started"] for job in record["jobs"]) == 1 + 2


def test_run_submit_and_report_draw_on_the_one_budget_of_a_cluster(night, server, capsys):
    job = BINOMIAL | {"data": server.parquet, "formula": "y ~ x"}
    budget = 4 * fitonce.fit(**job, passes=1).bytes_read
    server.sent.clear()
    assert main(["cluster", "start", str(night.spec(name="cluster.toml", bytes_read=budget))]) == 0
    spec = night.spec(job | {"passes": 1})
    assert fitonce.run(spec)["exit_status"] == 0
    before = sum(server.sent)
    report = fitonce.report(spec, out=night.folder / "out", quick=True, only=[], models=1)
    assert [model.error for model in report.models] == ["The budget of bytes to read ran out."]
    assert [job.name for job in report.jobs] == ["job1"]
    assert 0 < sum(server.sent) - before <= report.bytes_read == charged(fitonce.status(2))

    capsys.readouterr()
    last = night.spec(job | ENDLESS, job | {"data": "absent"}, name="last.toml")
    assert main(["submit", str(last), "--json"]) == 0
    out, err = capsys.readouterr()
    until(lambda: fitonce.status(json.loads(out)["id"])["finished"])
    assert "job 'job2' is refused. " in err or "still to be checked" in err
    assert "cluster's budget of bytes" in fitonce.status(3)["jobs"][0]["note"]
    assert sum(server.sent) <= sum(charged(fitonce.status(number)) for number in (1, 2, 3)) <= budget
