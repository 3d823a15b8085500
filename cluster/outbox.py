"""Tasks on their way to a Dask scheduler. Most of what one costs is its message, so many go in one."""

import operator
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

Value = bytes | Future[bytes]  # A pickled pair of a value and its error.


def packed(function: Callable[[list[Any]], Any]) -> bytes:
    """The scheduler sees only bytes, so it needs no fitonce. And Dask would send each array of a result as a frame.

    cloudpickle also carries a loss that the user defined in a script.
    """
    own = cloudpickle.dumps(function, pickle.HIGHEST_PROTOCOL)

    def call(values: list[bytes]) -> bytes:
        try:
            pairs = list(map(pickle.loads, values))
            for _, error in pairs:
                if error:
                    raise error
            result = pickle.loads(own)([value for value, _ in pairs])
            return bytes(cloudpickle.dumps((result, None), pickle.HIGHEST_PROTOCOL))
        except Exception as error:  # Raised, it would put the task's arguments into the worker's log.
            return pickle.dumps((None, error))

    return bytes(cloudpickle.dumps(call, pickle.HIGHEST_PROTOCOL))


class Outbox:
    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._waiting: list[tuple[Future[bytes], bytes, list[Value]]] = []

    def submit(self, name: str, function: bytes, values: Sequence[Value], workers: int) -> Future[bytes]:
        """Call a `packed` function on the list of values."""
        future: Future[bytes] = Future(f"{name}-{uuid.uuid4().hex}", self._client)
        with self._lock:
            self._waiting.append((future, function, list(values)))
            if len(self._waiting) == 1:
                loop: Any = self._client.loop
                loop.add_callback(loop.call_later, LINGER_SECONDS * workers, self._send)
        return future

    def _send(self) -> None:
        """On the client's own loop, where a broken connection cannot cancel a task meanwhile."""
        with self._lock:
            waiting, self._waiting = [task for task in self._waiting if not task[0].cancelled()], []
        if waiting:
            futures, functions, values = zip(*waiting, strict=True)
            calls, keys = [Task(None, pickle.loads, each) for each in functions], [each.key for each in futures]
            with suppress(ClosedClientError):  # The pool finds that out.
                self._client.map(operator.call, calls, values, key=keys, pure=False)
