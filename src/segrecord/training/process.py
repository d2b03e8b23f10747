"""Settings of the process that must be made before MindSpore is imported or busy."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ENVIRONMENT = {
    # Compiling a graph logs pages of warnings about MindSpore's own functions.
    "GLOG_v": "3",
    # Given AVX-512, the oneDNN in MindSpore 2.10 picks its reference convolution, 50 to 100 times slower.
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # Ranks wait for each other while one compiles or saves. These are in seconds.
    "MS_NODE_TIMEOUT": "600",
    "MS_RECEIVE_MSG_TIMEOUT": "600",
    # Ascend ranks connect at their first all-reduce, which is after compiling, and would wait only 120.
    "HCCL_CONNECT_TIMEOUT": "1800",
}


def set_environment() -> None:
    """Defaults for MindSpore's environment variables. The user's own values win."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


@contextmanager
def on_interrupt(handler: Any) -> Iterator[None]:
    """Handle SIGINT so within the block, even if a shell started this process with it ignored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before or signal.default_int_handler)
