"""The test that `update` makes of its new rows. benchmarks/drift.py measures its rates on far more nights."""

import runpy
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from released import FITS, ROWS
from scipy import stats

import fitonce
from fitonce.pipeline.persist import state_file

TESTS = Path(__file__).resolve().parents[1]
BENCHMARK = runpy.run_path(str(TESTS.parent / "benchmarks" / "drift.py"))
FORMULA = BENCHMARK["FORMULA"]


@pytest.fixture
def counts():
    return partial(BENCHMARK["draw"], "counts", "x", np.random.default_rng(0))


@pytest.fixture
def drift_of(tmp_path):
    def update(old, new, formula, **options):
        fitonce.fit(old, formula, state=tmp_path / "s", **options)
        return fitonce.update(tmp_path / "s", new).drift

    return update


def test_steady_nights_raise_no_alarm_and_a_shift_is_named(thorough):
    total = Counter()
    hard = ["heteroskedastic, heavy tails", "overdispersed counts", "wrong model", "strong ridge", "half-life of 2"]
    for seed, name in enumerate([*hard, "lognormal amounts as gamma", "800 thin levels", "three classes"]):
        total.update(BENCHMARK["measure"](BENCHMARK["CASES"][name], 100 if thorough else 10, seed))
    assert total["false alarms"] < total["steady"] / 100
    assert total["untested"] == 0
    assert total["named alone"] >= 0.85 * total["shifted"]


def test_the_p_value_is_that_of_raos_test_with_pearsons_dispersion(drift_of):
    random = np.random.default_rng(1)
    is_new = np.arange(40_000) >= 30_000
    y = random.negative_binomial(2, 2 / (2 + np.exp(0.5 + 0.04 * is_new)))
    frame = pd.DataFrame({"y": y})
    pooled = sm.GLM(y, np.ones(len(y)), sm.families.Poisson()).fit(scale="X2")
    chi2 = pooled.score_test(exog_extra=1.0 * is_new[:, np.newaxis])[0]
    drift = drift_of(frame[~is_new], frame[is_new], "y ~ 1", family="poisson")
    assert stats.chi2.isf(drift["p_value"], 1) == pytest.approx(chi2.item(), rel=0.05)
    assert drift["terms"] == ["Intercept"]


def test_a_large_shift_names_no_neighbour_and_two_shifts_name_both(drift_of, counts):
    assert drift_of(counts(6000, 0), counts(2000, 1.0), FORMULA, family="poisson")["terms"] == ["x"]
    new = counts(4000, 0.3)
    new["y"] = np.random.default_rng(2).binomial(new.y, np.where(new.a == "2", 0.5, 1))
    assert sorted(drift_of(counts(6000, 0), new, FORMULA, family="poisson")["terms"]) == ["a", "x"]


def test_new_levels_and_another_mix_of_rows_are_no_drift(drift_of, counts):
    new = counts(12_000, 0).query("x > 0.5")
    strangers = counts(1000, 0).assign(g="new", y=lambda rows: rows.y + np.random.default_rng(3).poisson(2 * rows.y))
    assert not drift_of(counts(6000, 0), pd.concat([new, strangers]), FORMULA, family="poisson")["has_drifted"]


@pytest.mark.parametrize(
    ("column", "old", "new", "weight"), [("level", 1, 30, 1), ("dummy", 1, 30, 1), ("level", 20, 600, 60)]
)
def test_one_wild_old_row_is_no_drift_but_many_are(drift_of, column, old, new, weight):
    """Alone in its column, or outweighing the others, it fits itself. So its residual tells nothing of its variance."""
    random, numbers = np.random.default_rng(4), np.arange(2000)

    def rows(rare, wild, weight=1):
        y, w = random.normal(size=2000) + 12 * (numbers < wild), np.where(numbers < wild, weight, 1)
        return pd.DataFrame({"y": y, "w": w, "dummy": 1.0 * (numbers < rare), "level": (numbers < rare).astype(str)})

    assert not drift_of(rows(old, 1, weight), rows(new, 0), f"y ~ {column}", weights="w")["has_drifted"]
    assert drift_of(rows(40, 40), rows(new, 0), f"y ~ {column}", weights="w")["terms"] == [column]


