"""The ways in which a cluster stops work."""


class ClusterError(RuntimeError):
    """The cluster cannot be reached or used. The message names the cause."""


class Exhausted(Exception):
    """A part of the budget has run out. The message is its name."""


class Halted(Exception):
    """Someone asked the job to stop."""
