import numpy as np
import pytest
from cases import make_table
from reference import exact_fit

import fitonce

FRAME = make_table("gaussian", 300).assign(k=lambda f: f.a.map({"red": "01", "green": "2", "blue": "A"}))


@pytest.mark.parametrize("formula", ["y ~ x + k", "y ~ x*C(k)", "y ~ x + I(k == '01')"])
def test_a_partition_key_stays_text_in_folders_where_it_looks_numeric(parquet, tmp_path, formula):
    def write(frame, folder):
        for key, part in frame.groupby("k"):
            parquet(part[["y", "x"]], f"{folder}/k={key}/part.parquet")
        return tmp_path / folder

    old, new = FRAME[:200], FRAME[200:].query("k != 'A'").sort_values("k", kind="stable")
    fitonce.fit(write(old, "old"), formula, state=tmp_path / "state")
    fitonce.fit(write(new, "new"), formula, state=tmp_path / "shard", like=tmp_path / "state")
    merged = fitonce.merge([tmp_path / "state", tmp_path / "shard"])
    model = fitonce.update(tmp_path / "state", tmp_path / "new")
    assert merged.coefficients == pytest.approx(model.coefficients)
    assert exact_fit(FRAME.loc[[*old.index, *new.index]], formula).gap(model) < 1e-12
    np.testing.assert_allclose(model.predict(tmp_path / "new"), model.predict(new))
    np.testing.assert_allclose(model.predict(tmp_path / "new/k=01"), model.predict(new[new.k == "01"]))
    assert model.evaluate(tmp_path / "new/k=2").rows == sum(new.k == "2")
    parquet({"x": [1.0]}, "none/k=__HIVE_DEFAULT_PARTITION__/part.parquet")
    assert np.isnan(model.predict(tmp_path / "none")).all()