def test_rows_that_fit_exactly_drift_only_if_the_line_moves(drift_of):
    line = pd.DataFrame({"x": np.linspace(0, 1, 400) ** 2}).eval("y = 3 + 0.7 * x")
    assert not drift_of(line[::2], line[1::2], "y ~ x")["has_drifted"]
    assert drift_of(line[::2], line[1::2].eval("y = y + 0.01"), "y ~ x")["terms"] == ["Intercept"]


def test_the_model_tells_of_drift_and_stays_usable(counts, parquet, run):
    assert fitonce.fit(parquet(counts(6000, 0), "days/1.parquet"), FORMULA, family="poisson", state="s").drift is None
    days = parquet(counts(2000, 0), "days/2.parquet").parent
    assert "none found in the new rows (p = " in fitonce.update("s", days).summary()
    parquet(counts(2000, 0.3), "days/3.parquet")
    status, out, _ = run("update", "s", days, "--out", "m")
    model = fitonce.load("m")
    assert (status, model.is_usable, model.passes, model.to_dict()["drift"]["terms"]) == (0, True, 1, ["x"])
    assert "the new rows differ from the earlier ones in x (p " in out
    assert state_file.read("s")[1].news is None
    assert fitonce.update("s", days).drift is None


@pytest.mark.parametrize("reason", ["the model is wide", "the model has fixed effects or instruments"])
def test_updates_that_are_not_tested_say_so_wherever_they_are_shown(reason, counts, night, parquet, run):
    formula, options = ("y ~ x + g", {"curvature": "hybrid", "l2": 1}) if "wide" in reason else ("y ~ x | g", {})
    state = night.folder / "s"
    fitonce.fit(counts(500, 0), formula, state=state, **options)
    model = fitonce.update(state, counts(500, 1))
    assert model.drift == {"has_drifted": None, "p_value": None, "terms": [], "untested": reason}
    assert f"not tested, since {reason}" in model.summary()
    assert f"not tested, since {reason}" in run("update", state, parquet(counts(100, 0), "1.parquet"))[1]
    (job,) = night.run({"kind": "update", "state": "s", "data": parquet(counts(100, 0), "2.parquet")})["jobs"]
    assert f"Its new rows were not tested for drift, since {reason}." in job["note"]


@pytest.mark.parametrize("name", ["lasso", "multinomial", "negative-binomial", "second-pass", "tokens"])
def test_a_state_of_an_earlier_version_is_tested(name, tmp_path):
    state = TESTS / "pipeline" / "persist" / "samples" / "0.4.0" / f"{name}.state"
    drift = fitonce.update(state, FITS[name][0]()[ROWS // 2 :], state=tmp_path / "new").drift
    assert (drift["has_drifted"], drift["untested"]) == (False, None)


def test_a_resumed_update_finds_the_same(night, counts, parquet):
    fitonce.fit(counts(6000, 0), FORMULA, family="poisson", state=night.folder / "s")
    data = parquet(counts(200_000, 0.1).sample(frac=1, random_state=0), rows=4000)
    whole = fitonce.update(night.folder / "s", data, state=night.folder / "other").drift
    job = {"kind": "update", "state": "s", "data": data}
    (stopped,) = night.run(job, bytes_read=data.stat().st_size * 3 // 2)["jobs"]
    (resumed,) = night.run(job)["jobs"]
    assert (stopped["state"], stopped["result"]["drift"], resumed["resumed"]) == ("partial", None, True)
    drift = resumed["result"]["drift"]
    assert (drift["terms"], np.log(drift["p_value"])) == (["x"], pytest.approx(np.log(whole["p_value"]), rel=0.02))
