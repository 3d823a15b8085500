"""What a thread or a worker does with one task of the online pass."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fitonce.pipeline.design import Rows
from fitonce.pipeline.encoder import Encoder
from fitonce.pipeline.online.glide import LEAST_ROWS, Course, Glide
from fitonce.pipeline.online.learner import Learner
from fitonce.pipeline.problem import changed
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.scan import Pace, Task, one_blas_thread
from fitonce.storage.errors import InputError
from fitonce.storage.source import Meter


@dataclass(frozen=True)
class Briefing:
    learners: dict[str, Learner]  # By fit.
    courses: dict[str, Course | None]
    seed: tuple[int, ...]
    pace: Pace
    is_alone: bool  # The round's only task, whose estimates are therefore the pass's.


class Lesson(NamedTuple):
    """Each fit is in one of the two."""

    learners: dict[str, Learner]
    faults: dict[str, InputError]
    bytes_read: int


class _Pupil:
    """One fit's part in a task. It glides from the start if it may, and fits blocks from the first that disagrees."""

    def __init__(self, briefed: Learner, course: Course | None, meter: Meter, random: np.random.Generator) -> None:
        self.learner = learner = briefed.fork()
        self.encoder = Encoder(learner.layout, learner.cost.family, meter, learner.cost)
        learner.tally, learner.usual = self.encoder.tally, course.usual if course else None
        self._glide, self._random = course and Glide(learner, course), random

    def absorb(self, rows: Rows) -> None:
        if not (self._glide and self._glide.absorb(rows, self._random)):
            self._land()
            self.learner.absorb(rows, self._random)

    def allow_float32(self) -> None:
        """For the first task, which has no course."""
        if self.learner.usual is None:
            self.learner.usual = self.learner.safe_squares()

    def make_room(self) -> None:
        if self.learner.kept.is_crowded:
            self._land()
            self.learner.settle(self._random)

    def own_part(self) -> Learner:
        """The coordinator has the past already: send back the task's own rows and estimate alone."""
        learner = self.learner
        summary = self._glide.land() if self._glide else learner.summary
        guide = replace(Quadratic.zero(), point=learner.theta)
        return replace(learner, summary=summary, prior=Quadratic.zero(), guide=guide, usual=None)

    def _land(self) -> None:
        if self._glide:
            self.learner.summary, self._glide = self._glide.land(), None
            if not self.learner.is_pinned:
                self.learner.guide += self.learner.summary


@one_blas_thread
def learn(briefing: Briefing, task: Task) -> Lesson:
    """Read the task's chunks once, and let each fit absorb them."""
    meter, faults = Meter(), {}
    pupils = {
        name: _Pupil(briefed, briefing.courses[name], meter, np.random.default_rng([*briefing.seed, task.number]))
        for name, briefed in briefing.learners.items()
    }
    for batches in task.blocks(briefing.pace, meter):
        for name, pupil in list(pupils.items()):
            learner = pupil.learner
            try:
                rows = pupil.encoder.encode(batches)
                if name == next(reversed(pupils)):
                    batches.clear()
                if rows is None:
                    continue
                if learner.is_pinned and learner.layout.size != len(learner.theta):
                    raise changed(task.chunks[0].file)
                pupil.absorb(rows)
                del rows
                pupil.make_room()
                if task.rows >= LEAST_ROWS and not (learner.prior_rows or learner.is_pinned):
                    pupil.allow_float32()
            except InputError as fault:
                faults[name] = fault
                del pupils[name]
                continue
            if briefing.is_alone and not learner.is_pinned:
                briefing.pace.observer.estimated(learner.layout, learner.theta)
                if learner.tally.trail and not learner.prior_rows:  # The first task may be a large part of the pass.
                    briefing.pace.observer.validated(learner.tally.ahead[0] / learner.tally.ahead[1])
        if not pupils:
            break
    return Lesson({name: pupil.own_part() for name, pupil in pupils.items()}, faults, meter.bytes_read)
