"""The shapes that labelling tools draw, and the objects that they make up."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from segrecord.core import rle
from segrecord.core.labels import without_background
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.formats.coco import check_in_pixels, filled, read_segmentation
from segrecord.sources.base import Draft, Request, check_edge_count

# The formats that are read instead, with a warning, where a dataset has their labels as well.
MASKS_AND_COCO = ("coco", "coco-panoptic", "cityscapes", "davis", "folders", "modelzoo")
UNNAMED = "object"  # the class of objects whose format gives them none
ALL_RECTANGLES = (
    "every shape is a rectangle, so every mask is just its box. This is a detection dataset: to train masks, "
    "draw polygons."
)


def lone_class(request: Request) -> str:
    """The class of objects that have none: the one name in `classes`, if the user gave one."""
    names = [name for name in without_background(request.options.classes or ()) if name != BACKGROUND]
    return names[0] if len(names) == 1 else UNNAMED


def label_of(name: str, labels: Mapping[str, int]) -> int:
    """A class's index. Raises `BadItem`."""
    if not name:
        raise BadItem(Kind.UNKNOWN_CLASS, "it has no class", remedy="Give it one, or remove it.")
    if name not in labels:
        raise BadItem(Kind.UNKNOWN_CLASS, f"its class '{name}' is not declared")
    return labels[name]


def numbers_of(values: Iterable[Any], height: int, width: int) -> list[float]:
    """Coordinates and lengths that are safe to draw with. Raises `BadItem`."""
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        raise BadItem(Kind.BAD_POLYGON, "one of its coordinates is missing or is not a number") from None
    for number in numbers:
        if not abs(number) <= 3 * max(height, width) + 360:
            value = "NaN" if math.isnan(number) else f"{number:g}"
            raise BadItem(Kind.BAD_POLYGON, f"it has the coordinate {value}, in a {width}x{height} image")
    return numbers


def as_coco_fills(name: str, label: int, segmentation: Any, size: tuple[int, int], report: Report) -> Draft:
    """An object from a polygon or an RLE, with the pixels that pycocotools gives it."""
    checked = read_segmentation(segmentation, *size, report)
    check_in_pixels(checked, *size)
    return Draft(name, label, filled([checked], *size)[0], overhangs=checked.overhangs)


def turned(offsets: np.ndarray, center: Sequence[float], radians: float) -> list[list[float]]:
    """The polygon whose points lie at these offsets from a center, turned clockwise about it."""
    cos, sin = math.cos(radians), math.sin(radians)
    return [(offsets @ np.array([[cos, sin], [-sin, cos]]) + center).ravel().tolist()]


def overhangs(points: np.ndarray, height: int, width: int) -> bool:
    return bool(points.min() < 0 or (points > (width, height)).any())


class Drawn:
    """One image's shapes so far, each with the group that it is a part of, or None."""

    def __init__(self) -> None:
        self._shapes: list[tuple[Draft, Hashable]] = []
        self._edges = 0

    def add(self, draft: Draft, group: Hashable = None) -> None:
        self._shapes.append((draft, group))
        self._edges += 0 if draft.edges is None else len(draft.edges)

    def check_limit(self) -> None:
        """Raise `BadItem` for the whole image once its masks are past the limit."""
        check_edge_count(self._edges)

    def objects(self, joined: bool = True) -> list[Draft]:
        """The shapes of one class and group make one object. Unless `joined`, every shape stays apart.

        A box that is grouped with other shapes is only their bounding box, and adds nothing.
        """
        outlined = {(draft.label, group) for draft, group in self._shapes if draft.edges is not None}
        parts: dict[Hashable, list[Draft]] = {}
        for number, (draft, group) in enumerate(self._shapes):
            if draft.edges is not None or group is None or (draft.label, group) not in outlined:
                alone = group is None or draft.edges is None or not joined
                parts.setdefault(number if alone else (draft.label, group), []).append(draft)
        return [drafts[0] if len(drafts) == 1 else _joined(drafts) for drafts in parts.values()]


def _joined(parts: list[Draft]) -> Draft:
    edges = rle.union(*(part.edges for part in parts if part.edges is not None))
    return replace(parts[0], edges=edges, overhangs=any(part.overhangs for part in parts))
