"""The output folder of an export: files gather out of sight, and appear when all are complete."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from segrecord.core import files
from segrecord.core.errors import DataError, RunError, UsageError

_STAGING = ".segrecord-export"

_log = logging.getLogger("segrecord")

# What readers would take for a hidden file or a comment, or could not put in a list of names.
_UNSAFE = re.compile(r"^[.#\s]|\s$|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Destination:
    def __init__(self, out: Path, gathered: Path, overwrite: bool) -> None:
        self._out, self._gathered, self._overwrite = out, gathered, overwrite
        self._owners: dict[str, str] = {}

    def claim(self, name: str, owner: str = "") -> Path:
        """Where to write OUT/`name`, which must lie inside OUT, be free, and be asked for only once."""
        if "\0" in name or {"", ".", "..", _STAGING}.intersection(name.split("/")):
            raise DataError(
                f"sample '{owner}' would be written to {name!r}, which is not a file inside {self._out}",
                "Rename it in the source, and convert again.",
            )
        path = self._gathered / name
        if name in self._owners or path.exists():
            raise DataError(
                f"samples '{self._owners.get(name, '')}' and '{owner}' would both be written to "
                f"{self._out / name}",
                "Rename one in the source, and convert again.",
            )
        self._check_free(Path(name))
        self._owners[name] = owner
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def publish(self) -> list[Path]:
        """Move everything into OUT, and return the files. A new OUT appears in one step."""
        names = [file.relative_to(self._gathered) for file in self._gathered.rglob("*") if file.is_file()]
        # Backwards, so that what readers look for first (shard 0, annotations/) arrives last.
        names.sort(reverse=True)
        if not self._out.exists():
            self._gathered.rename(self._out)
        else:
            for name in names:
                self._check_free(name)
            for name in names:
                (self._out / name).parent.mkdir(parents=True, exist_ok=True)
                (self._gathered / name).replace(self._out / name)
        return [self._out / name for name in names]

    def _check_free(self, name: Path) -> None:
        target = self._out / name
        for folder in (self._out / parent for parent in list(name.parents)[:-1]):
            if folder.is_symlink() or folder.is_file():
                raise UsageError(f"{folder} is a link or a file, not a folder", "Choose another folder.")
        if target.is_dir():
            raise UsageError(f"{target} is a folder, where a file must go", "Choose another folder.")
        if os.path.lexists(target) and not self._overwrite:
            raise UsageError(f"{target} exists", "Choose another folder, or pass --overwrite to replace it.")


@contextlib.contextmanager
def staged(out: Path, overwrite: bool) -> Iterator[Destination]:
    """A destination of which nothing stays but what is published. Clears up after a killed export."""
    if os.path.lexists(out) and not out.is_dir():
        raise UsageError(f"{out} is not a folder", "Name a folder to write to.")
    staging = out / _STAGING if out.is_dir() else out.with_name(f".{out.name}{_STAGING}")
    new_parents = [folder for folder in staging.parents if not folder.exists()]
    staging.mkdir(parents=True, exist_ok=True)

    def refuse() -> None:
        raise RunError(
            f"another command is writing to {out}", "Wait for it, or choose another folder."
        ) from None

    with files.locked(staging / "lock", refuse):
        try:
            gathered = staging / "files"
            shutil.rmtree(gathered, ignore_errors=True)
            gathered.mkdir()
            yield Destination(out, gathered, overwrite)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with contextlib.suppress(OSError):  # They stay if the export is in them.
                for folder in new_parents:
                    folder.rmdir()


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
