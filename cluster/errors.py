"""The error for a cluster that cannot do the work."""


class ClusterError(RuntimeError):
    """The cluster cannot be reached or used. The message names the cause."""
