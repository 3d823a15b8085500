"""A report as a job of the night's spec."""

import json
import os
import signal

import pytest
from cases import make_table
from nights import by_name, have_ended, states, until

import fitonce
from fitonce.storage.files.locks import holding

REPORT = {"name": "page", "kind": "report", "out": "out", "quick": True}


@pytest.fixture
def job(parquet):
    return {"name": "fit", "data": parquet(make_table(rows=4000)), "formula": "y ~ x", "family": "binomial"}


def written(night):
    return json.loads((night.folder / "out" / "report.json").read_text())


def test_it_follows_all_jobs_even_failed_ones_and_has_what_they_left_of_the_budget(night, job):
    spec = night.spec(REPORT, job, job | {"name": "lost", "data": "absent"}, bytes_read="1GB")
    spec.write_text(spec.read_text() + "\n[report]\nexperiments = []")
    assert by_name(fitonce.run(spec, dry_run=True))["page"]["action"] == "wait"
    jobs, report = by_name(fitonce.run(spec)), written(night)
    assert states(report["nights"][0]) == {"fit": "done", "lost": "refused"}
    assert (jobs["page"]["state"], jobs["page"]["usable"], len(jobs["page"]["result"]["flags"])) == ("done", False, 1)
    assert [(model["name"], model["error"]) for model in report["models"]] == [("fit", "")]
    assert report["machine"]["budget"]["bytes_read"] == 10**9 - jobs["fit"]["used"]["bytes_read"]
    assert (jobs["page"]["used"]["bytes_read"], jobs["page"]["used"]["peak_cores"]) == (report["bytes_read"], 2)
    assert report["bytes_read"] > 0


def test_a_night_that_ran_out_of_its_budget_has_its_page(night, job):
    job, once = job | {"solver": "batch"}, fitonce.fit(job["data"], job["formula"]).bytes_read
    assert states(night.run(job, job | {"name": "next", "after": "fit"}, REPORT, bytes_read=once))["page"] == "done"
    report = written(night)
    assert (states(report["nights"][0])["next"], report["experiments"], report["bytes_read"]) == ("stopped", [], 0)
    assert "bytes to read ran out" in report["notes"][0]


def test_a_tight_budget_serves_the_models_before_the_experiments(night, job):
    night.run(job)
    report = fitonce.report(night.spec(job, bytes_read="5MB"), out=night.folder / "out", quick=True, only=[9])
    assert [(model.name, model.error) for model in report.models] == [("fit", "")]
    assert [found.error for found in report.experiments] == ["The budget of bytes to read ran out."]


def test_no_job_can_wait_for_it(night, job):
    with pytest.raises(fitonce.InputError, match="a report comes after all other jobs"):
        night.run(job | {"after": "page"}, REPORT)


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.thorough)])
def test_its_process_ends_with_the_run(night, number):
    (night.folder / "out").mkdir()
    with holding(night.folder / "out" / ".lock"):
        run = night.start("run", night.spec(REPORT))
        until(lambda: "waiting for it to end" in night.log(1))
        family = run.children(recursive=True)
        os.killpg(run.pid, number)
        assert (run.wait(300), have_ended(family), len(family) > 0) == (
            130 if number == signal.SIGINT else -9,
            True,
            True,
        )
    assert states(fitonce.status(1)) == {"page": "interrupted"}
