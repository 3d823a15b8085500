"""Tasks on the workers of a Dask cluster."""

import asyncio
import concurrent.futures
import importlib.metadata
import math
import pickle
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError

from fitonce.cluster.errors import ClusterError
from fitonce.cluster.outbox import Outbox, Value, packed
from fitonce.cluster.pool import Started

_COUNT_EVERY_SECONDS = 2
_POLL_SECONDS = 0.1
_LOST = (CancelledError, ClosedClientError, OSError)
_LOSS = "The cluster was lost ({}). Check the scheduler's log, and the network between it and this machine."


class OwnClient(Client):
    """Closed at once if it cannot connect. The garbage collector might do so while another starts, and deadlock."""

    def start(self, **options: Any) -> None:
        try:
            super().start(**options)  # type: ignore[no-untyped-call]
        except BaseException:
            self.close()
            self._loop_runner.stop()  # One that has half closed itself leaves its thread running.
            raise

    def reconnect_for(self, seconds: float) -> None:
        """Dask has one timeout for the first connection, which should fail soon, and for those after a break."""
        self._timeout = seconds

    def __exit__(self, *_: object) -> None:
        with suppress(TimeoutError):  # The scheduler may be out of reach.
            self.close(timeout=_COUNT_EVERY_SECONDS)
        self._loop_runner.stop()


class DaskPool:
    shares_memory = False

    def __init__(self, client: Client, patience: float, dashboard: str | None) -> None:
        """`patience` is how many seconds the cluster may be without workers, or cut off once Dask has seen that."""
        self._client, self._patience = client, patience
        self._most_silence = patience + parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
        self.dashboard, self._outbox = dashboard, Outbox(client)
        self._lock = threading.Lock()
        with _lost_cluster():
            self._threads: dict[str, int] = client.nthreads()
        self._count: concurrent.futures.Future[Any] | None = None
        self._counted = self._looked = time.monotonic()
        self._waited = 0.0  # Since the scheduler last told of a worker.

    @property
    def description(self) -> str:
        return f"{len(self._threads)} Dask worker process(es), {sum(self._threads.values())} thread(s) in all"

    def cores(self) -> int:
        """As last counted. It never waits for the scheduler, so that a job can be stopped while that is cut off."""
        self._check_client()
        with self._lock:
            now = time.monotonic()
            self._waited += min(now - self._looked, _COUNT_EVERY_SECONDS)  # Not a time in which nobody asked.
            self._looked = now
            if self._count and self._count.done():
                with suppress(ClusterError, CancelledError):
                    self._threads = self._count.result()
                    self._waited = 0 if self._threads else self._waited
                self._count = None
            if not self._count and now - self._counted > _COUNT_EVERY_SECONDS:
                self._count, self._counted = self.send(self._client.nthreads), now
            if not self._threads and self._waited > self._patience:
                raise ClusterError(f"The cluster has had no workers for {self._patience:g} s. Check their logs.")
            if self._waited > self._most_silence:
                raise ClusterError(_LOSS.format(f"its scheduler has not answered for {self._most_silence:g} s"))
            return 1 + sum(self._threads.values())

    def starter(self, function: Callable[[Any, Any], Any], shared: Any) -> Callable[[Any], Started]:
        # Each task carries all that it needs. Dask can then run it again anywhere, which it cannot do with
        # scattered data.
        name, common = function.__name__.strip("_"), packed(partial(_of_one, function, shared))
        return lambda item: _Task(self, lambda: self._submit(name, common, [pickle.dumps((item, None))]))

    def joiner(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Started]:
        common = packed(function)
        return lambda tasks: _Task(self, lambda: self._submit("join", common, [task.future() for task in tasks]), tasks)

    def _submit(self, name: str, function: bytes, values: Sequence[Value]) -> Future[bytes]:
        self._check_client()
        return self._outbox.submit(name, function, values, len(self._threads))

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """A worker that dies meanwhile is left out."""

        def call() -> tuple[Any]:
            try:
                return (function(*arguments),)
            except Exception as error:  # Told apart from a failure to reach the worker.
                return (error,)

        for _ in range(2):  # The scheduler may fail to reach a worker a moment before it gives that up.
            answers = self.answer(self.send(partial(self._client.run, call, on_error="return")))
            self._threads = alive = self.answer(self.send(self._client.nthreads))
            answers = {worker: answer for worker, answer in answers.items() if worker in alive}
            if not (unreached := [worker for worker, answer in answers.items() if isinstance(answer, OSError)]):
                return {worker: each[0] if isinstance(each, tuple | list) else each for worker, each in answers.items()}
        raise ClusterError(
            f"The scheduler cannot reach its worker {unreached[0]} ({answers[unreached[0]]}). "
            "Open that port to it, or have the worker listen on another interface."
        )

    def check_versions(self) -> None:
        own = importlib.metadata.version("fitonce")
        for worker, version in self.everywhere(importlib.metadata.version, "fitonce").items():
            if version != own:
                found = f"has fitonce {version}" if isinstance(version, str) else "lacks fitonce"
                raise ClusterError(f"Worker {worker} {found}. Install fitonce {own} on every worker.")

    def send(self, request: Callable[[], Awaitable[Any]]) -> concurrent.futures.Future[Any]:
        """Begin a call of the client, which is repeated if its connection breaks."""

        async def ask() -> Any:
            give_up = math.inf
            with _lost_cluster():
                while True:
                    self._check_client()
                    try:
                        return await request()  # On its own loop, a client's methods do not block.
                    except OSError:
                        if time.monotonic() > (give_up := min(give_up, time.monotonic() + self._most_silence)):
                            raise
                    await asyncio.sleep(_POLL_SECONDS)

        self._check_client()
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(ask(), loop.asyncio_loop)

    def answer(self, sent: concurrent.futures.Future[Any]) -> Any:
        """Waits for as long as the cluster lasts."""
        while not concurrent.futures.wait([sent], _POLL_SECONDS).done:
            self.cores()
        with _lost_cluster():
            return sent.result()

    def _check_client(self) -> None:
        """While it connects again, it keeps what is submitted for later."""
        if self._client.status not in ("running", "connecting"):
            raise ClusterError(_LOSS.format("the connection to the scheduler is closed"))


