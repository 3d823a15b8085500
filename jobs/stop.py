"""Ending work at a good moment when a signal asks for it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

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
        with self.absorbed():
            yield
        self.check()

    def absorbed(self) -> AbstractContextManager[None]:
        """Within this, a first signal is only noted."""
        return self._deferring(True)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Within this, any signal raises, and so does one that was noted before."""
        with self._deferring(False):
            self.check()
            yield

    @contextmanager
    def _deferring(self, is_deferred: bool) -> Iterator[None]:
        before, self._is_deferred = self._is_deferred, is_deferred
        try:
            yield
        finally:
            self._is_deferred = before

    def check(self) -> None:
        """Also for a signal whose exception was lost, as in a callback from compiled code."""
        if self.is_asked:
            raise KeyboardInterrupt

    def _handle(self, *_: object) -> None:
        was_asked, self.is_asked = self.is_asked, True
        if was_asked or not self._is_deferred:
            raise KeyboardInterrupt
