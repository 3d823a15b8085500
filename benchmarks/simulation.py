"""A round of tasks on a cluster. Each task queues at the coordinator and the scheduler on its way to a worker."""

import heapq
from typing import NamedTuple

import numpy as np

from fitonce.cluster.outbox import LINGER_SECONDS
from fitonce.pipeline.run.tree import FAN_IN

HOP_SECONDS = 0.001  # One message, within a data centre.
SPREAD = 0.1  # Of the logarithm of a task's time.


class Cost(NamedTuple):
    """CPU seconds of one process."""

    task: float  # For each task or join.
    part: float  # More for each that comes back to the coordinator.
    idle: float  # The share of its time that goes to keeping the workers.

    def of(self, tasks: float, parts: float) -> float:
        return (self.task * tasks + self.part * parts) / (1 - self.idle)


class Cluster(NamedTuple):
    workers: int
    coordinator: Cost
    scheduler: Cost
    join_seconds: float  # On a worker.


def joins_for(tasks: int, depth: int) -> list[int]:
    """How many results each level has, from the tasks to the parts that the coordinator takes."""
    return [-(-tasks // FAN_IN**level) for level in range(depth + 1)]


def round_seconds(cluster: Cluster, durations: np.ndarray, depth: int) -> float:
    """From the first task's start to the merge of the last part. Each task bears its share of the joins and merges."""
    levels = joins_for(len(durations), depth)
    each, parts = sum(levels) / len(durations), levels[-1] / len(durations)
    queues = [cluster.coordinator.of(each, parts if depth else 0), cluster.scheduler.of(each, parts if depth else 0)]
    linger = LINGER_SECONDS * cluster.workers
    free, busy_until, ends = [0.0] * cluster.workers, [0.0, 0.0], []
    for duration in durations:
        now = heapq.heappop(free) + HOP_SECONDS + linger / 2
        for place, seconds in enumerate(queues):
            now = busy_until[place] = max(busy_until[place], now + HOP_SECONDS) + seconds
        ends.append(now + HOP_SECONDS + duration)
        heapq.heappush(free, ends[-1] + (each - 1) * cluster.join_seconds)

    trip = 4 * HOP_SECONDS
    join = 2 * trip + linger + cluster.coordinator.of(1, 0) + cluster.scheduler.of(1, 0) + cluster.join_seconds
    fetch = trip + cluster.coordinator.of(0, 1) + cluster.scheduler.of(0, 1)
    merged, last = 0.0 if depth else max(busy_until), max(ends)
    for start in range(0, len(ends), FAN_IN**depth):
        # At worst each join waits for a whole task on its worker.
        ready = min(max(ends[start : start + FAN_IN**depth]) + depth * durations.max(), last) + depth * join
        merged = max(merged, ready) + fetch
    return merged
