"""Tasks on a job's share of a pool: in order, within its limits, and with their results joined where they are."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeVar

from fitonce.cluster.errors import ClusterError, Exhausted
from fitonce.cluster.ledger import Account, Ledger, Purse
from fitonce.cluster.pool import Pool, Started

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

Join = Callable[[list[Any]], Any]

_GRACE_SECONDS = 5  # After the deadline, for tasks to end their block. Later ones may have no worker at all.


class _Share(Protocol):
    pool: Pool
    ledger: Ledger
    account: Account
    purse: Purse

    def wait_for(self, ended: Future[Started]) -> None: ...

    def result_of(self, ended: Future[Started]) -> Any: ...


@dataclass
class _Request:
    """For one task, or one join."""

    cost: int | None  # In bytes, if it reads. A join's is that of its tasks.
    ended: Future[Started] = field(default_factory=Future)


class BudgetedExecutor:
    """Maps in order, and starts no task once a limit is reached. Only its first may start after its own deadline.

    An item that reads has a method `most_bytes`, and its result has `bytes_read`. It is admitted if the most fits.
    One whose result is never taken stays charged with that.
    """

    def __init__(self, share: _Share, deadline: float) -> None:
        self._share, self.deadline, self.shares_memory = share, deadline, share.pool.shares_memory
        self._has_begun = self._has_result = False
        self._running: set[Started] = set()

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        at_once: int | None = None,
        tree: tuple[Join, int, int] | None = None,
    ) -> Iterator[Result]:
        """With at most `at_once` tasks running or awaiting collection; by default two for each core.

        A tree is a function that joins results, how many times over it is applied, and to how many in a row.
        """
        if not tree:
            return self._tasks(function, shared, items, at_once, self._result)
        join, depth, fan_in = tree
        parts = self._tasks(function, shared, items, at_once, self._awaited)
        for _ in range(depth - 1):
            parts = self._joins(join, fan_in, parts, self._awaited)
        return self._joins(join, fan_in, parts, self._result)

    def cancel_overdue(self) -> None:
        for task in self._running.copy() if self.is_overdue else ():
            task.cancel()

    @property
    def is_overdue(self) -> bool:
        return self._has_result and self._share.ledger.clock() > self.deadline + _GRACE_SECONDS

    @property
    def _cores(self) -> int:
        return self._share.ledger.most_cores(self._share.account)

    def _tasks(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        items: Sequence[Any],
        at_once: int | None,
        take: Callable[[_Request], Result],
    ) -> Iterator[Result]:
        share, start, rest = self._share, self._share.pool.starter(function, shared), iter(items)
        refusals = list[str]()  # The limits that these have met. The result of a later task would never be used.

        def top_up() -> None:
            for item in islice(rest, max(0, (at_once or 2 * self._cores) - len(pending))):
                pending.append(request := _Request(self._cost(item)))
                admit = partial(self._admit, partial(start, item), request.cost or 0, refusals)
                share.ledger.request(share.account, partial(self._start, request.ended, admit))

        with _queue() as pending:
            top_up()
            while pending:
                ready = [take(pending[0])]
                pending.popleft()
                top_up()
                yield ready.pop()  # No name keeps the result alive while the next one is awaited.

    def _joins(
        self, join: Join, fan_in: int, parts: Iterator[_Request], take: Callable[[_Request], Result]
    ) -> Iterator[Result]:
        """No limit refuses a join, since it saves what has been read."""
        start, limits = self._share.pool.joiner(join), list[Exhausted]()
        parts = _until_exhausted(parts, limits)
        with _queue() as pending:
            while branch := list(islice(parts, fan_in)):
                pending.append(self._join(start, branch))
                branch.clear()
                while pending and (pending[0].ended.done() or len(pending) > self._cores // fan_in):
                    yield take(pending.popleft())
            while pending:
                yield take(pending.popleft())
        if limits:
            raise limits[0]

    def _join(self, joiner: Callable[[list[Started]], Started], branch: list[_Request]) -> _Request:
        """It runs on a worker that has one of the parts, after that one's task. A core lent for it would stand idle
        meanwhile, so it asks for one only if the budget has fewer than the cluster."""
        share, costs = self._share, [part.cost for part in branch if part.cost is not None]
        request = _Request(sum(costs) if costs else None)
        start = partial(joiner, [part.ended.result() for part in branch])
        if self.shares_memory or self._cores < share.pool.cores():
            share.ledger.request(share.account, partial(self._start, request.ended, start), is_urgent=True)
        else:
            self._start(request.ended, start, holds_core=False)
        return request

    def _awaited(self, request: _Request) -> _Request:
        """Once it has ended. Its result stays where it is."""
        with self._waiting():
            self._share.wait_for(request.ended)
        return request

    def _result(self, request: _Request) -> Any:
        with self._waiting():
            result = self._share.result_of(request.ended)
        if request.cost is not None:
            self._share.purse.settle(request.cost, result.bytes_read)
        return result

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            yield
        except ClusterError as error:
            if self.is_overdue:
                raise Exhausted("time") from error
            raise
        self._has_result = True

    def _cost(self, item: Any) -> int | None:
        if not hasattr(item, "most_bytes"):
            return None
        return int(item.most_bytes()) if self._share.purse.is_limited else 0

    def _admit(self, start: Callable[[], Started], cost: int, refusals: list[str]) -> Started:
        ledger, account = self._share.ledger, self._share.account
        try:
            if ledger.clock() >= self.deadline and self._has_begun:
                raise Exhausted("time")
            if limit := next(iter(refusals), "") or ledger.exhausted(account, needs_bytes=False):
                raise Exhausted(limit)
            self._share.purse.advance(cost)
        except Exhausted as error:
            refusals.append(str(error))
            raise
        self._has_begun = True
        return start()

    def _start(self, ended: Future[Started], start: Callable[[], Started], holds_core: bool = True) -> bool:
        """Whether it has started."""
        ledger, account = self._share.ledger, self._share.account
        if not ended.set_running_or_notify_cancel():
            return False
        began = ledger.clock()
        try:
            task = start()
        except Exception as error:
            ended.set_exception(error)
            return False

        awaiting = [ended]  # The task keeps its callback. Held by that, this would keep the result alive in a cycle.

        def finish(task: Started) -> None:
            self._running.discard(task)
            awaiting.pop().set_result(task)
            if holds_core:
                ledger.release(account, ledger.clock() - began)

        self._running.add(task)
        task.add_done_callback(finish)
        return True


@contextmanager
def _queue() -> Iterator[deque[_Request]]:
    """Those that are left in the end are not started."""
    pending = deque[_Request]()
    try:
        yield pending
    finally:
        for request in pending:
            request.ended.cancel()


def _until_exhausted(parts: Iterator[_Request], limits: list[Exhausted]) -> Iterator[_Request]:
    try:
        yield from parts
    except Exhausted as limit:
        limits.append(limit)
