"""Running a spec, and waiting for it."""

from contextlib import ExitStack
from typing import Any

from fitonce.cluster.errors import ClusterError
from fitonce.cluster.pool import Pool
from fitonce.jobs.queue.capacity import Capacity
from fitonce.jobs.queue.history import History
from fitonce.jobs.queue.home import PROBE_SECONDS, Folder, Home
from fitonce.jobs.queue.monitoring import follow
from fitonce.jobs.queue.session import new_runner, serve
from fitonce.jobs.queue.settings import ClusterSpec
from fitonce.jobs.queue.spec import Spec
from fitonce.jobs.queue.submitting import record, serving, submit
from fitonce.jobs.queue.tables import StatusDisplay, describe
from fitonce.jobs.stop import Stop
from fitonce.storage.errors import InputError
from fitonce.storage.files.locks import claim, holding


def run(spec: Spec, home: Home, display: StatusDisplay, client: Any = None) -> Folder:
    """In this process, unless a started cluster is the one that the spec means. Ctrl-C shows in the record."""
    if not client and serving(spec, home):
        folder = submit(spec, home)
        display.tell(f"Submission {folder.id}. {describe(home.service())}")
        with Stop():
            follow(folder, home, display, cancels=True)
        return folder
    runner = new_runner(home, Capacity(spec.budget, spec.cluster or ClusterSpec(), client), display.tell)
    home.prepare()
    busy = f"{spec.path} is being run already. See `fitonce status`."
    with holding(History(home.histories, spec.path, []).lock, 0, busy):
        folder = home.new_folder()
    is_announced = False

    def goes_on(pool: Pool) -> bool:
        nonlocal is_announced
        if not is_announced:
            dashboard = f" Dashboard: {pool.dashboard}" if pool.dashboard else ""
            display.tell(f"Submission {folder.id}, on {pool.description}.{dashboard}")
        is_announced = True
        display.update(submission)
        return not runner.is_idle

    with Stop() as stop, ExitStack() as locks, runner.cluster:
        if lock := claim(folder.lock, PROBE_SECONDS):
            locks.callback(lock.release)
        submission = record(folder, spec, is_queued=False)
        try:
            if not runner.take(folder, submission, locks):
                raise InputError(busy)
            display.update(submission)
            if submission.has_work:
                serve(runner, stop, goes_on)
            runner.leave("interrupted", "")  # Hooks may be left, which need no cluster.
        except KeyboardInterrupt:
            runner.leave("interrupted", "")
            display.tell("Run the spec again to resume.")
        except (ClusterError, InputError) as error:
            runner.leave("failed", str(error))
            raise
    return folder
