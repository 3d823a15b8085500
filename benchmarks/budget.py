"""Whether six mixed jobs keep to one budget, and each to its projection when it runs alone.

Resident memory is summed over all processes, every 20 ms, from outside. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

from common import DENSE, MIB, MIXED, generated, run_spec, verdicts

BUDGET, CLUSTER = {"cores": 2, "memory": "2GiB"}, {"kind": "local"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data is generated and kept: 2.5 GB at the default size")
    parser.add_argument("--rows", type=int, default=4_000_000)
    options = parser.parse_args()

    dense, zarr = (generated(options.folder, "dense", options.rows, suffix) for suffix in ("", ".zarr"))
    mixed = generated(options.folder, "mixed", options.rows)
    jobs = [
        DENSE | {"name": "dense online", "data": dense},
        DENSE | {"name": "dense batch", "data": dense, "solver": "batch"},
        DENSE | {"name": "Zarr online", "data": zarr, "grid.l2": [1, 100]},
        MIXED | {"name": "mixed online", "data": mixed},
        MIXED | {"name": "mixed batch", "data": mixed, "solver": "batch"},
        {"name": "gaussian online", "data": mixed, "formula": "x0 ~ x1 + x2 + c0*c1 + c6"},
    ]
    tiny = {"data": generated(options.folder, "dense", 100), "formula": "y ~ x0"}
    run_spec(BUDGET, CLUSTER, [tiny])  # This compiles the kernels, if they are not yet.
    idle = run_spec(BUDGET, CLUSTER, [tiny])
    baseline = idle.record["baseline"]
    print(f"{'MiB':16} {'projected':>10} {'peak':>6} {'projected own':>14} {'peak less idle':>15}")
    print(f"{'idle':16} {baseline / MIB:10.0f} {idle.peak / MIB:6.0f}")
    are_within = [idle.peak <= baseline]
    for job in jobs:
        own = run_spec(BUDGET, CLUSTER, [job], "--dry-run").record["jobs"][0]["memory"]
        peak = run_spec(BUDGET, CLUSTER, [job]).peak
        figures = [size / MIB for size in (baseline + own, peak, own, peak - idle.peak)]
        print("{:16} {:10.0f} {:6.0f} {:14.0f} {:15.0f}".format(job["name"], *figures), flush=True)
        are_within.append(peak <= baseline + own and peak - idle.peak <= own)
    together = run_spec(BUDGET, CLUSTER, jobs)
    return verdicts(
        [
            ("Each job alone stays within its projection", all(are_within)),
            (
                f"Together: {together.peak / MIB:.0f} MiB at the peak (target: at most 2048)",
                together.peak <= 2048 * MIB,
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
