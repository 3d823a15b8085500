"""The history: what counts as a regression, runs that overlap or are killed, and the examples that schedule them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fitonce.jobs.queue.spec import load_spec
from fitonce.jobs.report.findings import Finding, Trend
from fitonce.jobs.report.history import mark_regressions, read_history
from fitonce.jobs.report.page import render_experiments
from fitonce.jobs.report.result import Report

EXAMPLES = Path(__file__).parents[3] / "examples" / "nightly"
STORED = Path(__file__).with_name("report_v1.json")


def night(value, error=0.0, setting=""):
    trend = Trend(name="time", value=value, error=error, factor=1.6, setting=setting)
    return Finding(number=7, title="", claim="", seconds=0, trends=[trend])


def flags(nights):
    past = []
    for finding in nights:
        mark_regressions(finding, past)
        past.append(Report.model_construct(experiments=[finding]))
    return [finding.trends[0].is_regression for finding in nights]


@given(st.lists(st.floats(1, 1.59), max_size=20))
def test_nights_that_vary_by_less_than_the_factor_raise_no_flag(values):
    assert not any(flags(list(map(night, values))))


def test_a_lasting_slowdown_is_flagged_until_it_is_the_usual_and_one_odd_night_hides_none():
    assert flags(list(map(night, [1] * 7 + [2] * 6)))[7:] == [True] * 4 + [False] * 2
    assert flags(list(map(night, [1, 1, 9, 1, 0.1, 1, 2]))) == [False, False, True, False, False, False, True]


def test_a_rise_within_its_noise_or_in_another_setting_is_no_regression():
    assert not any(flags([night(1), night(2, error=0.4), night(5, setting="another machine")]))


def test_a_history_of_format_1_still_opens_and_is_drawn(tmp_path):
    (tmp_path / "history").mkdir()
    shutil.copy(STORED, tmp_path / "history" / "2026.json")
    (report,), notes = read_history(tmp_path)
    assert (notes, report.experiments[0].trends[0].name) == ([], "Newton's iterations")
    assert "The last 2 run(s)" in render_experiments(report, [report])


@pytest.mark.thorough
def test_the_examples_run_at_once_behind_a_run_that_is_killed(tmp_path):
    work = tmp_path / "fitonce"
    (work / ".venv" / "bin").mkdir(parents=True)
    (work / ".venv" / "bin" / "fitonce").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m fitonce "$@" --quick\n')
    (work / ".venv" / "bin" / "fitonce").chmod(0o755)
    assert load_spec(EXAMPLES / "report.toml", needs_jobs=False).report.title == "Nightly report"
    (work / "report.toml").write_text('[cluster]\nkind = "threads"\n[report]\nexperiments = [3]')
    steps = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["report"]["steps"]
    commands = [
        (EXAMPLES / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5],
        re.search("ExecStart=(.*)", (EXAMPLES / "fitonce-report.service").read_text())[1].replace("%h", "$HOME"),
        next(step["run"] for step in steps if "fitonce report" in step.get("run", "")),
    ]
    environment = os.environ | {"HOME": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "step.md")}
    pipes = {"cwd": work, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [".venv/bin/fitonce", "report", "report.toml", "--out", "reports", "--only", "1"], **pipes
    ) as victim:
        try:
            assert "Experiment 1" in victim.stderr.readline()
            others = [subprocess.Popen(["sh", "-c", command], **pipes) for command in commands]
            assert "waiting for it to end" in others[1].stderr.readline()
            (draft := work / "reports" / f".{'a' * 32}.partial").write_text("{")
            os.utime(draft, (0, 0))
        finally:
            victim.kill()
    printed = [other.communicate()[0] for other in others]
    assert ([other.returncode for other in others], printed[0]) == ([0, 0, 0], "")
    assert "No flags" in (tmp_path / "step.md").read_text()
    reports, notes = read_history(work / "reports")
    assert ([report.experiments[0].number for report in reports], notes) == ([3, 3, 3], [])
    assert "The last 3 run(s)" in (work / "reports" / "experiments.html").read_text()
    assert not list((work / "reports").glob(".*.partial"))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units(tmp_path):
    for unit in EXAMPLES.glob("fitonce-report.*"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("%h/fitonce/.venv/bin/fitonce", sys.executable))
    checked = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (checked.returncode, "fitonce-report" in checked.stderr) == (0, False)
