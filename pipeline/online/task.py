"""What a thread or a worker does with one task of the online pass."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.problem import changed
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.scan import Pace, Task, one_blas_thread
from fitonce.storage.errors import InputError
from fitonce.storage.source import Meter


@dataclass(frozen=True)
class Briefing:
    learners: dict[str, Learner]  # By fit.
    seed: tuple[int, int]
    pace: Pace
    is_alone: bool  # The round's only task, whose estimates are therefore the pass's.


class Lesson(NamedTuple):
    """Each fit is in one of the two."""

    learners: dict[str, Learner]
    faults: dict[str, InputError]
    bytes_read: int


@one_blas_thread
def learn(briefing: Briefing, task: Task) -> Lesson:
    """Read the task's chunks once, and let each fit absorb them."""
    meter, faults = Meter(), {}
    pupils = {}
    for name, briefed in briefing.learners.items():
        learner = briefed.fork()
        encoder = Encoder(learner.layout, learner.cost.family, meter)
        learner.tally = encoder.tally
        pupils[name] = learner, encoder, np.random.default_rng([*briefing.seed, task.number])
    for batches in task.blocks(briefing.pace, meter):
        for name, (learner, encoder, random) in list(pupils.items()):
            try:
                rows = encoder.encode(batches)
                if name == next(reversed(pupils)):
                    batches.clear()
                if rows is None:
                    continue
                if learner.is_pinned and learner.layout.size != len(learner.theta):
                    raise changed(task.chunks[0].file)
                learner.absorb(rows, random)
                del rows
                if learner.kept.is_crowded:
                    learner.settle(random)
            except InputError as fault:
                faults[name] = fault
                del pupils[name]
                continue
            if briefing.is_alone and not learner.is_pinned:
                briefing.pace.observer.estimated(learner.layout, learner.theta)
        if not pupils:
            break
    return Lesson({name: _own_part(learner) for name, (learner, _, _) in pupils.items()}, faults, meter.bytes_read)


def _own_part(learner: Learner) -> Learner:
    """The coordinator has the past already: send back the task's own rows and estimate alone."""
    return replace(learner, prior=Quadratic.zero(), guide=replace(Quadratic.zero(), point=learner.theta))
