"""What a row costs `fitonce fit`, against a process that only decodes it, and whether the memory budget holds.

Both run as fresh processes, in turn, on `dense` at two sizes. The difference between the sizes leaves start-up out.
The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from common import FITONCE, MIB, generated, verdicts

MOST_RATIO, MOST_GAP = 2.5, 0.001


def measure(command: list[str]) -> tuple[float, int]:
    """Seconds, and the peak resident bytes as the kernel recorded them."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if psutil.MACOS else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data is generated and kept: 4 GB at the default size")
    parser.add_argument("--rows", type=int, default=12_000_000, help="the larger size; the smaller is a tenth")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", type=int, default=768, help="in MiB")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    sizes = (options.rows // 10, options.rows)
    commands, gaps = {}, {}
    for rows in sizes:
        data = generated(options.folder, "dense", rows)
        model = [data, "y ~ .", "--family", "binomial", "--passes", "1", "--quiet"]
        model += ["--threads", str(options.threads), "--memory", f"{options.memory}MiB"]
        commands["decode only", rows] = [
            sys.executable,
            str(Path(__file__).with_name("decode_only.py")),
            data,
            str(options.threads),
        ]
        commands["fitonce fit", rows] = [*FITONCE, "fit", *model]
        # This also warms the page cache and the compiled kernels.
        gaps[rows] = json.loads(subprocess.check_output([*FITONCE, "compare", *model, "--json"]))["gap"]

    runs = {key: [] for key in commands}
    for _ in range(options.repeats):
        for key, command in commands.items():
            runs[key].append(measure(command))

    print(f"{'':12} {'rows':>11} {'median s':>9} {'range s':>12} {'peak MiB':>9} {'gap':>8}")
    seconds, peaks = {}, {}
    for (name, rows), results in runs.items():
        times, memories = zip(*results, strict=True)
        seconds[name, rows], peaks[name, rows] = statistics.median(times), max(memories) / MIB
        gap = f"{gaps[rows]:.1e}" if name == "fitonce fit" else ""
        spread = f"{min(times):.2f}-{max(times):.2f}"
        print(f"{name:12} {rows:11,} {seconds[name, rows]:9.2f} {spread:>12} {peaks[name, rows]:9.0f} {gap:>8}")
    fit, floor = (seconds[name, sizes[1]] - seconds[name, sizes[0]] for name in ("fitonce fit", "decode only"))
    targets = [
        (f"Added rows: {fit:.2f} s against {floor:.2f} s, a ratio of", fit / floor, MOST_RATIO),
        ("Peak MiB:", max(peaks["fitonce fit", rows] for rows in sizes), options.memory),
        ("Measured gap:", max(gaps.values()), MOST_GAP),
    ]
    return verdicts(
        [(f"{label} {value:.3g} (target: at most {most})", value <= most) for label, value, most in targets]
    )


if __name__ == "__main__":
    sys.exit(main())
