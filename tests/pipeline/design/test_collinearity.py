"""Nearly collinear terms, against the exact fit of columns that span the same space and are far from collinear."""

import json

import numpy as np
import pandas as pd
import pytest
from cases import draw_target
from reference import exact_fit
from scipy import special

import fitonce

ROWS = 12_000
# As a user writes it, its sound twin, and a coefficient of each with the factor between them.
TWINS = [
    ("y ~ start + end", "y ~ s + wait", "end", "wait", 1),
    ("y ~ end + a + start", "y ~ s + a + wait", "start", "wait", -1),
    (
        "y ~ year + I(year**2) + I(year**3) + I(year**4)",
        "y ~ t + I(t**2) + I(t**3) + I(t**4)",
        "I(year ** 4)",
        "I(t ** 4)",
        1,
    ),
    ("y ~ near*x", "y ~ s*x", "near:x", "s:x", 1 / 4000),
    ("y ~ a*near", "y ~ a*s", "a[T.red]:near", "a[T.red]:s", 1 / 4000),
    ("y ~ a*(start + end)", "y ~ a*(s + wait)", "a[T.red]:end", "a[T.red]:wait", 1),
    ("y ~ 0 + a + near", "y ~ a + s", "near", "s", 1 / 4000),
    ("y ~ 0 + a + year + I(year**2) + I(year**3)", "y ~ a + t + I(t**2) + I(t**3)", "I(year ** 3)", "I(t ** 3)", 1),
    ("y ~ a + end + a:start", "y ~ a*s + wait", "end", "wait", 1),
]


def trips(family, seed=0):
    random = np.random.default_rng(seed)
    s, wait, t = random.uniform(0, 1, ROWS), random.exponential(60, ROWS), random.integers(-15, 15, ROWS) * 1.0
    frame = pd.DataFrame({"s": s, "t": t, "x": random.normal(size=ROWS), "a": random.choice(["red", "blue"], ROWS)})
    frame = frame.assign(start=1.7e9 + 3e7 * s, near=1.7e9 + 4000 * s, year=2010 + t)
    frame = frame.assign(end=frame.start + wait, wait=lambda f: f.end - f.start)
    return frame.assign(y=draw_target(family, wait / 150 - 1 + 0.5 * s * frame.x.to_numpy() + t**2 / 300, random))


@pytest.mark.parametrize("options", [{"solver": "batch"}, {"keep_rows": 3000}], ids=str)
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(("formula", "twin", "name", "other", "factor"), TWINS, ids=[twin[0] for twin in TWINS])
def test_no_column_is_dropped_that_a_qr_would_keep(parquet, formula, twin, name, other, factor, family, options):
    frame = trips(family).sort_values("start")
    model, expected = fitonce.fit(parquet(frame), formula, family=family, **options), exact_fit(frame, twin, family)
    error = expected.errors[other] * abs(factor)
    assert (model.is_usable, model.warnings) == (True, [])
    assert model.coefficients[name] == pytest.approx(expected.coefficients[other] * factor, abs=0.2 * error)
    assert model.standard_errors[name] == pytest.approx(error, rel=0.01)
    assert model.deviance == pytest.approx(expected.deviance, abs=0.01 + 4 * model.deviance_error)
    assert model.evaluate(frame).deviance == pytest.approx(expected.deviance, abs=0.01 * len(model.coefficients))


def test_an_exact_combination_of_nearly_collinear_columns_is_aliased():
    frame = trips("poisson")
    model = fitonce.fit(frame, "y ~ start + end + wait + x", family="poisson")
    assert (model.to_dict()["aliased"], model.is_usable) == (["wait"], True)
    np.testing.assert_allclose(model.predict(frame), exact_fit(frame, "y ~ s + wait + x", "poisson").means, rtol=1e-5)


def test_a_slight_difference_in_few_rows_is_not_taken_for_an_alias():
    frame = trips("poisson").assign(end=lambda f: f.start + f.wait * (f.t > 5), b=lambda f: f.x > 0)
    model = fitonce.fit(frame, "y ~ a:start + b:end", family="poisson")
    assert not model.is_usable
    assert "differ from a combination of other columns" in " ".join(model.warnings)