def _of_one(function: Callable[[Any, Any], Any], shared: Any, items: list[Any]) -> Any:
    return function(shared, *items)


class _Task:
    """Dask repeats a task whose worker is lost. This repeats one that Dask gives up through no fault of the task."""

    def __init__(self, pool: DaskPool, submit: Callable[[], Future[Any]], parts: Sequence["_Task"] = ()) -> None:
        """`parts` are the tasks whose results it joins."""
        self._pool, self._submit, self._future, self._parts = pool, submit, submit(), parts
        self._lock = threading.Lock()
        self._is_cancelled = self._was_blamed = self._is_released = False
        self._fetching: concurrent.futures.Future[bytes] | None = None

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None:
        def ended(_: object) -> None:
            with suppress(ClusterError):  # Its result raises that again.
                if self._restart():
                    return self.add_done_callback(callback)
            self._release_parts()
            callback(self)

        self._future.add_done_callback(ended)

    def _restart(self) -> bool:
        """A broken connection cancels all tasks. And when many workers go at once, Dask hands a task from one of them
        to the next, and then blames it for their deaths: so it has a second chance."""
        with self._lock:
            is_blamed = self._future.status == "error" and not self._was_blamed
            if self._is_cancelled or not (is_blamed or self._future.cancelled()):
                return False
            self._was_blamed |= is_blamed
            self._future = self._submit()
            return True

    def future(self) -> Future[Any]:
        """For a join. If that is repeated, so is this."""
        with self._lock:
            if self._is_cancelled:
                raise ClusterError("The task was cancelled.")
            if self._is_released or self._future.cancelled():
                self._future, self._is_released = self._submit(), False
            return self._future

    def release(self) -> None:
        """Its worker may drop the result. Dask still knows how to make it again, while a join rests on it."""
        with self._lock:
            self._is_released = True
            self._future.release()
        self._release_parts()

    def _release_parts(self) -> None:
        for part in self._parts:
            part.release()

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
        with _lost_cluster():
            self._future.cancel()

    async def _fetch(self) -> bytes:
        while True:
            try:
                return await self._future  # type: ignore[no-any-return]
            except (CancelledError, KilledWorker):
                if not self._restart():
                    raise

    def done(self) -> bool:
        self._fetching = self._fetching or self._pool.send(self._fetch)
        return bool(concurrent.futures.wait([self._fetching], _POLL_SECONDS).done) or self._is_cancelled

    def result(self) -> Any:
        if self._is_cancelled:
            raise ClusterError("The task was cancelled.")
        fetching, self._fetching = self._fetching or self._pool.send(self._fetch), None
        sent = self._pool.answer(fetching)
        self.release()
        value, error = pickle.loads(sent)
        if isinstance(error, ImportError):
            raise ClusterError(f"A worker lacks a package ({error}). Install the same packages on every worker.")
        if error:
            raise error
        return value


@contextmanager
def _lost_cluster() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"Each of several workers died on the same task, the last at {error.last_worker.address}. "
            "They may be short of memory: check their logs and limits."
        ) from error
    except _LOST as error:
        raise ClusterError(_LOSS.format(error)) from error
