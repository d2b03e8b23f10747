"""COCO's JSON: its tables and ids, the check of a segmentation, and the writer.

    {"images":      [{"id": 7, "file_name": "a.jpg", "height": 480, "width": 640}],
     "categories":  [{"id": 1, "name": "cat"}],
     "annotations": [{"image_id": 7, "category_id": 1, "bbox": [x, y, width, height], "segmentation": ...}]}

A segmentation is a list of polygons, each `[x, y, x, y, ...]`, or an RLE, `{"size": [h, w], "counts": ...}`.
A results file is a bare list of annotations, each with a `score`. pycocotools checks nothing, and misreads or
crashes on a bad segmentation, so none reaches it before it has been checked here.
"""

from __future__ import annotations

import itertools
import json
import math
import operator
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, Optional, Union

import msgspec
import numpy as np
import xxhash
from pycocotools import mask as coco_mask

from segrecord.core import rle
from segrecord.core.errors import DataError
from segrecord.core.labels import LabelSpace
from segrecord.core.limits import MAX_NUMBERS, MAX_OUTLINE, MAX_PARTS, MAX_VERTICES
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.record import Record
from segrecord.formats.text_files import read_entry, read_json

Id = Union[int, float, str]
JsonObject = dict[str, Any]

_TOO_INTRICATE = f"its outline is past the limit of {MAX_OUTLINE:,} pixels"


# Datasets


class CocoTables(msgspec.Struct):
    """A dataset's file. Its entries stay unparsed, so that each can fail alone, and in a worker."""

    images: Optional[list[msgspec.Raw]] = None
    annotations: Optional[list[msgspec.Raw]] = None
    categories: Optional[list[msgspec.Raw]] = None


class CocoEntry(msgspec.Struct):
    id: Id


class CocoImage(CocoEntry):
    file_name: Optional[str] = None
    coco_url: Any = None
    height: Optional[float] = None
    width: Optional[float] = None
    neg_category_ids: Optional[list[Id]] = None  # These two are LVIS's.
    not_exhaustive_category_ids: Optional[list[Id]] = None


class CocoCategory(CocoEntry):
    name: Union[str, int]
    frequency: Any = None  # LVIS's "r", "c" or "f". Other tools have a count here.


class CocoAnnotation(msgspec.Struct):
    category_id: Id
    segmentation: Any = None
    bbox: Union[list[float], Literal[""], None] = None
    area: Union[float, str, None] = None
    iscrowd: Union[bool, float, str, None] = None
    attributes: Any = None  # CVAT's
    image_id: msgspec.Raw = msgspec.Raw()  # only so that a second one is noticed


def read_instances(path: Path) -> CocoTables:
    """An instances file, which has images and categories. Raises `DataError` for COCO's other files."""
    tables = read_json(path, Union[CocoTables, list[msgspec.Raw]], refuse_repeats=True)
    remedy = "Give the instances file, which has images, annotations and categories."
    if isinstance(tables, list):
        raise DataError("it is a list, like a COCO results file, and not a dataset", remedy, file=path)
    first = bytes(tables.annotations[0]) if tables.annotations else b""
    if b'"segments_info"' in first:
        cause = "it holds COCO panoptic annotations, not instances"
        raise DataError(cause, "Use --format coco-panoptic.", file=path)
    if b'"caption"' in first and b'"category_id"' not in first:
        raise DataError("it holds COCO captions, not instances", remedy, file=path)
    for name in ("images", "categories"):
        if getattr(tables, name) is None:
            raise DataError(f"it has no '{name}' list, so it is not a COCO dataset", remedy, file=path)
    return tables


