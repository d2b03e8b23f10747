"""Ending promptly on Ctrl-C, whatever the process is doing.

Python handles a signal only when its main thread is back from MindSpore, and on its way out waits for every
thread, though one may have seconds of compiling left. And MindSpore, if interrupted while it loads, may
swallow the interrupt or turn it into another error, after which its exit hooks abort the interpreter.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STATUS = 130

_GRACE = 1.2  # seconds for the command to clean up
_ending = threading.Event()


def announce() -> None:
    """Tell the user, unless `ending_promptly` has."""
    if not _ending.is_set():
        print("\nsegrecord: interrupted", file=sys.stderr, flush=True)


@contextmanager
def ending_promptly() -> Iterator[None]:
    """For the main thread of a process that is ours. After Ctrl-C the block has a moment to unwind."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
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
