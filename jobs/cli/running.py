"""The options of a command that may have a cluster."""

from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from fitonce.jobs.options import Options


def with_cluster(**given: Any) -> "Options":
    """The checked options. Their cluster is at hand until the command ends."""
    from fitonce.jobs.budgeting import cluster_at_hand
    from fitonce.jobs.options import Options

    options = Options(**given)
    click.get_current_context().with_resource(cluster_at_hand(options))
    return options
