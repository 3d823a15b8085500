"""What runs tasks: threads, or a Dask cluster."""

from collections.abc import Callable
from typing import Any, Protocol


class Started(Protocol):
    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...

    def done(self) -> bool:
        """Once it has ended: whether its result is here. If not, that is sent for, and awaited for a moment."""

    def result(self) -> Any: ...

    def cancel(self) -> object:
        """If the pool can give the task up, it ends now, and its result raises ClusterError."""


class Pool(Protocol):
    shares_memory: bool  # Whether its tasks run in this process.

    @property
    def description(self) -> str: ...

    @property
    def dashboard(self) -> str | None: ...

    def cores(self) -> int:
        """How many can be busy now, the coordinator's included. Raises ClusterError if the cluster is gone."""

    def starter(self, function: Callable[[Any, Any], Any], shared: Any) -> Callable[[Any], Started]:
        """A function that starts function(shared, item) for an item."""

    def joiner(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Started]], Started]:
        """A function that starts this one on the results of some ended tasks, where those are, and uses them up."""

    def check_versions(self) -> None:
        """Raises ClusterError if a worker lacks this version of fitonce."""

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """By address of each other process that runs tasks: what the function returned there, or raised."""
