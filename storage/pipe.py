"""Arrow's IPC stream format, on standard input."""

import io
import os
import select
import sys
import time
from collections.abc import Callable, Iterator

import pyarrow as pa

from fitonce.storage.errors import InputError

_MARK = b"\xff\xff\xff\xff"  # Begins every message.
_OTHER_FORMATS = {b"PAR1": " It looks like Parquet: give its path instead.", b"ARRO": " It is Arrow's file format."}
_POLL_SECONDS = 0.1
_MOST_READ = 1 << 20


class Late(Exception):
    """The deadline passed while more was awaited."""


class Cut(Exception):
    """The stream broke off within a message, or is damaged from there on."""


class _Pipe(io.RawIOBase):
    def __init__(self, deadline: Callable[[], float]) -> None:
        self._deadline, self._descriptor, self._ahead = deadline, sys.stdin.fileno(), b""

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        self._ahead = self.read(size)
        return self._ahead

    def read(self, size: int = -1, /) -> bytes:
        parts, self._ahead = [self._ahead[:size]], self._ahead[size:]
        left = size - len(parts[0])
        while left > 0:
            # Windows cannot wait on a pipe for a limited time.
            while os.name == "posix" and not select.select([self._descriptor], [], [], _POLL_SECONDS)[0]:
                if time.time() >= self._deadline():
                    raise Late
            if not (part := os.read(self._descriptor, min(left, _MOST_READ))):
                break
            parts.append(part)
            left -= len(part)
        return b"".join(parts)


def piped_batches(deadline: Callable[[], float]) -> Iterator[pa.RecordBatch]:
    """Of any number of streams, one after the other, as `cat` joins them."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("DATA is -, but nothing is piped to standard input. Send it an Arrow IPC stream.")
    pipe, rows = _Pipe(deadline), 0
    while head := pipe.peek(len(_MARK)):
        if head != _MARK and not rows:
            hint = _OTHER_FORMATS.get(head, "")
            raise InputError(f"Standard input is not an Arrow IPC stream, as pyarrow.ipc.new_stream writes.{hint}")
        try:
            if head != _MARK:
                raise OSError("what follows is no Arrow IPC stream")
            for batch in pa.ipc.open_stream(pa.PythonFile(pipe, "r")):
                batch.validate(full=True)
                rows += batch.num_rows
                yield batch
        except (pa.ArrowException, OSError) as error:
            raise Cut(f"Standard input is cut short or damaged after {rows:,} rows ({error}).") from error
