"""File names for formats that pair an image with its labels by name."""

from __future__ import annotations

import itertools
import logging
import re
from pathlib import PureWindowsPath

_log = logging.getLogger("segrecord")

# What readers would take for a hidden file or a comment, or could not put in a list of names.
_UNSAFE = re.compile(r"^[.#\s]|\s$|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Stems:
    """Gives each image the name that it asks for, or the nearest that is free and inside the folder."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._changed: list[tuple[str, str]] = []

    def take(self, wanted: str) -> str:
        """`wanted` is a path without an ending."""
        stated = PureWindowsPath(wanted)  # Reads both kinds of slash.
        parts = [stated.name] if stated.anchor or ".." in stated.parts else stated.parts
        safe = "/".join(_UNSAFE.sub("_", part) for part in parts) or "image"
        others = (f"{safe}-{number}" for number in itertools.count(2))
        stem = next(stem for stem in itertools.chain([safe], others) if stem not in self._taken)
        self._taken.add(stem)
        if stem != stated.as_posix():
            self._changed.append((wanted, stem))
        return stem

    def warn_of_changes(self, where: str) -> None:
        if self._changed:
            wanted, stem = self._changed[0]
            _log.warning(
                "%s images of %s have new names, because theirs were taken or unsafe, as in %r to %r.",
                f"{len(self._changed):,}",
                where,
                wanted,
                stem,
            )
