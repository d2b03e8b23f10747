"""The records behind a ModelZoo file name, with the labels that its scripts expect."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segrecord.core.errors import ConfigError, DataError, UsageError, listed
from segrecord.core.labels import DROPPED, LabelSpace, Relabelling
from segrecord.dropins.maskrcnn.converter import wait_for
from segrecord.formats.modelzoo import numbered_classes
from segrecord.store.file_records import FileRecords
from segrecord.store.modelzoo import ModelZooRecords
from segrecord.store.opening import open_split
from segrecord.store.records import Records
from segrecord.views.statistics import unlabelled
from segrecord.views.wrappers import Relabel, without_objects

_log = logging.getLogger("segrecord")


def open_set(files: Sequence[str | os.PathLike[str]], is_training: bool) -> FileRecords:
    """The set that begins with `files[0]`, once it has been written."""
    if not files:
        raise UsageError("mindrecord_file is an empty list", "Name a set's first file.")
    wait_for(Path(files[0]))
    records = open_split(files[0], "train" if is_training else "val")
    names = [shard.name for shard in records.manifest.shards]
    if len(files) > 1 and sorted(Path(file).name for file in files) != sorted(names):
        raise UsageError(f"the files listed are not the set of {files[0]}", "Name only a set's first file.")
    if not records.labels.task.has_objects:
        raise UsageError(
            f"{records.name} holds {records.labels.task} records", "Convert with --task instance."
        )
    records.check_files()
    return records


def for_evaluation(records: FileRecords, in_order: bool) -> Records:
    """The images without their objects. `in_order` says that the script tells them apart by order alone."""
    files = len(records.manifest.shards)
    if in_order and isinstance(records, ModelZooRecords) and files > 1:
        _log.warning(
            "%s is one of %d files that were filled at random, so its images are not in the JSON's order, "
            "which ModelZoo's eval.py relies on. Convert again with file_num=1.",
            records.name,
            files,
        )
    return without_objects(records)


def image_ids(records: FileRecords) -> np.ndarray:
    """Each row's id in the annotation file: int32, or whatever wider type the ids need."""
    if isinstance(records, ModelZooRecords):
        numbered = not records.has_ids
    else:  # Of ModelZoo's evaluation files, those without labels are those without ids.
        numbered = records.manifest.source_format == "modelzoo" and unlabelled(records) > 0
    if numbered:
        raise DataError(
            f"{records.name} comes from a ModelZoo converter that stored no image ids, so it cannot give "
            "the column image_id",
            "Delete the set, and let eval.py convert the annotations again.",
        )
    keys = records.column("key")
    if not records.record(0).key_is_number:
        return np.array(keys)
    ids = np.array(list(map(int, keys)))
    return ids.astype(np.int32) if np.abs(ids).max() < 2**31 else ids


def for_training(records: Records, classes: Sequence[str] | None) -> Records:
    """The records, with labels that index `classes`."""
    if not classes:
        return records
    stored, wanted = list(records.labels.names[1:]), list(classes[1:])
    if stored == wanted[: len(stored)]:
        return records
    if not set(stored) & set(wanted):
        if stored == numbered_classes(len(stored)) and len(stored) <= len(wanted):
            return records  # ModelZoo's files hold only numbers.
        raise ConfigError(
            f"the {len(stored)} classes of {records.name} ({', '.join(stored[:3])}, ...) are not those of "
            "config.coco_classes",
            "List them there, after the background.",
        )
    labels = {name: label for label, name in enumerate(wanted, 1)}
    _log.warning(
        "%s has other classes than config.coco_classes, or another order. Labels follow the config. Left "
        "out, because it lacks them: %s. Without objects, because the records lack them: %s.",
        records.name,
        listed([name for name in stored if name not in labels]) or "none",
        listed([name for name in wanted if name not in stored]) or "none",
    )
    target = LabelSpace.of_names(records.labels.task, classes)
    table = [0, *(labels.get(name, DROPPED) for name in stored)]
    return Relabel(records, Relabelling(records.labels, target, table))
