"""The functions behind `fitonce.fit`, `compare`, `update` and `merge`."""

import inspect
import os
import textwrap
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

import pyarrow as pa

from fitonce.jobs.budgeting import cluster_at_hand
from fitonce.jobs.comparing import compare_alone
from fitonce.jobs.comparison import Comparison
from fitonce.jobs.job import Job
from fitonce.jobs.merging import merge_states
from fitonce.jobs.option_table import OPTIONS, options_of
from fitonce.jobs.options import Options
from fitonce.jobs.several import SeveralJob, job_for
from fitonce.jobs.states import Update, writing
from fitonce.pipeline.formula.parser import has_bar
from fitonce.pipeline.model.fitted import Model
from fitonce.pipeline.persist import state_file
from fitonce.storage.errors import InputError, suggest
from fitonce.storage.files.atomic import check_destination

Function = TypeVar("Function", bound=Callable[..., Any])


def _shows_options(function: Function) -> Function:
    """Put the options of the command of that name in the place of `**options`, for `help` and for completion."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    lines = [inspect.getdoc(function) or "", "", "Options:"]
    for name, option in options_of(function.__name__).items():
        keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
        parameters.append(keyword.replace(annotation=option.annotation))
        entry = f"{name}: {option.help_for(function.__name__)}"
        lines += textwrap.wrap(entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    function.__doc__ = "\n".join(lines)
    return function


def _options(command: str, given: dict[str, Any]) -> Options:
    taken = options_of(command)
    for name, value in given.items():
        if name not in OPTIONS:
            raise TypeError(f"{command}() got an unexpected keyword argument {name!r}. {suggest(name, taken)}")
        if name not in taken and OPTIONS[name].checked(value) != OPTIONS[name].default:
            raise InputError(f"{command} takes no {name}. That is an option of {', '.join(OPTIONS[name].commands)}.")
    return Options(**given)


@_shows_options
def fit(data: object, formula: str, *, progress: bool = False, **options: Any) -> Model | Any:
    """Fit a regression model to a path, glob or URL, a table or frame of any common kind, or an iterator of tables.

    `progress` shows a progress bar. A fault in the call or the data raises InputError. Doubts about the result are
    in the model's `warnings`, and `is_usable` sums them up. With `by`, or `c(y1, y2) ~ x`, it returns `Models`.
    """
    checked = _options("fit", options)
    if isinstance(data, pa.RecordBatchReader) and not (checked.by or checked.reads_again(has_bar(formula))):
        data = (batch for batch in data)  # Else it is read into memory.
    with cluster_at_hand(checked):
        if checked.state:
            return _run(Update(data, formula, checked), checked.state, progress)
        job = job_for(data, formula, checked)
        return job.run_all(progress) if isinstance(job, SeveralJob) else job.run(progress)


@_shows_options
def compare(data: object, formula: str, *, progress: bool = False, **options: Any) -> Comparison:
    """Fit with the online and the batch solver, and measure the gap between them.

    With `time`, each solver has that long, and both are judged on rows that neither saw.
    """
    checked = _options("compare", options)
    with cluster_at_hand(checked):
        return compare_alone(Job(data, formula, checked), progress)


@_shows_options
def update(old: str | os.PathLike[str], data: object, /, *, progress: bool = False, **options: Any) -> Model:
    """Add a table, or the files of `data` that it has not seen, to a state. That is rewritten, or `state` written.

    If files that it knows are gone and others are new, rows might count twice. That is refused, unless `gone="keep"`.
    """
    state = options["state"] = options.get("state") or old
    kept, checked = state_file.read(old), _options("update", options)
    with cluster_at_hand(checked):
        return _run(Update(data, kept, checked), state, progress)


@_shows_options
def merge(states: Sequence[str | os.PathLike[str]], **options: Any) -> Model:
    """The model of all rows of some states, which have none in common."""
    checked = _options("merge", options)
    paths = [states] if isinstance(states, str | os.PathLike) else list(states)
    with writing(checked.state) if checked.state else nullcontext():
        model, kept = merge_states(paths, checked.keep_rows)
        if checked.state:
            state_file.write(checked.state, *kept)
    return model


def _run(work: Update, state: str | os.PathLike[str], progress: bool) -> Model:
    check_destination(state, inputs=work.files)
    return work.run(progress)
