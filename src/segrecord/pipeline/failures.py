"""Carrying our errors through MindSpore, which turns them into a RuntimeError that holds a traceback."""

from __future__ import annotations

from collections import deque

from segrecord.core.errors import Error

_recent: deque[Error] = deque(maxlen=8)


def remember(error: Error) -> None:
    """Note an error that is about to leave a dataset."""
    _recent.append(error)


def unwrap(raised: BaseException) -> Error | None:
    """The error of ours inside one that MindSpore raised, if there is one."""
    text = str(raised)
    return next((error for error in reversed(_recent) if str(error).splitlines()[0] in text), None)
