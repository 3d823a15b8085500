"""Another library's fit of `dense`, or glum's of `mixed`, reading included.

It prints the coefficients by fitonce's names, as JSON.

Usage: peers.py PEER DATA THREADS
"""

import importlib.util
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

Coefficients = dict[str, float]
_NO_FEATURES = ("y", "exposure")


def _row_groups(data: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    for file in map(pq.ParquetFile, sorted(data.glob("*.parquet"))):
        yield from map(file.read_row_group, range(file.num_row_groups))


def _columns(data: Path) -> tuple[list[str], list[str]]:
    """The numeric features, and the text ones."""
    import pyarrow.parquet as pq

    fields = [field for field in pq.read_schema(min(data.glob("*.parquet"))) if field.name not in _NO_FEATURES]
    return [f.name for f in fields if f.type != "string"], [f.name for f in fields if f.type == "string"]


def _frame(data: Path) -> Any:
    import pyarrow.parquet as pq

    _, text = _columns(data)
    frame = pq.read_table(data, read_dictionary=text).to_pandas(self_destruct=True, split_blocks=True)
    for name in text:
        frame[name] = frame[name].cat.reorder_categories(sorted(frame[name].cat.categories))
    return frame


def _level_names(frame: Any, text: list[str]) -> list[str]:
    return [f"{name}[T.{level}]" for name in text for level in frame[name].cat.categories[1:]]


def _scaling(data: Path, numeric: list[str]) -> tuple[Any, Any]:
    """Means and deviations, from the first row group."""
    first = next(_row_groups(data)).select(numeric).to_pandas().astype(float)
    return first.mean().to_numpy(), first.std().to_numpy()


def _unscaled(names: list[str], intercept: float, slopes: Any, means: Any, deviations: Any) -> Coefficients:
    slopes = slopes / deviations
    return {"Intercept": intercept - slopes @ means, **dict(zip(names, slopes, strict=True))}


def glum(data: Path, threads: int) -> Coefficients:
    import numpy as np
    from glum import GeneralizedLinearRegressor

    frame, (numeric, text) = _frame(data), _columns(data)
    family, offset = ("poisson", np.log(frame["exposure"].to_numpy(float))) if text else ("binomial", None)
    features = frame[numeric + text]
    model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True)
    model.fit(features, frame["y"].to_numpy(), offset=offset)
    return {"Intercept": model.intercept_, **dict(zip(numeric + _level_names(frame, text), model.coef_, strict=True))}


def newton_cholesky(data: Path, threads: int) -> Coefficients:
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    frame, (numeric, _) = _frame(data), _columns(data)
    y, x, (means, deviations) = frame["y"].to_numpy(), frame[numeric].to_numpy(copy=True), _scaling(data, numeric)
    del frame
    x -= means.astype(x.dtype)  # Scaled columns let it stay in float32.
    x /= deviations.astype(x.dtype)
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-6).fit(x, y)
    return _unscaled(numeric, model.intercept_[0], model.coef_[0], means, deviations)


def averaged_sgd(data: Path, threads: int) -> Coefficients:
    import numpy as np
    from sklearn.linear_model import SGDClassifier

    numeric, _ = _columns(data)
    means, deviations = _scaling(data, numeric)
    model = SGDClassifier("log_loss", penalty=None, learning_rate="constant", eta0=0.003, average=True, shuffle=False)
    for group in _row_groups(data):
        x = (np.asarray(group.select(numeric).combine_chunks().to_batches()[0].to_tensor()) - means) / deviations
        model.partial_fit(x, group["y"].to_numpy(), classes=[0, 1])
    return _unscaled(numeric, model.intercept_[0], model.coef_[0], means, deviations)


def dask_ml(data: Path, threads: int) -> Coefficients:
    import dask
    import dask.dataframe as dd
    from dask_ml.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    numeric, _ = _columns(data)
    means, deviations = _scaling(data, numeric)
    # Threads, with the scaled rows held in memory, are its fastest; its own scaling would be redone at each step.
    with dask.config.set(scheduler="threads", num_workers=threads), threadpool_limits(1):
        table = dd.read_parquet(data, split_row_groups=True)[[*numeric, "y"]].to_dask_array()
        x, y = dask.persist((table[:, :-1] - means) / deviations, table[:, -1].astype(float))
        model = LogisticRegression(solver="newton", tol=1e-3, solver_kwargs={"normalize": False})
        model.fit(x.compute_chunk_sizes(), y.compute_chunk_sizes())
    return _unscaled(numeric, model.intercept_, model.coef_, means, deviations)


class Peer(NamedTuple):
    fit: Callable[[Path, int], Coefficients]
    module: str

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None


PEERS = {
    "glum": Peer(glum, "glum"),
    "newton-cholesky": Peer(newton_cholesky, "sklearn"),
    "averaged-sgd": Peer(averaged_sgd, "sklearn"),
    "dask-ml": Peer(dask_ml, "dask_ml"),
}

if __name__ == "__main__":
    coefficients = PEERS[sys.argv[1]].fit(Path(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps({"coefficients": {name: float(value) for name, value in coefficients.items()}}))
