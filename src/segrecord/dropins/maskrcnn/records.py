"""The records behind a ModelZoo file name, with the labels that its scripts expect."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segrecord.core.errors import ConfigError, UsageError
from segrecord.core.record import Objects, Record
from segrecord.dropins.maskrcnn.converter import wait_for
from segrecord.mindrecord.modelzoo_files import numbered_classes
from segrecord.store.modelzoo import ModelZooRecords
from segrecord.store.opening import open_split
from segrecord.store.records import Records

_log = logging.getLogger("segrecord")
_LEFT_OUT = -1


class _Relabelled(Records):
    """Other records, with label n as `labels[n]`."""

    def __init__(self, records: Records, labels: Sequence[int]) -> None:
        super().__init__(records.path, records.manifest)
        self._records, self._labels = records, np.array(labels, np.int32)

    def check_shard(self, shard: int) -> None:
        self._records.check_shard(shard)

    def _read(self, shard: int, index: int) -> Record:
        record = self._records.record(self.rows_of(shard)[index])
        old = record.objects
        labels = self._labels[old.labels]
        kept = np.flatnonzero(labels != _LEFT_OUT)
        masks = [old.mask(each) for each in kept]
        objects = Objects.of(old.boxes[kept], labels[kept], old.crowd[kept], old.areas[kept], masks)
        return dataclasses.replace(record, objects=objects)


def open_for(
    files: Sequence[str | os.PathLike[str]], is_training: bool, classes: Sequence[str] | None
) -> Records:
    """For training, labels index `classes`. For evaluation there are none."""
    wait_for(Path(files[0]))
    records = open_split(files[0], "train" if is_training else "val")
    names = [shard.name for shard in records.manifest.shards]
    if len(files) > 1 and sorted(Path(file).name for file in files) != sorted(names):
        raise UsageError(f"the files listed are not the set of {files[0]}. Name only a set's first file.")
    if not records.task.has_objects:
        raise UsageError(f"{records.path} holds {records.task} records. Convert with --task instance.")
    records.check_files()
    if is_training:
        return _numbered_by(records, classes) if classes else records
    if isinstance(records, ModelZooRecords) and len(names) > 1:
        _log.warning(
            "%s is one of %d files that were filled at random, so its images are not in the JSON's order, "
            "which ModelZoo's eval.py relies on. Convert again with file_num=1.",
            records.path,
            len(names),
        )
    return _Relabelled(records, [_LEFT_OUT] * len(records.classes))


def _numbered_by(records: Records, classes: Sequence[str]) -> Records:
    stored, wanted = records.classes[1:], list(classes[1:])
    if stored == wanted[: len(stored)]:
        return records
    if not set(stored) & set(wanted):
        if stored == numbered_classes(len(stored)) and len(stored) <= len(wanted):
            return records  # ModelZoo's files hold only numbers.
        raise ConfigError(
            f"the {len(stored)} classes of {records.path} ({', '.join(stored[:3])}, ...) are not those of "
            "config.coco_classes. List them there, after the background."
        )
    labels = {name: label for label, name in enumerate(wanted, 1)}
    _log.warning(
        "%s has other classes than config.coco_classes, or another order. Labels follow the config: %d "
        "classes that it lacks are left out, and %d that the records lack have no objects.",
        records.path,
        len(set(stored) - set(wanted)),
        len(set(wanted) - set(stored)),
    )
    return _Relabelled(records, [0, *(labels.get(name, _LEFT_OUT) for name in stored)])
