"""The local worker processes of a conversion. This module loads quickly, so that they can start first."""

from __future__ import annotations

import gc
import importlib
import itertools
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any, ClassVar

from segrecord.core import parallel

_MOST_WORKERS = 16  # by default
_MANY_FILES = 1000
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Each image takes and frees buffers of megabytes, so glibc should keep the last image's pages.
    "MALLOC_TRIM_THRESHOLD_": str(2**29),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


def worker_count(stated: int | None) -> int:
    return stated or min(parallel.usable_cpus(), _MOST_WORKERS)


class Pool:
    """Worker processes, which end with the `with` block."""

    _waiting: ClassVar[list[Pool]] = []

    def __init__(self, count: int) -> None:
        # Unlike multiprocessing, loky neither forks a process that may hold MindSpore's threads nor imports
        # the user's main script again.
        import loky

        self._executor = loky.ProcessPoolExecutor(
            count, initializer=_prepare, initargs=(os.getpid(),), env=_ENVIRONMENT
        )

    @classmethod
    def of(cls, count: int) -> Pool:
        """A new pool, or the one that `starting_early` has."""
        return cls._waiting.pop() if cls._waiting else cls(count)

    @classmethod
    @contextmanager
    def starting_early(cls, source: str, workers: int | None) -> Iterator[None]:
        """For a command: the workers of a large dataset load while the command loads and lists the files."""
        count = worker_count(workers)
        if not 2 <= count <= parallel.usable_cpus() or not _has_many_files(source):
            yield
            return
        with cls(count) as pool:
            for _ in range(count):
                pool.submit(_load)
            cls._waiting.append(pool)
            try:
                yield
            finally:
                cls._waiting.clear()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(kill_workers=True)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Workers that start here inherit a blocked SIGINT, so Ctrl-C reaches only their parent."""
        resource_tracker.ensure_running()  # Left to start with the first worker, it would lift the block.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return self._executor.submit(function, *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _has_many_files(folder: str) -> bool:
    return len(list(itertools.islice(_entries(folder), _MANY_FILES))) == _MANY_FILES


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """Unlike `os.walk`, it does not list a folder to its end first."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            yield from _entries(entry.path) if entry.is_dir(follow_symlinks=False) else ()


def _prepare(parent: int) -> None:
    """Set up a worker. It ends when its parent does, however that dies."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # A damaged file is reported with its name.
    threading.Thread(target=watch, daemon=True).start()
    gc.set_threshold(50_000)  # Loading modules and parsing labels make many objects, and no cycles to free.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("scipy", None)  # Numba would load it, which takes as long as Numba does itself.


def _load() -> None:
    importlib.import_module("segrecord.conversion.shards")
    importlib.import_module("segrecord.core.kernels").load_numba()
