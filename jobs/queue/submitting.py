"""Handing specs to the queue, and starting its cluster. None of it loads the compiler, so it answers soon."""

import time

from fitonce.jobs.queue import service
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.home import Folder, Home
from fitonce.jobs.queue.records import JobRecord, Service, Submission
from fitonce.jobs.queue.settings import BudgetSpec, ClusterSpec
from fitonce.jobs.queue.spec import Spec
from fitonce.jobs.queue.tables import StatusDisplay
from fitonce.storage.errors import InputError


def submit(spec: Spec, home: Home) -> Folder:
    """To the running cluster, or else to one that has the spec's cores and memory, and ends when the queue is empty."""
    with home.gate():
        running = home.service()
        if running and not serving(spec, home):
            raise InputError(
                f"{spec.path} asks for the cluster {(spec.cluster or ClusterSpec()).name}, "
                f"but {running.cluster.name} is running. "
                "Stop that with `fitonce cluster stop`, or set FITONCE_HOME to another folder for a second queue."
            )
        capacity = Capacity(
            BudgetSpec(cores=spec.budget.cores, memory=spec.budget.memory), spec.cluster or ClusterSpec()
        )
        folder = home.new_folder()
        record(folder, spec, is_queued=True)
        if not running:
            service.launch(home, capacity.budget, capacity.cluster, capacity.memory, until_idle=True)
    return folder


def await_check(folder: Folder) -> Submission | None:
    """The record once the cluster has checked the jobs against their data, or None if that takes long."""
    end = time.monotonic() + service.CHECK_SECONDS
    while time.monotonic() < end:
        submission = Submission.read(folder.record)
        if submission.baseline is not None or any(job.note for job in submission.jobs):
            return submission
        time.sleep(0.05)
    return None


def start_cluster(budget: BudgetSpec, cluster: ClusterSpec, home: Home, display: StatusDisplay) -> Service:
    capacity = Capacity(budget, cluster)
    if capacity.baseline >= capacity.memory:
        raise InputError(
            f"The cluster's processes alone need {capacity.baseline >> 20} MiB, and it has "
            f"{capacity.memory >> 20} MiB. Give it more memory, or fewer workers."
        )
    with home.gate():
        if running := home.service():
            raise InputError(
                f"A cluster is running already: {running.cluster.name}. Stop it with `fitonce cluster stop`."
            )
        service.launch(home, budget, cluster, capacity.memory, until_idle=False)
    try:
        return service.await_ready(home, display.tell)
    except KeyboardInterrupt:
        service.stop(home)
        raise


def record(folder: Folder, spec: Spec, is_queued: bool) -> Submission:
    submission = Submission(
        id=folder.id,
        spec=spec.path,
        submitted=time.time(),
        is_queued=is_queued,
        budget=spec.budget,
        cluster=spec.cluster.name if spec.cluster else None,
        jobs=[JobRecord(name=job.name, spec=job) for job in spec.jobs],
        hooks=list(spec.hooks),
    )
    submission.write(folder.record)
    return submission


def serving(spec: Spec, home: Home) -> Service | None:
    """The running cluster, if it is the one that the spec means."""
    running = home.service()
    return running if running and running.serves(spec.cluster.name if spec.cluster else None) else None
