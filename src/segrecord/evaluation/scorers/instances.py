"""Box and mask AP by pycocotools, and the COCO results file."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from segrecord.core import rle
from segrecord.store.records import Records
from segrecord.utils.files import atomic_write

_log = logging.getLogger("segrecord")
Entry = dict[str, Any]


class InstanceScorer:
    """Collects detections. Until they are written out, image ids are rows and category ids are labels."""

    outputs = ("box", "label", "score", "mask")

    def __init__(self, records: Records) -> None:
        self._records = records
        self._found: list[Entry] = []

    def add(self, row: int, image_shape: np.ndarray, prediction: Mapping[str, np.ndarray]) -> None:
        """One image's predictions, which are on the canvas that `image_shape` describes."""
        height, width, scale_y, scale_x, offset_y, offset_x = image_shape.tolist()
        for box, label, score, mask in zip(*(prediction[name] for name in self.outputs)):
            corners = (box.reshape(2, 2).astype(np.float64) - (offset_x, offset_y)) / (scale_x, scale_y)
            if not (score >= 0 and 0 < label < len(self._records.classes) and np.isfinite(corners).all()):
                continue
            low, high = np.sort(corners, axis=0).clip(0, (width, height))
            if (high > low).all():
                self._found.append(
                    {
                        "image_id": row,
                        "category_id": int(label),
                        "bbox": np.concatenate((low, high - low)).round(3).tolist(),
                        "score": float(score),
                        "segmentation": _encode(paste(mask, corners, int(height), int(width))),
                    }
                )

    def part(self) -> list[Entry]:
        return self._found

    def finish(self, parts: list[list[Entry]], folder: Path) -> dict[str, Any]:
        """Write the results file and score it, given every rank's `part`."""
        found = sorted((entry for part in parts for entry in part), key=lambda entry: entry["image_id"])
        source_ids, images, objects = _ground_truth(self._records)
        path = folder / f"results-{self._records.manifest.split}.json"
        self._write(found, source_ids, path)
        labelled = {image["id"] for image in images}
        scored = [entry for entry in found if entry["image_id"] in labelled]
        scores = _average_precision(images, objects, scored, len(self._records.classes))
        return {**scores, "results": str(path)}

    def _write(self, found: list[Entry], image_ids: list[int | str], path: Path) -> None:
        categories = self._records.manifest.source_ids
        if all(category is None for category in categories):
            categories = list(range(len(categories)))
        entries = [
            {
                **entry,
                "image_id": image_ids[entry["image_id"]],
                "category_id": categories[entry["category_id"]],
            }
            for entry in found
        ]
        known = [entry for entry in entries if entry["category_id"] is not None]
        if len(known) < len(entries):
            _log.warning(
                "%s leaves out %d detections of classes that have no id in this split's source.",
                path,
                len(entries) - len(known),
            )
        with atomic_write(path) as file:
            file.write(json.dumps(known).encode())


def paste(mask: np.ndarray, corners: np.ndarray, height: int, width: int) -> np.ndarray:
    """A grid of probabilities as a whole image's mask. It is mirrored if `corners` run backwards."""
    (x0, y0), (x1, y1) = corners
    rows, down = _spread(y0, y1, mask.shape[0], height)
    columns, across = _spread(x0, x1, mask.shape[1], width)
    whole = np.zeros((height, width), np.uint8, order="F")
    whole[rows, columns] = down @ mask.astype(np.float32) @ across.T >= 0.5
    return whole


def _spread(start: float, end: float, cells: int, limit: int) -> tuple[slice, np.ndarray]:
    """The pixels from `start` to `end`, and each one's bilinear weights on a row of cells laid there."""
    first, last = max(math.floor(min(start, end)), 0), min(math.ceil(max(start, end)), limit)
    at = (np.arange(first, last) + 0.5 - start) / (end - start) * cells - 0.5
    return slice(first, last), np.maximum(1 - np.abs(at[:, None] - np.arange(cells)), 0).astype(np.float32)


def _encode(mask: np.ndarray) -> Entry:
    packed: Any = coco_mask.encode(mask)
    return {"size": list(mask.shape), "counts": packed["counts"].decode("ascii")}


def _ground_truth(records: Records) -> tuple[list[int | str], list[Entry], list[Entry]]:
    """Every row's id in the source, and the labelled rows as COCO's images and annotations."""
    source_ids: list[int | str] = []
    images, annotations = [], []
    for row in range(len(records)):
        record = records.record(row)
        objects = record.objects
        source_ids.append(int(record.key) if record.key_is_number else record.key)
        if record.labelled:
            images.append({"id": row, "height": record.height, "width": record.width})
        annotations += [
            {
                "image_id": row,
                "category_id": int(objects.labels[index]),
                "bbox": objects.boxes[index].tolist(),
                "area": float(objects.areas[index]),
                "iscrowd": int(objects.crowd[index]),
                "segmentation": rle.to_coco(objects.mask(index), record.height, record.width),
            }
            for index in range(len(objects))
        ]
    return source_ids, images, annotations


def _average_precision(images: list[Entry], objects: list[Entry], found: list[Entry], classes: int) -> Entry:
    """A score is None where there are no objects to find."""

    def index(annotations: list[Entry]) -> COCO:
        coco: Any = COCO()
        coco.dataset = {
            "images": images,
            "categories": [{"id": label} for label in range(1, classes)],
            "annotations": [{**entry, "id": number} for number, entry in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    if not objects:
        return dict.fromkeys(("box_ap", "box_ap50", "mask_ap", "mask_ap50"))
    scores = {}
    with contextlib.redirect_stdout(io.StringIO()):
        truth = index(objects)
        detected = index([{**entry, "area": entry["bbox"][2] * entry["bbox"][3]} for entry in found])
        kinds: Any = {"box": "bbox", "mask": "segm"}
        for name, kind in kinds.items():
            scoring = COCOeval(truth, detected, kind)
            scoring.evaluate()
            scoring.accumulate()
            scoring.summarize()
            for suffix, value in zip(("ap", "ap50"), scoring.stats):
                scores[f"{name}_{suffix}"] = float(value) if value >= 0 else None
    return scores
