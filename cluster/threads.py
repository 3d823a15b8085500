"""Tasks on threads of this process."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from fitonce.cluster.pool import Started


class Threads:
    dashboard = None
    shares_memory = True

    def __init__(self, threads: int) -> None:
        self.description = f"{threads} thread(s)"
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="fitonce")

    def cores(self) -> int:
        return self._threads

    def starter(self, function: Callable[[Any, Any], Any], shared: Any) -> Callable[[Any], Started]:
        return lambda item: self._pool.submit(function, shared, item)

    def joiner(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Started]], Started]:
        return lambda tasks: self._pool.submit(lambda: function([task.result() for task in tasks]))

    def check_versions(self) -> None:
        """They are this process's own."""

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown(wait=failure is None, cancel_futures=True)
