"""Predictions to a Parquet file, out of core."""

from collections.abc import Iterator

import pyarrow as pa

from fitonce.jobs.progress import watching
from fitonce.pipeline.predictor import Scoring
from fitonce.storage.writers import write_parquet

_GROUP_ROWS = 1 << 18


def write_predictions(scoring: Scoring, out: str, progress: bool) -> None:
    """Write the column `prediction`, one row for each of the source's, with null where there is none."""
    with watching("predict", progress) as observer:

        def row_groups() -> Iterator[pa.Table]:
            observer.pass_began(1, sum(chunk.rows for chunk in scoring.chunks))
            held: list[pa.Array] = []
            written = 0
            for means in scoring.batches():
                if scoring.rows - written > _GROUP_ROWS:
                    yield _table(held)
                    held, written = [], scoring.rows - len(means)
                held.append(pa.array(means, from_pandas=True))
                observer.rows_read(0, scoring.rows)
            yield _table(held)

        write_parquet(out, row_groups())


def _table(parts: list[pa.Array]) -> pa.Table:
    return pa.table({"prediction": pa.chunked_array(parts, pa.float64())})