def plain_id(value: Id) -> int | str:
    """An id without floats: 7.0 becomes 7, and 7.5 becomes "7.5"."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return value


def id_text(value: Id) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(plain_id(value))


def annotation_name(raw: msgspec.Raw) -> str:
    """What to call an annotation in a message, such as "annotation 17". It is empty if there is no id."""
    try:
        return f"annotation {read_entry(raw, CocoEntry, refuse_repeats=False).id}"
    except BadItem:
        return ""


# Results


class ResultImage(msgspec.Struct):
    id: Union[int, str]
    file_name: Optional[str] = None
    height: Optional[int] = None
    width: Optional[int] = None


class ResultCategory(msgspec.Struct):
    id: Union[int, str]
    name: Optional[str] = None


class ResultRle(msgspec.Struct):
    size: tuple[int, int]
    counts: Union[str, list[int]]


class CocoResult(msgspec.Struct, gc=False):
    image_id: Union[int, str]
    category_id: Union[int, str]
    score: Optional[float] = None
    bbox: Optional[list[float]] = None
    segmentation: Union[ResultRle, list[list[float]], None] = None
    file_name: Optional[str] = None  # no part of COCO's format, but Ultralytics writes it


class ResultTables(msgspec.Struct):
    annotations: list[CocoResult]
    images: list[ResultImage] = []
    categories: list[ResultCategory] = []


def read_results(path: Path) -> ResultTables:
    """Predictions: a results file, or a dataset, whose images and categories then explain the ids."""
    content = read_json(path, Union[list[CocoResult], ResultTables])
    return ResultTables(content) if isinstance(content, list) else content


# Segmentations


class Segmentation(NamedTuple):
    """A checked segmentation. Polygons are left for `filled`, which is quicker with many at once."""

    edges: np.ndarray | None = None  # of an RLE; see `core.rle`
    polygons: Sequence[list[float]] | None = None
    outline: float = 0.0  # its rough length in pixels
    overhangs: bool = False  # It leaves the image.


def filled(segmentations: Sequence[Segmentation], height: int, width: int) -> list[np.ndarray | None]:
    """The edges of each mask, or None where the annotation has no segmentation."""
    polygons = [polygon for checked in segmentations for polygon in checked.polygons or ()]
    rles: Any = coco_mask.frPyObjects(polygons, height, width) if polygons else []
    parts = iter(rle.from_pycocotools([part["counts"] for part in rles], height, width))
    # Parts are joined here because pycocotools' `merge` takes four bytes for each pixel of the image.
    return [
        edges if own_polygons is None else rle.union(*itertools.islice(parts, len(own_polygons)))
        for edges, own_polygons, _, _ in segmentations
    ]


def read_segmentation(
    segmentation: Any, height: int, width: int, report: Report, fractions: bool = False, reach: float = 0
) -> Segmentation:
    """Check a segmentation in any of the forms that scripts write. Raises `BadItem`.

    A part of under three points is dropped, and noted in `report`. With `fractions`, polygons are given as
    fractions of the image's size. `reach` is how many pixels outside the image a vertex may lie: by default,
    about twice the longer side.
    """
    if segmentation in (None, [], [[]], {}, ""):
        return Segmentation()
    nested = isinstance(segmentation, list) and isinstance(segmentation[0], (list, dict))
    parts = segmentation if nested else [segmentation]
    if len(parts) > MAX_PARTS:
        raise BadItem(Kind.OVER_LIMIT, f"it has {len(parts):,} parts, and the limit is {MAX_PARTS:,}")
    if all(isinstance(part, list) and len(part) == 1 and _is_point(part[0]) for part in parts):
        parts = [part[0] for part in parts]  # OpenCV's contours wrap each point in a list.
    if len(parts) > 2 and all(map(_is_point, parts)):
        parts = [parts]  # One polygon, as a list of points.
    if not all(isinstance(part, dict) for part in parts):
        return _polygons(parts, height, width, report, fractions, reach or 2 * max(height, width) + 100)
    masks: list[np.ndarray] = []
    room = MAX_OUTLINE
    try:
        for part in parts:
            masks.append(rle.from_coco_counts(run_lengths(part, height, width), height, width, room))
            room -= len(masks[-1])
    except rle.TooIntricate:
        raise BadItem(Kind.OVER_LIMIT, _TOO_INTRICATE) from None
    return Segmentation(rle.union(*masks), outline=MAX_OUTLINE - room)


def check_number_count(entry: bytes | msgspec.Raw) -> None:
    """Raise `BadItem` for the JSON of an object that would take too much memory to parse."""
    if len(entry) > MAX_NUMBERS and (
        len(entry) > 32 * MAX_NUMBERS or sum(map(bytes(entry).count, (b",", b";", b"[", b"{"))) > MAX_NUMBERS
    ):
        raise BadItem(Kind.OVER_LIMIT, f"it holds more numbers than the limit of {MAX_NUMBERS:,}")


def refuse_fractions(parts: Sequence[Sequence[float]], height: int, width: int) -> None:
    """Raise `BadItem` for a shape in fractions of the image's size, which would become its first pixel."""
    if all(abs(number) <= 1.05 for part in parts for number in part) and any(
        number % 1 for part in parts for number in part
    ):
        cause = f"its coordinates lie between 0 and 1, like fractions of the {width}x{height} image"
        raise BadItem(Kind.BAD_POLYGON, cause, remedy="Give them in pixels, or remove the object.")


