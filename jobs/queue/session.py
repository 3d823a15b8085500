"""A runner's life: from starting the cluster to leaving no process behind."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fitonce.cluster.machine import MemoryWatch
from fitonce.cluster.pool import Pool
from fitonce.cluster.starting import open_pool
from fitonce.jobs.comparing import warm_up
from fitonce.jobs.listing import OnDemand
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.home import Home
from fitonce.jobs.queue.runner import Runner
from fitonce.jobs.stop import Stop

_STEP_SECONDS = 0.05
_SAMPLE_SECONDS = 0.1


def new_runner(home: Home, capacity: Capacity, tell: Callable[[str], None], patience: float = 0) -> Runner:
    """Its cluster starts when it is served, or when planning meets many files and has read for `patience` seconds."""

    @contextmanager
    def warm_pool() -> Iterator[Pool]:
        with open_pool(capacity.deployment(home.path / "slurm"), tell) as pool:
            # Loading the kernels belongs to no job's time.
            (aside := threading.Thread(target=warm_up, daemon=True)).start()
            pool.everywhere(warm_up)
            aside.join()
            yield pool

    return Runner(home, capacity, OnDemand(warm_pool), patience)


def serve(runner: Runner, stop: Stop, goes_on: Callable[[Pool], bool]) -> None:
    """Run jobs on the cluster for as long as `goes_on`, which is asked between steps."""
    stop.check()
    with runner.cluster:
        pool = runner.cluster.pool()
        with MemoryWatch(_SAMPLE_SECONDS) as memory, stop.deferred():
            try:
                while not stop.is_asked and goes_on(pool):
                    runner.step(pool, memory.take_peak())
                    time.sleep(_STEP_SECONDS)
            finally:
                runner.halt()
