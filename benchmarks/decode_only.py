"""The floor for a fit: decode every row group of a folder with pyarrow, and do nothing with it.

Usage: decode_only.py FOLDER THREADS
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def decode(group: tuple[Path, pq.FileMetaData, int]) -> int:
    path, footer, number = group
    text = [field.name for field in footer.schema.to_arrow_schema() if pa.types.is_string(field.type)]
    # The fastest settings found; pyarrow's defaults would flatter fitonce.
    reader = pq.ParquetFile(path, metadata=footer, read_dictionary=text, pre_buffer=False, buffer_size=1 << 16)
    return reader.read_row_group(number, use_threads=False).num_rows


if __name__ == "__main__":
    footers = {path: pq.read_metadata(path) for path in sorted(Path(sys.argv[1]).glob("*.parquet"))}
    groups = [(path, footer, number) for path, footer in footers.items() for number in range(footer.num_row_groups)]
    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        print(sum(pool.map(decode, groups)))
