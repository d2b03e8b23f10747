"""COCO's JSON: ids, segmentations, and the entries of its tables."""

from __future__ import annotations

import itertools
import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Union

import numpy as np
from pycocotools import mask as coco_mask

from segrecord.core import rle
from segrecord.core.labels import LabelSpace
from segrecord.core.limits import MAX_NUMBERS, MAX_OUTLINE, MAX_PARTS, MAX_VERTICES
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import Record

Id = Union[int, float, str]

Entry = dict[str, Any]


def same_id(value: Id) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


class Shape(NamedTuple):
    """A checked segmentation. Polygons are left for `filled`, which is quicker with many at once."""

    edges: np.ndarray | None = None
    polygons: Sequence[list[float]] | None = None
    outline: float = 0.0  # about the pixels along it
    overhangs: bool = False  # it leaves the image


def filled(shapes: Sequence[Shape], height: int, width: int) -> list[np.ndarray | None]:
    """Each shape's edges, or None where there is no segmentation."""
    polygons = [polygon for shape in shapes for polygon in shape.polygons or ()]
    rles: Any = coco_mask.frPyObjects(polygons, height, width) if polygons else []
    parts = iter(rle.from_pycocotools([each["counts"] for each in rles], height, width))
    # Parts are joined here because pycocotools' `merge` takes four bytes for each pixel of the image.
    return [
        shape.edges if shape.polygons is None else rle.union(*itertools.islice(parts, len(shape.polygons)))
        for shape in shapes
    ]


def read_shape(segmentation: Any, height: int, width: int, report: Report, fractions: bool = False) -> Shape:
    """Raises `BadItem`. With `fractions`, polygons are given as fractions of the image's size."""
    if segmentation in (None, [], [[]], {}, ""):
        return Shape()
    nested = isinstance(segmentation, list) and isinstance(segmentation[0], (list, dict))
    parts = segmentation if nested else [segmentation]
    if len(parts) > MAX_PARTS:
        raise BadItem(Kind.OVER_LIMIT, f"it has {len(parts):,} parts, and the limit is {MAX_PARTS:,}")
    if all(isinstance(part, list) and len(part) == 1 and _is_point(part[0]) for part in parts):
        parts = [part[0] for part in parts]  # OpenCV's contours wrap each point in a list.
    if len(parts) > 2 and all(map(_is_point, parts)):
        parts = [parts]  # One polygon, as a list of points.
    if not all(isinstance(part, dict) for part in parts):
        return _polygons(parts, height, width, report, fractions)
    masks: list[np.ndarray] = []
    room = MAX_OUTLINE
    try:
        for part in parts:
            masks.append(rle.from_coco_counts(_counts(part, height, width), height, width, room))
            room -= len(masks[-1])
    except rle.TooIntricate:
        raise BadItem(Kind.OVER_LIMIT, f"its outline is past the limit of {MAX_OUTLINE:,} pixels") from None
    return Shape(rle.union(*masks), outline=MAX_OUTLINE - room)


def refuse_fractions(parts: Sequence[Sequence[float]], height: int, width: int) -> None:
    """Raise `BadItem` for a shape in fractions of the image's size, which would become its first pixel."""
    if all(abs(number) <= 1.05 for part in parts for number in part) and any(
        number % 1 for part in parts for number in part
    ):
        cause = f"its coordinates lie between 0 and 1, like fractions of the {width}x{height} image"
        raise BadItem(Kind.BAD_POLYGON, cause, remedy="Give them in pixels, or remove the object.")


def check_in_pixels(shape: Shape, height: int, width: int) -> None:
    """The same for a checked segmentation. One that covers no pixel is dropped later, as empty."""
    if shape.polygons and max(shape.polygons[0]) < 2:
        (edges,) = filled([shape], height, width)
        if edges is not None and len(edges):
            refuse_fractions(shape.polygons, height, width)


def _is_point(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list)


