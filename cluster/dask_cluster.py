"""Tasks on the workers of a Dask cluster."""

import importlib.metadata
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm.core import CommClosedError

from fitonce.cluster.errors import ClusterError
from fitonce.cluster.threads import Item, Result, Shared, in_order

_CONNECT_SECONDS = 10
_WORKER_WAIT_SECONDS = 60


class DaskExecutor:
    def __init__(self, client: Client) -> None:
        self._client = client

    @property
    def threads(self) -> int:
        return int(sum(self._client.nthreads().values()))

    @property
    def description(self) -> str:
        return f"{len(self._client.nthreads())} Dask worker process(es), {self.threads} thread(s) in all"

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        at_once: int | None = None,
    ) -> Iterator[Result]:
        try:
            (sent,) = self._client.scatter([shared], broadcast=True, hash=False, timeout=_WORKER_WAIT_SECONDS)
            yield from in_order(
                lambda item: self._client.submit(function, sent, item, pure=False), items, at_once or 2 * self.threads
            )
        except (KilledWorker, CancelledError, CommClosedError, TimeoutError) as error:
            raise ClusterError(f"The cluster lost the work ({error}). Check the workers' logs and memory.") from error

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """By worker's address: what the function returned there, or the exception that it raised."""
        answers: dict[str, Any] = self._client.run(function, *arguments, on_error="return")
        return answers


@contextmanager
def local_cluster(workers: int, threads_each: int) -> Iterator[DaskExecutor]:
    """Worker processes on this machine. They listen on loopback only, since Dask runs what it is sent."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads_each,
                processes=True,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,  # The fit's plan keeps to the budget.
                silence_logs=logging.CRITICAL,
            )
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot start worker processes ({error}). A script that starts them needs the guard "
                "`if __name__ == '__main__':` around its work."
            ) from error
        stack.enter_context(cluster)
        yield DaskExecutor(stack.enter_context(Client(cluster, set_as_default=False)))


@contextmanager
def joined_cluster(address: str) -> Iterator[DaskExecutor]:
    """A cluster that others started and will stop."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address} ({error}). "
            "Give an address such as tcp://host:8786, or 'local'."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
        except TimeoutError as error:
            raise ClusterError(f"The scheduler at {address} has no workers after {_WORKER_WAIT_SECONDS} s.") from error
        executor = DaskExecutor(client)
        own = importlib.metadata.version("fitonce")
        for worker, version in executor.everywhere(importlib.metadata.version, "fitonce").items():
            if version != own:
                found = f"has fitonce {version}" if isinstance(version, str) else "lacks fitonce"
                raise ClusterError(f"Worker {worker} {found}. Install fitonce {own} on every worker.")
        yield executor
