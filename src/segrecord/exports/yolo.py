"""Ultralytics' segmentation format: OUT/images/<split>/, OUT/labels/<split>/ and OUT/data.yaml."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath

import numpy as np
from ruamel.yaml import YAML

from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.exports import image_bytes
from segrecord.exports.base import Format, Job, shared_classes
from segrecord.exports.destination import Destination
from segrecord.exports.names import Stems
from segrecord.exports.polygons import single_polygon
from segrecord.store.records import Records

_log = logging.getLogger("segrecord")

# Ultralytics finds an image's labels by replacing the last such folder in its path, so it may have only one.
_IMAGES_FOLDER = re.compile(r"(?<![^/])images/")


def write(job: Job) -> None:
    stems, crowds = Stems(), 0
    for record, (data, suffix), text in job.map(_files):
        name = PureWindowsPath(record.file_name)
        wanted = name.with_suffix("").as_posix() if name.name else record.key
        stem = f"{job.split}/{stems.take(_IMAGES_FOLDER.sub('', wanted))}"
        job.path(f"images/{stem}{suffix}", record.key).write_bytes(data)
        if record.labelled:
            job.path(f"labels/{stem}.txt", record.key).write_text(text, "ascii")
        crowds += int(record.objects.crowd.sum())
    stems.warn_of_changes(job.split)
    if crowds:
        _log.warning(
            "%s: YOLO has no crowds, so %s are left out. If they are ordinary objects, convert with "
            "--clear-crowd.",
            *(job.split, f"{crowds:,}"),
        )


def describe(splits: Mapping[str, Records], destination: Destination) -> None:
    """There is no `path`, so that the folder can be moved."""
    folders = {name: f"images/{name}" for name in splits}
    for needed, stand_in in (("train", "val"), ("val", "train")):
        if needed not in folders:
            folders[needed] = folders.get(stand_in) or next(iter(folders.values()))
            _log.warning(
                "Ultralytics needs a split '%s', so data.yaml names %s for it.", needed, folders[needed]
            )
    yaml = YAML()
    yaml.version = (1, 1)  # As Ultralytics reads it, so that a class named "no" or "on" is put in quotes.
    yaml.dump(
        {**folders, "names": dict(enumerate(shared_classes(splits)[1:]))}, destination.claim("data.yaml")
    )


def _files(record: Record) -> tuple[Record, tuple[bytes, str], str]:
    objects, lines = record.objects, []
    for index in np.flatnonzero(~objects.crowd & (np.diff(objects.starts) > 0)):
        # Readers round down, so a pixel's center stays in that pixel.
        points = (single_polygon(objects.mask(index), record.width) + 0.5) / (record.width, record.height)
        lines.append(f"{objects.labels[index] - 1} {' '.join(f'{each:.6f}' for each in points.ravel())}\n")
    return record, image_bytes.upright(record), "".join(lines)


FORMAT = Format(write, tasks=(Task.INSTANCE,), names_hold_split=True, describe=describe)