def _counts(encoded: dict[str, Any], height: int, width: int) -> np.ndarray:
    counts = encoded.get("counts")
    if isinstance(counts, str) and len(counts) > 2 * MAX_NUMBERS:
        raise rle.TooIntricate
    try:
        if not isinstance(counts, (str, list)):
            raise ValueError("it has no counts")
        numbers = (
            rle.parse_coco_string(counts.encode()) if isinstance(counts, str) else np.array(counts, float)
        )
        size = [float(side) for side in encoded.get("size") or (height, width)]
        # A mask of one run is empty whichever way round it is.
        if size != [height, width] and not (size == [width, height] and numbers.size == 1):
            swapped = ": it is swapped" if size == [width, height] else ""
            raise ValueError(
                f"its size is {encoded['size']} and the image's [height, width] is {[height, width]}{swapped}"
            )
        if numbers.ndim != 1 or not np.all((numbers >= 0) & (numbers == np.floor(numbers))):
            raise ValueError("its counts are not all whole numbers from 0 up")
        if numbers.sum(dtype=float) != height * width:
            raise ValueError(
                f"its runs add up to {numbers.sum(dtype=float):,.0f} pixels, not {height * width:,}"
            )
    except (ValueError, TypeError, OverflowError) as error:
        raise BadItem(Kind.BAD_RLE, f"its RLE is wrong: {error}") from None
    return numbers.astype(np.int64)


def _polygons(parts: list[Any], height: int, width: int, report: Report, fractions: bool) -> Shape:
    """Polygons that will not crash pycocotools."""
    polygons = []
    overhangs = False
    vertices, outline = 0, 0.0
    reach = 2 * max(height, width) + 100
    for number, part in enumerate(parts):
        points = _points(part)
        if fractions:
            with np.errstate(over="ignore"):
                points = (points * (width, height)).round(3)
        if len(points) < 3:
            report.add(Kind.SHORT_POLYGON, f"part {number + 1} of its polygon has {len(points)} points")
            continue
        numbers = points.ravel().tolist()
        xs, ys = numbers[0::2], numbers[1::2]
        left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
        if math.isnan(sum(numbers)) or max(-left, -top, right - width, bottom - height) > reach:
            worst = points.flat[np.argmax(np.abs(points))]
            value = "NaN" if math.isnan(worst) else f"{worst:g}"
            raise BadItem(
                Kind.BAD_POLYGON, f"its polygon has the coordinate {value}, in a {width}x{height} image"
            )
        overhangs |= left < 0 or top < 0 or right > width or bottom > height
        vertices += len(points)
        outline += np.abs(points[1:] - points[:-1]).sum() + (right - left) + (bottom - top)
        if vertices > MAX_VERTICES or outline > MAX_OUTLINE:
            limits = f"{MAX_VERTICES:,} vertices or {MAX_OUTLINE:,} pixels of outline"
            raise BadItem(Kind.OVER_LIMIT, f"its polygon is past the limit of {limits}")
        polygons.append(numbers)
    return Shape(None, polygons, outline, overhangs)


def _points(part: Any) -> np.ndarray:
    try:
        numbers = np.array(part, np.float64)
    except (ValueError, TypeError, OverflowError):
        numbers = np.array(0.0)
    if numbers.shape[1:] == (2,):
        return numbers
    if numbers.ndim != 1:
        raise BadItem(Kind.BAD_POLYGON, f"its polygon is not a flat list of numbers: {reprlib.repr(part)}")
    if len(numbers) % 2:
        raise BadItem(Kind.BAD_POLYGON, f"its polygon has an odd count of numbers, {len(numbers)}")
    return numbers.reshape(-1, 2)


def image_id(record: Record) -> int | str:
    return int(record.key) if record.key_is_number else record.key


def category_ids(labels: LabelSpace) -> dict[int, int | str]:
    """By label, for the classes that this split's source declared; the labels, if it had no ids."""
    stated = {label: each for label, each in enumerate(labels.source_ids) if each is not None}
    first = 1 if labels.task.has_objects else 0
    return stated or {label: label for label in range(first, len(labels.names))}


def image_of(record: Record, file_name: str) -> Entry:
    return {"id": image_id(record), "file_name": file_name, "height": record.height, "width": record.width}


def annotations_of(record: Record, ids: Mapping[int, int | str]) -> Iterator[Entry]:
    """An image's objects, without their own ids. `ids` gives each label's category."""
    objects = record.objects
    for index, label in enumerate(objects.labels.tolist()):
        yield {
            "image_id": image_id(record),
            "category_id": ids[label],
            "bbox": objects.boxes[index].tolist(),
            "area": float(objects.areas[index]),
            "iscrowd": int(objects.crowd[index]),
            "segmentation": rle.to_coco(objects.mask(index), record.height, record.width),
        }
