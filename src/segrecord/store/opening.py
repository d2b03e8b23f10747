"""From a path that a user gives to the records there."""

from __future__ import annotations

import os
from pathlib import Path

from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.store import manifest
from segrecord.store.records import Records, StoredRecords

STAGING = ".unfinished"  # beside the manifest to come, while a conversion is under way


def open_records(path: str | os.PathLike[str]) -> Records:
    """The records of one split: its folder, a folder with no other split, or a file of a ModelZoo set."""
    splits = open_splits(path)
    if len(splits) > 1:
        example = Path(path) / next(iter(splits))
        raise UsageError(f"{path} holds the splits {', '.join(splits)}. Name one, as in {example}.")
    return next(iter(splits.values()))


def open_splits(path: str | os.PathLike[str]) -> dict[str, Records]:
    """Every split of a converted folder by name, or the one split that `path` is."""
    path = Path(path)
    if path.is_file():
        records = _open_file(path)
    elif _is_split(path) or not _split_folders(path):
        records = _open_folder(path)
    else:
        return {folder.name: _open_folder(folder) for folder in _split_folders(path)}
    return {records.manifest.split: records}


def open_split(path: str | os.PathLike[str], split: str) -> Records:
    """One split of a converted folder. A path that is itself a split stands for any."""
    path = Path(path)
    names = [] if _is_split(path) else [folder.name for folder in _split_folders(path)]
    if not names:
        return open_records(path)
    if split not in names:
        raise UsageError(
            f"{path} has no split '{split}', only {', '.join(names)}. Convert that split, or set "
            f"train.split or eval.split. {suggest(split, names)}"
        )
    return _open_folder(path / split)


def _is_split(folder: Path) -> bool:
    return (
        (folder / STAGING).is_dir()
        or any(folder.glob("*.mindrecord"))
        or manifest.is_ours(folder / manifest.NAME)
    )


def _split_folders(path: Path) -> list[Path]:
    folders = sorted(each for each in path.iterdir() if each.is_dir()) if path.is_dir() else []
    return [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK) and _is_split(folder)]


def _open_folder(folder: Path) -> Records:
    if (folder / manifest.NAME).exists():
        return StoredRecords(folder / manifest.NAME)
    if not folder.exists():
        raise DataError(f"{folder} does not exist. Make records with `segrecord convert SRC OUT`.")
    if _is_split(folder):
        raise DataError(
            f"the records in {folder} are unfinished: there is no {manifest.NAME}. Run the same "
            "`segrecord convert` command again to finish them, or delete that folder."
        )
    raise DataError(
        f"{folder} holds no records. Make them with `segrecord convert SRC OUT`, or, for a ModelZoo set, "
        "name its first file."
    )


def _open_file(file: Path) -> Records:
    """The set that a file belongs to."""
    if file.name.endswith(manifest.NAME):
        return StoredRecords(file)
    for candidate in sorted(file.parent.glob(f"*{manifest.NAME}")):
        prefix = candidate.name.removesuffix(manifest.NAME).removesuffix(".")
        if file.name.startswith(prefix) and file.name.encode() in candidate.read_bytes():
            records = StoredRecords(candidate)
            if any(shard.name == file.name for shard in records.manifest.shards):
                return records
    from segrecord.store.modelzoo import ModelZooRecords

    return ModelZooRecords(file)
