"""Delta Lake and Iceberg tables beside the same files as a plain Parquet folder. All are whole commands.

One race fits all rows. The other fits one day of a table of many files, which the log finds without their footers.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from common import FITONCE
from race import Entry, errand, race

FORMULA = "y ~ . - day"


def write_tables(folder: Path, rows: int, files: int) -> None:
    """Each file is a day. The three copies are links to the same files."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from deltalake import convert_to_deltalake
    from pyiceberg.catalog.sql import SqlCatalog

    (plain := folder / "plain").mkdir(parents=True)
    random = np.random.default_rng(0)
    for day in range(files):
        x = random.normal(size=(20, rows // files))
        y = random.random(x.shape[1]) < 1 / (1 + np.exp(-x.sum(axis=0) / 5))
        columns = {"y": y.astype(float), "day": np.full(len(y), day)} | {f"x{j}": each for j, each in enumerate(x)}
        pq.write_table(pa.table(columns), plain / f"part-{day}.parquet", row_group_size=131_072)
    for copy in ("delta", "iceberg/data"):
        shutil.copytree(plain, folder / copy, copy_function=lambda old, new: Path(new).hardlink_to(old))
    convert_to_deltalake(folder / "delta")
    catalog = SqlCatalog("benchmark", uri=f"sqlite:///{folder}/catalog.db")
    catalog.create_namespace("lake")
    table = catalog.create_table("lake.days", pa.table(columns).schema, location=f"file://{folder}/iceberg")
    table.add_files([f"file://{path}" for path in sorted((folder / "iceberg/data").iterdir())])


def compare(title: str, folder: Path, rows: int, files: int, repeats: int, *flags: str) -> None:
    errand("write_tables", folder, rows, files, module="lakehouse")
    words = [FORMULA, "--family", "binomial", *flags, "--json", "--quiet"]
    entries = [Entry(name, [*FITONCE, "fit", folder / name, *words]) for name in ("plain", "delta", "iceberg")]
    plain, *tables = race(f"{title}: {rows:,} rows in {files:,} files", entries, repeats)
    for entry in tables:
        if entry.printed["rows"] != plain.printed["rows"]:
            raise SystemExit(f"{entry.label} fitted other rows than the plain folder.")
        print(f"  {entry.label} takes {entry.seconds / plain.seconds:.2f} times as long as the plain folder")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=3000, help="of the race with a condition")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as top:
        compare("All rows", Path(top, "few"), given.rows, 10, given.repeats)
        compare("One day", Path(top, "many"), given.rows, given.files, given.repeats, "--where", "day == 1")


if __name__ == "__main__":
    main()
