"""Keeping a pool of threads busy with a few tasks, whose results are wanted in order."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


def prefetch(tasks: Iterator[T], count: int) -> Iterator[T]:
    """The same items, each drawn `count` places before its turn. `count` is at least 1."""
    started = deque(itertools.islice(tasks, count))
    while started:
        started.extend(itertools.islice(tasks, 1))
        yield started.popleft()
