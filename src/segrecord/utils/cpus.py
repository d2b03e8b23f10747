"""How many cores this process may use."""

from __future__ import annotations

import os


def available() -> int:
    """The size of this process's CPU affinity."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
