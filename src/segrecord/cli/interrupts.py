"""Ending promptly on Ctrl-C, even while a package is being imported or a kernel compiled.

MindSpore takes seconds to load. Interrupted halfway, it may swallow the interrupt or turn it into another
error, and its exit hooks then abort the interpreter.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STATUS = 130
MESSAGE = "\nsegrecord: interrupted"

_GRACE = 1.0  # seconds for the command to clean up


@contextmanager
def ending_promptly() -> Iterator[None]:
    """After an interrupt within an import, the block unwinds and the process ends without its exit hooks."""
    ending = threading.Timer(_GRACE, _end)

    def interrupt(number: int, frame: FrameType | None) -> None:
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if ending.ident is None and any(file.startswith("<frozen importlib") for file in files):
            ending.start()
        raise KeyboardInterrupt

    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except KeyboardInterrupt:
        # On its way out Python waits for every thread, and one may have seconds of compiling left.
        deadline = threading.Timer(_GRACE, os._exit, [STATUS])
        deadline.daemon = True
        deadline.start()
        raise
    finally:
        if ending.ident is not None:
            _end()
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _end() -> None:
    print(MESSAGE, file=sys.stderr, flush=True)
    os._exit(STATUS)
