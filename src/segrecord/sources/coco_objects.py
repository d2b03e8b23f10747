"""COCO annotations to drafts: polygons, both kinds of RLE, and boxes."""

from __future__ import annotations

import functools
import json
import math
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from segrecord import runs
from segrecord.limits import MAX_NUMBERS, MAX_OUTLINE, MAX_PARTS, MAX_VERTICES
from segrecord.problems import BadItem, Kind, Report
from segrecord.sources.base import Draft, Labels, check_edge_count, check_object_count

T = TypeVar("T")
Id = Union[int, float, str]

_FLAGS: dict[object, bool] = {
    None: False,
    "": False,
    0: False,
    1: True,
    "0": False,
    "1": True,
    "false": False,
    "true": True,
}


class _Name(msgspec.Struct):
    id: Union[Id, None] = None


class _Annotation(msgspec.Struct):
    category_id: Id
    segmentation: Any = None
    bbox: Union[list[float], Literal[""], None] = None
    area: Union[float, str, None] = None
    iscrowd: Union[bool, float, str, None] = None
    image_id: msgspec.Raw = msgspec.Raw()  # only so that a second one is noticed


def same_id(value: Id) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def entry(raw: msgspec.Raw, type: type[T], repeats: bool = False) -> T:
    """One entry of a table. Numbers may be strings. A repeated key is refused, unless `repeats`."""
    try:
        parsed = _decoder(cast(Any, type)).decode(raw)
        if not repeats:
            _refuse_repeats(bytes(raw), getattr(type, "__struct_fields__", ()))
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise BadItem(Kind.BAD_ENTRY, str(error).replace("`", "'").replace("$.", "")) from None
    return parsed


def name_of(raw: msgspec.Raw) -> str:
    """What to call an annotation in a message, if it has an id."""
    try:
        known = entry(raw, _Name, repeats=True).id
    except BadItem:
        return ""
    return "" if known is None else f"annotation {known}"


def _refuse_repeats(text: bytes, fields: Sequence[str]) -> None:
    suspects = [name for name in fields if text.count(b'"%s"' % name.encode()) > 1]
    if suspects:  # The second may be inside another value.
        keys = Counter(key for key, _ in json.loads(text, object_pairs_hook=list))
        for name in suspects:
            if keys[name] > 1:
                raise ValueError(f"the key '{name}' is repeated")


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
        check_object_count(len(self.annotations))
        drafts: list[Draft] = []
        edges = 0
        for number, raw in enumerate(self.annotations):
            name = name_of(raw) or f"its annotation number {number + 1}"
            with report.item(self.path, name):
                drafts.append(draft := self._draft(name, raw, height, width, report))
                edges += 0 if draft.edges is None else len(draft.edges)
            check_edge_count(edges)
        return Labels(drafts)

    def _draft(self, name: str, raw: msgspec.Raw, height: int, width: int, report: Report) -> Draft:
        if len(raw) > MAX_NUMBERS and sum(map(bytes(raw).count, (b",", b"[", b"{"))) > MAX_NUMBERS:
            raise BadItem(Kind.OVER_LIMIT, f"it holds more numbers than the limit of {MAX_NUMBERS:,}")
        annotation = entry(raw, _Annotation)
        label = self.labels.get(same_id(annotation.category_id))
        if label is None:
            cause = f"its category_id {annotation.category_id} is not among the categories"
            raise BadItem(Kind.UNKNOWN_CLASS, cause)
        box = annotation.bbox or None
        if box and len(box) != 4:
            raise BadItem(Kind.BAD_BOX, f"its bbox has {len(box)} numbers, not x, y, width and height")
        flag = annotation.iscrowd.lower() if isinstance(annotation.iscrowd, str) else annotation.iscrowd
        if flag not in _FLAGS:
            raise BadItem(Kind.BAD_ENTRY, f"its iscrowd is {annotation.iscrowd!r}, not 0 or 1")
        try:
            edges, overhangs = _mask(annotation.segmentation, height, width, report)
        except runs.TooIntricate:
            raise BadItem(
                Kind.OVER_LIMIT, f"its outline is past the limit of {MAX_OUTLINE:,} pixels"
            ) from None
        return Draft(
            name=name,
            label=label,
            edges=edges,
            box=(box[0], box[1], box[2], box[3]) if box else None,
            crowd=_FLAGS[flag],
            area=_area(annotation.area),
            overhangs=overhangs,
        )


def _area(stated: float | str | None) -> float | None:
    """The mask knows its area, so one that is not a number counts as absent."""
    try:
        return float(stated or 0) or None
    except ValueError:
        return None


def _mask(segmentation: Any, height: int, width: int, report: Report) -> tuple[np.ndarray | None, bool]:
    """The mask's edges, or None where there is no segmentation; and whether it leaves the image."""
    if segmentation in (None, [], [[]], {}, ""):
        return None, False
    nested = isinstance(segmentation, list) and isinstance(segmentation[0], (list, dict))
    parts = segmentation if nested else [segmentation]
    if len(parts) > MAX_PARTS:
        raise BadItem(Kind.OVER_LIMIT, f"it has {len(parts):,} parts, and the limit is {MAX_PARTS:,}")
    if len(parts) > 2 and all(map(_is_point, parts)):
        parts = [parts]  # One polygon, as a list of points.
    if not all(isinstance(part, dict) for part in parts):
        return _fill(parts, height, width, report)
    masks: list[np.ndarray] = []
    room = MAX_OUTLINE
    for part in parts:
        masks.append(runs.from_coco_counts(_counts(part, height, width), height, width, room))
        room -= len(masks[-1])
    return runs.union(*masks), False


def _is_point(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list)


def _counts(rle: dict[str, Any], height: int, width: int) -> np.ndarray:
    counts = rle.get("counts")
    if isinstance(counts, str) and len(counts) > 2 * MAX_NUMBERS:
        raise runs.TooIntricate
    try:
        if not isinstance(counts, (str, list)):
            raise ValueError("it has no counts")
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
    # Parts are joined here because pycocotools' `merge` takes four bytes for each pixel of the image.
    filled: Any = coco_mask.frPyObjects(polygons, height, width) if polygons else []
    masks = [runs.from_coco_counts(runs.parse_coco_string(rle["counts"]), height, width) for rle in filled]
    return runs.union(*masks), overhangs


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
