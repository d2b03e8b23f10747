"""TFRecord shards: an Example per image as DeepLab2 writes it, or a SequenceExample per DAVIS video."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from segrecord.core.errors import DataError
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.exports import image_bytes
from segrecord.exports.job import ExportFormat, ExportJob
from segrecord.formats import tfrecord
from segrecord.formats.tfrecord import Value
from segrecord.store import codecs
from segrecord.store.records import videos

_SHARDS = 10
_COCO, _COCO_DIVISOR = "coco-panoptic", 256
_ROOM_PER_FRAME = 1024  # for a message's keys and lengths


def write(job: ExportJob) -> None:
    records = job.records
    if records.labels.task.has_tracks:
        video_rows = videos(records)
        count, shards = len(video_rows), _SHARDS if job.split == "train" else 1
        messages: Iterator[bytes] = (_video(job, name, rows) for name, rows in video_rows.items())
    else:
        count, shards = len(records), _SHARDS
        messages = job.map(partial(_image, job=job))
    shards = job.options.shards or shards
    paths = [job.path(f"{job.split}-{shard:05d}-of-{shards:05d}.tfrecord") for shard in range(shards)]
    for path in paths:
        with path.open("wb") as file:
            for message in itertools.islice(messages, -(-count // shards)):
                tfrecord.write_record(file, message)


def _image(record: Record, job: ExportJob) -> bytes:
    features: dict[str, Value] = {
        "image/encoded": image_bytes.jpeg_or_png(record),
        "image/filename": record.key,
        "image/format": "jpeg" if image_bytes.is_plain_jpeg(record) else "png",
        "image/height": record.height,
        "image/width": record.width,
        "image/channels": 3,
    }
    if record.label_map is not None:
        panoptic = job.records.labels.task.has_segments
        encoded = _segments(record, job).astype("<i4").tobytes() if panoptic else _label_png(record)
        features["image/segmentation/class/encoded"] = encoded
        features["image/segmentation/class/format"] = "raw" if panoptic else "png"
    return tfrecord.example(features)


def _segments(record: Record, job: ExportJob) -> np.ndarray:
    """DeepLab2 numbers COCO's classes from 1, with 0 for void, and has a smaller divisor for them."""
    label_map = np.asarray(codecs.decode_label_map(record))
    if job.source_format != _COCO:
        return label_map
    space = job.records.labels
    labels, instances = np.divmod(label_map.astype(np.int32), space.divisor or 1)
    if instances.max() >= _COCO_DIVISOR:
        name = space.names[labels.flat[instances.argmax()]]
        raise DataError(
            f"sample '{record.key}' has {instances.max()} instances of '{name}', and DeepLab2's numbering "
            f"of COCO holds {_COCO_DIVISOR - 1}",
            "Cut the image into parts, and convert again.",
        )
    return np.where(labels == space.ignore, 0, (labels + 1) * _COCO_DIVISOR + instances)


def _video(job: ExportJob, name: str, rows: range) -> bytes:
    frames, labels = zip(*job.map(lambda record: (record, _label_png(record)), rows))
    jpeg = all(map(image_bytes.is_plain_jpeg, frames))  # A video states one format for all its frames.
    images = [bytes(frame.image.data) if jpeg else image_bytes.as_png(frame) for frame in frames]
    size = sum(map(len, [*images, *labels])) + _ROOM_PER_FRAME * len(frames)
    if size > tfrecord.MAX_MESSAGE_BYTES:
        raise DataError(
            f"video '{name}' of {job.records.name} takes {size:,} bytes, and a SequenceExample holds 2 GB "
            "at most",
            "Cut it into shorter videos, and convert again.",
        )
    context: dict[str, Value] = {
        "video_id": name,
        "clip/frames": len(frames),
        "image/format": "JPEG" if jpeg else "PNG",
        "image/channels": 3,
        "image/height": frames[0].height,
        "image/width": frames[0].width,
        "segmentation/object/format": "PNG",
        "segmentation/object/height": frames[0].height,
        "segmentation/object/width": frames[0].width,
    }
    return tfrecord.sequence_example(
        context, {"image/encoded": images, "segmentation/object/encoded": labels}
    )


def _label_png(record: Record) -> bytes:
    """Gray and without a palette, which TensorFlow would turn into colors."""
    label_map = codecs.decode_label_map(record)
    if label_map is None or label_map.dtype != np.uint8:
        raise DataError(
            f"sample '{record.key}' has labels outside 0 to 255, and this format's readers take labels as "
            "8-bit PNG",
            "Convert again with fewer classes.",
        )
    return image_bytes.encode(label_map)


FORMAT = ExportFormat(
    write, tasks=(Task.SEMANTIC, Task.PANOPTIC, Task.VIDEO), options=("shards",), names_hold_split=True
)
