"""The VGG Image Annotator: exports of versions 1 and 2, and project files.

VIA draws no masks, so its shapes become the polygons of its own COCO export, filled as pycocotools does.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Optional, Union

import msgspec
import numpy as np

from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import natural_key
from segrecord.formats.text_files import read_entry, read_json
from segrecord.sources.annotation_files import files_that, name_files
from segrecord.sources.base import Category, Item, Labels, Listing, Request, Split, check_object_count
from segrecord.sources.image_search import ImageFinder, keyed_by_name, reject_false_matches
from segrecord.sources.shapes import (
    ALL_RECTANGLES,
    MASKS_AND_COCO,
    UNNAMED,
    Drawn,
    as_coco_fills,
    label_of,
    lone_class,
    numbers_of,
    turned,
)

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "via_region_data.json, or another VIA export or project, at the top or in split folders"
YIELDS_TO = MASKS_AND_COCO

_CLASS_WORDS = (
    "class",
    "classes",
    "class_name",
    "label",
    "labels",
    "category",
    "name",
    "names",
    "type",
    "object",
)
_ANGLES = np.radians(np.arange(0, 360, 5))

Attributes = dict[str, Any]


class _ViaImage(msgspec.Struct):
    filename: str
    regions: Union[list[msgspec.Raw], dict[str, msgspec.Raw], None] = None


class _RegionLabel(msgspec.Struct):
    """All that listing needs of a region."""

    region_attributes: Optional[Attributes] = None


class _ViaRegion(_RegionLabel):
    shape_attributes: Attributes = msgspec.field(default_factory=dict)


class _ViaProject(NamedTuple):
    entries: dict[str, msgspec.Raw]
    options: dict[str, dict[str, str]]  # for each attribute, the name of each of its choices


@dataclass(frozen=True)
class ViaLabels:
    """The regions of one image, still as JSON."""

    regions: Sequence[msgspec.Raw]
    attribute: str | None  # that holds the class
    labels: Mapping[str, int]  # by the attribute's value
    files: Sequence[Path] = ()

    def fingerprint(self) -> object:
        return b"".join(self.regions), self.attribute, self.labels

    def read(self, height: int, width: int, report: Report) -> Labels:
        check_object_count(len(self.regions))
        drawn = Drawn()
        for number, raw in enumerate(self.regions, 1):
            name = f"region {number}"
            with report.item("", name):
                region = read_entry(raw, _ViaRegion)
                polygon = _polygon(region.shape_attributes, height, width)
                values = _values(region, self.attribute)
                if len(values) > 1:
                    raise BadItem(Kind.UNKNOWN_CLASS, f"it has several classes, {values}", remedy="Keep one.")
                label = label_of("".join(values), self.labels)
                drawn.add(as_coco_fills(name, label, polygon, (height, width), report))
            drawn.check_limit()
        return Labels(drawn.objects())


def detect(path: Path) -> bool:
    return bool(_files(path))


def find_splits(request: Request) -> list[Split]:
    named = name_files(request, _files)
    project = cache(_read_project)
    attribute = cache(lambda: _class_attribute([project(file) for _, file, _ in named], request))
    return [
        Split(name, file, partial(_read, file, finder, project, attribute, lone_class(request)))
        for name, file, finder in named
    ]


def _files(path: Path) -> list[Path]:
    def fits(text: bytes) -> bool:
        export = b'"filename"' in text and b'"regions"' in text and b'"categories"' not in text
        return export or b'"_via_img_metadata"' in text

    return files_that(fits, ".json", path)


def _read_project(path: Path) -> _ViaProject:
    top = read_json(path, Union[dict[str, msgspec.Raw], list[msgspec.Raw]])
    if isinstance(top, list):
        return _ViaProject({str(number): raw for number, raw in enumerate(top, 1)}, {})
    if "_via_img_metadata" not in top:
        return _ViaProject(top, {})
    try:
        entries = read_entry(top["_via_img_metadata"], dict[str, msgspec.Raw])
        declared = read_entry(
            top.get("_via_attributes", msgspec.Raw(b"{}")), dict[str, dict[str, Attributes]]
        )
    except BadItem as bad:
        raise DataError(f"it is not a whole VIA project: {bad.cause}", "Save it again.", file=path) from None
    options = {
        name: {
            id.strip(): str(text or id).strip() if id.isdigit() else id.strip()
            for id, text in attribute["options"].items()
        }
        for name, attribute in declared.get("region", {}).items()
        if isinstance(attribute.get("options"), dict)
    }
    return _ViaProject(entries, options)


def _image(raw: msgspec.Raw) -> tuple[str, list[msgspec.Raw]]:
    """An entry's file name and regions. Version 1 numbers the regions, and version 2 lists them."""
    image = read_entry(raw, _ViaImage)
    regions = image.regions.values() if isinstance(image.regions, dict) else image.regions or ()
    return image.filename, [region for region in regions if bytes(region) != b"null"]


