"""CVAT's shapes, drawn as CVAT draws them for its exports: with pycocotools, and ellipses with OpenCV."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from segrecord.core import rle
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.sources.base import Draft, Labels, check_object_count
from segrecord.sources.shapes import Drawn, as_coco_fills, label_of, numbers_of, overhangs, turned

Shape = Mapping[str, str]
Size = tuple[int, int]

_NO_AREA = ("points", "polyline", "cuboid", "skeleton")


@dataclass(frozen=True)
class CvatLabels:
    shapes: Sequence[bytes]  # see `Frame.shapes`
    labels: Mapping[str, int]  # by name
    layered: bool  # For a label map, where a shape covers those of a lower z_order, whatever its group.
    files: Sequence[Path] = ()

    def fingerprint(self) -> object:
        return b"".join(self.shapes), self.labels, self.layered

    def read(self, height: int, width: int, report: Report) -> Labels:
        check_object_count(len(self.shapes))
        shapes = list(enumerate(map(msgspec.json.decode, self.shapes), 1))
        if self.layered:
            shapes.sort(key=lambda pair: _z_order(pair[1]))
        drawn = Drawn()
        for number, shape in shapes:
            name = f"shape {number}"
            with report.item("", name):
                if shape["tag"] in _NO_AREA:
                    raise BadItem(Kind.NOT_AN_AREA, f"it is of the type '{shape['tag']}', which has no area")
                draft = _draw(name, label_of(shape["label"], self.labels), shape, (height, width), report)
                group = shape.get("group_id", "")
                drawn.add(draft, None if group in ("", "0") else group)
            drawn.check_limit()
        return Labels(drawn.objects(joined=not self.layered), layered=self.layered)


def _z_order(shape: Shape) -> int:
    try:
        return int(float(shape.get("z_order") or 0))
    except (ValueError, OverflowError):
        raise BadItem(Kind.BAD_ENTRY, f"a shape's z_order is '{shape['z_order']}'") from None


def _draw(name: str, label: int, shape: Shape, size: Size, report: Report) -> Draft:
    def numbers(*keys: str) -> list[float]:
        return numbers_of(map(shape.get, keys), *size)

    (degrees,) = numbers_of([shape.get("rotation") or 0], *size)
    if shape["tag"] == "polygon":
        points = shape.get("points", "").replace(";", " ").replace(",", " ").split()
        return as_coco_fills(name, label, [points], size, report)
    if shape["tag"] == "box":
        x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
        if not degrees:
            return Draft(name, label, None, (min(x0, x1), min(y0, y1), abs(x1 - x0), abs(y1 - y0)))
        offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * ((x1 - x0) / 2, (y1 - y0) / 2)
        polygon = turned(offsets, ((x0 + x1) / 2, (y0 + y1) / 2), math.radians(degrees))
        return as_coco_fills(name, label, polygon, size, report)
    if shape["tag"] == "ellipse":
        return Draft(name, label, _ellipse(numbers("cx", "cy", "rx", "ry"), degrees, *size))
    if shape["tag"] == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        edges = rle.from_patch(_patch(shape.get("rle", ""), height, width), left, top, *size)
        return Draft(
            name,
            label,
            edges,
            overhangs=overhangs(np.array([[left, top], [left + width, top + height]]), *size),
        )
    raise BadItem(Kind.BAD_ENTRY, f"its type, '{shape['tag']}', is unknown")


def _ellipse(numbers: Sequence[float], degrees: float, height: int, width: int) -> np.ndarray:
    import cv2

    x, y, across, down = map(round, numbers)
    reach = max(abs(across), abs(down)) + 2
    left, top = max(x - reach, 0), max(y - reach, 0)
    patch = np.zeros((max(min(y + reach, height) - top, 0), max(min(x + reach, width) - left, 0)), np.uint8)
    if patch.size:
        cv2.ellipse(patch, (x - left, y - top), (abs(across), abs(down)), degrees, 0, 360, 1, cv2.FILLED)
    return rle.from_patch(patch, left, top, height, width)


def _patch(text: str, height: int, width: int) -> np.ndarray:
    """A brush mask's run lengths go along the rows of its own box, and start with the background."""
    try:
        counts = np.array(text.replace(",", " ").split(), np.int32)
    except (ValueError, OverflowError):
        counts = np.array([-1])
    if (counts < 0).any():
        raise BadItem(Kind.BAD_RLE, "its RLE is wrong: its counts are not all whole numbers from 0 up")
    total = int(counts.sum(dtype=np.int64))
    if min(height, width) < 0 or total != height * width or total > MAX_PIXELS:
        cause = f"its RLE is wrong: its runs add up to {total:,} pixels, in a box of {width}x{height}"
        raise BadItem(Kind.BAD_RLE, cause)
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(height, width)
