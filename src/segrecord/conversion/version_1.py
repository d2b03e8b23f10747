"""Whether finished records of format version 1 are of the conversion that is asked for.

Their digest cannot be computed any more, so their rows are compared with the source: all whose files are
newer than the records, and a sample of the others.
"""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from segrecord.conversion import images
from segrecord.conversion.jobs import Job
from segrecord.conversion.tasks import read_labels
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import Record
from segrecord.sources.base import Item
from segrecord.store import codecs
from segrecord.store.stored import StoredRecords
from segrecord.utils.files import storable

_log = logging.getLogger("segrecord")
_SAMPLE = 32


def is_same(job: Job) -> bool:
    path = job.staging.place.manifest_path
    records, written = StoredRecords(path), path.stat().st_mtime_ns
    items, keys = {storable(item.key): item for item in job.items}, records.column("key")
    skipped = any(kind.label in records.manifest.problems for kind in Kind if kind.severity == "error")
    if (
        not set(keys) <= set(items)
        or (len(keys) < len(items) and not skipped)
        or not _options_fit(job, records)
    ):
        return False
    origin_changed = job.source.origin.is_file() and _is_newer(job.source.origin, written)
    otherwise = []
    for row, item in enumerate(map(items.__getitem__, keys)):
        sampled = row % (len(keys) // _SAMPLE + 1) == 0
        new_image = _is_newer(images.file_of(item), written)
        new_labels = origin_changed or any(
            _is_newer(file, written) for file in (item.labels.files if item.labels else ())
        )
        if not (sampled or new_image or new_labels):
            continue
        record = records.record(row)
        if (sampled or new_image) and not _same_image(job, item, record):
            return False
        # Where the files are as they were, or only boxes differ, it may be a result that has been corrected.
        if differing := _differing_labels(job, item, record):
            if new_labels and differing != ["boxes"]:
                return False
            otherwise.append(record.key)
    if otherwise:
        _log.warning(
            "%s is kept, but an earlier release wrote it, and this conversion would give some images other "
            "labels, such as '%s'. Pass --overwrite to convert it again.",
            records.path,
            otherwise[0],
        )
    return True


def _options_fit(job: Job, records: StoredRecords) -> bool:
    options, stored = job.options, records.manifest
    return not (
        options.white_level
        or options.bands
        or (options.clear_crowd and stored.statistics.crowds)
        or (options.shard_rows and len(stored.shards) > -(-len(job.items) // options.shard_rows))
        or (options.shard_rows and max(shard.rows for shard in stored.shards) > options.shard_rows)
    )


def _is_newer(file: Path, time: int) -> bool:
    return not file.exists() or file.stat().st_mtime_ns > time


def _same_image(job: Job, item: Item, record: Record) -> bool:
    try:
        if record.image.codec != codecs.STRIPS:
            return images.read_bytes(item) == record.image.data
        checked = images.read_image(item, job.options, Report())
    except (BadItem, OSError, ValueError):
        return False
    now = Record(record.key, checked.height, checked.width, checked.image, orientation=checked.orientation)
    return not job.options.keep_bytes and np.array_equal(
        codecs.decode_image(now), codecs.decode_image(record)
    )


def _differing_labels(job: Job, item: Item, record: Record) -> list[str]:
    size = record.height, record.width
    try:
        _, objects, label_map, _ = read_labels(item, size, job.task([item]), Report())
    except BadItem:
        return ["all"]
    names = "labels", "crowd", "boxes", "edges"
    pairs = {name: (getattr(objects, name), getattr(record.objects, name)) for name in names}
    pairs["label_map"] = label_map, codecs.decode_label_map(record)
    return [name for name, pair in pairs.items() if not np.array_equal(*pair)]
