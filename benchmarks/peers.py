"""Another library's fit of `dense` or `mixed`, reading included. Prints the coefficients by fitonce's names, as JSON.

Usage: peers.py PEER DATA THREADS
"""

import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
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
    import scipy.sparse
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    frame, (numeric, text) = _frame(data), _columns(data)
    y, names = frame["y"].to_numpy(), numeric + _level_names(frame, text)
    if not text:  # Scaled columns let it stay in float32.
        x, (means, deviations) = frame[numeric].to_numpy(copy=True), _scaling(data, numeric)
        del frame
        x -= means.astype(x.dtype)
        x /= deviations.astype(x.dtype)
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-6).fit(x, y)
        return _unscaled(numeric, model.intercept_[0], model.coef_[0], means, deviations)
    blocks = [scipy.sparse.csr_array(frame[numeric].to_numpy(float))]
    for name in text:
        entries = np.ones(len(y)), frame[name].cat.codes.to_numpy(), np.arange(len(y) + 1, dtype=np.int32)
        blocks.append(scipy.sparse.csr_array(entries)[:, 1:])
    x, exposure = scipy.sparse.hstack(blocks, format="csr"), frame["exposure"].to_numpy(float)
    del frame, blocks
    model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-6).fit(x, y / exposure, sample_weight=exposure)
    return {"Intercept": model.intercept_, **dict(zip(names, model.coef_, strict=True))}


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


def vowpal_wabbit(data: Path, threads: int) -> Coefficients:
    import numpy as np
    from vowpalwabbit import Workspace

    numeric, _ = _columns(data)
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights")
        arguments = ["--data", os.devnull, "--cache_file", str(_cache_of(data)), "--loss_function", "logistic"]
        Workspace(arg_list=[*arguments, "--quiet", "--predict_only_model", "--readable_model", str(weights)]).finish()
        lines = re.findall(r"^(\d+):(\S+)", weights.read_text(), re.MULTILINE)
    found = {int(place): float(value) for place, value in lines}
    slopes = np.array([found.pop(place) for place in range(len(numeric))])
    (intercept,) = found.values()
    return _unscaled(numeric, intercept, slopes, *_scaling(data, numeric))


def _cache_of(data: Path) -> Path:
    return data.with_name(f"{data.name}.vw")


def prepare_vowpal_wabbit(data: Path) -> None:
    """It cannot read Parquet. It gets scaled columns in its own binary format, and this is not timed."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    from vowpalwabbit import Workspace

    if _cache_of(data).exists():
        return
    numeric, _ = _columns(data)
    with tempfile.NamedTemporaryFile(dir=data.parent) as text:
        means, deviations = _scaling(data, numeric)
        for group in _row_groups(data):
            fields = [pc.if_else(pc.equal(group["y"], 1), "1", "-1"), pa.repeat("|", len(group))]
            for place, name in enumerate(numeric):
                scaled = pa.array((group[name].to_numpy() - means[place]) / deviations[place], pa.float32())
                fields.append(pc.binary_join_element_wise(str(place), scaled.cast(pa.string()), ":"))
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
            pyarrow.csv.write_csv(pa.table(fields, list(map(str, range(len(fields))))), text.file, options)
        text.flush()
        Workspace(arg_list=["--data", text.name, "--cache_file", str(_cache_of(data)), "--noop", "--quiet"]).finish()


def spark(data: Path, threads: int) -> Coefficients:
    import psutil
    from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
    from pyspark.ml.regression import GeneralizedLinearRegression
    from pyspark.sql import SparkSession, functions

    settings = {"spark.driver.memory": f"{psutil.virtual_memory().total >> 21}m", "spark.ui.enabled": "false"}
    settings |= {"spark.driver.host": "127.0.0.1", "spark.ui.showConsoleProgress": "false"}
    session = SparkSession.builder.master(f"local[{threads}]").config(map=settings).getOrCreate()
    table, (numeric, text) = session.read.parquet(str(data)), _columns(data)
    names, model = list(numeric), GeneralizedLinearRegression(family="binomial", labelCol="y", tol=1e-4)
    codes, dummies = ([f"{name} {kind}" for name in text] for kind in ("code", "dummies"))
    if text:  # The encoder drops the last level, which in falling order is fitonce's reference.
        indexer = StringIndexer(inputCols=text, outputCols=codes, stringOrderType="alphabetDesc").fit(table)
        table = indexer.transform(table).withColumn("offset", functions.log("exposure"))
        table = OneHotEncoder(inputCols=codes, outputCols=dummies).fit(table).transform(table)
        for name, levels in zip(text, indexer.labelsArray, strict=True):
            names += [f"{name}[T.{level}]" for level in levels[:-1]]
        model.setParams(family="poisson", offsetCol="offset")
    table = VectorAssembler(inputCols=numeric + dummies, outputCol="features").transform(table)
    fitted = model.fit(table.select("features", "y", *["offset"] * bool(text)).cache())
    return {"Intercept": fitted.intercept, **dict(zip(names, fitted.coefficients.toArray(), strict=True))}


class Peer(NamedTuple):
    fit: Callable[[Path, int], Coefficients]
    module: str
    fits_mixed: bool = False
    program: str = ""
    prepare: Callable[[Path], None] | None = None

    @property
    def lack(self) -> str:
        if not importlib.util.find_spec(self.module):
            return f"{self.module} is not installed"
        return f"{self.program} is not installed" if self.program and not shutil.which(self.program) else ""


# scikit-learn's SGD has no Poisson loss, and dask-ml no offset. Vowpal Wabbit is timed on `dense` alone.
PEERS = {
    "glum": Peer(glum, "glum", fits_mixed=True),
    "newton-cholesky": Peer(newton_cholesky, "sklearn", fits_mixed=True),
    "averaged-sgd": Peer(averaged_sgd, "sklearn"),
    "dask-ml": Peer(dask_ml, "dask_ml"),
    "vowpal-wabbit": Peer(vowpal_wabbit, "vowpalwabbit", prepare=prepare_vowpal_wabbit),
    "spark": Peer(spark, "pyspark", fits_mixed=True, program="java"),
}

if __name__ == "__main__":
    coefficients = PEERS[sys.argv[1]].fit(Path(sys.argv[2]), int(sys.argv[3]))
    print(json.dumps({"coefficients": {name: float(value) for name, value in coefficients.items()}}))
