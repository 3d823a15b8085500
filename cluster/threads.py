"""Tasks on threads of this process."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, Protocol, Self, TypeVar

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Pending(Protocol):
    def result(self) -> Any: ...

    def cancel(self) -> Any: ...


def in_order(submit: Callable[[Item], Pending], items: Iterable[Item], window: int) -> Iterator[Any]:
    """Results in the items' order, with at most `window` tasks running or waiting to be collected."""
    rest = iter(items)
    pending = deque(map(submit, islice(rest, window)))
    try:
        while pending:
            ready = [pending[0].result()]
            pending.popleft()
            pending.extend(map(submit, islice(rest, 1)))
            yield ready.pop()  # No name keeps the result alive while the next one is awaited.
    finally:
        for task in pending:
            task.cancel()


class Threads:
    def __init__(self, threads: int) -> None:
        self.description = f"{threads} thread(s)"
        self._window = 2 * threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="fitonce")

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        at_once: int | None = None,
    ) -> Iterator[Result]:
        return in_order(lambda item: self._pool.submit(function, shared, item), items, at_once or self._window)

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """What the function returns in each other process that runs tasks. There is none."""
        return {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown(wait=failure is None, cancel_futures=True)
