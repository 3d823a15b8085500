"""What this process may use of its machine."""

import os
from pathlib import Path

import psutil

_CONTAINER = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    match _container_limit("cpu.max"):
        case [quota, period]:
            return max(1, min(cores, -(-quota // period)))
    return cores


def usable_memory() -> int:
    return min([psutil.virtual_memory().total, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    """The numbers in a control group's file, or none if there is no limit."""
    try:
        return [int(word) for word in (_CONTAINER / name).read_text().split()]
    except (OSError, ValueError):
        return []
