"""A runner's life: from starting the cluster to leaving no process behind."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from fitonce.cluster.machine import MemoryWatch
from fitonce.cluster.pool import Pool
from fitonce.jobs.comparing import warm_up
from fitonce.jobs.queue.home import Home
from fitonce.jobs.queue.runner import Runner

_STEP_SECONDS = 0.05
_SAMPLE_SECONDS = 0.1
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stop:
    """Within `with`, a signal to end raises KeyboardInterrupt, but waits while `deferred`. A second never waits."""

    def __init__(self) -> None:
        self.is_asked = self._is_deferred = False
        self._restore = ExitStack()

    def __enter__(self) -> "Stop":
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else []:
            if (before := signal.getsignal(number)) is not signal.SIG_IGN or number == signal.SIGINT:  # As by nohup.
                signal.signal(number, self._handle)
                self._restore.callback(signal.signal, number, before)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore.close()

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False
        self.check()

    def check(self) -> None:
        """Also for a signal whose exception was lost, as in a callback from compiled code."""
        if self.is_asked:
            raise KeyboardInterrupt

    def _handle(self, *_: object) -> None:
        was_asked, self.is_asked = self.is_asked, True
        if was_asked or not self._is_deferred:
            raise KeyboardInterrupt


def serve(runner: Runner, home: Home, stop: Stop, tell: Callable[[str], None], goes_on: Callable[[Pool], bool]) -> None:
    """Start the cluster, and run jobs on it for as long as `goes_on`, which is asked between steps."""
    stop.check()
    with runner.capacity.deployment(home.path / "slurm").open(tell) as pool:
        # Loading the kernels belongs to no job's time.
        (aside := threading.Thread(target=warm_up, daemon=True)).start()
        pool.everywhere(warm_up)
        aside.join()
        with MemoryWatch(_SAMPLE_SECONDS) as memory, stop.deferred():
            try:
                while not stop.is_asked and goes_on(pool):
                    runner.step(pool, memory.take_peak())
                    time.sleep(_STEP_SECONDS)
            finally:
                runner.halt()
