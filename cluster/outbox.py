"""Tasks on their way to a Dask scheduler. Most of what one costs is its message, so many go in one."""

import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
from dask.task_spec import Task
from distributed import Client, Future
from distributed.client import ClosedClientError

LINGER_SECONDS = 5e-5  # For each worker. A few workers would only stand idle, and a thousand fill a message.


class Outbox:
    def __init__(self, client: Client) -> None:
        self._client, self._call = client, _sent_by_value()
        self._lock = threading.Lock()
        self._waiting: list[tuple[Future[bytes], Task]] = []

    def submit(self, name: str, function: bytes, values: Sequence[bytes | Future[bytes]], workers: int) -> Future[Any]:
        """A pickled function of a list. Each value, like the result, is a pickled pair of itself and its error."""
        future: Future[bytes] = Future(f"{name}-{uuid.uuid4().hex}", self._client)
        with self._lock:
            self._waiting.append((future, Task(future.key, self._call, function, *values)))
            if len(self._waiting) == 1:
                loop: Any = self._client.loop
                loop.add_callback(loop.call_later, LINGER_SECONDS * workers, self._send)
        return future

    def _send(self) -> None:
        """On the client's own loop, where a broken connection cannot cancel a task meanwhile."""
        with self._lock:
            waiting, self._waiting = self._waiting, []
        if graph := {future.key: task for future, task in waiting if not future.cancelled()}:
            with suppress(ClosedClientError):  # The pool finds that out.
                self._client.get(graph, list(graph), sync=False, fifo_timeout=0)


def _sent_by_value() -> Callable[..., bytes]:
    """With only bytes beside it, the scheduler needs no fitonce. And Dask would send each array as a frame."""

    def call(function: bytes, *values: bytes) -> bytes:
        try:
            pairs = list(map(pickle.loads, values))
            for _, error in pairs:
                if error:
                    raise error
            result = pickle.loads(function)([value for value, _ in pairs])
            return bytes(cloudpickle.dumps((result, None), pickle.HIGHEST_PROTOCOL))
        except Exception as error:  # Raised, it would put the task's arguments into the worker's log.
            return pickle.dumps((None, error))

    return call
