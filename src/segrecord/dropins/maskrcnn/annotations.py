"""Annotations as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from segrecord.conversion import images, labels
from segrecord.conversion.classes import Relabelling
from segrecord.core import rle
from segrecord.core.errors import DataError, UsageError
from segrecord.core.problems import Report, describe, errors_in
from segrecord.dropins.maskrcnn import coco
from segrecord.formats.modelzoo import PLACEHOLDER
from segrecord.sources.base import Item
from segrecord.sources.coco.objects import CocoLabels

Arrays = dict[str, np.ndarray]

_EXAMPLES = 20


def bbox_overlaps(bboxes1: np.ndarray, bboxes2: np.ndarray, mode: str = "iou") -> np.ndarray:
    """float32 [N, K]: each pair's intersection over its union ("iou"), or over the first box ("iof").

    A box includes its last row and column of pixels, as in ModelZoo's network.
    """
    if mode not in ("iou", "iof"):
        raise UsageError(f"mode must be 'iou' or 'iof', not {mode!r}.")
    if not len(bboxes1) or not len(bboxes2):
        return np.zeros((len(bboxes1), len(bboxes2)), np.float32)
    first, second = bboxes1.astype(np.float32)[:, None, :4], bboxes2.astype(np.float32)[None, :, :4]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2]) + 1
    shared = sides.clip(0).prod(axis=2)
    own, other = ((boxes[..., 2:] - boxes[..., :2] + 1).prod(axis=2) for boxes in (first, second))
    return shared / (own + other - shared if mode == "iou" else own)


def annToMask(ann: Mapping[str, Any], height: int, width: int) -> np.ndarray:
    """uint8 [H, W], from polygons or either kind of RLE."""
    segmentation = ann["segmentation"]
    if isinstance(segmentation, Mapping) and isinstance(segmentation.get("counts"), bytes):
        segmentation = {**segmentation, "counts": segmentation["counts"].decode("latin-1")}
    entry = {"id": ann.get("id"), "category_id": 0, "segmentation": segmentation}
    text = msgspec.json.encode(entry, enc_hook=lambda array: array.tolist())
    report = Report()
    drafts = CocoLabels(Path("annToMask"), {"0": 0}, [msgspec.Raw(text)]).read(height, width, report).objects
    _refuse_errors(report)
    edges = rle.union() if drafts[0].edges is None else drafts[0].edges
    return rle.to_mask(edges, height, width).view(np.uint8)


def create_coco_label(
    is_training: bool, *, config: Any = None
) -> tuple[list[str], Arrays, dict[str, bytes], Arrays]:
    """The images' paths, and by path: annotations [N, 6], the masks' bytes and the masks' shape.

    This holds every dense mask in memory. `data_to_mindrecord_byte_image` does not use it.
    """
    split, classes = coco.list_split(config, is_training)
    report = Report(list(split.problems))
    files, annotations, masks, shapes = [], {}, {}, {}
    for item in split.listing.items:
        with report.item(split.origin, f"image {item.key}"):
            file = str(item.image)
            annotations[file], dense = np.array(PLACEHOLDER), np.zeros((1, 1, 1), bool)
            if is_training:
                annotations[file], dense = _objects(item, classes.relabelling, report)
            files.append(file)
            masks[file], shapes[file] = dense.tobytes(), np.array(dense.shape, np.int32)
    _refuse_errors(report)
    return files, annotations, masks, shapes


def _objects(item: Item, classes: Relabelling, report: Report) -> tuple[np.ndarray, np.ndarray]:
    size = item.size
    if size is None:
        checked = images.read_image(item, coco.OPTIONS, report)
        size = checked.height, checked.width
    drafts = item.labels.read(*size, report).objects if item.labels else ()
    objects = labels.check_objects(drafts, size, classes, False, report)
    masks = [rle.to_mask(objects.mask(index), *size) for index in range(len(objects))]
    annotations = np.column_stack([objects.corners(), objects.labels, objects.crowd])
    return annotations, np.array(masks, bool).reshape(-1, *size)


def _refuse_errors(report: Report) -> None:
    errors = errors_in(report.problems)
    if errors:
        raise DataError(describe(errors, _EXAMPLES))
