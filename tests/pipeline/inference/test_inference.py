"""Errors, tests and intervals against statsmodels and NIST's certified values."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import draw_target, make_table
from reference import FAMILIES, assert_fits, both_solvers, from_statsmodels, shared

import fitonce
from fitonce.pipeline.inference import clusters

ROWS, FORMULA = 20_000, "y ~ x + z + a"


def clustered(family):
    frame, random = make_table(family, ROWS).sort_values("z", ignore_index=True), np.random.default_rng(1)
    frame["firm"] = random.integers(300, size=ROWS)
    eta = 0.4 * frame.x - 0.2 * frame.z + random.normal(0, 0.4, 300)[frame.firm] * (1 + frame.x.clip(-1, 1))
    return frame.assign(y=draw_target(family, eta.to_numpy(), random), name="firm " + frame.firm.astype(str))


@pytest.mark.parametrize("errors", ["robust", "hc1", "cluster:firm"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_kind_of_error(parquet, family, errors):
    frame = clustered(family)
    kind = {"cov_type": "cluster", "cov_kwds": {"groups": frame.firm}} if ":" in errors else {"cov_type": "HC0"}
    expected = from_statsmodels(smf.glm(FORMULA, frame, family=FAMILIES[family]).fit(method="newton", **kind))
    expected.covariance *= ROWS / (ROWS - 5) if errors == "hc1" else 1
    fits = both_solvers(parquet(frame, rows=2000), FORMULA, ROWS, family=family, errors=errors)
    assert_fits(expected, fits)
    assert expected.worst_error(fits[0][0]) < 1e-5
    assert (fits[1][0].passes, fits[1][0].errors) == (1, errors)


def test_weighted_least_squares_with_small_sample_errors():
    frame = clustered("gaussian")[:60]
    model, theirs = fitonce.fit(frame, FORMULA, weights="e", errors="hc1"), smf.wls(FORMULA, frame, weights=frame.e)
    assert from_statsmodels(theirs.fit(cov_type="HC1")).worst_error(model) < 1e-8


def test_clusters_of_text_that_outgrow_memory_give_the_same_errors(parquet, monkeypatch, capsys):
    frame = clustered("gaussian")
    theirs = smf.ols(FORMULA, frame).fit(cov_type="cluster", cov_kwds={"groups": frame.firm}, use_t=True)
    monkeypatch.setattr("fitonce.pipeline.inference.cluster_sums._MOST_ENTRIES", 500)
    monkeypatch.setattr(clusters, "TILE_ENTRIES", 5000)
    model = fitonce.fit(parquet(frame, rows=2000), FORMULA, errors="cluster:name", progress=True)
    assert "again" not in capsys.readouterr().err
    assert model.clusters == 300
    table = model.table().loc[theirs.params.index]
    np.testing.assert_allclose(table[["std_error", "p_value"]].T, [theirs.bse, theirs.pvalues], rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_intervals_tests_and_ratios_survive_saving(tmp_path, family):
    frame, formula = make_table(family, 300), "y ~ x*b + a + C(month)"
    theirs = smf.ols(formula, frame).fit() if family == "gaussian" else smf.logit(formula, frame).fit(disp=False)
    fitonce.fit(frame, formula, family=family).save(tmp_path / "model")
    model, names = fitonce.load(tmp_path / "model"), theirs.params.index
    np.testing.assert_allclose(model.covariance().loc[names, names], theirs.cov_params(), rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(
        [model.confidence_intervals(0.9)[name] for name in names], theirs.conf_int(0.1), atol=1e-6
    )
    np.testing.assert_allclose([model.p_values[name] for name in names], theirs.pvalues, atol=1e-6)
    tests, ours = theirs.wald_test_terms(scalar=True).table, model.wald_tests()
    assert {term: test["df"] for term, test in ours.items()} == tests.df_constraint.to_dict()
    assert {term: test["p_value"] for term, test in ours.items()} == pytest.approx(tests.pvalue.to_dict(), abs=1e-6)
    if family == "binomial":
        assert model.ratios()["x"] == pytest.approx(np.exp([theirs.params["x"], *theirs.conf_int().loc["x"]]))
        assert "Odds ratio" in model.summary(ratios=True)
    else:
        assert model.aic == pytest.approx(theirs.aic + 2)
        with pytest.raises(fitonce.InputError, match="identity"):
            model.ratios()


def digits(values, certified):
    """Of the worst one, as NIST counts them. NaN, which statsmodels can give for Filip, has none."""
    errors = np.abs(np.array(values, float) - certified) / np.where(certified, np.abs(certified), 1)
    return float(np.clip(np.nan_to_num(-np.log10(errors.max() + 1e-300)), 0, 15))


@pytest.mark.parametrize("solver", ["online", "batch"])
def test_the_nist_sets_have_the_digits_of_a_qr_fit(solver):
    counts = {"coef": [], "se": []}
    for name, case in json.loads(shared("nist/certified.json").read_text()).items():
        frame = pd.read_csv(shared(f"nist/{case['file']}"), dtype=str).map(float)
        columns = np.column_stack([frame.eval(term.replace("^", "**")) + 0 * frame.y for term in case["terms"]])
        theirs = sm.OLS(frame.y, columns).fit(method="qr")
        terms = [term if term.isalnum() else f"I({term})" for term in case["terms"]]
        model = fitonce.fit(frame, f"y ~ 0 + {' + '.join(terms)}", solver=solver)
        for key, ours, other in (
            ("coef", model.coefficients, theirs.params),
            ("se", model.standard_errors, theirs.bse),
        ):
            found = digits(list(ours.values()), case[key]), digits(other, case[key])
            print(name, key, *(f"{count:.1f}" for count in found))
            counts[key].append(found)
            assert found[0] >= max(found[1] - 1, 6), (name, key, found)
    for key, pairs in counts.items():
        own, other = np.transpose(pairs)
        print(f"{solver}, {key}: {own.min():.1f} to {own.max():.1f} digits, at most {max(other - own):.1f} behind QR")
