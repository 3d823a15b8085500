"""Dask workers in SLURM allocations, one each, through dask-jobqueue."""

import logging
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Security
from distributed.core import Status

from fitonce.cluster.dask_pool import DaskPool
from fitonce.cluster.deployment import Deployment
from fitonce.cluster.errors import ClusterError

_JOBQUEUE_WALLTIME = "00:30:00"  # dask-jobqueue's default, which would end a night's workers early.


@contextmanager
def slurm_cluster(settings: Deployment, tell: Callable[[str], None]) -> Iterator[DaskPool]:
    """The nodes must reach the scheduler over the network, so it demands TLS, with keys made for this cluster."""
    if not shutil.which("sbatch"):
        raise ClusterError("Cannot find SLURM's sbatch. Run this on a node from which jobs are submitted.")
    rejections: list[str] = []
    with ExitStack() as stack:
        Path(settings.folder).mkdir(parents=True, exist_ok=True)
        keys = stack.enter_context(tempfile.TemporaryDirectory(prefix="keys-", dir=settings.folder))
        cluster = _cluster(settings, keys, rejections, stack)
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
        tell(f"Asking SLURM for {settings.workers} worker(s), and waiting up to {settings.wait:g} s.")
        cluster.scale(settings.workers)
        end = time.monotonic() + settings.wait
        while (granted := len(client.nthreads())) < settings.workers and not rejections and time.monotonic() < end:
            time.sleep(0.2)
        if rejections:
            raise ClusterError(f"SLURM rejected the workers' job. {rejections[0]}")
        counts = f"SLURM granted {granted} of {settings.workers} worker(s) in {settings.wait:g} s"
        if granted < settings.least_workers:
            raise ClusterError(
                f"{counts}, and {settings.least_workers} must come. Raise `wait` or ask for less. "
                f"If allocations began and ended, their logs are in {settings.folder}."
            )
        if granted < settings.workers:
            tell(f"{counts}. Going on; the others join if they are granted.")
        pool = DaskPool(client, settings.wait, settings.has_dashboard)
        pool.check_versions()
        yield pool


def _new_keys(folder: str) -> Security:
    """One key and its certificate for every role, in files, since that is how workers take them."""
    made, files = Security.temporary(), dict[str, str]()
    for name, text in (("cert", made.tls_ca_file), ("key", made.tls_worker_key)):
        Path(folder, name).write_text(text)
        files |= {f"tls_{role}_{name}": f"{folder}/{name}" for role in ("client", "scheduler", "worker")}
    return Security(require_encryption=True, tls_ca_file=f"{folder}/cert", **files)


def _cluster(settings: Deployment, keys: str, rejections: list[str], stack: ExitStack) -> Any:
    try:
        import cryptography  # noqa: F401
        from dask_jobqueue.slurm import SLURMCluster, SLURMJob
    except ImportError as error:
        raise ClusterError(f"SLURM needs fitonce's extra `slurm` ({error}): pip install '.[slurm]'.") from error

    class Allocation(SLURMJob):  # type: ignore[misc]
        """Keeps sbatch's words, which dask-jobqueue raises where no caller hears them."""

        async def start(self) -> None:
            try:
                await super().start()
            except (RuntimeError, ValueError, OSError) as error:
                rejections.append(" ".join(str(error).rpartition("stderr:")[2].split()))
                self.status = Status.running

    if dask.config.get("jobqueue.slurm.walltime") == _JOBQUEUE_WALLTIME:
        stack.enter_context(dask.config.set({"jobqueue.slurm.walltime": None}))
    scheduler = {"dashboard": settings.has_dashboard, "dashboard_address": "127.0.0.1:0"}
    try:
        cluster = SLURMCluster(
            job_cls=Allocation,
            job_name="fitonce",
            cores=settings.threads_each,
            processes=1,
            memory=settings.worker_memory,
            job_mem=f"{settings.worker_memory >> 20}M",
            queue=settings.queue,
            account=settings.account,
            walltime=settings.walltime,
            interface=settings.interface,
            job_extra_directives=list(settings.directives) or None,
            job_script_prologue=list(settings.prologue) or None,
            # SLURM holds the worker to its memory. Dask would pause it at 80% of that, for ever.
            worker_extra_args=["--memory-limit", "0", "--no-dashboard"],
            python=dask.config.get("jobqueue.slurm.python") or shlex.quote(sys.executable),
            log_directory=settings.folder,
            security=_new_keys(keys),
            scheduler_options=scheduler | ({"host": settings.host} if settings.host else {}),
            silence_logs=logging.CRITICAL,
        )
    except (OSError, RuntimeError, ValueError) as error:
        raise ClusterError(f"Cannot start a scheduler for SLURM: {error}") from error
    return stack.enter_context(cluster)
