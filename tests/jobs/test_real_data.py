"""Four models on public data, in the files' own order."""

import numpy as np
import pandas as pd
import pytest
from reference import exact_fit, shared

import fitonce
from fitonce.pipeline.inference.estimate import measure_gap

MODELS = {
    "flights": (
        "flights",
        "I(arr_delay > 15) ~ distance + carrier + origin + dest + C(month) + C(hour)",
        {"family": "binomial"},
    ),
    "freMTPL2 frequency": (
        "freMTPL2freq",
        "ClaimNb ~ Area + VehPower + VehAge + DrivAge + BonusMalus + VehBrand + VehGas + log(Density) + Region",
        {"family": "poisson", "offset": "log(Exposure)"},
    ),
    "beMTPL97 frequency": (
        "beMTPL97",
        "nclaims ~ ageph + bm + power + agec + coverage + sex + fuel + use + C(postcode)",
        {"family": "poisson", "offset": "log(expo)", "l2": 1},
    ),
    "beMTPL97 severity": (
        "beMTPL97",
        "average ~ coverage + ageph + bm + fuel",
        {"family": "gamma", "weights": "nclaims"},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_pass_and_the_cluster_reach_the_independent_fit(name, zarr_group):
    file, formula, options = MODELS[name]
    path = shared(f"{file}.parquet")
    frame = pd.read_parquet(path)
    frame = frame[[column for column in frame if column in f"{formula} {options}"]]
    complete = frame.dropna()
    separated = ["dest[T.LEX]"] * (name == "flights")  # One flight, on time: the limit is the fit without it.
    expected = exact_fit(complete[complete.dest != "LEX"] if separated else complete, formula, **options)
    one_pass = {"passes": 1, "keep_rows": len(complete) // 10, **options}

    both = fitonce.compare(path, formula, cluster="local", workers=2, **one_pass)
    from_zarr = fitonce.fit(zarr_group(frame, rows=65_536), formula, **one_pass)
    fits = {"online": both.online, "online from Zarr": from_zarr, "batch on 2 workers": both.batch}
    for label, model in fits.items():
        print(
            f"{name}, {model.rows:,} rows, {label}: gap {expected.gap(model):.1e}, "
            f"estimated {model.estimated_gap:.1e}, errors within {expected.worst_error(model):.2%}"
        )
        assert expected.gap(model) <= (0.01 if model.solver == "online" else 1e-6)
        assert expected.worst_error(model) <= 0.01
        assert (model.rows, model.to_dict()["separated"], model.is_usable) == (len(complete), separated, True)
    assert measure_gap(from_zarr.estimate, both.online.estimate) <= 1e-6
    assert np.isclose(both.gap, expected.gap(both.online), rtol=0.05, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_a_separated_column_beside_a_heavy_tailed_one_leaves_the_others_right(seed):
    frame = pd.read_csv(shared("hotel_bookings.csv.gz"))
    formula = "is_canceled ~ lead_time + adr + previous_cancellations + deposit_type"
    expected = exact_fit(frame[frame.required_car_parking_spaces == 0], formula, "binomial")
    model = fitonce.fit(
        frame, f"{formula} + required_car_parking_spaces", family="binomial", keep_rows=11_000, seed=seed
    )
    assert model.to_dict()["separated"] == ["required_car_parking_spaces"]
    assert model.passes <= 5
    assert expected.gap(model) <= 0.01
