"""Dask worker processes on this machine."""

import logging
import multiprocessing.resource_tracker
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from distributed import Client, LocalCluster

from fitonce.cluster.dask_pool import DaskPool
from fitonce.cluster.deployment import Deployment
from fitonce.cluster.errors import ClusterError

_CONNECT_SECONDS = 10


@contextmanager
def local_cluster(settings: Deployment, tell: Callable[[str], None]) -> Iterator[DaskPool]:
    """They listen on loopback only, since Dask runs what it is sent. They end when this process does."""
    with ExitStack() as stack:
        try:
            with _deaf_to_ctrl_c():
                cluster = LocalCluster(
                    n_workers=settings.workers,
                    threads_per_worker=settings.threads_each,
                    processes=True,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": settings.has_dashboard},
                    memory_limit=0,  # The plan and the ledger keep to the budget.
                    silence_logs=logging.CRITICAL,
                )
                stack.enter_context(cluster)
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot start worker processes ({error}). A script that starts them needs the guard "
                "`if __name__ == '__main__':` around its work."
            ) from error
        client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=True)
        yield DaskPool(stack.enter_context(client), settings.wait, settings.has_dashboard)


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal signals the workers too. Threads started here inherit a mask against that, as do their children."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # Started later, it would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
