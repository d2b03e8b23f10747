"""CVAT's own XML, "for images" and "for video".

    annotations.xml     <image name="a.jpg"><polygon label="cat" points="1,2;3,4;5,6"/></image>
    images/a.jpg

The XML is read an element at a time, and shapes are kept as short JSON until a worker needs them. They are
drawn as CVAT draws them for its exports: with pycocotools, and ellipses with OpenCV.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Optional
from xml.etree.ElementTree import Element, ParseError

import msgspec
import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from segrecord.core import rle
from segrecord.core.errors import DataError
from segrecord.core.limits import MAX_PIXELS
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import IMAGE_SUFFIXES
from segrecord.sources.annotation_files import files_that, image_finder, name_files
from segrecord.sources.base import Category, Draft, Item, Labels, Listing, Request, Split, check_object_count
from segrecord.sources.image_search import ImageFinder, keyed_by_name, reject_false_matches
from segrecord.sources.shapes import (
    MASKS_AND_COCO,
    Drawn,
    as_coco_fills,
    label_of,
    numbers_of,
    overhangs,
    turned,
)
from segrecord.sources.split_names import split_kind

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "annotations.xml beside images/"
YIELDS_TO = MASKS_AND_COCO

_FRAME_NUMBER = re.compile(r"frame_(\d+)")
_NO_AREA = ("points", "polyline", "cuboid", "skeleton")

_Attributes = Mapping[str, str]  # of a shape's element
Size = tuple[int, int]


class _CvatFrame(NamedTuple):
    name: str
    size: Optional[tuple[int, int]]  # height and width
    shapes: list[bytes]  # each one's attributes, with its element's name as `tag`


@dataclass
class _CvatDocument:
    labels: list[str] = field(default_factory=list)  # as declared
    used: set[str] = field(default_factory=set)
    subset: str = ""  # of a lone task or job
    tasks: int = 0
    subsets: dict[str, list[_CvatFrame]] = field(default_factory=dict)
    tracked: dict[int, list[bytes]] = field(default_factory=dict)  # the tracks' shapes in each frame
    # A track, and two frames between which it has no shape:
    jumps: list[tuple[str, int, int]] = field(default_factory=list)


def detect(path: Path) -> bool:
    return bool(_files(path))


def find_splits(request: Request) -> list[Split]:
    """A project's file holds several subsets. A lone or unnamed one takes the split name of its file."""
    splits = []
    for name, file, finder in name_files(request, _files):
        document = _read_document(file)
        subsets = {"": _frames_of_tracks(file, document, finder)} if document.tracked else document.subsets
        for subset, frames in subsets.items():
            unnamed = not subset or (subset == "default" and len(subsets) == 1)
            subset = (name if unnamed else "") or subset or document.subset
            own = finder if subset == name else image_finder(file, subset, request)
            lone = subset == "default" and not any(split_kind(other) == "train" for other in subsets)
            splits.append(
                Split("" if lone else subset, file, partial(_read, file, document, frames, own, request))
            )
    return splits


def _files(path: Path) -> list[Path]:
    def fits(text: bytes) -> bool:
        return b"<annotations" in text and any(tag in text for tag in (b"<meta", b"<image ", b"<track "))

    return files_that(fits, ".xml", path)


def _frames_of_tracks(file: Path, document: _CvatDocument, finder: ImageFinder) -> list[_CvatFrame]:
    """A video's export names no files: its frames are images/frame_000000.PNG and so on."""
    remedy = 'Export the task with its images, or as "CVAT for images".'
    if any(frame.shapes for frames in document.subsets.values() for frame in frames):
        raise DataError(
            "it holds both tracks and the shapes of images, which CVAT never does", remedy, file=file
        )
    if document.tasks > 1:
        raise DataError(
            f"it holds the tracks of {document.tasks} tasks, whose frames cannot be told apart",
            remedy,
            file=file,
        )
    matches = [(_FRAME_NUMBER.fullmatch(path.stem), path) for path in finder.images()]
    names = {int(number[1]): path.name for number, path in matches if number}
    if not names:
        raise DataError("it holds tracks, and no image is named as frame_000000.PNG is", remedy, file=file)
    numbers = sorted({*names, *document.tracked})
    following = dict(zip(numbers, numbers[1:]))
    for track, before, after in document.jumps:
        if following[before] < after:
            raise DataError(
                f"track {track} has no shape between frames {before} and {after}, and is not interpolated",
                "Export it again from CVAT, which writes every frame.",
                file=file,
            )
    return [
        _CvatFrame(names.get(number, f"frame_{number:06}"), None, document.tracked.get(number, []))
        for number in numbers
    ]