def check_in_pixels(checked: Segmentation, height: int, width: int) -> None:
    """As `refuse_fractions`, for a segmentation. One that covers no pixel passes, to be dropped as empty."""
    if checked.polygons and max(checked.polygons[0]) < 2:
        (edges,) = filled([checked], height, width)
        if edges is not None and len(edges):
            refuse_fractions(checked.polygons, height, width)


def run_lengths(encoded: JsonObject, height: int, width: int) -> np.ndarray:
    """The checked counts of one RLE, compressed or not. Raises `BadItem`."""
    counts = encoded.get("counts")
    if isinstance(counts, str) and len(counts) > 2 * MAX_NUMBERS:
        raise BadItem(Kind.OVER_LIMIT, _TOO_INTRICATE)
    try:
        if not isinstance(counts, (str, list)):
            raise ValueError("it has no counts")
        is_text = isinstance(counts, str)
        numbers = rle.parse_coco_string(str(counts).encode()) if is_text else np.array(counts, float)
        size = [float(side) for side in encoded.get("size") or (height, width)]
        # A mask of one run is empty whichever way round it is.
        if size != [height, width] and not (size == [width, height] and numbers.size == 1):
            swapped = ": it is swapped" if size == [width, height] else ""
            cause = f"its size is {encoded['size']} and the image's [height, width] is {[height, width]}"
            raise ValueError(cause + swapped)
        if numbers.ndim != 1 or not np.all((numbers >= 0) & (numbers == np.floor(numbers))):
            raise ValueError("its counts are not all whole numbers from 0 up")
        if (total := numbers.sum(dtype=float)) != height * width:
            raise ValueError(f"its runs add up to {total:,.0f} pixels, not {height * width:,}")
    except (ValueError, TypeError, OverflowError) as error:
        raise BadItem(Kind.BAD_RLE, f"its RLE is wrong: {error}") from None
    return numbers.astype(np.int64)


def _is_point(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list)


def _polygons(
    parts: list[Any], height: int, width: int, report: Report, fractions: bool, reach: float
) -> Segmentation:
    polygons = []
    overhangs = False
    vertices, outline = 0, 0.0
    for number, part in enumerate(parts):
        numbers = _coordinates(part)
        if fractions:
            with np.errstate(over="ignore"):
                numbers = (np.reshape(numbers, (-1, 2)) * (width, height)).round(3).ravel().tolist()
        if (points := len(numbers) // 2) < 3:
            report.add(Kind.SHORT_POLYGON, f"part {number + 1} of its polygon has {points} points")
            continue
        xs, ys = numbers[0::2], numbers[1::2]
        left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
        if math.isnan(sum(numbers)) or max(-left, -top, right - width, bottom - height) > reach:
            worst = numbers[np.argmax(np.abs(numbers))]
            value = "NaN" if math.isnan(worst) else f"{worst:g}"
            cause = f"its polygon has the coordinate {value}, in a {width}x{height} image"
            raise BadItem(Kind.BAD_POLYGON, cause)
        overhangs |= left < 0 or top < 0 or right > width or bottom > height
        vertices += points
        outline += sum(map(abs, map(operator.sub, numbers[2:], numbers))) + (right - left) + (bottom - top)
        if vertices > MAX_VERTICES or outline > MAX_OUTLINE:
            limits = f"{MAX_VERTICES:,} vertices or {MAX_OUTLINE:,} pixels of outline"
            raise BadItem(Kind.OVER_LIMIT, f"its polygon is past the limit of {limits}")
        polygons.append(numbers)
    return Segmentation(None, polygons, outline, overhangs)


def _coordinates(part: Any) -> list[float]:
    """x and y of each vertex in turn."""
    if type(part) is list and len(part) % 2 == 0:
        with suppress(ValueError, TypeError, OverflowError):  # The usual form is quicker without NumPy.
            return list(map(float, part))
    try:
        numbers = np.array(part, np.float64)
    except (ValueError, TypeError, OverflowError):
        numbers = np.array(0.0)
    if numbers.shape[1:] == (2,):
        return numbers.ravel().tolist()
    if numbers.ndim != 1:
        raise BadItem(Kind.BAD_POLYGON, f"its polygon is not a flat list of numbers: {reprlib.repr(part)}")
    if len(numbers) % 2:
        raise BadItem(Kind.BAD_POLYGON, f"its polygon has an odd count of numbers, {len(numbers)}")
    return numbers.tolist()


# Writing


class CocoWriter:
    """Writes a dataset's file. Annotations are written as they come, so they stand before the images."""

    def __init__(
        self, file: BinaryIO, categories: Sequence[JsonObject], labelled: bool = True, **header: Any
    ) -> None:
        """Unless `labelled`, the file has no list of annotations. `header` holds further keys for its top."""
        self._file, self._categories, self._labelled = file, categories, labelled
        self._images: list[JsonObject] = []
        self._count = 0  # of annotations
        self._write(json.dumps({"info": {}, "licenses": [], **header}).removesuffix("}") + ",\n")
        if labelled:
            self._write('"annotations": [')

    def add_objects(self, image: JsonObject, objects: Iterable[JsonObject]) -> None:
        """An image with its instances, which get ids from 1 up."""
        numbered = enumerate(objects, self._count + 1)
        self.add(image, ({"id": id, **annotation} for id, annotation in numbered))

    def add(self, image: JsonObject, annotations: Iterable[JsonObject]) -> None:
        """An image with annotations that are written as they are."""
        self._images.append(image)
        for annotation in annotations:
            self._write((",\n" if self._count else "\n") + json.dumps(annotation))
            self._count += 1

    def finish(self) -> None:
        if self._labelled:
            self._write("],\n")
        self._write(f'"categories": {json.dumps(self._categories)},\n')
        self._write(f'"images": {json.dumps(self._images)}}}\n')

    def _write(self, text: str) -> None:
        self._file.write(text.encode("ascii"))


def numeric_id(key: str) -> int:
    """An integer for any key, since pycocotools' `getAnnIds` takes a string for a list of ids.

    It is the key's own number, or else a hash that a float holds exactly. So it is the same in any subset.
    """
    if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", key):
        return int(key)
    return xxhash.xxh3_64_intdigest(key.encode(errors="surrogatepass")) >> 11


def image_id(record: Record) -> int | str:
    return int(record.key) if record.key_is_number else record.key


def category_ids(labels: LabelSpace) -> dict[int, int | str]:
    """The category id of each label that the split's source declared. Without any ids, a label is its id."""
    stated = {label: id for label, id in enumerate(labels.source_ids) if id is not None}
    first = 1 if labels.task.has_objects else 0
    return stated or {label: label for label in range(first, len(labels.names))}


def category_entries(labels: LabelSpace) -> list[JsonObject]:
    extras = {label: {"frequency": group} for label, group in enumerate(labels.frequencies) if group}
    numbered = category_ids(labels).items()
    return [{"id": id, "name": labels.names[label], **extras.get(label, {})} for label, id in numbered]


def image_entry(record: Record, file_name: str) -> JsonObject:
    return {"id": image_id(record), "file_name": file_name, "height": record.height, "width": record.width}


def object_entries(record: Record, ids: Mapping[int, int | str]) -> Iterator[JsonObject]:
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
