"""The decorators for compiled loops, and the one such loop that has no other home.

Numba's cache notices a change only to the file that defines a kernel, although the compiled code holds all
that the kernel calls and every constant that it reads. So a kernel uses kernels, intrinsics and constants of
its own file only. tests/core/test_kernels.py holds every kernel to that.

A first start waits for the compiler. Numba compiles each NumPy function anew for each type of its arguments,
and each callee again within its caller. So the kernels that most runs need are flat, and use few of those.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from segrecord.core.errors import UsageError
from segrecord.core.progress import announce

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_PATIENCE = 60  # seconds. A process that holds a kernel's lock for longer has been suspended.


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, to code that runs without the GIL and divides as NumPy does.

    The code is cached on disk, unless Numba finds no folder that it may write to.
    """
    return _cached(numba.njit(nogil=True, **_OPTIONS)(function))


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` of some microseconds, which keeps the GIL. Getting that back would take longer."""
    return _cached(numba.njit(nogil=False, **_OPTIONS)(function))


def inner_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that makes no array of its own, and so need not count references to those it is given.

    Each count is an atomic instruction, which waits for all earlier stores to reach memory.
    """
    return _cached(numba.njit(nogil=True, _nrt=False, **_OPTIONS)(function))


def helper(function: Callable[..., Any]) -> Any:
    """An `inner_kernel` that only kernels may call, and that compiles sooner. It must return no array."""
    return numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into each kernel that calls it, so that their loops can be vectorised."""
    return numba.njit(inline="always")(function)


def load_numba() -> None:
    """The part of Numba's start that it leaves until the first kernel is called, and that needs no turn."""
    with global_compiler_lock:
        cpu_target.target_context.refresh()


def _cached(compiled: Any) -> Any:
    """Processes that share a cache take turns at each kernel, so one compiles it and the others load it."""
    if numba.config.DISABLE_JIT:
        raise UsageError("NUMBA_DISABLE_JIT is set, and segrecord's kernels run only compiled", "Unset it.")
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    load_or_compile, folder = compiled.compile, compiled.stats.cache_path

    def in_turn(signature: Any) -> Any:
        with global_compiler_lock, contextlib.ExitStack() as stack:
            load_numba()
            if folder:
                with contextlib.suppress(OSError, NotImplementedError):  # Some file systems have no locks.
                    name = f"{compiled.__module__.rpartition('.')[2]}.{compiled.__name__}.lock"
                    stack.enter_context(filelock.FileLock(Path(folder, name)).acquire(_PATIENCE, 0.005))
            with event.install_listener("numba:compile", _Notice(bool(folder))):
                return load_or_compile(signature)

    compiled.compile = in_turn
    return compiled


class _Notice(event.Listener):
    """Numba calls this only where its cache lacks a kernel."""

    def __init__(self, is_cached: bool) -> None:
        self._is_cached = is_cached

    def on_start(self, _: event.Event) -> None:
        _say_why(self._is_cached)

    def on_end(self, _: event.Event) -> None:
        pass


@functools.cache
def _say_why(is_cached: bool) -> None:
    later = "Later starts load them" if is_cached else "Set NUMBA_CACHE_DIR to a writable folder to keep them"
    announce(f"segrecord: compiling kernels for this processor, which takes some seconds. {later}.")


@kernel
def look_up(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`table[indices]` for a row of bytes, without the 64-bit copy of them that NumPy would make."""
    values = np.empty(len(indices), table.dtype)
    for n in range(len(indices)):
        values[n] = table[indices[n]]
    return values
