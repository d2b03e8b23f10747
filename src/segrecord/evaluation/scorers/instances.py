"""Box and mask AP, by COCO's rules, or by LVIS's for federated records."""

from __future__ import annotations

import collections
from typing import Any, ClassVar

import numpy as np
from pycocotools import mask as coco_mask

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.core.record import Record
from segrecord.evaluation.predictions import Detection
from segrecord.evaluation.scorers.average_precision import THRESHOLDS, match, precisions
from segrecord.evaluation.scorers.base import Scores
from segrecord.formats.coco import image_id
from segrecord.store.records import Records

_COCO_LIMIT, _LVIS_LIMIT = 100, 300  # detections of each class in an image, and of all classes
_EVERY_THRESHOLD = 2 ** len(THRESHOLDS) - 1
_NAMES_OF_LVIS = {"aerosol_can", "air_conditioner", "alarm_clock"}


def official_limit(labels: LabelSpace) -> int:
    return _LVIS_LIMIT if labels.federated else _COCO_LIMIT


class InstanceScorer:
    """Only the detections with the highest scores count, up to the limit.

    In federated records, an image counts only for the classes that it is known to have or to lack. Where not
    all objects of a class are labelled, a detection that matches none is not held against the model.
    """

    headline: ClassVar[str] = "mask_ap"

    def __init__(self, records: Records, max_detections: int | None = None) -> None:
        self._records, self._federated = records, records.labels.federated
        self._limit = max_detections or official_limit(records.labels)

    def compare(self, record: Record, prediction: list[Detection]) -> Any:
        objects = record.objects
        ranked = sorted(prediction, key=lambda each: -each.score)
        counts = collections.Counter(objects.labels[~objects.crowd].tolist())
        if self._federated:
            known = {*objects.labels.tolist(), *record.negative_labels}
            ranked = [each for each in ranked[: self._limit] if each.label in known]
        by_label = collections.defaultdict(list)
        for each in ranked:
            by_label[each.label].append(each)
        most = sum(counts.values()) if self._federated else max(counts.values(), default=0)
        return {
            "id": image_id(record),
            "objects": list(counts.items()),
            "is_over_limit": min(most, len(prediction)) > self._limit,
            "has_masks": all(each.counts is not None for each in prediction),
            "classes": [
                (label, self._match(record, each[: self._limit])) for label, each in by_label.items()
            ],
        }

    def summarize(self, compared: dict[int, Any]) -> Scores:
        """A class counts if it has objects to find."""
        # Equal scores are ranked by their images' ids, as the official evaluators rank them.
        images = sorted(compared.values(), key=lambda image: (isinstance(image["id"], str), image["id"]))
        counts: collections.Counter[int] = collections.Counter()
        matches: dict[int, list[Any]] = collections.defaultdict(list)
        for image in images:
            counts.update(dict(image["objects"]))
            for label, rows in image["classes"]:
                matches[label] += rows
        box, mask = [], []
        for label, count in sorted(counts.items()):
            table = np.array(matches[label]).reshape(-1, 5).T
            scores, bits = table[0], table[1:].astype(np.int64)
            box.append(precisions(scores, bits[0], bits[1], count))
            mask.append(precisions(scores, bits[2], bits[3], count))
        if not all(image["has_masks"] for image in images):
            mask = []
        values = {}
        for name, classes in (("box", box), ("mask", mask)):
            values[f"{name}_ap"] = float(np.dstack(classes).ravel().mean()) if classes else None
            values[f"{name}_ap50"] = float(np.dstack(classes)[0].ravel().mean()) if classes else None
        return Scores(values, self._warnings(sum(image["is_over_limit"] for image in images)))

    def _match(self, record: Record, found: list[Detection]) -> list[tuple[float, ...]]:
        """For each detection of one class: its score, and its hit and ignore bits as a box and as a mask."""
        objects, size, label = record.objects, (record.height, record.width), found[0].label
        indices = np.flatnonzero(objects.labels == label)
        crowd = objects.crowd[indices]
        box_ious = mask_ious = np.zeros((len(found), len(indices)))
        iou: Any = coco_mask.iou
        if len(indices):
            box_ious = iou(np.array([each.box for each in found], float), objects.boxes[indices], crowd)
        if len(indices) and all(each.counts is not None for each in found):
            true = [rle.to_coco(objects.mask(index), *size) for index in indices]
            mask_ious = iou([each.segmentation(*size) for each in found], true, crowd)
        columns: list[Any] = [[each.score for each in found]]
        for ious in (box_ious, mask_ious):
            hits, ignored = match(ious, crowd)
            if self._federated and label in record.non_exhaustive_labels:
                ignored = [_EVERY_THRESHOLD & ~each for each in hits]
            columns += [hits, ignored]
        return list(zip(*columns))

    def _warnings(self, over_limit: int) -> list[str]:
        warnings = []
        if over_limit:
            warnings.append(
                f"{over_limit:,} images have more objects{'' if self._federated else ' of one class'} than "
                f"the {self._limit:,} detections that count, so no model can reach an AP of 1. Pass "
                "--max-detections to `segrecord score` to raise the limit."
            )
        if not self._federated and _NAMES_OF_LVIS.issubset(self._records.labels.names):
            warnings.append(
                f"{self._records.name} has the classes of LVIS, but not its lists of absent and partly "
                "labelled classes. COCO's rules are used, which give a lower AP than LVIS's. Convert again "
                "from LVIS's own annotation file."
            )
        return warnings
