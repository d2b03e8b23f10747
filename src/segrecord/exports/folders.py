"""Images beside masks: OUT/images/<split>/, OUT/masks/<split>/ and OUT/classes.csv."""

from __future__ import annotations

import csv
from functools import partial

import numpy as np

from segrecord.core.labels import IGNORE_NAME
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.exports import image_bytes
from segrecord.exports.destination import Destination, Stems
from segrecord.exports.job import ExportFormat, ExportJob, Splits, shared_classes
from segrecord.sources.masks.table_rows import as_text_cell
from segrecord.store import codecs


def write(job: ExportJob) -> None:
    stems = Stems()
    dtype = np.uint8 if job.records.labels.ignore < 2**8 else np.uint16
    for key, (data, suffix), mask in job.map(partial(_files, dtype=dtype)):
        stem = f"{job.split}/{stems.take(key)}"
        job.write(f"images/{stem}{suffix}", data, key)
        if mask is not None:
            job.write(f"masks/{stem}.png", mask, key)
    stems.warn_of_changes(job.split)


def describe(splits: Splits, destination: Destination) -> None:
    """The last row keeps masks that hold only 0 and 255 from being taken for black and white ones."""
    ignore = next(iter(splits.values())).labels.ignore
    with destination.claim("classes.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [
            ("value", "name"),
            *enumerate(map(as_text_cell, shared_classes(splits))),
            (ignore, IGNORE_NAME),
        ]
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)


def _files(record: Record, dtype: type) -> tuple[str, tuple[bytes, str], bytes | None]:
    label_map = codecs.decode_label_map(record)
    mask = None if label_map is None else image_bytes.encode(label_map.astype(dtype, copy=False))
    return record.key, image_bytes.upright(record), mask


FORMAT = ExportFormat(
    write,
    tasks=(Task.SEMANTIC,),
    patterns=("images/**/*", "masks/**/*"),
    names_hold_split=True,
    describe=describe,
)
