"""Mask AP by Cityscapes' rules. The tests hold it to the instance-level evaluator of cityscapesscripts.

It differs from COCO's in five ways:

1. An object of under 100 pixels need not be found.
2. A detection is excused by its share on void, on groups of its class and on small objects together.
3. An IoU must exceed the threshold, and not only reach it.
4. Any number of detections count.
5. The curve is integrated as it is, and equal scores make one point of it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from segrecord.core import rle
from segrecord.core.record import Objects, Record
from segrecord.evaluation.predictions import Detection

_MIN_PIXELS = 100
_THRESHOLDS = np.arange(0.5, 1.0, 0.05)  # These round otherwise than COCO's, which decides exact ties.
_BITS = 1 << np.arange(len(_THRESHOLDS))


def to_find(objects: Objects) -> np.ndarray:
    """Whether each object counts as missed if no detection matches it. Its area is that of its mask."""
    return ~objects.crowd & (objects.areas >= _MIN_PIXELS)


def match(record: Record, detections: list[Detection]) -> tuple[list[int], list[int]]:
    """For each detection, a bit for each threshold at which it is a hit, and for each at which it is excused.

    The detections have one class, and go from the highest score down. The objects do not overlap, so a
    detection has an IoU of over 0.5 with one of them at most.
    """
    objects, size = record.objects, (record.height, record.width)
    indices = np.flatnonzero(objects.labels == detections[0].label)
    masks: Any = [detection.segmentation(*size) for detection in detections]
    regions: Any = [rle.to_coco(edges, *size) for edges in (record.void, *map(objects.mask, indices))]
    areas = np.array([[coco_mask.area(mask)] for mask in masks], float)
    # With a crowd, pycocotools divides the intersection by the detection's area.
    shared = np.rint(coco_mask.iou(masks, regions, [True] * len(regions)) * areas)
    on_void, shared, true_areas = shared[:, 0], shared[:, 1:], objects.areas[indices]
    # The official evaluator counts the pixels of a small group twice: as a group's, and as a small object's.
    weights = objects.crowd[indices].astype(int) + (true_areas < _MIN_PIXELS)
    excused_shares = (on_void + shared @ weights) / np.maximum(areas[:, 0], 1)
    ious = shared / (true_areas + areas - shared)
    wanted, taken = to_find(objects)[indices], np.zeros(len(indices), int)
    hits, excused = [], []
    for row, share, area in zip(ious, excused_shares, areas[:, 0]):
        matched, hit, spared = _exceeded(row.max(initial=0)), 0, _exceeded(share if area else 1)
        if matched and wanted[(best := row.argmax())]:
            hit, spared = matched & ~int(taken[best]), spared & ~matched
            taken[best] |= matched
        else:
            spared |= matched
        hits.append(hit)
        excused.append(spared)
    return hits, excused


def average_precisions(scores: np.ndarray, hits: np.ndarray, excused: np.ndarray, objects: int) -> np.ndarray:
    """One class's AP at each threshold, as a column. `hits` and `excused` hold each detection's bits."""
    order = np.argsort(-scores, kind="stable")
    result = []
    for bit in _BITS:
        counted = order[excused[order] & bit == 0]
        ends = np.flatnonzero(np.diff(scores[counted], append=-np.inf))  # the last detection of each score
        true_positives = np.cumsum(hits[counted] & bit > 0)[ends]
        precision, recall = np.append(1, true_positives / (ends + 1)), np.append(0, true_positives / objects)
        result.append([np.diff(recall) @ (precision[1:] + precision[:-1]) / 2])
    return np.array(result)


def _exceeded(value: float) -> int:
    return int(_BITS[value > _THRESHOLDS].sum())
