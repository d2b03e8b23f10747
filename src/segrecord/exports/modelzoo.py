"""The files that ModelZoo's Mask R-CNN writes for itself: integer boxes and a byte for each mask pixel."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from segrecord.core import rle
from segrecord.core.errors import DataError, UsageError
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.exports import image_bytes
from segrecord.exports.base import Format, Job
from segrecord.mindrecord import layout, modelzoo_files
from segrecord.mindrecord.writer import Writer, file_names
from segrecord.store.manifest import Statistics
from segrecord.store.statistics import image_sizes
from segrecord.views.statistics import statistics as statistics_of

_PREFIX = "maskrcnn.mindrecord"
_FILES, _MOST_FILES = 8, 1000  # ModelZoo's default, and MindSpore's limit
_USUAL_PAGE = 2**25
_USUAL_MOST_OBJECTS = 128

_log = logging.getLogger("segrecord")


def _write(job: Job) -> None:
    count, statistics = job.options.shards or _FILES, statistics_of(job.records)
    if count > _MOST_FILES:
        raise UsageError(
            f"--to modelzoo writes at most {_MOST_FILES:,} files, not {count:,}. Lower --shards."
        )
    files = [job.path(name) for name in file_names(_PREFIX, count)]
    _warn(job.split, statistics, count)
    page_size = _page_size(statistics)
    writer = Writer(files[0].with_name(_PREFIX), modelzoo_files.SCHEMA, "maskrcnn_json", page_size, count)
    for record in job.read():
        writer.write([_row(record, page_size)])
    writer.commit()


def _row(record: Record, page_size: int) -> dict[str, Any]:
    objects = record.objects
    image = image_bytes.jpeg_or_png(record)
    count = max(len(objects), 1)
    height, width = (record.height, record.width) if record.labelled else (1, 1)
    size = len(image) + count * (height * width + 32) + 1024
    if size > page_size:
        raise DataError(
            f"sample '{record.key}' would take {size:,} bytes with {count:,} dense masks, and a MindRecord "
            f"row holds {page_size:,}. Cut the image into tiles, or use segrecord.maskrcnn on the records."
        )
    masks = np.zeros((count, height, width), bool)
    for index in range(len(objects)):
        masks[index] = rle.to_mask(objects.mask(index), height, width)
    annotation = np.column_stack([objects.corners(), objects.labels, objects.crowd])
    return {
        "image": image,
        "annotation": np.array(annotation if len(objects) else [modelzoo_files.PLACEHOLDER], np.int32),
        "mask": masks.tobytes(),
        "mask_shape": np.array(masks.shape, np.int32),
    }


def _page_size(statistics: Statistics) -> int:
    """Room for the most masks on the largest image, which may itself take eight bytes a pixel."""
    pixels = max(width * height for width, height in image_sizes(statistics))
    needed = (max(statistics.objects_per_image, default=1) + 9) * (pixels + 32)
    return min(-(-needed // _USUAL_PAGE) * _USUAL_PAGE, layout.MAX_PAGE)


def _warn(split: str, statistics: Statistics, count: int) -> None:
    most = max(statistics.objects_per_image, default=0)
    if most > _USUAL_MOST_OBJECTS:
        _log.warning(
            "%s: an image has %d objects. Set max_instance_count to that, or ModelZoo's reader will crash.",
            split,
            most,
        )
    if count > 1 and not split.startswith("train"):
        _log.warning(
            "%s: MindSpore spreads rows over the files at random. ModelZoo's eval.py needs them in order: "
            "for that, export with --shards 1.",
            split,
        )


FORMAT = Format(_write, tasks=(Task.INSTANCE,), options=("shards",))
