"""The COCO split that a ModelZoo config names, and its labels' numbers."""

from __future__ import annotations

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import msgspec

from segrecord.config.conversion import ConvertOptions
from segrecord.conversion import classes
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.listing import ListedSplit, list_splits
from segrecord.core.errors import ConfigError, printable
from segrecord.core.record import BACKGROUND
from segrecord.core.tasks import Task
from segrecord.dropins.maskrcnn import settings
from segrecord.formats.text_files import read_json

OPTIONS = ConvertOptions(format="coco")

_log = logging.getLogger("segrecord")


class _Categories(msgspec.Struct):
    categories: list[Any]


def list_split(config: Any, is_training: bool) -> tuple[ListedSplit, SplitClasses]:
    source = settings.read(settings.Source, config)
    root = Path(os.path.abspath(source.coco_root))
    name = source.train_data_type if is_training else source.val_data_type
    file = root / source.instance_set.format(name)
    if not file.is_file():
        raise ConfigError(
            f"{file} does not exist",
            "Check config.coco_root, config.instance_set and "
            f"config.{'train' if is_training else 'val'}_data_type.",
        )
    (split,) = list_splits(file, root / name if (root / name).is_dir() else root, (), OPTIONS)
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
                *(label, printable(name), label, file),
            )
            return
