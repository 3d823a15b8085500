"""A dataset in another format or order, within the memory budget."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from fitonce.cluster.errors import ClusterError
from fitonce.cluster.pool import Pool
from fitonce.jobs.budgeting import alone, budget_of, cluster_at_hand
from fitonce.jobs.options import Options
from fitonce.jobs.progress import watching
from fitonce.jobs.shuffling import ReadSettings, RowReader, TableStream
from fitonce.pipeline.numerics.allocator import release_heaps
from fitonce.pipeline.run.budget import Budget
from fitonce.pipeline.run.scan import Observer
from fitonce.storage.dataset.retyping import Retyping
from fitonce.storage.dataset.whole_rows import plain_schema, regrouped, row_bytes, stored_schema
from fitonce.storage.errors import InputError, printable
from fitonce.storage.files.atomic import check_destination
from fitonce.storage.files.destination import check_new, working_folder
from fitonce.storage.formats import check_columns, location_of, open_source, write_with, writer_for
from fitonce.storage.memory.dask_frame import PartitionedSource
from fitonce.storage.memory.stream import StreamSource
from fitonce.storage.source import open_bytes
from fitonce.storage.units import MIB, format_size

if TYPE_CHECKING:
    from distributed import Client

_GROUP_BYTES, _MOST_GROUP_ROWS, _LEAST_GROUP_ROWS = 24 * MIB, 1 << 17, 1 << 13
_LEAST_GROUPS = 16  # So that a fit has chunks for its threads.
_LEAST_PIECE_BYTES, _GOOD_PIECE_BYTES, _MOST_PIECE_BYTES = 4 * MIB, 8 * MIB, 64 * MIB
_PIECES_PER_TASK, _PIECES_ON_THE_WAY, _PIECES_AT_THE_WRITER = 4, 4, 2
_GROUPS_AT_THE_WRITER = 3
_HEAP_BYTES = 24 * MIB  # That Arrow's allocator holds for a thread, beyond what is in use.


@dataclass(frozen=True)
class Conversion:
    """What was written."""

    out: str
    format: str
    rows: int
    columns: list[str]
    seed: int | None  # Of the shuffle, if there was one.
    seconds: float
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self) -> str:
        order = "" if self.seed is None else f", shuffled with seed {self.seed}"
        wrote = f"Wrote {self.rows:,} rows of {len(self.columns):,} columns to {self.out} as {self.format}{order}."
        return "\n".join(map(printable, [wrote, *(f"Warning: {warning}" for warning in self.warnings)]))


def convert(
    data: object,
    out: str | os.PathLike[str],
    *,
    shuffle: bool = False,
    drop: str | Sequence[str] = (),
    seed: int = 0,
    memory: int | str | None = None,
    threads: int | None = None,
    cluster: "str | Client | None" = None,
    workers: int | None = None,
    progress: bool = False,
) -> Conversion:
    """Write anything that `fit` reads as Parquet, Zarr, CSV or TSV, as the name of `out` says. That must be new.

    With `shuffle` the rows are in a uniformly random order, which depends on their number and the seed alone.
    """
    options = Options(seed=seed, memory=memory, threads=threads, cluster=cluster, workers=workers)
    with cluster_at_hand(options):
        return _converted(data, out, shuffle, [drop] if isinstance(drop, str) else drop, options, progress)


def _converted(
    data: object, out: str | os.PathLike[str], shuffle: bool, drop: Sequence[str], options: Options, progress: bool
) -> Conversion:
    started = time.perf_counter()
    writer = writer_for(out)
    check_new(out, location_of(data))
    if not writer.is_folder:
        check_destination(out)
    source = open_source((batch for batch in data) if isinstance(data, pa.RecordBatchReader) else data)
    stored = stored_schema(source, drop)
    check_columns(writer, Retyping(source, stored, writer).schema, out)
    chunks = [] if isinstance(source, StreamSource) else source.chunks(stored.names)
    if not (chunks or isinstance(source, StreamSource)):
        raise InputError(f"{source.name} holds no rows.")
    is_spilled = shuffle or isinstance(source, StreamSource | PartitionedSource)  # Those two find their types late.
    plan = _plan(budget_of(options, source), open_bytes(chunks), is_spilled)
    each = row_bytes(chunks, stored.names) if chunks else 0
    settings = ReadSettings(plain_schema(stored), each, plan.piece_bytes, int(options.seed) if shuffle else None)
    with (
        working_folder(out) as folder,
        alone(options, chunks, plan.threads) as share,
        watching("convert", progress) as observer,
    ):
        reader = RowReader(settings, share.executor(), plan.at_once, observer)
        if is_spilled:
            _check_shared(share.pool, folder)
            stream = reader.spilled(source if isinstance(source, StreamSource) else chunks, str(folder), source.name)
        else:
            stream = reader.straight(chunks)
        schema = pa.schema(
            [
                old if plain == new else new
                for old, plain, new in zip(stored, settings.schema, stream.schema, strict=True)
            ]
        )
        retyping = Retyping(source, schema, writer)
        check_columns(writer, retyping.schema, out)
        observer.pass_began(2 if is_spilled else 1, stream.rows)
        notes = write_with(writer, out, map(retyping.table, _groups(stream, observer)), retyping.schema, folder)
    warnings = retyping.warnings + notes + reader.meter.warnings(source.name)
    seconds = time.perf_counter() - started
    return Conversion(os.fspath(out), writer.name, stream.rows, stored.names, settings.seed, seconds, warnings)


class _Plan(NamedTuple):
    threads: int
    at_once: int | None
    piece_bytes: int


def _plan(budget: Budget, reader_bytes: int, is_spilled: bool) -> _Plan:
    """As many tasks as leave each a piece of a good size. The writer starts only when the spilling is over."""
    per_task = _PIECES_PER_TASK
    if budget.processes:
        per_task += _PIECES_ON_THE_WAY

    def needs(tasks: int) -> list[tuple[int, int]]:
        """For each phase: its fixed bytes, and its pieces."""
        pieces = tasks * per_task + _PIECES_AT_THE_WRITER
        if not budget.has_own_threads:
            pieces += _PIECES_ON_THE_WAY
        writer_bytes = _GROUPS_AT_THE_WRITER * _GROUP_BYTES + tasks * _HEAP_BYTES
        if not is_spilled:
            return [(writer_bytes + (tasks + 1) * reader_bytes, pieces)]
        return [
            (max(tasks, 1) * (reader_bytes + _HEAP_BYTES), max(tasks, 1) * _PIECES_PER_TASK),
            (writer_bytes, pieces),
        ]

    def piece_bytes(tasks: int) -> int:
        return min((budget.memory - budget.baseline - fixed) // pieces for fixed, pieces in needs(tasks))

    tasks = budget.threads if budget.has_own_threads else 0
    while tasks > 1 and piece_bytes(tasks) < _GOOD_PIECE_BYTES:
        tasks -= 1
    if piece_bytes(tasks) < _LEAST_PIECE_BYTES:
        need = budget.baseline + max(fixed + pieces * _LEAST_PIECE_BYTES for fixed, pieces in needs(tasks))
        raise InputError(
            f"{'The memory budget is' if budget.is_stated else 'This machine has'} {format_size(budget.memory)}, but "
            f"this conversion needs {math.ceil(need / MIB)} MiB, of which {budget.baseline_in_words}. "
            f"Raise `memory=`{', or use fewer workers' if budget.processes > 1 else ''}."
        )
    return _Plan(max(tasks, budget.processes), tasks or None, min(piece_bytes(tasks), _MOST_PIECE_BYTES))


def _check_shared(pool: Pool, folder: Path) -> None:
    for worker, answer in pool.everywhere(os.access, str(folder), os.W_OK).items():
        if answer is not True:
            raise ClusterError(
                f"Worker {worker} cannot write in {folder.parents[1]}. The working files lie beside the output, "
                "so put that on a file system which all workers share."
            )


def _groups(stream: TableStream, observer: Observer) -> Iterator[pa.Table]:
    """Their size follows from the data alone. The output is not put in place unless every row has come."""
    rows = min(max(1, _GROUP_BYTES // stream.row_bytes), _MOST_GROUP_ROWS)
    rows = min(rows, max(_LEAST_GROUP_ROWS, math.ceil(stream.rows / _LEAST_GROUPS)))
    done = 0
    for group in regrouped(stream.tables, rows, 3 * _GROUP_BYTES // 2):
        done += len(group)
        yield group
        del group
        release_heaps()
        observer.rows_read(0, done)
    if done != stream.rows:
        raise InputError(
            f"The data gave {done:,} rows where it listed {stream.rows:,}. Run again once nothing writes to it."
        )
