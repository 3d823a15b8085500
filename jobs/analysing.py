"""The functions behind `fitonce.table` and `fitonce.effects`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from fitonce.jobs.budgeting import alone, cluster_at_hand
from fitonce.jobs.options import Options
from fitonce.jobs.progress import watching
from fitonce.pipeline.model.effects import Effects, PreparedEffects
from fitonce.pipeline.model.fitted import Model
from fitonce.pipeline.model.loading import load
from fitonce.pipeline.model.several import Models
from fitonce.pipeline.model.table import PreparedTable, Table
from fitonce.pipeline.run.scan import Executor, Observer
from fitonce.storage.errors import InputError
from fitonce.storage.source import Chunk

if TYPE_CHECKING:
    from distributed import Client

Saved = Model | str | os.PathLike[str]
Result = TypeVar("Result", covariant=True)


class Prepared(Protocol[Result]):
    @property
    def chunks(self) -> Sequence[Chunk]: ...

    @property
    def memory(self) -> int: ...

    def run(self, executor: Executor | None = None, observer: Observer | None = None) -> Result: ...


def table(
    models: Saved | Iterable[Saved] | Mapping[Any, Saved],
    data: object = None,
    *,
    labels: Sequence[str] | None = None,
    where: str | None = None,
    threads: int | None = None,
    cluster: "str | Client | None" = None,
    workers: int | None = None,
    progress: bool = False,
) -> Table:
    """Models or their files side by side, with likelihood-ratio tests of those that are nested.

    With `data`, which they were fitted to, the deviances and tests are exact. A mapping's keys are the labels.
    """
    options = Options(threads=threads, cluster=cluster, workers=workers)
    with cluster_at_hand(options):
        return run_alone(PreparedTable(labelled(models, labels), data, where), "table", progress, options)


def effects(
    model: Saved,
    data: object,
    *,
    variables: str | Sequence[str] | None = None,
    pairs: bool = False,
    where: str | None = None,
    level: float = 0.95,
    threads: int | None = None,
    cluster: "str | Client | None" = None,
    workers: int | None = None,
    progress: bool = False,
) -> Effects:
    """The average marginal effect of each variable over these rows, or of some `variables`.

    Each level is compared with the reference, and with `pairs` with every other.
    """
    options = Options(threads=threads, cluster=cluster, workers=workers)
    with cluster_at_hand(options):
        work = PreparedEffects(_loaded(model), data, variables, pairs, where, level)
        return run_alone(work, "effects", progress, options)


def run_alone(work: Prepared[Result], name: str, progress: bool, options: Options) -> Result:
    if not work.chunks:
        return work.run()
    with alone(options, work.chunks) as share, watching(name, progress) as observer:
        return work.run(share.executor(), observer)


def labelled(models: Saved | Iterable[Saved] | Mapping[Any, Saved], labels: Sequence[str] | None) -> dict[str, Model]:
    """By default files go by their names, if those differ, and other models by their places."""
    if isinstance(models, Models):
        labels = labels or models.labels
    elif isinstance(models, Mapping):
        labels, models = labels or list(map(str, models)), models.values()
    listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    loaded = list(map(_loaded, listed))
    paths = [os.fspath(each) for each in listed if isinstance(each, str | os.PathLike)]
    places = [f"({place})" for place in range(1, len(listed) + 1)]
    for names in (
        [[labels] if isinstance(labels, str) else labels]
        if labels
        else [[Path(path).stem for path in paths], paths, places]
    ):
        if len(set(map(str, names))) == len(names) == len(listed):
            return dict(zip(map(str, names), loaded, strict=True))
    raise InputError(f"The {len(listed)} model(s) need as many different labels, and not {labels!r}.")


def _loaded(model: object) -> Model:
    if isinstance(model, str | os.PathLike):
        return load(model)
    if not isinstance(model, Model):
        raise InputError(f"A model or the name of its file is needed, and not a {type(model).__name__}.")
    return model
