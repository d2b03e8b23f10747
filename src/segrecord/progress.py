"""Progress on stderr: a bar in a terminal, and an occasional whole line in a log."""

from __future__ import annotations

import os
import sys

from tqdm import tqdm

RELAYED = "_SEGRECORD_RELAYED"  # set for a process whose stderr is a file that is copied to a terminal

_LOG_SECONDS = 30


def on_terminal() -> bool:
    return bool(os.environ.get(RELAYED)) or (sys.stderr is not None and sys.stderr.isatty())


def progress(verb: str, total: int, unit: str, done: int = 0, shown: bool = True) -> tqdm:
    """A tqdm bar, to use in a `with` block."""
    if on_terminal() or not shown:
        return tqdm(desc=verb, total=total, initial=done, unit=f" {unit}", mininterval=0.5, disable=not shown)
    return tqdm(
        desc=verb,
        total=total,
        initial=done,
        unit=f" {unit}",
        file=_Lines(),
        mininterval=_LOG_SECONDS,
        maxinterval=10 * _LOG_SECONDS,
        bar_format="{desc}: {n:,}/{total:,}{unit} [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]",
        position=0,
    )


class _Lines:
    """Turns tqdm's redrawing of one line into a line for each state."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass
