"""What the one pass gains from workers, what they cost, what a shared scan reads, and what a task costs the scheduler.

Runs take turns. Times are the solver's own, so no start of a process or a cluster is in them. The exit status is 1 if
a target is missed.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from common import DENSE, MIB, generated, run_spec, verdicts
from distributed import Client

import fitonce

WAYS = {
    "1 worker": ({"cores": 1}, {"kind": "local", "workers": 1}),
    "2 workers": ({"cores": 2}, {"kind": "local", "workers": 2}),
    "2 threads": ({"cores": 2}, {"kind": "threads"}),
}
PENALTIES = [0, 0.01, 0.1, 1, 10, 100, 1000, 10_000]
FAR_ROWS, FAR_WORKERS, FAR_CHUNK_ROWS, FAR_TASKS = 1e11, 1000, 125_000, 1 << 14


def speed(sizes: dict[int, str], repeats: int) -> tuple[list[tuple[str, bool]], float]:
    """The targets, and a worker's seconds for a row."""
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
    targets = [
        (f"Two workers against one, on the added rows: {gain:.2f} times as fast (target: 1.7)", gain >= 1.7),
        (f"Two workers against two threads: {cost:.2f} times the time (target: 1.3)", cost <= 1.3),
    ]
    return targets, added["1 worker"] / (large - small)


def sharing(data: str) -> tuple[str, bool]:
    """Reads are the system's count, less those of the same run on a few rows."""
    grid = DENSE | {"passes": 1, "grid.l2": PENALTIES}
    few = generated(Path(data).parent, "dense", 5000)
    budget, cluster = {"cores": 2, "memory": "4GiB"}, {"kind": "local"}
    floor, eight = (run_spec(budget, cluster, [grid | {"data": source}], every=0.05) for source in (few, data))
    stored = sum(file.stat().st_size for file in Path(data).iterdir())
    ratio = (eight.read - floor.read) / stored
    print(f"8 penalties on {stored / MIB:,.0f} MiB: {eight.record['seconds']:.1f} s")
    return f"8 penalties read {ratio:.3f} times the files' bytes (target: once)", 0.98 < ratio < 1.02


def load(data: str, fits: int = 10) -> tuple[float, float]:
    """CPU seconds for each task, in a scheduler's process and in the coordinator's, less what they spend idle."""
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pq.read_table(data), fine := f"{folder}/fine.parquet", row_group_size=2000)
        dask, quiet = [sys.executable, "-m", "dask"], {"stderr": subprocess.DEVNULL, "cwd": folder}
        common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        common += ["--scheduler-file", f"{folder}/scheduler.json"]
        scheduler = psutil.Popen([*dask, "scheduler", "--port", "0", *common], **quiet)
        workers = [psutil.Popen([*dask, "worker", "--nthreads", "1", "--no-nanny", *common], **quiet) for _ in range(2)]
        try:
            with Client(scheduler_file=f"{folder}/scheduler.json", set_as_default=False) as client:
                client.wait_for_workers(2)

                def spent(work) -> list[float]:
                    def counts() -> list[float]:
                        tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
                        return [time.monotonic(), tasks, sum(scheduler.cpu_times()[:2]), time.process_time()]

                    before = counts()
                    work()
                    return [new - old for new, old in zip(counts(), before, strict=True)]

                def fit() -> None:
                    fitonce.fit(fine, **DENSE, passes=1, cluster=client.scheduler.address)

                fit()
                rest, _, *idle = spent(lambda: time.sleep(10))
                seconds, tasks, *busy = spent(lambda: [fit() for _ in range(fits)])
        finally:
            for process in [*workers, scheduler]:
                process.terminate()
                process.wait()
        chunks = fits * pq.read_metadata(fine).num_row_groups
    of_scheduler, of_coordinator = (
        (cpu - still * seconds / rest) / tasks for cpu, still in zip(busy, idle, strict=True)
    )
    print(
        f"{tasks:,} tasks of {chunks / tasks:.1f} chunks. CPU for a task: scheduler {of_scheduler * 1e3:.1f} ms "
        f"({of_scheduler * tasks / chunks * 1e3:.2f} ms a chunk), coordinator {of_coordinator * 1e3:.1f} ms"
    )
    return of_scheduler, of_coordinator


def project(row_seconds: float, of_scheduler: float, of_coordinator: float) -> None:
    """The rounds of a calm pass: each has four times the rows before it, in tasks of a sixteenth of those at most."""
    done, tasks, seconds = 1e6, 0, 1e6 * row_seconds
    while done < FAR_ROWS:
        rows, task_rows = min(4 * done, FAR_ROWS - done), max(FAR_CHUNK_ROWS, min(FAR_ROWS / FAR_TASKS, done / 16))
        count = math.ceil(rows / task_rows)
        on_workers = math.ceil(count / FAR_WORKERS) * task_rows * row_seconds
        seconds += max(on_workers, count * of_scheduler, count * of_coordinator)
        done, tasks = done + rows, tasks + count
    print(
        f"PROJECTION for {FAR_ROWS:.0e} rows on {FAR_WORKERS:,} workers: {tasks:,} tasks; each worker "
        f"{FAR_ROWS * row_seconds / FAR_WORKERS:.0f} s, scheduler {tasks * of_scheduler:.0f} s, "
        f"coordinator {tasks * of_coordinator:.0f} s; the pass {seconds:.0f} s"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the data is generated and kept: 4 GB at the default size")
    parser.add_argument("--rows", type=int, default=12_000_000, help="the larger size; the smaller is a tenth")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    sizes = {rows: generated(options.folder, "dense", rows) for rows in (options.rows // 10, options.rows)}
    shared = sharing(sizes[options.rows])  # This also warms the page cache and the compiled kernels.
    targets, row_seconds = speed(sizes, options.repeats)
    project(row_seconds, *load(sizes[options.rows // 10]))
    return verdicts([*targets, shared])


if __name__ == "__main__":
    sys.exit(main())