def test_an_update_keeps_what_a_factor_without_an_intercept_was_mixed_into(parquet, tmp_path):
    frame = trips("poisson").sort_values("a")
    fitonce.fit(parquet(frame[:4000]), "y ~ 0 + a + year + I(year**2)", family="poisson", state=tmp_path / "state")
    fitonce.update(tmp_path / "state", parquet(frame[4000:])).save(tmp_path / "model")
    model, expected = fitonce.load(tmp_path / "model"), exact_fit(frame, "y ~ a + t + I(t**2)", "poisson")
    assert model.standard_errors["I(year ** 2)"] == pytest.approx(expected.errors["I(t ** 2)"], rel=1e-3)
    np.testing.assert_allclose(model.predict(frame), expected.means, rtol=1e-4)


def test_columns_that_part_only_late_in_the_data_are_both_fitted(parquet):
    frame = trips("poisson").assign(wait=lambda f: f.wait * (f.index >= 9000), end=lambda f: f.start + f.wait)
    model = fitonce.fit(parquet(frame, rows=ROWS), "y ~ start + end", family="poisson", keep_rows=2000)
    expected = exact_fit(frame, "y ~ s + wait", "poisson")
    assert model.coefficients["end"] == pytest.approx(expected.coefficients.wait, abs=0.2 * expected.errors.wait)


@pytest.mark.parametrize("solver", ["online", "batch"])
@pytest.mark.parametrize("penalty", [{"l2": 50.0}, {"l1": 1e-3}, {"l2": 1e-9, "standardize": True}], ids=str)
def test_a_slight_penalty_leaves_the_difference(penalty, solver):
    frame = trips("poisson")
    model, expected = (
        fitonce.fit(frame, "y ~ start + end", family="poisson", solver=solver, **penalty),
        exact_fit(frame, "y ~ s + wait", "poisson"),
    )
    assert model.is_usable
    assert model.deviance == pytest.approx(expected.deviance, abs=0.05)


def test_classes_share_the_remainder():
    frame = trips("poisson").assign(y=lambda f: f.y.clip(0, 2))
    model, twin = (fitonce.fit(frame, formula, family="multinomial") for formula in ("y ~ start + end", "y ~ s + wait"))
    assert model.is_usable
    np.testing.assert_allclose(model.predict(frame), twin.predict(frame), atol=1e-6)


def test_a_stored_or_exported_model_predicts_the_same(tmp_path):
    frame = trips("binomial")
    model, twin = (fitonce.fit(frame, formula, family="binomial") for formula in ("y ~ start + end", "y ~ s + wait"))
    model.save(tmp_path / "model")
    model.export(tmp_path / "model.json")
    loaded, expected = fitonce.load(tmp_path / "model"), twin.predict_table(frame, interval=0.9).to_pandas()
    assert loaded.to_dict() == model.to_dict()
    np.testing.assert_allclose(loaded.predict_table(frame, interval=0.9).to_pandas(), expected, rtol=1e-5)
    exported = json.loads((tmp_path / "model.json").read_text())
    eta = sum((frame[term["name"]] - term["centre"]) * term["cells"][0]["value"] for term in exported["terms"])
    np.testing.assert_allclose(special.expit(exported["base"] + eta), twin.predict(frame), rtol=1e-6)


def test_updates_and_merges_keep_the_remainder(parquet, tmp_path):
    frame = trips("poisson").sort_values("start")
    paths = [parquet(frame[first : first + 4000]) for first in (0, 4000, 8000)]
    for path, state in zip(paths, "ab", strict=False):
        fitonce.fit(path, "y ~ start + end", family="poisson", state=tmp_path / state)
    fitonce.update(tmp_path / "b", paths[2])
    model, expected = fitonce.merge([tmp_path / "a", tmp_path / "b"]), exact_fit(frame, "y ~ s + wait", "poisson")
    assert model.is_usable
    assert model.coefficients["end"] == pytest.approx(expected.coefficients.wait, abs=0.01 * expected.errors.wait)
    assert model.standard_errors["end"] == pytest.approx(expected.errors.wait, rel=1e-3)


def test_the_gap_between_two_solvers_is_measured_in_the_remainder_too(parquet):
    path, options = parquet(trips("binomial").sort_values("y")), {"family": "binomial", "keep_rows": 300, "passes": 1}
    both = fitonce.compare(path, "y ~ start + end", **options)
    excess = both.online.evaluate(path).deviance - both.batch.deviance
    assert both.gap == pytest.approx(excess / 3, rel=0.05)


def test_rare_levels_that_repeat_other_columns_are_aliased_and_the_fit_is_exact(tmp_path):
    fitonce.generate("mixed", data := tmp_path / "mixed", rows=2000)
    model = fitonce.fit(data, "y ~ .", family="poisson", offset="log(exposure)")
    assert any("(aliased)" in warning for warning in model.warnings)
    assert not any("not the exact fit" in warning for warning in model.warnings)
