"""The threads, workers and memory that a lone command may use."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from operator import methodcaller

from fitonce.cluster.deployment import Deployment
from fitonce.cluster.errors import ClusterError
from fitonce.cluster.machine import usable_cores, usable_memory
from fitonce.cluster.pool import Pool
from fitonce.cluster.share import Share, sole_share
from fitonce.cluster.starting import open_pool
from fitonce.jobs.listing import SAME_DATA, OnDemand, on_workers
from fitonce.jobs.options import Options
from fitonce.pipeline.run.budget import USUAL_FOOTER_BYTES, USUAL_LISTING_BYTES, Budget
from fitonce.storage.dataset.cached import CachedSource
from fitonce.storage.errors import InputError
from fitonce.storage.files.source import FileSource
from fitonce.storage.files.spreading import spread_by
from fitonce.storage.memory.stream import StreamChunk
from fitonce.storage.parquet.source import ParquetSource
from fitonce.storage.source import Chunk, Source
from fitonce.storage.units import parse_size


class _Thread(threading.local):
    cluster: OnDemand | None = None  # Of the command that it runs.


_thread = _Thread()


def budget_of(options: Options, source: Source | None = None) -> Budget:
    _check_cluster(options.cluster)
    source = source.source if isinstance(source, CachedSource) else source
    threads = int(options.threads or max(usable_cores(), options.workers or 1))
    workers = int(options.workers or threads) if options.cluster == "local" else 0
    if workers > threads:
        raise InputError(f"`threads={threads}` is too few for `workers={workers}`: each worker needs one.")
    return Budget(
        memory=usable_memory() if options.memory is None else parse_size(options.memory),
        threads=threads,
        processes=workers,
        is_stated=options.memory is not None,
        has_own_threads=options.cluster in (None, "local"),
        footer=max(0, source.footer_memory() - USUAL_FOOTER_BYTES) if isinstance(source, ParquetSource) else 0,
        listing=max(0, source.listing_memory() - USUAL_LISTING_BYTES) if isinstance(source, FileSource) else 0,
    )


def _check_cluster(given: object) -> None:
    if given is None or isinstance(given, str):
        return
    from distributed import Client

    if not isinstance(given, Client):
        mend = " Give its `get_client()`." if hasattr(given, "get_client") else ""
        raise InputError(
            f"`cluster=` must be 'local', an address or a Dask Client, not a {type(given).__name__}.{mend}"
        )


@contextmanager
def cluster_at_hand(options: Options) -> Iterator[None]:
    """Around a whole command. If it opens many files, its cluster starts early, to read their footers."""
    budget = budget_of(options)
    if options.cluster is None or budget.baseline > budget.memory:  # Planning will refuse so many workers.
        yield
        return
    deployment, cores = _deployment(options, budget.threads)
    cluster, earlier = OnDemand(partial(open_pool, deployment)), _thread.cluster
    with cluster, spread_by(partial(on_workers, lambda: sole_share(cluster.pool(), cores))):
        _thread.cluster = cluster
        try:
            yield
        finally:
            _thread.cluster = earlier


@contextmanager
def alone(options: Options, chunks: Sequence[Chunk], threads: int | None = None) -> Iterator[Share]:
    """The cluster that the options name, or their threads, or just so many of those."""
    deployment, cores = _deployment(options, threads)
    running = _thread.cluster.running if _thread.cluster and options.cluster is not None else None
    opened: AbstractContextManager[Pool] = nullcontext(running) if running else open_pool(deployment)
    with opened as pool:
        check_workers(pool, chunks)
        with sole_share(pool, cores) as share:
            yield share


def _deployment(options: Options, threads: int | None) -> tuple[Deployment, float]:
    """And how many of its cores may be busy."""
    budget = budget_of(options)
    threads, workers = threads or budget.threads, budget.processes
    if options.cluster is None:
        return Deployment(kind="threads", threads_each=threads), threads
    if workers:
        return Deployment(kind="local", workers=workers, threads_each=-(-threads // workers)), threads
    if isinstance(options.cluster, str):
        return Deployment(kind="address", address=options.cluster), options.threads or math.inf
    return Deployment(kind="client", client=options.cluster), options.threads or math.inf


def check_workers(pool: Pool, chunks: Sequence[Chunk]) -> None:
    pool.check_versions()
    ends = [chunk for chunk in (*chunks[:1], *chunks[-1:]) if not isinstance(chunk, StreamChunk)]
    for chunk in {chunk.file: chunk for chunk in ends}.values():
        for worker, answer in pool.everywhere(methodcaller("is_visible"), chunk).items():
            if answer is not True:
                cause = f" ({answer})" if isinstance(answer, Exception) else ""
                raise ClusterError(f"Worker {worker} cannot see {chunk.file}{cause}. {SAME_DATA}")
