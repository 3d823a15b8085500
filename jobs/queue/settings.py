"""The tables of a spec, as checked values."""

import math
import os
import re
from glob import has_magic
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from fitonce.cluster.ledger import Limits
from fitonce.pipeline.formula.several import outcomes_of
from fitonce.storage.files.text_options import Text, with_text_options
from fitonce.storage.units import MIB, parse_duration, parse_size


def _one_line(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("It must be one line of text. In TOML, write a Windows path in single quotes")
    return text


def _with_unit(size: int) -> int:
    if size < MIB:
        raise ValueError(f'A bare number is bytes. Write it like "{size}GiB"')
    return size


Count = Annotated[int, Field(ge=1, le=1 << 20)]
Size = Annotated[int, BeforeValidator(parse_size), Field(ge=1)]
Memory = Annotated[Size, AfterValidator(_with_unit)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Line = Annotated[str, AfterValidator(_one_line)]
Lines = Annotated[list[Line], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")


class BudgetSpec(Table):
    cores: Count | None = None
    memory: Memory | None = None
    time: Duration | None = None
    core_seconds: Duration | None = None
    bytes_read: Size | None = None
    checkpoint_every: Duration = 30.0

    @property
    def limits(self) -> Limits:
        stated = self.cores, self.memory, self.time, self.core_seconds, self.bytes_read
        return Limits(*(math.inf if limit is None else limit for limit in stated))


class ClusterSpec(Table):
    kind: Literal["local", "threads", "address", "slurm"] = "local"
    workers: Count | None = None
    wait: Duration | None = None
    address: Line | None = None
    tls_ca_file: Line | None = None
    tls_cert: Line | None = None
    tls_key: Line | None = None
    worker_memory: Memory | None = None
    least_workers: Count = 1
    queue: Line | None = None
    account: Line | None = None
    walltime: Line | None = None
    interface: Line | None = None
    host: Line | None = None
    directives: Lines = []
    prologue: Lines = []

    @property
    def name(self) -> str:
        """Specs that give the same name mean the same cluster."""
        return self.address or self.kind


CLUSTER_KEYS = {
    "local": {"workers"},
    "threads": set[str](),
    "address": {"address", "wait", "tls_ca_file", "tls_cert", "tls_key"},
    "slurm": {"workers", "wait", "worker_memory", "least_workers", "queue", "account", "walltime"}
    | {"interface", "host", "directives", "prologue"},
}


class JobSpec(Table):
    """One job, with its grid expanded and its paths absolute."""

    name: Line
    group: str = ""  # The name in the spec, which stands for all the jobs of a grid.
    kind: Literal[
        "fit", "compare", "predict", "evaluate", "update", "merge", "report", "table", "effects", "plot", "export"
    ] = "fit"
    data: Line | Literal[""] = ""  # A merge and a report have none.
    formula: str = ""
    model: Line | None = None
    unseen: str | None = None
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None
    keep: Lines = []
    no_offset: bool = False
    by: Lines = []
    tabled: Lines = []  # The `models` of a table, with their labels.
    labels: Lines = []
    variables: Lines = []  # Of effects, as is the next.
    pairs: bool = False
    terms: Lines = []  # Of a plot.
    rating: bool = False  # Of an export, as are the next three.
    fixed_effects: bool = False
    dialect: str | None = None
    table: str | None = None
    states: Lines = []  # That an update or a merge reads.
    quick: bool = False  # Of a report, as is the next.
    models: Annotated[int, Field(ge=0)] | None = None
    out: Line | None = None
    plot: Line | None = None
    priority: int = 0
    after: Lines = []
    share: bool = True
    options: dict[str, Any] = {}  # Those of `fit`, where they differ from the defaults.
    reading: dict[str, Any] = {}  # The options for text files that were given.

    @property
    def told_data(self) -> str | Text:
        return with_text_options(self.data, self.reading)

    @property
    def fits_several(self) -> bool:
        """Then `out` is a folder."""
        return self.kind == "fit" and bool(self.options.get("by") or outcomes_of(self.formula))

    @property
    def outputs(self) -> list[str]:
        return [path for path in (self.out, self.plot, self.options.get("state")) if path]

    @property
    def inputs(self) -> list[str]:
        """The models and states that it reads."""
        return [path for path in (self.model, *self.tabled, *self.states, self.options.get("like")) if path]

    def supplies(self, other: "JobSpec") -> bool:
        """Whether the other cannot be planned before this one has run. Only a prediction from a plain fit can."""
        is_foreseen = other.kind == "predict" and self.kind in ("fit", "compare") and not other.interval
        inputs = list(map(os.path.realpath, other.inputs))
        if self.fits_several:
            return self.out is not None and os.path.realpath(self.out) in map(os.path.dirname, inputs)
        is_read = not set(map(os.path.realpath, self.outputs)).isdisjoint(inputs)
        return self.feeds(other.data) or (is_read and not is_foreseen)

    def feeds(self, data: str) -> bool:
        """Whether what it writes is that data, or a file of that folder or glob."""
        if not (self.out and data) or "://" in data:
            return False
        out, data = Path(self.out).resolve(), os.path.realpath(data)
        if self.kind != "predict":
            return out == Path(data)
        return any(
            place == Path(data) or (has_magic(data) and place.match(data.replace("**", "*")))
            for place in (out, *out.parents)
        )


class ReportSpec(Table):
    """`data`, `formula` and `options` are those of experiments 5 to 8."""

    title: Line = "fitonce nightly report"
    experiments: list[int] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    repeats: Annotated[int, Field(ge=3, le=1 << 20)] | None = None
    rows: Annotated[int, Field(ge=8000)] | None = None
    data: Line | None = None
    formula: str = ""
    options: dict[str, Any] = {}
    reading: dict[str, Any] = {}
