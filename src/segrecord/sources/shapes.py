"""The shapes that labelling tools draw, and the objects that they make up."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from segrecord.core import rle
from segrecord.core.labels import without_background
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import BACKGROUND
from segrecord.formats import coco
from segrecord.formats.text_files import read_entry
from segrecord.sources.base import Category, Draft, Labels, Request, check_edge_count, check_object_count

# The formats that are read instead where a dataset has their labels as well.
MASKS_AND_COCO = ("coco", "coco-panoptic", "cityscapes", "davis", "folders", "modelzoo")
UNNAMED = "object"  # the class of objects whose format gives them none
HOLE = -1  # Among instances, the label of a shape that is cut out of those beneath it.
THIN_LINE = 3  # pixels, about as CVAT and VIA show lines


class Shape(NamedTuple):
    draft: Draft
    label: str
    group: Hashable = None  # The shapes of one class and group are one object.
    layer: float = 0  # A shape covers those of lower layers, and the earlier ones of its own.
    is_box: bool = False  # It may be only the bounding box of other shapes.


class Canvas(NamedTuple):
    """Draws one image's shapes, as drafts with no name or label yet. Raises `BadItem`."""

    height: int
    width: int
    report: Report

    def numbers(self, *values: Any) -> list[float]:
        """Coordinates and lengths that are safe to draw with."""
        try:
            numbers = list(map(float, values))
        except (TypeError, ValueError, OverflowError):
            raise BadItem(Kind.BAD_POLYGON, "a coordinate is missing or is not a number") from None
        for number in numbers:
            if not abs(number) <= 3 * max(self[:2]) + 360:
                cause = f"it has the coordinate {number:g}, in a {self.width}x{self.height} image"
                raise BadItem(Kind.BAD_POLYGON, cause.replace("nan", "NaN"))
        return numbers

    def fields(self, shape: Mapping[str, Any], *keys: str) -> list[float]:
        return self.numbers(*map(shape.get, keys))

    def filled(self, segmentation: Any) -> Draft:
        """Polygons or an RLE, with the pixels that pycocotools gives them."""
        checked = coco.read_segmentation(segmentation, *self)
        coco.check_in_pixels(checked, *self[:2])
        return Draft("", 0, coco.filled([checked], *self[:2])[0], overhangs=checked.overhangs)

    def outlined(self, numbers: list[Any], line: int = 0) -> Draft:
        """A polygon through x, y, x, y, ..., or a line that is `line` pixels wide, as Pillow draws it."""
        spare = numbers[2:] if line and len(numbers) == 4 else []  # Only a polygon needs three points.
        for checked in coco.read_segmentation([numbers + spare], *self).polygons or ():
            points = np.reshape(checked[: len(numbers)], (-1, 2))
            return self.drawn("line" if line else "polygon", points, line)
        return Draft("", 0, rle.union())

    def drawn(self, method: str, points: np.ndarray, line: int = 0) -> Draft:
        """By a method of `ImageDraw`, on the shape's own rows. Shifting columns would change its rounding."""
        coco.refuse_fractions([points.ravel().tolist()], *self[:2])
        size = self.width, self.height
        left, top = (points.min(axis=0).astype(int) - 1 - line).clip(0, size).tolist()
        right, bottom = (points.max(axis=0).astype(int) + 2 + line).clip(1, size).tolist()
        band = Image.new("L", (right, max(bottom - top, 1)))
        style = {"width": line} if line else {"outline": 1}
        getattr(ImageDraw.Draw(band), method)((points - (0, top)).ravel().tolist(), fill=1, **style)
        draft = self.pasted(np.asarray(band)[:, left:], left, top)
        return replace(draft, overhangs=bool(points.min() < 0 or (points > size).any()))

    def pasted(self, patch: np.ndarray, left: int, top: int) -> Draft:
        outside = min(left, top, self.width - left - patch.shape[1], self.height - top - len(patch)) < 0
        return Draft("", 0, rle.from_patch(patch, left, top, *self[:2]), overhangs=outside)


