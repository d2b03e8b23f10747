"""Settings of the process that must be made before MindSpore is imported or busy."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENVIRONMENT = {
    # Compiling a graph logs pages of warnings about MindSpore's own functions.
    "GLOG_v": "3",
    # Given AVX-512, the oneDNN in MindSpore 2.10 picks its reference convolution, 50 to 100 times slower.
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # Ranks wait for each other while one compiles or saves. These are in seconds.
    "MS_NODE_TIMEOUT": "600",
    "MS_RECEIVE_MSG_TIMEOUT": "600",
}


def set_environment() -> None:
    """Defaults for MindSpore's environment variables. The user's own values win."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


@contextmanager
def dying_on_interrupt() -> Iterator[None]:
    """Let Ctrl-C end the process at once. Python would wait for MindSpore to finish compiling.

    Nothing needs cleaning up: every file of a run is replaced atomically or mended on resuming.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before or signal.default_int_handler)
