"""A real Dask scheduler with very many workers, which share two processes, for tasks that mostly sleep."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import dask.config
import numpy as np
import psutil
from distributed import Client, Worker

# They share two cores, so they may not watch themselves. Their heartbeats are the usual ones.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1h",
    "distributed.admin.tick.cycle": "1h",
    "distributed.worker.use-file-locking": False,
}


class Spent(NamedTuple):
    seconds: float
    cpu: np.ndarray  # Of this process and the scheduler's.


@contextmanager
def stand_ins(folder: str, workers: int) -> Iterator[tuple[Client, Callable[[Callable], Spent]]]:
    """A client, and a function that tells what some work costs."""
    quiet, file = {"stderr": subprocess.DEVNULL, "cwd": folder}, f"{folder}/scheduler.json"
    flags = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = psutil.Popen([sys.executable, "-m", "dask", "scheduler", *flags, "--scheduler-file", file], **quiet)
    processes = [psutil.Popen([sys.executable, __file__, file, str(workers // 2)], **quiet) for _ in range(2)]

    def clocks() -> np.ndarray:
        return np.array([time.monotonic(), time.process_time(), sum(scheduler.cpu_times()[:2])])

    def spent(work: Callable) -> Spent:
        before, _ = clocks(), work()
        seconds, *cpu = clocks() - before
        return Spent(seconds, np.array(cpu))

    try:
        with Client(scheduler_file=file, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=600)
            yield client, spent
    finally:
        for process in [*processes, scheduler]:
            process.kill()
            process.wait()


async def serve(scheduler_file: str, count: int) -> None:
    options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = [await Worker(scheduler_file=scheduler_file, local_directory=".", **options) for _ in range(count)]
    await workers[0].finished()


if __name__ == "__main__":
    with dask.config.set(QUIET):
        asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
