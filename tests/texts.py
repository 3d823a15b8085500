"""Writing small text files and reading them back whole."""

from fitonce.storage.formats import open_source
from fitonce.storage.source import Meter


def saved(folder, content, name="data"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(data, *columns, batch_rows=1000):
    source = open_source(data)
    values = {name: [] for name in columns or source.columns}
    for chunk in source.chunks(list(values)):
        batches = list(chunk.read(batch_rows, Meter()))
        assert sum(batch.rows for batch in batches) == chunk.rows
        for batch in batches:
            assert batch.rows <= batch_rows
            for name, column in batch.columns.items():
                values[name] += column.to_pylist()
    return values
