"""Looking at the metadata of many files in batches, which a job may hand to its workers."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Found = TypeVar("Found")
Map = Callable[[Callable[[Any, Any], Any], Any, Sequence[Any]], Iterable[Any]]  # As an executor's.

MANY_FILES = 200  # Fewer are read sooner than a cluster is asked.
_LEAST_BATCH, _MOST_BATCHES = 64, 256
_REMOTE_FILES_AT_ONCE = 16


def in_turn(function: Callable[[Any, Item], Found], shared: Any, items: Sequence[Item]) -> list[Found]:
    return [function(shared, item) for item in items]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.map: Map = in_turn


_thread = _Thread()


@contextmanager
def spread_by(elsewhere: Map) -> Iterator[None]:
    """Within this, the thread's looks at many files go through that map."""
    earlier, _thread.map = _thread.map, elsewhere
    try:
        yield
    finally:
        _thread.map = earlier


def look_here(look: Callable[[Item], Found], files: Sequence[Item], is_local: bool) -> list[Found]:
    """At remote files several at a time, since each is mostly a wait for round trips."""
    if is_local or len(files) == 1:
        return list(map(look, files))
    with ThreadPoolExecutor(_REMOTE_FILES_AT_ONCE) as threads:
        return list(threads.map(look, files))


def look_at(look: Callable[[Item], Found], files: Sequence[Item], is_local: bool) -> list[Found]:
    """What `look` finds of each file, in their order. It may be called in another process, so that should be small."""
    size = max(_LEAST_BATCH, len(files) // _MOST_BATCHES)
    batches = [files[start : start + size] for start in range(0, len(files), size)]
    spread = _thread.map if len(files) >= MANY_FILES else in_turn
    return [found for batch in spread(_metadata, (look, is_local), batches) for found in batch]


def _metadata(shared: tuple[Callable[[Item], Found], bool], files: Sequence[Item]) -> list[Found]:
    look, is_local = shared
    return look_here(look, files, is_local)
