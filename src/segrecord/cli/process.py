"""All that a command changes in its process, which the library never does: settings, and Ctrl-C.

Python handles a signal only when its main thread is back from MindSpore, and on its way out waits for every
thread, though one may have seconds of compiling left. And MindSpore, if interrupted while it loads, may
swallow the interrupt or turn it into another error, after which its exit hooks abort the interpreter.
"""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
import traceback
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
_ending = threading.Event()


def tune() -> None:
    """For a process that is ours, before it imports MindSpore or OpenCV."""
    set_environment()
    # glibc maps each block of a few megabytes, such as a row's, and faults it in anew. Freeing a mapped block
    # raises its threshold for mapping to that block's size, up to 32 MB, and then it reuses them.
    bytes(30 * 2**20)
    # It logs damage without the file's name, and conversion reports the same damage with it.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    # A user's step or model may import its neighbors long after it was loaded.
    with suppress(FileNotFoundError):
        sys.path.append(os.getcwd())


def set_environment() -> None:
    """Defaults for MindSpore's and OpenCV's environment variables. The user's own values win."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def announce() -> None:
    """Tell the user, unless `ending_promptly` has."""
    if not _ending.is_set():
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
    """For the main thread of a process that is ours. After Ctrl-C the block has a moment to unwind.

    A shell starts its background jobs with SIGINT ignored.
    """
    if not even_if_ignored and signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    importing = threading.Event()

    def interrupt(number: int, frame: FrameType | None) -> None:
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if any(file.startswith("<frozen importlib") for file in files):
            importing.set()
        raise KeyboardInterrupt

    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=_watch, args=[signals], daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        announce()
        _ending.set()
        raise
    finally:
        if importing.is_set():
            _end()


def _watch(signals: int) -> None:
    while signal.SIGINT not in os.read(signals, 64):
        pass
    time.sleep(_GRACE)
    _end()


def _end() -> None:
    announce()
    os._exit(STATUS)
