"""The output folder of `export` and `predict`: files gather out of sight, and appear when all are complete.

    OUT/.segrecord.db/exports.json     the exports that OUT holds, each with its files' names and checksums

By that list a later export removes the earlier one's files, and no others. It must not pass for data:
programs for Ascend inference read every file in OUT, so it lies in a folder; and scripts take all but the
names that end in .db for MindRecord shards.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

import msgspec

from segrecord.core import files
from segrecord.core.errors import DataError, RunError, UsageError, listed

_STAGING, _OWN = ".segrecord-export", ".segrecord.db"
_LIST = f"{_OWN}/exports.json"

_log = logging.getLogger("segrecord")

# What readers would take for a hidden file or a comment, or could not put in a list of names.
_UNSAFE = re.compile(r"^[.#\s]|\s$|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Export(msgspec.Struct):
    """One run's entry in the list."""

    format: str
    # If its files are named by these splits, an export of other splits in its format may lie beside it.
    splits: list[str] = []
    checksums: dict[str, str] = {}  # by the name under OUT
    finished: bool = False  # False while its files arrive or go

    def may_lie_beside(self, other: Export) -> bool:
        apart = self.splits and other.splits and not set(self.splits) & set(other.splits)
        return self.finished and self.format == other.format and bool(apart)


class Destination:
    """`patterns` are globs under OUT for the files that a reader takes as a part of the export."""

    def __init__(
        self, out: Path, gathered: Path, overwrite: bool, export: Export, patterns: Sequence[str]
    ) -> None:
        self._out, self._gathered, self._overwrite = out, gathered, overwrite
        self._export, self._patterns = export, patterns
        self._owners: dict[str, str] = {}
        self._kept, self._replaced = earlier_exports(out, export, overwrite)

    def write(self, name: str, data: bytes, owner: str = "") -> None:
        """Write OUT/`name`. `owner` is the key that the name came from."""
        self.claim(name, owner).write_bytes(data)
        self._export.checksums[name] = files.checksum(data)

    def claim(self, name: str, owner: str = "") -> Path:
        """Where to write OUT/`name`, which must lie inside OUT, be free, and be asked for only once."""
        if not _is_inside(name):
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
        self._check_free(name)
        self._owners[name] = owner
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def spare(self, source: Path) -> None:
        """Refuse to remove or replace the file that is being exported."""
        if source.resolve().is_relative_to(self._out.resolve()):
            name = source.resolve().relative_to(self._out.resolve()).as_posix()
            if name in self._owners or any(name in export.checksums for export in self._replaced):
                raise UsageError(
                    f"this export would remove its own input, {source}", "Choose another folder."
                )

    def compare_shared(self) -> None:
        """An export of other splits stays only if the files that both have, such as a class table, agree.

        The files that are gathered so far must be complete.
        """
        checksums = self._checksums()
        for export in list(self._kept):
            if names := [name for name, own in checksums.items() if export.checksums.get(name, own) != own]:
                if not self._overwrite:
                    raise UsageError(
                        f"{self._out} holds an export of {listed(export.splits)}, and this one needs another "
                        f"{names[0]}",
                        "Export all splits in one command, or choose another folder. --overwrite removes all "
                        "of that export.",
                    )
                self._kept.remove(export)
                self._replaced.append(export)

    def publish(self) -> list[Path]:
        """Move everything into OUT, and return the files. A new OUT appears in one step."""
        self.compare_shared()
        checksums = self._export.checksums
        finished = msgspec.structs.replace(self._export, finished=True)
        if self._out.exists():
            self._merge(finished)
        else:
            _write_list(self._gathered, [finished])
            self._gathered.rename(self._out)
        return [self._out / name for name in checksums]

    def _checksums(self) -> dict[str, str]:
        checksums = self._export.checksums
        for file in self._gathered.rglob("*"):
            name = file.relative_to(self._gathered).as_posix()
            if name not in checksums and file.is_file():
                checksums[name] = files.checksum(file)
        return checksums

    def _merge(self, finished: Export) -> None:
        """The list names every file of ours at every moment, so that the next run can undo a killed one."""
        names, kept, replaced = finished.checksums.keys(), self._kept, self._replaced
        earlier = {name for export in replaced for name in export.checksums}
        earlier -= {name for export in kept for name in export.checksums}
        for name in names:
            self._check_free(name)
        self._check_leftovers(replaced, earlier - names)
        going = [msgspec.structs.replace(export, finished=False) for export in replaced]
        _write_list(self._out, [*kept, *going, self._export])
        # What readers look for first (shard 0, annotations/) goes first, and arrives last.
        for name in sorted(earlier):
            (self._out / name).unlink(missing_ok=True)
        folders = {folder for name in earlier - names for folder in _folders_of(name)}
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):  # It holds other files.
                (self._out / folder).rmdir()
        for name in sorted(names, reverse=True):
            (self._out / name).parent.mkdir(parents=True, exist_ok=True)
            (self._gathered / name).replace(self._out / name)
        _write_list(self._out, [*kept, finished])

    def _check_free(self, name: str) -> None:
        _check_folders(self._out, name)
        exports = [*self._replaced, *self._kept]
        files.check_replaceable(self._out / name, self._overwrite, lambda _: self._is_own(name, exports))

    def _is_own(self, name: str, exports: Sequence[Export]) -> bool:
        path, stated = self._out / name, {export.checksums.get(name) for export in exports} - {None}
        return bool(stated) and path.is_file() and not path.is_symlink() and files.checksum(path) in stated

    def _check_leftovers(self, replaced: Sequence[Export], stale: set[str]) -> None:
        """Stop at files that a reader would mix with the new ones, and that may be somebody's work."""
        remedy = "Move or delete them, or choose another folder."
        for name in stale:
            _check_folders(self._out, name)
        present = (name for name in sorted(stale) if os.path.lexists(self._out / name))
        if changed := [name for name in present if not self._is_own(name, replaced)]:
            raise UsageError(
                f"files of the earlier export in {self._out} were changed since, and this one has none in "
                f"their place: {listed(changed, 5)}",
                remedy,
            )
        if replaced or self._kept:  # Then a file that is not in the list was added on purpose.
            return
        matches = (path for pattern in self._patterns for path in self._out.glob(pattern) if path.is_file())
        names = {path.relative_to(self._out).as_posix() for path in matches} - self._export.checksums.keys()
        if unknown := sorted(name for name in names if "/." not in f"/{name}"):
            raise UsageError(
                f"{self._out} holds files that would be read as a part of this export, and nothing tells "
                f"whether they are yours or left over from an earlier export: {listed(unknown, 5)}",
                remedy,
            )


