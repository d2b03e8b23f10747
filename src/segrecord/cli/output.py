"""What reaches the terminal. Names come from other people's datasets, and could hold escape sequences."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from segrecord.core.errors import printable_lines


@contextmanager
def shown_safely() -> Iterator[None]:
    """Within the block, warnings go to stderr, and they and stdout have control characters spelled out."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("segrecord")
    handler = logging.StreamHandler(_Escaping(sys.stderr))
    handler.setFormatter(logging.Formatter("segrecord: warning: %(message)s"))
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    stdout: Any = sys.stdout and _Escaping(sys.stdout)
    try:
        with redirect_stdout(stdout):
            yield
    finally:
        logger.removeHandler(handler)


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable_lines(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
