"""Very many Dask workers in one process, for tasks that only sleep: `python stand_ins.py SCHEDULER_FILE COUNT`."""

import asyncio
import sys

import dask.config
from distributed import Worker

# They share two cores, so they may not watch themselves. Their heartbeats are the usual ones.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1h",
    "distributed.admin.tick.cycle": "1h",
    "distributed.worker.use-file-locking": False,
}


async def serve(scheduler_file: str, count: int) -> None:
    options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = [await Worker(scheduler_file=scheduler_file, local_directory=".", **options) for _ in range(count)]
    await workers[0].finished()


if __name__ == "__main__":
    with dask.config.set(QUIET):
        asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
