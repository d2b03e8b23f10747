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
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
