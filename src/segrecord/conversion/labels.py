"""Checking and repairing labels: the same rules for every source."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from segrecord.conversion.classes import LEFT_OUT, UNKNOWN, Relabelling
from segrecord.core import rle
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import Objects
from segrecord.core.tasks import Task
from segrecord.sources.base import Draft, check_edge_count, check_object_count

Box = tuple[float, float, float, float]

_ROUNDING = 0.02  # Tools round x and width apart, so a box may end this far past the image and be right.


def check_objects(
    drafts: Sequence[Draft], size: tuple[int, int], classes: Relabelling, clear_crowd: bool, report: Report
) -> Objects:
    """The objects that can be used, with what their source left out derived from the mask."""
    check_object_count(len(drafts))
    kept = []
    edge_count = 0
    for draft in drafts:
        label = classes.labels[draft.label]
        if label == LEFT_OUT:
            continue
        with report.item("", draft.name):
            if label == UNKNOWN:
                raise classes.unknown(draft.label)
            box, edges = _shape(draft, *size, report)
            area = draft.area if draft.area and 0 < draft.area < math.inf else rle.area(edges)
            kept.append((box, label, draft.crowd and not clear_crowd, area, edges))
            edge_count += len(edges)
        check_edge_count(edge_count)
    return Objects.of(*zip(*kept))


def _shape(draft: Draft, height: int, width: int, report: Report) -> tuple[Box, np.ndarray]:
    """A box and a mask that both have area and lie inside the image."""
    box, edges = draft.box, draft.edges
    clipped = draft.overhangs
    if box is not None:
        reach = 10 * max(height, width) + 100
        if not all(abs(number) <= reach for number in box):
            raise BadItem(
                Kind.BAD_BOX, f"its bbox is {list(box)}, in a {width}x{height} image".replace("nan", "NaN")
            )
        x, y, w, h = box
        if min(x, y) < 0 or max(x + w - width, y + h - height) > _ROUNDING:
            left, top = max(x, 0), max(y, 0)
            box, clipped = (left, top, min(x + w, width) - left, min(y + h, height) - top), True
        if box[2] <= 0 or box[3] <= 0:
            raise BadItem(Kind.EMPTY_OBJECT, f"its box {[x, y, w, h]} has no area inside the image")
        if edges is None:
            x, y, w, h = box
            left, top, right, bottom = (math.floor(side + 0.5) for side in (x, y, x + w, y + h))
            edges = rle.from_box(left, top, right, bottom, width)
            if len(edges):
                report.add(Kind.BOX_AS_MASK, "it has a box and no segmentation")
    if edges is None or not len(edges):
        raise BadItem(Kind.EMPTY_OBJECT, "its mask is empty")
    left, top, right, bottom = rle.bounds(edges, width)
    tight = (left, top, right - left, bottom - top)
    if box is None:
        box = tight
    elif _sticks_out(tight, box):
        stated = [round(side, 1) for side in draft.box or box]
        report.add(Kind.STRAY_BOX, f"its bbox is {stated}, but its mask covers {list(tight)}")
    if clipped:
        report.add(Kind.CLIPPED, f"it reaches outside the {width}x{height} image")
    return box, edges


def _sticks_out(tight: Box, box: Box) -> bool:
    """Whether a mask leaves its box by more than loose drawing explains. A box may well be the larger."""
    for axis in (0, 1):
        start, length = tight[axis], tight[axis + 2]
        outside = max(box[axis] - start, start + length - box[axis] - box[axis + 2])
        if outside > 2 + length / 4:
            return True
    return False


def check_label_map(
    label_map: np.ndarray, size: tuple[int, int], task: Task, classes: Relabelling
) -> tuple[np.ndarray, dict[int, int]]:
    """The map in the records' class numbers, and the pixels of each class."""
    if label_map.shape != size:
        found = "x".join(map(str, label_map.shape[::-1]))
        raise BadItem(Kind.WRONG_SIZE, f"the label map is {found}, but the image is {size[1]}x{size[0]}")
    divisor = classes.divisor or 1
    semantic = label_map // divisor if divisor > 1 else label_map
    pixels = _count(semantic)
    if task.has_tracks:  # Its values are object ids, not classes.
        return label_map, pixels
    targets = {value: classes.of_pixel(value) for value in pixels}
    if any(value != target for value, target in targets.items()):
        table = np.zeros(max(targets) + 1, np.int32)
        table[list(targets)] = list(targets.values())
        relabelled = table[semantic]
        instances = np.where(relabelled == classes.ignore, 0, label_map % divisor) if divisor > 1 else 0
        label_map = relabelled * divisor + instances
        pixels = _count(relabelled)
    return label_map, pixels


def _count(values: np.ndarray) -> dict[int, int]:
    """Label maps are mostly long runs, so counting runs is several times faster than counting pixels."""
    flat = values.ravel()
    starts = np.concatenate(([0], np.flatnonzero(flat[1:] != flat[:-1]) + 1))
    found, which = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(which, np.diff(starts, append=len(flat)))
    return {int(value): int(count) for value, count in zip(found, counts)}
