"""The decorator for compiled loops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, to code that runs without the GIL and divides as NumPy does.

    The code is cached on disk, unless Numba finds no folder that it may write to.
    """
    return _cached(numba.njit(nogil=True, error_model="numpy")(function))


def inner_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that makes no array of its own, and so need not count references to those it is given.

    Each count is an atomic instruction, which waits for all earlier stores to reach memory.
    """
    return _cached(numba.njit(nogil=True, error_model="numpy", _nrt=False)(function))


def _cached(compiled: Any) -> Any:
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
