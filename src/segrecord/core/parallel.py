"""How many cores and how much memory there are, and keeping a pool of threads busy."""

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


def free_memory() -> int:
    """The bytes that this process can still have, within its control groups. Cached files count as free."""
    import psutil

    free = psutil.virtual_memory().available
    for folder, is_v1 in _groups("memory"):
        used, files = ("usage_in_bytes", "total_") if is_v1 else ("current", "")
        for limit in ("limit_in_bytes",) if is_v1 else ("max", "high"):
            with contextlib.suppress(OSError, ValueError):  # A group with no limit has no file, or "max".
                most, now = (int((folder / f"memory.{name}").read_text()) for name in (limit, used))
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = sum(int(counts.get(f"{files}{age}_file", 0)) for age in ("active", "inactive"))
                free = min(free, most - now + cached)
    return max(free, 0)


def _quotas() -> Iterator[int]:
    """The limit of each control group that this process is in, in cores."""
    for folder, is_v1 in _groups("cpu"):
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_v1 else ("cpu.max",)
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            if quota > 0:
                yield math.ceil(quota / period)


def _groups(controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of this process's control groups and of their parents, and whether each is version 1."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from ((_GROUPS / controllers / group, bool(controllers)) for group in (own, *own.parents))


def prefetch(tasks: Iterator[T], count: int) -> Iterator[T]:
    """The same items, each drawn `count` places before its turn. `count` is at least 1."""
    started = deque(itertools.islice(tasks, count))
    while started:
        started.extend(itertools.islice(tasks, 1))
        yield started.popleft()
