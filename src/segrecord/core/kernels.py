"""The decorators for compiled loops, and the one such loop that has no other home.

Numba's cache notices a change only to the file that defines a kernel, although the compiled code holds all
that the kernel calls and every constant that it reads. So a kernel uses kernels, intrinsics and constants of
its own file only. tests/core/test_kernels.py holds every kernel to that.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np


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


def helper(function: Callable[..., Any]) -> Any:
    return numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(
        function
    )


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into each kernel that calls it, so that their loops can be vectorised."""
    return numba.njit(inline="always")(function)


def _cached(compiled: Any) -> Any:
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


@kernel
def look_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`table[indices]` for a row of bytes, without the 64-bit copy of them that NumPy would make."""
    values = np.empty(len(indices), table.dtype)
    for n in range(len(indices)):
        values[n] = table[indices[n]]
    return values
