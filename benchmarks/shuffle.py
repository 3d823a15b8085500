"""Whether `convert --shuffle` of data ten times the memory budget keeps to that budget, and keeps every row.

Resident memory is summed over all processes, every 20 ms, from outside. The exit status is 1 if a target is missed.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from common import FITONCE, MIB, generated, verdicts, watched

ROW_BYTES = 201  # Of the dense workload, in memory.


def hashes(folder: Path) -> np.ndarray:
    """64 bits for each row, which depend on all its values."""
    parts = []
    for file in sorted(folder.glob("*.parquet")):
        for batch in pq.ParquetFile(file).iter_batches(use_threads=False):
            mixed = np.zeros(len(batch), np.uint64)
            for values in (column.to_numpy() for column in batch.columns):
                mixed = (mixed ^ values.view(f"u{values.itemsize}")) * np.uint64(0x9E3779B97F4A7C15)
                mixed ^= mixed >> np.uint64(29)
            parts.append(mixed)
    return np.concatenate(parts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data, while this runs; it needs 40 times the budget")
    parser.add_argument("--memory", type=int, default=512, help="the budget, in MiB")
    parser.add_argument("--times", type=float, default=10, help="the data's size in memory, over the budget")
    options = parser.parse_args()

    rows = math.ceil(options.times * options.memory * MIB / ROW_BYTES / 1e5) * 100_000
    flags = ["--shuffle", "--memory", f"{options.memory}MiB", "--json", "--quiet"]
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        data = Path(generated(Path(folder), "dense", rows))
        peak = watched([*FITONCE, "convert", str(data), "out", *flags], folder).peak
        print(f"{rows:,} rows, {rows * ROW_BYTES / MIB:,.0f} MiB in memory")
        before, after = hashes(data), hashes(Path(folder, "out"))
    was_at, is_at = np.argsort(before), np.argsort(after)
    are_kept = np.array_equal(before[was_at], after[is_at])
    errors = abs(np.corrcoef(was_at, is_at)[0, 1]) * math.sqrt(rows) if are_kept else math.inf
    return verdicts(
        [
            (f"{peak / MIB:.0f} MiB at the peak (target: at most {options.memory})", peak <= options.memory * MIB),
            ("Every row is there, as often as before", are_kept),
            (f"Old and new places correlate by {errors:.1f} standard errors (target: under 4)", errors < 4),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