@dataclass(frozen=True)
class ShapeLabels:
    """Reads one image's shapes. A format's subclass says how to `draw` one."""

    labels: Mapping[str, int]  # by name
    layered: bool = False  # For a label map, where shapes stay apart and are painted in order.
    entries: Sequence[Any] = ()  # each shape's JSON, unless the image has a file of its own
    files: Sequence[Path] = ()

    noun: ClassVar[str] = "shape"

    def fingerprint(self) -> object:
        return b"".join(self.entries), self.labels, self.layered

    def read_entries(self) -> Sequence[Any]:
        return self.entries

    def name_of(self, entry: Any, number: int) -> str:
        """What to call a shape in a message."""
        return f"{self.noun} {number}"

    def draw(self, entry: Any, canvas: Canvas) -> Shape:
        raise NotImplementedError

    def without_boxes(self, shapes: list[Shape], width: int) -> list[Shape]:
        """A box that is grouped with other shapes is only their bounding box."""
        outlined = {(it.label, it.group) for it in shapes if it.group is not None and not it.is_box}
        return [it for it in shapes if not (it.is_box and (it.label, it.group) in outlined)]

    def read(self, height: int, width: int, report: Report) -> Labels:
        entries, shapes, edges = self.read_entries(), [], 0
        check_object_count(len(entries))
        for number, entry in enumerate(entries, 1):
            name = self.name_of(entry, number)
            with report.item("", name):
                coco.check_number_count(entry)
                shape = self.draw(entry, Canvas(height, width, report))
                if shape.label not in self.labels:
                    cause = f"its class '{shape.label}' is not declared" if shape.label else "it has no class"
                    raise BadItem(Kind.UNKNOWN_CLASS, cause)
                draft = replace(shape.draft, name=name, label=self.labels[shape.label])
                shapes.append(shape._replace(draft=draft))
                edges += 0 if draft.edges is None else len(draft.edges)
            check_edge_count(edges)
        shapes = self.without_boxes(shapes, width)
        if self.layered:
            return Labels([shape.draft for shape in sorted(shapes, key=lambda it: it.layer)], layered=True)
        if any(shape.draft.label == HOLE for shape in shapes):
            shapes = _with_holes_cut(shapes, height, width)
        parts = defaultdict(list)
        for draft, label, group, *_ in shapes:
            alone = group in (None, "") or draft.edges is None
            parts[id(draft) if alone else (label, draft.crowd, group)].append(draft)
        return Labels([drafts[0] if len(drafts) == 1 else _joined(drafts) for drafts in parts.values()])


def _with_holes_cut(shapes: list[Shape], height: int, width: int) -> list[Shape]:
    holes = np.zeros(height * width, bool)
    for number, shape in sorted(enumerate(shapes), key=lambda pair: pair[1].layer)[::-1]:
        draft, edges = shape.draft, shape.draft.edges
        if draft.box:
            edges = Canvas(height, width, Report()).filled(turned_box(draft.box)).edges
        if edges is not None and len(edges):
            first, last = int(edges[0]), int(edges[-1])
            mask, cut = rle.to_mask(edges - first, 1, last - first)[0], holes[first:last]
            if draft.label == HOLE:
                cut |= mask
            elif (mask & cut).any():
                draft = replace(draft, edges=rle.from_mask(mask & ~cut) + first, box=None)
                shapes[number] = shape._replace(draft=draft)
    return [shape for shape in shapes if shape.draft.label != HOLE]


def _joined(parts: list[Draft]) -> Draft:
    edges = rle.union(*(part.edges for part in parts if part.edges is not None))
    return replace(parts[0], edges=edges, overhangs=any(part.overhangs for part in parts))


def good_entries(entries: Sequence[Any], type: Any) -> Iterator[Any]:
    """For listing the classes. Bad entries are reported when they are drawn."""
    check_object_count(len(entries))
    for entry in entries:
        with suppress(BadItem):
            coco.check_number_count(entry)
            yield read_entry(entry, type, refuse_repeats=False)


def class_table(
    names: Iterable[str], used: set[str], holes: Sequence[str] = ()
) -> tuple[list[Category], dict[str, int]]:
    """The categories in this order, and each name's label."""
    kept = [name for name in dict.fromkeys(names) if name and name not in holes]
    labels = dict.fromkeys(holes, HOLE) | {name: label for label, name in enumerate(kept)}
    return [Category(name, used=name in used) for name in kept], labels


def lone_class(request: Request) -> str:
    """The class of objects that have none: the one name in `classes`, if the user gave one."""
    names = [name for name in without_background(request.options.classes or ()) if name != BACKGROUND]
    return names[0] if len(names) == 1 else UNNAMED


def turned(offsets: np.ndarray, center: Any, radians: float) -> list[list[float]]:
    """The polygon whose points lie at these offsets from a center, turned clockwise about it."""
    cos, sin = math.cos(radians), math.sin(radians)
    return [(offsets @ np.array([[cos, sin], [-sin, cos]]) + center).ravel().tolist()]


def turned_box(box: Sequence[float], degrees: float = 0) -> list[list[float]]:
    half = np.divide(box[2:], 2)
    return turned(half * [[-1, -1], [1, -1], [1, 1], [-1, 1]], half + box[:2], math.radians(degrees))