def earlier_exports(out: Path, new: Export, overwrite: bool) -> tuple[list[Export], list[Export]]:
    """The exports in OUT that stay, and those that `new` replaces. Only a killed one goes unasked."""
    _check_folders(out, _LIST)
    exports = _read_list(out / _LIST) if (out / _LIST).exists() else []
    exports = [export for export in exports if any(os.path.lexists(out / name) for name in export.checksums)]
    replaced = [export for export in exports if not export.may_lie_beside(new)]
    if not overwrite and any(export.finished for export in replaced):
        raise UsageError(
            f"{out} is not empty: an earlier export exists there",
            "Choose another folder, or pass --overwrite to replace that export.",
        )
    return [export for export in exports if export.may_lie_beside(new)], replaced


@contextlib.contextmanager
def staged(
    out: Path, overwrite: bool, format: str = "", splits: Sequence[str] = (), patterns: Sequence[str] = ()
) -> Iterator[Destination]:
    """A destination of which nothing stays but what is published. Clears up after a killed export."""
    if os.path.lexists(out) and not out.is_dir():
        raise UsageError(f"{out} is not a folder", "Name a folder to write to.")
    staging = out / _STAGING if out.is_dir() else out.with_name(f".{out.name}{_STAGING}")
    _check_folders(staging.parent, f"{staging.name}/lock")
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
            yield Destination(out, gathered, overwrite, Export(format, list(splits)), patterns)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with contextlib.suppress(OSError):  # They stay if the export is in them.
                for folder in new_parents:
                    folder.rmdir()


def _is_inside(name: str) -> bool:
    return "\0" not in name and {"", ".", "..", _STAGING, _OWN}.isdisjoint(name.split("/"))


def _folders_of(name: str) -> list[PurePosixPath]:
    return list(PurePosixPath(name).parents)[:-1]


def _check_folders(out: Path, name: str) -> None:
    """Nothing is written or removed through a link, which may lead out of OUT."""
    for folder in (out / parent for parent in _folders_of(name)):
        if folder.is_symlink() or folder.is_file():
            raise UsageError(f"{folder} is a link or a file, not a folder", "Choose another folder.")


def _read_list(path: Path) -> list[Export]:
    with contextlib.suppress(ValueError, msgspec.MsgspecError):
        exports = msgspec.json.decode(path.read_bytes(), type=list[Export])
        if all(_is_inside(name) for export in exports for name in export.checksums):
            return exports
    raise UsageError(
        "this list of an earlier export's files is damaged",
        "Delete it with that export, or choose another folder.",
        file=path,
    )


def _write_list(out: Path, exports: Sequence[Export]) -> None:
    (out / _OWN).mkdir(exist_ok=True)
    with files.atomic_write(out / _LIST) as file:
        file.write(msgspec.json.encode(exports))


class Stems:
    """Gives each image the name that it asks for, or the nearest that is free and inside the folder."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(2))
        self._changed: list[tuple[str, str]] = []

    def take(self, wanted: str) -> str:
        """`wanted` is a path without an ending."""
        stated = PureWindowsPath(wanted)  # Reads both kinds of slash.
        parts = [stated.name] if stated.anchor or ".." in stated.parts else stated.parts
        safe = "/".join(_UNSAFE.sub("_", part) for part in parts) or "image"
        others = (f"{safe}-{number}" for number in self._numbers[safe])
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
