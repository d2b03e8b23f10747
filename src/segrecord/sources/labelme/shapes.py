"""labelme's shapes, drawn as labelme draws them: with Pillow, the outline included."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional, Union

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from segrecord.core import rle
from segrecord.core.labels import IGNORE_NAME
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.coco import read_shape, refuse_fractions, same_id
from segrecord.formats.images import open_image
from segrecord.formats.text_files import entry, read_item_json
from segrecord.sources.base import Draft, Labels, check_object_count
from segrecord.sources.shapes import Drawn, label_of, numbers_of, overhangs

NO_OBJECTS = (IGNORE_NAME, "_background_")

_NULL = msgspec.Raw(b"null")
_POLYGONS = ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral")
_NO_AREA = ("point", "points", "line", "linestrip", "cuboid")


class File(msgspec.Struct):
    shapes: list[msgspec.Raw]
    imagePath: Optional[str] = None
    imageData: msgspec.Raw = _NULL
    imageHeight: Optional[int] = None
    imageWidth: Optional[int] = None


class _Summary(msgspec.Struct):
    label: Union[str, int, None] = None
    shape_type: Optional[str] = None

    @property
    def name(self) -> str:
        return "" if self.label is None else str(self.label).strip()

    @property
    def kind(self) -> str:
        return self.shape_type or "polygon"


class _Shape(_Summary):
    points: list[tuple[Any, Any]] = msgspec.field(default_factory=list)
    group_id: Union[int, float, str, None] = None
    mask: msgspec.Raw = _NULL


@dataclass(frozen=True)
class LabelmeLabels:
    files: Sequence[Path]
    labels: Mapping[str, int]  # by name
    layered: bool  # For a label map, where each shape covers those before it, whatever its group.

    def fingerprint(self) -> object:
        return self.labels, self.layered

    def read(self, height: int, width: int, report: Report) -> Labels:
        shapes = read_item_json(self.files[0], File).shapes
        check_object_count(len(shapes))
        drawn = Drawn()
        for number, raw in enumerate(shapes, 1):
            name = f"shape {number}"
            with report.item("", name):
                shape = entry(raw, _Shape)
                if shape.kind in _NO_AREA:
                    raise BadItem(Kind.NOT_AN_AREA, f"it is of the type '{shape.kind}', which has no area")
                if shape.name in NO_OBJECTS and not self.layered:
                    raise BadItem(Kind.NOT_AN_OBJECT, f"it is labelled {shape.name}")
                label = label_of(shape.name, self.labels)
                edges, clipped = _draw(shape, height, width, report)
                group = None if shape.group_id is None or shape.group_id == "" else same_id(shape.group_id)
                drawn.add(Draft(name, label, edges, overhangs=clipped), group)
            drawn.check_limit()
        return Labels(drawn.objects(joined=not self.layered), layered=self.layered)


def summaries(shapes: Sequence[msgspec.Raw]) -> Iterator[tuple[str, str]]:
    """The class and the type of each shape that has an area. Bad ones are reported when they are drawn."""
    for raw in shapes:
        try:
            shape = entry(raw, _Summary, repeats=True)
        except BadItem:
            continue
        if shape.kind not in _NO_AREA:
            yield shape.name, shape.kind


def decode_base64(raw: msgspec.Raw, what: str) -> bytes:
    """The bytes in a JSON string, which may be a data URL. Raises `BadItem`."""
    try:
        return base64.b64decode(msgspec.json.decode(raw, type=str).rpartition(",")[2])
    except (ValueError, msgspec.DecodeError):
        raise BadItem(Kind.BAD_ENTRY, f"{what} is not base64 text") from None


def _draw(shape: _Shape, height: int, width: int, report: Report) -> tuple[np.ndarray, bool]:
    """A shape's mask, and whether the shape leaves the image."""
    if shape.kind in _POLYGONS and not (shape.kind == "rectangle" and len(shape.points) == 2):
        polygons = read_shape(
            [[number for point in shape.points for number in point]], height, width, report
        ).polygons
        if not polygons:
            return rle.union(), False
        method, points = "polygon", np.reshape(polygons[0], (-1, 2))
    elif shape.kind not in ("rectangle", "circle", "mask"):
        raise BadItem(Kind.BAD_ENTRY, f"its shape_type '{shape.kind}' is unknown")
    elif len(shape.points) != 2:
        raise BadItem(
            Kind.BAD_POLYGON, f"a {shape.kind} has two points, and this one has {len(shape.points)}"
        )
    else:
        points = np.reshape(numbers_of((*shape.points[0], *shape.points[1]), height, width), (2, 2))
        if shape.kind == "circle":
            radius = math.dist(*points)
            method, points = "ellipse", np.array([points[0] - radius, points[0] + radius])
        else:
            method, points = "rectangle", np.sort(points, axis=0)
    if shape.kind == "mask":
        return _pasted(shape.mask, points, height, width), overhangs(points, height, width)
    refuse_fractions([points.ravel().tolist()], height, width)
    return _filled(method, points, height, width), overhangs(points, height, width)


def _filled(method: str, points: np.ndarray, height: int, width: int) -> np.ndarray:
    """Only the shape's own rows are drawn. Shifting its columns too would change Pillow's rounding."""
    left, top = np.maximum(points.min(axis=0).astype(int) - 1, 0).tolist()
    right, bottom = np.minimum(points.max(axis=0).astype(int) + 2, (width, height)).tolist()
    if right <= left or bottom <= top:
        return rle.union()
    band = Image.new("L", (right, bottom - top))
    getattr(ImageDraw.Draw(band), method)((points - (0, top)).ravel().tolist(), outline=1, fill=1)
    return rle.from_patch(np.asarray(band)[:, left:], left, top, height, width)


def _pasted(mask: msgspec.Raw, corners: np.ndarray, height: int, width: int) -> np.ndarray:
    """A mask is a PNG of the pixels between its two corners."""
    try:
        patch = np.asarray(open_image(decode_base64(mask, "its mask")))
    except ValueError as error:
        raise BadItem(Kind.BAD_LABEL, f"its mask cannot be read: {error}") from None
    patch = patch[..., :3].any(axis=2) if patch.ndim == 3 else patch
    spanned = (corners[1] - corners[0] + 1)[::-1]
    if np.abs(spanned - patch.shape).max() > 1:
        sizes = f"{patch.shape[1]}x{patch.shape[0]}, but its points span {spanned[1]:g}x{spanned[0]:g}"
        raise BadItem(Kind.WRONG_SIZE, f"its mask is {sizes}", remedy="Draw it again.")
    left, top = corners[0].astype(int).tolist()
    return rle.from_patch(patch, left, top, height, width)
