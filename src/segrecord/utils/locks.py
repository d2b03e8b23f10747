"""Keeping other processes out of a piece of work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock


@contextmanager
def locked(path: Path, when_busy: Callable[[], object], patience: float = 0) -> Iterator[None]:
    """Hold a lock file, which the system drops however this process ends.

    If another process still has it after `patience` seconds, `when_busy` is called. It raises to give up,
    or returns to wait.
    """
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=patience)
    except filelock.Timeout:
        when_busy()
        lock.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        lock.release()
