"""A job's share of a pool. Each task holds a core of the ledger while it runs, and so does the job's own thread.

Where a task runs, and running it again if its worker dies, is left to the pool.
"""

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, Self

from fitonce.cluster.errors import Exhausted, Halted
from fitonce.cluster.executor import BudgetedExecutor
from fitonce.cluster.ledger import Account, Ledger, Limits, Purse
from fitonce.cluster.pool import Pool, Started

_POLL_SECONDS = 0.1


class Share:
    """Within `with`, the calling thread holds a core except while it waits for a task."""

    def __init__(self, pool: Pool, ledger: Ledger, account: Account) -> None:
        self.pool, self.ledger, self.account = pool, ledger, account
        self.purse = Purse(ledger, account)
        self._lock = threading.Lock()
        self._has_core = threading.Event()
        self._is_halted = self._is_closed = False
        self._executor: BudgetedExecutor | None = None

    def __enter__(self) -> Self:
        self._resume()
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def halt(self) -> None:
        """From any thread: make the job raise Halted when it next waits. Tasks that run are left to end."""
        self._is_halted = True

    def executor(self, seconds: float = math.inf) -> BudgetedExecutor:
        """An executor for one solver, which may go on for so long at most."""
        self._executor = BudgetedExecutor(self, min(self.ledger.clock() + seconds, self.ledger.deadline(self.account)))
        return self._executor

    def give_way(self) -> None:
        """For long work on the job's own thread: let others have their turn, and raise if the job must stop."""
        if limit := self.ledger.exhausted(self.account, needs_bytes=False):
            raise Exhausted(limit)
        self._rest()
        self._resume()

    def wait_for(self, ended: Future[Started]) -> None:
        """Wait for a task without holding a core. Raises what kept it from starting."""
        if not ended.done():
            self._rest()
            self._wait(lambda seconds: bool(wait([ended], seconds).done))
            self._resume()
        ended.result()

    def result_of(self, ended: Future[Started]) -> Any:
        """Wait for a task, and for its result to arrive, without holding a core."""
        self._rest()
        self._wait(lambda seconds: bool(wait([ended], seconds).done))
        self._wait(lambda _: bool(ended.exception()) or self._has_arrived(ended.result()))
        try:
            return ended.result().result()
        finally:
            self._resume()

    def _has_arrived(self, task: Started) -> bool:
        if not (is_here := task.done()) and self._executor and self._executor.is_overdue:
            task.cancel()
        return is_here

    def _rest(self) -> None:
        self._has_core.clear()
        self.ledger.release(self.account)

    def _resume(self) -> None:
        self.ledger.request(self.account, self._take_core, is_urgent=True)
        self._wait(self._has_core.wait)

    def _take_core(self) -> bool:
        with self._lock:
            if not self._is_closed:
                self._has_core.set()
            return not self._is_closed

    def _wait(self, is_over: Callable[[float], bool]) -> None:
        try:
            while not self._is_halted and not is_over(_POLL_SECONDS):
                self.ledger.resize(self.pool.cores())
                if self._executor:
                    self._executor.cancel_overdue()
            if self._is_halted:
                raise Halted
        except BaseException:
            self._close()
            raise

    def _close(self) -> None:
        with self._lock:
            holds_core, self._is_closed = self._has_core.is_set() and not self._is_closed, True
        self.ledger.withdraw(self.account)
        if holds_core:
            self.ledger.release(self.account)


@contextmanager
def sole_share(pool: Pool, cores: float = math.inf) -> Iterator[Share]:
    """For a job that has the pool to itself."""
    ledger = Ledger(Limits(cores=cores))
    ledger.resize(pool.cores())
    account = ledger.open(ledger.root)
    assert account
    with Share(pool, ledger, account) as share:
        yield share
