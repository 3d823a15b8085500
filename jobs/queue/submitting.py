"""From a spec to work: planning it, running it here, or handing it to the queue."""

import math
import time
from contextlib import ExitStack
from typing import Any

from fitonce.cluster.errors import ClusterError
from fitonce.cluster.pool import Pool
from fitonce.jobs.queue import service
from fitonce.jobs.queue.agenda import survey
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.history import History
from fitonce.jobs.queue.home import Folder, Home, claim
from fitonce.jobs.queue.inquiry import follow
from fitonce.jobs.queue.planning import Planned, Planner
from fitonce.jobs.queue.records import JobRecord, Service, Submission
from fitonce.jobs.queue.runner import Runner
from fitonce.jobs.queue.session import Stop, serve
from fitonce.jobs.queue.settings import BudgetSpec, ClusterSpec
from fitonce.jobs.queue.spec import Spec
from fitonce.jobs.queue.tables import Board, describe
from fitonce.storage.errors import InputError


def plan(spec: Spec, home: Home) -> dict[str, Any]:
    """What `run --dry-run --json` prints. Nothing is written."""
    running = _serving(spec, home)
    capacity = Capacity(running.budget, running.cluster) if running else _capacity(spec)
    planner = Planner(capacity, spec.budget, _history(spec, home))
    found = survey(spec.jobs, planner)
    plans = [planned for planned in found.values() if isinstance(planned, Planned) and not planned.past.outcome]
    waves: dict[frozenset[str], list[Planned]] = {}  # Jobs start together if they wait for the same ones.
    for planned in plans:
        pending = frozenset(other.spec.name for other in plans if other.spec.name in planned.spec.after)
        waves.setdefault(pending, []).append(planned)
    units = [unit for wave in waves.values() for unit in planner.units(wave)]
    scans = {member.spec.name: (number, unit) for number, unit in enumerate(units, start=1) for member in unit.members}
    jobs = []
    for job in spec.jobs:
        row: dict[str, Any] = {"name": job.name, "kind": job.kind, "after": job.after, "priority": job.priority}
        row |= {"action": "run", "note": ""} | dict.fromkeys(("rows", "columns", "scan", "cores", "memory", "alone"))
        if isinstance(planned_or_not := found[job.name], InputError):
            row |= {"action": "refuse", "note": str(planned_or_not)}
        elif planned_or_not is None:
            row |= {"action": "wait", "note": "It is planned once the jobs before it have their results."}
        elif planned_or_not.past.outcome:
            row["action"] = "skip"
        else:
            number, unit = scans[job.name]
            row |= {"action": "resume" if unit.saved else "run", "note": planned_or_not.past.news, "scan": number}
            row |= {"rows": sum(chunk.rows for chunk in unit.chunks), "columns": planned_or_not.columns}
            row |= {"cores": None if unit.cores == math.inf else int(unit.cores), "memory": unit.memory}
            row["alone"] = capacity.baseline + unit.memory
        jobs.append(row)
    return {"spec": spec.path, "memory": capacity.memory, "baseline": capacity.baseline, "jobs": jobs}


def run(spec: Spec, home: Home, board: Board) -> Folder:
    """In this process, unless a started cluster is the one that the spec means. Ctrl-C shows in the record."""
    if _serving(spec, home):
        folder = submit(spec, home)
        board.tell(f"Submission {folder.id}. {describe(home.service())}")
        follow(folder, home, board, cancels=True)
        return folder
    runner = Runner(home, _capacity(spec))
    home.prepare()
    if not (probe := claim(_history(spec, home).lock, 0)):
        raise InputError(f"{spec.path} is being run already. See `fitonce status`.")
    probe.release()
    folder = home.new_folder()
    is_announced = False

    def goes_on(pool: Pool) -> bool:
        nonlocal is_announced
        if not is_announced:
            dashboard = f" Dashboard: {pool.dashboard}" if pool.dashboard else ""
            board.tell(f"Submission {folder.id}, on {pool.description}.{dashboard}")
        is_announced = True
        board.update(submission)
        return not runner.is_idle

    with Stop() as stop, ExitStack() as locks:
        if lock := claim(folder.lock):
            locks.callback(lock.release)
        submission = _record(folder, spec, is_queued=False)
        try:
            if not runner.take(folder, submission, locks):
                raise InputError(f"{spec.path} is being run already. See `fitonce status`.")
            board.update(submission)
            if not runner.is_idle:
                serve(runner, home, stop, board.tell, goes_on)
        except KeyboardInterrupt:
            runner.leave("interrupted", "")
            board.tell("Interrupted. Run the spec again to resume.")
        except (ClusterError, InputError) as error:
            runner.leave("failed", str(error))
            raise
    return folder


def submit(spec: Spec, home: Home) -> Folder:
    """To the running cluster, or else to one that has the spec's cores and memory, and ends when the queue is empty."""
    with home.gate():
        running = home.service()
        if running and not _serving(spec, home):
            assert spec.cluster
            raise InputError(
                f"{spec.path} asks for the cluster {spec.cluster.name}, but {running.cluster.name} is running. "
                "Stop that with `fitonce cluster stop`, or set FITONCE_HOME to another folder for a second queue."
            )
        capacity = Capacity(
            BudgetSpec(cores=spec.budget.cores, memory=spec.budget.memory), spec.cluster or ClusterSpec()
        )
        folder = home.new_folder()
        _record(folder, spec, is_queued=True)
        if not running:
            service.launch(home, capacity.budget, capacity.cluster, capacity.memory, until_idle=True)
    return folder


def start_cluster(budget: BudgetSpec, cluster: ClusterSpec, home: Home, board: Board) -> Service:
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
        return service.await_ready(home, board.tell)
    except KeyboardInterrupt:
        service.stop(home)
        raise


def _record(folder: Folder, spec: Spec, is_queued: bool) -> Submission:
    submission = Submission(
        id=folder.id,
        spec=spec.path,
        submitted=time.time(),
        is_queued=is_queued,
        budget=spec.budget,
        cluster=spec.cluster.name if spec.cluster else None,
        jobs=[JobRecord(name=job.name, spec=job) for job in spec.jobs],
    )
    submission.write(folder.record)
    return submission


def _capacity(spec: Spec) -> Capacity:
    return Capacity(spec.budget, spec.cluster or ClusterSpec())


def _history(spec: Spec, home: Home) -> History:
    return History(home.histories, spec.path, [job.name for job in spec.jobs])


def _serving(spec: Spec, home: Home) -> Service | None:
    running = home.service()
    return running if running and (not spec.cluster or spec.cluster.name == running.cluster.name) else None
