"""Having the workers read the footers of many files, for a job that is yet to be planned."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from fitonce.cluster.errors import ClusterError, Exhausted, Halted
from fitonce.cluster.pool import Pool
from fitonce.cluster.share import Share
from fitonce.storage.errors import FORBIDDEN_READ

SAME_DATA = "Every worker needs the data under the same path, and the packages and credentials to read it."


class OnDemand(ExitStack):
    """A pool that is started when it is first needed, by planning or by a job, and lasts until this is closed."""

    def __init__(self, opener: Callable[[], AbstractContextManager[Pool]]) -> None:
        super().__init__()
        self._opener = opener
        self.running: Pool | None = None

    def pool(self) -> Pool:
        if not self.running:
            self.running = self.enter_context(self._opener())
            self.callback(setattr, self, "running", None)
        return self.running


def on_workers(
    sharing: Callable[[], AbstractContextManager[Share]],
    function: Callable[[Any, Any], Any],
    shared: Any,
    batches: Sequence[Any],
) -> list[Any]:
    """Given its first argument, this is a map for `spread_by`."""
    try:
        with sharing() as share:
            return _mapped(share, function, shared, batches)
    except (ClusterError, Exhausted, Halted) as error:
        error.add_note(FORBIDDEN_READ)  # It is no fault of a file.
        raise


def _mapped(share: Share, function: Callable[[Any, Any], Any], shared: Any, batches: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    try:
        for result in share.executor().map(function, shared, batches):
            found.append(result)
        return found
    except (ClusterError, Exhausted, Halted):
        raise
    except Exception as error:
        fault = error
    function(shared, batches[len(found)])  # If a file is at fault, this raises as it would without a cluster.
    raise ClusterError(f"A worker cannot read a file that this process can. {fault} {SAME_DATA}")
