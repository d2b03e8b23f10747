"""Progress on stderr: a bar in a terminal, and an occasional whole line in a log."""

from __future__ import annotations

import os
import sys
from typing import Any

from tqdm import tqdm

from segrecord.core.errors import printable

RELAYED = "_SEGRECORD_RELAYED"  # set for a process whose stderr is a file that is copied to a terminal

_LOG_SECONDS = 30
_SHORT_WAIT = 3  # seconds
_COUNTS = "{n:,}/{total:,}{unit} [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"


def on_terminal() -> bool:
    return bool(os.environ.get(RELAYED)) or (sys.stderr is not None and sys.stderr.isatty())


def progress(
    verb: str, total: int, unit: str, done: int = 0, shown: bool = True, only_if_slow: bool = False
) -> tqdm:
    """A tqdm bar, to use in a `with` block.

    With `only_if_slow`, it is first drawn by an `update` that comes after a few seconds, even one of 0.
    """
    verb = printable(verb)  # It may name a split.
    options: dict[str, Any] = {"bar_format": "{l_bar}{bar}| " + _COUNTS, "mininterval": 0.5}
    if not on_terminal():
        options = {"bar_format": "{desc}: " + _COUNTS, "file": _Lines(), "position": 0}
        options.update(mininterval=_LOG_SECONDS, maxinterval=10 * _LOG_SECONDS)
    if only_if_slow:
        options["delay"] = _SHORT_WAIT
    return tqdm(desc=verb, total=total, initial=done, unit=f" {unit}", disable=not shown, **options)


def announce(line: str) -> None:
    """Print a line, if there is one, above any bar."""
    if line:
        tqdm.write(line, file=sys.stderr, nolock=True)  # A worker that is killed would leak the lock.


class _Lines:
    """Turns tqdm's redrawing of one line into a line for each state."""

    _shown = ""

    def write(self, text: str) -> None:
        counts = text.strip().rpartition(" [")[0]
        if counts not in ("", self._shown):  # Closing a bar draws its last state again.
            self._shown = counts
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass
