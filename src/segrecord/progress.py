"""Progress on stderr: a bar in a terminal, and an occasional whole line in a log."""

from __future__ import annotations

import sys

from tqdm import tqdm

_LOG_SECONDS = 30


def progress(verb: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A tqdm bar, to use in a `with` block."""
    if sys.stderr is not None and sys.stderr.isatty():
        return tqdm(desc=verb, total=total, initial=done, unit=f" {unit}")
    return tqdm(
        desc=verb,
        total=total,
        initial=done,
        unit=f" {unit}",
        file=_Lines(),
        mininterval=_LOG_SECONDS,
        maxinterval=10 * _LOG_SECONDS,
        bar_format="{desc}: {n:,}/{total:,}{unit} [{elapsed}<{remaining}, {rate_noinv_fmt}]",
        position=0,
    )


class _Lines:
    """Turns tqdm's redrawing of one line into a line for each state."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass
