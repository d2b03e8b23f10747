"""COCO annotations to drafts: polygons, both kinds of RLE, and boxes."""

from __future__ import annotations

import functools
import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional, TypeVar, Union

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from segrecord import runs
from segrecord.limits import MAX_OBJECTS, MAX_OUTLINE, MAX_VERTICES
from segrecord.problems import BadItem, Kind, Report
from segrecord.sources.base import Draft, Labels

T = TypeVar("T")
Id = Union[int, float, str]

_MAX_ENTRY_BYTES = 64 * 2**20


class _Name(msgspec.Struct):
    id: Any = None


class _Annotation(msgspec.Struct):
    category_id: Id
    segmentation: Any = None
    bbox: Optional[list[float]] = None
    area: Optional[float] = None
    iscrowd: Optional[bool] = None


def same_id(value: Id) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def entry(raw: msgspec.Raw, type: type[T]) -> T:
    """One entry of a table. Numbers may be strings, and flags numbers."""
    try:
        return _decoder(type).decode(raw)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise BadItem(Kind.BAD_ENTRY, str(error).replace("`", "'").replace("$.", "")) from None


@functools.cache
def _decoder(type: Any) -> msgspec.json.Decoder:
    return msgspec.json.Decoder(type, strict=False)


@dataclass(frozen=True)
class CocoLabels:
    """The annotations of one picture, still as JSON."""

    path: Path
    labels: Mapping[str, int]  # by category id
    annotations: Sequence[msgspec.Raw]
    files: Sequence[Path] = ()  # The annotations are here, so an edit elsewhere in the file redoes nothing.

    @property
    def stored_bytes(self) -> int:
        return sum(len(raw) + 256 for raw in self.annotations)

    def read(self, height: int, width: int, report: Report) -> Labels:
        if len(self.annotations) > MAX_OBJECTS:
            cause = f"it has {len(self.annotations):,} objects, and the limit is {MAX_OBJECTS:,}"
            raise BadItem(Kind.OVER_LIMIT, cause, self.path)
        drafts = []
        for number, raw in enumerate(self.annotations):
            known = entry(raw, _Name).id
            name = f"annotation {known}" if known is not None else f"its annotation number {number + 1}"
            with report.item(self.path, name):
                drafts.append(self._draft(name, raw, height, width, report))
        return Labels(drafts)

    def _draft(self, name: str, raw: msgspec.Raw, height: int, width: int, report: Report) -> Draft:
        if len(raw) > _MAX_ENTRY_BYTES:
            raise BadItem(
                Kind.OVER_LIMIT, f"it takes {len(raw):,} bytes, and the limit is {_MAX_ENTRY_BYTES:,}"
            )
        annotation = entry(raw, _Annotation)
        label = self.labels.get(same_id(annotation.category_id))
        if label is None:
            cause = f"its category_id {annotation.category_id} is not among the categories"
            raise BadItem(Kind.UNKNOWN_CLASS, cause)
        box = annotation.bbox
        if box and len(box) != 4:
            raise BadItem(Kind.BAD_BOX, f"its bbox has {len(box)} numbers, not x, y, width and height")
        edges, overhangs = _mask(annotation.segmentation, height, width, report)
        return Draft(
            name=name,
            label=label,
            edges=edges,
            box=(box[0], box[1], box[2], box[3]) if box else None,
            crowd=bool(annotation.iscrowd),
            area=annotation.area,
            overhangs=overhangs,
        )


def _mask(segmentation: Any, height: int, width: int, report: Report) -> tuple[np.ndarray | None, bool]:
    """The mask's edges, or None where there is no segmentation; and whether it leaves the image."""
    if segmentation in (None, [], [[]], {}, ""):
        return None, False
    nested = isinstance(segmentation, list) and isinstance(segmentation[0], (list, dict))
    parts = segmentation if nested else [segmentation]
    if all(isinstance(part, dict) for part in parts):
        masks = [runs.from_coco_counts(_counts(part, height, width), height, width) for part in parts]
        return runs.union(*masks), False
    return _fill(parts, height, width, report)


def _counts(rle: dict[str, Any], height: int, width: int) -> np.ndarray:
    counts = rle.get("counts")
    try:
        size = [float(side) for side in rle.get("size") or (height, width)]
        if size != [height, width]:
            swapped = ": it is swapped" if size == [width, height] else ""
            raise ValueError(
                f"its size is {rle['size']} and the image's [height, width] is {[height, width]}{swapped}"
            )
        numbers = (
            runs.parse_coco_string(counts.encode()) if isinstance(counts, str) else np.array(counts, float)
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


def _fill(parts: list[Any], height: int, width: int, report: Report) -> tuple[np.ndarray, bool]:
    """Polygons, filled by pycocotools once they are known not to crash it."""
    polygons = []
    overhangs = False
    vertices, outline = 0, 0.0
    reach = 2 * max(height, width) + 100
    for number, part in enumerate(parts):
        points = _points(part)
        if len(points) < 3:
            report.add(Kind.SHORT_POLYGON, f"part {number + 1} of its polygon has {len(points)} points")
            continue
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        if math.isnan(left + top) or min(left, top) < -reach or max(right - width, bottom - height) > reach:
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
        polygons.append(points.ravel().tolist())
    # Parts are joined here because pycocotools' `merge` takes four bytes for each pixel of the image.
    filled: Any = coco_mask.frPyObjects(polygons, height, width) if polygons else []
    masks = [runs.from_coco_counts(runs.parse_coco_string(rle["counts"]), height, width) for rle in filled]
    return runs.union(*masks), overhangs


def _points(part: Any) -> np.ndarray:
    try:
        numbers = np.array(part, np.float64)
    except (ValueError, TypeError, OverflowError):
        numbers = np.array(0.0)
    if numbers.ndim != 1:
        raise BadItem(Kind.BAD_POLYGON, f"its polygon is not a flat list of numbers: {reprlib.repr(part)}")
    if len(numbers) % 2:
        raise BadItem(Kind.BAD_POLYGON, f"its polygon has an odd count of numbers, {len(numbers)}")
    return numbers.reshape(-1, 2)
