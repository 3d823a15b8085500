"""Inputs that broke other tools, under both solvers. test_fitting.py has the awkward numbers."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from cases import FAMILIES, make_table
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import exact_fit

import fitonce

SOLVERS = ("online", "batch")
FRAME = make_table("poisson", 400)


@pytest.fixture(params=SOLVERS)
def fit(request):
    return lambda data, formula, family="poisson", **options: fitonce.fit(
        data, formula, family=family, solver=request.param, **options
    )


def test_a_weekend_flag_beside_seven_weekdays_is_aliased(fit):
    frame = FRAME.assign(day=np.arange(400) % 7, weekend=lambda f: f.day >= 5)
    model, reduced = fit(frame, "y ~ C(day) + weekend"), exact_fit(frame, "y ~ C(day)", "poisson")
    assert (model.to_dict()["aliased"], model.coefficients["weekend"]) == (["weekend"], None)
    np.testing.assert_allclose(model.predict(frame), reduced.means, rtol=1e-5)


def test_what_holds_in_the_first_file_alone_gives_no_warning(fit, parquet, tmp_path):
    frame = make_table("binomial", 600).assign(flag=lambda f: (f.index >= 200) & (f.e > 1))
    frame.loc[:199, "y"] = 1.0 * (frame.x > 0)
    parquet(frame[:200], "d/1.parquet")
    parquet(frame[200:], "d/2.parquet")
    model = fit(tmp_path / "d", "y ~ x + flag", "binomial")
    assert model.warnings == []
    assert exact_fit(frame, "y ~ x + flag", "binomial").gap(model) < 1e-8


@pytest.mark.parametrize(("no", "yes"), [(-1, 1), (False, True), ("no", "yes")])
def test_one_file_for_each_label_gives_the_fit_of_zeros_and_ones(fit, parquet, tmp_path, no, yes):
    frame = make_table("binomial", 300)
    for label, part in frame.groupby("y"):
        parquet(part.assign(y=yes if label else no), f"d/{label}.parquet")
    model = fit(tmp_path / "d", "y ~ x", "binomial")
    assert exact_fit(frame, "y ~ x", "binomial").gap(model) < 1e-8
    assert model.event == ("y is 'yes'" if yes == "yes" else "y is 1")


@pytest.mark.parametrize(("column", "value"), [("y", -1), ("w", -1), ("y", np.inf), ("x", np.inf), ("e", 0)])
def test_an_impossible_value_is_named_with_column_file_and_row(fit, parquet, tmp_path, column, value):
    frame = FRAME.assign(y=FRAME.y + 1)
    parquet(frame, "d/1.parquet")
    frame.loc[233, column] = value
    parquet(frame, "d/2.parquet", rows=100)
    with pytest.raises(fitonce.InputError, match=rf"\b{column}\b.* in row 234 of .*2.parquet"):
        fit(tmp_path / "d", "y ~ x", weights="w", offset="log(e)")


def test_whole_weights_are_repeated_rows_and_unexposed_rows_are_counted_once(fit):
    frame = FRAME.copy()
    frame.loc[:9, ["e", "y"]] = 0
    model = fit(frame, "y ~ x + a", weights="w", offset="log(e)")
    repeated = frame[10:].loc[lambda f: f.index.repeat(f.w)].reset_index()
    assert exact_fit(repeated, "y ~ x + a", "poisson", offset="log(e)").gap(model) < 1e-8
    assert (model.rows, model.rows_dropped, model.rows_without_weight) == (390, 10, 10)


def test_files_are_matched_by_names_and_levels_whatever_their_codes_and_types(fit, parquet, tmp_path):
    frame = FRAME[["y", "x", "a", "month"]].assign(a=FRAME.a.mask(FRAME.index >= 390, "amber"))
    for number, (whole, order) in enumerate([("i1", 1), ("u8", -1), ("i4", 1), ("f4", -1)]):
        part = frame[100 * number :][:100].astype({"month": whole, "y": whole}).iloc[:, ::order]
        table = pa.Table.from_pandas(part.assign(a=pd.Categorical(part.a, sorted(set(part.a))[::order])))
        schema = pa.schema([field.with_nullable(order > 0) for field in table.schema])
        parquet(table.cast(schema), f"d/{number}.parquet", rows=30)
    parquet(frame[:5].assign(x=None, a=None), "d/nulls.parquet")
    model = fit(tmp_path / "d", "y ~ x + a + month")
    assert exact_fit(frame, "y ~ x + a + month", "poisson").gap(model) < 1e-8
    assert (model.reference_levels, model.missing) == ({"a": "amber"}, {"x": 5, "a": 5})


def test_escaped_and_null_hive_keys_are_fitted_as_a_column(fit, parquet, tmp_path):
    keys = {"red": "a%2Fb%3Dc", "green": "New%20York", "blue": "__HIVE_DEFAULT_PARTITION__"}
    for colour, part in FRAME.groupby("a"):
        parquet(part[["y", "x"]], f"d/k={keys[colour]}/part-0.parquet").with_name(".part-0.parquet.crc").touch()
    (tmp_path / "d/_SUCCESS").touch()
    frame = FRAME.assign(k=FRAME.a.map({"red": "a/b=c", "green": "New York"})).dropna()
    model = fit(tmp_path / "d", "y ~ .")
    assert exact_fit(frame, "y ~ x + k", "poisson").gap(model) < 1e-8
    assert model.missing == {"k": 400 - len(frame)}


@pytest.mark.parametrize("layout", [{"chunks": (130, 1)}, {"chunks": (130, 1), "shards": (260, 2)}])
def test_zarr_chunks_that_were_never_written_are_the_fill_value_and_counted_once(fit, tmp_path, layout):
    frame, group = FRAME.assign(z=FRAME.z.where(FRAME.index < 130, 0)), zarr.create_group(tmp_path / "t.zarr")
    matrix = group.create_array("X", shape=(400, 2), dtype="f8", **layout)
    matrix[:, 0], matrix[:130, 1] = frame.x, frame.z[:130]
    group.create_array("y", data=frame.y.to_numpy(), chunks=(260,))
    model = fit(tmp_path / "t.zarr", "y ~ X")
    expected = exact_fit(frame, "y ~ x + z", "poisson").coefficients
    np.testing.assert_allclose(list(model.coefficients.values()), expected, rtol=1e-5)
    assert [warning[:10] for warning in model.warnings] == ["3 chunk(s)"]
    assert fit(tmp_path / "t.zarr", "y ~ X[0]").warnings == []


@settings(max_examples=8)
@given(st.data(), st.sampled_from(SOLVERS), st.sampled_from(FAMILIES), st.sampled_from([1, 2, 50]))
def test_a_fit_depends_on_neither_files_nor_column_order_nor_units_nor_level_names(
    tmp_path_factory, data, solver, family, files
):
    frame, folder = make_table(family, 300)[["y", "x", "z", "a", "b"]], tmp_path_factory.mktemp("layout")
    names = data.draw(st.lists(st.text(max_size=4), min_size=3, max_size=3, unique=True))
    unit, zero = 10.0 ** data.draw(st.integers(-9, 9)), data.draw(st.integers(-1000, 1000))
    changed = frame.assign(
        x=(frame.x + zero) * unit, a=frame.a.map(dict(zip(["red", "green", "blue"], names, strict=True)))
    )
    stored = changed.sort_values(data.draw(st.sampled_from(list(frame))))
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    ends = [0, 0, 1, *np.sort(random.integers(1, 300, files - 3)), 300] if files > 2 else [*range(files), 300]
    for number, (start, stop) in enumerate(pairwise(ends)):
        part = stored[start:stop][random.permutation(list(frame))]
        part.to_parquet(folder / f"{number}.parquet", index=False, row_group_size=int(random.integers(20, 300)))
    model, expected = (
        fitonce.fit(folder, "y ~ .", family=family, solver=solver),
        exact_fit(frame, "y ~ x + z + a + b", family),
    )
    np.testing.assert_allclose(model.predict(changed), expected.means, rtol=1e-4, atol=1e-6)
    assert model.coefficients["x"] * unit == pytest.approx(expected.coefficients["x"], rel=1e-4)
    assert model.standard_errors["x"] * unit == pytest.approx(expected.errors["x"], rel=1e-4)


def test_twenty_rows_give_the_exact_fit(fit, parquet):
    assert exact_fit(FRAME[:20], "y ~ x + b", "poisson").gap(fit(parquet(FRAME[:20], rows=1), "y ~ x + b")) < 1e-8


TERMS = ["x", "log(z)", "a", "C(month)", "x:b", "a:b", "bs(z, 4)", "poly(e, 2)", "cut(e, 3)", "pool(a, top=1)"]
TERMS += ["C(x > 0)", "scale(w)", "C(tenth)", "C(day)", "I(day >= '2020-01-03')", "C(a, 'red'):z"]


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True),
    st.sampled_from([{"family": "poisson", "offset": "log(e)"}, {"l2": 1.0}, {"family": "multinomial", "l2": 1.0}]),
    st.sampled_from(["drop", "level"]),
)
def test_a_saved_model_loads_to_the_same_predictions(tmp_path_factory, terms, options, missing):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(FRAME.w, "D")
    frame = FRAME.assign(
        y=FRAME.y.clip(0, 2), a=FRAME.a.mask(FRAME.e > 1.8), tenth=(FRAME.w / 10).astype("f4"), day=days
    )
    model = fitonce.fit(frame, f"y ~ {' + '.join(terms)}", missing=missing, **options)
    model.save(path := tmp_path_factory.mktemp("saved") / "model")
    loaded = fitonce.load(path)
    assert loaded.predict_table(frame, interval=0.9).equals(model.predict_table(frame, interval=0.9))
    assert loaded.to_dict() == model.to_dict()
