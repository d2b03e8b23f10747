"""A contact sheet of a results file's detections."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from segrecord.core import rle
from segrecord.core.files import atomic_write
from segrecord.core.record import Objects
from segrecord.inspection.preview.regions import Card
from segrecord.inspection.preview.sheet import contact_sheet
from segrecord.inspection.preview.stored import frame_of
from segrecord.inspection.summary import plural
from segrecord.store.records import Records

_IMAGES = 10
_MIN_SCORE = 0.4


def draw_predictions(records: Records, results: Path, out: Path) -> None:
    """The first images, each with its confident detections: mask, box, class and score."""
    detections = [entry for entry in json.loads(results.read_bytes()) if entry["score"] >= _MIN_SCORE]
    cards = (_card(records, row, detections) for row in range(min(len(records), _IMAGES)))
    with atomic_write(out) as file:
        file.write(contact_sheet(cards, f"{records.split}: what the demo's Mask R-CNN finds"))


def _card(records: Records, row: int, detections: list[dict[str, Any]]) -> Card:
    record = records.record(row)
    found = [entry for entry in detections if str(entry["image_id"]) == record.key]
    texts = [entry["segmentation"]["counts"].encode() for entry in found]
    masks = rle.from_pycocotools(texts, record.height, record.width)
    labels = [records.labels.source_ids.index(entry["category_id"]) for entry in found]
    boxes, areas = [entry["bbox"] for entry in found], list(map(rle.area, masks))
    record = dataclasses.replace(
        record, objects=Objects.of(boxes, labels, [False] * len(found), areas, masks)
    )
    frame = frame_of(record, records.labels, notes=[f"{entry['score']:.2f}" for entry in found])
    return Card(record.key, plural(len(found), "object"), [frame])