def _read(
    file: Path,
    document: _CvatDocument,
    frames: Sequence[_CvatFrame],
    finder: ImageFinder,
    request: Request,
    report: Report,
) -> Listing:
    names = document.labels or sorted(document.used)
    labels = {name: label for label, name in enumerate(names)}
    items = []
    for name, size, shapes in frames:
        with report.item(file, f"image {name}"):
            # The frames of a video are named without an ending.
            endings = ("",) if name.lower().endswith(IMAGE_SUFFIXES) else ("", ".PNG", ".png", ".jpg")
            image = finder.find(*(name + ending for ending in endings))
            reader = CvatLabels(tuple(shapes), labels, request.will_be_painted)
            items.append(Item(name, image, name if len(endings) == 1 else image.name, reader, size))
    items, _ = reject_false_matches(file, keyed_by_name(items), report)
    return Listing([Category(name, used=name in document.used) for name in names], items)


# Reading the XML


def _read_document(path: Path) -> _CvatDocument:
    document = _CvatDocument()
    readers = {"meta": _read_meta, "image": _read_image, "track": _read_track}
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in iterparse(file, ("start", "end")):
                depth += 1 if event == "start" else -1
                if event == "end" and depth == 1:
                    if element.tag in readers:
                        readers[element.tag](element, document)
                    element.clear()
    except OSError as error:
        raise DataError(f"it cannot be read: {error.strerror}", "Check the path.", file=path) from None
    except DefusedXmlException:
        raise DataError(
            "it declares XML entities, which CVAT never does", "Export it again.", file=path
        ) from None
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"the XML is cut off or wrong: {error}", "Export it again.", file=path) from None
    return document


def _read_meta(meta: Element, document: _CvatDocument) -> None:
    # A skeleton's points are declared as labels too, each with its parent.
    declared = [label for label in meta.iterfind(".//labels/label") if not label.findtext("parent")]
    document.labels = list(dict.fromkeys(label.findtext("name", "").strip() for label in declared))
    document.tasks = len(meta.findall(".//task"))
    subsets = {(subset.text or "").strip() for subset in meta.iterfind(".//subset")}
    document.subset = subsets.pop() if len(subsets) == 1 else ""


def _read_image(image: Element, document: _CvatDocument) -> None:
    name = image.get("name", "")
    size = (
        _whole_number(image, "height", f"the image '{name}'"),
        _whole_number(image, "width", f"the image '{name}'"),
    )
    shapes = [_as_json(shape, {}, document) for shape in image if shape.tag not in ("tag", "attribute")]
    document.subsets.setdefault(image.get("subset", ""), []).append(
        _CvatFrame(name, size if min(size) > 0 else None, shapes)
    )


def _read_track(track: Element, document: _CvatDocument) -> None:
    id = track.get("id", "")
    shared = {key: track.get(key, "") for key in ("label", "group_id")}
    shapes = [
        (_whole_number(shape, "frame", f"track {id}"), shape) for shape in track if shape.tag != "attribute"
    ]
    before = None
    for frame, shape in sorted(shapes, key=lambda pair: pair[0]):
        if before is not None and frame > before + 1:
            document.jumps.append((id, before, frame))
        before = None if shape.get("outside") == "1" else frame
        if before is not None:
            document.tracked.setdefault(frame, []).append(_as_json(shape, shared, document))


def _as_json(shape: Element, shared: dict[str, str], document: _CvatDocument) -> bytes:
    attributes = {**shape.attrib, **shared, "tag": shape.tag}
    attributes["label"] = attributes.get("label", "").strip()
    document.used.update(filter(None, [attributes["label"]]))
    return msgspec.json.encode(attributes)


def _whole_number(element: Element, key: str, owner: str) -> int:
    try:
        return int(float(element.get(key) or 0))
    except (ValueError, OverflowError):
        raise ValueError(f"the {key} of {owner} is '{element.get(key)}'") from None


# Drawing the shapes


@dataclass(frozen=True)
class CvatLabels:
    shapes: Sequence[bytes]  # see `_CvatFrame.shapes`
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


def _z_order(shape: _Attributes) -> int:
    try:
        return int(float(shape.get("z_order") or 0))
    except (ValueError, OverflowError):
        raise BadItem(Kind.BAD_ENTRY, f"a shape's z_order is '{shape['z_order']}'") from None


def _draw(name: str, label: int, shape: _Attributes, size: Size, report: Report) -> Draft:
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
