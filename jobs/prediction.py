"""Predictions to a Parquet file, out of core."""

from collections.abc import Iterator

import pyarrow as pa

from fitonce.pipeline.model import Model
from fitonce.pipeline.predictor import Scoring
from fitonce.pipeline.scan import Observer
from fitonce.storage.writers import write_parquet

_GROUP_ROWS = 1 << 18


def write_predictions(model: Model, scoring: Scoring, out: str, observer: Observer) -> tuple[str, list[str]]:
    """Write the column `prediction`, one row for each of the source's. Returns a sentence on it, and warnings."""

    def row_groups() -> Iterator[pa.Table]:
        observer.pass_began(1, sum(chunk.rows for chunk in scoring.chunks))
        held: list[pa.Array] = []
        written = counted = 0
        for means in scoring.batches():
            if scoring.rows - written > _GROUP_ROWS:
                yield _table(held)
                held, written = [], scoring.rows - len(means)
            held.append(pa.array(means, from_pandas=True))
            observer.rows_read(0, scoring.rows)
            observer.advanced(scoring.meter.bytes_read - counted)
            counted = scoring.meter.bytes_read
        yield _table(held)

    write_parquet(out, row_groups())
    incomplete = f" {scoring.incomplete_rows:,} are null, for a missing feature." if scoring.incomplete_rows else ""
    partial = ["The model is partial: a budget stopped its fit early."] * model.partial
    return f"Wrote {scoring.rows:,} rows to {out}.{incomplete}", partial + scoring.warnings()


def _table(parts: list[pa.Array]) -> pa.Table:
    return pa.table({"prediction": pa.chunked_array(parts, pa.float64())})
