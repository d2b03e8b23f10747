"""The COCO split that a ModelZoo config names, and its conversion under ModelZoo's file names.

Every rank of a run may ask for the conversion at once. One writes, and the others wait for it.
"""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion import classes
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.listing import ListedSplit, list_splits
from segrecord.conversion.plans import plan_split
from segrecord.conversion.run import RunOptions, write_splits
from segrecord.conversion.staging import Placement, Staging
from segrecord.core import files
from segrecord.core.errors import ConfigError, RunError, UsageError, printable
from segrecord.core.record import BACKGROUND
from segrecord.core.tasks import Task
from segrecord.dropins.maskrcnn import settings
from segrecord.formats.text_files import read_json
from segrecord.mindrecord.writer import file_names

_log = logging.getLogger("segrecord")

COCO_OPTIONS = ConvertOptions(format="coco")


class _Categories(msgspec.Struct):
    categories: list[Any]


def data_to_mindrecord_byte_image(
    dataset: str = "coco",
    is_training: bool = True,
    prefix: str = "maskrcnn.mindrecord",
    file_num: int = 8,
    *,
    config: Any = None,
) -> None:
    """Write records as `<prefix>0`, `<prefix>1`, ... in `config.mindrecord_dir`, or as `<prefix>` alone.

    The first file appears last, and a set that has it is left as it is. A second caller waits for the
    first, and a call after a killed one resumes it.
    """
    if dataset != "coco":
        raise UsageError(
            f"the dataset must be 'coco', not {dataset!r}", "For others, use `segrecord convert`."
        )
    if not isinstance(file_num, int) or not 1 <= file_num <= 1000:
        raise UsageError(f"file_num must be from 1 to 1000, not {file_num!r}.")
    path = Path(os.path.abspath(settings.read(settings.OutputSettings, config).mindrecord_dir), prefix)
    names = file_names(path.name, file_num)
    first, place = path.with_name(names[0]), Placement(path.parent, f"{path.name}.", names)
    if place.published():
        _log.warning("%s exists, and is kept. Delete %s* to convert again.", first, path)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _writer_lock(path):
            Staging(place).finish_publishing()
            if not place.published():
                _refuse_foreign_files(place, names)
                split, classes = list_split(config, is_training)
                write_splits([plan_split(split, classes, COCO_OPTIONS, place)], RunOptions())
    except OSError as error:
        raise RunError(
            f"cannot write {error.filename or path}: {error.strerror}",
            "Check the free space and the permissions, and run again to resume.",
        ) from None


def wait_for(file: Path) -> None:
    """If the set that begins with this file is still being written, wait until that is over."""
    if file.is_dir() or Placement(file.parent, names=[file.name]).published():
        return
    for end in range(max(len(file.name.rstrip("0")), 1), len(file.name) + 1):
        path = file.with_name(file.name[:end])
        place = Placement(file.parent, f"{path.name}.", [file.name])
        if _lock_path(path).exists() or place.staging.exists():
            with suppress(OSError), _writer_lock(path):  # Opening the set then says what is wrong with it.
                Staging(place).finish_publishing()


def _lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


@contextmanager
def _writer_lock(path: Path) -> Iterator[None]:
    """Only one process at a time holds this lock for one prefix."""
    message = "waiting for another process, which is writing %s"
    with files.locked(_lock_path(path), lambda: _log.warning(message, path)):
        yield


def _refuse_foreign_files(place: Placement, names: list[str]) -> None:
    if place.staging.exists() or place.manifest_path.exists():
        return
    for name in names:
        if (place.folder / name).exists():
            raise UsageError(
                f"{place.folder / name} is part of an incomplete set that segrecord did not write",
                f"Delete {place.folder / place.prefix[:-1]}*, or choose another prefix.",
            )


def list_split(config: Any, is_training: bool) -> tuple[ListedSplit, SplitClasses]:
    """The config's training or validation split, and the labels that `config.coco_classes` gives it."""
    source = settings.read(settings.CocoSettings, config)
    root = Path(os.path.abspath(source.coco_root))
    name = source.train_data_type if is_training else source.val_data_type
    file = root / source.instance_set.format(name)
    if not file.is_file():
        raise ConfigError(
            f"{file} does not exist",
            "Check config.coco_root, config.instance_set and "
            f"config.{'train' if is_training else 'val'}_data_type.",
        )
    (split,) = list_splits(file, root / name if (root / name).is_dir() else root, (), COCO_OPTIONS)
    listed = source.coco_classes
    if listed and listed[0] != BACKGROUND:
        _refuse_class_zero(listed[0], split)
    chosen = [BACKGROUND, *listed[1:]] if listed else None
    table = classes.class_table(Task.INSTANCE, [split.listing], chosen, None)
    _warn_of_order(table[1:], file)
    matched = classes.match(Task.INSTANCE, split.listing, table, chosen is not None)
    return dataclasses.replace(split, name="train" if is_training else "val"), matched


def _refuse_class_zero(name: str, split: ListedSplit) -> None:
    if any(category.used and category.name == name for category in split.listing.categories):
        raise ConfigError(
            f"config.coco_classes starts with '{name}', a class of {split.origin}, but label 0 is the "
            "background",
            f"Put '{BACKGROUND}' first.",
        )


def _warn_of_order(names: list[str], file: Path) -> None:
    """ModelZoo's evaluation reports label n as the file's n-th category."""
    entries = read_json(file, _Categories).categories
    in_file = [str(entry.get("name")) for entry in entries if isinstance(entry, dict)]
    for label, name in enumerate(names, 1):
        if in_file[label - 1 : label] != [name]:
            _log.warning(
                "label %d is '%s' in config.coco_classes, but that is not category number %d in %s. "
                "ModelZoo's eval.py goes by the file's order, and would score the wrong classes. Give both "
                "the same order.",
                label,
                printable(name),
                label,
                file,
            )
            return
