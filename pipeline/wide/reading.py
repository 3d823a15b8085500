"""The first pass's tasks. They read and number their cells, and need nothing of the model: the learning is in turn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fitonce.pipeline.design import NO_VALUES, Rows
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.families.base import Family
from fitonce.pipeline.scan import Pace, Task, one_blas_thread
from fitonce.pipeline.tally import Tally
from fitonce.pipeline.wide.layout import WideLayout
from fitonce.storage.source import Meter


class Parcel(NamedTuple):
    layout: WideLayout
    rows: Rows | None
    tally: Tally


Request = tuple[WideLayout, Family, Pace]


def parcels(request: Request, task: Task) -> Iterator[Parcel]:
    (blank, family, pace), meter = request, Meter()
    for batches in task.blocks(pace, meter):
        encoder = Encoder(layout := blank.blank(), family, Meter(), keeps_held=True)
        parts = [rows for _, rows in map(encoder.framed, batches) if rows is not None]
        batches.clear()
        if (rows := Rows.stack(parts) if parts else None) is not None:
            bare = replace(rows, design=replace(rows.design, codes=rows.design.codes[:0], values=NO_VALUES, bags=None))
            encoder.tally.count(bare, family, layout.width)
            encoder.tally.describe(bare, family, layout, has_moments=False)
        encoder.tally.meter, meter.bytes_read, meter.absent_chunks = replace(meter), 0, 0
        del parts
        yield Parcel(layout, rows, encoder.tally)


@one_blas_thread
def read_task(request: Request, task: Task) -> list[Parcel]:
    return list(parcels(request, task))
