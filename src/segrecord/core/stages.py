"""Named stages of work that time themselves, so that a bottleneck shows without a profiler."""

from __future__ import annotations

import functools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_timings: list[Counter[str]] = []  # one for each `timing` block that is open
_lock, _local = threading.Lock(), threading.local()


def stage(name: str) -> Callable[[F], F]:
    """Count a function's time under this name, less that of any stage that it calls."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            if not _timings:
                return function(*arguments, **options)
            outer, _local.inner = getattr(_local, "inner", 0), 0
            start = time.thread_time_ns()
            try:
                return function(*arguments, **options)
            finally:
                spent = time.thread_time_ns() - start
                with _lock:
                    for timing in _timings:
                        timing[name] += spent - _local.inner
                _local.inner = outer + spent

        return cast(F, timed)

    return decorate


def staged(name: str, calls: Iterable[F]) -> Iterable[F]:
    """Calls that are about to be made, each as a `stage`. They stay bare unless a `timing` block is open."""
    return map(stage(name), calls) if _timings else calls


@contextmanager
def timing() -> Iterator[Counter[str]]:
    """The nanoseconds of processor time that all threads spend in each stage during the block."""
    spent: Counter[str] = Counter()
    with _lock:
        _timings.append(spent)
    try:
        yield spent
    finally:
        with _lock:
            _timings[:] = [other for other in _timings if other is not spent]
