import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from reference import exact_fit

import fitonce


@pytest.mark.thorough
def test_dense_is_as_defined_and_one_pass_fits_it(tmp_path):
    path = tmp_path / "dense.parquet"
    fitonce.generate("dense", path, 400_000)
    frame, footer = pd.read_parquet(path), pq.read_metadata(path)
    assert [footer.row_group(group).num_rows for group in range(4)] == [125_000] * 3 + [25_000]
    assert footer.row_group(0).column(0).compression == "SNAPPY"
    x = frame.drop(columns="y")
    assert dict(x.dtypes) == {f"x{j}": np.float32 for j in range(50)}
    assert np.linalg.cond((x / np.geomspace(1e-2, 1e3, 50)).cov()) == pytest.approx(1000, rel=0.05)
    model = fitonce.fit(path, "y ~ .", family="binomial", passes=1)
    assert model.keep_rows <= 40_000
    assert exact_fit(frame, f"y ~ {' + '.join(x)}", "binomial").gap(model) <= 0.001


def test_mixed_is_the_same_table_in_every_format(tmp_path):
    models = []
    for name in ("folder", "one.parquet", "store.zarr"):
        fitonce.generate("mixed", tmp_path / name, 130_000, seed=1)
        models.append(
            fitonce.fit(tmp_path / name, "y ~ . - c7 - c6", family="poisson", offset="log(exposure)", solver="batch")
        )
    assert models[0].coefficients == models[1].coefficients == pytest.approx(models[2].coefficients)
    assert pd.read_parquet(tmp_path / "folder").filter(regex="^c").nunique().tolist() == [
        5,
        10,
        19,
        36,
        69,
        134,
        259,
        500,
    ]


def test_existing_data_is_never_overwritten(tmp_path):
    (tmp_path / "mine").write_text("precious")
    for out in (tmp_path, tmp_path / "mine"):
        with pytest.raises(fitonce.InputError, match="exists already"):
            fitonce.generate("dense", out, 10)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