def _region_labels(project: _ViaProject) -> list[_RegionLabel]:
    """The attributes of every region. A bad region is reported when its image is read."""
    labels = []
    for raw in project.entries.values():
        with suppress(BadItem):
            for region in _image(raw)[1]:
                with suppress(BadItem):
                    labels.append(read_entry(region, _RegionLabel, refuse_repeats=False))
    return labels


def _values(region: _RegionLabel, attribute: str | None) -> list[str]:
    """The text, the choice or the ticked boxes of one attribute."""
    if attribute is None:
        return [UNNAMED]
    value = (region.region_attributes or {}).get(attribute)
    values = [key for key, ticked in value.items() if ticked] if isinstance(value, dict) else [value]
    return [text for text in (str(choice).strip() for choice in values if choice is not None) if text]


def _class_attribute(projects: Sequence[_ViaProject], request: Request) -> str | None:
    """VIA's users name their attributes freely. This is the one that holds the class."""
    regions = [region for project in projects for region in _region_labels(project)]
    filled = sorted(
        {key for region in regions for key in region.region_attributes or () if _values(region, key)}
    )
    chosen = request.options.class_attribute
    if chosen is not None and chosen not in filled:
        raise UsageError(f"no region in {request.path} has the attribute '{chosen}'", suggest(chosen, filled))
    if chosen is not None or len(filled) < 2:
        return chosen or next(iter(filled), None)
    likely = [key for key in filled if key.lower() in _CLASS_WORDS]
    several = f"the regions in {request.path} have the attributes {', '.join(filled)}"
    if len(likely) != 1:
        raise DataError(several, "Say which holds the class with --class-attribute.")
    request.report.warn(f"{several}, and '{likely[0]}' was taken as the class. --class-attribute chooses.")
    return likely[0]


def _read(
    path: Path,
    finder: ImageFinder,
    project_of: Callable[[Path], _ViaProject],
    attribute_of: Callable[[], str | None],
    lone_name: str,
    report: Report,
) -> Listing:
    project, attribute = project_of(path), attribute_of()
    used = {value for region in _region_labels(project) for value in _values(region, attribute)}
    names = {UNNAMED: lone_name} if attribute is None else dict(project.options.get(attribute, {}))
    names.update((value, value) for value in sorted(used - names.keys(), key=natural_key))
    labels = {value: label for label, value in enumerate(names)}
    items = []
    are_rectangles: set[bool] = set()
    for key, raw in project.entries.items():
        with report.item(path, f"image {key}"):
            name, regions = _image(raw)
            are_rectangles.update(b'"rect"' in bytes(region) for region in regions)
            items.append(Item(name, finder.find(name), name, ViaLabels(regions, attribute, labels)))
    items, _ = reject_false_matches(path, keyed_by_name(items), report)
    categories = [Category(name, used=value in used) for value, name in names.items()]
    if are_rectangles == {True}:
        report.warn(ALL_RECTANGLES)
    return Listing(categories, items)


def _polygon(shape: Attributes, height: int, width: int) -> list[list[Any]]:
    def numbers(*keys: str) -> list[float]:
        return numbers_of(map(shape.get, keys), height, width)

    kind = shape.get("name")
    if kind == "polygon":
        xs, ys = shape.get("all_points_x"), shape.get("all_points_y")
        if not (isinstance(xs, list) and isinstance(ys, list) and len(xs) == len(ys)):
            raise BadItem(
                Kind.BAD_POLYGON, "its all_points_x and all_points_y are not two lists of one length"
            )
        return [[number for point in zip(xs, ys) for number in point]]
    if kind == "rect":
        x, y, w, h = numbers("x", "y", "width", "height")
        return [[x, y, x + w, y, x + w, y + h, x, y + h]]
    if kind in ("circle", "ellipse"):
        radii = numbers("r", "r") if kind == "circle" else numbers("rx", "ry")
        (angle,) = numbers_of([shape.get("theta") or 0], height, width)
        return turned(np.column_stack((np.cos(_ANGLES), np.sin(_ANGLES))) * radii, numbers("cx", "cy"), angle)
    if kind in ("point", "polyline"):
        raise BadItem(Kind.NOT_AN_AREA, f"it is a {kind}, which has no area")
    raise BadItem(Kind.BAD_ENTRY, f"its shape's name, {reprlib.repr(kind)}, is unknown")
