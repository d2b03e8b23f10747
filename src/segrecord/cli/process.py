"""All that a command changes in its process, which the library never does: settings, and Ctrl-C.

Ctrl-C raises KeyboardInterrupt, so that a command can stop its workers and remove its partial files, and
`ending_promptly` bounds the time for that. But Python runs no handler while MindSpore holds the GIL, so work
with a model is inside `dying_on_interrupt`, where the kernel ends the process.
"""

from __future__ import annotations

import ctypes
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

STATUS = 130

_ENVIRONMENT = {
    # Compiling a graph logs pages of warnings about MindSpore's own functions.
    "GLOG_v": "3",
    # Given AVX-512, the oneDNN in MindSpore 2.10 picks its reference convolution, 50 to 100 times slower.
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # Ranks wait for each other while one compiles or saves. These are in seconds.
    "MS_NODE_TIMEOUT": "600",
    "MS_RECEIVE_MSG_TIMEOUT": "600",
    "HCCL_CONNECT_TIMEOUT": "1800",
    # Samples already run side by side, and OpenCV's own threads only get in their way.
    "OPENCV_FOR_THREADS_NUM": "1",
}
_GRACE = 1.2  # seconds for the command to clean up
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_REUSED_BYTES = 32 * 2**20  # the highest threshold that glibc takes


def tune(command: str = "") -> None:
    """For a process that is ours, before it imports MindSpore or OpenCV."""
    if command == "convert":  # Listing a dataset makes millions of objects, and no cycles to free.
        gc.set_threshold(50_000)
    set_environment()
    _reuse_large_blocks()
    # tifffile logs damage without the file's name, and conversion reports the same damage with it.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    # A user's step or model may import its neighbors long after it was loaded.
    with suppress(FileNotFoundError):
        sys.path.append(os.getcwd())


def set_environment() -> None:
    """Defaults for the environment variables of libraries. The user's own values win."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if os.environ.get("HF_ENDPOINT"):  # hf-xet would fetch the bytes from Hugging Face's own servers.
        os.environ.setdefault("HF_HUB_DISABLE_XET", "1")


def _reuse_large_blocks() -> None:
    """By default glibc maps each block of a few megabytes anew, so each large row pays for page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)


def announce() -> None:
    print("\nsegrecord: interrupted", file=sys.stderr, flush=True)


@contextmanager
def dying_on_interrupt() -> Iterator[None]:
    """Within the block Ctrl-C kills the process, as nothing else can while MindSpore holds the GIL."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler if before is None else before)


@contextmanager
def ending_promptly(even_if_ignored: bool = False) -> Iterator[None]:
    """For the main thread of a process that is ours. After Ctrl-C the block has _GRACE to unwind.

    Python's orderly exit then has as long again: it removes the semaphores of worker pools, but waits for
    every thread, though one may have seconds of compiling left. With MindSpore there is no orderly exit. If
    interrupted while it loads, it may swallow the interrupt or turn it into another error, after which its
    exit hooks abort the interpreter.

    A shell starts its background jobs with SIGINT ignored. `even_if_ignored` overrules that.
    """
    if not even_if_ignored and signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        if not interrupted:
            interrupted = True
            signal.signal(signal.SIGALRM, lambda number, frame: _end())
            signal.setitimer(signal.ITIMER_REAL, _GRACE)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        if not any(name.startswith("mindspore") for name in list(sys.modules)):
            interrupted = False  # The caller announces it.
            signal.signal(signal.SIGALRM, lambda number, frame: os._exit(STATUS))
            signal.signal(signal.SIGINT, lambda number, frame: os._exit(STATUS))
            signal.setitimer(signal.ITIMER_REAL, _GRACE)
        raise
    finally:
        if interrupted:
            _end()


def _end() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        announce()
        print(end="", flush=True)
    finally:
        os._exit(STATUS)
