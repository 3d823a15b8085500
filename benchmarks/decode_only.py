"""The floor for a fit: decode every chunk of a Parquet folder or a CSV file, and do nothing with it.

Usage: decode_only.py DATA THREADS [COLUMNS|BYTES]

COLUMNS asks pyarrow for so many at a time, as fitonce does, instead of for a whole row group.
BYTES has it parse CSV in ranges of lines of that size, instead of into one table.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def decode_parquet(folder: Path, pool: ThreadPoolExecutor, step: int = 0) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def decode(group: tuple[Path, pq.FileMetaData, int]) -> int:
        path, footer, number = group
        text = [field.name for field in footer.schema.to_arrow_schema() if pa.types.is_string(field.type)]
        # The fastest settings found for each way; pyarrow's defaults would flatter fitonce.
        settings = {"pre_buffer": False, "buffer_size": 0 if step else 1 << 16}
        reader, names = pq.ParquetFile(path, metadata=footer, read_dictionary=text, **settings), footer.schema.names
        parts = [names[start : start + step] for start in range(0, len(names), step)] if step else [None]
        tables = [reader.read_row_group(number, part, use_threads=False) for part in parts]
        return tables[0].num_rows

    footers = {path: pq.read_metadata(path) for path in sorted(folder.glob("*.parquet"))}
    groups = [(path, footer, number) for path, footer in footers.items() for number in range(footer.num_row_groups)]
    return sum(pool.map(decode, groups))


def decode_csv(path: Path, pool: ThreadPoolExecutor, step: int = 0) -> int:
    """No field may span lines."""
    import pyarrow as pa
    from pyarrow import csv

    if not step:
        pa.set_cpu_count(int(sys.argv[2]))
        return csv.read_csv(path).num_rows
    schema = csv.open_csv(path).schema
    reading = csv.ReadOptions(use_threads=False, block_size=2 * step, column_names=schema.names)
    converting = csv.ConvertOptions(column_types=schema)

    def decode(start: int) -> int:
        with path.open("rb") as file:
            file.seek(start)
            text = file.read(max(0, step - len(file.readline()))) + file.readline()
        return csv.read_csv(pa.BufferReader(text), reading, convert_options=converting).num_rows if text else 0

    return sum(pool.map(decode, range(0, path.stat().st_size, step)))


if __name__ == "__main__":
    data = Path(sys.argv[1])
    with ThreadPoolExecutor(int(sys.argv[2])) as threads:
        decode = decode_csv if data.suffix == ".csv" else decode_parquet
        print(decode(data, threads, *map(int, sys.argv[3:])))
