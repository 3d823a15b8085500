"""Writing specs, and running them and other programs as real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil

import fitonce
from fitonce.pipeline.estimate import measure_gap

THREADS = {"kind": "threads"}
ENDLESS = {"passes": 1_000_000}


def until(condition, seconds=120):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return value


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def have_ended(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return until(lambda: not any(map(is_alive, processes)), 30)


def by_name(record):
    return {job["name"]: job for job in record["jobs"]}


def states(record):
    return {job["name"]: job["state"] for job in record["jobs"]}


def assert_same_fit(model, undisturbed):
    assert measure_gap(model.estimate, undisturbed.estimate) < 1e-6
    assert (model.rows, model.rows_dropped, model.partial) == (undisturbed.rows, undisturbed.rows_dropped, False)
    assert abs(model.deviance / undisturbed.deviance - 1) < 1e-9


class Night:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        service = fitonce.status()["cluster"]
        for pid in [process.pid for process in self._started if process.poll() is None] + [service and service["pid"]]:
            with suppress(ProcessLookupError):
                pid and os.killpg(pid, signal.SIGKILL)
        for process in self._started:
            process.wait()

    def spec(self, *jobs, name="night.toml", cluster=THREADS, **budget):
        tables = [("[budget]", {"cores": 2} | budget), *[("[cluster]", cluster)] * bool(cluster)]
        lines = []
        for head, keys in [*tables, *(("[[job]]", job) for job in jobs)]:
            lines += [head, *(f"{key} = {json.dumps(value, default=str)}" for key, value in keys.items())]
        (self.folder / name).write_text("\n".join(lines))
        return self.folder / name

    def run(self, *jobs, **keys):
        """In this process."""
        return fitonce.run(self.spec(*jobs, **keys))

    def spawn(self, *command, **options):
        """In a process group of its own, which ends with the test. Its output goes to the files `out` and `err`."""
        out, err = (self.folder / f"{len(self._started)}.{stream}" for stream in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            command = list(map(str, command))
            process = psutil.Popen(
                command, stdout=stdout, stderr=stderr, cwd=self.folder, start_new_session=True, **options
            )
        process.out, process.err = out, err
        self._started.append(process)
        return process

    def start(self, *arguments, **options):
        return self.spawn(sys.executable, "-m", "fitonce", *arguments, **options)

    def call(self, *arguments, **options):
        """The exit status, output and error output of a command."""
        process = self.start(*arguments, stdin=subprocess.DEVNULL, **options)
        return process.wait(300), process.out.read_text(), process.err.read_text()

    def log(self, identifier, number=0):
        path = self.home / "submissions" / str(identifier) / f"{number}.log"
        return path.read_text() if path.exists() else ""

    def model(self, name):
        return fitonce.load(self.folder / name)

    def checkpoints(self):
        return list(self.home.glob("specs/*/*.checkpoint"))
