"""The background process that works off the queue, and starting and stopping it."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from fitonce.cluster.errors import ClusterError
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.home import PROBE_SECONDS, Folder, Home, log_line
from fitonce.jobs.queue.records import UNFINISHED, Service, Submission
from fitonce.jobs.queue.settings import BudgetSpec, ClusterSpec
from fitonce.storage.errors import InputError
from fitonce.storage.files.locks import claim
from fitonce.storage.urls import redacted

if TYPE_CHECKING:
    from fitonce.cluster.pool import Pool
    from fitonce.jobs.queue.runner import Runner

CHECK_SECONDS = 8  # That `submit` waits for its jobs to be checked. For so long, no check waits for workers.
_POLL_SECONDS = 0.05
_STOP_SECONDS = 120
_BEHIND = "For an earlier run of the same spec."


def launch(home: Home, budget: BudgetSpec, cluster: ClusterSpec, memory: int, until_idle: bool) -> None:
    """Returns once the service has its lock. The caller holds the home's gate."""
    home.service_record.unlink(missing_ok=True)
    home.service_log.touch(0o600)
    with home.service_log.open("ab") as log:
        # The settings go through a pipe, since a SLURM prologue may hold secrets.
        command = [sys.executable, "-P", "-m", __name__]
        environment = os.environ | {"FITONCE_HOME": str(home.path)}
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=home.path,
            env=environment,
            start_new_session=True,
        )
    settings = {
        "budget": budget.model_dump(),
        "cluster": cluster.model_dump(),
        "memory": memory,
        "until_idle": until_idle,
    }
    threading.Thread(target=process.communicate, args=[json.dumps(settings).encode()], daemon=True).start()
    while not home.service_record.exists():
        if process.returncode is not None and not home.service_record.exists():
            raise ClusterError(f"The cluster's process ended at once. Its log is {home.service_log}.")
        time.sleep(_POLL_SECONDS)


def await_ready(home: Home, tell: Callable[[str], None]) -> Service:
    told = 0
    while service := home.service():
        for note in service.notes[told:]:
            tell(note)
        told = len(service.notes)
        if service.is_ready:
            return service
        time.sleep(_POLL_SECONDS)
    raise ClusterError(Service.read(home.service_record).error or f"The cluster did not start. See {home.service_log}.")


def stop(home: Home) -> bool:
    """Whether there was a service. Its jobs leave checkpoints, and go on when one is started again."""
    if not (service := home.service()):
        return False
    if service.host != socket.gethostname():
        raise ClusterError(f"The cluster was started on {service.host}. Stop it there.")
    with suppress(ProcessLookupError):
        os.kill(service.pid, signal.SIGTERM)
    end = time.monotonic() + _STOP_SECONDS
    while (now := home.service()) and now.pid == service.pid:
        if time.monotonic() > end:
            raise ClusterError(f"The cluster's process, {service.pid}, has not ended after {_STOP_SECONDS} s.")
        time.sleep(_POLL_SECONDS)
    return True


class _Intake:
    """Hands the runner each queued submission that is not over."""

    def __init__(self, home: Home, runner: "Runner", service: Service) -> None:
        self._home, self._runner, self._service = home, runner, service
        self._seen: set[int] = set()

    def is_empty(self) -> bool:
        """Take what is new. Is there now nothing to do?"""
        is_any_deferred = False
        for folder in self._home.folders(beyond=self._seen):
            try:
                is_taken = self._take(folder)
            except InputError as error:
                print(log_line(f"Submission {folder.id} is left out. {error}"), flush=True)
                is_taken = True
            if is_taken:
                self._seen.add(folder.id)
            else:
                is_any_deferred = True
        return self._runner.is_idle and not is_any_deferred

    def _take(self, folder: Folder) -> bool:
        submission = Submission.read(folder.record)
        if submission.is_finished or not submission.is_queued or not self._service.serves(submission.cluster):
            return True
        with ExitStack() as locks:
            if not (lock := claim(folder.lock, PROBE_SECONDS)):
                return False
            locks.callback(lock.release)
            if self._runner.take(folder, submission, locks):
                return True
            waiting = [job for job in submission.jobs if job.state in UNFINISHED and job.note != _BEHIND]
            for job in waiting:
                job.note = _BEHIND
            if waiting:
                submission.write(folder.record)
            return False


def _main() -> None:
    home, settings = Home(), json.load(sys.stdin)
    budget, cluster = BudgetSpec(**settings["budget"]), ClusterSpec(**settings["cluster"])
    if not (lock := claim(home.service_lock, PROBE_SECONDS)):
        raise SystemExit("Another cluster is running.")
    public = cluster.model_copy(update={"prologue": [], "directives": []})
    record = Service(**settings | {"pid": os.getpid(), "host": socket.gethostname(), "cluster": public})
    record.write(home.service_record)

    from fitonce.jobs.queue.session import new_runner, serve
    from fitonce.jobs.stop import Stop

    def tell(text: str) -> None:
        print(log_line(text), flush=True)
        record.notes.append(redacted(text))
        record.write(home.service_record)

    def goes_on(pool: "Pool") -> bool:
        if not record.is_ready or record.where != pool.description:
            record.is_ready, record.where, record.dashboard = True, pool.description, pool.dashboard
            record.write(home.service_record)
            print(log_line(f"Running on {pool.description}."), flush=True)
        return has_work()

    def has_work() -> bool:
        if not intake.is_empty() or not record.until_idle:
            return True
        with ExitStack() as gate:
            gate.enter_context(home.gate())
            if not intake.is_empty():
                return True
            leaving.push(gate.pop_all())  # Whoever submits now waits for our end, and starts another.
        return False

    runner = new_runner(home, Capacity(budget, cluster), tell, patience=CHECK_SECONDS)
    intake, note = _Intake(home, runner, record), "The cluster was stopped. It goes on when one is started."
    with ExitStack() as leaving, Stop() as signals:
        try:
            if has_work():
                serve(runner, signals, goes_on)
        except KeyboardInterrupt:
            pass
        except (ClusterError, InputError) as error:
            record.error = redacted(str(error))
            record.write(home.service_record)
            if record.until_idle and not record.is_ready:  # Nobody may ever start the cluster that they ask for.
                leaving.enter_context(home.gate())
                with suppress(ClusterError):  # Planning may ask for it again.
                    intake.is_empty()
                runner.leave("failed", record.error)
            note = f"{record.error} It goes on when a cluster is started."
        finally:
            runner.leave("waiting", note)
            print(log_line(f"Stopped. {record.error}".strip()), flush=True)
            lock.release()
    os._exit(0)  # A normal exit would wait for abandoned tasks on threads.


if __name__ == "__main__":
    _main()
