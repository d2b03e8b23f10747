"""Box and mask average precision (AP), by COCO's rules, or by LVIS's for federated records.

Images are matched one at a time, so that ranks share the work and no masks are kept. A detection's outcome at
the ten IoU thresholds is one integer with a bit for each: 0b0000000111 is a hit at 0.5, 0.55 and 0.6 only.
The tests hold the result to pycocotools and to LVIS's evaluator.
"""

from __future__ import annotations

import collections
import logging
from typing import Any, ClassVar

import numpy as np
from pycocotools import mask as coco_mask

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.core.record import Record
from segrecord.evaluation.predictions import Detection
from segrecord.evaluation.scorers.base import Scores
from segrecord.formats.coco import image_id
from segrecord.store.records import Records

_log = logging.getLogger("segrecord")
_COCO_LIMIT = 100  # detections of each class in an image
_LVIS_LIMIT = 300  # detections of all classes in an image
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_EVERY_THRESHOLD = 2 ** len(_THRESHOLDS) - 1
_RECALLS = np.linspace(0, 1, 101)
_EPSILON = np.spacing(1)  # as in pycocotools, so that scores equal its own to the last digit


def official_limit(labels: LabelSpace) -> int:
    return _LVIS_LIMIT if labels.federated else _COCO_LIMIT


class InstanceScorer:
    """Only the detections with the highest scores count, up to the limit.

    In federated records, an image counts only for the classes that it is known to have or to lack. Where not
    all objects of a class are labelled, a detection that matches none is not held against the model.
    """

    headline: ClassVar[str] = "mask_ap"

    def __init__(self, records: Records, max_detections: int | None = None) -> None:
        self._federated = records.labels.federated
        self._limit = max_detections or official_limit(records.labels)

    def compare(self, record: Record, prediction: list[Detection]) -> Any:
        objects = record.objects
        ranked = sorted(prediction, key=lambda detection: -detection.score)
        counts = collections.Counter(objects.labels[~objects.crowd].tolist())
        if self._federated:
            known = {*objects.labels.tolist(), *record.negative_labels}
            ranked = [detection for detection in ranked[: self._limit] if detection.label in known]
        by_label = collections.defaultdict(list)
        for detection in ranked:
            by_label[detection.label].append(detection)
        most = sum(counts.values()) if self._federated else max(counts.values(), default=0)
        return {
            "id": image_id(record),
            "objects": list(counts.items()),
            "is_over_limit": min(most, len(prediction)) > self._limit,
            "has_masks": all(detection.counts is not None for detection in prediction),
            "classes": [
                (label, self._outcomes(record, detections[: self._limit]))
                for label, detections in by_label.items()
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
            box.append(_precisions(scores, bits[0], bits[1], count))
            mask.append(_precisions(scores, bits[2], bits[3], count))
        if not all(image["has_masks"] for image in images):
            mask = []
        values = {}
        for name, classes in (("box", box), ("mask", mask)):
            values[f"{name}_ap"] = float(np.dstack(classes).ravel().mean()) if classes else None
            values[f"{name}_ap50"] = float(np.dstack(classes)[0].ravel().mean()) if classes else None
        if over_limit := sum(image["is_over_limit"] for image in images):
            _log.warning(
                "%s images have more objects%s than the %s detections that count, so no model can reach an "
                "AP of 1. Pass --max-detections to `segrecord score` to raise the limit.",
                f"{over_limit:,}",
                "" if self._federated else " of one class",
                f"{self._limit:,}",
            )
        return values

    def _outcomes(self, record: Record, detections: list[Detection]) -> list[tuple[float, ...]]:
        """For each detection of one class: its score, and its hit and ignore bits as a box and as a mask."""
        objects, size, label = record.objects, (record.height, record.width), detections[0].label
        indices = np.flatnonzero(objects.labels == label)
        crowd = objects.crowd[indices]
        box_ious = mask_ious = np.zeros((len(detections), len(indices)))
        iou: Any = coco_mask.iou
        if len(indices):
            box_ious = iou(
                np.array([detection.box for detection in detections], float), objects.boxes[indices], crowd
            )
        if len(indices) and all(detection.counts is not None for detection in detections):
            true = [rle.to_coco(objects.mask(index), *size) for index in indices]
            mask_ious = iou([detection.segmentation(*size) for detection in detections], true, crowd)
        columns: list[Any] = [[detection.score for detection in detections]]
        for ious in (box_ious, mask_ious):
            hits, ignored = _match(ious, crowd)
            if self._federated and label in record.non_exhaustive_labels:
                ignored = [_EVERY_THRESHOLD & ~bits for bits in hits]
            columns += [hits, ignored]
        return list(zip(*columns))


def _match(ious: np.ndarray, crowd: np.ndarray) -> tuple[list[int], list[int]]:
    """For each detection, the thresholds at which it hits an object, and those at which it hits a crowd.

    `ious` is [detections, objects], with the detections from the highest score down. Each takes the free
    object that it fits best. A crowd is the last resort, and takes any number of detections.
    """
    hits, in_crowd = [], []
    taken = [0] * len(crowd)
    for row in ious:
        reached = (1 << np.searchsorted(_THRESHOLDS, row, side="right")) - 1
        candidates = np.flatnonzero((reached > 0) & ~crowd)
        hit = 0
        for index in candidates[np.argsort(row[candidates], kind="stable")[::-1]].tolist():
            gained = int(reached[index]) & ~taken[index] & ~hit
            taken[index] |= gained
            hit |= gained
        hits.append(hit)
        in_crowd.append(int(reached[crowd].max(initial=0)) & ~hit)
    return hits, in_crowd


def _precisions(scores: np.ndarray, hits: np.ndarray, ignored: np.ndarray, objects: int) -> np.ndarray:
    """One class's precision at each threshold and recall. `hits` and `ignored` hold each detection's bits."""
    order = np.argsort(-scores, kind="stable")
    result = np.zeros((len(_THRESHOLDS), len(_RECALLS)))
    for bit in range(len(_THRESHOLDS)):
        counted = order[ignored[order] >> bit & 1 == 0]
        true_positives = np.cumsum(hits[counted] >> bit & 1)
        precision = np.append(true_positives / (np.arange(1, len(true_positives) + 1) + _EPSILON), 0)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        result[bit] = envelope[np.searchsorted(true_positives / objects, _RECALLS)]
    return result
