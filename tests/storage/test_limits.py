from pathlib import Path

import numpy as np
import pytest

import fitonce
from fitonce.storage import limits

NAMES = [f"x{number}" for number in range(40)]
TABLE = dict(zip(["y", *NAMES], np.random.default_rng(0).normal(size=(41, 60)), strict=True))
SUM = f"({' + '.join(NAMES)})"
TOO_LARGE = {
    "long": (" + ".join(["x0"] * 300_000), "1,000,000 characters"),
    "calls": ("abs(" * 300 + "x0" + ")" * 300, "200 levels of nesting"),
    "sum": (f"I({' + '.join(['x0'] * 202)})", "200 levels of nesting"),
    "longer sum": (f"I({' + '.join(['x0'] * 5000)})", "200 levels of nesting"),
    "chains": ("I(" + "0 < (" * 40 + "x0" + ") < 1" * 40 + ")", "100,000 operations"),
    "lists": ("I(" + "(" * 40 + "x0" + " in [0, 1])" * 40 + ")", "100,000 operations"),
    "brackets": ("(" * 201 + "x0" + ")" * 201, "200 levels of nesting"),
    "tower": ("x0" + "^1" * 50_000, "200 levels of nesting"),
    "product": (":".join(f"I(x0 + {number})" for number in range(101)), "100 factors"),
    "power": (f"{SUM}^9", "100,000 terms"),
    "bases": (":".join(f"poly({name}, 30, raw=True)" for name in NAMES[:5]), "100,000 terms"),
    "square": (f"({SUM}:({' + '.join(f'abs({name})' for name in NAMES)}))^2", "1,000,000 products"),
    "crossed": (":".join(f"C({name} > 0)" for name in NAMES[:13]), "12 categorical factors"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_formula_beyond_a_limit_is_refused_in_a_short_message(case):
    terms, limit = TOO_LARGE[case]
    with pytest.raises(fitonce.InputError, match=f"more than {limit}") as refusal:
        fitonce.fit(TABLE, f"y ~ {terms}")
    assert len(str(refusal.value)) < 2100


def test_an_expression_at_the_limit_is_fitted_saved_and_loaded(tmp_path):
    fitonce.fit(TABLE, f"y ~ I({' + '.join(['x0'] * 201)})").save(tmp_path / "m")
    line = np.polyfit(TABLE["x0"], TABLE["y"], 1)
    np.testing.assert_allclose(fitonce.load(tmp_path / "m").predict(TABLE), np.polyval(line, TABLE["x0"]), atol=1e-12)


def test_the_manual_states_each_limit():
    manual = (Path(__file__).parents[2] / "docs" / "formats.md").read_text("utf-8")
    stated = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert stated
    assert [limit for limit in stated if f"{limit.most:,} {limit.unit}" not in manual] == []
