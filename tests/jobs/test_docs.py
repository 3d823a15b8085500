"""The manual's examples run, and give what its text says."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import make_table
from reference import exact_fit, shared

import fitonce

ROOT = Path(__file__).resolve().parents[2]


def follow(page, run):
    """Run its Python and shell blocks in order. Returns the names that they define."""
    names = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            status, _, err = run(*shlex.split(line, comments=True)[1:])
            assert status == 0, err
    return names


def test_pricing(run):
    for name in ("freMTPL2freq.parquet", "freMTPL2sev.parquet"):
        Path(name).symlink_to(shared(name))
    names = follow("pricing.md", run)
    frequency, lines = names["frequency"], fitonce.load("lines.fitonce")
    assert frequency.ratios()["VehGas[T.Regular]"][0] == pytest.approx(0.85, abs=0.005)
    assert (lines.evaluation["gini"], frequency.evaluation["gini"]) == pytest.approx((0.27, 0.30), abs=0.005)
    assert frequency.passes == 1
    assert names["balance"] == pytest.approx(1, abs=0.02)
    assert names["scored"].IDpol.tolist() == names["policies"].IDpol.tolist()
    np.testing.assert_allclose(names["scored"].prediction, frequency.predict("policies.parquet", offset=False), 1e-9)


def test_coming_from_other_tools(run):
    Path("jobs").symlink_to(ROOT / "jobs")
    names = follow("coming-from.md", run)
    assert names["ours"].standard_errors == pytest.approx(names["theirs"].bse.to_dict(), rel=1e-3)
    expected = exact_fit(names["flights"], "late ~ distance + hour", "binomial")
    assert names["classifier"].coef_[0] == pytest.approx(expected.coefficients[1:].to_numpy(), rel=1e-3)


@pytest.mark.thorough
def test_inspecting_and_converting(run):
    Path("jobs").symlink_to(ROOT / "jobs")
    names = follow("data.md", run)
    assert names["found"].sorted_columns == []
    assert names["done"].rows == len(pd.read_parquet("jobs/data/flights.parquet"))


def test_updating_and_merging(run, parquet):
    frame = make_table("poisson")
    for name, rows in {"days/1": frame, "north/1": frame[:2000], "south/1": frame[2000:]}.items():
        parquet(rows, f"{name}.parquet")
    follow("updating.md", run)
    assert fitonce.load("all.fitonce").rows == fitonce.load("claims.fitonce").rows == 4000


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, (page.name, file, anchor)


def test_every_section_of_the_measurements_has_a_command_that_is_run():
    page = (ROOT / "docs/measurements.md").read_text("utf-8")
    commands = runpy.run_path(str(ROOT / "benchmarks/measure.py"))["commands_of"](page)
    assert len({command.section for command in commands}) == page.count("\n### ")
    assert {command.part for command in commands} == {"accuracy", "memory", "speed"}
    for command in commands:
        assert (ROOT / re.search(r"\S+\.py", command.text)[0]).is_file(), command.text


def test_panels(run):
    Path("jobs").symlink_to(ROOT / "jobs")
    names = follow("panels.md", run)
    assert fitonce.load("delays.fitonce").coefficients["hour"] == pytest.approx(1.7, abs=0.05)
    assert len(pd.read_csv("effects.csv")) == len(names["effects"])
    assert names["late"].is_usable
    assert names["late"].to_dict()["aliased"] == ["origin[T.JFK]", "origin[T.LGA]"]
