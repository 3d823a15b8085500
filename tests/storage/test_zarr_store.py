import asyncio

import numpy as np
import pytest
import zarr
from cases import make_table
from reference import exact_fit, shared

import fitonce
from fitonce.storage.formats import open_source
from fitonce.storage.source import Meter


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"zarr_format": 3}, {"shards": (1500,)}])
def test_each_format_gives_the_exact_fit(zarr_group, layout):
    frame = make_table()
    model = fitonce.fit(zarr_group(frame, **layout), "y ~ x + a + C(month)", family="binomial")
    assert exact_fit(frame, "y ~ x + a + C(month)", "binomial").gap(model) < 1e-9


@pytest.mark.parametrize(
    ("x_layout", "y_rows"),
    [
        ({"chunks": (300, 3)}, 700),
        ({"chunks": (301, 3)}, 997),
        ({"chunks": (4000, 1)}, 10),
        ({"chunks": (250, 2), "shards": (1000, 4)}, 4000),
    ],
)
def test_a_matrix_is_its_columns_however_it_is_chunked(tmp_path, x_layout, y_rows):
    frame = make_table("gaussian")
    group = zarr.create_group(tmp_path / "t.zarr")
    group.create_array("X", data=frame[["x", "z", "e"]].to_numpy(), **x_layout)
    group.create_array("y", data=frame.y.to_numpy(), chunks=(y_rows,))
    for formula, columns in (("y ~ X", "x + z + e"), ("y ~ .", "x + z + e"), ("y ~ X - X[1]", "x + e")):
        found = fitonce.fit(tmp_path / "t.zarr", formula).coefficients
        np.testing.assert_allclose(list(found.values()), exact_fit(frame, f"y ~ {columns}").coefficients, rtol=1e-9)
    assert list(found) == ["Intercept", "X[0]", "X[2]"]


@pytest.mark.parametrize("layout", [{}, {"shards": (1000,)}])
def test_an_absent_chunk_is_counted_in_a_warning(zarr_group, layout):
    path = zarr_group(make_table("gaussian"), rows=1000, **layout)
    assert fitonce.fit(path, "y ~ x").warnings == []
    (path / "x/c/2").unlink()
    assert "1 chunk(s)" in fitonce.fit(path, "y ~ x").warnings[0]


def test_faults_name_the_array(zarr_group):
    path = zarr_group(make_table("gaussian"))
    group = zarr.open_group(path)
    group.create_array("short", data=np.ones(7))
    group["z"].attrs["scale_factor"] = 0.1
    (path / "x/c/1").write_bytes(b"damaged")
    for column, message in (("short", "'short' has 7"), ("z", "'z' is packed"), ("x", r"Cannot read .*zarr/x")):
        with pytest.raises(fitonce.InputError, match=message):
            fitonce.fit(path, f"y ~ {column}")


def test_other_writers_stores_give_zarrs_values():
    arrays = {
        path.parent: zarr.open(path.parent, mode="r")
        for name in ("zarr.json", ".zarray")
        for path in shared("zarr-stores").rglob(name)
    }
    matrices = {path: array for path, array in arrays.items() if getattr(array, "ndim", 0) == 2}
    assert matrices
    for path, array in matrices.items():
        source = open_source(path)
        batches = [batch for chunk in source.chunks(source.columns["X"]) for batch in chunk.read(3, Meter())]
        rows = np.vstack([np.column_stack([batch.columns[name] for name in source.columns["X"]]) for batch in batches])
        np.testing.assert_array_equal(rows, array[:], err_msg=str(path))


def test_a_store_is_read_inside_a_running_event_loop_as_in_a_notebook(zarr_group):
    path = zarr_group(make_table())
    model = fitonce.fit(path, "y ~ x + a", family="binomial")

    async def cell():
        return model.predict(path)

    np.testing.assert_array_equal(asyncio.run(cell()), model.predict(path))
