"""How many cores there are, and keeping a pool of threads busy on them."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

T = TypeVar("T")


def usable_cpus() -> int:
    """The size of this process's CPU affinity, within its control group's quota."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([affinity, *_quotas()])


def host_cpus() -> int:
    """The cores that all processes of this host, or of this container, have between them."""
    return min([os.cpu_count() or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """The limit of each control group that this process is in, in cores, for both versions of cgroups."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # A group with no limit has no file, or "max".
                text = " ".join((_GROUPS / controllers / group / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def prefetch(tasks: Iterator[T], count: int) -> Iterator[T]:
    """The same items, each drawn `count` places before its turn. `count` is at least 1."""
    started = deque(itertools.islice(tasks, count))
    while started:
        started.extend(itertools.islice(tasks, 1))
        yield started.popleft()
