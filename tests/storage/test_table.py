import dask.dataframe as dd
import duckdb
import polars as pl
import pyarrow as pa
import pytest
from cases import make_table
from reference import exact_fit

import fitonce

FRAME = make_table("binomial")
KINDS = {
    "Arrow": lambda: pa.table(FRAME),
    "Polars": lambda: pl.from_pandas(FRAME),
    "lazy Polars": lambda: pl.from_pandas(FRAME).lazy(),
    "Dask": lambda: dd.from_pandas(FRAME, npartitions=3),
    "DuckDB relation": lambda: duckdb.connect().from_df(FRAME).filter("z > 0"),
    "DuckDB result": lambda: duckdb.connect().execute("select * from FRAME"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_table_is_fitted_and_scored(kind):
    expected = exact_fit(FRAME, "y ~ x + a", "binomial")
    for solver in ("online", "batch"):
        assert expected.gap(model := fitonce.fit(KINDS[kind](), "y ~ x + a", family="binomial", solver=solver)) < 1e-9
    assert model.predict(KINDS[kind]()) == pytest.approx(expected.means, rel=1e-6)
