"""What the one pass gains from workers, what they cost, and what a shared scan reads.

Runs take turns. Times are the solver's own, so no start of a process or a cluster is in them. The exit status is 1 if
a target is missed.
"""

import argparse
import statistics
import sys
from pathlib import Path

from common import DENSE, MIB, generated, run_spec, verdicts

WAYS = {
    "1 worker": ({"cores": 1}, {"kind": "local", "workers": 1}),
    "2 workers": ({"cores": 2}, {"kind": "local", "workers": 2}),
    "2 threads": ({"cores": 2}, {"kind": "threads"}),
}
PENALTIES = [0, 0.01, 0.1, 1, 10, 100, 1000, 10_000]


def speed(sizes: dict[int, str], repeats: int) -> list[tuple[str, bool]]:
    runs = {(way, rows): [] for way in WAYS for rows in sizes}
    for _ in range(repeats):
        for way, rows in runs:
            record = run_spec(*WAYS[way], [DENSE | {"data": sizes[rows], "passes": 1}], every=1).record
            runs[way, rows].append(record["jobs"][0]["result"]["seconds"])
    print(f"{'':10} {'rows':>11} {'median s':>9} {'range s':>12}")
    for (way, rows), times in runs.items():
        print(f"{way:10} {rows:11,} {statistics.median(times):9.2f} {f'{min(times):.2f}-{max(times):.2f}':>12}")
    small, large = sizes
    whole = {way: statistics.median(runs[way, large]) for way in WAYS}
    added = {way: whole[way] - statistics.median(runs[way, small]) for way in WAYS}
    gain, cost = added["1 worker"] / added["2 workers"], whole["2 workers"] / whole["2 threads"]
    print(f"Two workers against one, over the whole pass: {whole['1 worker'] / whole['2 workers']:.2f} times as fast")
    return [
        (f"Two workers against one, on the added rows: {gain:.2f} times as fast (target: 1.7)", gain >= 1.7),
        (f"Two workers against two threads: {cost:.2f} times the time (target: 1.3)", cost <= 1.3),
    ]


def sharing(data: str) -> tuple[str, bool]:
    """Reads are the system's count, less those of the same run on a few rows. On workers it would count sockets too."""
    grid = DENSE | {"passes": 1, "grid.l2": PENALTIES}
    few = generated(Path(data).parent, "dense", 5000)
    budget, cluster = {"cores": 2, "memory": "4GiB"}, {"kind": "threads"}
    floor, eight = (run_spec(budget, cluster, [grid | {"data": source}], every=0.05) for source in (few, data))
    stored = sum(file.stat().st_size for file in Path(data).iterdir())
    ratio = (eight.read - floor.read) / stored
    print(f"8 penalties on {stored / MIB:,.0f} MiB: {eight.record['seconds']:.1f} s")
    return f"8 penalties read {ratio:.3f} times the files' bytes (target: once)", 0.98 < ratio < 1.02


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data is generated and kept: 4 GB at the default size")
    parser.add_argument("--rows", type=int, default=12_000_000, help="the larger size; the smaller is a tenth")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    sizes = {rows: generated(options.folder, "dense", rows) for rows in (options.rows // 10, options.rows)}
    shared = sharing(sizes[options.rows])  # This also warms the page cache and the compiled kernels.
    return verdicts([*speed(sizes, options.repeats), shared])


if __name__ == "__main__":
    sys.exit(main())
