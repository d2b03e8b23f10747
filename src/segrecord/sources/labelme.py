"""The JSON files of labelme and X-AnyLabeling, one for each image.

    a.json      {"imagePath": "a.jpg", "shapes": [{"label": "cat", "shape_type": "polygon", "points": ...}]}
    a.jpg       It may be elsewhere in the dataset, or only in the JSON's `imageData`.

Shapes are drawn as labelme draws them: with Pillow, the outline included.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, Optional, Union

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from segrecord.core import rle
from segrecord.core.labels import IGNORE_NAME
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.coco import id_text, read_segmentation, refuse_fractions
from segrecord.formats.images import open_image
from segrecord.formats.text_files import peek, read_entry, read_item_json, top_level_keys
from segrecord.sources.annotation_files import Sidecars, by_split, holds_sidecars, root_of
from segrecord.sources.base import (
    Category,
    Draft,
    Embedded,
    Item,
    Labels,
    Listing,
    Request,
    Split,
    check_object_count,
)
from segrecord.sources.image_search import IMAGE_FOLDERS
from segrecord.sources.masks.class_tables import find_names
from segrecord.sources.shapes import ALL_RECTANGLES, MASKS_AND_COCO, Drawn, label_of, numbers_of, overhangs

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "a JSON file for each image, with `shapes` and `imagePath`"
YIELDS_TO = MASKS_AND_COCO

_USUAL_KEYS = {"shapes", "imagePath", "imageData", "imageHeight", "shape_type", "line_color"}
_NO_OBJECTS = (IGNORE_NAME, "_background_")
_NULL = msgspec.Raw(b"null")
_POLYGONS = ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral")
_NO_AREA = ("point", "points", "line", "linestrip", "cuboid")


class _LabelmeFile(msgspec.Struct):
    shapes: list[msgspec.Raw]
    imagePath: Optional[str] = None
    imageData: msgspec.Raw = _NULL
    imageHeight: Optional[int] = None
    imageWidth: Optional[int] = None


class _ShapeLabel(msgspec.Struct):
    """All that listing needs of a shape."""

    label: Union[str, int, None] = None
    shape_type: Optional[str] = None

    @property
    def name(self) -> str:
        return "" if self.label is None else str(self.label).strip()

    @property
    def kind(self) -> str:
        return self.shape_type or "polygon"


class _LabelmeShape(_ShapeLabel):
    points: list[tuple[Any, Any]] = msgspec.field(default_factory=list)
    group_id: Union[int, float, str, None] = None
    mask: msgspec.Raw = _NULL


@dataclass(frozen=True)
class _ImageData:
    """The copy of an image that labelme keeps in its JSON file."""

    container: Path
    size: int

    def read_bytes(self) -> bytes:
        return _decode_base64(read_item_json(self.container, _LabelmeFile).imageData, "its imageData")


def detect(path: Path) -> bool:
    return holds_sidecars(path, _fits)


def find_splits(request: Request) -> list[Split]:
    return [
        Split(split.name, split.origin, partial(_read, split, request)) for split in by_split(request, _fits)
    ]


def _fits(file: Path) -> bool:
    """Only the ends of a large file are seen, and a long `imageData` may hide `shapes` from them."""
    keys = top_level_keys(file)
    if keys & _USUAL_KEYS == {"shapes"}:  # Other programs use that word too, as for the shapes of tensors.
        return b'"shape_type"' in peek(file, 4096)
    return len(keys & _USUAL_KEYS) >= 2 and "category_id" not in keys


def _read(split: Sidecars, request: Request, report: Report) -> Listing:
    """The classes are known only once every file has been seen, so the items get their readers last."""
    used: set[str] = set()
    kinds: set[str] = set()
    listed: dict[Path, Item] = {}
    for file in split.files:
        key = split.key(file)
        with report.item(file, f"image {key}"):
            content = read_item_json(file, _LabelmeFile)
            for shape in _areas(content.shapes):
                used.add(shape.name)
                kinds.add(shape.kind)
            image = _image(file, content, split)
            name = image.name if isinstance(image, Path) else PureWindowsPath(content.imagePath or key).name
            size = (content.imageHeight or 0, content.imageWidth or 0)
            listed[file] = Item(key, image, name, None, size if min(size) > 0 else None)
    names = _class_names(used, [split.origin, root_of(request.path)], request.will_be_painted)
    labels = {name: label for label, name in enumerate(names)}
    items = [
        replace(item, labels=LabelmeLabels((file,), labels, request.will_be_painted))
        for file, item in listed.items()
    ]
    split.warn_of_unlabelled(items, report)
    if kinds == {"rectangle"}:
        report.warn(ALL_RECTANGLES)
    categories = [Category(name, used=name in used) for name in names]
    return Listing(categories, split.reject_false_matches(items, report))


def _areas(shapes: Sequence[msgspec.Raw]) -> Iterator[_ShapeLabel]:
    """The class and the type of each shape that has an area. Bad ones are reported when they are drawn."""
    for raw in shapes:
        try:
            shape = read_entry(raw, _ShapeLabel, refuse_repeats=False)
        except BadItem:
            continue
        if shape.kind not in _NO_AREA:
            yield shape


def _image(file: Path, content: _LabelmeFile, split: Sidecars) -> Path | Embedded:
    """An image file that surely is the one wins over `imageData`, which labelme may have compressed again."""
    stated = content.imagePath or ""
    named = split.named(file, stated)
    if named and named.stem == file.stem:
        return named
    namesake = split.namesake(file)
    if len(content.imageData) > len(b"null"):
        # A namesake of another type or in any other folder may be a mask or a preview.
        if namesake and namesake.name == PureWindowsPath(stated).name and _is_among_images(namesake, file):
            return namesake
        return _ImageData(file, len(content.imageData) * 3 // 4)
    if named and namesake and named != namesake:
        cause = f"its imagePath is {named}, but it is named after {namesake}"
        raise BadItem(Kind.AMBIGUOUS_FILE, cause, remedy="Correct its imagePath, or rename it.")
    return named or namesake or split.search(stated or file.stem)


def _is_among_images(image: Path, file: Path) -> bool:
    return image.parent == file.parent or image.parent.name.lower() in IMAGE_FOLDERS


def _class_names(used: set[str], folders: Sequence[Path], painted: bool) -> list[str]:
    """In the order of labels.txt, if there is one, and otherwise of the alphabet."""
    listed = find_names(*folders, *(folder.parent for folder in folders))
    names = dict.fromkeys([*listed.values(), *sorted(used)])
    return [name for name in names if name and (painted or name not in _NO_OBJECTS)]


def _decode_base64(raw: msgspec.Raw, what: str) -> bytes:
    """The bytes in a JSON string, which may be a data URL. Raises `BadItem`."""
    try:
        return base64.b64decode(msgspec.json.decode(raw, type=str).rpartition(",")[2])
    except (ValueError, msgspec.DecodeError):
        raise BadItem(Kind.BAD_ENTRY, f"{what} is not base64 text") from None


# Drawing the shapes


@dataclass(frozen=True)
class LabelmeLabels:
    files: Sequence[Path]
    labels: Mapping[str, int]  # by name
    layered: bool  # For a label map, where each shape covers those before it, whatever its group.

    def fingerprint(self) -> object:
        return self.labels, self.layered

    def read(self, height: int, width: int, report: Report) -> Labels:
        shapes = read_item_json(self.files[0], _LabelmeFile).shapes
        check_object_count(len(shapes))
        drawn = Drawn()
        for number, raw in enumerate(shapes, 1):
            name = f"shape {number}"
            with report.item("", name):
                shape = read_entry(raw, _LabelmeShape)
                if shape.kind in _NO_AREA:
                    raise BadItem(Kind.NOT_AN_AREA, f"it is of the type '{shape.kind}', which has no area")
                if shape.name in _NO_OBJECTS and not self.layered:
                    raise BadItem(Kind.NOT_AN_OBJECT, f"it is labelled {shape.name}")
                label = label_of(shape.name, self.labels)
                edges, clipped = _draw(shape, height, width, report)
                group = None if shape.group_id is None or shape.group_id == "" else id_text(shape.group_id)
                drawn.add(Draft(name, label, edges, overhangs=clipped), group)
            drawn.check_limit()
        return Labels(drawn.objects(joined=not self.layered), layered=self.layered)


def _draw(shape: _LabelmeShape, height: int, width: int, report: Report) -> tuple[np.ndarray, bool]:
    """A shape's mask, and whether the shape leaves the image."""
    if shape.kind in _POLYGONS and not (shape.kind == "rectangle" and len(shape.points) == 2):
        flat = [number for point in shape.points for number in point]
        polygons = read_segmentation([flat], height, width, report).polygons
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
        points = np.reshape(numbers_of(shape.points[0] + shape.points[1], height, width), (2, 2))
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
        patch = np.asarray(open_image(_decode_base64(mask, "its mask")))
    except ValueError as error:
        raise BadItem(Kind.BAD_LABEL, f"its mask cannot be read: {error}") from None
    patch = patch[..., :3].any(axis=2) if patch.ndim == 3 else patch
    spanned = (corners[1] - corners[0] + 1)[::-1]
    if np.abs(spanned - patch.shape).max() > 1:
        sizes = f"{patch.shape[1]}x{patch.shape[0]}, but its points span {spanned[1]:g}x{spanned[0]:g}"
        raise BadItem(Kind.WRONG_SIZE, f"its mask is {sizes}", remedy="Draw it again.")
    left, top = corners[0].astype(int).tolist()
    return rle.from_patch(patch, left, top, height, width)
