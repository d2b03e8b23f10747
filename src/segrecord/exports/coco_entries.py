"""Records in COCO's terms, for its annotation files and its results files alike."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.core.record import Record

Entry = dict[str, Any]


def image_id(record: Record) -> int | str:
    return int(record.key) if record.key_is_number else record.key


def category_ids(labels: LabelSpace) -> dict[int, int | str]:
    """By label, for the classes that this split's source declared; the labels, if it had no ids."""
    stated = {label: each for label, each in enumerate(labels.source_ids) if each is not None}
    first = 1 if labels.task.has_objects else 0
    return stated or {label: label for label in range(first, len(labels.names))}


def image_of(record: Record, file_name: str) -> Entry:
    return {"id": image_id(record), "file_name": file_name, "height": record.height, "width": record.width}


def annotations_of(record: Record, ids: Mapping[int, int | str]) -> Iterator[Entry]:
    """An image's objects, without their own ids. `ids` gives each label's category."""
    objects = record.objects
    for index, label in enumerate(objects.labels.tolist()):
        yield {
            "image_id": image_id(record),
            "category_id": ids[label],
            "bbox": objects.boxes[index].tolist(),
            "area": float(objects.areas[index]),
            "iscrowd": int(objects.crowd[index]),
            "segmentation": rle.to_coco(objects.mask(index), record.height, record.width),
        }
