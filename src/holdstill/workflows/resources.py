"""The cores and memory that this process may use, in a container or a cluster job too."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from holdstill.io import ScanFiles
from holdstill.io.sizes import claimed_shape

WORKER_BYTES = 500e6
"""Python, torch and the model."""
BYTES_PER_VOXEL = 320
"""At the peak of correcting one volume."""
_HELD_BYTES_PER_VOXEL = 16
"""For every volume of a scan, as read, as corrected and as pictured."""
_CONTROL_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [math.ceil(quota / period) for quota, period in _control_group_limits("cpu.max")]
    return min([cores or 1, *quotas])


def usable_memory() -> int:
    files = ("memory.max", ""), ("memory.limit_in_bytes", "memory")
    limits = [limit for file in files for (limit,) in _control_group_limits(*file)]
    return min([psutil.virtual_memory().available, *limits])


def memory_for(scan: ScanFiles) -> float:
    """An estimate of the bytes that a scan needs on top of its worker's."""
    shape = claimed_shape(scan) or (0,)
    return math.prod(shape[:3]) * BYTES_PER_VOXEL + math.prod(shape) * _HELD_BYTES_PER_VOXEL


def _control_group_limits(name: str, controller: str = "") -> Iterator[list[int]]:
    """The numbers in that file of this process's Linux control group, and of those above it.

    Version 1 has a tree for each `controller`, and version 2 one tree without a name.
    """
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    trees = (line.split(":", 2)[1:] for line in lines)
    for group in (Path(path.lstrip("/")) for tree, path in trees if tree == controller):
        for folder in (group, *group.parents):
            file = _CONTROL_GROUPS / controller / folder / name
            if file.exists() and "max" not in (words := file.read_text().split()):
                yield [int(word) for word in words]
