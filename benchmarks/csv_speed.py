"""A fit from CSV beside Arrow's bare parse of the same file: each a fresh process, in turn, on the same cores.

Arrow parses in two ways, and the faster is the floor: the whole file into memory with `read_csv`, and ranges of lines
that are thrown away, with the types given. The ratio is of the time that nine tenths of the rows add, which leaves
start-up out. The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from common import DENSE, FITONCE, MIB, MIXED, generated, verdicts
from race import Entry, race
from speed import HERE, MOST_GAP, Targets, at_most, fit_command

MOST_RATIO = 1.5
WORKLOADS = {"dense": (DENSE, 4_000_000), "mixed": (MIXED, 8_000_000)}


def entries(workload: str, rows: int, options: argparse.Namespace) -> list[Entry]:
    """The exact fit is that of the Parquet files from which the text was written."""
    model, stored = WORKLOADS[workload][0], Path(generated(options.folder, workload, rows))
    text, exact = (stored.with_name(f"{stored.name}.{ending}") for ending in ("csv", "exact"))
    if not text.exists():
        subprocess.run([*FITONCE, "convert", stored, text], check=True, stdout=sys.stderr)
    if not exact.exists():
        subprocess.run(fit_command(stored, model, "--solver", "batch", "--out", exact), check=True, capture_output=True)
    parse, size = [sys.executable, HERE / "decode_only.py", text, options.threads], text.stat().st_size // MIB
    return [
        Entry(f"fitonce, {rows:,} rows, {size:,} MiB", fit_command(text, model, "--threads", options.threads), exact),
        Entry("Arrow, the whole file", parse),
        Entry("Arrow, 1 MiB at a time", [*parse, MIB]),
    ]


def measure(workload: str, options: argparse.Namespace) -> Targets:
    rows = round(WORKLOADS[workload][1] * options.scale)
    large, small = entries(workload, rows, options), entries(workload, rows // 10, options)
    race(f"{workload}.csv", large + small, options.repeats)
    fit, *parses = (more.seconds - fewer.seconds for more, fewer in zip(large, small, strict=True))
    whole = large[0].seconds / min(entry.seconds for entry in large[1:])
    print(f"  Whole processes, start-up included: {whole:.2f} times the faster parse")
    yield at_most(f"{workload}: {fit:.2f} s against Arrow's {min(parses):.2f} s", fit / min(parses), MOST_RATIO)
    yield at_most(f"{workload}: gap", large[0].gap, MOST_GAP)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("folder", type=Path, help="where the data is generated and kept: 6 GB")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of rows")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    sys.exit(verdicts([target for workload in options.workloads for target in measure(workload, options)]))
