"""From a path that a user gives to the records there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.files import local_path
from segrecord.mindrecord.layout import index_path
from segrecord.mindrecord.reader import unreadable
from segrecord.store import manifest
from segrecord.store.file_records import FileRecords
from segrecord.store.stored import StoredRecords

STAGING = ".unfinished"  # beside the manifest to come, while a conversion is under way


def open_records(path: str | os.PathLike[str]) -> FileRecords:
    """The records of one split: its folder, a folder with no other split, or a file of a ModelZoo set."""
    return _open_one(local_path(path), None)


def open_splits(path: str | os.PathLike[str], skip_unfinished: bool = False) -> dict[str, FileRecords]:
    """Every split of a converted folder by name, or the one split that `path` is.

    An unfinished split is an error, unless it is to be skipped and another is finished.
    """
    path = local_path(path)
    with _explaining(path):
        folders = _split_folders(path)
        finished = [folder for folder in folders if _is_finished(folder)]
        chosen = finished if skip_unfinished and finished else folders
        if chosen:
            return {folder.name: _open_folder(folder) for folder in chosen}
    records = open_records(path)
    return {records.split: records}


def unfinished_splits(path: str | os.PathLike[str]) -> list[str]:
    """The names of the splits in a converted folder that have been begun and not finished."""
    with _explaining(Path(path)):
        return [folder.name for folder in _split_folders(Path(path)) if not _is_finished(folder)]


def split_names(path: str | os.PathLike[str]) -> list[str]:
    """The splits in a converted folder, finished or not. A path that is itself a split has none."""
    with _explaining(local_path(path)):
        return [folder.name for folder in _split_folders(Path(path))]


def open_split(path: str | os.PathLike[str], split: str, classes: int | None = None) -> FileRecords:
    """One split of a converted folder. A path that is itself a split stands for any.

    For `classes`, see `open_modelzoo`.
    """
    path, names = local_path(path), split_names(path)
    if names and split not in names:
        raise UsageError(
            f"{path} has no split '{split}', only {', '.join(names)}. Convert that split, set train.split "
            "or eval.split, or set holdout to evaluate on a share of the training split. "
            + suggest(split, names)
        )
    return _open_one(path / split if names else path, classes)


def holds_records(path: str | os.PathLike[str]) -> bool:
    """Whether a path is one that `open_splits` is meant for, though what is there may be unfinished."""
    path = local_path(path)
    with _explaining(path):
        if path.is_file():
            ours = path.name.endswith(manifest.NAME) and manifest.is_ours(path)
            return ours or ".mindrecord" in path.name or index_path(path).exists()
        return _is_split(path) or bool(_split_folders(path))


def _open_one(path: Path, classes: int | None) -> FileRecords:
    with _explaining(path):
        if path.is_file():
            return _open_file(path, classes)
        folders = _split_folders(path) or [path]
        if len(folders) > 1:
            names = ", ".join(folder.name for folder in folders)
            raise UsageError(f"{path} holds the splits {names}", f"Name one, as in {folders[0]}.")
        return _open_folder(folders[0])


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from None


def _is_finished(folder: Path) -> bool:
    return (folder / manifest.NAME).exists()


def _is_split(folder: Path) -> bool:
    return (
        (folder / STAGING).is_dir()
        or any(folder.glob("shard*-[0-9]*.mindrecord"))
        or manifest.is_ours(folder / manifest.NAME)
    )


def _split_folders(path: Path) -> list[Path]:
    """The splits within a folder that is not itself one."""
    if not path.is_dir() or _is_split(path):
        return []
    folders = sorted(child for child in path.iterdir() if child.is_dir())
    return [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK) and _is_split(folder)]


def _open_folder(folder: Path) -> FileRecords:
    if _is_finished(folder):
        return StoredRecords(folder / manifest.NAME)
    if not folder.exists():
        where = "" if folder.is_absolute() else f" in {Path.cwd()}"
        raise DataError(
            f"{folder} does not exist{where}",
            "Check the path, or make records with `segrecord convert SRC OUT`.",
        )
    if _is_split(folder):
        raise DataError(
            f"the records in {folder} are unfinished: there is no {manifest.NAME}",
            "Run the same `segrecord convert` command again to finish them, or delete that folder.",
        )
    raise DataError(
        f"{folder} holds no records",
        "Make them with `segrecord convert SRC OUT`, or, for a ModelZoo set, name its first file.",
    )


def _open_file(file: Path, classes: int | None) -> FileRecords:
    """The set that a file belongs to."""
    if file.name.endswith(manifest.NAME):
        return StoredRecords(file)
    for candidate in sorted(file.parent.glob(f"*{manifest.NAME}")):
        prefix = candidate.name.removesuffix(manifest.NAME).removesuffix(".")
        if file.name.startswith(prefix) and file.name.encode() in candidate.read_bytes():
            records = StoredRecords(candidate)
            if any(shard.name == file.name for shard in records.manifest.shards):
                return records
    from segrecord.store.modelzoo import open_modelzoo

    return open_modelzoo(file, classes)
